package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/cmd/ucpsig/starter/shop"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

const merchantProfile = `{"ucp": {"version": "2026-08-25", "payment_handlers": {},
  "services": {"dev.ucp.shopping": [{"version": "2026-08-25", "transport": "rest", "endpoint": "%s/ucp"}]},
  "capabilities": {
    "dev.ucp.shopping.checkout": [{"version": "2026-08-25",
      "schema": "https://ucp.dev/2026-08-25/schemas/shopping/checkout.json"}],
    "dev.ucp.common.payment.ap2_mandate": [{"version": "2026-08-25", "extends": "dev.ucp.shopping.checkout",
      "schema": "https://ucp.dev/2026-08-25/schemas/common/payment_ap2_mandate.json"}]}}}`

// A merchant is the shop that "ucpsig init" writes, with AP2 and a catalog search added.
type merchant struct {
	*ucpsig.Merchant
	shop.Shop
	charges atomic.Int64
}

// newMerchant serves a shop that takes the word of the platform at trusted that a buyer agreed.
func newMerchant(ctx context.Context, h *host, file, trusted string) *merchant {
	db := must(sql.Open("sqlite", file+"?_txlock=immediate&_pragma=busy_timeout(5000)"))
	must(db.ExecContext(ctx, shop.Schema))
	store := must(sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.SQLite}))
	m := new(merchant)
	m.Shop = shop.Shop{Origin: h.URL, DB: db, Store: store, Charge: m.charge}
	m.Merchant = must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:           h.URL,
		Profile:          fmt.Appendf(nil, merchantProfile, h.URL),
		Keys:             []*jwk.PrivateKey{must(jwk.Generate(jwk.ES256))},
		Store:            store,
		Owner:            m.Owner,
		Network:          h.network,
		Policies:         map[string]ucpsig.Policy{"search_catalog": {AllowAnonymous: true}},
		AllowSecondRun:   true, // safe because every change commits with its answer
		SignAllResponses: true,
		AP2: ucpsig.AP2Config{
			Checkout: func(ctx context.Context, id string) ([]byte, error) { return m.Document(ctx, "checkout", id) },
			Trust:    func(_ context.Context, platform string) bool { return platform == trusted },
		},
	}))
	m.Outbox = must(outbox.New(ctx, outbox.Config{DB: db, Sender: m.Sender()}))
	h.Handle("GET /.well-known/ucp", m.ProfileHandler())
	h.Handle("POST /ucp/catalog/search", m.REST(http.HandlerFunc(search)))
	h.Handle("/ucp/", m.REST(m.API()))
	return m
}

func (m *merchant) charge(context.Context, string, int64, json.RawMessage) error {
	m.charges.Add(1)
	return nil
}

func search(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write([]byte(`{"products":[{"id":"item_1"}]}`))
}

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
	profileURL string
	webhookURL string
	careless   *http.Client // it signs as the platform, but remembers no payment
	owners     sync.Map     // checkout ID to the profile URL of its business
	events     chan webhook.Event
}

func newPlatform(h *host) *platform {
	key := must(jwk.Generate(jwk.ES256))
	p := &platform{
		profileURL: h.URL + profile.WellKnownPath,
		webhookURL: h.URL + "/webhooks/ucp/orders",
		events:     make(chan webhook.Event, 8),
	}
	p.Platform = must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL: p.profileURL,
		Profile:    fmt.Appendf(nil, platformProfile, p.webhookURL),
		Keys:       []*jwk.PrivateKey{key},
		Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}), // a real one must outlast a restart
		Network:    h.network,
	}))
	signer := must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: p.profileURL}))
	p.careless = &http.Client{Transport: signer.Transport(h.Client().Transport)}
	h.Handle("GET /.well-known/ucp", p.ProfileHandler())
	h.Handle("POST /webhooks/ucp/orders", p.Webhooks(p.ownerOf, http.HandlerFunc(p.record)))
	return p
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
