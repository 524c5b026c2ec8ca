package idempotency

import (
	"bytes"
	"container/heap"
	"context"
	"sync"
	"time"
)

// MemoryConfig configures a [MemoryStore]. A value of zero or less is the default.
type MemoryConfig struct {
	MaxBytes          int64 // default 256 MiB
	MaxBytesPerSigner int64 // default a quarter of MaxBytes
}

// A MemoryStore is a [Store] for one process. It forgets everything on a restart,
// and protects nothing behind a load balancer.
//
// It never drops a live key to make room. New keys are refused when seven eighths
// of a limit is used, which leaves the rest for the responses of running requests.
type MemoryStore struct {
	cfg MemoryConfig

	mu       sync.Mutex
	records  map[string]*memoryRecord
	byExpiry expiryHeap
	used     int64
	usedBy   map[string]int64
}

type memoryRecord struct {
	claim           Claim
	response        []byte
	done            bool
	lapses, expires time.Time
	size            int64
	index           int // in byExpiry
}

const (
	recordOverhead = 448 // the record, and its places in the map and the heap
	prepaid        = 64  // of response, so that a key can always be marked done
)

// NewMemoryStore returns an empty MemoryStore.
func NewMemoryStore(cfg MemoryConfig) *MemoryStore {
	if cfg.MaxBytes <= 0 {
		cfg.MaxBytes = 256 << 20
	}
	if cfg.MaxBytesPerSigner <= 0 {
		cfg.MaxBytesPerSigner = cfg.MaxBytes / 4
	}
	return &MemoryStore{cfg: cfg, records: map[string]*memoryRecord{}, usedBy: map[string]int64{}}
}

// Claim implements [Store].
func (s *MemoryStore) Claim(_ context.Context, c Claim) (Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for len(s.byExpiry) > 0 && !now.Before(s.byExpiry[0].expires) {
		s.remove(s.byExpiry[0])
	}
	switch r := s.records[c.Key]; {
	case r == nil:
		size := int64(recordOverhead + prepaid + len(c.Key) + len(c.Fingerprint) + len(c.Token) + len(c.Owner))
		if !s.fits(c.Owner, size, 7) {
			return Record{}, ErrFull
		}
		r = &memoryRecord{claim: c, lapses: now.Add(c.Lease), expires: now.Add(c.Retention)}
		s.records[c.Key] = r
		heap.Push(&s.byExpiry, r)
		s.charge(r, size)
	case r.claim.Fingerprint != c.Fingerprint:
		return Record{State: Conflict}, nil
	case r.done:
		return Record{State: Done, Response: bytes.Clone(r.response)}, nil
	case r.claim.Token != c.Token && now.Before(r.lapses):
		return Record{State: Running}, nil
	default:
		r.claim.Token = c.Token
		s.extend(r, c)
	}
	return Record{State: Claimed}, nil
}

// Renew implements [Store].
func (s *MemoryStore) Renew(_ context.Context, c Claim) error {
	return s.holding(c, ErrLeaseLost, func(r *memoryRecord) error {
		s.extend(r, c)
		return nil
	})
}

// Complete implements [Store].
func (s *MemoryStore) Complete(_ context.Context, c Claim, response []byte) error {
	response = bytes.Clone(response)
	return s.holding(c, nil, func(r *memoryRecord) error {
		if size := int64(cap(response) - prepaid); size > 0 {
			if !s.fits(r.claim.Owner, size, 8) {
				return ErrFull
			}
			s.charge(r, size)
		}
		r.response, r.done = response, true
		s.extend(r, c)
		return nil
	})
}

// Release implements [Store].
func (s *MemoryStore) Release(_ context.Context, c Claim) error {
	return s.holding(c, ErrLeaseLost, func(r *memoryRecord) error {
		s.remove(r)
		return nil
	})
}

// holding runs change if c holds its key unfinished.
func (s *MemoryStore) holding(c Claim, ifDone error, change func(*memoryRecord) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.records[c.Key]; {
	case r == nil || r.claim.Token != c.Token || !time.Now().Before(r.expires):
		return ErrLeaseLost
	case r.done:
		return ifDone
	default:
		return change(r)
	}
}

func (s *MemoryStore) fits(owner string, size, eighths int64) bool {
	return s.used+size <= s.cfg.MaxBytes/8*eighths && s.usedBy[owner]+size <= s.cfg.MaxBytesPerSigner/8*eighths
}

func (s *MemoryStore) charge(r *memoryRecord, size int64) {
	r.size += size
	s.used += size
	if s.usedBy[r.claim.Owner] += size; s.usedBy[r.claim.Owner] == 0 {
		delete(s.usedBy, r.claim.Owner)
	}
}

func (s *MemoryStore) extend(r *memoryRecord, c Claim) {
	now := time.Now()
	r.lapses, r.expires = now.Add(c.Lease), now.Add(c.Retention)
	heap.Fix(&s.byExpiry, r.index)
}

func (s *MemoryStore) remove(r *memoryRecord) {
	delete(s.records, r.claim.Key)
	heap.Remove(&s.byExpiry, r.index)
	s.charge(r, -r.size)
}

type expiryHeap []*memoryRecord

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires.Before(h[j].expires) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *expiryHeap) Push(x any) {
	r := x.(*memoryRecord)
	r.index = len(*h)
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
