package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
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

// run runs next under a key that this process holds, and settles the key before the
// client sees the response.
func (g *Guard) run(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation, held *once.Attempt,
	key string, account *httpx.Account,
) *signature.Error {
	a := &attempt{key: key, tookOver: held.TookOver}
	settle := func(notDone bool, outcome []byte) {
		if notDone || a.notDone.Load() {
			held.Release()
			return
		}
		held.Complete(outcome)
	}
	defer settle(false, notKept) // after a panic, which goes on up with its stack
	ctx := held.WithRun(g.answerEncoder(r.Context()))
	outer := w.Header().Clone()
	rec := httpx.NewRecorder(w, g.cfg.MaxResponseBytes, httpx.Record, account)
	next.ServeHTTP(rec, r.WithContext(context.WithValue(ctx, attemptKey{}, a)))

	if held.IsFenced() && !rec.Passed {
		w.Header().Set(httpx.HeaderRan, "true")
		return signature.NewError(signature.CodeUnavailable,
			"another attempt has taken this request over; retry with the same Idempotency-Key", ErrLeaseLost)
	}
	if stopped := rec.Stopped(ctx); stopped != nil {
		if !a.notDone.Load() {
			return errNotKept("this request was stopped midway, and may have had its effect", stopped)
		}
		if held.TookOver {
			w.Header().Set(httpx.HeaderRan, "true")
		}
		return signature.NewError(signature.CodeUnavailable,
			"this attempt was stopped before it had any effect; retry with the same Idempotency-Key", stopped)
	}
	rec.WriteHeader(http.StatusOK)
	outcome, isDone := outcomeOf(rec, outer, op)
	settle(!isDone, outcome.encode())
	if held.TookOver && (!isDone || a.notDone.Load()) {
		rec.Sent.Set(httpx.HeaderRan, "true") // "not done" is true only of this attempt
	}
	rec.Send()
	return nil
}

// outcomeOf returns what to store of a handler's response, and whether to store anything.
// outer is the header as it was before the handler ran.
func outcomeOf(rec *httpx.Recorder, outer http.Header, op Operation) (_ *Response, isDone bool) {
	if rec.Sent.Get(httpx.HeaderRan) != "" { // a layer of ours failed after the handler had run
		return &Response{}, true
	}
	resp := &Response{Status: rec.Status, Header: endToEnd(rec.Sent, outer), Body: rec.Body}
	asksToWait := resp.Status == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != ""
	if asksToWait || resp.Status == http.StatusTooManyRequests {
		return resp, false
	}
	if op.NotDone != nil {
		resp.Body = bytes.Clone(resp.Body) // the client must get what the handler wrote
		if op.NotDone(resp) {
			return resp, false
		}
	}
	if rec.Overflow || resp.Status < http.StatusOK {
		return &Response{}, true
	}
	return resp, true
}

// answerEncoder returns the function that gives a handler's saved answer its stored form.
func (g *Guard) answerEncoder(ctx context.Context) func(status int, body []byte) ([]byte, error) {
	return func(status int, body []byte) ([]byte, error) {
		if status < http.StatusOK || status > 599 || !httpx.BodyAllowed(status) {
			return nil, fmt.Errorf("a response with a body cannot have status %d", status)
		}
		if !json.Valid(body) {
			return nil, errors.New("it is not valid JSON")
		}
		call := cmp.Or(wire.From(ctx), &wire.Call{Binding: wire.REST})
		resp := (*Response)(call.SavedResult(status, body))
		if int64(len(resp.Body)) > g.cfg.MaxResponseBytes {
			return nil, fmt.Errorf("its response would be larger than the %d bytes that are stored",
				g.cfg.MaxResponseBytes)
		}
		return resp.encode(), nil
	}
}
