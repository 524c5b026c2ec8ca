package outbox

// An outcome is stored only for an event whose holder is this Run. So a replica that has lost a
// lease, perhaps because it was frozen, undoes nothing that another has done since.

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	retrySQL = `
		UPDATE ucpsig_outbox_events SET holder = NULL, due_at = {now} + CAST(value ->> 'wait' AS BIGINT),
			attempts = attempts + 1, tried_at = coalesce(tried_at, {now}), last_error = value ->> 'reason'
		FROM (SELECT value FROM {objects}) AS refusals WHERE {its event} AND holder = $2`

	keepFailuresSQL = `
		INSERT INTO ucpsig_outbox_failed (job, shop, args, reason, failed_at)
		SELECT id + $3, shop, delivery, value ->> 'reason', {now}
		FROM (SELECT value FROM {objects}) AS refusals CROSS JOIN ucpsig_outbox_events
		WHERE {its event} AND holder = $2`

	deleteSQL  = `DELETE FROM ucpsig_outbox_events WHERE id {in list} AND holder = $2`
	releaseSQL = `UPDATE ucpsig_outbox_events SET holder = NULL, due_at = NULL WHERE id {in list} AND holder = $2`
	renewSQL   = `UPDATE ucpsig_outbox_events SET due_at = {now} + $3 WHERE id {in list} AND holder = $2 RETURNING id`

	// advanceSQL makes an event ready that has become the first of its order. It needs no lease.
	// The coalesce is there for the same reason as in followSQL.
	advanceSQL = `
		UPDATE ucpsig_outbox_events SET due_at = NULL
		WHERE id {in each} SELECT id AS pick ` + itemsOrder + firstOnly + ` {end}
			AND coalesce(due_at, -1) <> -1 AND holder IS NULL AND attempts = 0`
)

// deleteAccepted deletes the events that were accepted, and only then starts on the next of their
// orders. Otherwise a crash could bring one back, and the receiver would get it after a later one.
// This sets the pace of a long order, so it takes one round trip and no lock.
func (r *runner) deleteAccepted(ctx context.Context) error {
	if len(r.accepted) == 0 {
		return nil
	}
	ids := make([]string, len(r.accepted))
	for i, j := range r.accepted {
		ids[i] = strconv.FormatInt(j.events[0].id, 10)
	}
	// PostgreSQL runs several statements as one transaction, but only if they have no arguments.
	//nolint:gosec // only numbers are written in
	statements := r.db.setUpSQL +
		fmt.Sprintf("DELETE FROM ucpsig_outbox_events WHERE id IN (%s) AND holder = %d", strings.Join(ids, ","), r.id)
	result, err := r.db.pool.ExecContext(ctx, statements)
	if err != nil {
		return err
	}
	deleted, err := result.RowsAffected()
	if err != nil {
		return err
	}

	// If a lease was lost, we do not learn which. All these jobs end, and their orders are claimed anew.
	areAllOurs := deleted == int64(len(r.accepted))
	for _, j := range r.accepted {
		j.events = j.events[1:]
		if areAllOurs && len(j.events) > 0 {
			r.startAttempt(j)
		} else {
			r.end(outcome{job: j, verdict: untried})
		}
	}
	r.accepted = nil
	return nil
}

// A refusal is an attempt that failed, on its way to the database.
type refusal struct {
	Event  int64  `json:"event"`
	Reason string `json:"reason"`
	Wait   int64  `json:"wait"` // in milliseconds
}

func (o outcome) refusal() refusal {
	return refusal{
		Event:  o.job.events[0].id,
		Reason: strings.ReplaceAll(o.reason, "\x00", ""), // which PostgreSQL's text cannot hold
		Wait:   o.wait.Milliseconds(),
	}
}

// settle stores how jobs ended, and lets go of their events.
func (r *runner) settle(ctx context.Context, s session) error {
	var retries, failures []refusal
	var failedIDs, left, advanced, putOff []int64
	for _, result := range r.ended {
		events := result.job.events
		switch result.verdict {
		case retry:
			retries = append(retries, result.refusal())
			putOff = append(putOff, result.job.order)
			events = events[1:]
		case failed:
			failures = append(failures, result.refusal())
			failedIDs = append(failedIDs, events[0].id)
			advanced = append(advanced, result.job.order)
			events = events[1:]
		default:
			advanced = append(advanced, result.job.order)
		}
		left = appendIDs(left, events)
	}
	if err := execList(ctx, s, retrySQL, retries, r.id); err != nil {
		return err
	}
	if err := execList(ctx, s, keepFailuresSQL, failures, r.id, idOffset); err != nil {
		return err
	}
	if err := execList(ctx, s, deleteSQL, failedIDs, r.id); err != nil {
		return err
	}
	if err := execList(ctx, s, releaseSQL, left, r.id); err != nil {
		return err
	}
	if err := execList(ctx, s, followSQL, putOff, r.shop); err != nil {
		return err
	}
	return execList(ctx, s, advanceSQL, advanced, r.shop)
}

// agingJobs returns the jobs whose leases are to be renewed.
func (r *runner) agingJobs() []*job {
	var aging []*job
	for _, j := range r.jobs {
		if time.Since(j.renewed) > renewEvery {
			aging = append(aging, j)
		}
	}
	return aging
}

// renew extends the leases of jobs, and returns the IDs of the events that are still ours.
func (r *runner) renew(ctx context.Context, s session, jobs []*job) (map[int64]bool, error) {
	var ids []int64
	for _, j := range jobs {
		ids = appendIDs(ids, j.events)
	}
	rows, err := queryList[single[int64]](ctx, s, renewSQL, ids, r.id, leaseFor.Milliseconds())
	if err != nil {
		return nil, err
	}
	renewed := make(map[int64]bool, len(rows))
	for _, id := range rows {
		renewed[id.value] = true
	}
	return renewed, nil
}

func appendIDs(ids []int64, events []eventRow) []int64 {
	for _, e := range events {
		ids = append(ids, e.id)
	}
	return ids
}
