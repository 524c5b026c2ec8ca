package profile

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pquerna/cachecontrol/cacheobject"
)

// A snapshot is a profile as one successful fetch found it, and how long it may be used.
type snapshot struct {
	doc    *Document
	etag   string
	policy cachePolicy

	fetchedAt time.Time     // when that fetch began
	freshFor  time.Duration // how long after fetchedAt it is used without asking its host
	usableFor time.Duration // how long after fetchedAt it may stand in during an outage
}

// A cachePolicy is what a response's Cache-Control allows (RFC 9111).
type cachePolicy struct {
	lifetime time.Duration // counted from when the origin server made the response
	noStale  bool          // it must not be used past its lifetime, even in an outage
}

// readPolicy takes the stricter reading wherever private and shared caches have
// different rules, because one Resolver may serve one program or many shops.
func readPolicy(lines []string) cachePolicy {
	header := strings.ToLower(strings.Join(lines, ", "))
	c, err := cacheobject.ParseResponseCacheControl(header)
	if err != nil {
		return cachePolicy{noStale: true}
	}
	noCache := c.NoCachePresent && len(c.NoCache) == 0 // no-cache="field" is about that field alone
	if c.NoStore || noCache {
		return cachePolicy{noStale: true}
	}

	// The parser gives -1 for a directive that is absent.
	hasMaxAge := c.MaxAge >= 0
	hasSMaxAge := c.SMaxAge >= 0
	seconds := c.MaxAge
	if hasSMaxAge && (!hasMaxAge || c.SMaxAge < c.MaxAge) {
		seconds = c.SMaxAge
	}
	if strings.Count(header, "max-age=") > 1 { // section 4.2.1 lets a conflict count as stale
		seconds = 0
	}
	return cachePolicy{
		lifetime: time.Duration(seconds) * time.Second,
		// s-maxage implies proxy-revalidate (section 5.2.2.10).
		noStale: c.MustRevalidate || c.ProxyRevalidate || hasSMaxAge,
	}
}

// initialAge returns how long a response had spent in other caches, such as a
// CDN's, when our request began (RFC 9111, sections 4.2.3 and 5.1).
func initialAge(h http.Header, began time.Time) time.Duration {
	first, _, _ := strings.Cut(h.Get("Age"), ",")
	// ParseUint gives 0 for what is no number, and its largest value for one that is too large.
	seconds, _ := strconv.ParseUint(strings.TrimSpace(first), 10, 31)
	age := time.Duration(seconds) * time.Second
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		age = max(age, began.Sub(date))
	}
	return age
}

// renew starts the snapshot's time in the cache from a 200 or 304 answer.
func (s *snapshot) renew(h http.Header, began time.Time, cfg *ResolverConfig) {
	if lines := h["Cache-Control"]; len(lines) > 0 { // a 304 without it keeps the old policy
		s.policy = readPolicy(lines)
	}
	spent := min(initialAge(h, began), s.policy.lifetime)
	remaining := s.policy.lifetime - spent

	s.fetchedAt = began
	s.freshFor = min(max(remaining, cfg.MinTTL), cfg.MaxTTL) // UCP's minimum holds whatever the headers say
	s.usableFor = s.freshFor
	if !s.policy.noStale {
		s.usableFor = max(s.freshFor, cfg.MaxStale)
	}
}
