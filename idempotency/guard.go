package idempotency

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// A Guard runs each request once. It is safe for concurrent use.
type Guard struct {
	cfg    Config
	engine *once.Engine
	budget *httpx.Budget
	reject signature.RejectFunc
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	engine := once.New(cfg.Store, once.Config{
		Wait:            cfg.Wait,
		StoreTimeout:    cfg.StoreTimeout,
		MaxUnsavedBytes: cfg.MaxUnsavedBytes,
		NotKept:         notKept,
		Logger:          cfg.Logger,
	})
	return &Guard{
		cfg:    cfg,
		engine: engine,
		budget: (*httpx.Budget)(cfg.Budget).OrDefault(),
		reject: httpx.Rejecter(cfg.Reject, cfg.Logger),
	}, nil
}

// Middleware guards POST, PUT, PATCH and DELETE, and passes other methods on.
//
// Every outcome is stored, even a 500 or a panic, because the effect may have
// happened; see [MarkNotDone] for the exceptions. The handler's context does not
// end when the client disconnects. It keeps any deadline that outer middleware
// set, and ends with the cause [ErrLeaseLost] if another attempt could take the key
// over. A handler that then returns without writing is answered with 500.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !httpx.Changes(r.Method) || g.exempt(r) {
			next.ServeHTTP(w, r)
			return
		}
		var op Operation
		if g.cfg.NotDone != nil {
			op.NotDone = func(resp *Response) bool { return g.cfg.NotDone(r, resp) }
		}
		if g.cfg.Replay != nil {
			op.Replay = func(resp *Response) error { return g.cfg.Replay(r, resp) }
		}
		g.Serve(w, r, next, op)
	})
}

// Shutdown waits until every outcome is in the Store. While the Store fails, outcomes are
// held in memory, and a request whose outcome is lost with the process may run again. Call
// it after http.Server.Shutdown. If ctx ends first, the error says how many were not stored.
func (g *Guard) Shutdown(ctx context.Context) error {
	if n := g.engine.Drain(ctx); n > 0 {
		return fmt.Errorf("the outcomes of %d requests were not stored: %w", n, ctx.Err())
	}
	return nil
}

func (g *Guard) exempt(r *http.Request) bool {
	restoreBody := httpx.Preserve(r)
	defer restoreBody()
	return g.cfg.Exempt != nil && g.cfg.Exempt(r)
}

// An Operation is what a protocol on top of HTTP, such as MCP, knows about one
// request. The zero value describes an ordinary request.
type Operation struct {
	// Payload is compared with the first request's in place of the body.
	Payload []byte

	// FormerPayload is what an earlier version of your program would have compared.
	// A record that was stored with it still replays.
	FormerPayload []byte

	NotDone func(resp *Response) bool  // as in Config
	Replay  func(resp *Response) error // as in Config
}

// Serve runs next once for r, as the middleware does, whatever r's method is.
// It is for middleware that has parsed the request, and takes op in place of the
// Exempt, NotDone and Replay of Config.
func (g *Guard) Serve(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation) {
	id, _ := signature.IdentityFrom(r.Context())
	key, err := g.scopedKey(r, id)
	if err != nil && g.cfg.InsecureReportOnly != nil {
		g.cfg.InsecureReportOnly(r, err)
		next.ServeHTTP(w, r)
		return
	}
	if err != nil {
		g.reject(w, r, err)
		return
	}
	account := g.budget.Open(id.Profile)
	defer account.Close()
	claim := once.Claim{Key: key, Owner: id.Profile, Lease: g.cfg.Lease, Retention: g.cfg.Retention + 2*maxAhead}
	if err := g.runOrReplay(w, r, next, op, claim, account); err != nil {
		g.reject(w, r, err)
	}
}

// runOrReplay answers r, or returns the refusal to send.
func (g *Guard) runOrReplay(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation,
	c once.Claim, account *httpx.Account,
) *signature.Error {
	payload, err := g.payload(r, op, account)
	if err != nil {
		return httpx.BodyRefusal(signature.NewError, err, g.cfg.MaxBodyBytes)
	}
	c.Fingerprint = fingerprint(r, payload)
	held, found, err := g.engine.Begin(r.Context(), c)
	if found.State == once.Conflict && op.FormerPayload != nil {
		c.Fingerprint = fingerprint(r, op.FormerPayload)
		held, found, err = g.engine.Begin(r.Context(), c)
	}
	switch {
	case err != nil:
		return errStore(err)
	case held != nil && held.TookOver && g.cfg.RefuseSecondRun:
		held.Release()
		return errNotKept("an earlier attempt at this request was interrupted and may have had its effect, "+
			"so it is not run again", nil)
	case held != nil:
		return g.run(w, r, next, op, held, c.Key, account)
	case found.State == once.Done:
		account.Charge(int64(len(found.Response)))
		return replay(w, op, found.Response)
	case found.State == once.Conflict:
		return signature.NewError(CodeConflict,
			"this Idempotency-Key was used with another method, path, query or body", nil)
	}
	return signature.NewError(signature.CodeUnavailable,
		"a request with this Idempotency-Key is still running; retry with the same key", nil)
}

// A roomError is an ErrFull that knows when there will be room.
type roomError interface {
	error
	RetryAfter() time.Duration
}

func errStore(err error) *signature.Error {
	if !errors.Is(err, ErrFull) {
		return signature.NewError(signature.CodeUnavailable,
			"replay protection is unavailable, so nothing was run; retry with the same Idempotency-Key", err)
	}
	failure := signature.NewError(signature.CodeUnavailable,
		"this server has no room to remember another Idempotency-Key until older ones expire "+
			"or its operator adds space, so nothing was run", err)
	failure.RetryAfter = time.Minute
	if full, ok := errors.AsType[roomError](err); ok {
		failure.RetryAfter = max(full.RetryAfter(), time.Second)
	}
	return failure
}

// errNotKept is no 4xx, which would invite another try under a new key.
func errNotKept(why string, detail error) *signature.Error {
	return signature.NewError(CodeResponseNotKept, why+"; read the resource to learn the result", detail)
}

func replay(w http.ResponseWriter, op Operation, stored []byte) *signature.Error {
	resp, err := decodeResponse(stored)
	if err != nil {
		return errStore(err)
	}
	maps.DeleteFunc(resp.Header, isCredential) // records from the first release may have them
	if resp.Status != 0 && op.Replay != nil {
		err = op.Replay(resp)
	}
	if conflict, ok := errors.AsType[*signature.Error](err); ok && conflict.Code == CodeConflict {
		return conflict
	}
	if conflict, ok := errors.AsType[*wire.Fault](err); ok {
		return signature.NewError(CodeConflict, conflict.Message, nil)
	}
	w.Header().Set(ReplayedHeader, "true")
	if resp.Status == 0 || err != nil {
		return errNotKept("this request has run, but it failed midway or its response could not be kept", err)
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.Status)
	_, _ = w.Write(resp.Body) // fails only if the client has gone
	return nil
}
