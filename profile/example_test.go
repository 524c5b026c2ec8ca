package profile_test

import (
	"context"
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
	pinned := profile.Static(map[string][]byte{
		"https://partner.example/.well-known/ucp": []byte(`{"ucp": {"version": "2026-08-25", "services": {}, "payment_handlers": {}}, "keys": []}`),
	})
	_, err := pinned.Profile(context.Background(), "https://other.example/.well-known/ucp", "")
	fmt.Println(err)
	// Output: this profile is not one that is accepted here
}
