package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// A party is what both sides have: a key, a published profile and a verifier.
type party struct {
	origin, profile string
	mux             *http.ServeMux
	signer          *signature.Signer
	verifier        *signature.Verifier
}

func newParty(origin, document string, network profile.Network) (*party, error) {
	p := &party{origin: origin, profile: origin + profile.WellKnownPath, mux: http.NewServeMux()}
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return nil, err
	}
	if p.signer, err = signature.NewSigner(signature.SignerConfig{Key: key, Profile: p.profile}); err != nil {
		return nil, err
	}
	published, err := profile.NewHandler(profile.HandlerConfig{Document: []byte(document), Keys: []jwk.PublicKey{key.Public()}})
	if err != nil {
		return nil, err
	}
	p.mux.Handle("GET "+profile.WellKnownPath, published)
	resolver, err := profile.NewResolver(profile.ResolverConfig{Network: network})
	if err != nil {
		return nil, err
	}
	p.verifier, err = signature.NewVerifier(signature.VerifierConfig{Origins: []string{origin}, Profiles: resolver})
	return p, err
}

type merchant struct {
	*party
	sender     *webhook.Sender
	orders     atomic.Int64
	webhookURL atomic.Pointer[string] // of the last buyer's platform
}

func newMerchant(origin string, network profile.Network) (*merchant, error) {
	p, err := newParty(origin, `{"ucp":{"version":"2026-08-25"}}`, network)
	if err != nil {
		return nil, err
	}
	m := &merchant{party: p}
	if m.sender, err = webhook.NewSender(webhook.SenderConfig{Signer: p.signer, Network: network}); err != nil {
		return nil, err
	}
	once, err := idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})})
	if err != nil {
		return nil, err
	}
	responses, err := signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: p.signer})
	if err != nil {
		return nil, err
	}
	p.mux.Handle("POST /ucp/checkout-sessions", p.verifier.Middleware(responses.Middleware(once.Middleware(http.HandlerFunc(m.checkout)))))
	return m, nil
}

func (m *merchant) checkout(w http.ResponseWriter, r *http.Request) {
	id, _ := signature.IdentityFrom(r.Context())
	m.webhookURL.Store(new(id.Document.WebhookURL()))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(map[string]string{"order_id": fmt.Sprint("order_", m.orders.Add(1)), "agent": id.Profile})
}

type platform struct {
	*party
	owners sync.Map // order ID to the profile URL of its business
	events chan webhook.Event
}

func newPlatform(origin string, network profile.Network) (*platform, error) {
	const path = "/webhooks/ucp/orders"
	document := fmt.Sprintf(`{"ucp":{"version":"2026-08-25","capabilities":{"dev.ucp.shopping.order":[{"config":{"webhook_url":%q}}]}}}`, origin+path)
	base, err := newParty(origin, document, network)
	if err != nil {
		return nil, err
	}
	p := &platform{party: base, events: make(chan webhook.Event, 8)}
	receiver, err := webhook.NewReceiver(webhook.ReceiverConfig{Verifier: p.verifier, Owner: p.ownerOf})
	if err != nil {
		return nil, err
	}
	p.mux.Handle("POST "+path, receiver.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		event, _ := webhook.EventFrom(r.Context())
		p.events <- event
	})))
	return p, nil
}

func (p *platform) ownerOf(_ context.Context, c webhook.Claim) (string, error) {
	if owner, ok := p.owners.Load(c.OrderID); ok {
		return owner.(string), nil
	}
	return "", webhook.ErrUnknownOrder
}
