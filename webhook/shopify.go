package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

var shopify = dialect{
	header: "X-Shopify-Hmac-SHA256",
	form:   "32 bytes in padded base64",
	decode: base64.StdEncoding.Strict().DecodeString,
}

// ShopifyReceiverConfig configures a [ShopifyReceiver]. Secrets is required.
type ShopifyReceiverConfig struct {
	// Secrets holds your app's client secret. When you rotate it, give the old one as
	// well, since Shopify can go on using that for an hour.
	Secrets []string

	// Store remembers deliveries for 48 hours, so that duplicates are dropped. By default
	// they are remembered in memory, which replicas do not share.
	Store idempotency.Store

	Logger *slog.Logger // is told of refusals, and of failures of Store
}

// A ShopifyReceiver accepts the order webhooks that Shopify signs with an HMAC. It is
// safe for concurrent use.
//
// The HMAC covers only the body. It does not show which shop the order is from, when the
// delivery was made, or that any header is true. Whoever has captured a delivery can send
// it again under a new X-Shopify-Webhook-Id, so compare each order with your own records.
// Nor does it prove anything to a third party, because you know the secret too.
type ShopifyReceiver struct {
	gate       *hmacGate
	duplicates *dedup
}

// NewShopifyReceiver returns a ShopifyReceiver, or an error that says what is wrong with cfg.
func NewShopifyReceiver(cfg ShopifyReceiverConfig) (*ShopifyReceiver, error) {
	gate, err := newHMACGate(shopify, cfg.Secrets, cfg.Logger)
	if err != nil {
		return nil, err
	}
	return &ShopifyReceiver{gate: gate, duplicates: newDedup(cfg.Store, cfg.Logger)}, nil
}

// Middleware runs next for each new delivery whose HMAC matches. next can read the
// request's body, or get it from [EventFrom] with the IDs that the body names. If next
// writes nothing, the answer is 202. A body may have 4 MiB.
//
// A duplicate has the same X-Shopify-Webhook-Id and the same body as a delivery that next
// answered with 2xx. It gets 202 and next does not run, or 503 while the first is still
// being handled. A delivery without that header is never a duplicate, since an order can
// return to an earlier state.
func (s *ShopifyReceiver) Middleware(next http.Handler) http.Handler {
	return s.gate.middleware(func(w http.ResponseWriter, r *http.Request, body []byte) *signature.Error {
		claim, eventID, _ := readOrder(body) // Shopify's other topics name no order
		event := Event{ID: eventID, OrderID: claim.OrderID, Body: bytes.Clone(body)}
		ctx := context.WithValue(r.Context(), ctxkey.Event, event)
		return s.duplicates.serve(w, r.WithContext(ctx), next, shopifyDuplicateKey(r, body), "shopify")
	})
}

// shopifyDuplicateKey returns what a duplicate has in common with this delivery, or "" if the
// delivery has no ID. The body is part of it, so that a forged ID cannot suppress another event.
func shopifyDuplicateKey(r *http.Request, body []byte) string {
	id := r.Header.Get("X-Shopify-Webhook-Id")
	if id == "" || once.IsUnset(id) {
		return ""
	}
	sum := sha256.Sum256(body)
	return once.Hash("shopify", id, string(sum[:]))
}
