package outbox

// Dispatching turns stored events into jobs, in two steps.
//
// To file an event is to mark it as safe to send, and to give its order a row in
// ucpsig_outbox_orders. An event is filed only when no earlier one of its order can still
// be committed (see enqueue.go). A job reads the order afterwards, so it sees them all, and
// it stops at the first that is not filed. A receiver's events are filed only while few of
// its orders are due, or a retry would wait behind its whole backlog.
//
// To offer an order is to put its due time off a little and insert a job. If the job is
// lost, the order falls due again. A Run offers only as many as it has slots for.
//
// Every query here finds a receiver's rows through an index and reads a limited number of
// them. Its cost grows with the number of receivers, and not with their backlogs.

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	offered  = 0 // the holder of an order whose job has not begun; the SQL has this number too
	offerFor = 2 * time.Second

	// These bound one transaction.
	receiversPerDispatch = 128
	filedPerReceiver     = 256
)

const (
	// The recursive queries step from one receiver's name to the next in an index.
	surveySQL = `
		WITH RECURSIVE with_orders (name) AS (
			SELECT min(receiver) FROM ucpsig_outbox_orders
			UNION ALL
			SELECT (SELECT min(receiver) FROM ucpsig_outbox_orders WHERE receiver > name)
			FROM with_orders WHERE name IS NOT NULL
		), with_new (name) AS (
			SELECT min(receiver) FROM ucpsig_outbox_events WHERE NOT filed
			UNION ALL
			SELECT (SELECT min(receiver) FROM ucpsig_outbox_events WHERE NOT filed AND receiver > name)
			FROM with_new WHERE name IS NOT NULL
		), counts (name, due, offered, unfiled) AS (
			SELECT name, (SELECT count(*) FROM (
				SELECT 1 FROM ucpsig_outbox_orders WHERE receiver = name AND due_at <= {now} LIMIT $1) AS due), 0, 0
			FROM with_orders
			UNION ALL
			SELECT receiver, 0, 1, 0 FROM ucpsig_outbox_orders WHERE holder = 0 AND due_at > {now}
			UNION ALL
			SELECT name, 0, 0, 1 FROM with_new WHERE name IS NOT NULL
		)
		SELECT name, max(due), sum(offered), max(unfiled) FROM counts
		GROUP BY name HAVING sum(due + offered + unfiled) > 0`

	fileSQL = `
		UPDATE ucpsig_outbox_events SET filed = TRUE WHERE id {in each}
			SELECT id AS pick FROM ucpsig_outbox_events
			WHERE NOT filed AND receiver BETWEEN item.value AND item.value AND {unannounced}
			ORDER BY receiver, id LIMIT $2 {end}
		RETURNING order_key, receiver`

	dueSQL = `
		SELECT order_key, receiver FROM ucpsig_outbox_orders WHERE order_key {in each}
			SELECT order_key AS pick FROM ucpsig_outbox_orders
			WHERE receiver = item.value AND due_at <= {now} ORDER BY due_at LIMIT $2 {end}
		ORDER BY due_at`

	offerSQL = `UPDATE ucpsig_outbox_orders SET holder = 0, due_at = {now} + $2 WHERE order_key {in list}`
)

// A demand is what one receiver is waiting for.
type demand struct {
	receiver string
	due      int // orders, counted up to a receiver's slots
	offered  int // orders, by any replica
	unfiled  bool
}

func (d *demand) columns() []any { return []any{&d.receiver, &d.due, &d.offered, &d.unfiled} }

// A plan is what one dispatch will do.
type plan struct {
	file  []string       // receivers
	offer map[string]int // the most orders, by receiver
}

func (r *runner) dispatch(ctx context.Context) error {
	demands, err := r.survey(ctx)
	if err != nil {
		return err
	}
	p := r.plan(demands)
	if len(p.offer) == 0 {
		return nil
	}
	var filed int
	var jobs []orderJob
	err = r.db.withLock(ctx, func(s session) error {
		filed, err = fileEvents(ctx, s, p.file)
		if err != nil {
			return err
		}
		jobs, err = offerOrders(ctx, s, p.offer)
		return err
	})
	if err != nil {
		return err
	}
	mayHaveMoreEvents := filed >= filedPerReceiver
	mayHaveMoreReceivers := len(p.offer) == receiversPerDispatch && len(jobs) > 0
	if mayHaveMoreEvents || mayHaveMoreReceivers {
		r.wake.send()
	}
	return r.insertJobs(ctx, jobs)
}

func (r *runner) survey(ctx context.Context) (demands []demand, err error) {
	err = r.db.read(ctx, func(s session) error {
		demands, err = query[demand](ctx, s, surveySQL, r.slots.perReceiver)
		return err
	})
	return demands, err
}

// plan shares out the free slots, first to the receiver that has waited longest for one.
// The age of its events does not count, or an old backlog would always come first.
func (r *runner) plan(demands []demand) plan {
	r.mu.Lock()
	free := r.slots.clone()
	r.mu.Unlock()

	now := time.Now()
	since := make(map[string]time.Time, len(demands))
	for _, d := range demands {
		free.take(d.receiver, d.offered) // those jobs may come here
		since[d.receiver] = now
		if earlier, ok := r.waitingSince[d.receiver]; ok {
			since[d.receiver] = earlier
		}
	}
	slices.SortFunc(demands, func(a, b demand) int { return since[a.receiver].Compare(since[b.receiver]) })

	p := plan{offer: map[string]int{}}
	for _, d := range demands {
		want := d.due
		if d.unfiled {
			want = r.slots.perReceiver
		}
		got := free.take(d.receiver, want)
		if got == 0 {
			continue
		}
		delete(since, d.receiver)
		p.offer[d.receiver] = got
		if d.unfiled && d.due < r.slots.perReceiver {
			p.file = append(p.file, d.receiver)
		}
		if len(p.offer) == receiversPerDispatch {
			break
		}
	}
	r.waitingSince = since
	return p
}

// fileEvents files the oldest new events of each receiver, and returns how many there were.
func fileEvents(ctx context.Context, s session, receivers []string) (int, error) {
	filed, err := queryList[orderJob](ctx, s, fileSQL, receivers, filedPerReceiver)
	if err != nil {
		return 0, err
	}
	var orders []orderRow
	for _, job := range slices.Compact(slices.Clone(filed)) {
		orders = append(orders, orderRow{Order: job.Order, Receiver: job.Receiver})
	}
	return len(filed), execList(ctx, s, addOrdersSQL, orders)
}

// offerOrders offers the orders that have been due longest, and returns the jobs to insert.
func offerOrders(ctx context.Context, s session, most map[string]int) ([]orderJob, error) {
	receivers := slices.Collect(maps.Keys(most))
	limit := slices.Max(slices.Collect(maps.Values(most)))
	due, err := queryList[orderJob](ctx, s, dueSQL, receivers, limit)
	if err != nil {
		return nil, err
	}
	var jobs []orderJob
	var orders []int64
	counts := map[string]int{}
	for _, job := range due {
		counts[job.Receiver]++
		if counts[job.Receiver] <= most[job.Receiver] {
			jobs = append(jobs, job)
			orders = append(orders, job.Order)
		}
	}
	return jobs, execList(ctx, s, offerSQL, orders, offerFor.Milliseconds())
}
