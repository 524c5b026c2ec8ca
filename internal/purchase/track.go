package purchase

import (
	"context"
	"slices"
	"sync"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
)

// maxDoubts bounds a Tracker. Past it, the oldest doubt is forgotten.
const maxDoubts = 4096

// A Tracker lists the calls in doubt that were made under one context.
type Tracker struct {
	outer *Tracker // that of a context further out, which is told too

	mu      sync.Mutex
	entries []entry // the oldest first
}

type entry struct {
	doubt *doubt // of the latest call to have raised it
	cause error
}

// Track returns a context whose calls the Tracker lists.
func Track(ctx context.Context) (context.Context, *Tracker) {
	outer, _ := ctx.Value(ctxkey.Tracker).(*Tracker)
	t := &Tracker{outer: outer}
	return context.WithValue(ctx, ctxkey.Tracker, t), t
}

// Oldest returns the call that has been in doubt the longest, or nil.
func (t *Tracker) Oldest() *UnknownOutcomeError {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.entries) == 0 {
		return nil
	}
	return &UnknownOutcomeError{Key: t.entries[0].doubt.key, Err: t.entries[0].cause}
}

// A doubt reports one call to the trackers of its context. A nil one has none.
type doubt struct {
	tracker *Tracker
	target  string // the checkout of a completion, or else the call itself
	key     string
}

func newDoubt(ctx context.Context, target, key string) *doubt {
	tracker, _ := ctx.Value(ctxkey.Tracker).(*Tracker)
	return &doubt{tracker: tracker, target: target, key: key}
}

func (d *doubt) isOf(e entry) bool { return e.doubt.target == d.target && e.doubt.key == d.key }

// wasListed reports whether an earlier call with the same target and key is still in doubt.
func (d *doubt) wasListed() (listed bool) {
	d.each(func(t *Tracker) { listed = listed || slices.ContainsFunc(t.entries, d.isOf) })
	return listed
}

// raise lists the call as in doubt.
func (d *doubt) raise(cause error) {
	d.each(func(t *Tracker) {
		if at := slices.IndexFunc(t.entries, d.isOf); at >= 0 {
			t.entries[at] = entry{doubt: d, cause: cause}
			return
		}
		t.entries = append(t.entries, entry{doubt: d, cause: cause})
		t.entries = t.entries[max(len(t.entries)-maxDoubts, 0):]
	})
}

// clear says that this call has run nothing. A cancelled call may end after its retry has
// begun, so it leaves a doubt alone that a later call has raised.
func (d *doubt) clear() {
	d.each(func(t *Tracker) {
		t.entries = slices.DeleteFunc(t.entries, func(e entry) bool { return e.doubt == d })
	})
}

// resolve says that the target's outcome is known, under whichever key it was in doubt.
func (d *doubt) resolve() {
	d.each(func(t *Tracker) {
		t.entries = slices.DeleteFunc(t.entries, func(e entry) bool { return e.doubt.target == d.target })
	})
}

// each calls f with each tracker locked in turn.
func (d *doubt) each(f func(*Tracker)) {
	if d == nil {
		return
	}
	for t := d.tracker; t != nil; t = t.outer {
		t.mu.Lock()
		f(t)
		t.mu.Unlock()
	}
}
