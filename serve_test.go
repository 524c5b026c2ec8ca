package ucpsig_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// A till is a shop and its one buyer, with no network between them, so that a fake clock works.
type till struct {
	cfg   ucpsig.MerchantConfig
	shop  *ucpsig.Merchant
	buyer *signaturetest.Party
}

func newTill(t *testing.T, edit func(*ucpsig.MerchantConfig)) *till {
	s := &till{
		cfg:   offlineShop(ShopProfile(current, shopOrigin, Checkout)),
		buyer: signaturetest.NewParty(t, agentOrigin+"/.well-known/ucp"),
	}
	s.buyer.SetDocument(string(AgentProfile(current, agentOrigin, Checkout, Mandates)))
	s.cfg.Profiles = signaturetest.Profiles(s.buyer)
	if edit != nil {
		edit(&s.cfg)
	}
	s.shop = Must(ucpsig.NewMerchant(s.cfg))
	return s
}

// request returns a signed POST under the key "k". A body that is not "" goes to the MCP endpoint.
func (s *till) request(body string) *http.Request {
	path := pay
	if body != "" {
		path = "/mcp"
	}
	return s.buyer.NewRequest("POST", shopOrigin+path, body, "Idempotency-Key", "k")
}

func (s *till) serve(r *http.Request, handler http.HandlerFunc) *http.Response {
	door := s.shop.REST(handler)
	if r.URL.Path == "/mcp" {
		door = s.shop.MCP(handler)
	}
	w := httptest.NewRecorder()
	door.ServeHTTP(w, r)
	return w.Result()
}

func (s *till) ask(body string, handler http.HandlerFunc) string {
	return answer(s.serve(s.request(body), handler), nil)
}

// onEachBinding runs a test on a fake clock, with the body of a completion for a till.
func onEachBinding(t *testing.T, test func(t *testing.T, paying string)) {
	for name, paying := range map[string]string{"REST": "", "MCP": tool("complete_checkout", "")} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, paying) }) })
	}
}

func mustNotRun(t *testing.T) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
}

func TestHandlerTimeoutEndsAContextThatTheClientCannot(t *testing.T) {
	onEachBinding(t, func(t *testing.T, paying string) {
		for _, test := range []struct{ timeout, client, want time.Duration }{
			{client: time.Hour, want: 2 * time.Minute},
			{timeout: time.Minute, client: time.Hour, want: time.Minute},
			{timeout: time.Minute, client: 5 * time.Second, want: 5 * time.Second},
		} {
			s := newTill(t, func(cfg *ucpsig.MerchantConfig) { cfg.HandlerTimeout = test.timeout })
			ctx, leave := context.WithTimeout(t.Context(), test.client)
			began := time.Now()
			resp := s.serve(s.request(paying).WithContext(ctx), func(_ http.ResponseWriter, r *http.Request) {
				leave()
				<-r.Context().Done()
				Equal(t, "why it ended", r.Context().Err(), context.DeadlineExceeded)
			})
			leave()
			Equal(t, "the handler's time", time.Since(began), test.want)
			Equal(t, "answer", answer(resp, nil), "500 response_not_kept")
			Equal(t, "retry", s.ask(paying, mustNotRun(t)), "500 response_not_kept")
		}
	})
}

type renewalCounter struct {
	idempotency.Store
	renewals atomic.Int32
}

func (s *renewalCounter) Renew(ctx context.Context, c idempotency.Claim) error {
	s.renewals.Add(1)
	return s.Store.Renew(ctx, c)
}

func TestTheLeaseOfAHandlerThatHangsLapses(t *testing.T) {
	onEachBinding(t, func(t *testing.T, paying string) {
		store := &renewalCounter{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})}
		s := newTill(t, func(cfg *ucpsig.MerchantConfig) {
			cfg.Store = store
			cfg.HandlerTimeout = time.Minute
		})
		replica := &till{shop: Must(ucpsig.NewMerchant(s.cfg)), buyer: s.buyer}
		hang := make(chan struct{})
		defer close(hang)
		go s.ask(paying, func(http.ResponseWriter, *http.Request) { <-hang })

		time.Sleep(50 * time.Second)
		Equal(t, "past the first lease", replica.ask(paying, mustNotRun(t)), "503 request_in_progress")
		time.Sleep(15 * time.Second)
		renewals := store.renewals.Load()
		time.Sleep(time.Hour)
		Equal(t, "renewals after the timeout", store.renewals.Load()-renewals, 0)
		Equal(t, "once it has lapsed", replica.ask(paying, mustNotRun(t)), "500 response_not_kept")
	})
}

func TestADuplicateInFlightIsToldToRetry(t *testing.T) {
	onEachBinding(t, func(t *testing.T, paying string) {
		const paid = `{"id":1,"result":{}}`
		s := newTill(t, nil)
		go s.ask(paying, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(3 * time.Second)
			_, _ = io.WriteString(w, paid)
		})
		synctest.Wait()
		duplicate := s.serve(s.request(paying), mustNotRun(t))
		Equal(t, "the duplicate", answer(duplicate, nil), "503 request_in_progress")
		Equal(t, "Retry-After", duplicate.Header.Get("Retry-After"), "1")
		Equal(t, "one whose wait sees the end", s.ask(paying, mustNotRun(t)), "200 "+paid)
	})
}

func TestTheHandlerIsOfferedNoEncoding(t *testing.T) {
	a := newAgent(t, nil)
	for _, c := range []call{{}, {method: "GET", path: "/ucp/carts/1"}, onMCP(tool("complete_checkout", ""))} {
		s := newShop(t, nil)
		s.handle = func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.Header["Accept-Encoding"]) }
		for _, encoding := range []string{"gzip, br", "identity"} {
			c.header = []string{"Accept-Encoding", encoding}
			Equal(t, c.path+" with "+encoding, a.ask(s, c), "200 []")
		}
	}
}

func TestFailedTellsAnOutageFromASuccess(t *testing.T) {
	a := newAgent(t, nil)
	for _, test := range []struct {
		status  int
		message string
		onMCP   bool
		onREST  bool
	}{
		{status: 200, message: `{"id":1,"result":{"isError":false}}`},
		{status: 200, message: `{"id":1,"result":{"isError":true}}`, onMCP: true},
		{status: 200, message: `{"id":1,"error":{"code":-32603}}`, onMCP: true},
		{status: 400, message: `{"id":1,"error":{"code":-32602}}`, onMCP: true},
		{status: 502, message: `{"id":1,"result":{}}`, onMCP: true, onREST: true},
	} {
		for _, kind := range []string{asJSON, asEvents} {
			s := newShop(t, nil)
			s.handle = framed(test.status, kind, test.message)
			check := func(c call, isReplay, want bool) {
				a.ask(s, c)
				o := s.observed(t, 1)[0]
				what := fmt.Sprint(test.message, kind, c)
				Equal(t, what+": Failed", o.Failed, want)
				Equal(t, what+": Replayed", o.Replayed, isReplay)
			}
			check(onMCP(tool("get_cart", "")), false, test.onMCP)
			for _, isReplay := range []bool{false, true} {
				check(onMCP(tool("cancel_cart", "")), isReplay, test.onMCP)
				check(call{path: "/ucp/carts", key: "2"}, isReplay, test.onREST)
			}
		}
	}
}

func TestOurOwnRefusalHasFailedOnlyIfItIsA5xx(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Owner = func(_ context.Context, r ucpsig.Resource) (string, error) {
			if r.Kind == "cart" {
				return "", errors.New("down")
			}
			return "", nil
		}
	})
	for body, want := range map[string]string{
		"[]":                     "400 invalid_request false",
		tool("get_checkout", ""): "200 not_found false",
		tool("get_cart", ""):     "503 unavailable true",
	} {
		a.ask(s, onMCP(body))
		o := s.observed(t, 1)[0]
		Equal(t, body, fmt.Sprintf("%d %s %t", o.Status, o.Code, o.Failed), want)
	}
}

func TestALoggedRefusalNamesTheCaller(t *testing.T) {
	var log strings.Builder
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		cfg.Authenticate = tokens
		cfg.Policies = map[string]ucpsig.Policy{"cancel_cart": {AllowAnonymous: true}}
	})
	inMeta := tool("cancel_cart", `"ucp-agent":{"profile":"`+a.profileURL()+`?secret"}`)
	for _, test := range []struct {
		call     call
		verified bool
	}{
		{call: onMCP("[]"), verified: true},
		{call: call{unsigned: true, header: append(token("ann "+a.profileURL()), noKey...)}, verified: true},
		{call: call{unsigned: true, path: pay + "?secret"}},
		{call: call{header: []string{"Idempotency-Key", "secret"}}},
		{call: call{unsigned: true, path: "/mcp", body: inMeta, header: append([]string{"UCP-Agent", ""}, noKey...)}},
	} {
		log.Reset()
		a.ask(s, test.call)
		s.observed(t, 1)
		Contains(t, log.String(), fmt.Sprintf("profile=%s verified=%t", a.profileURL(), test.verified))
		Equal(t, "lines", strings.Count(log.String(), "request refused"), 1)
		Equal(t, log.String()+" has a secret", strings.Contains(log.String(), "secret"), false)
	}
}

func TestAProgramThatOnlySignsCompilesNoPurchaseCode(t *testing.T) {
	linked := Run(t, Command(Root(), nil, "go", "list", "-deps", "./signature"))
	Contains(t, linked, "ucpsig/signature/rfc9421\n")
	for _, name := range []string{"internal/wire", "internal/purchase", "internal/once", "internal/replay", "idempotency"} {
		Equal(t, "it compiles "+name, strings.Contains(linked, "ucpsig/"+name), false)
	}
}
