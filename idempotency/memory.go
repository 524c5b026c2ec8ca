package idempotency

import (
	"bytes"
	"container/heap"
	"context"
	"fmt"
	"sync"
	"time"
)

// MemoryConfig configures a [MemoryStore].
type MemoryConfig struct {
	// MaxBytes limits the memory that all keys and their responses take. The keys of
	// one sender may take a quarter of it. Zero or less means the default, 256 MiB.
	MaxBytes int64
}

// A MemoryStore is a [Store] for tests and for one process with little traffic.
// It forgets every key on a restart, and replicas cannot share it.
//
// It never drops a key before its retention has passed. It refuses new keys once
// seven eighths of a limit is used, and keeps the rest for the responses of running
// requests. By default, one sender has room for about 38,000 responses of 1 KiB,
// or 5,900 of 8 KiB, within one retention.
//
// A refusal matches [ErrFull] and names the limit.
type MemoryStore struct {
	maxBytes int64
	started  time.Time // times are kept as durations since then, which are smaller

	mu       sync.Mutex
	records  map[string]*memoryRecord
	byExpiry expiryHeap
	used     int64
	owners   map[string]*quota
}

// A quota counts the bytes of one sender's records.
type quota struct {
	owner string
	used  int64
}

func (q *quota) overhead() int64 { return int64(ownerOverhead + len(q.owner)) }

type memoryRecord struct {
	key         string
	fingerprint string
	token       string
	owner       *quota
	response    []byte
	lapses      time.Duration // when the lease ends
	expires     time.Duration // when the retention ends
	size        int64
	index       int32 // in byExpiry
	done        bool
	tookOver    bool
}

const (
	recordOverhead = 224 // the record, and its places in the map and the heap
	ownerOverhead  = 128 // a quota, and its place in the map
	prepaid        = 64  // of response, so that a key can always be marked done
	purgePerClaim  = 4   // so that no request pays for a whole day's expired keys
)

// How many eighths of a limit may be in use. The last one is for the responses of
// requests that are running.
const (
	eighthsForClaims    = 7
	eighthsForResponses = 8
)

// NewMemoryStore returns an empty MemoryStore.
func NewMemoryStore(cfg MemoryConfig) *MemoryStore {
	if cfg.MaxBytes <= 0 {
		cfg.MaxBytes = 256 << 20
	}
	return &MemoryStore{
		maxBytes: cfg.MaxBytes,
		started:  time.Now(),
		records:  map[string]*memoryRecord{},
		owners:   map[string]*quota{},
	}
}

// Claim implements [Store].
func (s *MemoryStore) Claim(_ context.Context, c Claim) (Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.started)
	for range purgePerClaim {
		if s.hasExpired(now) {
			s.remove(s.byExpiry[0])
		}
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
	case r.token != c.Token && now < r.lapses:
		return Record{State: Running}, nil
	}
	if r.token != c.Token {
		r.token = c.Token
		r.tookOver = true
	}
	s.extend(r, c, now)
	return Record{State: Claimed, TookOver: r.tookOver}, nil
}

func (s *MemoryStore) add(c Claim, now time.Duration) (Record, error) {
	size := int64(recordOverhead + prepaid + len(c.Key) + len(c.Fingerprint) + len(c.Token))
	owner := s.owners[c.Owner]
	if owner == nil {
		owner = &quota{owner: c.Owner}
	}
	if err := s.makeRoom(owner, size+owner.overhead(), eighthsForClaims, now); err != nil {
		return Record{}, err
	}
	if owner.used == 0 {
		s.owners[c.Owner] = owner
		s.used += owner.overhead()
	}
	r := &memoryRecord{
		key:         c.Key,
		fingerprint: c.Fingerprint,
		token:       c.Token,
		owner:       owner,
		lapses:      now + c.Lease,
		expires:     now + c.Retention,
	}
	s.records[c.Key] = r
	heap.Push(&s.byExpiry, r)
	s.charge(r, size)
	return Record{State: Claimed}, nil
}

// Renew implements [Store].
func (s *MemoryStore) Renew(_ context.Context, c Claim) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.started)
	r := s.recordOf(c, now)
	if r == nil || r.done {
		return ErrLeaseLost
	}
	s.extend(r, c, now)
	return nil
}

// Complete implements [Store].
func (s *MemoryStore) Complete(_ context.Context, c Claim, response []byte) error {
	response = bytes.Clone(response)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.started)
	r := s.recordOf(c, now)
	if r == nil {
		return ErrLeaseLost
	}
	if r.done {
		return nil
	}
	growth := int64(max(cap(response)-prepaid, 0))
	if err := s.makeRoom(r.owner, growth, eighthsForResponses, now); err != nil {
		return err
	}
	r.response = response
	r.done = true
	s.extend(r, c, now)
	s.charge(r, growth)
	return nil
}

// Release implements [Store].
func (s *MemoryStore) Release(_ context.Context, c Claim) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.recordOf(c, time.Since(s.started))
	if r == nil || r.done {
		return ErrLeaseLost
	}
	s.remove(r)
	return nil
}

// recordOf returns the record of c's key, or nil if it is gone or belongs to another token.
func (s *MemoryStore) recordOf(c Claim, now time.Duration) *memoryRecord {
	r := s.records[c.Key]
	if r == nil || r.token != c.Token || r.expires <= now {
		return nil
	}
	return r
}

// makeRoom removes expired records until size more bytes stay within so many eighths of
// both limits. It fails if too few have expired.
func (s *MemoryStore) makeRoom(owner *quota, size, eighths int64, now time.Duration) error {
	const format = "%w: %s MemoryConfig.MaxBytes (%d bytes); " +
		"raise that limit, or keep keys in a database with sqlstore or redisstore"
	most := s.maxBytes / 8 * eighths
	for {
		isOwnerFull := owner.used+size > most/4
		switch {
		case !isOwnerFull && s.used+size <= most:
			return nil
		case s.hasExpired(now):
			s.remove(s.byExpiry[0])
		case isOwnerFull:
			return fmt.Errorf(format, ErrFull, "this sender's keys have filled their quarter of", s.maxBytes)
		default:
			return fmt.Errorf(format, ErrFull, "all senders' keys have filled", s.maxBytes)
		}
	}
}

func (s *MemoryStore) charge(r *memoryRecord, size int64) {
	r.size += size
	r.owner.used += size
	s.used += size
}

func (s *MemoryStore) extend(r *memoryRecord, c Claim, now time.Duration) {
	r.lapses = now + c.Lease
	r.expires = now + c.Retention
	heap.Fix(&s.byExpiry, int(r.index))
}

// hasExpired reports whether any record has expired. The first in byExpiry is then one.
func (s *MemoryStore) hasExpired(now time.Duration) bool {
	return len(s.byExpiry) > 0 && s.byExpiry[0].expires <= now
}

func (s *MemoryStore) remove(r *memoryRecord) {
	delete(s.records, r.key)
	heap.Remove(&s.byExpiry, int(r.index))
	s.charge(r, -r.size)
	if r.owner.used == 0 {
		delete(s.owners, r.owner.owner)
		s.used -= r.owner.overhead()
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
	(*h)[last] = nil
	*h = (*h)[:last]
	return r
}
