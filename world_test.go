package ucpsig_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

const current, older, pay = "2026-08-25", "2026-04-08", "/ucp/checkout-sessions/c1/complete"

var loopback = profile.Network{AllowLoopback: true}

func newKey() *jwk.PrivateKey { return Must(jwk.Generate(jwk.ES256)) }

// ownedByAnyone is the Owner of a shop whose tests are not about owners.
func ownedByAnyone(context.Context, ucpsig.Resource) (string, error) { return ucpsig.Anyone, nil }

// A site is a loopback server, with the outcomes that its front door observed.
type site struct {
	*http.ServeMux
	url      string
	key      *jwk.PrivateKey
	front    atomic.Pointer[func(w http.ResponseWriter, r *http.Request, next http.Handler)] // a proxy, for all but profiles
	mu       sync.Mutex
	outcomes []ucpsig.Outcome
}

func newSite(t *testing.T) *site {
	s := &site{ServeMux: http.NewServeMux(), key: newKey()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if front := s.front.Load(); front != nil && !strings.HasPrefix(r.URL.Path, "/.well-known/") {
			(*front)(w, r, s.ServeMux)
			return
		}
		s.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *site) proxy(front func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	s.front.Store(&front)
}

func (s *site) profileURL() string { return s.url + profile.WellKnownPath }

func (s *site) observe(_ *http.Request, o ucpsig.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes = append(s.outcomes, o)
}

// observed returns the outcomes since the last call, once there are n.
func (s *site) observed(t *testing.T, n int) (all []ucpsig.Outcome) {
	Eventually(t, "the outcomes are observed", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		all, s.outcomes = append(all, s.outcomes...), nil
		return len(all) >= n
	})
	Equal(t, "outcomes", len(all), n)
	return all
}

type shop struct {
	*site
	*ucpsig.Merchant
	cfg    ucpsig.MerchantConfig
	runs   atomic.Int32
	handle http.HandlerFunc // by default it tells the run's number
}

func newShop(t *testing.T, edit func(*ucpsig.MerchantConfig)) *shop {
	s := &shop{site: newSite(t)}
	s.cfg = ucpsig.MerchantConfig{
		Origin: s.url, Profile: ShopProfile(current, s.url, Checkout, Discount, Order), Keys: []*jwk.PrivateKey{s.key},
		Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Network: loopback, Observe: s.observe,
		Owner: ownedByAnyone,
	}
	if edit != nil {
		edit(&s.cfg)
	}
	s.Merchant = Must(ucpsig.NewMerchant(s.cfg))
	s.Handle("GET /.well-known/", s.ProfileHandler())
	s.Handle("/ucp/", s.REST(s.api()))
	s.Handle("/mcp", s.MCP(s.api()))
	return s
}

func (s *shop) api() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := s.runs.Add(1); s.handle == nil {
			_, _ = fmt.Fprint(w, "run ", n)
		} else {
			s.handle(w, r)
		}
	})
}

type agent struct {
	*site
	*ucpsig.Platform
}

func newAgent(t *testing.T, edit func(*ucpsig.PlatformConfig)) *agent {
	a := &agent{site: newSite(t)}
	cfg := ucpsig.PlatformConfig{
		ProfileURL: a.profileURL(), Profile: AgentProfile(current, a.url, Checkout, Order), Keys: []*jwk.PrivateKey{a.key},
		Network: loopback, Observe: a.observe, Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Retry: ucpsig.RetryConfig{For: 20 * time.Second, ResendAfter: 50 * time.Millisecond},
	}
	if edit != nil {
		edit(&cfg)
	}
	a.Platform = Must(ucpsig.NewPlatform(cfg))
	a.Handle("GET /.well-known/", a.ProfileHandler())
	return a
}

// A call is one attempt, with no retry. Its zero value pays, under the key "k".
type call struct {
	unsigned                bool
	method, path, key, body string
	header                  []string // names and values; an empty value removes the header after signing
}

func (a *agent) send(to *shop, c call) *http.Response {
	r := Must(http.NewRequest(cmp.Or(c.method, "POST"), to.url+cmp.Or(c.path, pay), strings.NewReader(c.body)))
	r.Header.Set("Idempotency-Key", cmp.Or(c.key, "k"))
	r.Header.Set("UCP-Agent", Must(profile.FormatAgent(a.profileURL())))
	if !c.unsigned {
		Must(0, Must(signature.NewSigner(signature.SignerConfig{Key: a.key, Profile: a.profileURL()})).SignRequest(r))
	}
	for i := 0; i < len(c.header); i += 2 {
		if r.Header.Set(c.header[i], c.header[i+1]); c.header[i+1] == "" {
			r.Header.Del(c.header[i])
		}
	}
	return Must(http.DefaultTransport.RoundTrip(r))
}

func (a *agent) ask(to *shop, c call) string { return answer(a.send(to, c), nil) }

func (a *agent) discover(s *shop) *ucpsig.Business {
	return Must(a.Discover(context.Background(), s.url))
}

// answer gives the status and the code or body, or says what kind of error there was.
func answer(resp *http.Response, err error) string {
	if _, unknown := errors.AsType[*ucpsig.UnknownOutcomeError](err); unknown {
		return "unknown outcome"
	} else if err != nil {
		return "error"
	}
	body := Text(resp.Body)
	if _, data, isRPC := strings.Cut(body, `"data":`); isRPC {
		body = strings.TrimSuffix(strings.TrimSpace(data), "}}")
	}
	return Answer(resp.StatusCode, body)
}

func post(ctx context.Context, client *http.Client, url, body string) (*http.Response, error) {
	return client.Do(Must(http.NewRequestWithContext(ctx, "POST", url, strings.NewReader(body))))
}

func tool(name, meta string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":{"id":"c1","meta":{%s}}}}`, name, meta)
}

// tokens reads a token of the form "subject" or "subject profile".
func tokens(r *http.Request) (ucpsig.Credentials, error) {
	subject, platform, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if subject == "expired" {
		return ucpsig.Credentials{}, errors.New("the token has expired")
	}
	return ucpsig.Credentials{Profile: platform, Subject: subject}, nil
}

func token(value string) []string { return []string{"Authorization", value} }

// replying returns a handler that sends a body in two flushed halves, under a header's names and values.
func replying(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		for _, half := range []string{body[:len(body)/2], body[len(body)/2:]} {
			_, _ = fmt.Fprint(w, half)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

const asJSON, asEvents = "application/json", "text/event-stream"

// framed returns a handler that sends one message as JSON or as an event.
func framed(status int, kind, message string) http.HandlerFunc {
	if kind == asEvents {
		message = "data: " + message + "\n\n"
	}
	return replying(status, message, "Content-Type", kind)
}
