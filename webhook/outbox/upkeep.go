package outbox

import (
	"context"
	"database/sql"
)

// River's elected leader rescues, schedules and cleans the jobs of the whole database,
// and discards those of a kind that it does not know. That would harm a shop's own River
// jobs, so the outbox never leads, and does those chores for its own queues here.

const (
	// A job counts as running only while its process keeps saying so. That lets a crash
	// be noticed within seconds, however long an attempt may take.
	heartbeatSQL = `UPDATE river_job SET attempted_at = {now} WHERE id {in(}
		SELECT id FROM river_job WHERE id {in $1} AND CAST(state AS TEXT) = 'running' {skip} {)}`

	// An available job still waits for its scheduled_at. A discarded one was given up by
	// River, and only the outbox's own rules may end an event.
	stalled    = `state IN ('running', 'scheduled', 'retryable', 'discarded') AND {ours} AND (state <> 'running' OR attempted_at < {stale})`
	unfinished = `(SELECT 1 FROM ucpsig_outbox WHERE job = river_job.id) IS NOT NULL`
	reviveSQL  = `UPDATE river_job SET state = 'available', attempt = 0, errors = NULL, finalized_at = NULL WHERE id {in(}
		SELECT id FROM river_job WHERE ` + stalled + ` AND ` + unfinished + ` {skip} {)}`
	cleanSQL = `DELETE FROM river_job WHERE id {in(} SELECT id FROM river_job WHERE state IN ('completed', 'cancelled') AND {ours}
		UNION ALL SELECT id FROM river_job WHERE ` + stalled + ` AND NOT ` + unfinished + ` {)} RETURNING id`

	// A job that somebody else deleted must not hold up its order.
	orphansSQL = `SELECT job FROM ucpsig_outbox WHERE checked = 1 AND (SELECT 1 FROM river_job WHERE id = job) IS NULL`

	adoptableSQL = `SELECT id, {args} FROM river_job WHERE kind = 'order_webhook' AND finalized_at IS NULL
		AND CAST(args -> 'event' ->> 'format' AS TEXT) = '1' AND args ->> 'url' IS NOT NULL AND id > $1 ORDER BY id LIMIT 100 {skip}`
	adoptSQL = `UPDATE river_job SET kind = '` + kind + `', queue = $2, state = 'pending', priority = 1 WHERE id = $1`
)

// upkeep keeps the running jobs alive, makes stalled ones available, and deletes those
// that have ended.
func (db *database) upkeep(ctx context.Context, running ids) error {
	return db.inTurn(ctx, func(tx *sql.Tx) error {
		if err := db.exec(ctx, tx, heartbeatSQL, running.String()); err != nil {
			return err
		}
		if err := db.exec(ctx, tx, reviveSQL); err != nil {
			return err
		}
		ended, err := db.ids(ctx, tx, cleanSQL)
		if err != nil {
			return err
		}
		return db.finish(ctx, tx, ended) // in case their process did not live to
	})
}

// sweep finishes jobs that are gone, and forgets queues that are long unused.
func (db *database) sweep(ctx context.Context) error {
	return db.inTurn(ctx, func(tx *sql.Tx) error {
		orphans, err := db.ids(ctx, tx, orphansSQL)
		if err != nil {
			return err
		}
		if err := db.finish(ctx, tx, orphans); err != nil {
			return err
		}
		return db.exec(ctx, tx, `DELETE FROM river_queue WHERE name LIKE '`+queuePrefix+`%' AND updated_at < {yesterday}`)
	})
}

// adopt takes over the jobs that examples/cluster queued when it had a River worker of
// its own. They keep their IDs, and so their place before later events.
func (db *database) adopt(ctx context.Context) (err error) {
	for last, more := int64(0), true; more && err == nil; {
		err = db.inTurn(ctx, func(tx *sql.Tx) error {
			var args []byte
			jobs, before := map[int64]delivery{}, last
			err := db.each(ctx, tx, []any{&last, &args}, func() {
				if d, err := decode(args); err == nil {
					jobs[last] = d
				}
			}, adoptableSQL, before)
			for id, d := range jobs {
				queue, order := d.place()
				if err == nil {
					err = db.exec(ctx, tx, adoptSQL, id, queue)
				}
				if err == nil {
					err = db.exec(ctx, tx, lineUpSQL, id, queue, order, d.Event.Time.UnixMilli())
				}
			}
			more = last > before
			return err
		})
	}
	return err
}
