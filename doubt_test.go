package ucpsig_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// loseFirst lets each request run, and answers the first with status.
func loseFirst(status int) func(http.ResponseWriter, *http.Request, http.Handler) {
	var lost atomic.Bool
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if lost.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(status)
	}
}

func TestAGatewaysFailureLeavesADoubtThatNoRefusalEnds(t *testing.T) {
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Retry.Attempts = 2 })
	s := newShop(t, nil)
	s.proxy(loseFirst(524))
	Equal(t, "after a CDN's timeout", answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), "200 run 1")
	for _, status := range []int{http.StatusConflict, http.StatusTooEarly} {
		lose := loseFirst(http.StatusBadGateway)
		s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			lose(w, r, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		})
		Equal(t, "after a doubt", answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), "unknown outcome")
		Equal(t, "with no doubt", answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), Answer(status, ""))
	}
}

func TestAPaymentRedirectedToAnotherOriginIsNotRetried(t *testing.T) {
	a, s, other := newAgent(t, nil), newShop(t, nil), newSite(t)
	var runs atomic.Int32
	other.HandleFunc("/", func(http.ResponseWriter, *http.Request) { runs.Add(1) })
	other.proxy(loseFirst(http.StatusBadGateway))
	s.handle = http.RedirectHandler(other.url+pay, http.StatusTemporaryRedirect).ServeHTTP
	Equal(t, "answer", answer(post(t.Context(), a.discover(s).Client(), s.url+pay, "{}")), "unknown outcome")
	Equal(t, "runs", runs.Load(), 1)
}

func TestARedirectedMCPCallKeepsItsMeta(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	s.Handle("/v2/mcp", s.MCP(s.api()))
	lose := loseFirst(http.StatusBadGateway)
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
