package profile

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

// Trust is how a [Resolver] treats a profile URL.
type Trust int

// The levels of trust. Any other value counts as Refused.
const (
	Stranger Trust = iota // any URL that you have not approved; all of them share one fetch budget
	Approved              // fetched outside that budget, and never pushed out of the cache by strangers
	Refused               // answered with ErrNotTrusted, and never fetched
)

// ResolverConfig configures a [Resolver]. The zero value is safe for a public endpoint.
type ResolverConfig struct {
	// Network says which addresses may be dialled. By default only public ones may.
	Network Network

	// Trust decides how a normalized profile URL is treated. It is called on every
	// lookup, so keep it fast. Approve whole URLs and not hosts, because anyone can
	// name any number of paths on a host. By default every URL is a Stranger.
	Trust func(ctx context.Context, url string) Trust

	Timeout  time.Duration // limits a whole fetch, and the wait for its turn; default 5 s
	MaxBytes int64         // limits a profile after decompression; default 256 KiB, and at least 128 KiB
	MaxKeys  int           // limits the keys in a profile; default 64

	// MinTTL and MaxTTL bound a profile's time in the cache. Within them, that time is its
	// max-age, or its s-maxage if that is shorter, less the time that its Age or Date header
	// shows it has spent in other caches.
	MinTTL time.Duration // default 1 minute, which is UCP's minimum
	MaxTTL time.Duration // default 5 minutes

	// MaxStale is how long after its last good fetch a profile is still used while its
	// host is unreachable, or answers 429 or 5xx. Default 15 minutes. A value below MinTTL
	// turns that off. So does a Cache-Control header that does not parse, or that has
	// must-revalidate, proxy-revalidate, s-maxage, no-cache or no-store.
	MaxStale time.Duration

	CacheBytes         int64 // the cache for strangers; default 16 MiB
	ApprovedCacheBytes int64 // the cache for approved profiles; default 64 MiB

	// These limit the fetches for all strangers together. One host, registrable
	// domain or address may use what is spare, but has to leave a reserve for the
	// others. Past the limits, a lookup that needs a fetch gets ErrBusy. It waits for its
	// turn for up to Timeout, but not once the queue has stood still for a fifth of that.
	FetchesPerSecond     float64 // default 20
	FetchBurst           int     // default 200
	MaxConcurrentFetches int     // default 32

	// MaxRegulars is how many strangers in steady use are protected from a flood of
	// new URLs. They have half of CacheBytes to themselves, and their refreshes are
	// outside the budget, with a separate MaxConcurrentFetches. Default 256.
	//
	// A stranger takes a free place when its cached profile is asked for again. It can lose
	// the place after three times MaxTTL without use, when a failure leaves it no profile
	// to use, or when the regulars outgrow their memory and its profile is the largest.
	MaxRegulars int

	// Logger is told of failed fetches, including those that a cached copy covers
	// for. By default nothing is logged.
	Logger *slog.Logger
}

func (c *ResolverConfig) setDefaults() error {
	err := errors.Join(
		config.Default("ResolverConfig.Timeout", &c.Timeout, 5*time.Second),
		config.Default("ResolverConfig.MaxBytes", &c.MaxBytes, httpx.ProfileLimit),
		config.Default("ResolverConfig.MaxKeys", &c.MaxKeys, defaultMaxKeys),
		config.Default("ResolverConfig.MinTTL", &c.MinTTL, time.Minute),
		config.Default("ResolverConfig.MaxTTL", &c.MaxTTL, max(5*time.Minute, c.MinTTL)),
		config.Default("ResolverConfig.MaxStale", &c.MaxStale, 15*time.Minute),
		config.Default("ResolverConfig.CacheBytes", &c.CacheBytes, 16<<20),
		config.Default("ResolverConfig.ApprovedCacheBytes", &c.ApprovedCacheBytes, 64<<20),
		config.Default("ResolverConfig.FetchesPerSecond", &c.FetchesPerSecond, 20),
		config.Default("ResolverConfig.FetchBurst", &c.FetchBurst, 200),
		config.Default("ResolverConfig.MaxConcurrentFetches", &c.MaxConcurrentFetches, 32),
		config.Default("ResolverConfig.MaxRegulars", &c.MaxRegulars, 256),
	)
	switch {
	case err != nil:
		return err
	case c.MaxBytes < 128<<10:
		return errors.New("ResolverConfig.MaxBytes must be at least 128 KiB, as UCP requires")
	case c.MinTTL < time.Minute:
		return errors.New("ResolverConfig.MinTTL must be at least a minute, as UCP requires")
	case c.MaxTTL < c.MinTTL:
		return errors.New("ResolverConfig.MaxTTL must be at least MinTTL")
	case min(c.CacheBytes, c.ApprovedCacheBytes)/4 < c.MaxBytes:
		return errors.New("ResolverConfig.CacheBytes and ApprovedCacheBytes must be at least 4 times MaxBytes")
	}
	return nil
}

// patience is how long a fetch may take before others stop waiting for its slot.
func (c *ResolverConfig) patience() time.Duration { return c.Timeout / 5 }
