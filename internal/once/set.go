package once

import (
	"context"
	"crypto/rand"
	"errors"
	"time"
)

// A Set remembers keys in a store that replicas share. A member is a completed key.
type Set struct {
	store     timedStore
	mark      string // stored as each member's fingerprint and response
	retention time.Duration
}

// NewSet returns a Set.
func NewSet(s Store, mark string, retention time.Duration) *Set {
	return &Set{store: timedStore{store: s}, mark: mark, retention: retention}
}

// Add makes key a member. owner is the profile URL whose space it uses.
func (s *Set) Add(ctx context.Context, key, owner string) error {
	c, isMember, err := s.claim(ctx, key, owner)
	if err != nil || isMember {
		return err
	}
	c.Retention = s.retention
	return s.store.complete(ctx, c, []byte(s.mark))
}

// Has reports whether key is a member. A store cannot be read without claiming, so
// Has gives back the key that it takes.
func (s *Set) Has(ctx context.Context, key, owner string) (bool, error) {
	c, isMember, err := s.claim(ctx, key, owner)
	if err == nil && !isMember {
		_ = s.store.release(ctx, c) // or else it expires in a moment
	}
	return isMember, err
}

// claim takes a key unless it is a member. It waits for others who hold it, since
// they do so only from one call of the store to the next.
func (s *Set) claim(ctx context.Context, key, owner string) (_ Claim, isMember bool, _ error) {
	brief := 2 * storeTimeout
	c := Claim{Key: key, Fingerprint: s.mark, Token: rand.Text(), Owner: owner, Lease: brief, Retention: brief}
	for attempt := range 12 {
		time.Sleep(time.Duration(attempt) * 10 * time.Millisecond)
		found, err := s.store.claim(ctx, c)
		if err != nil {
			return c, false, err
		}
		if found.State == Claimed || found.State == Done {
			return c, found.State == Done, nil
		}
	}
	return c, false, errors.New("other requests keep holding the key")
}
