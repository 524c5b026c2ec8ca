package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/webhook"
)

// A Backlog says how far behind a shop's events are, across all replicas.
type Backlog struct {
	Events int           // that are waiting, being tried or being retried
	Oldest time.Duration // how long ago the first of those was enqueued, or 0 if there are none
	Failed int           // events that failed for good and are kept
}

// Backlog counts the events that are not delivered. Its cost grows with their number.
func (o *Outbox) Backlog(ctx context.Context) (Backlog, error) {
	const backlogSQL = `
		SELECT count(*), coalesce({now} - min(queued_at), 0),
			(SELECT count(*) FROM ucpsig_outbox_failed WHERE shop IN ('', $1))
		FROM ucpsig_outbox_events WHERE shop IN ('', $1)`
	var b Backlog
	var age int64
	err := o.db.pool.QueryRowContext(ctx, o.db.words.Replace(backlogSQL), o.shop).Scan(&b.Events, &age, &b.Failed)
	if err != nil {
		return Backlog{}, err
	}
	if b.Events > 0 {
		b.Oldest = time.Duration(max(age, 1)) * time.Millisecond
	}
	return b, nil
}

// A WaitingEvent is an event that is neither delivered nor failed. If its row cannot be
// read, URL and Event are empty.
type WaitingEvent struct {
	ID        int64         // for the next page of Waiting; it stays the same if the event fails
	URL       string        // without its query, which can hold a secret
	Event     webhook.Event // whose OrderID names the order
	Attempts  int           // that have failed
	LastError string        // of the last of those

	// NextAttempt is when the event may be tried next, once the earlier events of its
	// order are done. It is the present if the event is ready or being sent.
	NextAttempt time.Time
}

func (w *WaitingEvent) columns() []any {
	return []any{&w.ID, listed{url: &w.URL, event: &w.Event}, &w.Attempts, &w.LastError, (*moment)(&w.NextAttempt)}
}

// Waiting lists up to limit waiting events whose ID is greater than after, in the order in
// which they were enqueued. Pass 0 for the first page, and the last ID for the next.
func (o *Outbox) Waiting(ctx context.Context, after int64, limit int) ([]WaitingEvent, error) {
	if limit < 1 {
		return nil, errLimit
	}
	const pageSQL = `
		SELECT id + $4, delivery, attempts, last_error,
			CASE WHEN holder IS NULL AND due_at > {now} THEN {now} - due_at ELSE 0 END
		FROM ucpsig_outbox_events WHERE id > $1 AND {ours} ORDER BY id LIMIT $3`
	afterRow := max(after, 0) - idOffset
	return query[WaitingEvent](ctx, o.db.session, pageSQL, afterRow, o.shop, limit, idOffset)
}

// RetryNow has Run try at once every event that awaits a retry at url, whatever Retry-After
// asked for. Call it when a receiver is back. The URL's query is ignored, each order keeps
// its order, and failed events stay where they are.
func (o *Outbox) RetryNow(ctx context.Context, url string) error {
	if _, err := httpx.ParseURL(url); err != nil {
		return fmt.Errorf("the webhook URL %w", err)
	}
	const retryNowSQL = `
		UPDATE ucpsig_outbox_events SET due_at = NULL
		WHERE receiver = $1 AND {ours} AND due_at IS NOT NULL AND holder IS NULL`
	defer o.wake.send()
	return o.db.withLock(ctx, func(s session) error {
		return s.exec(ctx, retryNowSQL, delivery{URL: url}.receiver(), o.shop)
	})
}
