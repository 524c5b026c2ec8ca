package idempotency

import (
	"context"
	"fmt"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/replay"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// A Guard runs each request once. It knows nothing of checkouts, so unlike a ucpsig.Merchant
// it does not stop a second payment under another key. It is safe for concurrent use.
type Guard struct {
	cfg   Config
	steps *replay.Guard
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	if err := config.Default("Config.MaxBodyBytes", &cfg.MaxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	steps, err := replay.New(replay.Config{
		Store:          cfg.Store,
		Retention:      cfg.Retention,
		Lease:          cfg.Lease,
		HandlerTimeout: cfg.HandlerTimeout,
		MaxKeyBytes:    cfg.MaxKeyBytes,
		Logger:         cfg.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("Config.%w", err)
	}
	cfg.Budget = httpx.BudgetOrDefault(cfg.Budget)
	cfg.Reject = refusal.Rejecter(cfg.Reject, cfg.Logger)
	return &Guard{cfg: cfg, steps: steps}, nil
}

// Middleware guards POST, PUT, PATCH and DELETE, and passes other methods on.
//
// Every outcome is stored, even a 500 or a panic, because the effect may have happened. The
// exceptions say that nothing was done: a 401, 307, 308 or 429, a 503 with Retry-After, a 403
// with an insufficient_scope challenge, and [MarkNotDone]. A body over 1 MiB is sent, but only once.
//
// The handler's context does not end when the client disconnects. It ends at any deadline that
// outer middleware set, after HandlerTimeout, or with the cause [ErrLeaseLost] if another attempt
// could take the key over. A handler that then returns without writing is answered with 500.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !httpx.Changes(r.Method) || g.isExempt(r) {
			next.ServeHTTP(w, r)
			return
		}
		if err := g.serve(w, r, next); err != nil {
			g.cfg.Reject(w, r, err)
		}
	})
}

func (g *Guard) serve(w http.ResponseWriter, r *http.Request, next http.Handler) *signature.Error {
	id, _ := signature.IdentityFrom(r.Context())
	key, failure := g.steps.Key(r.Header, id, g.scope(r))
	if failure != nil {
		return failure
	}

	account := httpx.OpenAccount(g.cfg.Budget, id.Profile)
	defer account.Close()
	body, err := account.ReadBody(&r.Body, r.ContentLength, g.cfg.MaxBodyBytes)
	if err != nil {
		return refusal.Body(err, g.cfg.MaxBodyBytes)
	}

	call := &wire.Call{Binding: wire.REST}
	run := g.steps.Start(replay.Request{
		Writer:         w,
		HTTP:           r,
		Body:           body,
		Call:           call,
		Account:        account,
		Sender:         id.Profile,
		AllowSecondRun: g.cfg.AllowSecondRun,
	})
	defer run.Close()
	replayed, failure := run.Claim(key)
	if replayed || failure != nil {
		return failure
	}

	inner := r.WithContext(context.WithValue(run.Context(), ctxkey.Run, run))
	inner.Header = call.ForHandler(r.Header)
	return run.Serve(next, inner)
}

func (g *Guard) isExempt(r *http.Request) bool {
	if g.cfg.Exempt == nil {
		return false
	}
	restoreBody := httpx.Preserve(r)
	defer restoreBody()
	return g.cfg.Exempt(r)
}

func (g *Guard) scope(r *http.Request) string {
	if g.cfg.Scope == nil {
		return ""
	}
	restoreBody := httpx.Preserve(r)
	defer restoreBody()
	return g.cfg.Scope(r)
}

// Shutdown waits until every outcome is in the Store. While the Store fails, outcomes are
// held in memory, and they would be lost with the process. Call it after
// http.Server.Shutdown. If ctx ends first, the error says how many were not stored.
func (g *Guard) Shutdown(ctx context.Context) error { return g.steps.Shutdown(ctx) }
