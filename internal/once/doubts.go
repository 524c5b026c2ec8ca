package once

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxDoubts bounds a list of doubts. Past it, the oldest is forgotten.
const maxDoubts = 4096

// A Doubt is a client's call that may have run, and has no answer yet.
type Doubt struct {
	Target string // what was called
	Key    string
}

// Doubts lists the calls in doubt that were made under some contexts.
type Doubts struct {
	mu   sync.Mutex
	open *simplelru.LRU[Doubt, doubter]
}

// A doubter is the latest call to have sent a key.
type doubter struct {
	holder       *Holder
	cause        error
	refusedSince time.Time // as the call left it when it ended
}

// NewDoubts returns an empty list.
func NewDoubts() *Doubts {
	open, _ := simplelru.NewLRU[Doubt, doubter](maxDoubts, nil) // the size is positive
	return &Doubts{open: open}
}

type doubtsKey struct{}

// Watch returns a context whose calls are listed in d, as well as in any lists that
// watch ctx already.
func (d *Doubts) Watch(ctx context.Context) context.Context {
	outer, _ := ctx.Value(doubtsKey{}).([]*Doubts)
	return context.WithValue(ctx, doubtsKey{}, append(slices.Clip(outer), d))
}

// Oldest returns the key of the call that has been in doubt the longest, and what went
// wrong with it last. The key is "" if no call is in doubt.
func (d *Doubts) Oldest() (key string, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	doubt, last, _ := d.open.GetOldest()
	return doubt.Key, last.cause
}

// A Holder reports one call to the lists that watch its context. A cancelled call may
// end after its retry has begun, so only the latest Holder to raise a doubt can change it.
type Holder struct {
	doubt        Doubt
	lists        []*Doubts
	refusedSince time.Time
}

// Hold returns the Holder for a new call, and whether an earlier call with the same
// target and key is still in doubt.
func Hold(ctx context.Context, doubt Doubt) (_ *Holder, wasInDoubt bool) {
	lists, _ := ctx.Value(doubtsKey{}).([]*Doubts)
	h := &Holder{doubt: doubt, lists: lists}
	h.each(func(d *Doubts) {
		if earlier, ok := d.open.Peek(doubt); ok {
			wasInDoubt = true
			h.refusedSince = earlier.refusedSince
		}
	})
	return h, wasInDoubt
}

// NoteRefusal notes that a resend was refused, and returns when the first one was. That
// may be in an earlier call, or else a caller with short deadlines would never see it last.
func (h *Holder) NoteRefusal() time.Time {
	if h.refusedSince.IsZero() {
		h.refusedSince = time.Now()
	}
	return h.refusedSince
}

// ForgetRefusals is for when another attempt may have begun to run.
func (h *Holder) ForgetRefusals() {
	if h != nil {
		h.refusedSince = time.Time{}
	}
}

// Raise lists the call as in doubt.
func (h *Holder) Raise(cause error) {
	h.each(func(d *Doubts) { d.open.Add(h.doubt, doubter{holder: h, cause: cause}) })
}

// Explain says why the call has ended in doubt.
func (h *Holder) Explain(cause error) {
	h.each(func(d *Doubts) {
		if last, _ := d.open.Peek(h.doubt); last.holder == h {
			d.open.Add(h.doubt, doubter{holder: h, cause: cause, refusedSince: h.refusedSince})
		}
	})
}

// Clear says that the call's outcome is known.
func (h *Holder) Clear() {
	h.each(func(d *Doubts) {
		if last, _ := d.open.Peek(h.doubt); last.holder == h {
			d.open.Remove(h.doubt)
		}
	})
}

// each calls f with each list locked in turn. A nil Holder has no lists.
func (h *Holder) each(f func(*Doubts)) {
	if h == nil {
		return
	}
	for _, d := range h.lists {
		d.mu.Lock()
		f(d)
		d.mu.Unlock()
	}
}
