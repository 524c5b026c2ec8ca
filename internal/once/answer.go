package once

// This file lets a store save a request's answer in the handler's own transaction. The
// engine cannot see whether that transaction commits, so from then on the store alone
// knows whether the key has an answer.

import (
	"context"
	"errors"
)

// A Run is a running request, as its handler's context carries it.
type Run struct {
	attempt *Attempt

	// Encode returns the stored form of a JSON answer.
	Encode func(status int, body []byte) ([]byte, error)
}

type runKey struct{}

// WithRun returns the context for the handler that runs under a.
func (a *Attempt) WithRun(encode func(status int, body []byte) ([]byte, error)) context.Context {
	return context.WithValue(a.Context, runKey{}, &Run{attempt: a, Encode: encode})
}

// RunFrom returns the request that is running under ctx, or nil.
func RunFrom(ctx context.Context) *Run {
	run, _ := ctx.Value(runKey{}).(*Run)
	if run == nil || run.attempt.settled.Load() {
		return nil
	}
	return run
}

// Renew calls that method of the request's store, with the values of ctx.
func (r *Run) Renew(ctx context.Context) error {
	return r.attempt.engine.store.renew(ctx, r.attempt.claim)
}

// Save calls the Complete method of the request's store, with the values of ctx, which
// must make the store write in the handler's transaction.
func (r *Run) Save(ctx context.Context, response []byte) error {
	a := r.attempt
	a.mayHaveSaved.Store(true)
	err := a.engine.store.complete(ctx, a.claim, response)
	if err != nil && errors.Is(context.Cause(a.Context), ErrLost) { // that has ended the transaction
		err = errors.Join(ErrLost, err)
	}
	if errors.Is(err, ErrLost) {
		a.fenced.Store(true)
	}
	return err
}

// IsFenced reports that Save found the key taken over. Whatever the handler answers after
// that is not the request's outcome.
func (a *Attempt) IsFenced() bool { return a.fenced.Load() }

type savedKey struct{}

// MayHaveSaved reports, to a store's Release, that Save was called for the claim.
func MayHaveSaved(ctx context.Context) bool { return ctx.Value(savedKey{}) != nil }
