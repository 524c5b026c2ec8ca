package ucpsig_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
)

// withholdFirst lets each request run, and calls instead in place of sending the first answer.
func withholdFirst(instead http.HandlerFunc) func(http.ResponseWriter, *http.Request, http.Handler) {
	var withheld atomic.Bool
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if withheld.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		instead(w, r)
	}
}

// loseFirst replaces the first answer with a gateway's 502.
func loseFirst() func(http.ResponseWriter, *http.Request, http.Handler) {
	return withholdFirst(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
}

func TestAPaymentRedirectedToAnotherOriginIsNotRetried(t *testing.T) {
	a, s, other := newAgent(t, nil), newShop(t, nil), newSite(t)
	var runs atomic.Int32
	other.HandleFunc("POST /", func(http.ResponseWriter, *http.Request) { runs.Add(1) })
	other.proxy(loseFirst())
	s.handle = http.RedirectHandler(other.url+pay, http.StatusTemporaryRedirect).ServeHTTP
	Equal(t, "answer", answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), "unknown outcome")
	Equal(t, "runs", runs.Load(), 1)
}

func TestARedirectedMCPCallKeepsItsMeta(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	s.Handle("/v2/mcp", s.MCP(s.api()))
	lose := loseFirst()
	s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == "/mcp" {
			_, _ = io.Copy(io.Discard, r.Body)
			http.Redirect(w, r, "/v2/mcp", http.StatusPermanentRedirect)
			return
		}
		lose(w, r, next)
	})
	Equal(t, "answer", answer(post(t.Context(), a.discover(s).Client(), s.url+"/mcp", tool("create_checkout", ""))), "200 run 1")
}

// showCheckout answers as a shop whose checkout is completed.
func showCheckout(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	const checkout = `{"id":"c1","status":"completed"}`
	if r.URL.Path == "/mcp" {
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":{"structuredContent":`+checkout+`}}`)
		return
	}
	_, _ = io.WriteString(w, checkout)
}

func TestTrackKeepsADoubtThatAClientsTimeoutLoses(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, nil)
	s.handle = showCheckout
	s.proxy(withholdFirst(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	client := a.discover(s).Client()
	ctx, unknown := ucpsig.Track(t.Context())
	Equal(t, "doubt before any call", unknown(), nil)

	impatient := *client
	impatient.Timeout = 300 * time.Millisecond
	_, err := post(ctx, &impatient, s.url+pay, "{}")
	doubt := unknown()
	if err == nil || doubt == nil {
		t.Fatalf("error = %v and doubt = %v; want both", err, doubt)
	}
	again := signature.WithIdempotencyKey(ctx, doubt.Key)
	Contains(t, answer(post(again, client, s.url+pay, "{}")), `"completed"`)
	Equal(t, "doubt after the retry", unknown(), nil)
}

func TestACallThatOnlyReadsIsNeverUnknown(t *testing.T) {
	a := newAgent(t, sendingOnce)
	s := newShop(t, nil)
	s.proxy(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	for _, c := range []struct{ path, body, want string }{
		{"/mcp", tool("get_checkout", ""), "error"},
		{"/ucp/catalog/search", "{}", "error"},
		{"/mcp", tool("update_checkout", ""), "unknown outcome"},
		{"/ucp/carts", "{}", "unknown outcome"},
	} {
		ctx, unknown := ucpsig.Track(t.Context())
		Equal(t, c.path+" "+c.body, answer(post(ctx, a.discover(s).Client(), s.url+c.path, c.body)), c.want)
		Equal(t, "Track has a doubt", unknown() != nil, c.want == "unknown outcome")
	}
}

func TestARecoveredAnswerIsSignedAndCostsOneRead(t *testing.T) {
	for path, body := range map[string]string{pay: "{}", "/mcp": tool("complete_checkout", "")} {
		a := newAgent(t, nil)
		s := newShop(t, nil)
		var operations []string
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			caller, _ := ucpsig.CallerFrom(r.Context())
			operations = append(operations, caller.Operation)
			showCheckout(w, r)
		}
		s.proxy(loseFirst())
		resp := Must(post(t.Context(), a.discover(s).RequireSignature().Client(), s.url+path, body))
		signer, _ := signature.IdentityFrom(resp.Request.Context())
		Contains(t, Text(resp.Body), `"completed"`)
		Equal(t, "signer", signer.Profile, s.profileURL())
		Equal(t, "operations", strings.Join(operations, " "), "complete_checkout get_checkout")
	}
}

func TestResponseNotKeptIsSettledByARead(t *testing.T) {
	for status, want := range map[string]string{
		"completed":          `200 {"status":"completed"}`,
		"ready_for_complete": "500 response_not_kept",
	} {
		a := newAgent(t, nil)
		s := newShop(t, nil)
		completions := 0
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				_, _ = fmt.Fprintf(w, `{"status":%q}`, status)
				return
			}
			completions++ // and it gives no answer
		}
		Equal(t, status, answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), want)
		Equal(t, "completions", completions, 1)
	}
}

// net/http sends a request with an Idempotency-Key again when a reused connection drops.
func TestNothingIsSentBelowTheRetryLoop(t *testing.T) {
	for _, body := range []string{"", "{}"} {
		a := newAgent(t, sendingOnce)
		s := newShop(t, nil)
		client := a.discover(s).Client()
		Equal(t, "the call that opens the connection", answer(post(t.Context(), client, s.url+"/ucp/carts", body)), "200 run 1")
		var requests atomic.Int32
		s.proxy(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			if requests.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusTooManyRequests)
		})
		Equal(t, "answer", answer(post(t.Context(), client, s.url+"/ucp/carts", body)), "unknown outcome")
		Equal(t, "requests", requests.Load(), 1)
	}
}

func TestARefusalAfterARedirectDoesNotSayThatNothingRan(t *testing.T) {
	a := newAgent(t, sendingOnce)
	for _, status := range []int{http.StatusUnauthorized, http.StatusTooManyRequests} {
		s := newShop(t, nil)
		s.handle = http.RedirectHandler("/receipt", http.StatusSeeOther).ServeHTTP
		s.HandleFunc("/receipt", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		Equal(t, "answer", answer(post(t.Context(), a.discover(s).Client(), s.url+"/ucp/carts", "{}")), "unknown outcome")
		Equal(t, "runs", s.runs.Load(), 1)
	}
}
