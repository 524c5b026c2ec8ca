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
	// Context is the one that the key was claimed with. It also ends once the lease may have lapsed.
	Context  context.Context
	TookOver bool

	engine  *Engine
	claim   Claim
	values  context.Context // the request's values, for the store's tracing
	settled atomic.Bool     // Complete or Release has been called
	cancel  func()          // ends Context; nil until the key is held

	renewal        *time.Timer
	renewalStopped atomic.Bool
	renewing       chan struct{} // holds a value while a renewal is on its way to the store

	// These belong to answer.go.
	claiming     StoreCall
	confirms     bool
	mayHaveSaved atomic.Bool
	fenced       atomic.Bool

	status   status        // guarded by the engine's lock
	response []byte        // set once, before the status becomes unsaved
	inDoubt  bool          // the claim got no answer
	leftFor  time.Duration // if not zero, the record is to stay, with a lease of this length
	busy     sync.Mutex    // held while the claim is being taken back
}

// hold sets a.Context, and keeps renewing a lease that was asked for at since.
func (a *Attempt) hold(parent context.Context, since time.Time) {
	ctx, lose := context.WithCancelCause(parent)
	lease := a.claim.Lease
	lapse := time.AfterFunc(lease-time.Since(since), func() { lose(ErrLost) })
	a.Context = ctx
	a.renewing = make(chan struct{}, 1)
	a.cancel = func() {
		lapse.Stop()
		lose(nil)
	}

	// Renewing goes on after a lapse, because the claim can be saved if nobody took over.
	renew := func() {
		a.renewing <- struct{}{}
		defer func() { <-a.renewing }()
		asked := time.Now()
		hangs := asked.Sub(since) > a.engine.workTimeout && !a.settled.Load()
		if hangs || a.renewalStopped.Load() {
			return
		}
		err := a.engine.store.renew(a.values, a.claim)
		if a.renewalStopped.Load() {
			return
		}
		if errors.Is(err, ErrLost) {
			lose(ErrLost)
			return
		}
		if err == nil {
			lapse.Reset(lease - time.Since(asked))
		}
		a.renewal.Reset(lease/4 - time.Since(asked))
	}
	// The timer gets its true time only once renew can read a.renewal.
	a.renewal = time.AfterFunc(lease, renew)
	a.renewal.Reset(lease/4 - time.Since(since))
}

func (a *Attempt) stopRenewing() {
	a.renewalStopped.Store(true)
	if a.renewal != nil {
		a.renewal.Stop()
	}
}

// settle ends a.Context, and reports whether the outcome was still open.
func (a *Attempt) settle() (wasOpen bool) {
	wasOpen = a.settled.CompareAndSwap(false, true)
	if wasOpen && a.cancel != nil {
		a.cancel()
	}
	return wasOpen
}

func (a *Attempt) logError(message string, err error) {
	a.engine.logger.ErrorContext(a.values, message, "key", a.claim.Key, "error", err)
}

// Complete stores the outcome. If the store fails, the engine answers for the key
// and keeps trying, since a request that is not recorded could run again.
func (a *Attempt) Complete(response []byte) {
	if a.IsFenced() {
		a.Release()
		return
	}
	wasOpen := a.settle()
	if !wasOpen {
		return
	}
	if err := a.save(response); err != nil {
		a.logError("ucpsig: outcome not recorded yet; it is held in memory", err)
		a.saveLater(response)
		return
	}
	a.stopRenewing()
	a.engine.forget(a)
}

// Release says that this attempt had no effect.
func (a *Attempt) Release() { a.letGo(0) }

// Leave keeps the record unfinished, so that the next claim is told that it took over. That
// claim succeeds only after a pause.
func (a *Attempt) Leave(pause time.Duration) { a.letGo(max(pause, time.Millisecond)) }

// drop is Leave for when it does not matter how long the lease lasts, so the store is not told.
func (a *Attempt) drop() {
	if wasOpen := a.settle(); wasOpen {
		a.stopRenewing()
		a.engine.forget(a)
	}
}

func (a *Attempt) letGo(leftFor time.Duration) {
	wasOpen := a.settle()
	if !wasOpen {
		return
	}
	a.leftFor = leftFor
	a.stopRenewing()
	if a.renewing != nil { // a renewal that landed later would bring the whole lease back
		a.renewing <- struct{}{}
		<-a.renewing
	}
	if err := a.free(); err != nil {
		a.logError("ucpsig: key not freed yet", err)
		a.freeLater()
		return
	}
	a.engine.forget(a)
}

// save returns an error if it is worth calling again.
func (a *Attempt) save(response []byte) error {
	s := a.engine.store
	err := s.complete(a.tell(&StoreCall{Confirms: a.confirms}), a.claim, response)
	if errors.Is(err, ErrLost) {
		err = a.claimAgainAndSave(response)
	}
	if errors.Is(err, ErrFull) {
		err = s.complete(a.values, a.claim, a.engine.notKept)
	}
	return err
}

// claimAgainAndSave is for when the store has lost the record, or another attempt has
// taken the key and may have let go of it.
func (a *Attempt) claimAgainAndSave(response []byte) error {
	s := a.engine.store
	found, err := s.claim(a.values, a.claim)
	if err != nil {
		return err
	}
	switch found.State {
	case Claimed:
		return s.complete(a.values, a.claim, response)
	case Running:
		return ErrLost
	}
	a.logError("ucpsig: outcome dropped, because another attempt has finished its key", ErrLost)
	return nil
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
	mayHaveRun := a.TookOver || a.IsFenced() || a.leftFor > 0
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
		lapsing.Lease = max(a.leftFor, time.Millisecond)
		return s.renew(a.values, lapsing)
	}
	return s.release(a.tell(&StoreCall{MayHaveSaved: a.mayHaveSaved.Load()}), a.claim)
}
