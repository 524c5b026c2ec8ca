package profile

// This file runs the fetches that lookups start, and records their results in the cache.

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// The pause after a failed fetch doubles with each failure, between these bounds.
const (
	minBackoff = time.Second
	maxBackoff = time.Minute
)

// A flight is one fetch, shared by all who wait for it.
type flight struct {
	done chan struct{}

	// The result may be read once done is closed. During an outage it has both
	// the error and the stale document.
	result
}

// startFetch begins a fetch of e in the background, or reports false if the budget is spent.
// The caller holds r.mu.
func (r *Resolver) startFetch(e *entry) bool {
	var t *ticket // an approved profile needs none
	if l := e.pool.limiter; l != nil {
		t = l.admit(e.url)
		if t == nil {
			return false
		}
	}
	e.flight = &flight{done: make(chan struct{})}
	r.cache.put(e)
	go r.runFlight(e, e.flight, t, e.snapshot)
	return true
}

// runFlight runs under no caller's context, so that a caller who gives up fails nobody else.
func (r *Resolver) runFlight(e *entry, f *flight, t *ticket, previous snapshot) {
	defer close(f.done)
	var got fetchResult
	if t == nil {
		got = r.fetchApproved(e.url, previous)
	} else {
		got = r.fetchStranger(t, e.url, previous)
	}
	if got.err != nil {
		shortenDetail(got.err)
		r.logFailure(e.url, got.err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	e.flight = nil
	f.result = e.record(got, time.Now())
	r.cache.update(e)
}

// fetchApproved is never refused, but it waits while maxApprovedStarts others have just
// begun, because thousands of handshakes at once would all run out of time together.
func (r *Resolver) fetchApproved(url string, previous snapshot) fetchResult {
	r.approvedStarts <- struct{}{}
	letNextStart := sync.OnceFunc(func() { <-r.approvedStarts })
	defer letNextStart()

	// A slow host gives its place up early, so that it holds nobody back for long.
	timer := time.AfterFunc(r.cfg.patience(), letNextStart)
	defer timer.Stop()
	return r.fetch(url, previous, func(netip.AddrPort) error { return nil })
}

// fetchStranger fetches when the ticket's turn comes, and fails with ErrBusy if it does not come.
func (r *Resolver) fetchStranger(t *ticket, url string, previous snapshot) fetchResult {
	var got fetchResult
	ran := t.run(func(mayDial dialGate) bool {
		got = r.fetch(url, previous, mayDial)
		return got.err == nil
	})
	if !ran {
		return fetchResult{err: r.errBusy()}
	}
	return got
}

// shortenDetail turns an error's detail into a short quoted text. The error is cached, so it
// must not keep a certificate chain or a long header in memory.
func shortenDetail(err *Error) {
	if err.Err != nil {
		err.Err = fmt.Errorf("%.200q", err.Err.Error())
	}
}

// logFailure leaves ErrBusy out, so that a flood cannot fill the log.
func (r *Resolver) logFailure(url string, err *Error) {
	if r.cfg.Logger == nil || err.Is(ErrBusy) {
		return
	}
	r.cfg.Logger.Warn("ucpsig: profile fetch failed", "profile", httpx.WithoutQuery(url), "error", err.Error())
}

// record applies a finished fetch to the entry, and returns the result for those who waited.
func (e *entry) record(got fetchResult, now time.Time) result {
	if got.err == nil {
		e.snapshot = got.snapshot
		e.err = nil
		e.backoff = 0
		return result{doc: e.doc}
	}
	if got.err.Is(ErrBusy) {
		return result{err: got.err} // our own limit says nothing about the host
	}
	keepStale := got.outage && now.Sub(e.fetchedAt) < e.usableFor
	if !keepStale {
		e.snapshot = snapshot{}
	}
	e.err = got.err
	e.backoff = min(max(2*e.backoff, minBackoff), maxBackoff)
	e.retryAt = now.Add(e.backoff)
	return result{doc: e.doc, err: got.err}
}
