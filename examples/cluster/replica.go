package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

func runReplica(ctx context.Context, s settings) error {
	pem, err := os.ReadFile(s.keyFile)
	if err != nil {
		return err
	}
	key, err := jwk.ParsePrivate(pem)
	if err != nil {
		return err
	}
	signer, err := signature.NewSigner(signature.SignerConfig{Key: key, Profile: s.origin + profile.WellKnownPath})
	if err != nil {
		return err
	}
	published, err := profile.NewHandler(profile.HandlerConfig{Document: []byte(`{"ucp":{"version":"2026-08-25"}}`), Keys: []jwk.PublicKey{key.Public()}})
	if err != nil {
		return err
	}
	network := profile.Network{AllowLoopback: s.allowLoopback}
	protect, err := newProtection(ctx, s, network, signer)
	if err != nil {
		return err
	}
	sender, err := webhook.NewSender(webhook.SenderConfig{Signer: signer, Network: network})
	if err != nil {
		return err
	}
	db, err := pgxpool.New(ctx, s.database)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := migrate(ctx, db); err != nil {
		return err
	}
	queue, err := newQueue(db, sender)
	if err != nil {
		return err
	}
	working := context.WithoutCancel(ctx) // deliveries under way finish after a signal
	if err := queue.Start(working); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET "+profile.WellKnownPath, published)
	mux.Handle("POST /ucp/checkout-sessions/{id}/complete", protect(&orders{db, queue}))
	return errors.Join(serve(ctx, s.listen, mux), queue.Stop(working))
}

// newProtection returns middleware that verifies a request, runs it once across
// all replicas, and signs the response.
func newProtection(ctx context.Context, s settings, network profile.Network, signer *signature.Signer) (func(http.Handler) http.Handler, error) {
	resolver, err := profile.NewResolver(profile.ResolverConfig{Network: network, Logger: slog.Default()})
	if err != nil {
		return nil, err
	}
	verifier, err := signature.NewVerifier(signature.VerifierConfig{Origins: []string{s.origin}, Profiles: resolver, Logger: slog.Default()})
	if err != nil {
		return nil, err
	}
	responses, err := signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: signer, BindRequest: true, Verifier: verifier})
	if err != nil {
		return nil, err
	}
	// A pool of its own, so that busy handlers cannot starve the renewal of leases.
	db, err := sql.Open("pgx", s.database)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	store, err := sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.PostgreSQL})
	if err != nil {
		return nil, err
	}
	once, err := idempotency.New(idempotency.Config{Store: store, Lease: s.lease, Logger: slog.Default()})
	if err != nil {
		return nil, err
	}
	return func(h http.Handler) http.Handler {
		return verifier.Middleware(responses.Middleware(once.Middleware(h)))
	}, nil
}
