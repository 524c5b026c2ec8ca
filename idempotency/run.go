package idempotency

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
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

func (g *Guard) run(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation, held *once.Attempt, key string) {
	a := &attempt{key: key}
	outer := w.Header().Clone()
	rec := httpx.NewRecorder(w, g.cfg.MaxResponseBytes, httpx.Record)
	settle := func(notDone bool, outcome []byte) {
		if notDone || a.notDone.Load() {
			held.Release()
		}
		held.Complete(outcome)
	}
	defer settle(false, notKept) // after a panic, which goes on up with its stack
	next.ServeHTTP(rec, r.WithContext(context.WithValue(held.Context, attemptKey{}, a)))

	rec.WriteHeader(http.StatusOK)
	resp := &Response{Status: rec.Status, Header: endToEnd(rec.Sent, outer), Body: rec.Body}
	notDone := resp.Status == http.StatusTooManyRequests ||
		resp.Status == http.StatusServiceUnavailable && rec.Sent.Get("Retry-After") != "" ||
		op.NotDone != nil && op.NotDone(resp)
	if rec.Overflow || resp.Status < http.StatusOK {
		resp = &Response{}
	}
	settle(notDone, resp.encode())
	rec.Send()
}
