package ucpsig_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// "ucpsig init" writes fuller profiles than these.
const (
	merchantProfile = `{"ucp": {"version": "2026-08-25", "payment_handlers": {}, "services": {
		"dev.ucp.shopping": [{"version": "2026-08-25", "transport": "rest", "endpoint": "%s/ucp"}]}}}`
	platformProfile = `{"ucp": {"version": "2026-08-25", "payment_handlers": {}, "services": {}}}`
)

// A platform is asked twice to complete a checkout, and the merchant charges once. The second
// time, the platform knows that it has paid, and only reads the checkout.
func Example() {
	onThisMachine := profile.Network{AllowLoopback: true}

	// The merchant serves its profile, and protects its API.
	shopMux := http.NewServeMux()
	shopServer := httptest.NewServer(shopMux)
	defer shopServer.Close()
	shop := must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:  shopServer.URL,
		Profile: fmt.Appendf(nil, merchantProfile, shopServer.URL),
		Keys:    []*jwk.PrivateKey{must(jwk.Generate(jwk.ES256))},
		Store:   idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Network: onThisMachine,
	}))
	shopMux.Handle("GET /.well-known/ucp", shop.ProfileHandler())
	shopMux.Handle("/ucp/", shop.REST(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := ucpsig.CallerFrom(r.Context())
		fmt.Println("the shop runs", caller.Operation)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"id":"c1","status":"completed"}`)
	})))

	// The platform serves its profile too, since that is where the merchant finds its key.
	agentMux := http.NewServeMux()
	agentServer := httptest.NewServer(agentMux)
	defer agentServer.Close()
	agent := must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		ProfileURL: agentServer.URL + "/.well-known/ucp",
		Profile:    []byte(platformProfile),
		Keys:       []*jwk.PrivateKey{must(jwk.Generate(jwk.ES256))},
		Network:    onThisMachine,
	}))
	agentMux.Handle("GET /.well-known/ucp", agent.ProfileHandler())

	ctx := signature.WithIdempotencyKey(context.Background(), "a key that is saved with the purchase")
	business := must(agent.Discover(ctx, shopServer.URL))
	for range 2 {
		url := business.Endpoint() + "/checkout-sessions/c1/complete"
		request := must(http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("{}")))
		resp := must(business.RequireSignature().Client().Do(request))
		fmt.Println("the agent gets", string(must(io.ReadAll(resp.Body))))
		_ = resp.Body.Close()
	}
	// Output:
	// the shop runs complete_checkout
	// the agent gets {"id":"c1","status":"completed"}
	// the shop runs get_checkout
	// the agent gets {"id":"c1","status":"completed"}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
