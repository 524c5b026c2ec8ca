package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/cmd/ucpsig/starter/shop"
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

// The lock is there because replicas start together.
const schema = `SELECT pg_advisory_xact_lock(1); ` + shop.Schema

func runReplica(ctx context.Context, s settings) error {
	metrics, err := newMetrics()
	if err != nil {
		return err
	}
	store, err := openStore(ctx, s.database)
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
	sales := &shop.Shop{Origin: s.origin, DB: db, Store: store, Charge: pretendToCharge}
	merchant, err := newMerchant(s, sales, metrics)
	if err != nil {
		return err
	}
	sales.Outbox, err = outbox.New(ctx, outbox.Config{DB: db, Sender: merchant.Sender(), Logger: slog.Default()})
	if err != nil {
		return err
	}
	if err := metrics.watch(sales.Outbox); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET "+profile.WellKnownPath, merchant.ProfileHandler())
	mux.Handle("/ucp/", merchant.REST(sales.API()))
	mux.Handle("GET /metrics", metrics)

	// When the server or the outbox ends, so does the other.
	ctx, stop := context.WithCancel(ctx)
	delivered := make(chan error, 1)
	go func() {
		defer stop()
		delivered <- sales.Outbox.Run(ctx)
	}()
	serveErr := serve(ctx, s.listen, mux)
	stop()

	// If the database was away, some outcomes are only in memory yet.
	grace, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	unstored := merchant.Shutdown(grace)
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

// pretendToCharge stands in for a payment processor.
func pretendToCharge(context.Context, string, int64, json.RawMessage) error { return nil }

func newMerchant(s settings, sales *shop.Shop, metrics *metrics) (*ucpsig.Merchant, error) {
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
		Store:   sales.Store,
		Owner:   sales.Owner,
		Lease:   s.lease,
		Network: profile.Network{AllowLoopback: s.allowLoopback},

		AllowSecondRun: true, // safe because every change commits with its answer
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
