package outbox

import (
	"context"
	"database/sql"
	"errors"
)

// River's free edition has no sequences, so this file adds them. Every job begins as
// pending, a state that costs nothing until it is changed. A job is released to River
// when no job with a lower ID and the same order_key is left in ucpsig_outbox. Both
// release and finish must run in a turn, or each could miss what the other does.

// buckets bounds the locks of one transaction, which PostgreSQL has little room for.
const buckets = 1024

const (
	// On PostgreSQL a transaction can commit after one that got a higher job ID. So it
	// first announces its order with a shared lock, which blocks nobody, and {settled}
	// passes over that order until the transaction has ended.
	announceSQL = `SELECT pg_advisory_xact_lock_shared(` + lockSpace + `, $1::integer)`
	lineUpSQL   = `INSERT INTO ucpsig_outbox (job, queue, order_key, queued_at) VALUES ($1, $2, $3, $4)`

	checkSQL = `UPDATE ucpsig_outbox SET checked = 1 WHERE job {in(}
		SELECT job FROM ucpsig_outbox WHERE checked = 0 AND queue = $1 AND {settled} ORDER BY job LIMIT $2 {)} RETURNING job`

	// A statement of its own, so that it sees every transaction that checkSQL saw end. The
	// cast and the inequalities here and below leave the planner one index to choose.
	releaseSQL = `UPDATE river_job SET state = 'available', scheduled_at = CASE WHEN scheduled_at > {now} THEN scheduled_at ELSE {now} END
		WHERE CAST(state AS TEXT) = 'pending' AND id {in(} SELECT job FROM ucpsig_outbox this WHERE job {in $1}
			AND job = (SELECT job FROM ucpsig_outbox WHERE order_key >= this.order_key ORDER BY order_key, job LIMIT 1) {)}`

	nextSQL = `UPDATE ucpsig_outbox SET checked = 0 WHERE job {in(} SELECT (
			SELECT CASE WHEN order_key = this.order_key THEN job END FROM ucpsig_outbox
			WHERE (order_key, job) > (this.order_key, this.job) ORDER BY order_key, job LIMIT 1)
		FROM ucpsig_outbox this WHERE job {in $1} {)}`

	// These two step from one queue's name to the next in an index, so their cost grows
	// with the number of receivers and not with the backlog.
	uncheckedSQL = `WITH RECURSIVE queues (name) AS (
			SELECT CAST('' AS TEXT) UNION ALL
			SELECT (SELECT queue FROM ucpsig_outbox WHERE checked = 0 AND queue > name ORDER BY queue LIMIT 1) FROM queues WHERE name IS NOT NULL)
		SELECT name FROM queues WHERE name <> ''`
	dueSQL = `WITH RECURSIVE queues (name) AS (
			SELECT CAST('` + queuePrefix + `' AS TEXT) UNION ALL
			SELECT (SELECT queue FROM river_job WHERE state = 'available' AND queue > name AND queue < '` + queuePrefix + `z' ORDER BY queue LIMIT 1)
			FROM queues WHERE name IS NOT NULL)
		SELECT name, (SELECT count(*) FROM (SELECT 1 FROM river_job
			WHERE state = 'available' AND queue = name AND priority = 1 AND scheduled_at <= {now} ORDER BY scheduled_at LIMIT $1) AS due)
		FROM queues WHERE name IS NOT NULL`
)

// release checks up to limit jobs of a queue, releases those that are first in their
// order, and returns how many it checked.
func (db *database) release(ctx context.Context, tx *sql.Tx, queue string, limit int) (int, error) {
	checked, err := db.ids(ctx, tx, checkSQL, queue, limit)
	if len(checked) == 0 || err != nil {
		return 0, err
	}
	return len(checked), db.exec(ctx, tx, releaseSQL, checked.String())
}

// finish takes jobs out of their orders, and has the next job of each checked again.
func (db *database) finish(ctx context.Context, tx *sql.Tx, jobs ids) error {
	if len(jobs) == 0 {
		return nil
	}
	if err := db.exec(ctx, tx, nextSQL, jobs.String()); err != nil {
		return err
	}
	return db.exec(ctx, tx, `DELETE FROM ucpsig_outbox WHERE job {in $1}`, jobs.String())
}

// survey returns how many jobs are due in each queue that has any, counting up to
// limit, and the queues that have unchecked jobs.
func (db *database) survey(ctx context.Context, limit int) (due map[string]int, unchecked map[string]bool, err error) {
	due, unchecked = map[string]int{}, map[string]bool{}
	var (
		queue string
		count int
	)
	return due, unchecked, db.read(ctx, func(q querier) error {
		return errors.Join(
			db.each(ctx, q, []any{&queue}, func() { unchecked[queue] = true }, uncheckedSQL),
			db.each(ctx, q, []any{&queue, &count}, func() {
				if count > 0 {
					due[queue] = count
				}
			}, dueSQL, limit),
		)
	})
}
