package outbox

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ucpsig/ucpsig/webhook"
)

// ErrNotFound is returned by [Outbox.Resend] and [Outbox.Discard] when no failed event
// has the ID, perhaps because it was resent or discarded already.
var ErrNotFound = errors.New("no failed event has this ID")

var errLimit = errors.New("the limit must be at least 1")

// A Failure is an event that was refused for good, ran out of time, or was found damaged.
// It is kept until you resend or discard it, and does not hold up the later events of its
// order. If its row cannot be read, URL and Event are empty.
type Failure struct {
	ID     int64  // for Resend, Discard and the next page of Failed
	URL    string // without its query, which can hold a secret
	Event  webhook.Event
	Reason string    // the last attempt's error
	Time   time.Time // when the outbox gave up
}

func (f *Failure) columns() []any {
	return []any{&f.ID, listed{url: &f.URL, event: &f.Event}, &f.Reason, (*unixMilli)(&f.Time)}
}

// A unixMilli is a time as it is stored.
type unixMilli time.Time

// Scan implements [sql.Scanner].
func (t *unixMilli) Scan(column any) error {
	var stored sql.NullInt64
	err := stored.Scan(column)
	*t = unixMilli(time.UnixMilli(stored.Int64))
	return err
}

// Failed lists up to limit failed events whose ID is greater than after, in the order in
// which they were enqueued. Pass 0 for the first page, and the last ID for the next.
func (o *Outbox) Failed(ctx context.Context, after int64, limit int) ([]Failure, error) {
	const pageSQL = `
		SELECT job, args, reason, failed_at
		FROM ucpsig_outbox_failed WHERE job > $1 AND {ours} ORDER BY job LIMIT $3`
	if limit < 1 {
		return nil, errLimit
	}
	return query[Failure](ctx, o.db.session, pageSQL, after, o.shop, limit)
}

// Resend enqueues a failed event again, with a whole new RetryFor. It goes behind the
// events of its order that are waiting. It keeps its ID, Time and Body, so the receiver
// may get it after a later event, and can tell that by its Webhook-Timestamp.
func (o *Outbox) Resend(ctx context.Context, id int64) error {
	defer o.wake.send()
	return o.db.transact(ctx, "", func(s session) error {
		stored, err := o.takeFailed(ctx, s, id)
		if err != nil {
			return err
		}
		d, err := decode(stored)
		if err != nil {
			return err
		}
		d.Format = format
		return o.insert(ctx, s.on, d)
	})
}

// Discard deletes a failed event.
func (o *Outbox) Discard(ctx context.Context, id int64) error {
	_, err := o.takeFailed(ctx, o.db.session, id)
	return err
}

// takeFailed deletes a failed event, and returns its delivery as it was stored.
func (o *Outbox) takeFailed(ctx context.Context, s session, id int64) ([]byte, error) {
	const takeSQL = `DELETE FROM ucpsig_outbox_failed WHERE job = $1 AND {ours} RETURNING args`
	rows, err := query[single[[]byte]](ctx, s, takeSQL, id, o.shop)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, ErrNotFound
	}
	return rows[0].value, nil
}
