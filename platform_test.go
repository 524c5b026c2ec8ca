package ucpsig_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"maps"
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
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

// publishing returns a site that has this profile, with $ for its origin, and no keys.
func publishing(t *testing.T, document string) *site {
	s := newSite(t)
	s.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.ReplaceAll(document, "$", s.url))
	})
	return s
}

func TestDiscoverPicksTheVersionAndEndpoint(t *testing.T) {
	const january = "2026-01-11"
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profile = []byte(strings.Replace(string(Supporting(cfg.Profile, older, cfg.ProfileURL+"/april")), `{"2026-04-08"`, `{"2026-01-11":"`+cfg.ProfileURL+`/january","2026-04-08"`, 1))
		cfg.OlderProfiles = [][]byte{AgentProfile(older, "", Checkout), []byte(`{"ucp":{"version":"2026-01-11","services":{},"capabilities":[]}}`)}
	})
	for document, want := range map[string]string{
		string(ShopProfile(current, "$", Checkout)): current + " /ucp /mcp ",
		string(ShopProfile(older, "$", Checkout)):   older + " /ucp /mcp /april",
		`{"ucp":{"version":"2026-08-25","services":{"dev.ucp.shopping":[{"version":"2026-08-25","transport":"mcp","endpoint":"$/m"}]}}}`: current + " /m /m ",
		`{"ucp":{"version":"2026-01-11","services":{"dev.ucp.shopping":{"version":"2026-01-11","rest":{"endpoint":"$/v1/"}}}}}`:          january + " /v1  /january",
	} {
		s := publishing(t, document)
		s.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, strings.TrimPrefix(Must(profile.ParseAgent(r.Header)), a.profileURL()))
		})
		b := Must(a.Discover(t.Context(), s.url+"/"))
		resp := Must(b.Client().Get(b.Endpoint()))
		Equal(t, "business", strings.ReplaceAll(fmt.Sprint(b.Version, " ", b.Endpoint(), " ", b.MCPEndpoint(), " ", Text(resp.Body)), s.url, ""), want)
		Equal(t, "it has REST", b.RESTEndpoint() != "", b.Endpoint() != b.MCPEndpoint())
	}
	_, err := a.Discover(t.Context(), publishing(t, string(ShopProfile("2027-01-01", "$"))).url)
	Equal(t, "supported", fmt.Sprint(ErrorAs[*profile.VersionError](t, err).Supported), "[2027-01-01]")
	_, err = a.Discover(t.Context(), publishing(t, string(ShopProfile(current, "http://shop.example"))).url)
	ErrorContains(t, err, "no https endpoint")
	_, err = a.Discover(t.Context(), a.url+"/store")
	ErrorContains(t, err, "no path")
}

func TestProfilesAndEndpointsGoThroughTheAddressGuard(t *testing.T) {
	s := newShop(t, nil)
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Network = profile.Network{} })
	_, err := a.Discover(t.Context(), s.url)
	ErrorContains(t, err, "AllowLoopback")

	a = newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Network, cfg.Profiles = profile.Network{}, profile.Static(map[string][]byte{"https://shop.example/.well-known/ucp": ShopProfile(current, s.url)})
	})
	b := Must(a.Discover(t.Context(), "https://shop.example"))
	Equal(t, "the endpoint", answer(post(t.Context(), b.Client(), s.url+pay, "{}")), "error")
	Equal(t, "another origin", answer(post(t.Context(), b.Client(), a.url, "{}")), "error")
	Equal(t, "runs", s.runs.Load(), 0)
}

func TestClientSignsNothingForAnotherOrigin(t *testing.T) {
	a, s, other := newAgent(t, nil), newShop(t, nil), newSite(t)
	echo := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Signature")+r.Header.Get("UCP-Agent")+r.Header.Get("Idempotency-Key")+r.Header.Get("Request-Id"))
	}
	other.HandleFunc("/", echo)
	other.Handle("/hop", http.RedirectHandler("/", http.StatusTemporaryRedirect))
	other.Handle("/back", http.RedirectHandler(s.url+"/echo", http.StatusTemporaryRedirect))
	s.Handle("/away", http.RedirectHandler(other.url, http.StatusTemporaryRedirect))
	s.HandleFunc("/echo", echo)
	client := a.discover(s).Client()
	for _, url := range []string{other.url, other.url + "/hop", other.url + "/back", s.url + "/away"} {
		Equal(t, url, answer(post(t.Context(), client, url, "{}")), "200 ")
	}
	for url, host := range map[string]string{s.url + "/echo": other.url, other.url: s.url} {
		r := Must(http.NewRequest("POST", url, nil))
		r.Host = strings.TrimPrefix(host, "http://")
		Equal(t, "with another Host", answer(client.Do(r)), "200 ")
	}
}

func TestALostResponseIsAskedForAgain(t *testing.T) {
	for path, body := range map[string]string{pay: "{}", "/mcp": tool("create_checkout", "")} {
		a, s := newAgent(t, nil), newShop(t, nil)
		var attempts []string
		s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method == http.MethodGet { // this shop cannot show a checkout
				http.NotFound(w, r)
				return
			}
			body := Text(r.Body)
			r.Body = io.NopCloser(strings.NewReader(body))
			if attempts = append(attempts, r.Header.Get("Idempotency-Key")+" "+r.Header.Get("Request-Id")+" "+body); len(attempts) == 1 {
				next.ServeHTTP(httptest.NewRecorder(), r)
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			next.ServeHTTP(w, r)
		})
		Equal(t, "answer", answer(post(t.Context(), a.discover(s).Client(), s.url+path, body)), "200 run 1")
		Equal(t, "the second attempt", attempts[1], attempts[0])
		sent := strings.Fields(attempts[0])
		if Equal(t, "it has a key, an ID and a body", len(sent), 3); path == "/mcp" {
			Contains(t, sent[2], `"meta":{"ucp-agent":{"profile":"`+a.profileURL()+`"},"idempotency-key":"`+sent[0]+`"}`)
		}
		o := a.observed(t, 1)[0]
		Equal(t, "outcome", fmt.Sprint(o.Outgoing, o.Status, o.Replayed, o.Verified), fmt.Sprint(true, 200, true, path == pay))
	}
}

func sendingOnce(cfg *ucpsig.PlatformConfig) { cfg.Retry.Attempts = 1 }

func TestAnUnknownOutcomeCanBeLearntWithItsKey(t *testing.T) {
	for path, body := range map[string]string{pay: "{}", "/mcp": tool("complete_checkout", "")} {
		a, s := newAgent(t, sendingOnce), newShop(t, nil)
		s.handle = showCheckout
		s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			signed := httptest.NewRecorder()
			next.ServeHTTP(signed, r)
			maps.Copy(w.Header(), signed.Header())
			_, _ = io.WriteString(w, strings.Replace(signed.Body.String(), "c1", "c2", 1))
		})
		client := a.discover(s).Client()
		_, err := post(t.Context(), client, s.url+path, body)
		unknown := ErrorAs[*ucpsig.UnknownOutcomeError](t, err)
		ErrorContains(t, err, unknown.Key)
		Equal(t, "code", a.observed(t, 1)[0].Code, signature.CodeDigestMismatch)
		s.front.Store(nil)
		Contains(t, answer(post(signature.WithIdempotencyKey(t.Context(), unknown.Key), client, s.url+path, body)), `"c1","status":"completed"`)
	}
}

func TestARedirectKeepsTheKey(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	var keys []string
	s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if keys = append(keys, r.Header.Get("Idempotency-Key")); r.URL.RawQuery == "" {
			http.Redirect(w, r, r.URL.Path+"?again", http.StatusTemporaryRedirect)
			return
		}
		next.ServeHTTP(w, r)
	})
	client := a.discover(s).Client()
	Equal(t, "REST", answer(post(t.Context(), client, s.url+pay, "{}")), "200 run 1")
	Equal(t, "MCP", answer(post(t.Context(), client, s.url+"/mcp", tool("create_checkout", ""))), "200 run 2")
	Equal(t, "keys", keys[0]+keys[2], keys[1]+keys[3])
}

func TestUnsignedResponsesPassUnlessASignatureIsRequired(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	b, create := a.discover(s), s.url+"/ucp/checkout-sessions"
	signer := func(resp *http.Response, err error) string {
		id, _ := signature.IdentityFrom(Must(resp, err).Request.Context())
		return id.Profile
	}
	Equal(t, "unsigned", signer(post(t.Context(), b.Client(), create, "{}")), "")
	Equal(t, "signed", signer(post(t.Context(), b.RequireSignature().Client(), s.url+pay, "{}")), s.profileURL())
	Equal(t, "required of the business", answer(post(t.Context(), b.RequireSignature().Client(), create, "{}")), "unknown outcome")
	Equal(t, "required of the request", answer(post(signature.WithSignatureRequired(t.Context()), b.Client(), create, "{}")), "unknown outcome")
	Equal(t, "the first is unchanged", answer(post(t.Context(), b.Client(), create, "{}")), "200 run 5")
}

func TestAProxyThatCompressesRegardless(t *testing.T) {
	a, s := newAgent(t, sendingOnce), newShop(t, nil)
	suffix := ""
	s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		Equal(t, "Accept-Encoding", r.Header.Get("Accept-Encoding"), "identity")
		plain := httptest.NewRecorder()
		next.ServeHTTP(plain, r)
		maps.Copy(w.Header(), plain.Header())
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		_, _ = io.WriteString(packed, plain.Body.String()+suffix)
		_ = packed.Close()
	})
	b := a.discover(s)
	Equal(t, "signed", answer(post(t.Context(), b.RequireSignature().Client(), s.url+pay, "{}")), "200 run 1")
	Equal(t, "unsigned", answer(post(t.Context(), b.Client(), s.url+"/ucp/carts", "{}")), "200 run 2")
	suffix = "!"
	Equal(t, "changed too", answer(post(t.Context(), b.Client(), s.url+"/ucp/checkout-sessions/c2/complete", "{}")), "unknown outcome")
}

func TestPlatformKeysRotateUnderARunningClient(t *testing.T) {
	bot, nextBot, next := Must(jwk.Generate(jwk.Ed25519)), Must(jwk.Generate(jwk.Ed25519)), newKey()
	a, s := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.WebBotAuthKey = bot }), newShop(t, nil)
	a.Handle("GET "+signature.DirectoryPath, a.DirectoryHandler())
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		c, _ := ucpsig.CallerFrom(r.Context())
		_, _ = fmt.Fprint(w, c.Identity.KeyID, " ", r.Header.Get("Signature-Agent"), " ", r.Header.Get("Signature-Input"))
	}
	client := a.discover(s).Client()
	Contains(t, answer(client.Get(s.url+"/ucp/")), bot.ID())
	NoError(t, a.SetKeys(next, a.key))
	NoError(t, a.SetWebBotAuthKeys(nextBot, bot))
	ErrorContains(t, a.SetWebBotAuthKeys(next), "Ed25519")
	got := answer(client.Get(s.url + "/ucp/"))
	Contains(t, got, fmt.Sprintf("200 %s %q", next.ID(), a.url))
	Contains(t, got, nextBot.ID())
	Contains(t, Text(Must(http.Get(a.url+signature.DirectoryPath)).Body), nextBot.ID())

	plain, w := newAgent(t, nil), httptest.NewRecorder()
	plain.DirectoryHandler().ServeHTTP(w, httptest.NewRequest("GET", signature.DirectoryPath, nil))
	Equal(t, "with no key", w.Code, 404)
	ErrorContains(t, plain.SetWebBotAuthKeys(bot), "WebBotAuthKey")
}

func TestWebhooksAreObservedToTheEnd(t *testing.T) {
	a, s, rival := newAgent(t, nil), newShop(t, nil), newShop(t, nil)
	owner := func(context.Context, webhook.Claim) (string, error) { return s.profileURL(), nil }
	recorded := 0
	a.Handle("POST /orders", a.Webhooks(owner, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { recorded++ })))
	a.Handle("POST /unowned", a.Webhooks(nil, http.NotFoundHandler()))
	a.Handle("POST /unhandled", a.Webhooks(owner, nil))
	a.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Host = "backend:8080"
		next.ServeHTTP(w, r)
	})
	event := webhook.NewEvent([]byte(`{"id":"o1"}`))
	for _, test := range []struct {
		from       *shop
		path, want string
	}{
		{s, "/orders", "202  false"}, {s, "/orders", "202  true"}, {rival, "/orders", "403 order_not_owned false"},
		{s, "/unowned", "503 unavailable false"}, {s, "/unhandled", "503 unavailable false"},
	} {
		_ = test.from.Sender().Attempt(t.Context(), a.url+test.path, event)
		o := a.observed(t, 1)[0]
		Equal(t, "outcome", fmt.Sprintf("%d %s %t", o.Status, o.Code, o.Replayed), test.want)
	}
	Equal(t, "recorded", recorded, 1)
}

func TestOwnMerchantsDeliverAtOnceAndStrangersStayInTheirBudget(t *testing.T) {
	const merchants, strangers, burst = 1000, 100, 5
	var (
		host     = newSite(t)
		party    = signaturetest.NewParty(t, "https://shop.example/.well-known/ucp")
		unearned atomic.Int32
		senders  sync.WaitGroup
	)
	host.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("stranger") {
			unearned.Add(1)
		}
		_, _ = w.Write(party.Document)
	})
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profiles = Must(profile.NewResolver(profile.ResolverConfig{Network: loopback, FetchBurst: burst, FetchesPerSecond: 0.001, Timeout: time.Minute}))
	})
	h := a.Webhooks(func(_ context.Context, c webhook.Claim) (string, error) {
		return host.profileURL() + "?merchant=" + c.OrderID, nil
	}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for i := range merchants + strangers {
		url := fmt.Sprint(host.profileURL(), "?merchant=", i)
		if i >= merchants {
			url += "&stranger"
		}
		party.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: party.Key, Profile: url}))
		r := party.NewRequest("POST", a.url+"/orders", fmt.Sprintf(`{"id":"%d"}`, i))
		senders.Go(func() {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, r)
			Equal(t, url+" is accepted", w.Code == http.StatusAccepted, i < merchants)
		})
	}
	senders.Wait()
	Equal(t, "strangers stayed in the budget", unearned.Load() <= burst, true)
}

func TestBadPlatformConfig(t *testing.T) {
	for want, edit := range map[string]func(*ucpsig.PlatformConfig){
		"PlatformConfig.ProfileURL":           func(c *ucpsig.PlatformConfig) { c.ProfileURL = "agent.example" },
		"PlatformConfig.Profile is not valid": func(c *ucpsig.PlatformConfig) { c.Profile = ShopProfile(current, "https://shop.example") },
		"PlatformConfig.Keys":                 func(c *ucpsig.PlatformConfig) { c.Keys = []*jwk.PrivateKey{nil} },
		"only an Ed25519 key":                 func(c *ucpsig.PlatformConfig) { c.WebBotAuthKey = newKey() },
		"PlatformConfig.Retry":                func(c *ucpsig.PlatformConfig) { c.Retry.For = -1 },
		"PlatformConfig.Retry.ResendAfter":    func(c *ucpsig.PlatformConfig) { c.Retry.ResendAfter = -1 },
		"PlatformConfig.Store is required":    func(c *ucpsig.PlatformConfig) { c.Store = nil },
		"must be FormUCP":                     func(c *ucpsig.PlatformConfig) { c.WebBotAuthForm = "akamai" },
		"is not a header name":                func(c *ucpsig.PlatformConfig) { c.SignHeaders = []string{"a b"} },
		"needs Network.Proxy":                 func(c *ucpsig.PlatformConfig) { c.Network.InsecureProxyChecksHost = true },
	} {
		cfg := ucpsig.PlatformConfig{ProfileURL: "https://agent.example/ucp", Profile: AgentProfile(current, ""), Keys: []*jwk.PrivateKey{newKey()}}
		cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
		edit(&cfg)
		_, err := ucpsig.NewPlatform(cfg)
		ErrorContains(t, err, want)
	}
}
