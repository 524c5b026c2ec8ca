// Package once claims, renews and finishes a key in a store. It is the one engine
// under requests, MCP calls and webhooks.
package once

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Defaults.
const (
	Lease        = 30 * time.Second
	Retention    = 48 * time.Hour
	StoreTimeout = 5 * time.Second
)

// Config configures an Engine.
type Config struct {
	Wait, StoreTimeout time.Duration
	NotKept            []byte // stored in place of a response that the store has no room for
	Logger             *slog.Logger
}

// An Engine lets one attempt at a time hold a key.
type Engine struct {
	cfg   Config
	store store
}

// New returns an Engine.
func New[C ~Claim, S ~int, R ~record[S]](s Store[C, S, R], cfg Config) *Engine {
	return &Engine{cfg, adapt(s, cfg.StoreTimeout)}
}

// Begin claims c.Key. It returns an Attempt if the caller is to run, and otherwise what it found.
func (e *Engine) Begin(ctx context.Context, c Claim) (*Attempt, Record, error) {
	c.Token = rand.Text()
	giveUp := time.Now().Add(e.cfg.Wait)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		asked := time.Now()
		found, err := e.store.claim(ctx, c)
		switch {
		case err != nil:
			return nil, Record{}, err
		case found.State < Claimed || found.State > Conflict:
			return nil, Record{}, fmt.Errorf("the Store returned the unknown state %d", found.State)
		case found.State == Claimed:
			return e.keep(ctx, c, asked), found, nil
		case found.State != Running || !time.Now().Before(giveUp):
			return nil, found, nil
		}
		select {
		case <-time.After(min(pause, time.Until(giveUp))):
		case <-ctx.Done():
			return nil, found, nil
		}
	}
}

// An Attempt holds a key until the first call of Complete or Release.
type Attempt struct {
	// Context outlives the client, and ends once the lease may have lapsed.
	Context context.Context

	engine  *Engine
	claim   Claim
	stop    func()
	settled bool
}

func (e *Engine) keep(parent context.Context, c Claim, since time.Time) *Attempt {
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(parent))
	ctx, cancel := context.WithCancelCause(renewing)
	lapse := time.AfterFunc(c.Lease-time.Since(since), func() { cancel(ErrLost) })
	go func() {
		defer lapse.Stop()
		// This goes on after a lapse: if nobody took over, the claim can be saved.
		for tick := time.Tick(c.Lease / 4); ; {
			select {
			case <-renewing.Done():
				return
			case <-tick:
			}
			asked := time.Now()
			if err := e.store.renew(renewing, c); err == nil {
				lapse.Reset(c.Lease - time.Since(asked))
			} else if errors.Is(err, ErrLost) {
				cancel(ErrLost)
				return
			}
		}
	}()
	return &Attempt{Context: ctx, engine: e, claim: c, stop: stopRenewing}
}

// Complete stores the outcome.
func (a *Attempt) Complete(response []byte) {
	a.settle(func() error {
		err := a.engine.store.complete(a.Context, a.claim, response)
		if errors.Is(err, ErrFull) {
			err = a.engine.store.complete(a.Context, a.claim, a.engine.cfg.NotKept)
		}
		return err
	})
}

// Release frees the key.
func (a *Attempt) Release() {
	a.settle(func() error { return a.engine.store.release(a.Context, a.claim) })
}

// settle keeps trying if the store fails: an unrecorded request could run again.
func (a *Attempt) settle(record func() error) {
	if a.settled {
		return
	}
	a.settled = true
	defer a.stop()
	try := func() (struct{}, error) {
		err := record()
		if errors.Is(err, ErrLost) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	_, err := try()
	if logger := a.engine.cfg.Logger; err != nil && logger != nil {
		logger.ErrorContext(a.Context, "ucpsig: outcome not recorded; the request could run again", "key", a.claim.Key, "error", err)
	}
	if lease := a.claim.Lease; err != nil && !errors.Is(err, ErrLost) {
		go func() {
			pauses := &backoff.ExponentialBackOff{InitialInterval: lease / 100, MaxInterval: lease / 10, Multiplier: 2, RandomizationFactor: 0.5}
			_, _ = backoff.Retry(context.Background(), try, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(10*lease)) // logged above
		}()
	}
}
