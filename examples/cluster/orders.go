package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// The constraint on scoped_key covers what the middleware cannot: a replica that
// dies after its commit, but before its response is stored.
const schema = `CREATE TABLE IF NOT EXISTS orders (
	id         TEXT PRIMARY KEY,
	scoped_key TEXT NOT NULL UNIQUE,
	platform   TEXT NOT NULL,
	document   BYTEA NOT NULL)`

// migrate takes a lock, since replicas start together.
func migrate(ctx context.Context, db *pgxpool.Pool) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(db), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(1); "+schema); err != nil {
			return err
		}
		_, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		return err
	})
}

// orders completes checkouts. A real shop would also check that the checkout is
// open and belongs to the caller.
type orders struct {
	db    *pgxpool.Pool
	queue *river.Client[pgx.Tx]
}

func (o *orders) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	document, err := o.place(r.Context(), r.PathValue("id"))
	if err != nil {
		// This 503 frees the key. Even if the commit went through, the constraint makes that safe.
		slog.ErrorContext(r.Context(), "placing an order", "error", err)
		signature.NewError(signature.CodeUnavailable, "retry with the same Idempotency-Key", err).ServeHTTP(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(document)
}

// place stores the order and queues its webhook, both or neither.
func (o *orders) place(ctx context.Context, checkoutID string) ([]byte, error) {
	platform, _ := signature.IdentityFrom(ctx)
	key, _ := idempotency.KeyFrom(ctx)
	id := "order_" + rand.Text()
	document, err := json.Marshal(map[string]string{"id": id, "checkout_id": checkoutID})
	if err != nil {
		return nil, err
	}
	err = pgx.BeginFunc(ctx, o.db, func(tx pgx.Tx) error {
		inserted, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1, $2, $3, $4) ON CONFLICT (scoped_key) DO NOTHING`, id, key, platform.Profile, document)
		switch url := platform.Document.WebhookURL(); {
		case err != nil:
		case inserted.RowsAffected() == 0:
			err = tx.QueryRow(ctx, `SELECT document FROM orders WHERE scoped_key = $1`, key).Scan(&document)
		case url != "":
			_, err = o.queue.InsertTx(ctx, tx, delivery{url, webhook.NewEvent(document)}, nil)
		}
		return err
	})
	return document, err
}
