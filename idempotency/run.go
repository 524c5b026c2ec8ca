package idempotency

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ucpsig/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/internal/claim"
)

type attempt struct {
	key     string
	notDone atomic.Bool
}

type attemptKey struct{}

// KeyFrom returns the scoped key of the running request: 64 hex digits, the same
// for every attempt. A unique constraint on it, in the handler's own transaction,
// stops the second run that a crash or failover can otherwise allow.
func KeyFrom(ctx context.Context) (string, bool) {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	if !ok {
		return "", false
	}
	return a.key, true
}

// MarkNotDone is the handler's word that the request had no effect. Its response
// is sent but not stored, and the key is free again. A 429, or a 503 with
// Retry-After, says the same.
func MarkNotDone(ctx context.Context) {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		a.notDone.Store(true)
	}
}

func (g *Guard) run(w http.ResponseWriter, r *http.Request, next http.Handler, c Claim, asked time.Time) {
	ctx, stop := claim.Keep(r.Context(), asked, c.Lease, func(ctx context.Context) error { return g.cfg.Store.Renew(ctx, c) })
	defer stop()
	a := &attempt{key: c.Key}
	outer := w.Header().Clone()
	held := capture.New(w, g.cfg.MaxResponseBytes, capture.Record)
	settled := false
	defer func() {
		if !settled { // a panic, which goes on up with its stack
			g.settle(ctx, c, a.notDone.Load(), &Response{})
		}
	}()
	next.ServeHTTP(held, r.WithContext(context.WithValue(ctx, attemptKey{}, a)))

	held.WriteHeader(http.StatusOK)
	resp := &Response{Status: held.Status, Header: endToEnd(held.Sent, outer), Body: held.Body}
	notDone := a.notDone.Load() || resp.Status == http.StatusTooManyRequests ||
		resp.Status == http.StatusServiceUnavailable && held.Sent.Get("Retry-After") != "" ||
		g.cfg.NotDone != nil && g.cfg.NotDone(r, resp)
	if held.Overflow || resp.Status < http.StatusOK {
		resp = &Response{}
	}
	settled = true
	g.settle(ctx, c, notDone, resp)
	stop() // or a slow client would keep the renewals going
	held.Send()
}

// settle records the outcome. If the store fails, the client still gets its
// response, and we keep trying: an unrecorded request could run again.
func (g *Guard) settle(ctx context.Context, c Claim, notDone bool, resp *Response) {
	ctx = context.WithoutCancel(ctx)
	encoded := resp.encode()
	record := func() (struct{}, error) {
		ctx, cancel := claim.Detach(ctx, g.cfg.StoreTimeout)
		defer cancel()
		var err error
		if notDone {
			err = g.cfg.Store.Release(ctx, c)
		} else if err = g.cfg.Store.Complete(ctx, c, encoded); errors.Is(err, ErrFull) {
			err = g.cfg.Store.Complete(ctx, c, new(Response).encode())
		}
		if errors.Is(err, ErrLeaseLost) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	_, err := record()
	if err == nil {
		return
	}
	if g.cfg.Logger != nil {
		g.cfg.Logger.ErrorContext(ctx, "ucpsig: outcome not recorded; the request could run again", "key", c.Key, "error", err)
	}
	if !errors.Is(err, ErrLeaseLost) {
		go func() {
			pauses := &backoff.ExponentialBackOff{InitialInterval: c.Lease / 100, MaxInterval: c.Lease / 10, Multiplier: 2, RandomizationFactor: 0.5}
			_, _ = backoff.Retry(ctx, record, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(10*c.Lease)) // logged above
		}()
	}
}
