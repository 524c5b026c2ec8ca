package once

// This file lets a store save a request's answer in the handler's own transaction. The
// engine cannot see whether that transaction commits, so from then on the store alone
// knows whether the key has an answer.

import (
	"context"
	"database/sql"
	"errors"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
)

// Execer is sqlstore.Execer.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// A StoreCall is what the engine and a store that saves answers tell each other, beyond the
// arguments of a Store's method.
type StoreCall struct {
	// Reached is set by Claim, to the store that the call has reached through any wrappers.
	Reached Store

	// Tx makes Complete write in the handler's transaction.
	Tx Execer

	// Confirms tells Complete that its response is the saved answer as it was then sent, with
	// all its headers. It is to be replayed in that answer's place.
	Confirms bool

	// MayHaveSaved tells Release that Complete has been called with a Tx.
	MayHaveSaved bool
}

// StoreCallFrom returns the StoreCall in the context of a Store's method. It is never nil.
func StoreCallFrom(ctx context.Context) *StoreCall {
	if call, ok := ctx.Value(ctxkey.StoreCall).(*StoreCall); ok {
		return call
	}
	return new(StoreCall)
}

func (a *Attempt) tell(call *StoreCall) context.Context {
	return context.WithValue(a.values, ctxkey.StoreCall, call)
}

// IsGuardedBy reports whether s is the store that holds the attempt's key.
func (a *Attempt) IsGuardedBy(s Store) bool { return a.claiming.Reached == s }

// Save completes the key as part of tx, in a store that IsGuardedBy has confirmed.
// The attempt must not have been settled.
func (a *Attempt) Save(tx Execer, response []byte) error {
	a.mayHaveSaved.Store(true)
	err := a.engine.store.complete(a.tell(&StoreCall{Tx: tx}), a.claim, response)
	if err != nil && errors.Is(context.Cause(a.Context), ErrLost) { // that has ended the transaction
		err = errors.Join(ErrLost, err)
	}
	if errors.Is(err, ErrLost) {
		a.Fence()
	}
	return err
}

// Confirm is Complete for a response that is the answer which Save was given, with more headers.
func (a *Attempt) Confirm(response []byte) {
	a.confirms = true
	a.Complete(response)
}

// Fence records that an answer could not be saved, because its key or its turn was taken over.
// Whatever the handler answers after that is not the request's outcome.
func (a *Attempt) Fence() { a.fenced.Store(true) }

// IsFenced reports whether Fence has been called.
func (a *Attempt) IsFenced() bool { return a.fenced.Load() }
