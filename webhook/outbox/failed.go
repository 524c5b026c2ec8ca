package outbox

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/riverqueue/river"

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

// giveUp copies a job to a table of our own, where no River cleaner deletes it.
func (r *runner) giveUp(ctx context.Context, job *river.Job[undecoded], d delivery, reason string) error {
	reason = strings.ToValidUTF8(strings.ReplaceAll(reason, "\x00", ""), "\ufffd") // as a TEXT column requires
	err := r.db.inTurn(ctx, func(tx *sql.Tx) error {
		// There is no row to select if another replica has finished the job meanwhile.
		err := r.db.exec(ctx, tx, `INSERT INTO ucpsig_outbox_failed (job, args, reason, failed_at)
			SELECT job, $2, $3, $4 FROM ucpsig_outbox WHERE job = $1`, job.ID, string(job.EncodedArgs), reason, time.Now().UnixMilli())
		if err != nil {
			return err
		}
		return r.db.finish(ctx, tx, ids{job.ID})
	})
	if r.report(ctx, err); err == nil {
		r.cfg.Logger.ErrorContext(ctx, "webhook failed for good", "id", job.ID, "url", d.address(), "event", d.Event.ID, "order", d.Event.OrderID, "tenant", d.Event.Tenant)
		r.nudge()
	}
	return err
}

// Failed lists up to limit failed events whose ID is greater than after, in the order in
// which they were enqueued. Pass 0 for the first page, and the last ID for the next.
func (o *Outbox) Failed(ctx context.Context, after int64, limit int) ([]Failure, error) {
	if limit < 1 {
		return nil, errors.New("the limit must be at least 1")
	}
	var (
		list   []Failure
		id, at int64
		args   []byte
		reason string
	)
	err := o.db.each(ctx, o.db, []any{&id, &args, &reason, &at}, func() {
		d, _ := decode(args) // one in a later format is still listed, with its reason
		list = append(list, Failure{id, d.address(), d.Event, reason, time.UnixMilli(at)})
	}, `SELECT job, args, reason, failed_at FROM ucpsig_outbox_failed WHERE job > $1 ORDER BY job LIMIT $2`, after, limit)
	return list, err
}

// Resend enqueues a failed event again, with a whole new RetryFor. It goes behind the
// events of its order that are waiting. It keeps its ID, Time and Body, so the receiver
// may get it after a later event, and can tell that by its Webhook-Timestamp.
func (o *Outbox) Resend(ctx context.Context, id int64) error {
	defer o.nudge()
	return o.db.inTx(ctx, func(tx *sql.Tx) error {
		args, err := o.takeFailed(ctx, tx, id)
		if err != nil {
			return err
		}
		d, err := decode(args)
		if err != nil {
			return err
		}
		return o.insert(ctx, tx, delivery{format, d.URL, d.Event})
	})
}

// Discard deletes a failed event.
func (o *Outbox) Discard(ctx context.Context, id int64) error {
	_, err := o.takeFailed(ctx, o.db, id)
	return err
}

func (o *Outbox) takeFailed(ctx context.Context, q querier, id int64) (args []byte, err error) {
	err = o.db.each(ctx, q, []any{&args}, func() {}, `DELETE FROM ucpsig_outbox_failed WHERE job = $1 RETURNING args`, id)
	if err == nil && args == nil {
		err = ErrNotFound
	}
	return args, err
}

// A Backlog says how far behind an [Outbox] is, across all replicas.
type Backlog struct {
	Events int           // that are waiting, being tried or being retried
	Oldest time.Duration // how long ago the first of those was enqueued, or 0 if there are none
	Failed int           // events that failed for good and are kept
}

// Backlog counts the events that are not delivered. Its cost grows with their number.
func (o *Outbox) Backlog(ctx context.Context) (b Backlog, err error) {
	var oldest sql.NullInt64
	err = o.db.QueryRowContext(ctx, `SELECT (SELECT count(*) FROM ucpsig_outbox), (SELECT queued_at FROM ucpsig_outbox ORDER BY job LIMIT 1),
		(SELECT count(*) FROM ucpsig_outbox_failed)`).Scan(&b.Events, &oldest, &b.Failed)
	if oldest.Valid {
		b.Oldest = max(time.Since(time.UnixMilli(oldest.Int64)), 0)
	}
	return b, err
}
