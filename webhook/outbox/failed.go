package outbox

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/webhook"
)

// ErrNotFound is returned by [Outbox.Resend] and [Outbox.Discard] when no failed event
// has the ID, perhaps because it was resent or discarded already.
var ErrNotFound = errors.New("no failed event has this ID")

// A Failure is an event that was refused for good or ran out of time. It is kept until
// you resend or discard it, and does not hold up the later events of its order.
type Failure struct {
	ID     int64  // for Resend, Discard and the next page of Failed
	URL    string // without its query, which can hold a secret
	Event  webhook.Event
	Reason string    // the last attempt's error
	Time   time.Time // when the outbox gave up
}

// An event that somebody deleted by hand is not kept.
const keepFailuresSQL = `
	INSERT INTO ucpsig_outbox_failed (job, args, reason, failed_at)
	SELECT * FROM (
		SELECT CAST(value ->> 'id' AS BIGINT),
			(SELECT delivery FROM ucpsig_outbox_events WHERE id = CAST(value ->> 'event' AS BIGINT)) AS args,
			value ->> 'reason', {now}
		FROM {objects}) AS failures
	WHERE args IS NOT NULL`

// A finalFailure is a Failure on its way to the table.
type finalFailure struct {
	ID       int64  `json:"id"`
	Event    int64  `json:"event"`
	Reason   string `json:"reason"`
	delivery delivery
}

func newFinalFailure(event int64, d delivery, reason string) *finalFailure {
	return &finalFailure{
		ID:       event + jobIDOffset,
		Event:    event,
		Reason:   strings.ReplaceAll(reason, "\x00", ""), // which PostgreSQL's text cannot hold
		delivery: d,
	}
}

func (f *finalFailure) log(ctx context.Context, logger *slog.Logger) {
	e := f.delivery.Event
	logger.ErrorContext(ctx, "webhook failed for good",
		"id", f.ID, "url", f.delivery.address(), "event", e.ID, "order", e.OrderID, "tenant", e.Tenant)
}

// A failedRow is a row of ucpsig_outbox_failed.
type failedRow struct {
	id       int64
	delivery []byte
	reason   string
	failedAt int64
}

const failedColumns = "job, args, reason, failed_at"

func (f *failedRow) columns() []any { return []any{&f.id, &f.delivery, &f.reason, &f.failedAt} }

// Failed lists up to limit failed events whose ID is greater than after, in the order in
// which they were enqueued. Pass 0 for the first page, and the last ID for the next.
func (o *Outbox) Failed(ctx context.Context, after int64, limit int) ([]Failure, error) {
	if limit < 1 {
		return nil, errors.New("the limit must be at least 1")
	}
	const pageSQL = `SELECT ` + failedColumns + ` FROM ucpsig_outbox_failed WHERE job > $1 ORDER BY job LIMIT $2`
	rows, err := query[failedRow](ctx, o.db.direct(), pageSQL, after, limit)
	if err != nil {
		return nil, err
	}
	var failures []Failure
	for _, row := range rows {
		d, _ := decode(row.delivery) // one in a later format is still listed, with its reason
		failures = append(failures, Failure{
			ID:     row.id,
			URL:    d.address(),
			Event:  d.Event,
			Reason: row.reason,
			Time:   time.UnixMilli(row.failedAt),
		})
	}
	return failures, nil
}

// Resend enqueues a failed event again, with a whole new RetryFor. It goes behind the
// events of its order that are waiting. It keeps its ID, Time and Body, so the receiver
// may get it after a later event, and can tell that by its Webhook-Timestamp.
func (o *Outbox) Resend(ctx context.Context, id int64) error {
	defer o.wake.send()
	return o.db.transact(ctx, "", func(tx *sql.Tx) error {
		row, err := takeFailed(ctx, o.db.in(tx), id)
		if err != nil {
			return err
		}
		d, err := decode(row.delivery)
		if err != nil {
			return err
		}
		d.Format = format
		return o.insert(ctx, tx, d)
	})
}

// Discard deletes a failed event.
func (o *Outbox) Discard(ctx context.Context, id int64) error {
	_, err := takeFailed(ctx, o.db.direct(), id)
	return err
}

func takeFailed(ctx context.Context, s session, id int64) (failedRow, error) {
	rows, err := query[failedRow](ctx, s, `DELETE FROM ucpsig_outbox_failed WHERE job = $1 RETURNING `+failedColumns, id)
	if err != nil {
		return failedRow{}, err
	}
	if len(rows) == 0 {
		return failedRow{}, ErrNotFound
	}
	return rows[0], nil
}

// A Backlog says how far behind an [Outbox] is, across all replicas.
type Backlog struct {
	Events int           // that are waiting, being tried or being retried
	Oldest time.Duration // how long ago the first of those was enqueued, or 0 if there are none
	Failed int           // events that failed for good and are kept
}

// Backlog counts the events that are not delivered. Its cost grows with their number.
func (o *Outbox) Backlog(ctx context.Context) (Backlog, error) {
	const backlogSQL = `SELECT
		(SELECT count(*) FROM ucpsig_outbox_events),
		(SELECT queued_at FROM ucpsig_outbox_events ORDER BY id LIMIT 1),
		(SELECT count(*) FROM ucpsig_outbox_failed)`
	var b Backlog
	var oldest sql.NullInt64
	if err := o.db.pool.QueryRowContext(ctx, backlogSQL).Scan(&b.Events, &oldest, &b.Failed); err != nil {
		return Backlog{}, err
	}
	if oldest.Valid {
		b.Oldest = max(time.Since(time.UnixMilli(oldest.Int64)), 0)
	}
	return b, nil
}
