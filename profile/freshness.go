package profile

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pquerna/cachecontrol/cacheobject"
)

// A policy is what a response's Cache-Control allows (RFC 9111).
type policy struct {
	lifetime time.Duration // counted from when the origin server made the response
	noStale  bool          // it must not be used past its lifetime, even in an outage
}

// readPolicy takes the stricter reading wherever private and shared caches have
// different rules, because one Resolver may serve one program or many shops.
func readPolicy(lines []string) policy {
	header := strings.ToLower(strings.Join(lines, ", "))
	c, err := cacheobject.ParseResponseCacheControl(header)
	if err != nil || c.NoStore || c.NoCachePresent && len(c.NoCache) == 0 { // no-cache="field" is about that field alone
		return policy{noStale: true}
	}
	seconds, shared := c.MaxAge, c.SMaxAge >= 0 // an absent one is -1
	if shared && (seconds < 0 || c.SMaxAge < seconds) {
		seconds = c.SMaxAge
	}
	if strings.Count(header, "max-age=") > 1 { // section 4.2.1 lets a conflict count as stale
		seconds = 0
	}
	// s-maxage implies proxy-revalidate (section 5.2.2.10).
	return policy{time.Duration(seconds) * time.Second, c.MustRevalidate || c.ProxyRevalidate || shared}
}

// initialAge returns how long a response had spent in other caches, such as a
// CDN's, when our request began (RFC 9111, sections 4.2.3 and 5.1).
func initialAge(h http.Header, began time.Time) time.Duration {
	first, _, _ := strings.Cut(h.Get("Age"), ",")
	seconds, _ := strconv.ParseUint(strings.TrimSpace(first), 10, 31) // 0 if it is no number, and the largest if it is too large
	age := time.Duration(seconds) * time.Second
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		age = max(age, began.Sub(date))
	}
	return age
}

// renew starts v's time in the cache from a 200 or 304 answer.
func (v *version) renew(h http.Header, began time.Time, cfg *ResolverConfig) {
	if lines := h["Cache-Control"]; len(lines) > 0 { // a 304 without it keeps the old policy
		v.policy = readPolicy(lines)
	}
	v.fetched = began
	// UCP's floor holds whatever the headers say.
	v.ttl = min(max(v.lifetime-min(initialAge(h, began), v.lifetime), cfg.MinTTL), cfg.MaxTTL)
	v.usable = v.ttl
	if !v.noStale {
		v.usable = max(v.ttl, cfg.MaxStale)
	}
}
