package ucpsig_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

var noKey = []string{"Idempotency-Key", ""}

func allowAnonymous(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous = true }

// protection sends an anonymous call without a key, and then twice with one.
func protection(t *testing.T, c call) string {
	a := newAgent(t, nil)
	s := newShop(t, allowAnonymous)
	c.unsigned = true
	keyless := c
	keyless.header = noKey
	var words []string
	if a.ask(s, keyless) == "400 idempotency_key_missing" {
		words = append(words, "needs a key")
	}
	before := s.runs.Load()
	a.send(s, c)
	isSigned := a.send(s, c).Header.Get("Signature") != ""
	if s.runs.Load() == before+1 {
		words = append(words, "runs once")
	}
	if isSigned {
		words = append(words, "is signed")
	}
	return strings.Join(words, ", ")
}

const (
	asRead       = ""
	asOptional   = "runs once"
	asWrite      = "needs a key, runs once"
	asCompletion = "needs a key, runs once, is signed"
)

func TestEachRouteGetsItsOperationsProtection(t *testing.T) {
	for request, want := range map[string]string{
		"POST /ucp/ask":                               asOptional,
		"POST /ucp/locations/search":                  asRead,
		"POST /ucp/locations/lookup":                  asRead,
		"POST /ucp/v2/catalog/search":                 asRead,
		"GET /ucp/checkout-sessions/complete":         asRead,
		"GET /ucp/search/complete":                    asRead,
		"POST /ucp/carts/ask":                         asWrite,
		"POST /ucp/Ask":                               asWrite,
		"POST /ucp/v2/locations/search":               asWrite,
		"POST /ucp/refunds":                           asWrite,
		"GET /ucp/carts/1/cancel":                     asWrite,
		"POST /ucp/carts/1/cancel/catalog/search":     asWrite,
		"POST /ucp/booking-sessions/b/complete":       asCompletion,
		"POST /ucp/checkout-sessions/c/complete.json": asCompletion,
		"POST /ucp/checkout-sessions/c/Complete;v=1/": asCompletion,
		"GET /ucp/checkout-sessions/c/complete":       asCompletion,
		"POST /ucp/rentals/1/complete":                asCompletion,
	} {
		method, path, _ := strings.Cut(request, " ")
		Equal(t, request, protection(t, call{method: method, path: path}), want)
	}
}

func TestEachToolGetsItsOperationsProtection(t *testing.T) {
	for name, want := range map[string]string{
		"get_checkout":             asRead,
		"search_locations":         asRead,
		"ask_business":             asOptional,
		"create_checkout":          asOptional,
		"Get_Checkout":             asOptional,
		"refund":                   asOptional,
		"cancel_booking_session":   asWrite,
		"Cancel_Cart":              asWrite,
		"complete_booking_session": asCompletion,
		"Complete_Checkout":        asCompletion,
		"completeCheckout ":        asCompletion,
		"complete_rental":          asCompletion,
	} {
		Equal(t, name, protection(t, call{path: "/mcp", body: tool(name, "")}), want)
	}
	paying := tool("complete_checkout", "")
	Equal(t, "in a GET", protection(t, call{method: "GET", path: "/mcp", body: paying}), asCompletion)
	misspelt := strings.Replace(paying, "tools/call", "Tools/Call", 1)
	Equal(t, "under a misspelt method", protection(t, call{path: "/mcp", body: misspelt}), asCompletion)
	Equal(t, "MCP's own", protection(t, call{path: "/mcp", body: `{"id":1,"method":"tools/list"}`}), asRead)
}

func TestJanuarysMCPForm(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, allowAnonymous)
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		c, _ := ucpsig.CallerFrom(r.Context())
		_, _ = fmt.Fprintf(w, `{"id":1,"result":"%s %d %d"}`, c.Operation, len(c.Capabilities), s.runs.Load())
	}
	send := func(id int, members string) string {
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"complete_checkout","params":{"id":"c1"%s}}`, id, members)
		return a.ask(s, call{unsigned: true, path: "/mcp", body: body, header: []string{"UCP-Agent", "", "Idempotency-Key", ""}})
	}
	named := fmt.Sprintf(`,"_meta":{"ucp":{"profile":%q}}`, a.profileURL())
	const keyed = `,"idempotency_key":"k"`
	Equal(t, "first", send(1, named+keyed), `200 {"id":1,"result":"complete_checkout 2 1"}`)
	Equal(t, "retry", send(2, named+keyed), `200 {"id":2,"result":"complete_checkout 2 1"}`)
	Equal(t, "no key", send(3, named), "400 idempotency_key_missing")
	Equal(t, "no profile", send(4, keyed), "400 invalid_profile_url")
	Equal(t, "two keys", send(5, named+keyed+`,"Idempotency_Key":"l"`), "400 invalid_request")
	foreign := `{"id":6,"method":"get_checkout","params":{"id":"c1","_meta":{"ucp":{"profile":"https://other.example/"}}}}`
	Equal(t, "another's profile", a.ask(s, call{path: "/mcp", body: foreign}), "403 profile_not_trusted")
}

func TestAStreamReplaysHoweverItIsFramed(t *testing.T) {
	const result = `data: {"id":1,"result":{}}`
	a := newAgent(t, nil)
	for _, stream := range []string{": hello\r\r" + result + "\r\r", "\ufeff" + result + "\n\n", result + "\n", result} {
		s := newShop(t, nil)
		s.handle = func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, stream)
		}
		paying := call{path: "/mcp", body: tool("complete_checkout", "")}
		Equal(t, "first", a.ask(s, paying), "200 "+stream)
		Equal(t, "retry", a.ask(s, paying), "200 event: message\n"+result+"\n\n")
	}
}

func TestAToolsErrorThatAsksForARetryIsNotStored(t *testing.T) {
	a := newAgent(t, nil)
	for data, runs := range map[string]int32{
		`{"retry_after":5}`:            2,
		`{"code":"identity_required"}`: 2,
		`{"code":"out_of_stock"}`:      1,
	} {
		for kind, form := range map[string]string{"application/json": "%s", "text/event-stream": "data: %s\n\n"} {
			s := newShop(t, nil)
			s.handle = func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", kind)
				_, _ = fmt.Fprintf(w, form, `{"id":1,"error":{"code":-32000,"data":`+data+`}}`)
			}
			for range 2 {
				a.ask(s, call{path: "/mcp", body: tool("complete_checkout", "")})
			}
			Equal(t, data+" as "+kind, s.runs.Load(), runs)
		}
	}
}

func TestASmallLimitOnRequestsDoesNotCapReplies(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Limits.MaxBodyBytes = 500 })
	large := `{"id":1,"result":"` + strings.Repeat("x", 5000) + `"}`
	s.handle = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, large) }
	got := a.ask(s, call{path: "/mcp", body: tool("get_cart", ""), header: []string{"Accept", "application/json"}})
	Equal(t, "the reply is whole", got == "200 "+large, true)
	Equal(t, "a large request", a.ask(s, call{path: "/mcp", body: large}), "413 body_too_large")
}

func TestTheOperationIsNamedOnlyWhenItIsKnown(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, nil)
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		c, _ := ucpsig.CallerFrom(r.Context())
		_, _ = io.WriteString(w, c.Operation)
	}
	for i, test := range []struct {
		call call
		want string
	}{
		{call{}, "complete_checkout"},
		{call{method: "GET", path: "/ucp/orders/1"}, "get_order"},
		{call{path: pay + ".json"}, ""},
		{call{path: "/mcp", body: tool("get_order", "")}, "get_order"},
		{call{path: "/mcp", body: tool("whatever", "")}, ""},
	} {
		test.call.key = fmt.Sprint(i)
		Equal(t, "in the handler", a.ask(s, test.call), "200 "+test.want)
		Equal(t, "observed", s.observed(t, 1)[0].Operation, test.want)
	}
	a.ask(s, call{unsigned: true})
	Equal(t, "of a refusal", s.observed(t, 1)[0].Operation, "complete_checkout")
}
