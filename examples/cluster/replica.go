package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

const profileJSON = `{"ucp":{"version":"2026-08-25","payment_handlers":{},
	"services":{"dev.ucp.shopping":[{"version":"2026-08-25","transport":"rest","endpoint":%q}]},
	"capabilities":{
		"dev.ucp.shopping.checkout":[{"version":"2026-08-25",
			"schema":"https://ucp.dev/2026-08-25/schemas/shopping/checkout.json"}],
		"dev.ucp.shopping.order":[{"version":"2026-08-25",
			"schema":"https://ucp.dev/2026-08-25/schemas/shopping/order.json"}]}}}`

func runReplica(ctx context.Context, s settings) error {
	metrics, err := newMetrics()
	if err != nil {
		return err
	}
	store, err := openStore(ctx, s.database)
	if err != nil {
		return err
	}
	shop, err := newShop(s, store, metrics)
	if err != nil {
		return err
	}
	db, err := openPool(s.database)
	if err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}
	box, err := outbox.New(ctx, outbox.Config{DB: db, Sender: shop.Sender(), Logger: slog.Default()})
	if err != nil {
		return err
	}
	if err := metrics.watch(box); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET "+profile.WellKnownPath, shop.ProfileHandler())
	mux.Handle("POST /ucp/checkout-sessions/{id}/complete", shop.REST(&orders{db: db, store: store, box: box}))
	mux.Handle("GET /metrics", metrics)

	// When the server or the outbox ends, so does the other.
	ctx, stop := context.WithCancel(ctx)
	delivered := make(chan error, 1)
	go func() {
		defer stop()
		delivered <- box.Run(ctx)
	}()
	serveErr := serve(ctx, s.listen, mux)
	stop()

	// If the database was away, some outcomes are only in memory yet.
	grace, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	unstored := shop.Shutdown(grace)
	return errors.Join(serveErr, unstored, <-delivered)
}

// openStore uses a pool of its own, so that busy handlers cannot starve the renewal of leases.
func openStore(ctx context.Context, url string) (*sqlstore.Store, error) {
	db, err := openPool(url)
	if err != nil {
		return nil, err
	}
	return sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.PostgreSQL})
}

func newShop(s settings, store *sqlstore.Store, metrics *metrics) (*ucpsig.Merchant, error) {
	pem, err := os.ReadFile(s.keyFile)
	if err != nil {
		return nil, err
	}
	key, err := jwk.ParsePrivate(pem)
	if err != nil {
		return nil, err
	}
	return ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:  s.origin,
		Profile: fmt.Appendf(nil, profileJSON, s.origin+"/ucp"),
		Keys:    []*jwk.PrivateKey{key},
		Store:   store,
		Lease:   s.lease,
		Network: profile.Network{AllowLoopback: s.allowLoopback},

		AllowSecondRun: true, // safe because orders.go calls SaveAnswer
		BindResponses:  true, // leave this out if your agents reject signatures that cover the request

		Observe:  metrics.request,
		Webhooks: webhook.SenderConfig{Observe: metrics.attempt},
		Logger:   slog.Default(),
	})
}

func openPool(url string) (*sql.DB, error) {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return db, nil
}
