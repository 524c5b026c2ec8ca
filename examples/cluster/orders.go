package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// The constraint on scoped_key covers what the middleware cannot: a replica that
// dies after its commit, but before its response is stored. The lock is there because
// replicas start together.
const schema = `SELECT pg_advisory_xact_lock(1);
CREATE TABLE IF NOT EXISTS orders (
	id         TEXT PRIMARY KEY,
	scoped_key TEXT NOT NULL UNIQUE,
	platform   TEXT NOT NULL,
	document   BYTEA NOT NULL)`

// orders completes checkouts. A real shop would also check that the checkout is
// open and belongs to the caller.
type orders struct {
	db  *sql.DB
	box *outbox.Outbox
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
	caller, _ := ucpsig.CallerFrom(ctx)
	key, _ := idempotency.KeyFrom(ctx)
	id := "order_" + rand.Text()
	document, err := json.Marshal(map[string]string{"id": id, "checkout_id": checkoutID})
	if err != nil {
		return nil, err
	}
	tx, err := o.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	err = tx.QueryRowContext(ctx, `INSERT INTO orders VALUES ($1, $2, $3, $4) ON CONFLICT (scoped_key) DO NOTHING RETURNING id`,
		id, key, caller.Identity.Profile, document).Scan(&id)
	switch url := caller.Platform.WebhookURL(); {
	case errors.Is(err, sql.ErrNoRows): // an earlier run placed it
		err = tx.QueryRowContext(ctx, `SELECT document FROM orders WHERE scoped_key = $1`, key).Scan(&document)
	case err == nil && url != "":
		err = o.box.Enqueue(ctx, tx, url, webhook.NewEvent(document))
		if _, refused := errors.AsType[*webhook.DeliveryError](err); refused { // the platform's bad URL must not cost the sale
			slog.WarnContext(ctx, "the order gets no webhook", "order", id, "error", err)
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	return document, tx.Commit()
}
