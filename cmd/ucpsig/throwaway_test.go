package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

// In these profiles, %[1]s is the origin.
const (
	innProfile = `{"ucp":{"version":"2026-08-25","payment_handlers":{},
		"services":{"dev.ucp.lodging":[{"version":"2026-08-25","transport":"rest","endpoint":"%[1]s/ucp"}]},
		"capabilities":{"dev.ucp.lodging.booking":[{"version":"2026-08-25","schema":"https://ucp.dev/booking.json"}]}}}`
	firstProfile = `{"ucp":{"version":"2026-01-11",
		"services":{"dev.ucp.shopping":{"version":"2026-01-11","spec":"https://ucp.dev/spec",
			"rest":{"schema":"https://ucp.dev/rest.json","endpoint":"%[1]s/ucp"}}},
		"capabilities":[{"name":"dev.ucp.shopping.checkout","version":"2026-01-11",
			"spec":"https://ucp.dev/spec","schema":"https://ucp.dev/checkout.json"}]}}`
)

// localShop answers with what it negotiated, and whether the caller's profile is valid.
func localShop(t *testing.T, document string) string {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	cfg := ucpsig.MerchantConfig{
		Origin:  server.URL,
		Profile: fmt.Appendf(nil, document, server.URL),
		Keys:    []*jwk.PrivateKey{Must(jwk.Generate(jwk.ES256))},
		Store:   idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Network: profile.Network{AllowLoopback: true},
		Owner:   func(context.Context, ucpsig.Resource) (string, error) { return ucpsig.Anyone, nil },
	}
	if strings.Contains(document, Mandates) {
		cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) { return nil, nil }
	}
	shop := Must(ucpsig.NewMerchant(cfg))
	mux.Handle(profile.WellKnownPath, shop.ProfileHandler())
	mux.Handle("/ucp/", shop.REST(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := ucpsig.CallerFrom(r.Context())
		_, _ = fmt.Fprint(w, caller.Capabilities, " ", profile.Validate(caller.Platform.Raw(), profile.Platform))
	})))
	return server.URL
}

func TestThrowawayFitsTheShop(t *testing.T) {
	withAP2 := string(ShopProfile("2026-08-25", "%[1]s", Checkout, Mandates))
	april := string(ShopProfile("2026-04-08", "%[1]s", Checkout, Discount))
	for document, want := range map[string]string{
		withAP2:      "map[dev.ucp.shopping.checkout:2026-08-25]",
		april:        "map[dev.ucp.shopping.checkout:2026-04-08 dev.ucp.shopping.discount:2026-04-08]",
		firstProfile: "map[dev.ucp.shopping.checkout:2026-01-11]",
		innProfile:   "map[dev.ucp.lodging.booking:2026-08-25]",
	} {
		url := localShop(t, document) + "/ucp/things"
		Equal(t, "first call", tool(t, "", "send", "--throwaway", "-d", "{}", url).ok(t), want+" <nil>")
		Equal(t, "second call", tool(t, "", "send", "--throwaway", "--web-bot-auth", url).ok(t), want+" <nil>")
	}
}

func TestThrowawaySaysWhyItCannotCall(t *testing.T) {
	shop := localShop(t, innProfile)
	tool(t, "", "send", "--throwaway", "https://shop.example/ucp").fails(t, 2, "no other host can reach")
	tool(t, "", "send", "--throwaway", "--key", "a.pem", shop).fails(t, 2, "give no --key")
	tool(t, "", "send", "--throwaway", "http://"+FreeAddress()).fails(t, 1, "nothing was sent")

	unsigned := tool(t, "", "send", "--throwaway", "-d", "{}", "--verify-response", shop+profile.WellKnownPath, shop+"/ucp/a")
	unsigned.fails(t, 1, "the request may have run, but")
}
