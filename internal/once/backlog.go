package once

// What the store could not be told is told again on a timer, so that an idle engine has
// no goroutine and needs no closing. That is either an outcome, which the engine replays
// from memory meanwhile, or that a claim ran nothing. Both kinds are bounded.

import (
	"math/rand/v2"
	"time"
)

const (
	// maxUnfreed bounds the claims that are waiting to be taken back. It keeps the
	// first of an outage, since later ones seldom reach the store at all.
	maxUnfreed = 4096

	// maxFreeing bounds the calls that take them back at one time.
	maxFreeing = 8
)

func (a *Attempt) size() int64 { return int64(1<<10 + len(a.response)) }

// pause is short, because another replica may take a lapsed key as soon as the store is back.
func (a *Attempt) pause() time.Duration {
	limit := min(a.claim.Lease/10, time.Second)
	return limit - rand.N(limit/2) //nolint:gosec // jitter
}

// repeat calls step until it returns no pause, or the store would have forgotten the key.
func (a *Attempt) repeat(step func() time.Duration) {
	giveUp := time.Now().Add(a.claim.Retention)
	var next func()
	next = func() {
		pause := step()
		if pause > 0 && time.Now().Before(giveUp) {
			time.AfterFunc(pause, next)
			return
		}
		a.stopRenewing()
		a.engine.forget(a)
	}
	time.AfterFunc(a.pause(), next)
}

func (a *Attempt) saveLater(response []byte) {
	e := a.engine
	e.mu.Lock()
	a.response = response
	if e.unsaved+a.size() > maxUnsavedBytes {
		a.response = e.notKept
	}
	a.status = unsaved
	e.unsaved += a.size()
	e.mu.Unlock()
	a.repeat(func() time.Duration {
		if err := a.save(a.response); err != nil {
			return a.pause()
		}
		return 0
	})
}

func (a *Attempt) freeLater() {
	e := a.engine
	e.mu.Lock()
	room := e.unfreed < maxUnfreed
	if room {
		a.status = unfreed
		e.unfreed++
		if other := e.local[a.claim.Key]; other == nil || other.status == unfreed {
			e.local[a.claim.Key] = a
		}
	}
	e.mu.Unlock()
	if !room {
		e.forget(a)
		return
	}
	watched := a.pause()
	a.repeat(func() time.Duration {
		freed := a.tryFree()
		if !freed {
			return a.pause()
		}
		// A claim that timed out can land after later calls have been answered.
		watched *= 2
		if a.inDoubt && watched < a.claim.Lease {
			return watched
		}
		return 0
	})
}

func (a *Attempt) tryFree() bool {
	select {
	case a.engine.freeing <- struct{}{}:
		defer func() { <-a.engine.freeing }()
	default:
		return false
	}
	if !a.busy.TryLock() {
		return false
	}
	defer a.busy.Unlock()
	return a.free() == nil
}
