package ucpsig_test

import (
	"bytes"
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

func TestOnlyCompletionsAreSignedByDefault(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	all := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.SignAllResponses, cfg.BindResponses = true, true })
	shape := func(to *shop, c call) string {
		h := a.send(to, c).Header
		return fmt.Sprint(h.Get("Signature") != "", strings.Contains(h.Get("Signature-Input"), ";req"), " ", h.Get("Cache-Control"))
	}
	for range 2 { // the second is a replay
		Equal(t, "completion", shape(s, call{}), "true false no-transform")
		Equal(t, "creation", shape(s, call{path: "/ucp/checkout-sessions", key: "2"}), "false false ")
		Equal(t, "MCP completion", shape(s, call{path: "/mcp", key: "3", body: tool("complete_checkout", "")}), "true false no-transform")
		Equal(t, "MCP cancellation", shape(s, call{path: "/mcp", key: "4", body: tool("cancel_checkout", "")}), "false false ")
	}
	Equal(t, "runs", s.runs.Load(), 4)
	Equal(t, "by option", shape(all, call{method: "GET", path: "/ucp/orders/1"}), "true true no-transform")
}

func TestOnlyCatalogReadsNeedNoKey(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous = true })
	for request, exempt := range map[string]bool{
		"POST /ucp/catalog/search": true, "POST /ucp/catalog/lookup": true, "POST /ucp/catalog/product": true, "GET /ucp/carts/1": true,
		"PUT /ucp/catalog/search": false, "POST /ucp/checkout-sessions/catalog/complete": false, "POST /ucp/carts/search": false,
		"POST /ucp/carts/1%2Fcatalog%2Fsearch": false,
	} {
		method, path, _ := strings.Cut(request, " ")
		got := a.ask(s, call{unsigned: true, method: method, path: path, header: []string{"Idempotency-Key", ""}})
		Equal(t, request, got != "400 idempotency_key_missing", exempt)
	}
}

func TestCredentialsOfSignedAndUnsignedCallers(t *testing.T) {
	a, rival := newAgent(t, nil), newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Authenticate = tokens })
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		c, _ := ucpsig.CallerFrom(r.Context())
		_, _ = fmt.Fprint(w, s.runs.Load(), " ", c.Subject, " ", c.Identity.Profile == a.profileURL())
	}
	for _, step := range []struct {
		name string
		call call
		want string
	}{
		{"a good signature with an expired token", call{header: token("expired")}, "401 unauthorized"},
		{"the same key with a fresh one", call{header: token("ann")}, "200 1 ann true"},
		{"another buyer", call{header: token("bob")}, "200 2 bob true"},
		{"no buyer", call{}, "200 3  true"},
		{"the first buyer, unsigned", call{unsigned: true, header: token("ann " + a.profileURL())}, "200 1 ann true"},
		{"another platform's token", call{header: token("ann " + rival.profileURL())}, "403 profile_not_trusted"},
		{"another platform's token, unsigned", call{unsigned: true, header: token("ann " + rival.profileURL())}, "403 profile_not_trusted"},
		{"a token for no platform, unsigned", call{unsigned: true, header: token("ann")}, "401 signature_missing"},
		{"a token with no UCP-Agent", call{unsigned: true, header: []string{"Authorization", "ann " + a.profileURL(), "UCP-Agent", ""}}, "400 invalid_profile_url"},
		{"a token with a broken signature", call{header: []string{"Authorization", "ann " + a.profileURL(), "Idempotency-Key", "other"}}, "401 signature_invalid"},
		{"nothing", call{unsigned: true}, "401 signature_missing"},
	} {
		Equal(t, step.name, a.ask(s, step.call), step.want)
	}
}

func TestRecordsOfAHandComposedShopReplay(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{s.url}, Profiles: Must(profile.NewResolver(profile.ResolverConfig{Network: loopback}))}))
	s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		verifier.Middleware(Must(idempotency.New(idempotency.Config{Store: s.cfg.Store})).Middleware(s.api())).ServeHTTP(w, r)
	})
	Equal(t, "before", a.ask(s, call{}), "200 run 1")
	s.front.Store(nil)
	Equal(t, "after", a.ask(s, call{}), "200 run 1")
}

func TestAnonymousCallersHaveAScopeOfTheirOwn(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous, cfg.Authenticate = true, tokens })
	neighbour := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous, cfg.Store = true, s.cfg.Store })
	Equal(t, "signed", a.ask(s, call{}), "200 run 1")
	Equal(t, "anonymous, naming the signer", a.ask(s, call{unsigned: true}), "200 run 2")
	Equal(t, "its retry", a.ask(s, call{unsigned: true}), "200 run 2")
	Equal(t, "with a buyer", a.ask(s, call{unsigned: true, header: token("ann")}), "200 run 3")
	Equal(t, "at a shop on the same store", a.ask(neighbour, call{unsigned: true}), "200 run 1")
	Equal(t, "the neighbour's runs", neighbour.runs.Load(), 1)
	Equal(t, "naming no profile", a.ask(s, call{unsigned: true, header: []string{"UCP-Agent", ""}}), "400 invalid_profile_url")
	Equal(t, "naming a dead one", a.ask(s, call{unsigned: true, header: []string{"UCP-Agent", `profile="` + a.url + `/gone"`}}), "424 profile_unreachable")
	Equal(t, "with a bad signature", a.ask(s, call{header: []string{"Idempotency-Key", "other"}}), "401 signature_invalid")
	Equal(t, "the anonymous call's code", s.observed(t, 7)[1].Code, "")
}

func TestUnsignedMCPCallNamesItsProfileInMeta(t *testing.T) {
	a, rival := newAgent(t, nil), newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous, cfg.Authenticate = true, tokens })
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		c, _ := ucpsig.CallerFrom(r.Context())
		_, _ = fmt.Fprint(w, c.Identity.Profile == a.profileURL(), len(c.Capabilities))
	}
	named := tool("get_checkout", `"ucp-agent":{"profile":"`+a.profileURL()+`"}`)
	const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize"}`
	for _, test := range []struct{ body, token, agent, want string }{
		{named, "", "", "200 false 2"},
		{named, "ann " + a.profileURL(), "", "200 true 2"},
		{initialize, "ann " + a.profileURL(), "", "200 true 2"},
		{initialize, "", "", "200 false 0"},
		{named, "ann " + rival.profileURL(), "", "403 profile_not_trusted"},
		{named, "ann nonsense", "", "403 profile_not_trusted"},
		{named, "", `profile="` + rival.profileURL() + `"`, "403 profile_not_trusted"},
		{tool("get_checkout", ""), "", `profile="` + a.profileURL() + `"`, "200 false 2"},
		{tool("get_checkout", ""), "", "", "400 invalid_profile_url"},
	} {
		got := a.ask(s, call{unsigned: true, path: "/mcp", body: test.body, header: []string{"Authorization", test.token, "UCP-Agent", test.agent}})
		Equal(t, fmt.Sprint(test), got, test.want)
	}
}

func TestNegotiation(t *testing.T) {
	for _, hosted := range []bool{true, false} {
		elsewhere := newSite(t)
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
			old, at := ShopProfile(older, cfg.Origin, Checkout), elsewhere.url+"/old"
			elsewhere.HandleFunc("/old", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(old) })
			if hosted {
				cfg.OlderProfiles, at = [][]byte{old}, cfg.Origin+"/.well-known/ucp/"+older
			}
			cfg.Profile, cfg.ContinueURL = Supporting(cfg.Profile, older, at), "https://shop.example/cart"
		})
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			c, _ := ucpsig.CallerFrom(r.Context())
			if c.Capabilities[Checkout] == "" {
				_, _ = w.Write(c.Incompatible(Checkout))
				return
			}
			_, _ = fmt.Fprintf(w, "%s %s", c.Version, c.UCP(Checkout))
		}
		on := func(version string, capabilities ...string) *agent {
			return newAgent(t, func(cfg *ucpsig.PlatformConfig) {
				cfg.Profile = AgentProfile(version, "https://agent.example", capabilities...)
			})
		}
		got := on(current, Checkout, Discount, Order).ask(s, call{})
		Contains(t, got, `"`+Discount+`":[{"version":"2026-08-25"}]`)
		Equal(t, "it lists another operation's capability", strings.Contains(got, Order), false)
		Equal(t, "a release behind", on(older, Checkout, Discount).ask(s, call{}),
			`200 2026-04-08 {"version":"2026-04-08","capabilities":{"dev.ucp.shopping.checkout":[{"version":"2026-04-08"}]},"payment_handlers":{}}`)
		got = on(current, Discount).ask(s, call{})
		Contains(t, got, "capabilities_incompatible")
		Contains(t, got, "https://shop.example/cart")

		ahead := on("2027-01-01", Checkout)
		Equal(t, "no shared version", ahead.ask(s, call{}), "422 version_unsupported")
		refusal := Text(ahead.send(s, call{path: "/mcp", body: tool("complete_checkout", "")}).Body)
		for _, part := range []string{`"code":-32001`, "version_unsupported", current, older, "https://shop.example/cart"} {
			Contains(t, refusal, part)
		}
		Equal(t, "runs", s.runs.Load(), 3)
		if hosted {
			Contains(t, Text(Must(http.Get(s.url+"/.well-known/ucp/"+older)).Body), s.key.ID())
		}
	}
}

func TestAnUnusableOlderProfileIsTheShopsFault(t *testing.T) {
	elsewhere := newSite(t)
	elsewhere.HandleFunc("/ap2", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(ShopProfile(older, elsewhere.url, Checkout, Mandates))
	})
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profile = AgentProfile(older, "https://agent.example", Checkout, Mandates)
	})
	for _, path := range []string{"/gone", "/ap2"} {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Profile = Supporting(cfg.Profile, older, elsewhere.url+path) })
		Equal(t, path, a.ask(s, call{}), "503 unavailable")
	}
}

func TestWhatAHandlersAnswerDoesToItsKey(t *testing.T) {
	a := newAgent(t, nil)
	for status, runs := range map[int]int32{401: 2, 307: 2, 308: 2, 403: 1, 303: 1, 500: 1} {
		s := newShop(t, nil)
		s.handle = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
		Equal(t, "status", a.send(s, call{}).StatusCode+a.send(s, call{}).StatusCode, 2*status)
		Equal(t, fmt.Sprint("runs after ", status), s.runs.Load(), runs)
	}
}

func TestSilenceIsA500(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	var stale http.ResponseWriter
	s.handle = func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		stale = w
	}
	s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		_, _ = io.WriteString(stale, "an error page, as a router writes it afterwards")
	})
	for _, c := range []call{{}, {}, {method: "GET", path: "/ucp/orders/1"}, {path: "/mcp", key: "2", body: tool("cancel_cart", "")}} {
		Equal(t, c.path, a.ask(s, c), "500 response_not_kept")
	}
	Equal(t, "runs", s.runs.Load(), 3)
	s.front.Store(nil)
	Equal(t, "a quiet MCP stream", a.send(s, call{method: "GET", path: "/mcp"}).StatusCode, 200)
}

// A crashing store loses the process that has claimed a key, as far as the store can tell.
type crashing struct {
	idempotency.Store
	dead atomic.Bool
}

func (c *crashing) Renew(context.Context, idempotency.Claim) error { return errors.New("gone") }

func (c *crashing) Complete(context.Context, idempotency.Claim, []byte) error {
	c.dead.Store(true)
	return errors.New("gone")
}

func TestNothingRunsTwiceAfterACrashUnlessAllowed(t *testing.T) {
	a, store := newAgent(t, nil), idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Store, cfg.Lease = &crashing{Store: store}, time.Second })
	a.ask(s, call{})
	s.cfg.Store, s.cfg.Lease = store, 0
	successor := Must(ucpsig.NewMerchant(s.cfg))
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, idempotency.MayHaveRun(r.Context()))
	}
	through := func(m *ucpsig.Merchant) string {
		s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { m.REST(s.api()).ServeHTTP(w, r) })
		return a.ask(s, call{})
	}
	Equal(t, "the retry", through(successor), "500 response_not_kept")
	Equal(t, "another", through(successor), "500 response_not_kept")
	Equal(t, "runs", s.runs.Load(), 1)
	Equal(t, "where it is allowed", through(Must(successor.WithPolicy(ucpsig.Policy{AllowSecondRun: true}))), "200 true")
}

func TestSetKeysRotatesTheProfileAndEverySigner(t *testing.T) {
	a, next := newAgent(t, nil), newKey()
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Profile, cfg.OlderProfiles = Supporting(cfg.Profile, older, cfg.Origin+"/.well-known/old"), [][]byte{ShopProfile(older, cfg.Origin)}
	})
	sender, signedBy := s.Sender(), make(chan string, 1)
	a.HandleFunc("/orders", func(_ http.ResponseWriter, r *http.Request) { signedBy <- r.Header.Get("Signature-Input") })
	NoError(t, s.SetKeys(next))
	ErrorContains(t, s.SetKeys(), "at least one key")
	ErrorContains(t, s.SetKeys(s.key, nil), "key 1 is empty")
	ErrorContains(t, s.SetKeys(s.key, s.key), "list each key once")
	NoError(t, sender.Attempt(t.Context(), a.url+"/orders", webhook.NewEvent([]byte(`{"id":"o1"}`))))
	for _, text := range []string{
		<-signedBy, a.send(s, call{}).Header.Get("Signature-Input"),
		Text(Must(http.Get(s.profileURL())).Body), Text(Must(http.Get(s.url + "/.well-known/old")).Body),
	} {
		Contains(t, text, next.ID())
		Equal(t, "the old key is still there", strings.Contains(text, s.key.ID()), false)
	}
}

func TestReportOnlyLetsEverythingThroughAndSaysWhy(t *testing.T) {
	a, ahead := newAgent(t, nil), newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Profile = AgentProfile("2027-01-01", "") })
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.InsecureReportOnly, cfg.Authenticate = true, tokens })
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		c, _ := ucpsig.CallerFrom(r.Context())
		_, _ = fmt.Fprint(w, c.Identity.Profile != "", " ", Text(r.Body))
	}
	foreign := tool("get_cart", `"ucp-agent":{"profile":"https://other.example/"}`)
	for _, test := range []struct {
		by         *agent
		call       call
		identified bool
		code       signature.Code
	}{
		{a, call{body: "{}"}, true, ""},
		{a, call{key: "2", unsigned: true}, false, "signature_missing"},
		{a, call{unsigned: true, header: []string{"UCP-Agent", "", "Idempotency-Key", ""}}, false, "signature_missing"},
		{a, call{body: "{}", header: []string{"Idempotency-Key", "3"}}, false, "signature_invalid"},
		{a, call{key: "4", header: token("expired")}, false, "unauthorized"},
		{a, call{key: "00000000-0000-0000-0000-000000000000"}, true, "idempotency_key_invalid"},
		{ahead, call{}, true, "version_unsupported"},
		{a, call{path: "/mcp", body: foreign}, true, "profile_not_trusted"},
	} {
		Equal(t, "answer", test.by.ask(s, test.call), fmt.Sprint("200 ", test.identified, " ", test.call.body))
		Equal(t, "code", s.observed(t, 1)[0].Code, test.code)
	}
	before := s.runs.Load()
	Equal(t, "a call that cannot be read", a.ask(s, call{path: "/mcp", body: "[]"}), "400 invalid_request")
	a.ask(s, call{key: "2", unsigned: true})
	Equal(t, "a retry ran", s.runs.Load(), before)
}

func TestRoutesDifferInPolicy(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Authenticate = tokens })
	with := func(m *ucpsig.Merchant, p ucpsig.Policy) *ucpsig.Merchant { return Must(m.WithPolicy(p)) }
	open := with(s.Merchant, ucpsig.Policy{AllowAnonymous: true, InsecureReportOnly: true})
	for path, m := range map[string]*ucpsig.Merchant{
		"/open": with(s.Merchant, ucpsig.Policy{AllowAnonymous: true}), "/trial": with(s.Merchant, ucpsig.Policy{InsecureReportOnly: true}),
		"/signed":  with(with(open, ucpsig.Policy{RequireSignature: true}), ucpsig.Policy{SignAllResponses: true}),
		"/covered": with(with(s.Merchant, ucpsig.Policy{RequireHeaders: []string{"Authorization"}}), ucpsig.Policy{}),
	} {
		s.Handle(path, m.REST(s.api()))
	}
	for path, want := range map[string]string{
		"/ucp/": "401 200 200", "/open": "200 200 200", "/trial": "200 200 200", "/signed": "401 401 200", "/covered": "401 200 401",
	} {
		status := func(c call) int {
			c.method, c.path = "GET", path
			return a.send(s, c).StatusCode
		}
		Equal(t, path, fmt.Sprint(status(call{unsigned: true}), status(call{unsigned: true, header: token("ann " + a.profileURL())}), status(call{})), want)
	}
	Equal(t, "signed by policy", a.send(s, call{method: "GET", path: "/signed"}).Header.Get("Signature") != "", true)
	_, err := s.WithPolicy(ucpsig.Policy{RequireSignature: true, AllowAnonymous: true})
	ErrorContains(t, err, "cannot also")
}

func TestShopsShareACacheAndAStore(t *testing.T) {
	a, fetches := newAgent(t, nil), new(atomic.Int32)
	a.HandleFunc("GET /.well-known/ucp", func(w http.ResponseWriter, r *http.Request) {
		fetches.Add(1)
		a.ProfileHandler().ServeHTTP(w, r)
	})
	store, cache := idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Must(profile.NewResolver(profile.ResolverConfig{Network: loopback}))
	for range 3 {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Store, cfg.Profiles = store, cache })
		a.ask(s, call{})
		Equal(t, "runs", s.runs.Load(), 1)
	}
	Equal(t, "fetches", fetches.Load(), 1)
}

func TestObserveTellsEachFinalOutcomeOnce(t *testing.T) {
	var log strings.Builder
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	for _, test := range []struct {
		call call
		want string
	}{
		{call{}, "200  false true"},
		{call{}, "200  true true"},
		{call{body: "{}"}, "409 idempotency_conflict false true"},
		{call{header: []string{"Idempotency-Key", "other"}}, "401 signature_invalid false false"},
		{call{path: "/mcp", body: "[]"}, "400 invalid_request false true"},
	} {
		a.ask(s, test.call)
		o := s.observed(t, 1)[0]
		Equal(t, "outcome", fmt.Sprintf("%d %s %t %t", o.Status, o.Code, o.Replayed, o.Verified), test.want)
		Equal(t, "who", o.Profile+o.KeyID, a.profileURL()+a.key.ID())
		Equal(t, "it has a duration and a reason", o.Duration > 0 && (o.Err != nil) == (o.Code != ""), true)
	}
	Contains(t, log.String(), "idempotency_conflict")

	party := signaturetest.NewParty(t, "https://agent.example/ucp?secret")
	s.cfg.Profiles = signaturetest.Profiles(party)
	func() {
		defer func() { Equal(t, "panic", recover(), "boom") }()
		h := Must(ucpsig.NewMerchant(s.cfg)).REST(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") }))
		h.ServeHTTP(httptest.NewRecorder(), party.NewRequest("POST", s.url+pay, ""))
	}()
	o := s.observed(t, 1)[0]
	Equal(t, "after a panic", fmt.Sprint(o.Status, " ", o.Profile), "500 https://agent.example/ucp")
}

func TestBadMerchantConfig(t *testing.T) {
	good := newShop(t, nil).cfg
	old := ShopProfile(older, good.Origin)
	for want, edit := range map[string]func(*ucpsig.MerchantConfig){
		"MerchantConfig.Origin must be https":        func(c *ucpsig.MerchantConfig) { c.Origin = "http://shop.example" },
		"host with no path":                          func(c *ucpsig.MerchantConfig) { c.Origin = "https://shop.example/ucp" },
		"MerchantConfig.Store is required":           func(c *ucpsig.MerchantConfig) { c.Store = nil },
		"MerchantConfig.HandlerTimeout":              func(c *ucpsig.MerchantConfig) { c.HandlerTimeout = -1 },
		"MerchantConfig.Keys: at least one":          func(c *ucpsig.MerchantConfig) { c.Keys = nil },
		"payment_handlers":                           func(c *ucpsig.MerchantConfig) { c.Profile = []byte(`{"ucp":{"version":"2026-08-25"}}`) },
		"OlderProfiles[0] needs a URL":               func(c *ucpsig.MerchantConfig) { c.OlderProfiles = [][]byte{old} },
		"OlderProfiles[0] is not valid":              func(c *ucpsig.MerchantConfig) { c.OlderProfiles = [][]byte{nil} },
		"leave its Signer":                           func(c *ucpsig.MerchantConfig) { c.Webhooks.Signer = new(signature.Signer) },
		"MerchantConfig.Webhooks: SenderConfig.Time": func(c *ucpsig.MerchantConfig) { c.Webhooks.Timeout = -1 },
		"at least 24 hours":                          func(c *ucpsig.MerchantConfig) { c.Retention = time.Hour },
		"take AP2 out":                               func(c *ucpsig.MerchantConfig) { c.Profile = ShopProfile(current, c.Origin, Checkout, Mandates) },
		"so set Checkout":                            func(c *ucpsig.MerchantConfig) { c.AP2.RequireMandate = true },
		"no platform could negotiate it": func(c *ucpsig.MerchantConfig) {
			c.AP2.Checkout = func(context.Context, string) ([]byte, error) { return nil, nil }
		},
		"of its own": func(c *ucpsig.MerchantConfig) {
			c.Profile, c.OlderProfiles = Supporting(c.Profile, older, c.Origin+profile.WellKnownPath), [][]byte{old}
		},
		"OlderProfiles[1] needs": func(c *ucpsig.MerchantConfig) {
			c.Profile, c.OlderProfiles = Supporting(c.Profile, older, c.Origin+"/old"), [][]byte{old, old}
		},
		"must be ES256 or ES384": func(c *ucpsig.MerchantConfig) {
			c.Profile, c.Keys = ShopProfile(current, c.Origin, Checkout, Mandates), []*jwk.PrivateKey{Must(jwk.Generate(jwk.Ed25519))}
		},
	} {
		cfg := good
		edit(&cfg)
		_, err := ucpsig.NewMerchant(cfg)
		ErrorContains(t, err, want)
	}
}

func TestAnEntryThatWouldBeIgnoredIsLogged(t *testing.T) {
	var log strings.Builder
	newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Profile, cfg.Logger = bytes.Replace(cfg.Profile, []byte("ucp.dev/schema"), []byte("cdn.example/schema"), 1), slog.New(slog.NewTextHandler(&log, nil))
	})
	Contains(t, log.String(), "would be ignored")
}

func TestKeysAreMirroredOnRequest(t *testing.T) {
	for _, mirror := range []bool{false, true} {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.MirrorSigningKeys = mirror })
		a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.MirrorSigningKeys = mirror })
		for _, url := range []string{s.profileURL(), a.profileURL()} {
			Equal(t, "signing_keys", strings.Contains(Text(Must(http.Get(url)).Body), "signing_keys"), mirror)
		}
	}
}

func BenchmarkNewMerchant(b *testing.B) {
	cfg := ucpsig.MerchantConfig{
		Origin: "https://shop.example", Profile: ShopProfile(current, "https://shop.example", Checkout, Order), Keys: []*jwk.PrivateKey{newKey()},
		Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Profiles: profile.Static(nil), Budget: signature.NewBudget(0),
		Owner: ownedByAnyone,
	}
	for b.Loop() {
		Must(ucpsig.NewMerchant(cfg))
	}
}
