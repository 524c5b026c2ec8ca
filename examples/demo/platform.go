package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

const platformProfile = `{"ucp": {"version": "2026-08-25", "services": {}, "payment_handlers": {}, "capabilities": {
  "dev.ucp.shopping.checkout": [{"version": "2026-08-25",
    "spec": "https://ucp.dev/2026-08-25/specification/shopping/checkout",
    "schema": "https://ucp.dev/2026-08-25/schemas/shopping/checkout.json"}],
  "dev.ucp.common.payment.ap2_mandate": [{"version": "2026-08-25",
    "spec": "https://ucp.dev/2026-08-25/specification/ap2-mandates",
    "schema": "https://ucp.dev/2026-08-25/schemas/common/payment_ap2_mandate.json"}],
  "dev.ucp.shopping.order": [{"version": "2026-08-25",
    "spec": "https://ucp.dev/2026-08-25/specification/shopping/order",
    "schema": "https://ucp.dev/2026-08-25/schemas/shopping/order.json",
    "config": {"webhook_url": %q}}]}}}`

type platform struct {
	*ucpsig.Platform
	careless   *http.Client // it signs as the platform, but remembers no payment
	webhookURL string
	mux        *http.ServeMux
	owners     sync.Map // checkout ID to the profile URL of its business
	events     chan webhook.Event
}

func newPlatform(origin string, network profile.Network) (*platform, error) {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return nil, err
	}
	p := &platform{
		webhookURL: origin + "/webhooks/ucp/orders",
		mux:        http.NewServeMux(),
		events:     make(chan webhook.Event, 8),
	}
	p.Platform, err = ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL: origin + profile.WellKnownPath,
		Profile:    fmt.Appendf(nil, platformProfile, p.webhookURL),
		Keys:       []*jwk.PrivateKey{key},
		Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}), // a real one must outlast a restart
		Network:    network,
	})
	if err != nil {
		return nil, err
	}
	signer, err := signature.NewSigner(signature.SignerConfig{Key: key, Profile: origin + profile.WellKnownPath})
	if err != nil {
		return nil, err
	}
	transport, err := network.Transport()
	if err != nil {
		return nil, err
	}
	p.careless = &http.Client{Transport: signer.Transport(transport)}
	p.mux.Handle("GET /.well-known/ucp", p.ProfileHandler())
	p.mux.Handle("POST /webhooks/ucp/orders", p.Webhooks(p.ownerOf, http.HandlerFunc(p.record)))
	return p, nil
}

// ownerOf goes by the checkout, because an event can arrive before the answer that names its order.
func (p *platform) ownerOf(_ context.Context, c webhook.Claim) (string, error) {
	if owner, ok := p.owners.Load(c.CheckoutID); ok {
		return owner.(string), nil
	}
	return "", webhook.ErrUnknownOrder
}

func (p *platform) record(_ http.ResponseWriter, r *http.Request) {
	event, _ := webhook.EventFrom(r.Context())
	p.events <- event
}
