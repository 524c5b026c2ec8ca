package webhook_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	const shop = "https://shop.example/.well-known/ucp"
	key := must(jwk.Generate(jwk.ES256))
	published := must(profile.NewHandler(profile.HandlerConfig{
		Document: []byte(`{"ucp":{"version":"2026-08-25"}}`), Keys: []jwk.PublicKey{key.Public()},
	}))

	// The platform. Leave Profiles unset, and it fetches them.
	mux := http.NewServeMux()
	platform := httptest.NewServer(mux)
	defer platform.Close()
	receiver := must(webhook.NewReceiver(webhook.ReceiverConfig{
		Verifier: must(signature.NewVerifier(signature.VerifierConfig{
			Origins: []string{platform.URL}, Profiles: profile.Static(map[string][]byte{shop: published.Document().Raw()}),
		})),
		Owner: func(_ context.Context, c webhook.Claim) (string, error) {
			if c.OrderID == "1001" {
				return shop, nil
			}
			return "", webhook.ErrUnknownOrder
		},
	}))
	mux.Handle("POST /orders", receiver.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		event, _ := webhook.EventFrom(r.Context())
		fmt.Println("recorded", event.ID, "for order", event.OrderID)
	})))

	// The merchant.
	sender := must(webhook.NewSender(webhook.SenderConfig{
		Signer:  must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: shop})),
		Network: profile.Network{AllowLoopback: true}, // only for this example
	}))
	event := webhook.NewEvent([]byte(`{"id":"1001","event_id":"evt_1"}`))
	fmt.Println(sender.Send(context.Background(), platform.URL+"/orders", event))
	fmt.Println(sender.Attempt(context.Background(), platform.URL+"/orders", webhook.NewEvent([]byte(`{"id":"1002"}`))))
	// Output:
	// recorded evt_1 for order 1001
	// <nil>
	// webhook refused with status 403: "{\"code\":\"order_not_owned\",\"content\":\"this order is not known to belong to the signer's profile\"}"
}
