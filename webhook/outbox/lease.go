package outbox

// A lease is the right to send an order's events and to change their rows. It is the order's
// holder and due_at: while due_at lies ahead nobody offers the order, and a job can only take
// an order that is on offer. So a second job for the same order finds nothing to do.
//
// A job notes on its lease what it needs, and settle does that for all jobs in one
// transaction. If the transaction fails, the notes stay and it is tried again. A job whose
// lease was not renewed in time is cancelled before another replica can take the order.

import (
	"context"
	"time"
)

const (
	leaseFor   = 20 * time.Second
	trustFor   = leaseFor - 2*time.Second
	renewEvery = 4 * time.Second
)

const (
	holdSQL = `
		UPDATE ucpsig_outbox_orders SET holder = $2, due_at = {now} + $4
		WHERE order_key {in list} AND holder IN ($2, $3)
		RETURNING order_key, receiver, tried_event, tried_at`

	loadSQL = `
		SELECT id, order_key, filed, delivery FROM ucpsig_outbox_events WHERE id {in each}
			SELECT id AS pick FROM ucpsig_outbox_events
			WHERE order_key BETWEEN CAST(item.value AS BIGINT) AND CAST(item.value AS BIGINT)
			ORDER BY order_key, id LIMIT $2 {end}
		ORDER BY id`

	deleteEventsSQL = `DELETE FROM ucpsig_outbox_events WHERE id {in list}`

	// If the order has a first event that is not filed, filing it brings the row back.
	dropOrdersSQL = `
		DELETE FROM ucpsig_outbox_orders AS this WHERE order_key {in list} AND (
			SELECT filed FROM ucpsig_outbox_events WHERE order_key BETWEEN this.order_key AND this.order_key
			ORDER BY order_key, id LIMIT 1) IS NOT TRUE
		RETURNING order_key`

	insertOrdersSQL = `
		INSERT INTO ucpsig_outbox_orders (order_key, receiver, due_at, tried_event, tried_at)
		SELECT CAST(value ->> 'order' AS BIGINT), value ->> 'receiver', {now} + CAST(value ->> 'wait' AS BIGINT),
			CAST(value ->> 'tried_event' AS BIGINT), CAST(value ->> 'tried_at' AS BIGINT)
		FROM {objects} WHERE TRUE ON CONFLICT (order_key) `
	addOrdersSQL     = insertOrdersSQL + `DO NOTHING`
	releaseOrdersSQL = insertOrdersSQL + `DO UPDATE SET
		holder = NULL, due_at = excluded.due_at, tried_event = excluded.tried_event, tried_at = excluded.tried_at`
)

// An orderRow is a row of ucpsig_outbox_orders.
type orderRow struct {
	Order    int64  `json:"order"`
	Receiver string `json:"receiver"`
	Wait     int64  `json:"wait"` // milliseconds until it is due

	// The event that is being retried, and when its first attempt began.
	TriedEvent int64 `json:"tried_event"`
	TriedAt    int64 `json:"tried_at"`
}

func (o *orderRow) columns() []any { return []any{&o.Order, &o.Receiver, &o.TriedEvent, &o.TriedAt} }

// An eventRow is a row of ucpsig_outbox_events.
type eventRow struct {
	id       int64
	order    int64
	filed    bool
	delivery []byte
	began    time.Time // of its first attempt, from the orderRow; zero if there was none
}

func (e *eventRow) columns() []any { return []any{&e.id, &e.order, &e.filed, &e.delivery} }

// A lease is what a job and settle share. runner.mu guards the fields that change.
type lease struct {
	order  int64
	cancel context.CancelFunc // ends the job
	expiry *time.Timer        // calls cancel
	loaded chan []eventRow    // answers wants

	renewed time.Time // zero until the order is taken
	wants   int       // how many events the job is waiting for
	outcome *outcome  // set when the job has ended
}

// openLease returns nil if this Run has a lease on the order already.
func (r *runner) openLease(order int64, cancel context.CancelFunc) *lease {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leases[order] != nil {
		return nil
	}
	l := &lease{
		order:  order,
		cancel: cancel,
		expiry: time.AfterFunc(trustFor, cancel),
		loaded: make(chan []eventRow, 1),
	}
	r.leases[order] = l
	return l
}

// nextEvents returns up to limit of the order's first events, or none if it is not ours.
func (r *runner) nextEvents(ctx context.Context, l *lease, limit int) []eventRow {
	r.mu.Lock()
	l.wants = limit
	r.mu.Unlock()
	r.wake.send()
	select {
	case events := <-l.loaded:
		return events
	case <-ctx.Done():
		return nil
	}
}

func (r *runner) closeLease(l *lease, result outcome) {
	r.mu.Lock()
	l.wants = 0
	l.outcome = &result
	r.mu.Unlock()
	r.wake.send()
}

// A settlement is one transaction's work on leases.
type settlement struct {
	holder int64
	leases []lease // copies, as they were when it began

	held   map[int64]orderRow   // the orders that are ours
	events map[int64][]eventRow // by order
}

// settle takes, renews and releases leases, and loads the events that jobs are waiting for.
func (r *runner) settle(ctx context.Context) error {
	began := time.Now()
	st := &settlement{
		holder: r.id,
		leases: r.unsettledLeases(),
		held:   map[int64]orderRow{},
		events: map[int64][]eventRow{},
	}
	if len(st.leases) == 0 {
		return nil
	}
	err := r.db.withLock(ctx, func(s session) error {
		if err := st.hold(ctx, s); err != nil {
			return err
		}
		if err := st.release(ctx, s); err != nil {
			return err
		}
		return st.load(ctx, s)
	})
	if err != nil {
		return err
	}
	r.tellJobs(st, began)
	for _, l := range st.ended() {
		if l.outcome.failure != nil {
			l.outcome.failure.log(ctx, r.cfg.Logger)
		}
	}
	return nil
}

func (r *runner) unsettledLeases() []lease {
	r.mu.Lock()
	defer r.mu.Unlock()
	var unsettled []lease
	for _, l := range r.leases {
		needsRenewal := !l.renewed.IsZero() && time.Since(l.renewed) > renewEvery
		if l.wants > 0 || l.outcome != nil || needsRenewal {
			unsettled = append(unsettled, *l)
		}
	}
	return unsettled
}

// hold takes or renews each order, and so finds out which are ours.
func (st *settlement) hold(ctx context.Context, s session) error {
	byHolder := map[int64][]int64{}
	for _, l := range st.leases {
		expected := st.holder
		if l.renewed.IsZero() {
			expected = offered
		}
		byHolder[expected] = append(byHolder[expected], l.order)
	}
	for expected, orders := range byHolder {
		rows, err := queryList[orderRow](ctx, s, holdSQL, orders, st.holder, expected, leaseFor.Milliseconds())
		if err != nil {
			return err
		}
		for _, row := range rows {
			st.held[row.Order] = row
		}
	}
	return nil
}

// ended returns the leases whose jobs have ended and whose orders are still ours.
func (st *settlement) ended() []lease {
	var ended []lease
	for _, l := range st.leases {
		if _, ours := st.held[l.order]; ours && l.outcome != nil {
			ended = append(ended, l)
		}
	}
	return ended
}

// release stores how jobs ended, and lets go of their orders.
func (st *settlement) release(ctx context.Context, s session) error {
	var failures []*finalFailure
	var finished, orders []int64
	outcomes := map[int64]*outcome{}
	for _, l := range st.ended() {
		orders = append(orders, l.order)
		outcomes[l.order] = l.outcome
		if l.outcome.finished != 0 {
			finished = append(finished, l.outcome.finished)
		}
		if l.outcome.failure != nil {
			failures = append(failures, l.outcome.failure)
		}
	}
	if err := execList(ctx, s, keepFailuresSQL, failures); err != nil {
		return err
	}
	if err := execList(ctx, s, deleteEventsSQL, finished); err != nil {
		return err
	}
	dropped, err := queryList[integer](ctx, s, dropOrdersSQL, orders)
	if err != nil {
		return err
	}
	for _, order := range dropped {
		delete(outcomes, int64(order))
	}

	var rows []orderRow
	for order, result := range outcomes {
		row := st.held[order]
		row.Wait = result.wait.Milliseconds()
		if result.retry != 0 {
			row.TriedEvent = result.retry
			row.TriedAt = result.began.UnixMilli()
		}
		rows = append(rows, row)
	}
	return execList(ctx, s, releaseOrdersSQL, rows)
}

// load reads the events that jobs want, up to the first of each order that is not filed.
func (st *settlement) load(ctx context.Context, s session) error {
	byLimit := map[int][]int64{}
	for _, l := range st.leases {
		if _, ours := st.held[l.order]; ours && l.wants > 0 {
			byLimit[l.wants] = append(byLimit[l.wants], l.order)
		}
	}
	blocked := map[int64]bool{}
	for limit, orders := range byLimit {
		events, err := queryList[eventRow](ctx, s, loadSQL, orders, limit)
		if err != nil {
			return err
		}
		for _, e := range events {
			if !e.filed || blocked[e.order] {
				blocked[e.order] = true
				continue
			}
			if order := st.held[e.order]; order.TriedEvent == e.id {
				e.began = time.UnixMilli(order.TriedAt)
			}
			st.events[e.order] = append(st.events[e.order], e)
		}
	}
	return nil
}

// tellJobs applies a settlement that was committed.
func (r *runner) tellJobs(st *settlement, began time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, asked := range st.leases {
		l := r.leases[asked.order]
		if asked.outcome != nil {
			l.expiry.Stop()
			delete(r.leases, l.order)
			continue
		}
		l.wants -= min(l.wants, asked.wants) // the job may have asked since the settlement began
		if _, ours := st.held[l.order]; !ours {
			l.cancel()
			continue
		}
		l.renewed = began
		l.expiry.Reset(trustFor - time.Since(began))
		if asked.wants > 0 {
			l.loaded <- st.events[l.order]
		}
	}
}
