// Package storetest checks that an idempotency.Store keeps its contract. Call
// [Run] from a test of your own store.
package storetest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
)

// No test relies on finishing within the brief time, so a slow store cannot fail by chance.
const (
	brief = 50 * time.Millisecond
	long  = time.Hour
)

// Run tests store in subtests of t. It uses random keys, so the store need not be
// empty, and waits in real time, about three seconds in all. A store that never
// sets Record.TookOver passes, but one that sets it must do so consistently.
func Run(t *testing.T, store idempotency.Store) {
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"a held key is running", suite.held},
		{"a response comes back byte for byte", suite.responses},
		{"another fingerprint conflicts", suite.conflicts},
		{"calls can be repeated", suite.repeats},
		{"release frees the key", suite.release},
		{"a stale holder cannot touch its successor", suite.takeover},
		{"a takeover is reported always or never", suite.reports},
		{"a lapsed lease that nobody took still holds", suite.lapsed},
		{"renew and complete restart the clocks", suite.restarts},
		{"keys expire", suite.expiry},
		{"one of many racers wins", suite.race},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(suite{T: t, store: store}) })
	}
}

type suite struct {
	*testing.T
	store idempotency.Store
}

func newClaim(lease, retention time.Duration) idempotency.Claim {
	return idempotency.Claim{
		Key:         rand.Text(),
		Fingerprint: rand.Text(),
		Token:       rand.Text(),
		Owner:       "https://agent.example/.well-known/ucp",
		Lease:       lease,
		Retention:   retention,
	}
}

// rival is another attempt at the same request.
func rival(c idempotency.Claim) idempotency.Claim {
	c.Token = rand.Text()
	c.Lease = long
	c.Retention = long
	return c
}

func otherPayload(c idempotency.Claim) idempotency.Claim {
	c.Fingerprint = rand.Text()
	return rival(c)
}

// outlast waits until every brief lease and retention is over.
func outlast() { time.Sleep(3 * brief) }

func (s suite) take(c idempotency.Claim) idempotency.Claim {
	s.Helper()
	s.finds(c, idempotency.Claimed, "")
	return c
}

func (s suite) finds(c idempotency.Claim, state idempotency.State, response string) {
	s.Helper()
	got, err := s.store.Claim(s.Context(), c)
	if err != nil || got.State != state || string(got.Response) != response {
		s.Fatalf("Claim = state %d, response %.40q, error %v; want state %d, response %.40q",
			got.State, got.Response, err, state, response)
	}
}

func (s suite) returns(call string, got, want error) {
	s.Helper()
	if !errors.Is(got, want) {
		s.Fatalf("%s = %v; want %v", call, got, want)
	}
}

func (s suite) complete(c idempotency.Claim, response string) {
	s.Helper()
	data := []byte(response)
	s.returns("Complete", s.store.Complete(s.Context(), c, data), nil)
	clear(data) // the store must have its own copy
}

// lost checks that c cannot renew, complete or release its key.
func (s suite) lost(c idempotency.Claim) {
	s.Helper()
	s.returns("Renew", s.store.Renew(s.Context(), c), idempotency.ErrLeaseLost)
	s.returns("Complete", s.store.Complete(s.Context(), c, []byte("stale")), idempotency.ErrLeaseLost)
	s.returns("Release", s.store.Release(s.Context(), c), idempotency.ErrLeaseLost)
}

func (s suite) held() {
	s.lost(newClaim(long, long))
	c := s.take(newClaim(long, long))
	s.lost(rival(c))
	s.finds(rival(c), idempotency.Running, "")
	c.Key = string(bytes.ToLower([]byte(c.Key)))
	s.take(rival(c)) // letter case tells keys apart
}

func (s suite) responses() {
	large := make([]byte, 1<<20+1024)
	_, _ = rand.Read(large) // never fails
	for _, response := range []string{"", "ok", "\x00\xff'\"\\\r\n%s$1?", string(large)} {
		c := s.take(newClaim(long, long))
		s.complete(c, response)
		s.finds(rival(c), idempotency.Done, response)
		s.finds(c, idempotency.Done, response)
	}
}

func (s suite) conflicts() {
	c := s.take(newClaim(brief, long))
	s.finds(otherPayload(c), idempotency.Conflict, "")
	outlast()
	s.finds(otherPayload(c), idempotency.Conflict, "") // the first may have had its effect
	s.complete(c, "first")
	s.finds(otherPayload(c), idempotency.Conflict, "")
}

func (s suite) repeats() {
	c := s.take(s.take(newClaim(long, long)))
	s.complete(c, "first")
	s.complete(c, "second")
	s.returns("Renew", s.store.Renew(s.Context(), c), idempotency.ErrLeaseLost)
	s.returns("Release", s.store.Release(s.Context(), c), idempotency.ErrLeaseLost)
	s.finds(rival(c), idempotency.Done, "first")
}

func (s suite) release() {
	c := s.take(newClaim(long, long))
	s.returns("Release", s.store.Release(s.Context(), c), nil)
	s.lost(c)
	s.take(otherPayload(c))
}

func (s suite) takeover() {
	stale := s.take(newClaim(brief, long))
	outlast()
	successor := s.take(rival(stale))
	s.lost(stale)
	s.finds(rival(stale), idempotency.Running, "")
	s.complete(successor, "successor")
	s.lost(stale)
	s.finds(rival(stale), idempotency.Done, "successor")
}

// tookOver claims c, which must succeed, and returns Record.TookOver.
func (s suite) tookOver(c idempotency.Claim) bool {
	s.Helper()
	got, err := s.store.Claim(s.Context(), c)
	if err != nil || got.State != idempotency.Claimed {
		s.Fatalf("Claim = state %d, error %v; want Claimed", got.State, err)
	}
	return got.TookOver
}

func (s suite) reports() {
	expect := func(when string, c idempotency.Claim, want bool) {
		s.Helper()
		if got := s.tookOver(c); got != want {
			s.Errorf("TookOver = %t %s; want %t", got, when, want)
		}
	}
	c := newClaim(brief, long)
	expect("for a new key", c, false)
	outlast()
	expect("when the first holder repeats its claim", c, false)
	outlast()
	c = rival(c)
	reported := s.tookOver(c) // a store that cannot tell says false throughout
	expect("when the successor repeats its claim", c, reported)
	s.returns("Renew", s.store.Renew(s.Context(), c), nil)
	expect("after Renew", c, reported)

	c.Lease = time.Millisecond // which gives the key up, but does not forget it
	s.returns("Renew", s.store.Renew(s.Context(), c), nil)
	outlast()
	c = rival(c)
	expect("after the successor gave the key up", c, reported)
	s.returns("Release", s.store.Release(s.Context(), c), nil)
	c.Lease = brief
	expect("after Release", c, false)

	outlast()
	c = rival(c)
	expect("for a second takeover", c, reported)
	c.Lease = brief
	c.Retention = brief
	s.returns("Renew", s.store.Renew(s.Context(), c), nil)
	outlast()
	expect("after the key expired", rival(c), false)
}

func (s suite) lapsed() {
	c := s.take(newClaim(brief, long))
	outlast()
	s.returns("Renew", s.store.Renew(s.Context(), c), nil)
	outlast()
	s.complete(c, "late")
	outlast()
	s.finds(rival(c), idempotency.Done, "late")
}

func (s suite) restarts() {
	renewed := s.take(newClaim(brief, long))
	renewed.Lease = long
	completed := s.take(newClaim(long, long))
	completed.Retention = brief
	s.returns("Renew", s.store.Renew(s.Context(), renewed), nil)
	s.complete(completed, "gone soon")
	outlast()
	s.finds(rival(renewed), idempotency.Running, "")
	s.take(rival(completed))
}

func (s suite) expiry() {
	c := s.take(newClaim(brief, brief))
	outlast()
	s.lost(c)
	next := s.take(otherPayload(c))
	s.finds(rival(next), idempotency.Running, "")
}

func (s suite) race() {
	lapsed := s.take(newClaim(brief, long))
	outlast()
	for _, c := range []idempotency.Claim{newClaim(long, long), lapsed} {
		var (
			racers  sync.WaitGroup
			winners atomic.Int32
		)
		for range 32 {
			racers.Go(func() {
				got, err := s.store.Claim(s.Context(), rival(c))
				switch {
				case err == nil && got.State == idempotency.Claimed:
					winners.Add(1)
				case err != nil || got.State != idempotency.Running:
					s.Errorf("Claim = state %d, error %v; want Claimed or Running", got.State, err)
				}
			})
		}
		racers.Wait()
		if winners.Load() != 1 {
			s.Errorf("%d racers claimed one key; want 1", winners.Load())
		}
	}
}
