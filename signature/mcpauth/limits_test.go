package mcpauth_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// open returns an endpoint for anonymous callers, whose scope is their Buyer header.
func open(cfg idempotency.Config, handler http.HandlerFunc) func(ctx context.Context, body, buyer, session string) *httptest.ResponseRecorder {
	if cfg.Scope = func(r *http.Request) string { return r.Header.Get("Buyer") }; cfg.Store == nil {
		cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	}
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{"https://shop.example"}, AllowAnonymous: true}))
	h := Must(mcpauth.New(mcpauth.Config{Verifier: verifier, Idempotency: cfg, BindSessions: true})).Middleware(handler)
	return func(ctx context.Context, body, buyer, session string) *httptest.ResponseRecorder {
		r, w := httptest.NewRequestWithContext(ctx, "POST", endpoint, strings.NewReader(body)), httptest.NewRecorder()
		if r.Header.Set("Buyer", buyer); session != "" {
			r.Header.Set("Mcp-Session-Id", session)
		}
		h.ServeHTTP(w, r)
		return w
	}
}

type unreachableStore struct{ idempotency.Store }

func (unreachableStore) Claim(context.Context, idempotency.Claim) (idempotency.Record, error) {
	return idempotency.Record{}, errors.New("down")
}

func TestSessionsOfAnonymousCallers(t *testing.T) {
	handler := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Mcp-Session-Id", "s")
		_, _ = io.WriteString(w, "served")
	}
	send, read := open(idempotency.Config{}, handler), call("1", "get_cart", "")
	send(t.Context(), read, "ann", "")
	Equal(t, "the opener", send(t.Context(), read, "ann", "s").Code, 200)
	foreign := send(t.Context(), read, "bob", "s")
	Equal(t, "another scope, in no JSON-RPC error", Answer(foreign.Code, foreign.Body.String()), "404 session_not_found")
	down := open(idempotency.Config{Store: unreachableStore{idempotency.NewMemoryStore(idempotency.MemoryConfig{})}}, handler)
	Equal(t, "with the store down", down(t.Context(), read, "ann", "s").Code, 503)
}

func TestALargeCallIsRefused(t *testing.T) {
	send := open(idempotency.Config{MaxBodyBytes: 50}, func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
	Equal(t, "status", send(t.Context(), call("1", "get_cart", ""), "ann", "").Code, 413)
}

func TestAToolStoppedByItsDeadlineIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		send := open(idempotency.Config{}, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		Equal(t, "answer", summary(send(ctx, call("1", "cancel_cart", keyed), "ann", "")), "500 2.0 1 {-32000 {response_not_kept 0}}")
	})
}

func TestHooksOfTheGuardCannotBeReplaced(t *testing.T) {
	for _, cfg := range []idempotency.Config{
		{Fingerprint: func(*http.Request, []byte) []byte { return nil }}, {NotDone: func(*http.Request, *idempotency.Response) bool { return true }},
		{Replay: func(*http.Request, *idempotency.Response) error { return nil }}, {Reject: mcpauth.Reject},
	} {
		_, err := mcpauth.New(mcpauth.Config{Verifier: new(signature.Verifier), Idempotency: cfg})
		ErrorContains(t, err, "use NeedsKey")
	}
}

func TestAResultHeldForAJSONClientIsLimited(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	h := guarded(agent, idempotency.MemoryConfig{}, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.CopyN(w, &Endless{}, 5<<20) })
	w := agent.Do(h, "POST", endpoint, call("1", "get_cart", ""), "Accept", "application/json")
	Equal(t, "answer", summary(w), "500 2.0 1 {-32000 {response_not_kept 0}}")
}
