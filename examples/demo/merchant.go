package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

const checkoutCapability = "dev.ucp.shopping.checkout"

const merchantProfile = `{"ucp": {"version": "2026-08-25", "payment_handlers": {},
  "services": {"dev.ucp.shopping": [{"version": "2026-08-25", "transport": "rest", "endpoint": "%s/ucp"}]},
  "capabilities": {
    "dev.ucp.shopping.checkout": [{"version": "2026-08-25", "schema": "https://ucp.dev/2026-08-25/schemas/shopping/checkout.json"}],
    "dev.ucp.common.payment.ap2_mandate": [{"version": "2026-08-25", "extends": "dev.ucp.shopping.checkout",
      "schema": "https://ucp.dev/2026-08-25/schemas/common/payment_ap2_mandate.json"}]}}}`

type checkout struct {
	UCP       json.RawMessage `json:"ucp"`
	ID        string          `json:"id"`
	OrderID   string          `json:"order_id"`
	Agent     string          `json:"agent"`
	Status    string          `json:"status"`
	Currency  string          `json:"currency"`
	LineItems json.RawMessage `json:"line_items"`
	Totals    [1]total        `json:"totals"`
}

type total struct {
	Type   string `json:"type"`
	Amount int    `json:"amount"`
}

type merchant struct {
	*ucpsig.Merchant
	origin string
	mux    *http.ServeMux

	mu         sync.Mutex
	checkouts  map[string]*checkout
	charges    int
	webhookURL string // of the last buyer's platform
}

// newMerchant returns a shop that takes the word of the platform at trusted that a buyer agreed.
func newMerchant(origin, trusted string, network profile.Network) (*merchant, error) {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return nil, err
	}
	m := &merchant{origin: origin, mux: http.NewServeMux(), checkouts: map[string]*checkout{}}
	m.Merchant, err = ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin: origin, Profile: fmt.Appendf(nil, merchantProfile, origin), Keys: []*jwk.PrivateKey{key},
		Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Network: network, SignAllResponses: true,
		AP2: ucpsig.AP2Config{Checkout: m.current, Trust: func(_ context.Context, platform string) bool { return platform == trusted }},
	})
	if err != nil {
		return nil, err
	}
	m.mux.Handle("GET /.well-known/ucp", m.ProfileHandler())
	m.mux.Handle("POST /ucp/checkout-sessions", m.REST(http.HandlerFunc(m.create)))
	m.mux.Handle("POST /ucp/checkout-sessions/{id}/complete", m.REST(http.HandlerFunc(m.complete)))
	return m, nil
}

func (m *merchant) current(_ context.Context, id string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return json.Marshal(m.checkouts[id])
}

func (m *merchant) create(w http.ResponseWriter, r *http.Request) {
	caller, _ := ucpsig.CallerFrom(r.Context())
	m.mu.Lock()
	defer m.mu.Unlock()
	n := len(m.checkouts) + 1
	c := &checkout{
		UCP: caller.UCP(checkoutCapability), ID: fmt.Sprint("checkout_", n), OrderID: fmt.Sprint("order_", n), Agent: caller.Identity.Profile,
		Status: "ready_for_complete", Currency: "USD", LineItems: json.RawMessage(lineItems), Totals: [1]total{{"total", 1200}},
	}
	m.checkouts[c.ID] = c
	reply(w, http.StatusCreated, c)
}

func (m *merchant) complete(w http.ResponseWriter, r *http.Request) {
	caller, _ := ucpsig.CallerFrom(r.Context())
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.checkouts[r.PathValue("id")]
	if c == nil || c.Agent != caller.Identity.Profile { // a signature says who is calling, not what is theirs
		http.NotFound(w, r)
		return
	}
	m.charges++
	c.Status, m.webhookURL = "completed", caller.Platform.WebhookURL()
	reply(w, http.StatusOK, c)
}

func (m *merchant) reprice(id string, amount int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkouts[id].Totals[0].Amount = amount
}

func reply(w http.ResponseWriter, status int, c *checkout) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(c)
}
