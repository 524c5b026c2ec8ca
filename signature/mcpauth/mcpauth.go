// Package mcpauth adds what UCP's MCP binding needs to signatures: errors in
// JSON-RPC form, checks of a call's "meta", and idempotency by operation.
//
// A merchant wraps its streamable HTTP handler with [Guard.Middleware]. An agent
// gives its MCP client an http.Client with [Transport].
//
// Make the handler stateless if you can. In a stateful session, the official SDK
// gives each tool the context, and so the identity, of the session's first request.
package mcpauth

import (
	"cmp"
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
	// Reject unset, for the Guard supplies them.
	Idempotency idempotency.Config

	// NeedsKey picks further operations that need an idempotency key and run once.
	// complete_checkout, cancel_checkout and cancel_cart always do.
	NeedsKey func(operation string) bool

	// Responses, if set, signs JSON replies. Give it [Reject] as its Reject.
	Responses *signature.ResponseSigner
}

// A Guard protects an MCP endpoint. It is safe for concurrent use.
type Guard struct {
	verifier  *signature.Verifier
	once      *idempotency.Guard
	responses *signature.ResponseSigner
	reject    signature.RejectFunc
	needsKey  func(operation string) bool
	maxBytes  int64
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	once := cfg.Idempotency
	if cfg.Verifier == nil {
		return nil, errors.New("Config.Verifier is required")
	}
	if once.Exempt != nil || once.Fingerprint != nil || once.NotDone != nil || once.Replay != nil || once.Reject != nil {
		return nil, errors.New("leave the Exempt, Fingerprint, NotDone, Replay and Reject of Config.Idempotency unset; to pick operations, use NeedsKey")
	}
	once.Reject = Reject

	g := &Guard{needsKey: cfg.NeedsKey, responses: cfg.Responses, reject: httpx.Rejecter(Reject, once.Logger), maxBytes: cmp.Or(once.MaxBodyBytes, httpx.BodyLimit)}
	var err error
	if g.once, err = idempotency.New(once); err != nil {
		return nil, err
	}
	if g.verifier, err = cfg.Verifier.WithPolicy(signature.Policy{Reject: Reject}); err != nil {
		return nil, err
	}
	return g, nil
}

// turnedAway reports that MCP's transport refused the call, as for an expired
// session, before any tool saw it. Storing that would refuse every retry too.
func turnedAway(resp *idempotency.Response) bool {
	return resp.Status/100 == 4 && !httpx.IsJSON(resp.Header) && !httpx.IsEventStream(resp.Header)
}

// Middleware verifies each request, checks a call's meta against it, and runs
// the operations that need a key once. A retry that differs only in its JSON-RPC
// id gets the stored result under the new id.
//
// It refuses batches, and messages that JSON parsers could read in two ways.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return g.verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := next
		if r.Method == http.MethodPost {
			r = r.Clone(r.Context())
			c, err := g.check(r)
			if err != nil {
				g.reject(w, r, err)
				return
			}
			if g.runsOnce(c) {
				h = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					g.once.Serve(w, r, next, idempotency.Operation{Payload: c.withoutID(), NotDone: turnedAway, Replay: c.replay})
				})
			}
		}
		if g.responses != nil {
			h = g.responses.Middleware(h)
		}
		h.ServeHTTP(w, r)
	}))
}

func (g *Guard) runsOnce(c call) bool {
	switch c.operation {
	case "complete_checkout", "cancel_checkout", "cancel_cart":
		return true
	}
	return c.operation != "" && g.needsKey != nil && g.needsKey(c.operation)
}

func (g *Guard) check(r *http.Request) (call, *signature.Error) {
	data, err := httpx.ReadBody(&r.Body, r.ContentLength, g.maxBytes)
	if err != nil {
		return call{}, httpx.BodyRefusal(signature.NewError, err, g.maxBytes)
	}
	c, err := parseCall(data)
	if err != nil {
		return c, signature.NewError(signature.CodeInvalidRequest, "the body must be one unambiguous JSON-RPC message: "+err.Error(), nil)
	}
	if id, ok := signature.IdentityFrom(r.Context()); ok && c.profile != "" {
		if named, _ := profile.NormalizeURL(c.profile); named != id.Profile {
			return c, signature.NewError(signature.CodeProfileNotTrusted, "the profile in meta is not the one in UCP-Agent", nil)
		}
	}
	switch header := r.Header["Idempotency-Key"]; {
	case c.key == "":
	case len(header) == 0:
		r.Header.Set("Idempotency-Key", c.key)
	case strings.Join(header, ", ") != c.key:
		return c, signature.NewError(idempotency.CodeKeyInvalid,
			"the idempotency-key in meta is not the one in the Idempotency-Key header; in Go, sign with mcpauth.Transport", nil)
	}
	return c, nil
}

// Transport is signer.Transport(base) for MCP. It copies a call's
// meta["idempotency-key"] into the Idempotency-Key header before signing.
func Transport(signer *signature.Signer, base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(signer.Transport(base), func(signing http.RoundTripper, r *http.Request) (*http.Response, error) {
		data, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited)
		if err != nil {
			httpx.Close(r.Body)
			return nil, err
		}
		if c, err := parseCall(data); err == nil && c.key != "" { // else the server says what is wrong
			r.Header.Set("Idempotency-Key", c.key)
		}
		return signing.RoundTrip(r)
	})
}
