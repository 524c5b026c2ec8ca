// Package mcpauth adds what UCP's MCP binding needs to signatures: errors in
// JSON-RPC form, checks of a call's "meta", and idempotency by operation.
//
// Most programs get all of this from package ucpsig. To compose it by hand, a
// merchant wraps its streamable HTTP handler with [Guard.Middleware], and an agent
// gives its MCP client an http.Client with [Transport].
package mcpauth

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// Config configures a [Guard].
type Config struct {
	// Verifier is required. It can be the one that serves REST.
	Verifier *signature.Verifier

	// Idempotency needs a Store. Leave its Exempt, Fingerprint, NotDone, Replay and
	// Reject unset, because the Guard supplies them. Its InsecureReportOnly also
	// applies to the checks of this package, except that of BindSessions.
	Idempotency idempotency.Config

	// NeedsKey picks further operations that need an idempotency key. Completions and
	// UCP's cancellations always do. Any other call runs once if it has a key in its meta,
	// or if it has one in its header and is not one of UCP's reads.
	NeedsKey func(operation string) bool

	// BindSessions lets a session serve only the caller who opened it. Set it unless
	// the MCP server is stateless: the official SDK gives each tool the context, and so
	// the identity, of the session's first request. Owners are kept in the Store, so
	// every replica knows them, and a session ends when the retention does.
	BindSessions bool

	// Before, if set, wraps what follows the checks of the sender and of meta. It
	// comes ahead of signing and of the idempotency key, so its refusals use no key up.
	Before func(next http.Handler) http.Handler

	// Responses, if set, signs JSON replies. Give it [Reject] as its Reject.
	Responses *signature.ResponseSigner

	Reject signature.RejectFunc // default: [Reject]
}

// A Guard protects an MCP endpoint. It is safe for concurrent use.
type Guard struct {
	cfg      Config
	once     *idempotency.Guard
	sessions *once.Set
	budget   *httpx.Budget
	reject   signature.RejectFunc
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	if cfg.Verifier == nil {
		return nil, errors.New("Config.Verifier is required")
	}
	keys := &cfg.Idempotency
	picksRequests := keys.Exempt != nil || keys.Fingerprint != nil
	shapesReplies := keys.NotDone != nil || keys.Replay != nil || keys.Reject != nil
	if picksRequests || shapesReplies {
		return nil, errors.New("leave the Exempt, Fingerprint, NotDone, Replay and Reject of Config.Idempotency unset; " +
			"to pick operations, use NeedsKey")
	}
	if cfg.Reject == nil {
		cfg.Reject = Reject
	}
	budget := (*httpx.Budget)(keys.Budget).OrDefault()
	keys.Reject = cfg.Reject
	keys.Budget = (*signature.Budget)(budget)
	keys.MaxBodyBytes = cmp.Or(keys.MaxBodyBytes, httpx.BodyLimit)
	guard, err := idempotency.New(*keys)
	if err != nil {
		return nil, err
	}
	cfg.Verifier, err = cfg.Verifier.WithPolicy(signature.Policy{AllowAbsentAgent: true, Reject: cfg.Reject})
	if err != nil {
		return nil, err
	}
	return &Guard{
		cfg:      cfg,
		once:     guard,
		sessions: once.NewSet(keys.Store, wire.SessionSet(keys.Retention, keys.StoreTimeout)),
		budget:   budget,
		reject:   httpx.Rejecter(cfg.Reject, keys.Logger),
	}, nil
}

// Middleware verifies each request, checks a call's meta against it, and runs
// each call that has or needs a key once. A retry may differ in its JSON-RPC id and
// its params._meta, and gets the stored result under the new id.
//
// It refuses batches, and messages that JSON parsers could read in two ways. A client
// that accepts only JSON gets the result as JSON, even from a server that streams.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	next = g.serveAsAccepted(g.runOnce(next))
	if g.cfg.Responses != nil {
		next = g.cfg.Responses.Middleware(next)
	}
	if g.cfg.Before != nil {
		next = g.cfg.Before(next)
	}
	return g.cfg.Verifier.Middleware(g.receive(next))
}

func (g *Guard) receive(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		account := g.budget.Open(id.Profile)
		defer account.Close()
		call, fault := wire.MCP.ReadIncoming(r, wire.Site{}, account, g.cfg.Idempotency.MaxBodyBytes)
		if fault != nil {
			g.reject(w, r, refusalOf(fault))
			return
		}
		ctx, release := wire.Attach(r.Context(), call)
		defer release()
		r = r.WithContext(ctx)
		fault = call.CheckMeta(r.Header, id.Profile, profile.ParseAgent, profile.NormalizeURL)
		if report := g.cfg.Idempotency.InsecureReportOnly; fault != nil && report != nil {
			report(r, refusalOf(fault))
			fault = nil
		}
		if fault == nil && g.cfg.BindSessions {
			owner := g.sessionOwner(r, id)
			fault = owner.Check(r) // never only reported: the session would lend its opener's identity
			w = owner.Record(w, r)
		}
		if fault != nil {
			g.reject(w, r, refusalOf(fault))
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Guard) sessionOwner(r *http.Request, id signature.Identity) wire.SessionOwner {
	owner := wire.SessionOwner{Sessions: g.sessions, Profile: id.Profile, Origin: id.Origin, Subject: id.Subject}
	if scope := g.cfg.Idempotency.Scope; scope != nil && id.Profile == "" {
		restoreBody := httpx.Preserve(r)
		defer restoreBody()
		owner.Scope = scope(r)
	}
	return owner
}

func (g *Guard) serveAsAccepted(next http.Handler) http.Handler {
	limit := max(g.cfg.Idempotency.MaxBodyBytes, httpx.BodyLimit)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		account := g.budget.Open(id.Profile)
		defer account.Close()
		call := wire.From(r.Context())
		if call == nil {
			const message = "Config.Before dropped the request's context"
			g.reject(w, r, signature.NewError(signature.CodeUnavailable, message, nil))
			return
		}
		if fault := call.ServeAsAccepted(w, r, next, limit, account); fault != nil {
			g.reject(w, r, refusalOf(fault))
		}
	})
}

// runOnce comes after the response signer, which must see the request as it was sent.
func (g *Guard) runOnce(next http.Handler) http.Handler {
	limit := cmp.Or(g.cfg.Idempotency.MaxResponseBytes, httpx.StoredLimit)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := wire.From(r.Context())
		operation := cmp.Or(call.Tool, call.Method)
		isPicked := g.cfg.NeedsKey != nil && operation != "" && g.cfg.NeedsKey(operation)
		if !isPicked && !call.RunsOnce(r.Header) {
			next.ServeHTTP(w, r)
			return
		}
		op := idempotency.Operation{
			NotDone: func(resp *idempotency.Response) bool { return !call.PrepareToStore((*wire.Reply)(resp)) },
			Replay:  func(resp *idempotency.Response) error { return call.Replay((*wire.Reply)(resp)) },
		}
		op.Payload, op.FormerPayload = call.Payload()
		g.once.Serve(w, call.WithKey(r), call.FollowToResult(next, limit), op)
	})
}
