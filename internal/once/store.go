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

// The errors of package idempotency, which documents them.
var (
	ErrLost = errors.New("the claim's lease was lost")
	ErrFull = errors.New("the idempotency store is full")
)

// Claim has the fields of idempotency.Claim.
type Claim = struct {
	Key         string
	Fingerprint string
	Token       string
	Owner       string
	Lease       time.Duration
	Retention   time.Duration
}

// A State has the values of idempotency.State.
type State int

// The states.
const (
	Claimed State = iota + 1
	Running
	Done
	Conflict
)

type record[S ~int] = struct {
	State    S
	Response []byte
	TookOver bool
}

// Record has the fields of idempotency.Record.
type Record = record[State]

// Store is idempotency.Store, whose types this package cannot import. The
// compiler holds C and R to the fields above.
type Store[C ~Claim, S ~int, R ~record[S]] interface {
	Claim(context.Context, C) (R, error)
	Renew(context.Context, C) error
	Complete(context.Context, C, []byte) error
	Release(context.Context, C) error
}

// A store gives each call a time limit of its own. The client leaving must not
// cut one short, which would leave its effect unknown.
type store struct {
	claim    func(context.Context, Claim) (Record, error)
	renew    func(context.Context, Claim) error
	complete func(context.Context, Claim, []byte) error
	release  func(context.Context, Claim) error
}

func adapt[C ~Claim, S ~int, R ~record[S]](s Store[C, S, R], timeout time.Duration) store {
	call := func(ctx context.Context, f func(context.Context) error) (err error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		defer func() {
			if p := recover(); p != nil { // on a timer it would end the process, and every outcome that is held
				err = fmt.Errorf("the Store panicked: %v", p)
			}
		}()
		return f(ctx)
	}
	return store{
		claim: func(ctx context.Context, c Claim) (Record, error) {
			var found R
			err := call(ctx, func(ctx context.Context) (err error) {
				found, err = s.Claim(ctx, C(c))
				return err
			})
			r := record[S](found)
			return Record{State: State(r.State), Response: r.Response, TookOver: r.TookOver}, err
		},
		renew: func(ctx context.Context, c Claim) error {
			return call(ctx, func(ctx context.Context) error { return s.Renew(ctx, C(c)) })
		},
		complete: func(ctx context.Context, c Claim, response []byte) error {
			return call(ctx, func(ctx context.Context) error { return s.Complete(ctx, C(c), response) })
		},
		release: func(ctx context.Context, c Claim) error {
			return call(ctx, func(ctx context.Context) error { return s.Release(ctx, C(c)) })
		},
	}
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
