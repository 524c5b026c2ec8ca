// Package once claims, renews and finishes a key in a store. It is the one engine
// under requests, webhooks and the turns at a checkout (see turn.go).
//
// An attempt first claims its key, which the store grants to one attempt at a time for a
// lease. The attempt renews the lease while its handler runs. Then it either completes
// the key with a response, which every later claim gets, or releases it because nothing
// was done. If the process dies, the lease lapses, and the next claim is told that it
// took over.
//
// The store decides who runs, but it can fail at any of these steps. So the engine also
// remembers the keys that this process holds, and tells the store later what it could
// not be told at once (see backlog.go). What must stay true:
//
//   - A handler starts only while its lease is certain, and its context ends before
//     another attempt could take the key over.
//   - An outage of the store never makes this process run a key twice.
//   - A key that may have had its effect is never released, since its record is the only
//     sign of that. Its lease is left to lapse.
package once

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// Defaults.
const (
	Lease       = 30 * time.Second
	Retention   = 48 * time.Hour
	WorkTimeout = 2 * time.Minute
)

const (
	waitForOthers   = 2 * time.Second // as a duplicate does for a running attempt's result
	storeTimeout    = 5 * time.Second
	maxUnsavedBytes = 32 << 20
)

// An Engine lets one attempt at a time hold a key.
type Engine struct {
	store       timedStore
	workTimeout time.Duration // after this, the lease of an attempt that hangs is left to lapse
	notKept     []byte        // stands in for a response that there is no room for
	logger      *slog.Logger
	freeing     chan struct{} // limits the background calls that free keys

	mu      sync.Mutex
	local   map[string]*Attempt // running, or with something left to tell the store
	unsaved int64               // bytes of the outcomes among them
	unfreed int                 // how many claims are waiting to be taken back
}

// New returns an Engine. logger may be nil.
func New(s Store, workTimeout time.Duration, notKept []byte, logger *slog.Logger) *Engine {
	return &Engine{
		store:       timedStore{store: s},
		workTimeout: workTimeout,
		notKept:     notKept,
		logger:      cmp.Or(logger, slog.New(slog.DiscardHandler)),
		freeing:     make(chan struct{}, maxFreeing),
		local:       map[string]*Attempt{},
	}
}

// Detach returns a context for work that must not be abandoned halfway. It outlives the
// client, keeps ctx's deadline, and lasts for timeout at most.
func Detach(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(timeout)
	if sooner, ok := ctx.Deadline(); ok && sooner.Before(deadline) {
		deadline = sooner
	}
	return context.WithDeadline(context.WithoutCancel(ctx), deadline)
}

// Begin is Try, but waits a while for a key that is running.
func (e *Engine) Begin(ctx context.Context, c Claim) (a *Attempt, found Record, err error) {
	poll(ctx, waitForOthers, func() (isDone bool) {
		a, found, err = e.Try(ctx, c)
		return found.State != Running
	})
	return a, found, err
}

// poll calls try until that is done, or the time to wait is over, or ctx has ended.
func poll(ctx context.Context, wait time.Duration, try func() (isDone bool)) {
	giveUp := time.Now().Add(wait)
	pause := 5 * time.Millisecond
	for !try() && time.Now().Before(giveUp) {
		if httpx.Sleep(ctx, min(pause, time.Until(giveUp))) != nil {
			return
		}
		pause = min(2*pause, 250*time.Millisecond)
	}
}

// Try claims c.Key under a new token. It returns an Attempt if the caller is to
// run, and otherwise what it found.
func (e *Engine) Try(ctx context.Context, c Claim) (*Attempt, Record, error) {
	found, err := e.recall(c)
	if err != nil || found.State != 0 {
		return nil, found, err
	}
	c.Token = rand.Text()
	a := &Attempt{engine: e, claim: c, values: context.WithoutCancel(ctx)}
	asked := time.Now()
	found, err = e.store.claim(a.tell(&a.claiming), c)
	switch {
	case errors.Is(err, ErrFull):
		return nil, Record{}, err
	case err != nil:
		a.inDoubt = true // the claim may land yet
		a.freeLater()
		return nil, Record{}, err
	case found.State < Claimed || found.State > Conflict:
		return nil, Record{}, fmt.Errorf("the Store returned the unknown state %d", found.State)
	case found.State != Claimed:
		return nil, found, nil
	}
	a.TookOver = found.TookOver

	// A handler that started late would be stopped at once, and use the key up.
	leaseIsOver := time.Since(asked) >= c.Lease
	if leaseIsOver || isPastDeadline(ctx) {
		a.Release()
		return nil, Record{}, errLate
	}
	if err := e.register(a); err != nil {
		a.Release()
		return nil, Record{}, err
	}
	a.hold(ctx, asked)
	return a, found, nil
}

// ErrBacklog refuses new keys while the outcomes in memory are over their bound.
var ErrBacklog = errors.New("too many outcomes are waiting for the Store to record them")

var errLate = errors.New("the Store answered too late")

func isPastDeadline(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= 0
}

// recall answers for a key that this process knows more about than the store does.
// It returns the zero Record if the store has to be asked.
func (e *Engine) recall(c Claim) (Record, error) {
	e.mu.Lock()
	a := e.local[c.Key]
	backlogged := e.unsaved > maxUnsavedBytes
	var s status
	if a != nil {
		s = a.status
	}
	e.mu.Unlock()
	switch {
	case a == nil && backlogged:
		return Record{}, ErrBacklog
	case a == nil:
		return Record{}, nil
	case s == unfreed:
		if !a.busy.TryLock() {
			return Record{State: Running}, nil
		}
		defer a.busy.Unlock()
		return Record{}, a.free()
	case a.claim.Fingerprint != c.Fingerprint:
		return Record{State: Conflict}, nil
	case s == unsaved:
		return Record{State: Done, Response: bytes.Clone(a.response)}, nil
	case a.mayHaveSaved.Load():
		return Record{}, nil // only the store knows whether that was committed
	}
	return Record{State: Running}, nil
}

// register makes a the key's local attempt. It fails if another one has run or is running
// here, which the store did not know when it answered.
func (e *Engine) register(a *Attempt) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if other := e.local[a.claim.Key]; other != nil && other.status != unfreed {
		return errLate
	}
	e.local[a.claim.Key] = a
	return nil
}

func (e *Engine) forget(a *Attempt) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.local[a.claim.Key] == a {
		delete(e.local, a.claim.Key)
	}
	switch a.status {
	case unsaved:
		e.unsaved -= a.size()
	case unfreed:
		e.unfreed--
	}
}

// Drain waits until no attempt is running or has an outcome that the store has not taken.
// If ctx ends first, it returns how many there still are.
func (e *Engine) Drain(ctx context.Context) int {
	for e.unstored() > 0 {
		if httpx.Sleep(ctx, 10*time.Millisecond) != nil {
			return e.unstored()
		}
	}
	return 0
}

func (e *Engine) unstored() (n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, a := range e.local {
		if a.status != unfreed {
			n++
		}
	}
	return n
}
