package ucpsig_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

// manyMembers returns n members of an object, each with its comma.
func manyMembers(prefix string, n int) string {
	var members strings.Builder
	for i := range n {
		fmt.Fprintf(&members, `"%s%06x":0,`, prefix, i)
	}
	return members.String()
}

// A costCase is a door, a large body for it, and the status that the body gets.
type costCase struct {
	name   string
	door   http.Handler
	url    string
	body   string
	status int
}

func costCases(t testing.TB) (*signaturetest.Party, []costCase) {
	sender := signaturetest.NewParty(t, "https://sender.example/.well-known/ucp")
	sender.SetDocument(string(AgentProfile(current, "https://sender.example", Checkout, Mandates)))
	accept := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	cfg := offlineShop(ShopProfile(current, shopOrigin, Checkout))
	cfg.Profiles = signaturetest.Profiles(sender)
	plain := Must(ucpsig.NewMerchant(cfg))
	cfg = offlineShop(ShopProfile(current, shopOrigin, Checkout, Mandates))
	cfg.Profiles = signaturetest.Profiles(sender)
	withAP2 := Must(ucpsig.NewMerchant(cfg))
	webhooks := Must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		ProfileURL: agentOrigin + "/ucp",
		Profile:    AgentProfile(current, agentOrigin, Order),
		Keys:       []*jwk.PrivateKey{newKey()},
		Profiles:   signaturetest.Profiles(sender),
	})).Webhooks(func(_ context.Context, c webhook.Claim) (string, error) { return c.Signer, nil }, accept)

	members := manyMembers("", 370_000)
	escaped := manyMembers(`\u0069`, 230_000)
	long := strings.Repeat("<", 4_000_000)
	paying := strings.Replace(tool("complete_checkout", `"ucp-agent":{}`), `"name"`, `"_meta":{},"checkout":0,"name"`, 1)
	in := func(place, members string) string { return strings.Replace(paying, place, members+place, 1) }
	const mcpURL = shopOrigin + "/mcp"
	return sender, []costCase{
		{"REST", plain.REST(accept), shopOrigin + pay, "{" + members + `"a":0}`, 202},
		{"REST with AP2", withAP2.REST(accept), shopOrigin + pay, `{"ap2":{` + members + `"a":0}}`, 200},
		{"MCP", plain.MCP(accept), mcpURL, in(`"meta"`, members), 202},
		{"MCP with AP2", withAP2.MCP(accept), mcpURL, in(`"ucp-agent"`, members), 200},
		{"MCP with escaped names", withAP2.MCP(accept), mcpURL, in(`"meta"`, escaped), 200},
		{"MCP with a long mandate", withAP2.MCP(accept), mcpURL, in(`"meta"`, `"ap2":{"checkout_mandate":"`+long+`"},`), 200},
		{"MCP refusing a long name", plain.MCP(accept), mcpURL, in(`"jsonrpc"`, `"`+long+`":0,`), 400},
		{"MCP refusing a long id", withAP2.MCP(accept), mcpURL, strings.Replace(paying, `"id":1`, `"id":"`+long+`"`, 1), 400},
		{"MCP refusing its envelope", withAP2.MCP(accept), mcpURL, in(`"jsonrpc"`, members), 400},
		{"MCP refusing its params", withAP2.MCP(accept), mcpURL, in(`"name"`, members), 400},
		{"MCP refusing bad JSON", withAP2.MCP(accept), mcpURL, in(`"jsonrpc"`, members) + "}", 400},
		{"webhook", webhooks, agentOrigin + "/orders", "{" + members + `"id":"o1"}`, 202},
		{"webhook refusing", webhooks, agentOrigin + "/orders", `{"order":{` + members + `"a":0}}`, 400},
	}
}

// serve returns how long the door took over a new request, and what it allocated.
func (c costCase) serve(t testing.TB, sender *signaturetest.Party) (time.Duration, float64) {
	r := sender.NewRequest("POST", c.url, c.body)
	w := httptest.NewRecorder()
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := time.Now()
	c.door.ServeHTTP(w, r)
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	Equal(t, c.name, w.Code, c.status)
	return took, float64(after.TotalAlloc-before.TotalAlloc) / float64(len(c.body))
}

func TestALargeBodyAllocatesLittleOnEveryDoor(t *testing.T) {
	SkipUnderRace(t, "io.ReadAll allocates each buffer twice")
	sender, cases := costCases(t)
	for _, c := range cases {
		if _, bodies := c.serve(t, sender); bodies > 6 {
			t.Errorf("%s allocated %.1f times the body's size", c.name, bodies)
		}
	}
}

// BenchmarkLargeBody reports each door's time as a multiple of SHA-256 plus json.Valid on
// the same body, and what it allocates as a multiple of the body's size.
func BenchmarkLargeBody(b *testing.B) {
	sender, cases := costCases(b)
	for _, c := range cases {
		b.Run(c.name, func(b *testing.B) {
			var door, floor time.Duration
			var bodies float64
			data := []byte(c.body)
			for b.Loop() {
				took, allocated := c.serve(b, sender)
				door += took
				bodies = max(bodies, allocated)
				began := time.Now()
				sha256.Sum256(data)
				json.Valid(data)
				floor += time.Since(began)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(door)/float64(floor), "floors")
			b.ReportMetric(bodies, "bodies")
		})
	}
}

func TestAContextThatOutlivesItsRequestHoldsNoBody(t *testing.T) {
	const size = 1 << 20
	sender := signaturetest.NewParty(t, agentOrigin+"/ucp")
	cfg := offlineShop(ShopProfile(current, shopOrigin, Checkout))
	cfg.Profiles = signaturetest.Profiles(sender)
	var contexts []context.Context
	door := Must(ucpsig.NewMerchant(cfg)).MCP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		contexts = append(contexts, r.Context())
		_, _ = io.WriteString(w, "{}")
	}))
	padded := func(body string) string {
		return strings.Replace(body, "{", `{"padding":"`+strings.Repeat("x", size)+`",`, 1)
	}

	before := liveHeap()
	for range 10 {
		sender.Do(door, "POST", shopOrigin+"/mcp", padded(method("ping").body))
		sender.Do(door, "POST", shopOrigin+"/mcp", padded(tool("complete_checkout", "")))
	}
	if grown := liveHeap() - before; grown > size {
		t.Errorf("%d contexts keep %d bytes", len(contexts), grown)
	}
	Equal(t, "contexts", len(contexts), 20)
}
