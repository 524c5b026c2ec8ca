package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ucpsig/ucpsig/webhook"
)

// An order's events are sent in the order of their IDs, so the ID is drawn after the lock is taken.
const enqueueSQL = `
	INSERT INTO ucpsig_outbox_events (shop, order_key, receiver, queued_at, delivery)
	SELECT CAST($1 AS TEXT), CAST($2 AS BIGINT), CAST($3 AS TEXT), {now}, CAST($4 AS TEXT) {when locked}`

// An Execer is a transaction that can run a statement. A [*sql.Tx] is one, and a pgx.Tx
// becomes one through an adapter of a few lines.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Enqueue stores e for delivery to url as part of tx, which must be a transaction on
// Config.DB. If tx is rolled back, nothing is sent. A nil tx stores the event at once.
//
// Events with the same Tenant, URL and order are delivered in the order of their
// Enqueue calls. The order is the one that e.Body names. Enqueue waits while another
// open transaction has enqueued for the same order, as an update of that order's row would.
//
// The error is a [*webhook.DeliveryError] only if url is empty or not allowed. Then tx is
// untouched, and you can commit the order without a webhook. After any other error, such as
// for a body that names no order, roll tx back.
func (o *Outbox) Enqueue(ctx context.Context, tx *sql.Tx, url string, e webhook.Event) error {
	if tx != nil {
		return o.EnqueueWith(ctx, tx, url, e)
	}
	defer o.wake.send()
	return o.EnqueueWith(ctx, o.db.pool, url, e)
}

// EnqueueWith is [Outbox.Enqueue] for a transaction that is not a [*sql.Tx], such as one
// of pgx. It must be on the same database as Config.DB, and must not be nil.
func (o *Outbox) EnqueueWith(ctx context.Context, tx Execer, url string, e webhook.Event) error {
	if tx == nil || tx == (*sql.Tx)(nil) {
		return errors.New("EnqueueWith needs a transaction; Enqueue can store an event without one")
	}
	e.OrderID = webhook.NewEvent(e.Body).OrderID
	if err := o.check(url, e); err != nil {
		if url != "" { // many platforms want no webhooks
			o.cfg.Logger.WarnContext(ctx, "webhook not enqueued", "event", e.ID, "order", e.OrderID, "error", err)
		}
		return err
	}
	return o.insert(ctx, tx, delivery{Format: format, URL: url, Event: e})
}

func (o *Outbox) check(url string, e webhook.Event) error {
	if !isText(url) {
		return &webhook.DeliveryError{Err: errors.New("the webhook URL must be UTF-8 text without NUL bytes")}
	}
	if err := o.cfg.Sender.Check(url, e); err != nil {
		return err
	}
	if !isText(e.Tenant) || !isText(e.OrderID) {
		return errors.New("the Tenant and the order's ID must be UTF-8 text without NUL bytes")
	}
	return nil
}

// isText reports whether s can be stored unchanged. JSON would alter invalid UTF-8, and
// PostgreSQL's text has no NUL.
func isText(s string) bool {
	return utf8.ValidString(s) && !strings.Contains(s, "\x00")
}

func (o *Outbox) insert(ctx context.Context, tx Execer, d delivery) error {
	stored, err := json.Marshal(d)
	if err != nil {
		return fmt.Errorf("encoding the event: %w", err)
	}
	_, err = tx.ExecContext(ctx, o.db.words.Replace(enqueueSQL), o.shop, d.orderKey(), d.receiver(), string(stored))
	if err != nil {
		return fmt.Errorf("storing the event: %w", err)
	}
	return nil
}
