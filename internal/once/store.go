package once

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// Package idempotency exports these errors, and the types below, and documents them.
var (
	ErrLost = errors.New("the claim's lease was lost")
	ErrFull = errors.New("the idempotency store is full")
)

// ErrNoStore follows the name of a config that lacks its Store.
//
//nolint:staticcheck // it starts with a field's name
var ErrNoStore = errors.New("Store is required: " +
	"use sqlstore or redisstore, or idempotency.NewMemoryStore while you try things out")

// Store is idempotency.Store.
type Store interface {
	Claim(ctx context.Context, c Claim) (Record, error)
	Renew(ctx context.Context, c Claim) error
	Complete(ctx context.Context, c Claim, response []byte) error
	Release(ctx context.Context, c Claim) error
}

// Claim is idempotency.Claim.
type Claim struct {
	Key         string
	Fingerprint string
	Token       string
	Owner       string
	Lease       time.Duration
	Retention   time.Duration
}

// State is idempotency.State.
type State int

// The states.
const (
	Claimed State = iota + 1
	Running
	Done
	Conflict
)

// Record is idempotency.Record.
type Record struct {
	State    State
	Response []byte
	TookOver bool
}

// A timedStore gives each call a time limit of its own. The client leaving must not
// cut one short, which would leave its effect unknown.
type timedStore struct{ store Store }

func (s timedStore) call(ctx context.Context, f func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	defer func() {
		if p := recover(); p != nil { // on a timer it would end the process, and every outcome that is held
			err = fmt.Errorf("the Store panicked: %v", p)
		}
	}()
	return f(ctx)
}

func (s timedStore) claim(ctx context.Context, c Claim) (found Record, err error) {
	err = s.call(ctx, func(ctx context.Context) (err error) {
		found, err = s.store.Claim(ctx, c)
		return err
	})
	return found, err
}

func (s timedStore) renew(ctx context.Context, c Claim) error {
	return s.call(ctx, func(ctx context.Context) error { return s.store.Renew(ctx, c) })
}

func (s timedStore) complete(ctx context.Context, c Claim, response []byte) error {
	return s.call(ctx, func(ctx context.Context) error { return s.store.Complete(ctx, c, response) })
}

func (s timedStore) release(ctx context.Context, c Claim) error {
	return s.call(ctx, func(ctx context.Context) error { return s.store.Release(ctx, c) })
}

// Hash returns 64 hex digits that differ for any other list of parts. Stored
// keys and fingerprints are made with it, so it must never change.
func Hash(parts ...string) string {
	data := make([]byte, 0, 256)
	for _, part := range parts {
		data = binary.BigEndian.AppendUint64(data, uint64(len(part)))
		data = append(data, part...)
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// IsUnset reports whether key is the all-zero UUID in any spelling. A generated
// client sends that for every request when its field was never set.
func IsUnset(key string) bool {
	id, err := uuid.Parse(key)
	return err == nil && id == uuid.Nil
}
