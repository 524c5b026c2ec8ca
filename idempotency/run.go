package idempotency

import (
	"bytes"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

type attempt struct {
	key      string
	tookOver bool
	notDone  atomic.Bool
}

type attemptKey struct{}

// KeyFrom returns the key under which the running request is stored. It has 64 hex
// digits, differs between senders, and is the same for every attempt. A unique
// constraint on it, in the handler's own transaction, prevents a second effect even
// if the store loses its record. It reports false outside a guarded request.
func KeyFrom(ctx context.Context) (string, bool) {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	if !ok {
		return "", false
	}
	return a.key, true
}

// MayHaveRun reports that an earlier attempt at the running request was interrupted,
// as by a crash, and may have had its effect. The handler should then look for that
// effect before it acts. It is always false with a [Store] that does not set
// Record.TookOver, and with Config.RefuseSecondRun, under which the handler does not run.
func MayHaveRun(ctx context.Context) bool {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	return ok && a.tookOver
}

// MarkNotDone lets the handler say that the request had no effect. Its response is
// sent but not stored, and the key can be used again. Answering 429, or 503 with
// Retry-After, says the same.
func MarkNotDone(ctx context.Context) {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		a.notDone.Store(true)
	}
}

func (g *Guard) run(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation, held *once.Attempt, key string, account *httpx.Account) *signature.Error {
	a := &attempt{key: key, tookOver: held.TookOver}
	settle := func(notDone bool, outcome []byte) {
		if notDone || a.notDone.Load() {
			held.Release()
		}
		held.Complete(outcome)
	}
	defer settle(false, notKept) // after a panic, which goes on up with its stack
	outer := w.Header().Clone()
	rec := httpx.NewRecorder(w, g.cfg.MaxResponseBytes, httpx.Record, account)
	next.ServeHTTP(rec, r.WithContext(context.WithValue(held.Context, attemptKey{}, a)))

	if stopped := rec.Stopped(held.Context); stopped != nil && a.notDone.Load() {
		return signature.NewError(signature.CodeUnavailable, "the request was stopped before it had any effect; retry with the same Idempotency-Key", stopped)
	} else if stopped != nil {
		return errNotKept("this request was stopped midway, and may have had its effect", stopped)
	}
	rec.WriteHeader(http.StatusOK)
	resp := &Response{Status: rec.Status, Header: endToEnd(rec.Sent, outer), Body: rec.Body}
	if op.NotDone != nil {
		resp.Body = bytes.Clone(resp.Body) // the client must get what the handler wrote
	}
	ownFailure := rec.Sent.Get(httpx.HeaderRan) != ""
	notDone := !ownFailure && (resp.Status == http.StatusTooManyRequests ||
		resp.Status == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != "" ||
		op.NotDone != nil && op.NotDone(resp))
	if ownFailure || rec.Overflow || resp.Status < http.StatusOK {
		resp = &Response{}
	}
	settle(notDone, resp.encode())
	rec.Send()
	return nil
}
