package ucpsig_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

// lineItemShapes has the text of one line item in each shape that is timed.
var lineItemShapes = []struct{ name, item string }{
	{"items", `{"id":"li_%d","item":{"id":"sku_%[1]d","title":"Green tea no. %[1]d","price":490},"quantity":2,` +
		`"totals":[{"type":"subtotal","amount":980}]}`},
	{"prose", `{"id":"li_%d","item":{"title":"Thé","description":"` +
		strings.Repeat(`A \"first flush\" from Darjeeling – light & floral.\n`, 8) + `"}}`},
	{"indented", "{\n      \"quantity\": 1,\n      \"id\": \"li_%d\",\n      \"item\": {\n        \"weight\": 0.125,\n" +
		"        \"options\": [[\"size\", 38], [\"gift\", true]],\n        \"id\": \"sku\"\n      }\n    }"},
}

func checkoutOfSize(item string, size int) []byte {
	const end = `],"totals":[{"type":"total","amount":980}]}`
	checkout := []byte(`{"id":"c1","status":"ready_for_complete","currency":"EUR","line_items":[`)
	for i := 0; i == 0 || len(checkout)+len(end) < size; i++ {
		checkout = fmt.Appendf(checkout, item+",", i)
	}
	return append(bytes.TrimSuffix(checkout, []byte(",")), end...)
}

// A timedCall is one interface that users call.
type timedCall struct {
	name            string
	signs, verifies int           // how many ECDSA operations it cannot do without
	prepare         func() func() // only the function that it returns is timed
	bare            func()        // any further work that belongs to the floor
}

// A market has both parties, and a checkout that every timed call carries.
type market struct {
	b        *testing.B
	checkout []byte
	shop     *signaturetest.Party
	plain    *signaturetest.Party // a platform without AP2
	withAP2  *signaturetest.Party
}

func newMarket(b *testing.B, checkout []byte) market {
	m := market{
		b:        b,
		checkout: checkout,
		shop:     signaturetest.NewParty(b, shopOrigin+profile.WellKnownPath),
		plain:    signaturetest.NewParty(b, agentOrigin+"/plain"),
		withAP2:  signaturetest.NewParty(b, agentOrigin+"/ap2"),
	}
	m.shop.SetDocument(string(ShopProfile(current, shopOrigin, Checkout, Mandates)))
	m.plain.SetDocument(string(AgentProfile(current, agentOrigin, Checkout, Order)))
	m.withAP2.SetDocument(string(AgentProfile(current, agentOrigin, Checkout, Mandates)))
	return m
}

// A sink is a ResponseWriter that costs nothing.
type sink struct {
	header http.Header
	status int
	size   int
}

func (s *sink) Header() http.Header    { return s.header }
func (s *sink) WriteHeader(status int) { s.status = status }

func (s *sink) Write(p []byte) (int, error) {
	s.size += len(p)
	return len(p), nil
}

// serving returns the call of a handler, which must answer with a status and at least so many bytes.
func (m market) serving(h http.Handler, r *http.Request, status, size int) func() {
	w := &sink{header: http.Header{}}
	return func() {
		h.ServeHTTP(w, r)
		if w.status != status || w.size < size {
			m.b.Fatalf("the answer had status %d and %d bytes", w.status, w.size)
		}
	}
}

// merchantCall times a request to a new shop, whose handler does nothing but write reply.
func (m market) merchantCall(from *signaturetest.Party, method, path, body string, reply []byte) func() func() {
	cfg := offlineShop(ShopProfile(current, shopOrigin, Checkout))
	if from == m.withAP2 {
		cfg = offlineShop(m.shop.Document)
		cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) { return m.checkout, nil }
		cfg.AP2.Trust = func(context.Context, string) bool { return true }
	}
	cfg.Keys = []*jwk.PrivateKey{m.shop.Key}
	cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 4 << 30})
	cfg.Profiles = signaturetest.Profiles(from)
	cfg.Observe = func(_ *http.Request, o ucpsig.Outcome) { NoError(m.b, o.Err) }
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(reply)
	})
	shop := Must(ucpsig.NewMerchant(cfg))
	door := shop.REST(api)
	if path == "/mcp" {
		door = shop.MCP(api)
	}
	return func() func() {
		return m.serving(door, from.NewRequest(method, shopOrigin+path, body), http.StatusOK, len(reply)/2) // signing may drop escapes
	}
}

func toolCall(name, arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + name + `","arguments":{"id":"c1"` + arguments + `}}}`
}

// toolResult has the checkout twice, as the official SDKs write it.
func toolResult(checkout []byte) []byte {
	text := Must(json.Marshal(string(checkout)))
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":%s}],"structuredContent":%s}}`, text, checkout)
}

// merchantCalls answers each completion with a checkout that stays open, so that it can be made
// again. The checkout travels one way: in the answer to a read, and in the request of a completion.
func (m market) merchantCalls() []timedCall {
	const read = "/ucp/checkout-sessions/c1"
	ctx := m.b.Context()
	signed := Must(ap2.SignCheckout(ctx, m.shop.Key, m.checkout))
	token := Must(ap2.IssueMandate(ctx, m.withAP2.Key, ap2.Consent{Checkout: signed, BusinessURL: m.shop.Profile}))
	mandate := `{"ap2":{"checkout_mandate":"` + token + `"}}`
	whole := string(m.checkout)
	brief := []byte(`{"id":"c1","status":"ready_for_complete"}`)
	get := toolCall("get_checkout", "")
	complete := func(checkout string) string { return toolCall("complete_checkout", `,"checkout":`+checkout) }
	return []timedCall{
		{name: "REST read", verifies: 1, prepare: m.merchantCall(m.plain, "GET", read, "", m.checkout)},
		{name: "MCP read", verifies: 1, prepare: m.merchantCall(m.plain, "POST", "/mcp", get, toolResult(m.checkout))},
		{name: "REST completion", signs: 1, verifies: 1, prepare: m.merchantCall(m.plain, "POST", pay, whole, brief)},
		{name: "MCP completion", signs: 1, verifies: 1, prepare: m.merchantCall(m.plain, "POST", "/mcp", complete(whole), toolResult(brief))},
		{name: "AP2 REST read", signs: 1, verifies: 1, prepare: m.merchantCall(m.withAP2, "GET", read, "", m.checkout)},
		{name: "AP2 MCP read", signs: 1, verifies: 1, prepare: m.merchantCall(m.withAP2, "POST", "/mcp", get, toolResult(m.checkout))},
		{name: "AP2 REST completion", signs: 2, verifies: 4, prepare: m.merchantCall(m.withAP2, "POST", pay, mandate, m.checkout)},
		{name: "AP2 MCP completion", signs: 2, verifies: 4, prepare: m.merchantCall(m.withAP2, "POST", "/mcp", complete(mandate), toolResult(m.checkout))},
	}
}

func (m market) platform(as *signaturetest.Party, answer []byte) *ucpsig.Platform {
	reply := RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		return &http.Response{
			StatusCode:    http.StatusOK,
			Header:        http.Header{"Content-Type": {"application/json"}},
			ContentLength: int64(len(answer)),
			Body:          io.NopCloser(bytes.NewReader(answer)),
			Request:       r,
		}, nil
	})
	return Must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL:    as.Profile,
		Profile:       as.Document,
		Keys:          []*jwk.PrivateKey{as.Key},
		Store:         idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Profiles:      signaturetest.Profiles(m.shop),
		WrapTransport: func(http.RoundTripper) http.RoundTripper { return reply },
	}))
}

// platformCall times the completion of a new checkout, which the answer carries.
func (m market) platformCall(as *signaturetest.Party, answer []byte) func() func() {
	client := Must(m.platform(as, answer).Discover(m.b.Context(), shopOrigin)).Client()
	return func() func() {
		url := shopOrigin + "/ucp/checkout-sessions/" + rand.Text() + "/complete"
		return func() { NoError(m.b, Must(client.Post(url, "application/json", strings.NewReader("{}"))).Body.Close()) }
	}
}

func (m market) otherCalls() []timedCall {
	ctx := m.b.Context()
	whole := string(m.checkout)
	accept := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	signing := m.plain.Signer.Transport(RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: r}, nil
	}))
	verifying := m.plain.Verifier(shopOrigin).Middleware(accept)
	owner := func(_ context.Context, c webhook.Claim) (string, error) { return c.Signer, nil }
	receiving := m.platform(m.plain, nil).Webhooks(owner, accept)

	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusAccepted)
	}))
	m.b.Cleanup(receiver.Close)
	sender := Must(webhook.NewSender(webhook.SenderConfig{Signer: m.shop.Signer, Network: loopback}))

	return []timedCall{
		{name: "signing client", signs: 1, prepare: func() func() {
			r := Must(http.NewRequest("POST", shopOrigin+pay, bytes.NewReader(m.checkout)))
			return func() { Must(signing.RoundTrip(r)) }
		}},
		{name: "verifier", verifies: 1, prepare: func() func() {
			return m.serving(verifying, m.plain.NewRequest("POST", shopOrigin+pay, whole), http.StatusAccepted, 0)
		}},
		{name: "platform", signs: 1, prepare: m.platformCall(m.plain, m.checkout)},
		{name: "AP2 platform", signs: 1, verifies: 1, prepare: m.platformCall(m.withAP2, Must(ap2.SignCheckout(ctx, m.shop.Key, m.checkout)))},
		{name: "webhook receiver", verifies: 1, prepare: func() func() {
			return m.serving(receiving, m.shop.NewRequest("POST", agentOrigin+"/orders", whole), http.StatusAccepted, 0)
		}},
		{
			name:  "webhook sender",
			signs: 1,
			prepare: func() func() {
				return func() { NoError(m.b, sender.Send(ctx, receiver.URL, webhook.NewEvent(m.checkout))) }
			},
			bare: func() {
				NoError(m.b, Must(receiver.Client().Post(receiver.URL, "application/json", bytes.NewReader(m.checkout))).Body.Close())
			},
		},
	}
}

// BenchmarkInterfaces reports each call's time in "floors". A floor is one SHA-256 and one
// json.Valid of the checkout, and the call's ECDSA operations. The two take turns, so that a
// busy machine slows both alike.
func BenchmarkInterfaces(b *testing.B) {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	for _, shape := range lineItemShapes {
		for _, size := range []int{200, 20_000, 400_000} {
			checkout := checkoutOfSize(shape.item, size)
			sum := sha256.Sum256(checkout)
			sig := Must(ecdsa.SignASN1(rand.Reader, key, sum[:]))
			floor := func(call timedCall) {
				sha256.Sum256(checkout)
				json.Valid(checkout)
				for range call.signs {
					Must(ecdsa.SignASN1(rand.Reader, key, sum[:]))
				}
				for range call.verifies {
					ecdsa.VerifyASN1(&key.PublicKey, sum[:], sig)
				}
				if call.bare != nil {
					call.bare()
				}
			}
			b.Run(fmt.Sprint(shape.name, "/", size), func(b *testing.B) {
				m := newMarket(b, checkout)
				for _, call := range append(m.merchantCalls(), m.otherCalls()...) {
					b.Run(call.name, func(b *testing.B) { timeAgainstFloor(b, call, floor) })
				}
			})
		}
	}
}

func timeAgainstFloor(b *testing.B, call timedCall, floor func(timedCall)) {
	var inCall, inFloor time.Duration
	for b.Loop() {
		run := call.prepare()
		began := time.Now()
		run()
		inCall += time.Since(began)
		began = time.Now()
		floor(call)
		inFloor += time.Since(began)
	}
	b.ReportMetric(float64(inCall)/float64(b.N), "ns/op")
	b.ReportMetric(float64(inCall)/float64(inFloor), "floors")
}
