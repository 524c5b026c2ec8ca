package profile_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

// One party publishes its profile on a laptop, and another resolves it.
func Example() {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		log.Fatal(err)
	}
	published, err := profile.NewHandler(profile.HandlerConfig{
		Document: []byte(`{"ucp": {"version": "2026-08-25", "services": {}, "payment_handlers": {}}}`),
		Keys:     []jwk.PublicKey{key.Public()},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET "+profile.WellKnownPath, published)
	server := httptest.NewServer(mux)
	defer server.Close()

	resolver, err := profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}})
	if err != nil {
		panic(err)
	}
	doc, err := resolver.Profile(context.Background(), server.URL+profile.WellKnownPath, key.ID())
	if err != nil {
		panic(err)
	}
	found, err := doc.Keys().Find(key.ID())
	fmt.Println(doc.Version(), found.Algorithm(), err)
	// Output: 2026-08-25 ES256 <nil>
}

func ExampleStatic() {
	partner := []byte(`{"ucp": {"version": "2026-08-25", "services": {}, "payment_handlers": {}}, "keys": []}`)
	pinned := profile.Static(map[string][]byte{"https://partner.example/.well-known/ucp": partner})
	_, err := pinned.Profile(context.Background(), "https://other.example/.well-known/ucp", "")
	fmt.Println(err)
	// Output: this profile is not one that is accepted here
}

// A resolver that accepts only the partners that it lists.
func ExampleNewResolver() {
	partners := map[string]bool{"https://partner.example/.well-known/ucp": true}
	resolver, err := profile.NewResolver(profile.ResolverConfig{
		Trust: func(_ context.Context, url string) profile.Trust {
			if partners[url] {
				return profile.Approved
			}
			return profile.Refused
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	_, err = resolver.Profile(context.Background(), "https://other.example/.well-known/ucp", "")
	fmt.Println(errors.Is(err, profile.ErrNotTrusted))
	// Output: true
}

// The business offers checkout and orders, but the platform knows only checkout.
func ExampleNegotiate() {
	business, err := profile.Parse([]byte(`{"ucp": {"version": "2026-04-08", "capabilities": {
		"dev.ucp.shopping.checkout": [{"version": "2026-04-08"}],
		"dev.ucp.shopping.order": [{"version": "2026-04-08"}]}}}`))
	if err != nil {
		log.Fatal(err)
	}
	platform, err := profile.Parse([]byte(`{"ucp": {"version": "2026-04-08", "capabilities": {
		"dev.ucp.shopping.checkout": [{"version": "2026-04-08"}]}}}`))
	if err != nil {
		log.Fatal(err)
	}
	agreed, err := profile.Negotiate(context.Background(), business, platform, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(agreed.Version, agreed.Capabilities)
	// Output: 2026-04-08 map[dev.ucp.shopping.checkout:2026-04-08]
}
