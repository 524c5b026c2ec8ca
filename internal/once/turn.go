package once

// A key protects a request, and a turn protects a checkout, for a merchant and a platform
// alike. A turn is two records in the store:
//
//   - The lock is held by whoever is at work on the checkout, and lapses if they die. Once the
//     checkout can never change again, the lock is completed with its status.
//   - The pledge is taken by a holder, which is usually one idempotency key, before it does
//     what must not be done twice. It stays until the outcome is known. The holder is its
//     fingerprint, so after a crash only that holder can take it again.
//
// Work starts only with both. A record that has been completed cannot be freed. So where doubt
// has to be ended without the pledge, the lock is completed as "open", and the checkout moves
// on to a new round, with two new records.

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"
	"time"
)

// These words are stored.
const (
	lockFingerprint = "turn"
	stillOpen       = "open"
)

// A TurnClaim asks for the turn at one checkout.
type TurnClaim struct {
	Subject string // a Hash that names the checkout
	Holder  string // of 64 bytes at most; empty for work that may safely be done again
	Owner   string // as in Claim

	Lease       time.Duration
	PledgeLease time.Duration // how long after a crash the holder itself has to wait
	Retention   time.Duration
}

// A Standing is what came of asking for a turn.
type Standing int

// The standings.
const (
	Mine     Standing = iota + 1
	Busy              // someone else is at work
	Early             // the holder's own attempt is in doubt, and it has to wait before the next
	Pledged           // another holder's attempt is in doubt
	Finished          // the checkout has a final status
)

// A Turn is one party's place at a checkout. It must be ended with Free, Undo, Keep or Finish.
type Turn struct {
	Standing Standing
	Status   string // the final one if it is Finished, or else the latest that was given to Reopen

	// Resumed reports that an earlier attempt by this holder may have had its effect.
	Resumed bool

	// Visited reports that an earlier turn here has left a mark, or was kept.
	Visited bool

	engine *Engine
	claim  TurnClaim
	round  int
	lock   *Attempt
	pledge *Attempt
}

// NewTurn returns a Turn that has not been asked for yet.
func (e *Engine) NewTurn(c TurnClaim) *Turn { return &Turn{engine: e, claim: c} }

// Context returns the context that the turn was taken with. It ends if the turn may be lost.
func (t *Turn) Context() context.Context { return t.lock.Context }

// Take asks for what the turn still lacks, and sets Standing. It waits a while for others.
func (t *Turn) Take(ctx context.Context) error {
	isFirstTry := t.Standing == 0
	t.Standing = Busy
	if t.lock != nil && t.lock.Context.Err() != nil {
		t.Undo()
	}
	if t.lock == nil {
		if err := t.takeLock(ctx, isFirstTry); err != nil {
			return err
		}
	}
	if t.Standing == Finished {
		return t.findHolder(ctx)
	}
	if t.lock == nil {
		return nil
	}
	return t.takePledge(ctx)
}

func (t *Turn) record(kind, fingerprint string, lease time.Duration) Claim {
	return Claim{
		Key:         Hash(kind, t.claim.Subject, strconv.Itoa(t.round)),
		Fingerprint: fingerprint,
		Owner:       t.claim.Owner,
		Lease:       lease,
		Retention:   t.claim.Retention,
	}
}

func (t *Turn) lockClaim() Claim { return t.record("lock", lockFingerprint, t.claim.Lease) }

func (t *Turn) pledgeClaim() Claim {
	c := t.record("pledge", t.claim.Holder, t.claim.PledgeLease)
	if t.claim.Holder == "" { // it only looks for another's pledge, so a crash must not leave one
		c.Fingerprint = "look"
		c.Retention = c.Lease
	}
	return c
}

func (t *Turn) takeLock(ctx context.Context, isFirstTry bool) error {
	var found Record
	var err error
	if isFirstTry && t.claim.Holder != "" {
		// Nearly always both records are free, and then their claims can share a commit.
		Together(
			func() { t.lock, found, err = t.engine.Try(ctx, t.lockClaim()) },
			func() { t.pledge, _, _ = t.engine.Try(ctx, t.pledgeClaim()) }, // takePledge asks again
		)
		if t.lock == nil && t.pledge != nil {
			t.pledge.Release()
			t.pledge = nil
		}
	}
	for err == nil && t.lock == nil {
		status, isOpen := strings.CutPrefix(string(found.Response), stillOpen)
		if found.State == Done && !isOpen {
			t.Standing = Finished
			t.Status = status
			return nil
		}
		if found.State == Done {
			t.round++
			t.Status = cmp.Or(strings.TrimSpace(status), t.Status)
		}
		t.lock, found, err = t.engine.Begin(ctx, t.lockClaim())
		if found.State == Running || found.State == Conflict {
			return nil
		}
	}
	t.Visited = t.round > 0 || found.TookOver
	return err
}

// takePledge is called with the lock.
func (t *Turn) takePledge(ctx context.Context) (err error) {
	// A lock is freed only after its pledge, so a fresh one leaves an update nothing to look for.
	if t.claim.Holder == "" && !t.lock.TookOver {
		t.Standing = Mine
		return nil
	}
	// Whoever lost the race for the lock holds the pledge for two calls of the store, and
	// only waiting tells that from a pledge that has been kept.
	wait := waitForOthers
	if t.Resumed {
		wait = 0
	}
	var found Record
	poll(ctx, wait, func() (isDone bool) {
		if t.pledge == nil {
			t.pledge, found, err = t.engine.Try(ctx, t.pledgeClaim())
		}
		return t.pledge != nil || err != nil
	})
	switch {
	case err != nil:
		return err
	case t.pledge != nil:
		t.Standing = Mine
		t.Resumed = t.Resumed || t.pledge.TookOver
	case found.State == Running:
		t.Standing = Early
		t.Resumed = true
	default:
		t.Standing = Pledged
	}
	if t.claim.Holder == "" && t.pledge != nil { // it was only looking
		t.releasePledge()
		t.Resumed = false
	}
	return nil
}

// findHolder sets Resumed if it was this holder that finished the checkout.
func (t *Turn) findHolder(ctx context.Context) error {
	pledge, found, err := t.engine.Try(ctx, t.pledgeClaim())
	if pledge != nil {
		pledge.Release()
	}
	t.Resumed = found.State == Running || found.TookOver
	return err
}

// releasePledge removes the pledge, also if it was taken over.
func (t *Turn) releasePledge() {
	t.pledge.TookOver = false
	t.pledge.Release()
	t.pledge = nil
}

// Save records, as part of tx, that the holder's attempt has an outcome. status is the
// checkout's if that is final, or else "".
func (t *Turn) Save(tx Execer, status string) error {
	if status == "" && t.pledge == nil {
		return nil
	}
	if status == "" {
		status = stillOpen
	}
	return t.lock.Save(tx, []byte(status))
}

// Free ends the turn with no attempt in doubt. With mark set, later turns are Visited.
func (t *Turn) Free(mark bool) {
	if t.lock == nil {
		return
	}
	if t.Standing != Mine { // the pledge is out of reach
		t.Finish(stillOpen)
		return
	}
	if t.pledge != nil {
		t.releasePledge()
	}
	if mark {
		t.lock.Leave(0)
	}
	t.lock.Release()
	t.lock = nil
}

// Undo ends a turn in which nothing was done, and leaves any earlier doubt as it was.
func (t *Turn) Undo() {
	if t.Standing == Mine && !t.Resumed {
		t.Free(false)
		return
	}
	if t.pledge != nil && !t.Resumed {
		t.releasePledge()
	}
	t.Keep(0)
}

// Pause says that the holder's attempt is in doubt, and that its next must wait for a time.
// The lock stays.
func (t *Turn) Pause(wait time.Duration) {
	if t.pledge != nil {
		t.pledge.Leave(wait)
		t.pledge = nil
		t.Resumed = true
		t.Standing = Early
	}
}

// Keep ends the turn with the holder's attempt in doubt, as Pause says.
func (t *Turn) Keep(wait time.Duration) {
	t.Pause(wait)
	if t.lock != nil {
		t.lock.Leave(0)
		t.lock = nil
	}
}

// Finish ends the turn with the checkout's final status.
func (t *Turn) Finish(status string) {
	if t.pledge != nil {
		t.pledge.drop() // it stays, to tell who finished
		t.pledge = nil
	}
	if t.lock != nil {
		t.lock.Complete([]byte(status))
		t.lock = nil
	}
}

// Reopen is Free, and gives later turns a status that is not final as their Status.
func (t *Turn) Reopen(status string) { t.Finish(stillOpen + " " + status) }

// Together runs two calls of a store at the same time, so that they can share a commit.
func Together(first, second func()) {
	var wg sync.WaitGroup
	wg.Go(second)
	first()
	wg.Wait()
}
