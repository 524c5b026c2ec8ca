package ucpsig_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestOwnerIsRequiredWhereThereIsSomethingToOwn(t *testing.T) {
	for capability, isRequired := range map[string]bool{
		Checkout: true, Order: true, "dev.ucp.shopping.cart": true, "dev.ucp.lodging.booking": true, "dev.ucp.food.checkout": true,
		"dev.ucp.shopping.catalog.search": false,
	} {
		cfg := offlineShop(ShopProfile(current, shopOrigin, capability))
		cfg.Owner = nil
		_, err := ucpsig.NewMerchant(cfg)
		if !isRequired {
			NoError(t, err)
			continue
		}
		ErrorContains(t, err, "MerchantConfig.Owner is required")
		ErrorContains(t, err, "Owner: func(ctx context.Context, r ucpsig.Resource) (string, error) {")
		ErrorContains(t, err, "checks in its own handlers returns ucpsig.Anyone")
	}

	const olderURL = shopOrigin + "/older"
	cfg := offlineShop(Supporting(ShopProfile(current, shopOrigin), older, olderURL))
	cfg.OlderProfiles = [][]byte{ShopProfile(older, shopOrigin, Checkout)}
	cfg.Owner = nil
	_, err := ucpsig.NewMerchant(cfg)
	ErrorContains(t, err, "Owner is required")
}

// checkOwnersOnly checks that a call which names thing gets past only for its owner.
func checkOwnersOnly(t *testing.T, c call, thing string) {
	t.Helper()
	m := newBazaar(t)
	ann := m.customer("ann", thing)
	shop := m.replica()
	what := fmt.Sprint(c.method, " ", c.path, " ", c.body)
	Contains(t, m.customer("eve").ask(shop, c), "not_found")
	Equal(t, what+": a stranger's runs", m.runs, 0)
	ann.ask(shop, c)
	Equal(t, what+": the owner's runs", m.runs, 1)
	Equal(t, what+": asked about", strings.Join(m.asked, ", "), thing+", "+thing)
}

func TestEachOperationIsServedOnlyToTheOwner(t *testing.T) {
	for _, form := range callForms {
		for thing, ops := range map[string]string{
			"checkout x": "get_checkout update_checkout complete_checkout cancel_checkout",
			"booking x":  "get_booking_session update_booking_session complete_booking_session cancel_booking_session",
			"cart x":     "get_cart update_cart cancel_cart",
			"order x":    "get_order",
		} {
			for op := range strings.FieldsSeq(ops) {
				checkOwnersOnly(t, form.of(intent{op: op, id: "x"}), thing)
			}
		}
		checkOwnersOnly(t, form.of(intent{op: "create_checkout", cart: "k1"}), "cart k1")
	}
}

func TestEveryOtherWayToNameSomething(t *testing.T) {
	for request, thing := range map[string]string{
		"GET /ucp/orders/o1/invoice":                             "order o1",
		"POST /ucp/orders/o1/returns/7/complete":                 "order o1",
		"DELETE /ucp/carts/k1/items/3":                           "cart k1",
		"PATCH /ucp/checkout-sessions/c1":                        "checkout c1",
		"GET /v2//Orders.json/o%31/":                             "order o1",
		"GET /ucp/orders/gid:%2F%2Fshop%2Forders%2F1":            "order gid://shop/orders/1",
		"PUT /ucp/checkout-sessions/c1/note a=b":                 "checkout c1",
		`POST /ucp/Checkout-Sessions/ {"cart\u005fid":"k1"}`:     "cart k1",
		`GET /ucp/checkout-sessions {"cart_id":"k1"}`:            "cart k1", // a route may name no method
		"POST /ucp/checkout-sessions \ufeff{\"cart_id\":\"k1\"}": "cart k1",
	} {
		words := strings.Split(request+" ", " ")
		checkOwnersOnly(t, call{method: words[0], path: words[1], body: words[2]}, thing)
	}
	for _, test := range []struct{ method, params, thing string }{
		{"tools/call", `{"name":"GetOrder","arguments":{"id":"o1"}}`, "order o1"},
		{"Tools/Call", `{"name":"get_order","arguments":{"id":"o\u0031"}}`, "order o1"},
		{"tools/call", `{"name":"track_order","arguments":{"id":"o1"}}`, "order o1"},
		{"tools/call", `{"name":"create_checkout","arguments":{"cart_id":"k1"}}`, "cart k1"},
		{"tasks/get", `{"taskId":"t1"}`, "task t1"},
		{"tasks/result", `{"taskId":"t1"}`, "task t1"},
		{"tasks/cancel", `{"taskId":"t1"}`, "task t1"},
		{"subscriptions/listen", `{"notifications":{"taskIds":["t1"]}}`, "task t1"},
	} {
		checkOwnersOnly(t, rpcCall(test.method, test.params, ""), test.thing)
	}
}

func TestACallMustOwnAllThatItNames(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.customer("ann", "cart k1")
		eve := m.customer("eve", "checkout c2", "cart k2")
		Equal(t, "another's cart", eve.ask(m.replica(), form.of(intent{op: "update_checkout", id: "c2", cart: "k1"})), isNotFound)
		Equal(t, "her own", eve.ask(m.replica(), form.of(intent{op: "update_checkout", id: "c2", cart: "k2"})), isOpen)
		Equal(t, "nothing", eve.ask(m.replica(), form.of(intent{op: "create_checkout"})), isOpen)
	})
}

func TestAMissingOrAmbiguousIDIsRefused(t *testing.T) {
	m := newBazaar(t)
	m.cfg.Owner = ownedByAnyone
	m.cfg.InsecureReportOnly = true
	ann := m.customer("ann")
	shop := m.replica()
	for _, path := range []string{
		"/ucp/checkout-sessions/c1/../c2", "/ucp/checkout-sessions/c1;v=1", "/ucp/checkout-sessions/c1%2Fcomplete",
		"/ucp/checkout-sessions/c1%2Fcomplete/%2F", "/ucp/orders%2Fo1/o2", "/ucp/carts/k1/x%2Forders%2Fo1",
		"/ucp/checkout-sessions/c1/checkout-sessions/c2", "/ucp/orders/o1%20", "/ucp/orders/o1%00", "/ucp/orders/%FF",
		"/ucp/orders/gid://shop/1",
	} {
		Equal(t, path, ann.ask(shop, call{method: "POST", path: path}), isMalformed)
	}
	for _, body := range []string{`{"cart_id":"a","cart_id":"b"}`, `{"Cart_ID":"a"}`, `{"cart_id":7}`, `{"cart_id":"a"}x`, `cart_id=a`} {
		Equal(t, body, ann.ask(shop, call{method: "POST", path: "/ucp/checkout-sessions", body: body}), isMalformed)
	}
	for _, arguments := range []string{
		`{}`, `{"id":""}`, `{"id":null}`, `{"id":7}`, `{"id":["a"]}`, `{"id":"a","id":"b"}`, `{"id":"a","ID":"b"}`,
		`{"id":"a","checkout":{"id":"b"}}`, `{"id":"a","checkout":{"cart_id":"a","cart_id":"b"}}`,
	} {
		Equal(t, arguments, ann.ask(shop, rpcCall("tools/call", `{"name":"update_checkout","arguments":`+arguments+`}`, "")), isMalformed)
		Equal(t, arguments+" in January", ann.ask(shop, rpcCall("update_checkout", arguments, "")), isMalformed)
	}
	for _, params := range []string{`{}`, `{"taskId":7}`, `{"taskId":"a","taskid":"b"}`} {
		Equal(t, params, ann.ask(shop, rpcCall("tasks/get", params, "")), isMalformed)
	}
	Equal(t, "runs", m.runs, 0)
}

func TestAnothersAndUnknownAreTheSameAnswerAndUseUpNoKey(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.cfg.Releases = everyOlderRelease
		shop := m.replica()
		ann := m.customer("ann", "checkout paid", "checkout open")
		Equal(t, "the owner", ann.ask(shop, form.of(intent{op: "complete_checkout", id: "paid"})), isPaid)
		for release, want := range map[string]string{current: isNotFound, older: isNotFound, "2026-01-23": "404 not_found"} {
			eve := m.publish("https://eve.example/"+release, newKey(), AgentProfile(release, agentOrigin, Checkout))
			m.owners["checkout "+release] = eve.url
			pay := func(id string) *httptest.ResponseRecorder {
				return eve.send(shop, form.of(intent{op: "complete_checkout", id: id, key: "k"}))
			}
			whole := func(w *httptest.ResponseRecorder) string {
				w.Header().Del("Signature") // which is random
				return fmt.Sprint(w.Code, w.Header(), w.Body)
			}
			unknown := pay("unknown")
			Equal(t, release, gist(unknown), want)
			if want == isNotFound {
				Contains(t, unknown.Body.String(), `"severity":"unrecoverable"`)
			} else if form != asREST {
				Contains(t, unknown.Body.String(), `"error":{`)
			}
			Equal(t, release+": another's", whole(pay("open")), whole(unknown))
			Equal(t, release+": another's that is paid", whole(pay("paid")), whole(unknown))
			Equal(t, release+": her own, under that key", gist(pay(release)), isPaid)
		}
	})
}

func TestAFailedLookupIsUnavailableAndAReplayNeedsNone(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		lookupErr := errors.New("secret")
		m.cfg.Owner = func(context.Context, ucpsig.Resource) (string, error) { return ucpsig.Anyone, lookupErr }
		ann, shop := m.customer("ann"), m.replica()
		pay := form.of(intent{op: "complete_checkout", id: "c1", key: "k"})
		refused := ann.send(shop, pay)
		Equal(t, "while it fails", gist(refused), isUnavailable)
		Equal(t, "Retry-After", refused.Header().Get("Retry-After") != "", true)
		Equal(t, "the error is shown", strings.Contains(refused.Body.String(), "secret"), false)

		lookupErr = nil
		Equal(t, "the retry", ann.ask(shop, pay), isPaid)
		lookupErr = errors.New("down again")
		Equal(t, "the replay", ann.ask(shop, pay), isPaid)
		Equal(t, "runs", m.runs, 1)
	})
}

func TestCallerOwner(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.cfg.AllowAnonymous = true
		var got, inLookup ucpsig.Caller
		m.cfg.Owner = func(ctx context.Context, _ ucpsig.Resource) (string, error) {
			inLookup, _ = ucpsig.CallerFrom(ctx)
			return inLookup.Owner, nil // a shop with rules of its own
		}
		m.handle = func(w http.ResponseWriter, r *http.Request) {
			got, _ = ucpsig.CallerFrom(r.Context())
			obey(w, r)
		}
		ann, shop := m.customer("ann"), m.replica()
		for c, want := range map[customer]string{
			ann:                                   ann.url,
			ann.with("bob"):                       ann.url + " bob",
			ann.unsigned().with(" " + ann.url):    ann.url,
			ann.unsigned().with("bob " + ann.url): ann.url + " bob",
			ann.unsigned():                        ucpsig.Anyone,
			ann.unsigned().with("bob"):            "* bob",
		} {
			Equal(t, want, c.ask(shop, form.of(intent{op: "get_checkout", id: "c1"})), isOpen)
			Equal(t, "Owner", got.Owner, want)
			Equal(t, "Owner in the lookup", inLookup.Owner, want)
		}
	})
}

func TestBuyers(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.cfg.AllowAnonymous = true
		ann, eve, shop := m.customer("ann"), m.customer("eve"), m.replica()
		callers := []struct {
			name string
			customer
		}{
			{"ann", ann}, {"ann+bob", ann.with("bob")}, {"ann+sue", ann.with("sue")}, {"ann's-token+bob", ann.unsigned().with("bob " + ann.url)},
			{"eve+bob", eve.with("bob")}, {"anonymous", ann.unsigned()}, {"anonymous+bob", ann.unsigned().with("bob")},
		}
		for stored, want := range map[string]string{
			ann.url:                       "ann ann+bob ann+sue ann's-token+bob", // a buyer may sign in halfway
			"HTTPS://Ann.example:443/ucp": "ann ann+bob ann+sue ann's-token+bob",
			ann.url + " bob":              "ann+bob ann's-token+bob",
			ann.url + " bob smith":        "",
			"* bob":                       "ann+bob ann's-token+bob eve+bob anonymous+bob",
			ucpsig.Anyone:                 "ann ann+bob ann+sue ann's-token+bob eve+bob anonymous anonymous+bob",
			"bob":                         "",
			" bob":                        "",
		} {
			m.owners["checkout c1"] = stored
			var served []string
			for _, c := range callers {
				if got := c.ask(shop, form.of(intent{op: "update_checkout", id: "c1"})); got == isOpen {
					served = append(served, c.name)
				} else {
					Equal(t, c.name, got, isNotFound)
				}
			}
			Equal(t, "served for "+stored, strings.Join(served, " "), want)
		}

		m.owners["checkout c1"] = ann.url + " bob"
		pay := form.of(intent{op: "complete_checkout", id: "c1", key: "k"})
		Equal(t, "the buyer", ann.with("bob").ask(shop, pay), isPaid)
		Equal(t, "that request without its token", ann.ask(shop, pay), isNotFound)
		Equal(t, "with another's token", ann.with("sue").ask(shop, pay), isNotFound)
	})
}

func TestOnlyTheTrustedProfileSaysWhoElseItIs(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		const home = "https://host.example/ann/ucp"
		key, plain := newKey(), AgentProfile(current, agentOrigin, Checkout)
		ann := m.publish(home, key, Supporting(plain, older, "https://cdn.example/ann"))
		listed := m.publish("https://cdn.example/ann", newKey(), nil)
		dated := m.publish(home+"/2026-01-23", key, nil)
		claimant := m.publish("https://eve.example/ucp", newKey(), Supporting(plain, older, home))
		copied := m.publish("https://host.example/2026-01-11/ann/ucp", key, nil)
		copied.key = newKey() // it can publish her key, but cannot sign with it
		shop := m.replica()
		for _, test := range []struct {
			name, stored string
			caller       customer
			want         string
		}{
			{"a URL that she lists", home, listed, isOpen},
			{"her key under a release", home, dated, isOpen},
			{"her key, back at home", dated.url, ann, isOpen},
			{"her key, from release to release", dated.url, m.publish(home+"/"+older, key, nil), isOpen},
			{"her key, with the release in the middle", home, m.publish("https://host.example/"+older+"/ann/ucp", key, nil), isOpen},
			{"her buyer under a release", home + " bob", dated.with("bob " + home), isOpen},
			{"her token under a listed URL", home, listed.unsigned().with(" " + home), isOpen},
			{"her token, for what a listed URL made", listed.url, listed.with(" " + home), isOpen},
			{"another buyer under a release", home + " bob", dated.with("sue " + home), isNotFound},
			{"a neighbour", home, m.publish("https://host.example/eve/ucp", newKey(), nil), isNotFound},
			{"a neighbour named like a release", home, m.publish(home+"/2026-01-11", newKey(), nil), isNotFound},
			{"a neighbour who publishes her key", home, copied, "401 key_not_found"},
			{"another tenant of the same key", home, m.publish(home+"/eve", key, nil), isNotFound},
			{"the same key on another host", home, m.publish("https://other.example/ann/ucp/"+older, key, nil), isNotFound},
			{"the same key with a query", home, m.publish(home+"/"+older+"?eve", key, nil), isNotFound},
			{"a profile that lists hers", home, claimant, isNotFound},
			{"the token of that profile, naming hers", home, ann.unsigned().with(" " + claimant.url), isNotFound},
			{"her token at that profile", home, claimant.with(" " + home), "403 profile_not_trusted"},
			{"her token under a release that nothing proves", home, dated.unsigned().with(" " + home), "403 profile_not_trusted"},
			{"her old profile is down", home + "/2025-01-01", ann, isUnavailable},
			{"which a stranger does not learn", home + "/2025-01-01", claimant, isNotFound},
		} {
			m.owners["order o1"] = test.stored
			Equal(t, test.name, test.caller.ask(shop, form.of(intent{op: "get_order", id: "o1"})), test.want)
		}
	})
}

func TestAPlatformKeepsItsOrdersWhenTheShopChangesRelease(t *testing.T) {
	withReleases := func(cfg *ucpsig.PlatformConfig) { cfg.Releases = everyOlderRelease }
	ann, eve := newAgent(t, withReleases), newAgent(t, withReleases)
	var stored atomic.Value
	var shops []*shop
	for _, release := range []string{"2026-01-23", older, current} {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
			cfg.Profile = ShopProfile(release, cfg.Origin, Checkout, Order)
			cfg.Authenticate = tokens
			cfg.Owner = func(context.Context, ucpsig.Resource) (string, error) { return stored.Load().(string), nil }
		})
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			if caller, _ := ucpsig.CallerFrom(r.Context()); r.Method == "POST" {
				stored.Store(caller.Owner)
			}
			_, _ = fmt.Fprint(w, "served")
		}
		shops = append(shops, s)
	}
	for _, token := range []string{"", "bob " + ann.profileURL()} {
		client := func(s *shop) *http.Client {
			return ann.discover(s).WithCredentials(func(r *http.Request) error {
				r.Header.Set("Authorization", token)
				return nil
			}).Client()
		}
		for _, before := range shops {
			Equal(t, "creation", answer(post(t.Context(), client(before), before.url+"/ucp/checkout-sessions", "{}")), "200 served")
			for _, after := range shops {
				Equal(t, stored.Load().(string), answer(client(after).Get(after.url+"/ucp/orders/o1")), "200 served")
				Contains(t, answer(eve.discover(after).Client().Get(after.url+"/ucp/orders/o1")), "not_found")
			}
		}
	}
}

func TestNoSettingServesAnOrderToAnAnonymousCaller(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.cfg.Owner = ownedByAnyone
		ann, lenient := m.customer("ann"), m.cfg
		for name, edit := range map[string]func(*ucpsig.MerchantConfig){
			"AllowAnonymous":     func(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous = true },
			"InsecureReportOnly": func(cfg *ucpsig.MerchantConfig) { cfg.InsecureReportOnly = true },
			"a policy": func(cfg *ucpsig.MerchantConfig) {
				cfg.Policies = map[string]ucpsig.Policy{"get_order": {AllowAnonymous: true}, "get_cart": {AllowAnonymous: true}}
			},
		} {
			m.cfg = lenient
			edit(&m.cfg)
			shop, read := m.replica(), form.of(intent{op: "get_order", id: "o1"})
			Equal(t, name+": a cart", ann.unsigned().ask(shop, form.of(intent{op: "get_cart", id: "k1"})), isOpen)
			Equal(t, name+": an order", ann.unsigned().ask(shop, read), "401 signature_missing")
			Equal(t, name+": below one", ann.unsigned().ask(shop, call{method: "GET", path: "/ucp/orders/o1/invoice"}), "401 signature_missing")
			Equal(t, name+": a buyer of no platform", ann.unsigned().with("bob").ask(shop, read), "401 signature_missing")
			Equal(t, name+": a platform's token", ann.unsigned().with(" "+ann.url).ask(shop, read), isOpen)
		}
	})
}

func TestReportOnlyStillAsksForTheOwner(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.cfg.InsecureReportOnly = true
		forged := m.customer("ann", "checkout c1")
		forged.key = newKey()
		Equal(t, "a forgery", forged.ask(m.replica(), form.of(intent{op: "complete_checkout", id: "c1"})), isNotFound)
	})
}

func TestACapturedReadStopsWorking(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		const tooOld = "401 signature_invalid"
		ann := m.customer("ann", "order o1", "checkout c1")
		for _, test := range []struct {
			maxAge, age time.Duration
			op, want    string
		}{
			{0, time.Hour, "get_order", isOpen},
			{0, time.Hour + time.Second, "get_order", tooOld},
			{0, -time.Hour, "get_order", tooOld},
			{0, 47 * time.Hour, "create_checkout", isOpen}, // its key protects it
			{0, 49 * time.Hour, "create_checkout", tooOld},
			{3 * time.Hour, 2 * time.Hour, "get_order", isOpen},
			{3 * time.Hour, 4 * time.Hour, "get_order", tooOld},
			{time.Minute, 10 * time.Minute, "get_order", tooOld},
		} {
			m.cfg.MaxAge = test.maxAge
			ann.age = test.age
			Equal(t, fmt.Sprint(test), ann.ask(m.replica(), form.of(intent{op: test.op, id: "o1"})), test.want)
		}
	})
}

func TestAnExpiredTokenGetsAChallenge(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		m.cfg.Authenticate = func(*http.Request) (ucpsig.Credentials, error) { return ucpsig.Credentials{}, errors.New("expired") }
		ann := m.customer("ann", "order o1").with("Bearer old")
		for _, m.cfg.AllowAnonymous = range []bool{false, true} {
			for _, c := range []customer{ann, ann.unsigned()} {
				w := c.send(m.replica(), form.of(intent{op: "get_order", id: "o1"}))
				Equal(t, "answer", gist(w), "401 unauthorized")
				Contains(t, w.Header().Get("WWW-Authenticate"), `Bearer error="invalid_token"`)
			}
		}
	})
}
