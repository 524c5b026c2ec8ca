package once

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

type status int

const (
	running status = iota
	unsaved        // it has an outcome that the store has not taken
	unfreed        // nothing ran, and the store may still show the claim
)

// An Attempt holds a key. Its first call of Complete or Release decides the outcome.
type Attempt struct {
	// Context outlives the client, keeps its deadline, and ends once the lease may have lapsed.
	Context  context.Context
	TookOver bool

	engine  *Engine
	claim   Claim
	values  context.Context // for the store's tracing
	settled atomic.Bool
	cancel  func()
	renewal *time.Timer
	over    atomic.Bool // stops the renewals

	mayHaveSaved, fenced atomic.Bool // see answer.go

	status   status // guarded by the engine's lock
	response []byte // set once, before the status becomes unsaved
	inDoubt  bool   // the claim got no answer
	busy     sync.Mutex
}

// hold renews a lease that was asked for at since.
func (a *Attempt) hold(parent context.Context, since time.Time) {
	ctx, lose := context.WithCancelCause(a.values)
	release := func() {}
	if deadline, ok := parent.Deadline(); ok {
		ctx, release = context.WithDeadline(ctx, deadline)
	}
	lease := a.claim.Lease
	lapse := time.AfterFunc(lease-time.Since(since), func() { lose(ErrLost) })
	a.Context, a.cancel = ctx, func() {
		lapse.Stop()
		lose(nil)
		release()
	}
	// This goes on after a lapse: if nobody took over, the claim can be saved.
	a.renewal = time.AfterFunc(lease, func() {
		asked := time.Now()
		switch err := a.engine.store.renew(a.values, a.claim); {
		case a.over.Load():
			return
		case errors.Is(err, ErrLost):
			lose(ErrLost)
			return
		case err == nil:
			lapse.Reset(lease - time.Since(asked))
		}
		a.renewal.Reset(lease/4 - time.Since(asked))
	})
	a.renewal.Reset(lease/4 - time.Since(since)) // only now may the function read a.renewal
}

func (a *Attempt) stopRenewing() {
	if a.over.Store(true); a.renewal != nil {
		a.renewal.Stop()
	}
}

// settle reports whether the outcome was still open.
func (a *Attempt) settle() bool {
	open := !a.settled.Swap(true)
	if open && a.cancel != nil {
		a.cancel()
	}
	return open
}

// Complete stores the outcome. If the store fails, the engine answers for the key
// and keeps trying, since a request that is not recorded could run again.
func (a *Attempt) Complete(response []byte) {
	if a.IsFenced() {
		a.Release()
	}
	if !a.settle() {
		return
	}
	if err := a.save(response); err != nil {
		a.engine.cfg.Logger.ErrorContext(a.values, "ucpsig: outcome not recorded yet; it is held in memory", "key", a.claim.Key, "error", err)
		a.saveLater(response)
		return
	}
	a.stopRenewing()
	a.engine.forget(a)
}

// Release says that this attempt had no effect.
func (a *Attempt) Release() {
	if !a.settle() {
		return
	}
	a.stopRenewing()
	if err := a.free(); err != nil {
		a.engine.cfg.Logger.ErrorContext(a.values, "ucpsig: key not freed yet", "key", a.claim.Key, "error", err)
		a.freeLater()
		return
	}
	a.engine.forget(a)
}

// save returns an error if it is worth calling again.
func (a *Attempt) save(response []byte) error {
	s := a.engine.store
	err := s.complete(a.values, a.claim, response)
	if errors.Is(err, ErrLost) { // the store lost the record, or another attempt took it and may have let go
		var found Record
		switch found, err = s.claim(a.values, a.claim); {
		case err != nil:
			return err
		case found.State == Running:
			return ErrLost
		case found.State != Claimed:
			a.engine.cfg.Logger.ErrorContext(a.values, "ucpsig: outcome dropped, because another attempt has finished its key", "key", a.claim.Key)
			return nil
		}
		err = s.complete(a.values, a.claim, response)
	}
	if errors.Is(err, ErrFull) {
		err = s.complete(a.values, a.claim, a.engine.cfg.NotKept)
	}
	return err
}

// free takes the claim back, and returns an error if the store did not answer.
func (a *Attempt) free() error {
	err := a.giveBack()
	if errors.Is(err, ErrLost) {
		return nil
	}
	return err
}

func (a *Attempt) giveBack() error {
	s := a.engine.store
	mayHaveRun := a.TookOver || a.IsFenced()
	if a.inDoubt {
		// Renew finds out whether the claim landed, without making one.
		if err := s.renew(a.values, a.claim); err != nil {
			return err
		}
		found, err := s.claim(a.values, a.claim)
		if err != nil {
			return err
		}
		mayHaveRun = found.TookOver
	}
	if mayHaveRun { // releasing would erase the only sign of that, so the lease is left to lapse
		lapsing := a.claim
		lapsing.Lease = time.Millisecond
		return s.renew(a.values, lapsing)
	}
	ctx := a.values
	if a.mayHaveSaved.Load() {
		ctx = context.WithValue(ctx, savedKey{}, true)
	}
	return s.release(ctx, a.claim)
}
