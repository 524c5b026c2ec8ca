package outbox

// Earlier releases stored events in three ways, and all of them are taken over here.
//
//   - In ucpsig_outbox_events, where they stay. Their due times were in ucpsig_outbox_orders.
//   - As River jobs of the kind ucpsig_event. Such a job is unfinished while the table
//     ucpsig_outbox has a row for it, even if another River client has discarded it.
//   - As River jobs of the kind order_webhook, by an early copy of examples/cluster.
//
// Adopting a job deletes it and inserts the event in the same transaction. Run looks for more now
// and then, because during a rolling upgrade the old replicas go on enqueueing.

import (
	"context"
	"database/sql"
)

// An adopted event's ID is its job's minus this offset, so it comes before every event that
// this release enqueues. The ID that users see is the event's plus the offset, so it cannot meet
// the job IDs that earlier releases gave their failures.
const idOffset int64 = 1 << 48

const (
	// An event that was tried keeps its retry time, and one that an old replica may be sending its lease.
	copyDueTimesSQL = `
		UPDATE ucpsig_outbox_events AS events SET due_at = orders.due_at,
			attempts = CASE WHEN id = tried_event THEN 1 ELSE 0 END,
			tried_at = CASE WHEN id = tried_event THEN orders.tried_at END
		FROM ucpsig_outbox_orders AS orders
		WHERE events.order_key = orders.order_key AND shop = '' AND events.due_at IS NULL AND attempts = 0`

	// The queries for jobs return the first page of jobRows that is left.
	firstOutboxJobsSQL = `
		SELECT id, {as text}, job IS NOT NULL AND state NOT IN ('completed', 'cancelled'), coalesce(queued_at, 0),
			CASE WHEN state = 'running' THEN {milliseconds of} attempted_at {since 1970} + 20000
				WHEN attempted_at IS NOT NULL THEN {milliseconds of} scheduled_at {since 1970} END,
			{milliseconds of} metadata ->> 'began' {since 1970}
		FROM river_job LEFT JOIN ucpsig_outbox ON job = id
		WHERE kind = 'ucpsig_event' ORDER BY id LIMIT 500`

	// A shop may have jobs of its own with the example's kind.
	exampleJobsSQL = `
		SELECT id, {as text}, TRUE, {milliseconds of} created_at {since 1970}, NULL, NULL FROM river_job
		WHERE kind = 'order_webhook' AND finalized_at IS NULL AND args ->> 'url' IS NOT NULL
			AND CAST(args -> 'event' ->> 'format' AS TEXT) = '1' AND args -> 'event' ->> 'body' IS NOT NULL
		ORDER BY id LIMIT 500`

	takeJobSQL = `DELETE FROM river_job WHERE id = $1 RETURNING id`

	adoptSQL = `
		INSERT INTO ucpsig_outbox_events (id, order_key, receiver, queued_at, delivery, due_at, tried_at, attempts)
		VALUES ($1, $2, $3, $4, $5, $6, $7, CASE WHEN CAST($7 AS BIGINT) IS NULL THEN 0 ELSE 1 END)`
)

// A jobRow is a River job that holds an event. Times are Unix milliseconds.
type jobRow struct {
	id           int64
	delivery     string
	isUnfinished bool
	queuedAt     int64
	dueAt        sql.NullInt64
	triedAt      sql.NullInt64
}

func (j *jobRow) columns() []any {
	return []any{&j.id, &j.delivery, &j.isUnfinished, &j.queuedAt, &j.dueAt, &j.triedAt}
}

// upgrade is safe to repeat, and for several replicas at once.
func (db *database) upgrade(ctx context.Context) error {
	hasOrders, err := db.hasTable(ctx, "ucpsig_outbox_orders")
	if err != nil {
		return err
	}
	if hasOrders {
		err := db.withLock(ctx, func(s session) error { return s.exec(ctx, copyDueTimesSQL) })
		if err != nil {
			return err
		}
	}
	return db.adoptJobs(ctx)
}

func (db *database) hasTable(ctx context.Context, name string) (bool, error) {
	rows, err := query[single[int64]](ctx, db.session, db.hasTableSQL, name)
	return len(rows) > 0, err
}

// adoptJobs looks for the tables each time, since they may be dropped while Run is going.
func (db *database) adoptJobs(ctx context.Context) error {
	hasJobs, err := db.hasTable(ctx, "river_job")
	if err != nil || !hasJobs {
		return err
	}
	if err := db.adoptPages(ctx, exampleJobsSQL); err != nil {
		return err
	}
	hasFirstOutbox, err := db.hasTable(ctx, "ucpsig_outbox")
	if err != nil || !hasFirstOutbox {
		return err
	}
	return db.adoptPages(ctx, firstOutboxJobsSQL)
}

func (db *database) adoptPages(ctx context.Context, pageSQL string) error {
	for {
		jobs, err := query[jobRow](ctx, db.session, pageSQL)
		if err != nil || len(jobs) == 0 {
			return err
		}
		err = db.withLock(ctx, func(s session) error {
			for _, job := range jobs {
				if err := job.adopt(ctx, s); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

func (j jobRow) adopt(ctx context.Context, s session) error {
	taken, err := query[single[int64]](ctx, s, takeJobSQL, j.id) // another replica may have been first
	if err != nil || len(taken) == 0 || !j.isUnfinished {
		return err
	}
	d, _ := decode([]byte(j.delivery)) // Run reports one that is damaged
	return s.exec(ctx, adoptSQL, j.id-idOffset, d.orderKey(), d.receiver(), j.queuedAt, j.delivery, j.dueAt, j.triedAt)
}
