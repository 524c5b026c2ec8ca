// Package replay has the steps that run an HTTP request once. A Merchant calls them among its
// other steps, and idempotency.Guard is a few lines around them:
//
//	Key -> Claim -> TakeTurn -> Serve
//
// What must stay true:
//
//   - A key is free again only if nothing was done, and a turn only if the outcome is known.
//   - Both are settled before the client sees a reply, unless that is a stream.
//   - Once an attempt may have run, no later one tells the client that nothing was done.
package replay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// Config has the fields of idempotency.Config that these steps use.
type Config struct {
	Store          once.Store
	Retention      time.Duration
	Lease          time.Duration
	HandlerTimeout time.Duration
	MaxKeyBytes    int
	Logger         *slog.Logger
}

// A Guard holds the keys and turns of one server.
type Guard struct {
	cfg    Config
	engine *once.Engine
}

// New returns a Guard. Its errors start with the name of the field to mend.
//
//nolint:staticcheck // see above
func New(cfg Config) (*Guard, error) {
	err := errors.Join(
		config.Default("Retention", &cfg.Retention, once.Retention),
		config.Default("Lease", &cfg.Lease, once.Lease),
		config.Default("HandlerTimeout", &cfg.HandlerTimeout, once.WorkTimeout),
		config.Default("MaxKeyBytes", &cfg.MaxKeyBytes, 255),
	)
	switch {
	case err != nil:
		return nil, err
	case cfg.Store == nil:
		return nil, once.ErrNoStore
	case cfg.Retention < 24*time.Hour:
		return nil, errors.New("Retention must be at least 24 hours, as UCP requires")
	case cfg.Lease < 100*time.Millisecond || cfg.Lease > time.Hour:
		return nil, errors.New("Lease must be between 100 ms and an hour")
	}
	return &Guard{cfg: cfg, engine: once.New(cfg.Store, cfg.HandlerTimeout, notKept, cfg.Logger)}, nil
}

// Shutdown waits until every outcome is in the Store.
func (g *Guard) Shutdown(ctx context.Context) error {
	if n := g.engine.Drain(ctx); n > 0 {
		return fmt.Errorf("the outcomes of %d requests were not stored: %w", n, ctx.Err())
	}
	return nil
}

func errStore(err error) *signature.Error {
	if !errors.Is(err, once.ErrFull) {
		return signature.NewError(signature.CodeUnavailable,
			"replay protection is unavailable, so nothing was run; retry with the same Idempotency-Key", err)
	}
	failure := signature.NewError(signature.CodeUnavailable,
		"this server has no room to remember another Idempotency-Key until older ones expire "+
			"or its operator adds space, so nothing was run", err)
	failure.RetryAfter = time.Minute
	return failure
}
