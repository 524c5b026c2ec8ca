package webhook

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/ucpsig/ucpsig/idempotency"
)

const maxRecentEvents = 100_000 // which take about 22 MiB

// recentEvents is a receiver's default Store. When it is full it forgets its oldest event,
// which no store of requests may do. It has no leases, because its one process frees every
// key that it does not complete.
type recentEvents struct {
	expiries *lru.Cache[string, time.Time] // the zero time for an event that is being recorded
}

func newRecentEvents() recentEvents {
	expiries, _ := lru.New[string, time.Time](maxRecentEvents) // the size is positive
	return recentEvents{expiries: expiries}
}

func (s recentEvents) Claim(_ context.Context, c idempotency.Claim) (idempotency.Record, error) {
	expiry, isKnown, _ := s.expiries.PeekOrAdd(c.Key, time.Time{})
	switch {
	case isKnown && expiry.IsZero():
		return idempotency.Record{State: idempotency.Running}, nil
	case isKnown && time.Now().Before(expiry):
		return idempotency.Record{State: idempotency.Done}, nil
	}
	return idempotency.Record{State: idempotency.Claimed}, nil
}

func (recentEvents) Renew(context.Context, idempotency.Claim) error { return nil }

func (s recentEvents) Complete(_ context.Context, c idempotency.Claim, _ []byte) error {
	s.expiries.Add(c.Key, time.Now().Add(c.Retention))
	return nil
}

func (s recentEvents) Release(_ context.Context, c idempotency.Claim) error {
	s.expiries.Remove(c.Key)
	return nil
}
