package once

import (
	"context"
	"crypto/rand"
	"errors"
	"time"
)

// SetConfig configures a Set. Mark and Value are stored with each member.
type SetConfig struct {
	Mark         string // the records' fingerprint
	Value        []byte // their response
	Retention    time.Duration
	StoreTimeout time.Duration
}

// A Set remembers keys in a store that replicas share. A member is a completed key.
type Set struct {
	cfg   SetConfig
	store store
}

// NewSet returns a Set.
func NewSet[C ~Claim, S ~int, R ~record[S]](s Store[C, S, R], cfg SetConfig) *Set {
	return &Set{cfg: cfg, store: adapt(s, cfg.StoreTimeout)}
}

// Add makes key a member. owner is the profile URL whose space it uses.
func (s *Set) Add(ctx context.Context, key, owner string) error {
	c, isMember, err := s.claim(ctx, key, owner)
	if err != nil || isMember {
		return err
	}
	c.Retention = s.cfg.Retention
	return s.store.complete(ctx, c, s.cfg.Value)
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
	brief := 2 * s.cfg.StoreTimeout
	c := Claim{Key: key, Fingerprint: s.cfg.Mark, Token: rand.Text(), Owner: owner, Lease: brief, Retention: brief}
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
