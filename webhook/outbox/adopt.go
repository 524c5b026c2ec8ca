package outbox

// Earlier releases kept each event in a River job. Adopting one deletes the job and inserts
// the event in the same transaction. New adopts them all, and Run looks for more now and then,
// because during a rolling upgrade the old replicas go on enqueueing. There are two kinds:
//
//   - ucpsig_event, from the first outbox. Such a job is unfinished while the table
//     ucpsig_outbox has a row for it, even if another River client has discarded it.
//   - order_webhook, from a copy of examples/cluster that had a River worker of its own.

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
)

// An adopted event's ID is its job's minus this offset, so it comes before every event that
// this release enqueues. A failure's ID is its event's plus the offset, so it cannot meet the
// job IDs that earlier releases gave their failures.
const jobIDOffset = 1 << 48

const (
	firstOutboxKind = "ucpsig_event"
	exampleKind     = "order_webhook"
	adoptAtOnce     = 500

	// A shop may have jobs of its own with the example's kind.
	adoptableSQL = `(kind = '` + firstOutboxKind + `' OR finalized_at IS NULL
		AND CAST(args -> 'event' ->> 'format' AS TEXT) = '1' AND args ->> 'url' IS NOT NULL)`

	takeJobsSQL = `DELETE FROM river_job WHERE id {in list} RETURNING id`
	takeRowsSQL = `DELETE FROM ucpsig_outbox WHERE job {in list} RETURNING job, queue, order_key, queued_at`

	adoptSQL = `
		INSERT INTO ucpsig_outbox_events (id, order_key, receiver, queued_at, filed, delivery)
		SELECT CAST(value ->> 'id' AS BIGINT), CAST(value ->> 'order' AS BIGINT), value ->> 'receiver',
			CAST(value ->> 'queued_at' AS BIGINT), CAST(value ->> 'filed' AS BOOLEAN), value ->> 'delivery'
		FROM {objects}`
)

// An adoptedEvent is a job on its way to ucpsig_outbox_events.
type adoptedEvent struct {
	job *rivertype.JobRow

	ID       int64  `json:"id"`
	Order    int64  `json:"order"`
	Receiver string `json:"receiver"`
	QueuedAt int64  `json:"queued_at"`
	Filed    bool   `json:"filed"`
	Delivery string `json:"delivery"`
}

// A firstOutboxRow is a row of ucpsig_outbox.
type firstOutboxRow struct {
	job      int64
	queue    string
	order    int64
	queuedAt int64
}

func (r *firstOutboxRow) columns() []any { return []any{&r.job, &r.queue, &r.order, &r.queuedAt} }

func (o *Outbox) adopt(ctx context.Context) error {
	params := river.NewJobListParams().Kinds(firstOutboxKind, exampleKind).Where(adoptableSQL).
		OrderBy(river.JobListOrderByID, river.SortOrderAsc).First(adoptAtOnce)
	for {
		page, err := o.jobs.JobList(ctx, params)
		if err != nil || len(page.Jobs) == 0 {
			return err
		}
		err = o.db.withLock(ctx, func(s session) error { return adoptJobs(ctx, s, page.Jobs) })
		if err != nil {
			return err
		}
		params = params.After(page.LastCursor)
	}
}

func adoptJobs(ctx context.Context, s session, jobs []*rivertype.JobRow) error {
	events, err := takeUnfinished(ctx, s, jobs)
	if err != nil {
		return err
	}
	var orders []orderRow
	for _, e := range events {
		e.ID = e.job.ID - jobIDOffset
		e.Delivery = string(e.job.EncodedArgs)
		// An event that was tried keeps its retry time and what is left of its RetryFor.
		if e.job.Kind == firstOutboxKind && e.job.AttemptedAt != nil {
			e.Filed = true
			orders = append(orders, e.triedOrder())
		}
	}
	if err := execList(ctx, s, adoptSQL, events); err != nil {
		return err
	}
	return execList(ctx, s, addOrdersSQL, orders)
}

// takeUnfinished deletes the jobs, and returns those that still had an event to deliver.
func takeUnfinished(ctx context.Context, s session, jobs []*rivertype.JobRow) ([]*adoptedEvent, error) {
	byID := map[int64]*rivertype.JobRow{}
	examples := map[int64]delivery{}
	var ids []int64
	for _, job := range jobs {
		if job.Kind == exampleKind {
			d, err := decode(job.EncodedArgs)
			if err != nil {
				continue // not ours after all
			}
			examples[job.ID] = d
		}
		byID[job.ID] = job
		ids = append(ids, job.ID)
	}
	taken, err := queryList[integer](ctx, s, takeJobsSQL, ids) // another replica may have been first
	if err != nil {
		return nil, err
	}

	var events []*adoptedEvent
	var withRows []int64
	for _, id := range taken {
		job := byID[int64(id)]
		d, isExample := examples[job.ID]
		if !isExample {
			withRows = append(withRows, job.ID)
			continue
		}
		events = append(events, &adoptedEvent{
			job:      job,
			Order:    d.orderKey(),
			Receiver: d.receiver(),
			QueuedAt: d.Event.Time.UnixMilli(),
		})
	}
	rows, err := queryList[firstOutboxRow](ctx, s, takeRowsSQL, withRows)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		job := byID[row.job]
		if job.State == rivertype.JobStateCompleted || job.State == rivertype.JobStateCancelled {
			continue
		}
		receiver := strings.TrimPrefix(row.queue, "ucpsig_outbox_")
		events = append(events, &adoptedEvent{job: job, Order: row.order, Receiver: receiver, QueuedAt: row.queuedAt})
	}
	return events, nil
}

func (e *adoptedEvent) triedOrder() orderRow {
	due := e.job.ScheduledAt
	if e.job.State == rivertype.JobStateRunning { // an old replica may be sending it right now
		due = e.job.AttemptedAt.Add(leaseFor)
	}
	order := orderRow{Order: e.Order, Receiver: e.Receiver, Wait: max(time.Until(due), 0).Milliseconds()}

	var metadata struct {
		Began time.Time `json:"began"`
	}
	_ = json.Unmarshal(e.job.Metadata, &metadata) // there is none before the first failure
	if !metadata.Began.IsZero() {
		order.TriedEvent = e.ID
		order.TriedAt = metadata.Began.UnixMilli()
	}
	return order
}
