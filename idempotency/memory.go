package idempotency

import (
	"bytes"
	"container/heap"
	"context"
	"sync"
	"time"
)

// MemoryConfig configures a [MemoryStore]. A value of zero or less means the default.
type MemoryConfig struct {
	// MaxBytes limits the memory that all keys and their responses take. The
	// default is 256 MiB.
	MaxBytes int64

	// MaxBytesPerSigner limits how much of MaxBytes the keys of one sender take.
	// The default is a quarter of MaxBytes.
	MaxBytesPerSigner int64
}

// A MemoryStore is a [Store] for tests and for one process with little traffic.
// It forgets every key on a restart, and replicas cannot share it.
//
// It never drops a key before its retention has passed. It refuses new keys once
// seven eighths of a limit is used, and keeps the rest for the responses of running
// requests. By default, one sender has room for about 38,000 responses of 1 KiB,
// or 5,900 of 8 KiB, within one retention.
//
// A refusal matches [ErrFull] and names the limit. It also has a method
// RetryAfter() time.Duration, which tells when enough keys will have expired.
type MemoryStore struct {
	perSigner int64
	started   time.Time // times are kept as durations since then, which are smaller

	mu       sync.Mutex
	records  map[string]*memoryRecord
	byExpiry expiryHeap
	total    quota
	owners   map[string]*quota
}

type memoryRecord struct {
	key, fingerprint, token string
	owner                   *quota
	response                []byte
	lapses, expires         time.Duration
	size                    int64
	index                   int32 // in byExpiry
	done, tookOver          bool
}

const (
	recordOverhead = 224 // the record, and its places in the map, the heap and two quotas
	ownerOverhead  = 128 // a quota, and its place in the map
	prepaid        = 64  // of response, so that a key can always be marked done
	purgePerClaim  = 4   // so that no request pays for a whole day's expired keys
)

// NewMemoryStore returns an empty MemoryStore.
func NewMemoryStore(cfg MemoryConfig) *MemoryStore {
	if cfg.MaxBytes <= 0 {
		cfg.MaxBytes = 256 << 20
	}
	if cfg.MaxBytesPerSigner <= 0 {
		cfg.MaxBytesPerSigner = cfg.MaxBytes / 4
	}
	return &MemoryStore{
		perSigner: cfg.MaxBytesPerSigner, started: time.Now(), total: quota{limit: cfg.MaxBytes},
		records: map[string]*memoryRecord{}, owners: map[string]*quota{},
	}
}

// Claim implements [Store].
func (s *MemoryStore) Claim(_ context.Context, c Claim) (Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.started)
	for range purgePerClaim {
		s.purgeOne(now)
	}
	r := s.records[c.Key]
	switch {
	case r == nil:
		return s.add(c, now)
	case r.expires <= now:
		s.remove(r)
		return s.add(c, now)
	case r.fingerprint != c.Fingerprint:
		return Record{State: Conflict}, nil
	case r.done:
		return Record{State: Done, Response: bytes.Clone(r.response)}, nil
	case r.token == c.Token:
	case now < r.lapses:
		return Record{State: Running}, nil
	default:
		r.token, r.tookOver = c.Token, true
	}
	s.extend(r, c, 0, now)
	return Record{State: Claimed, TookOver: r.tookOver}, nil
}

func (s *MemoryStore) add(c Claim, now time.Duration) (Record, error) {
	size := int64(recordOverhead + prepaid + len(c.Key) + len(c.Fingerprint) + len(c.Token))
	owner := s.owners[c.Owner]
	if owner == nil {
		owner = &quota{owner: c.Owner, limit: s.perSigner}
	}
	if err := s.fits(owner, size+owner.overhead(), 7, c, now); err != nil {
		return Record{}, err
	}
	if owner.used == 0 {
		s.owners[c.Owner] = owner
		s.total.used += owner.overhead()
	}
	r := &memoryRecord{key: c.Key, fingerprint: c.Fingerprint, token: c.Token, owner: owner, size: size, lapses: now + c.Lease, expires: now + c.Retention}
	s.records[c.Key] = r
	heap.Push(&s.byExpiry, r)
	s.charge(r, size)
	return Record{State: Claimed}, nil
}

// Renew implements [Store].
func (s *MemoryStore) Renew(_ context.Context, c Claim) error {
	return s.holding(c, ErrLeaseLost, func(r *memoryRecord, now time.Duration) error {
		s.extend(r, c, 0, now)
		return nil
	})
}

// Complete implements [Store].
func (s *MemoryStore) Complete(_ context.Context, c Claim, response []byte) error {
	response = bytes.Clone(response)
	return s.holding(c, nil, func(r *memoryRecord, now time.Duration) error {
		growth := int64(max(cap(response)-prepaid, 0))
		if err := s.fits(r.owner, growth, 8, c, now); err != nil {
			return err
		}
		r.response, r.done = response, true
		s.extend(r, c, growth, now)
		return nil
	})
}

// Release implements [Store].
func (s *MemoryStore) Release(_ context.Context, c Claim) error {
	return s.holding(c, ErrLeaseLost, func(r *memoryRecord, _ time.Duration) error {
		s.remove(r)
		return nil
	})
}

// holding runs change if c holds its key unfinished.
func (s *MemoryStore) holding(c Claim, ifDone error, change func(r *memoryRecord, now time.Duration) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r, now := s.records[c.Key], time.Since(s.started); {
	case r == nil || r.token != c.Token || r.expires <= now:
		return ErrLeaseLost
	case r.done:
		return ifDone
	default:
		return change(r, now)
	}
}

// fits refuses size more bytes if they would pass so many eighths of a limit.
func (s *MemoryStore) fits(owner *quota, size, eighths int64, c Claim, now time.Duration) error {
	var full *fullError
	for _, q := range [...]*quota{owner, &s.total} {
		most := q.limit/8*eighths - size
		for q.used > most {
			if s.purgeOne(now) {
				continue
			}
			// Both limits must have room, so the one that takes longer is the cause.
			if wait := q.freed(q.used-most, now+c.Retention) - now; full == nil || wait > full.wait {
				full = &fullError{perSigner: q == owner, limit: q.limit, wait: wait}
			}
			break
		}
	}
	if full == nil {
		return nil
	}
	return full
}

func (s *MemoryStore) charge(r *memoryRecord, size int64) {
	s.total.add(size, r.expires)
	r.owner.add(size, r.expires)
}

func (s *MemoryStore) extend(r *memoryRecord, c Claim, growth int64, now time.Duration) {
	s.charge(r, -r.size)
	r.lapses, r.expires, r.size = now+c.Lease, now+c.Retention, r.size+growth
	s.charge(r, r.size)
	heap.Fix(&s.byExpiry, int(r.index))
}

// purgeOne removes the record that expires first, if it has expired.
func (s *MemoryStore) purgeOne(now time.Duration) bool {
	expired := len(s.byExpiry) > 0 && s.byExpiry[0].expires <= now
	if expired {
		s.remove(s.byExpiry[0])
	}
	return expired
}

func (s *MemoryStore) remove(r *memoryRecord) {
	delete(s.records, r.key)
	heap.Remove(&s.byExpiry, int(r.index))
	if s.charge(r, -r.size); r.owner.used == 0 {
		delete(s.owners, r.owner.owner)
		s.total.used -= r.owner.overhead()
	}
}

type expiryHeap []*memoryRecord

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires < h[j].expires }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = h[j].index, h[i].index
}

func (h *expiryHeap) Push(x any) {
	r := x.(*memoryRecord)
	r.index = int32(len(*h)) //nolint:gosec // that many records would take 800 GiB
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
