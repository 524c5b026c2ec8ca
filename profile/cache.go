package profile

// This file decides which profiles stay in memory.
//
// The cache is three least-recently-used lists, called pools, each with its own limit in
// bytes. Approved URLs have one to themselves. A stranger starts among the newcomers, and
// moves to the regulars when its cached profile is asked for again and there is room. It
// moves back if it loses its profile to a failure, or if its profile outgrows the pool.
//
// These must stay true:
//   - A flood of new URLs evicts only newcomers. Room among the regulars is made only by
//     dropping one that has gone quiet, so a regular in steady use is never displaced.
//   - A URL is in at most one pool, and a pool's bytes are the sum of its entries' sizes.
//   - A URL is stored only once its fetch has been admitted, so a refused lookup takes no memory.
//   - A fetch that ends after its entry was dropped does not bring the entry back.
//     Resolver.Forget depends on this.
//
// The Resolver's lock guards the cache and every entry.

import (
	"math"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// An entry is all that is known about one URL.
type entry struct {
	url      string
	snapshot // of the last successful fetch; zero if there is no profile to use

	err     error         // why the last fetch failed, or nil
	backoff time.Duration // the pause after that failure
	retryAt time.Time     // when that pause ends
	flight  *flight       // the fetch under way, or nil

	usedAt time.Time
	pool   *pool
	size   int64 // as counted in pool.bytes
}

// entryOverhead is the bytes counted for an entry itself, its place in a list, its ETag and its error.
const entryOverhead = 2 << 10

// A pool is a least-recently-used list of entries by URL.
type pool struct {
	*simplelru.LRU[string, *entry]
	bytes    int64
	maxBytes int64
	limiter  *limiter // for its fetches; nil for approved profiles
}

// newPool returns a list that never evicts by itself.
func newPool(maxBytes int64, l *limiter) *pool {
	lru, _ := simplelru.NewLRU[string, *entry](math.MaxInt, nil) // fails only for a size below 1
	return &pool{LRU: lru, maxBytes: maxBytes, limiter: l}
}

// largest returns the largest entry, and of equal ones the least recently used.
func (p *pool) largest() *entry {
	var largest *entry
	for _, e := range p.Values() {
		if largest == nil || e.size > largest.size {
			largest = e
		}
	}
	return largest
}

type cache struct {
	newcomers *pool
	regulars  *pool
	approved  *pool

	maxRegulars int
	quietAfter  time.Duration // a regular that is unused for this long may lose its place
}

func newCache(cfg ResolverConfig) *cache {
	fetchBudget := newBudget(cfg.FetchesPerSecond, cfg.FetchBurst)
	return &cache{
		newcomers:   newPool(cfg.CacheBytes/2, newLimiter(cfg, fetchBudget)),
		regulars:    newPool(cfg.CacheBytes/2, newLimiter(cfg, nil)),
		approved:    newPool(cfg.ApprovedCacheBytes, nil),
		maxRegulars: cfg.MaxRegulars,
		quietAfter:  3 * cfg.MaxTTL,
	}
}

// find returns the stored entry for url, or nil. It marks the entry as recently used.
func (c *cache) find(url string) *entry {
	for _, p := range [...]*pool{c.approved, c.regulars, c.newcomers} {
		if e, ok := p.Get(url); ok {
			return e
		}
	}
	return nil
}

// has does not count as a use.
func (c *cache) has(url string) bool {
	return c.approved.Contains(url) || c.regulars.Contains(url) || c.newcomers.Contains(url)
}

// get returns the entry for url, after moving it to a better pool if it has earned one.
// For an unknown URL it returns a new entry, which is not stored yet.
func (c *cache) get(url string, approved bool, now time.Time) *entry {
	e := c.find(url)
	if e == nil {
		// The URL is copied because it may be part of a long header.
		e = &entry{url: strings.Clone(url), pool: c.newcomers}
		if approved {
			e.pool = c.approved
		}
		return e
	}
	switch {
	case approved && e.pool != c.approved:
		c.move(e, c.approved)
	case e.pool == c.newcomers && e.doc != nil:
		hasRoom := c.makeRoomForRegular(e.size, now)
		if hasRoom {
			c.move(e, c.regulars)
		}
	}
	return e
}

// makeRoomForRegular drops quiet regulars until one of this size fits, and reports whether it does.
func (c *cache) makeRoomForRegular(size int64, now time.Time) bool {
	for c.regulars.Len() >= c.maxRegulars || c.regulars.bytes+size > c.regulars.maxBytes {
		_, oldest, ok := c.regulars.GetOldest()
		if !ok || now.Sub(oldest.usedAt) < c.quietAfter {
			return false
		}
		c.remove(oldest)
	}
	return true
}

// put stores e in its pool at its present size, and evicts what then does not fit.
func (c *cache) put(e *entry) {
	p := e.pool
	c.remove(e)
	e.size = entryOverhead + int64(len(e.url)) + e.doc.size()
	p.Add(e.url, e)
	p.bytes += e.size
	for p.bytes > p.maxBytes {
		c.evictOne(p)
	}
}

func (c *cache) evictOne(p *pool) {
	if p == c.regulars {
		// This pool overflows only when a profile in it grows. The largest
		// goes, so that inflating one profile cannot push out the others.
		c.move(p.largest(), c.newcomers)
		return
	}
	_, oldest, _ := p.GetOldest()
	c.remove(oldest)
}

// update accounts for a finished fetch, unless e was dropped meanwhile.
func (c *cache) update(e *entry) {
	if !c.holds(e) {
		return
	}
	switch {
	case e.doc == nil && e.err == nil:
		c.remove(e) // its first fetch was given up, so there is nothing to remember
	case e.doc == nil && e.pool == c.regulars:
		c.move(e, c.newcomers)
	default:
		c.put(e)
	}
}

// holds reports whether e itself is stored, and not a later entry for its URL.
func (c *cache) holds(e *entry) bool {
	stored, _ := e.pool.Peek(e.url)
	return stored == e
}

func (c *cache) move(e *entry, to *pool) {
	c.remove(e)
	e.pool = to
	c.put(e)
}

func (c *cache) remove(e *entry) {
	if c.holds(e) {
		e.pool.Remove(e.url)
		e.pool.bytes -= e.size
	}
}

func (c *cache) drop(url string) {
	if e := c.find(url); e != nil {
		c.remove(e)
	}
}
