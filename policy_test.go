package ucpsig_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
)

// callers returns the statuses that an anonymous caller, one with a token and a signer get.
func callers(a *agent, s *shop, c call) string {
	anonymous := c
	anonymous.unsigned = true
	withToken := anonymous
	withToken.header = token("ann " + a.profileURL())
	var statuses []int
	for i, c := range []call{anonymous, withToken, c} {
		c.key = fmt.Sprint(i, c.method, c.path, len(c.body), s.runs.Load())
		statuses = append(statuses, a.send(s, c).StatusCode)
	}
	return strings.Trim(fmt.Sprint(statuses), "[]")
}

const (
	anyone     = "200 200 200"
	identified = "401 200 200"
	signers    = "401 401 200"
)

func onMCP(body string) call { return call{path: "/mcp", body: body} }

func method(name string) call {
	return onMCP(`{"id":1,"method":"` + name + `","params":{"id":"c1","taskId":"t1"}}`)
}

func TestAPolicyOpensOnlyItsOwnOperation(t *testing.T) {
	a := newAgent(t, nil)
	for _, opening := range []ucpsig.Policy{{AllowAnonymous: true}, {InsecureReportOnly: true}} {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
			cfg.Authenticate = tokens
			cfg.Policies = map[string]ucpsig.Policy{"search_catalog": opening}
		})
		for _, test := range []struct {
			call call
			want string
		}{
			{call{path: "/ucp/catalog/search"}, anyone},
			{onMCP(tool("search_catalog", "")), anyone},
			{onMCP(tool("hours", "")), identified},
			{method("initialize"), anyone},
			{method("tools/list"), anyone},
			{method("notifications/initialized"), anyone},
			{call{method: "GET", path: "/mcp"}, anyone},
			{call{}, identified},
			{call{path: "/ucp/catalog/lookup"}, identified},
			{call{path: "/ucp/catalog/Search"}, identified},
			{call{path: "/ucp/carts/1/catalog/search"}, identified},
			{onMCP(tool("complete_checkout", "")), identified},
			{onMCP(tool("Search_Catalog", "")), identified},
			{method("resources/read"), identified},
			{method("tasks/result"), identified},
			{onMCP("[" + tool("search_catalog", "") + "]"), "401 400 400"},
		} {
			Equal(t, fmt.Sprint(test.call), callers(a, s, test.call), test.want)
		}
	}
}

func TestAStrictPolicyCoversEverySpelling(t *testing.T) {
	a := newAgent(t, nil)
	for _, reportOnly := range []bool{false, true} {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
			cfg.Authenticate = tokens
			cfg.AllowAnonymous = true
			cfg.InsecureReportOnly = reportOnly
			cfg.Policies = map[string]ucpsig.Policy{"get_order": {RequireSignature: true}}
		})
		for _, test := range []struct {
			call call
			want string
		}{
			{call{method: "GET", path: "/ucp/orders/1"}, signers},
			{call{method: "HEAD", path: "/ucp/orders/1"}, signers},
			{call{method: "POST", path: "/ucp/orders/1"}, signers},
			{call{method: "GET", path: "/ucp/v2/Orders/1.json"}, signers},
			{call{method: "GET", path: "/ucp/carts/..%2Forders%2F1"}, "401 401 400"},
			{onMCP(tool("get_order", "")), signers},
			{onMCP(tool("getOrder", "")), signers},
			{method("get_order"), signers},
			{onMCP("[" + tool("get_order", "") + "]"), "401 401 400"},
			{call{method: "GET", path: "/ucp/carts/1"}, anyone},
			{method("initialize"), anyone},
		} {
			Equal(t, fmt.Sprint(test.call), callers(a, s, test.call), test.want)
		}
		broken := call{method: "GET", path: "/ucp/orders/1", header: []string{"Idempotency-Key", "changed"}}
		Equal(t, "a signature that fails", a.ask(s, broken), "401 signature_invalid")
	}
}

func TestWhatOnePolicyRequiresNoOtherWaives(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Authenticate = tokens
		cfg.Policies = map[string]ucpsig.Policy{"search_catalog": {AllowAnonymous: true}}
	})
	strict := Must(s.WithPolicy(ucpsig.Policy{RequireSignature: true}))
	for i, later := range []ucpsig.Policy{{InsecureReportOnly: true}, {AllowAnonymous: true}} {
		path := fmt.Sprint("/own/", i)
		s.Handle(path, Must(strict.WithPolicy(later)).REST(s.api()))
		Equal(t, path, callers(a, s, call{path: path}), signers)
	}
	s.Handle("/ucp/catalog/", strict.REST(s.api()))
	Equal(t, "an open operation on a strict route", callers(a, s, call{path: "/ucp/catalog/search"}), signers)
}

func TestTheOtherRulesOfAPolicy(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Limits.MaxBodyBytes = 300
		cfg.Policies = map[string]ucpsig.Policy{
			"get_cart":    {SignAllResponses: true, AllowAnonymous: true},
			"get_order":   {RequireHeaders: []string{"Authorization"}},
			"get_product": {InsecureReportOnly: true},
		}
	})
	Equal(t, "signed", a.send(s, onMCP(tool("get_cart", ""))).Header.Get("Signature") != "", true)
	Equal(t, "not signed", a.send(s, onMCP(tool("get_checkout", ""))).Header.Get("Signature"), "")
	Equal(t, "uncovered", a.ask(s, call{method: "GET", path: "/ucp/orders/1", header: token("ann")}), "401 signature_invalid")
	large := call{unsigned: true, method: "GET", path: "/ucp/carts/1", body: strings.Repeat("x", 301)}
	Equal(t, "the limit holds beside a report-only operation", a.ask(s, large), "413 body_too_large")
}

func TestBadPoliciesSayHowToMendThem(t *testing.T) {
	cfg := newShop(t, nil).cfg
	for want, policies := range map[string]map[string]ucpsig.Policy{
		`"search" is not a UCP operation; use one of ask_business,`: {"search": {}},
		"cannot also have":  {"get_order": {RequireSignature: true, AllowAnonymous: true}},
		"not a header name": {"get_order": {RequireHeaders: []string{"a b"}}},
	} {
		cfg.Policies = policies
		_, err := ucpsig.NewMerchant(cfg)
		ErrorContains(t, err, want)
	}
}

func TestAdmitSeesReplaysAndUsesUpNoKey(t *testing.T) {
	a := newAgent(t, nil)
	for _, c := range []call{{body: "{}"}, onMCP(tool("complete_checkout", ""))} {
		var refusal error
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
			cfg.InsecureReportOnly = true
			cfg.Admit = func(r *http.Request, caller ucpsig.Caller) error {
				Equal(t, "Admit's caller", caller.Operation+caller.Identity.Profile, "complete_checkout"+a.profileURL())
				Equal(t, "Admit's body", Text(r.Body), c.body)
				return refusal
			}
		})
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			Equal(t, "the handler's body", Text(r.Body), c.body)
			_, _ = fmt.Fprint(w, "run ", s.runs.Load())
		}
		refusal = &signature.Error{Code: "rate_limited", Status: http.StatusTooManyRequests, RetryAfter: 3 * time.Second}
		limited := a.send(s, c)
		Equal(t, "limited", answer(limited, nil)+" "+limited.Header.Get("Retry-After"), "429 rate_limited 3")
		Equal(t, "observed", s.observed(t, 1)[0].Code, "rate_limited")
		refusal = nil
		Equal(t, "admitted", a.ask(s, c), "200 run 1")
		refusal = errors.New("on the secret list")
		blocked := a.send(s, c)
		Equal(t, "a replay, blocked", blocked.StatusCode, 403)
		Equal(t, "the reason was sent", strings.Contains(Text(blocked.Body), "secret"), false)
		refusal = nil
		Equal(t, "a replay", a.ask(s, c), "200 run 1")
	}
}

func TestIdentityLinkingRefusalsFromAnywhere(t *testing.T) {
	a := newAgent(t, nil)
	for status, linking := range map[int]*signature.Error{
		401: {Code: "identity_required", Message: "link", Challenge: `Bearer realm="https://shop.example"`},
		403: {Code: "insufficient_scope", Message: "link", Challenge: `Bearer error="insufficient_scope", scope="a b"`},
	} {
		for _, c := range []call{{}, onMCP(tool("complete_checkout", ""))} {
			for _, place := range []string{"Authenticate", "Admit", "handler"} {
				refuseIn := func(here string, r *http.Request) error {
					if here != place || r.Header.Get("Authorization") != "" {
						return nil
					}
					return linking
				}
				s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
					cfg.Admit = func(r *http.Request, _ ucpsig.Caller) error { return refuseIn("Admit", r) }
					cfg.Authenticate = func(r *http.Request) (ucpsig.Credentials, error) {
						return ucpsig.Credentials{}, refuseIn("Authenticate", r)
					}
				})
				s.handle = func(w http.ResponseWriter, r *http.Request) {
					switch {
					case refuseIn("handler", r) == nil:
						_, _ = io.WriteString(w, "paid")
					case r.URL.Path == "/mcp":
						mcpauth.Reject(w, r, linking)
					default:
						linking.ServeHTTP(w, r)
					}
				}
				refused := a.send(s, c)
				Equal(t, place+": status", refused.StatusCode, status)
				Equal(t, place+": challenge", refused.Header.Get("WWW-Authenticate"), linking.Challenge)
				body := Text(refused.Body)
				Contains(t, body, fmt.Sprintf(
					`"messages":[{"type":"error","code":%q,"content":"link","severity":"requires_buyer_review"}]`, linking.Code))
				Equal(t, "it is JSON-RPC", strings.Contains(body, `"id":1,"error":{"code":-32000`), c.path == "/mcp")
				granted := c
				granted.header = token("granted")
				Equal(t, place+": the same key afterwards", a.ask(s, granted), "200 paid")
			}
		}
	}
}

func TestAChallengeStaysOneHeader(t *testing.T) {
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Admit = func(*http.Request, ucpsig.Caller) error {
			return &signature.Error{Code: "identity_required", Challenge: "Bearer\r\nSet-Cookie: a=b"}
		}
	})
	Equal(t, "cookie", newAgent(t, nil).send(s, call{}).Header.Get("Set-Cookie"), "")
}
