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
	// The store has a pool of its own, so that busy handlers cannot starve the renewal of leases.
	store := must(sqlstore.New(ctx, sqlstore.Config{DB: openPool(s.database), Dialect: sqlstore.PostgreSQL}))
	db := openPool(s.database)
	must(db.ExecContext(ctx, schema))
	sales := &shop.Shop{Origin: s.origin, DB: db, Store: store, Charge: pretendToCharge}

	metrics := newMetrics()
	merchant := must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:  s.origin,
		Profile: fmt.Appendf(nil, profileJSON, s.origin+"/ucp"),
		Keys:    []*jwk.PrivateKey{must(jwk.ParsePrivate(must(os.ReadFile(s.keyFile))))},
		Store:   store,
		Owner:   sales.Owner,
		Lease:   s.lease,
		Network: profile.Network{AllowLoopback: s.allowLoopback},

		AllowSecondRun: true, // safe because every change commits with its answer
		BindResponses:  true, // leave this out if your agents reject signatures that cover the request

		Observe:  metrics.request,
		Webhooks: webhook.SenderConfig{Observe: metrics.attempt},
		Logger:   slog.Default(),
	}))
	sales.Outbox = must(outbox.New(ctx, outbox.Config{DB: db, Sender: merchant.Sender(), Logger: slog.Default()}))
	metrics.watch(sales.Outbox)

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

// pretendToCharge stands in for a payment processor.
func pretendToCharge(context.Context, string, int64, json.RawMessage) error { return nil }

func openPool(url string) *sql.DB {
	db := must(sql.Open("pgx", url))
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return db
}
