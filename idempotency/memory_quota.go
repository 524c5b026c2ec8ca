package idempotency

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A quota counts bytes against a limit, and knows when they expire.
type quota struct {
	owner    string
	limit    int64
	used     int64
	expiries []expiry // in order, at most one for each second
}

// An expiry is a number of bytes that will all be free at a time.
type expiry struct {
	at    time.Duration
	bytes int64
}

func (q *quota) overhead() int64 { return int64(ownerOverhead + len(q.owner)) }

// add counts size bytes that expire at a time. A negative size takes them back.
func (q *quota) add(size int64, at time.Duration) {
	q.used += size
	i, found := slices.BinarySearchFunc(q.expiries, at/time.Second, func(e expiry, second time.Duration) int {
		return cmp.Compare(e.at/time.Second, second)
	})
	switch {
	case !found:
		q.expiries = slices.Insert(q.expiries, i, expiry{at: at, bytes: size})
	case q.expiries[i].bytes+size != 0:
		q.expiries[i].at = max(at, q.expiries[i].at)
		q.expiries[i].bytes += size
	case i == 0: // the usual place, so the others are not moved
		q.expiries = q.expiries[1:]
	default:
		q.expiries = slices.Delete(q.expiries, i, i+1)
	}
}

// whenFreed returns when size bytes will have expired. If fewer are held, it returns fallback.
func (q *quota) whenFreed(size int64, fallback time.Duration) time.Duration {
	for _, e := range q.expiries {
		size -= e.bytes
		if size <= 0 {
			return e.at
		}
	}
	return fallback
}

// A fullError is a MemoryStore's ErrFull.
type fullError struct {
	perSigner bool
	limit     int64
	wait      time.Duration
}

func (e *fullError) Error() string {
	whose := "all senders' keys"
	field := "MaxBytes"
	if e.perSigner {
		whose = "this sender's keys"
		field = "MaxBytesPerSigner"
	}
	return fmt.Sprintf("%v: %s have filled MemoryConfig.%s (%d bytes), and there is no room for %v; "+
		"raise that limit, or keep keys in a database with sqlstore or redisstore",
		ErrFull, whose, field, e.limit, e.wait.Round(time.Second))
}

func (e *fullError) Unwrap() error { return ErrFull }

// RetryAfter returns how long it is until enough keys have expired.
func (e *fullError) RetryAfter() time.Duration { return e.wait }
