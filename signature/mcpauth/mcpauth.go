// Package mcpauth adds what UCP's MCP binding needs to signatures: errors in
// JSON-RPC form, checks of a call's "meta", and idempotency by operation.
//
// Most programs get all of this from package ucpsig. To compose it by hand, a
// merchant wraps its streamable HTTP handler with [Guard.Middleware], and an agent
// gives its MCP client an http.Client with [Transport].
package mcpauth

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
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

	// NeedsKey picks further operations that need an idempotency key.
	// complete_checkout, cancel_checkout and cancel_cart always do. Any call that
	// has a key in its meta runs once, whether it needs one or not.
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
	sessions *sessions
	budget   *httpx.Budget
	reject   signature.RejectFunc
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	once := &cfg.Idempotency
	if cfg.Verifier == nil {
		return nil, errors.New("Config.Verifier is required")
	}
	if once.Exempt != nil || once.Fingerprint != nil || once.NotDone != nil || once.Replay != nil || once.Reject != nil {
		return nil, errors.New("leave the Exempt, Fingerprint, NotDone, Replay and Reject of Config.Idempotency unset; to pick operations, use NeedsKey")
	}
	if once.Reject = cfg.Reject; cfg.Reject == nil {
		once.Reject = Reject
	}
	g := &Guard{budget: (*httpx.Budget)(once.Budget).OrDefault(), reject: httpx.Rejecter(once.Reject, once.Logger)}
	once.Budget, once.MaxBodyBytes = (*signature.Budget)(g.budget), cmp.Or(once.MaxBodyBytes, httpx.BodyLimit)
	var err error
	if g.once, err = idempotency.New(*once); err != nil {
		return nil, err
	}
	if cfg.Verifier, err = cfg.Verifier.WithPolicy(signature.Policy{AllowAbsentAgent: true, Reject: once.Reject}); err != nil {
		return nil, err
	}
	if cfg.BindSessions {
		g.sessions = newSessions(*once)
	}
	g.cfg = cfg
	return g, nil
}

// Middleware verifies each request, checks a call's meta against it, and runs
// each call that has or needs a key once. A retry may differ in its JSON-RPC id and
// its params._meta, and gets the stored result under the new id.
//
// It refuses batches, and messages that JSON parsers could read in two ways. A client
// that accepts only JSON gets the result as JSON, even from a server that streams.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	next = g.servePlain(g.runOnce(next))
	if g.cfg.Responses != nil {
		next = g.cfg.Responses.Middleware(next)
	}
	if g.cfg.Before != nil {
		next = g.cfg.Before(next)
	}
	return g.cfg.Verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		var (
			c   Call
			err *signature.Error
		)
		if r.Method == http.MethodPost {
			account, limit := g.budget.Open(id.Profile), g.cfg.Idempotency.MaxBodyBytes
			defer account.Close()
			data, readErr := account.ReadBody(&r.Body, r.ContentLength, limit)
			if readErr != nil {
				g.reject(w, r, httpx.BodyRefusal(signature.NewError, readErr, limit))
				return
			}
			c, err = check(r, id, data)
		}
		if report := g.cfg.Idempotency.InsecureReportOnly; err != nil && report != nil {
			report(r, err)
			err = nil
		}
		if err == nil && g.sessions != nil { // never only reported: the session would lend its opener's identity
			err = g.sessions.check(r)
		}
		if err != nil {
			g.reject(w, r, err)
			return
		}
		if g.sessions != nil {
			w = g.sessions.record(w, r)
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callKey{}, c)))
	}))
}

func check(r *http.Request, id signature.Identity, data []byte) (Call, *signature.Error) {
	c, err := parseCall(data, reader{})
	if err != nil {
		return Call{}, signature.NewError(signature.CodeInvalidRequest, "the body must be one unambiguous JSON-RPC message: "+err.Error(), nil)
	}
	caller, named := id.Profile, id.Profile != ""
	if !named && len(r.Header["Ucp-Agent"]) > 0 {
		caller, _ = profile.ParseAgent(r.Header) // a broken one agrees with nothing
		named = true
	}
	if inMeta, err := profile.NormalizeURL(c.Profile); named && c.Profile != "" && (err != nil || inMeta != caller) {
		return c, signature.NewError(signature.CodeProfileNotTrusted, "the profile in meta is not the one that UCP-Agent or the credentials name", nil)
	}
	if header := r.Header["Idempotency-Key"]; c.key != "" && len(header) > 0 && strings.Join(header, ", ") != c.key {
		return c, signature.NewError(idempotency.CodeKeyInvalid,
			"the idempotency-key in meta is not the one in the Idempotency-Key header; in Go, sign with mcpauth.Transport", nil)
	}
	return c, nil
}

// runOnce comes after the response signer, which must see the request as it was sent.
func (g *Guard) runOnce(next http.Handler) http.Handler {
	following := follow(next, cmp.Or(g.cfg.Idempotency.MaxResponseBytes, httpx.StoredLimit))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := CallFrom(r.Context())
		if c.key == "" && !c.needsKey() && (c.Operation == "" || g.cfg.NeedsKey == nil || !g.cfg.NeedsKey(c.Operation)) {
			next.ServeHTTP(w, r)
			return
		}
		if c.key != "" {
			r = r.Clone(r.Context())
			r.Header.Set("Idempotency-Key", c.key)
		}
		g.once.Serve(w, r, following, c.operation())
	})
}
