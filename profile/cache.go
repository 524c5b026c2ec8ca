package profile

import (
	"math"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A version is a profile as one successful fetch found it.
type version struct {
	doc     *Document
	etag    string
	fetched time.Time // when that fetch began
	policy
	ttl    time.Duration // how long after that it is fresh
	usable time.Duration // and how long it may stand in during an outage
}

// An entry is all that is known about one URL.
type entry struct {
	url string
	version
	err     error // of the last fetch
	backoff time.Duration
	retryAt time.Time
	flight  *flight
	used    time.Time
	pool    *pool
	size    int64 // as counted in pool
}

// entryOverhead covers an entry, its place in a list, its ETag and its error.
const entryOverhead = 2 << 10

// A pool is a least-recently-used list, bounded in bytes.
type pool struct {
	*simplelru.LRU[string, *entry]
	bytes, maxBytes int64
	limiter         *limiter // for its fetches; nil for approved profiles
}

func newLRU[V *entry | time.Time]() *simplelru.LRU[string, V] {
	lru, _ := simplelru.NewLRU[string, V](math.MaxInt, nil) // fails only for a size below 1
	return lru
}

// A cache keeps three pools, so that a flood can churn only the first.
//
// A stranger starts as a newcomer, and becomes a regular when its cached profile
// is asked for again and there is room. Room is made only by retiring regulars
// that have gone quiet, so no pattern of new URLs displaces one in steady use.
type cache struct {
	newcomers, regulars, approved *pool
	maxRegulars                   int
	quiet                         time.Duration
}

func newCache(cfg ResolverConfig) *cache {
	strangers := func(b *budget) *pool {
		return &pool{LRU: newLRU[*entry](), maxBytes: cfg.CacheBytes / 2, limiter: newLimiter(cfg, b)}
	}
	return &cache{
		newcomers: strangers(newBudget(cfg.FetchesPerSecond, cfg.FetchBurst)), regulars: strangers(nil),
		approved:    &pool{LRU: newLRU[*entry](), maxBytes: cfg.ApprovedCacheBytes},
		maxRegulars: cfg.MaxRegulars, quiet: 3 * cfg.MaxTTL,
	}
}

func (c *cache) find(url string) *entry {
	for _, p := range [...]*pool{c.approved, c.regulars, c.newcomers} {
		if e, ok := p.Get(url); ok {
			return e
		}
	}
	return nil
}

// get returns the entry for url, or a new one that is not stored yet.
func (c *cache) get(url string, approved bool, now time.Time) *entry {
	e := c.find(url)
	switch {
	case e == nil && approved:
		return &entry{url: strings.Clone(url), pool: c.approved}
	case e == nil:
		return &entry{url: strings.Clone(url), pool: c.newcomers}
	case approved && e.pool != c.approved:
		c.move(e, c.approved)
	case e.pool == c.newcomers && e.doc != nil && c.seat(e.size, now):
		c.move(e, c.regulars)
	}
	return e
}

// seat reports whether there is room for another regular.
func (c *cache) seat(size int64, now time.Time) bool {
	for c.regulars.Len() >= c.maxRegulars || c.regulars.bytes+size > c.regulars.maxBytes {
		_, oldest, ok := c.regulars.GetOldest()
		if !ok || now.Sub(oldest.used) < c.quiet {
			return false
		}
		c.remove(oldest)
	}
	return true
}

// put stores e at its present size, and evicts what then does not fit.
func (c *cache) put(e *entry) {
	p := e.pool
	c.remove(e)
	e.size = entryOverhead + int64(len(e.url)) + e.doc.size()
	p.Add(e.url, e)
	p.bytes += e.size
	for p.bytes > p.maxBytes {
		_, victim, _ := p.GetOldest()
		if p != c.regulars {
			c.remove(victim)
			continue
		}
		// A regular's profile grew. The largest goes, so that inflating one
		// profile cannot push out others.
		for _, other := range p.Values() {
			if other.size > victim.size {
				victim = other
			}
		}
		c.move(victim, c.newcomers)
	}
}

// update accounts for a finished fetch, unless e was dropped meanwhile.
func (c *cache) update(e *entry) {
	switch {
	case !c.holds(e):
	case e.doc == nil && e.err == nil: // its first fetch was given up, so there is nothing to remember
		c.remove(e)
	case e.pool == c.regulars && e.doc == nil:
		c.move(e, c.newcomers)
	default:
		c.put(e)
	}
}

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

// A cooldown remembers origins for a period. Each one costs a fetch, so the
// fetch budget bounds how many it holds.
type cooldown struct {
	period time.Duration
	began  *simplelru.LRU[string, time.Time]
}

func newCooldown(period time.Duration) *cooldown { return &cooldown{period, newLRU[time.Time]()} }

func (c *cooldown) active(origin string, now time.Time) bool {
	began, ok := c.began.Peek(origin)
	return ok && now.Sub(began) < c.period
}

func (c *cooldown) begin(origin string, now time.Time) {
	for oldest, _, ok := c.began.GetOldest(); ok && !c.active(oldest, now); oldest, _, ok = c.began.GetOldest() {
		c.began.RemoveOldest()
	}
	c.began.Add(strings.Clone(origin), now)
}
