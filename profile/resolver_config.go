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
	Stranger Trust = iota // fetched within the budget that all strangers share
	Approved              // outside the budget, and never evicted by strangers
	Refused               // ErrNotTrusted, before any fetch
)

// ResolverConfig configures a [Resolver]. The zero value is safe for a public endpoint.
type ResolverConfig struct {
	Network Network

	// Trust sorts a normalized profile URL. It is called on every lookup, so keep
	// it fast. Approve whole URLs and not hosts, on which a stranger could invent
	// any number of paths. By default everyone is a Stranger.
	Trust func(ctx context.Context, url string) Trust

	Timeout  time.Duration // of a whole fetch; default 5 s
	MaxBytes int64         // of a profile, unpacked; default 256 KiB, and at least 128 KiB
	MaxKeys  int           // in a profile; default 64

	// A profile is cached for its max-age, but within MinTTL and MaxTTL. The
	// defaults are 1 minute, which is also UCP's minimum, and 5 minutes.
	MinTTL, MaxTTL time.Duration

	// MaxStale is how long after its last good fetch a profile is still used while
	// its host is down. Default 15 minutes. One below MinTTL turns that off.
	MaxStale time.Duration

	CacheBytes         int64 // for strangers; default 16 MiB
	ApprovedCacheBytes int64 // for approved profiles; default 64 MiB

	// The budget for strangers. Past it, lookups that need a fetch get ErrBusy.
	FetchesPerSecond     float64 // default 20
	FetchBurst           int     // default 200
	MaxConcurrentFetches int     // default 32

	// MaxRegulars is how many strangers in steady use are shielded from a flood.
	// Their refreshes are outside the budget, and have MaxConcurrentFetches and
	// half of CacheBytes to themselves. Default 256.
	MaxRegulars int

	// Logger is told of failed fetches, including those that the cache hides.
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
