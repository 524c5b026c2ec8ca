package ap2_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// This example plays both parts, without HTTP.
func Example() {
	ctx := context.Background()
	const shopURL = "https://shop.example/.well-known/ucp"
	shopKey, shopProfile := newKeyAndProfile()
	agentKey, agentProfile := newKeyAndProfile()
	checkout := []byte(`{"id":"chk_1","currency":"EUR","line_items":[{"id":"teapot"}],"totals":[{"amount":4900}]}`)

	// The business signs the checkout.
	signed, err := ap2.SignCheckout(ctx, shopKey, checkout)
	if err != nil {
		log.Fatal(err)
	}

	// The platform verifies it, asks the buyer, and issues a mandate.
	if err := ap2.VerifyCheckout(signed, shopProfile); err != nil {
		log.Fatal(err)
	}
	mandate, err := ap2.IssueMandate(ctx, agentKey, ap2.Consent{Checkout: signed, BusinessURL: shopURL})
	if err != nil {
		log.Fatal(err)
	}

	// The business checks the mandate against what it is about to charge for.
	purchase := ap2.Purchase{
		Checkout:        checkout,
		BusinessURL:     shopURL,
		Business:        shopProfile,
		Platform:        agentProfile,
		PlatformTrusted: true,
	}
	_, err = ap2.VerifyMandate(mandate, purchase)
	fmt.Println("as agreed:", err)

	purchase.Checkout = bytes.Replace(checkout, []byte("4900"), []byte("5900"), 1)
	_, err = ap2.VerifyMandate(mandate, purchase)
	if refusal, ok := errors.AsType[*signature.Error](err); ok {
		fmt.Println("at a higher price:", refusal.Code)
	}
	// Output:
	// as agreed: <nil>
	// at a higher price: mandate_scope_mismatch
}

func newKeyAndProfile() (*jwk.PrivateKey, *profile.Document) {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		log.Fatal(err)
	}
	published, err := profile.NewHandler(profile.HandlerConfig{
		Document: []byte(`{"ucp":{"version":"2026-08-25","services":{},"payment_handlers":{}}}`),
		Keys:     []jwk.PublicKey{key.Public()},
	})
	if err != nil {
		log.Fatal(err)
	}
	return key, published.Document()
}
