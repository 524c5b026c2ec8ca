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
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// The lock is there because replicas start together.
const schema = `SELECT pg_advisory_xact_lock(1);
CREATE TABLE IF NOT EXISTS orders (
	id         TEXT PRIMARY KEY,
	scoped_key TEXT NOT NULL UNIQUE,
	platform   TEXT NOT NULL,
	document   BYTEA NOT NULL)`

// orders completes checkouts. A real shop would also check that the checkout is open and
// belongs to the caller, and would charge for it under idempotency.KeyFrom.
type orders struct {
	db    *sql.DB
	store *sqlstore.Store
	box   *outbox.Outbox
}

func (o *orders) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	document, err := o.place(r.Context(), r.PathValue("id"))
	if err != nil {
		slog.ErrorContext(r.Context(), "placing an order", "error", err)
		// The retry runs again, unless the commit went through after all and saved its answer.
		// There is no Retry-After, which would tell the platform that nothing has happened.
		idempotency.MarkNotDone(r.Context())
		http.Error(w, "try again with the same Idempotency-Key", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(document)
}

// place commits the order, its answer and its event, or none of them.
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
	if err := o.store.SaveAnswer(ctx, tx, http.StatusOK, document); err != nil {
		return nil, err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1, $2, $3, $4)`, id, key, caller.Identity.Profile, document)
	if err != nil {
		return nil, err
	}
	err = o.box.Enqueue(ctx, tx, caller.Platform.WebhookURL(), webhook.NewEvent(document))
	if _, noUsableURL := errors.AsType[*webhook.DeliveryError](err); noUsableURL { // that must not cost the sale
		slog.WarnContext(ctx, "the order gets no webhook", "order", id, "error", err)
	} else if err != nil {
		return nil, err
	}
	return document, tx.Commit()
}
