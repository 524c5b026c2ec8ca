package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig"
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

// A merchant keeps its checkouts, its answers and its events in one SQLite file.
type merchant struct {
	*ucpsig.Merchant
	origin string
	mux    *http.ServeMux

	dir   string
	db    *sql.DB
	store *sqlstore.Store
	box   *outbox.Outbox

	stopDelivery  context.CancelFunc
	deliveryEnded chan error

	lastNumber atomic.Int64
	charges    atomic.Int64
}

// newMerchant returns a shop that takes the word of the platform at trusted that a buyer agreed.
func newMerchant(ctx context.Context, origin, trusted string, network profile.Network) (*merchant, error) {
	dir, err := os.MkdirTemp("", "ucpsig-demo")
	if err != nil {
		return nil, err
	}
	m := &merchant{origin: origin, mux: http.NewServeMux(), dir: dir}
	if err := m.open(ctx, trusted, network); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	m.mux.Handle("GET /.well-known/ucp", m.ProfileHandler())
	m.mux.Handle("POST /ucp/catalog/search", m.REST(http.HandlerFunc(search)))
	m.mux.Handle("POST /ucp/checkout-sessions", m.REST(http.HandlerFunc(m.create)))
	m.mux.Handle("GET /ucp/checkout-sessions/{id}", m.REST(http.HandlerFunc(m.get)))
	m.mux.Handle("POST /ucp/checkout-sessions/{id}/complete", m.REST(http.HandlerFunc(m.complete)))

	ctx, m.stopDelivery = context.WithCancel(ctx)
	m.deliveryEnded = make(chan error, 1)
	go func() { m.deliveryEnded <- m.box.Run(ctx) }()
	return m, nil
}

func (m *merchant) open(ctx context.Context, trusted string, network profile.Network) error {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return err
	}
	m.db, err = sql.Open("sqlite", filepath.Join(m.dir, "shop.db")+"?_txlock=immediate&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	if _, err := m.db.ExecContext(ctx, createCheckouts); err != nil {
		return err
	}
	m.store, err = sqlstore.New(ctx, sqlstore.Config{DB: m.db, Dialect: sqlstore.SQLite})
	if err != nil {
		return err
	}
	m.Merchant, err = ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:           m.origin,
		Profile:          fmt.Appendf(nil, merchantProfile, m.origin),
		Keys:             []*jwk.PrivateKey{key},
		Store:            m.store,
		Network:          network,
		Policies:         map[string]ucpsig.Policy{"search_catalog": {AllowAnonymous: true}},
		AllowSecondRun:   true, // safe because placeOrder calls SaveAnswer
		SignAllResponses: true,
		AP2: ucpsig.AP2Config{
			Checkout: m.document,
			Trust:    func(_ context.Context, platform string) bool { return platform == trusted },
		},
	})
	if err != nil {
		return err
	}
	m.box, err = outbox.New(ctx, outbox.Config{DB: m.db, Sender: m.Sender()})
	return err
}

// close is for when the HTTP server has stopped.
func (m *merchant) close() error {
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	unstored := m.Shutdown(grace)
	m.stopDelivery()
	deliveryErr := <-m.deliveryEnded
	closeErr := m.db.Close()
	return errors.Join(unstored, deliveryErr, closeErr, os.RemoveAll(m.dir))
}
