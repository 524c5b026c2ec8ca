package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/cmd/ucpsig/starter/shop"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

const merchantProfile = `{"ucp": {"version": "2026-08-25", "payment_handlers": {},
  "services": {"dev.ucp.shopping": [{"version": "2026-08-25", "transport": "rest", "endpoint": "%s/ucp"}]},
  "capabilities": {
    "dev.ucp.shopping.checkout": [{"version": "2026-08-25",
      "schema": "https://ucp.dev/2026-08-25/schemas/shopping/checkout.json"}],
    "dev.ucp.common.payment.ap2_mandate": [{"version": "2026-08-25", "extends": "dev.ucp.shopping.checkout",
      "schema": "https://ucp.dev/2026-08-25/schemas/common/payment_ap2_mandate.json"}]}}}`

const shutdownGrace = 10 * time.Second

// A merchant is the shop that "ucpsig init" writes, with AP2 and a catalog search added.
type merchant struct {
	*ucpsig.Merchant
	shop.Shop
	mux *http.ServeMux
	dir string // of its SQLite file

	stopDelivery  context.CancelFunc
	deliveryEnded chan error

	charges atomic.Int64
}

// newMerchant returns a shop that takes the word of the platform at trusted that a buyer agreed.
func newMerchant(ctx context.Context, origin, trusted string, network profile.Network) (*merchant, error) {
	dir, err := os.MkdirTemp("", "ucpsig-demo")
	if err != nil {
		return nil, err
	}
	m := &merchant{mux: http.NewServeMux(), dir: dir}
	m.Shop = shop.Shop{Origin: origin, Charge: m.charge}
	if err := m.open(ctx, trusted, network); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	m.mux.Handle("GET /.well-known/ucp", m.ProfileHandler())
	m.mux.Handle("POST /ucp/catalog/search", m.REST(http.HandlerFunc(search)))
	m.mux.Handle("/ucp/", m.REST(m.API()))

	ctx, m.stopDelivery = context.WithCancel(ctx)
	m.deliveryEnded = make(chan error, 1)
	go func() { m.deliveryEnded <- m.Outbox.Run(ctx) }()
	return m, nil
}

func (m *merchant) open(ctx context.Context, trusted string, network profile.Network) error {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return err
	}
	m.DB, err = sql.Open("sqlite", filepath.Join(m.dir, "shop.db")+"?_txlock=immediate&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	if _, err := m.DB.ExecContext(ctx, shop.Schema); err != nil {
		return err
	}
	m.Store, err = sqlstore.New(ctx, sqlstore.Config{DB: m.DB, Dialect: sqlstore.SQLite})
	if err != nil {
		return err
	}
	m.Merchant, err = ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:           m.Origin,
		Profile:          fmt.Appendf(nil, merchantProfile, m.Origin),
		Keys:             []*jwk.PrivateKey{key},
		Store:            m.Store,
		Owner:            m.Owner,
		Network:          network,
		Policies:         map[string]ucpsig.Policy{"search_catalog": {AllowAnonymous: true}},
		AllowSecondRun:   true, // safe because every change commits with its answer
		SignAllResponses: true,
		AP2: ucpsig.AP2Config{
			Checkout: m.checkout,
			Trust:    func(_ context.Context, platform string) bool { return platform == trusted },
		},
	})
	if err != nil {
		return err
	}
	m.Outbox, err = outbox.New(ctx, outbox.Config{DB: m.DB, Sender: m.Sender()})
	return err
}

func (m *merchant) checkout(ctx context.Context, id string) ([]byte, error) {
	return m.Document(ctx, "checkout", id)
}

func (m *merchant) charge(context.Context, string, int64, json.RawMessage) error {
	m.charges.Add(1)
	return nil
}

func search(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write([]byte(`{"products":[{"id":"item_1"}]}`))
}

// close is for when the HTTP server has stopped.
func (m *merchant) close() error {
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	unstored := m.Shutdown(grace)
	m.stopDelivery()
	deliveryErr := <-m.deliveryEnded
	closeErr := m.DB.Close()
	return errors.Join(unstored, deliveryErr, closeErr, os.RemoveAll(m.dir))
}
