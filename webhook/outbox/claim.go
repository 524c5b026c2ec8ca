package outbox

// Claiming turns ready events into jobs. Each query here goes through an index and reads a limited
// number of rows for each receiver that has something ready. So neither the backlog of one receiver
// nor the number of receivers that await a retry slows the others down.

import (
	"cmp"
	"context"
	"slices"
)

// These bound one transaction.
const (
	lanesPerRound = 512
	rowsPerRound  = 1024
)

// itemsOrder and thisOrder select the events of the order in item.value, or of the row "this".
const (
	itemsOrder = `FROM ucpsig_outbox_events
		WHERE order_key BETWEEN CAST(item.value AS BIGINT) AND CAST(item.value AS BIGINT) AND {ours}`
	thisOrder = `FROM ucpsig_outbox_events WHERE order_key BETWEEN this.order_key AND this.order_key AND {ours}`
	firstOnly = ` ORDER BY order_key, id LIMIT 1`
)

const (
	// wakeSQL makes events ready whose retry has come or whose lease has run out.
	wakeSQL = `
		UPDATE ucpsig_outbox_events SET due_at = NULL, holder = NULL WHERE id {in query}
			SELECT id FROM ucpsig_outbox_events WHERE due_at <= {now} ORDER BY due_at, id LIMIT $1 {end query}`

	// The recursion steps from one receiver's name to the next in the index of ready events.
	lanesSQL = `
		WITH RECURSIVE lanes (owner, name) AS (
			SELECT owner, (SELECT min(receiver) FROM ucpsig_outbox_events WHERE due_at IS NULL AND shop = owner)
			FROM (SELECT '' AS owner UNION ALL SELECT $1) AS owners
			UNION ALL
			SELECT owner, (
				SELECT min(receiver) FROM ucpsig_outbox_events WHERE due_at IS NULL AND shop = owner AND receiver > name)
			FROM lanes WHERE name IS NOT NULL
		)
		SELECT owner, name FROM lanes WHERE name IS NOT NULL`

	// readySQL returns the oldest events of each lane.
	readySQL = `
		SELECT shop, receiver, order_key FROM ucpsig_outbox_events WHERE id {in each}
			SELECT id AS pick FROM ucpsig_outbox_events
			WHERE due_at IS NULL AND shop = item.value ->> 'shop'
				AND receiver BETWEEN item.value ->> 'receiver' AND item.value ->> 'receiver'
			ORDER BY receiver, id LIMIT $2 {end}
		ORDER BY id`

	// leaseSQL takes the first events of each order whose very first is ready.
	leaseSQL = `
		UPDATE ucpsig_outbox_events SET holder = $3, due_at = {now} + $4 WHERE id {in each}
			SELECT id AS pick ` + itemsOrder + ` AND (SELECT due_at ` + itemsOrder + firstOnly + `) IS NULL
			ORDER BY order_key, id LIMIT $5 {end}
		RETURNING id, order_key, receiver, delivery, {now} - queued_at, {now} - tried_at`

	// followSQL puts the ready events of an order off for as long as its first. The coalesce
	// keeps the planner away from the index of all ready events.
	followSQL = `
		UPDATE ucpsig_outbox_events AS this SET due_at = (SELECT due_at ` + thisOrder + firstOnly + `)
		WHERE id {in each}
			SELECT id AS pick ` + itemsOrder + ` AND coalesce(due_at, -1) = -1 ORDER BY order_key, id {end}`
)

// A lane is the ready events of one shop for one receiver.
type lane struct {
	Shop     string `json:"shop"`
	Receiver string `json:"receiver"`
}

func (l *lane) columns() []any { return []any{&l.Shop, &l.Receiver} }

// A readyRow names the order of a ready event.
type readyRow struct {
	lane  lane
	order int64
}

func (r *readyRow) columns() []any { return append(r.lane.columns(), &r.order) }

// An eventRow is an event that this Run has a lease on.
type eventRow struct {
	id       int64
	order    int64
	receiver string
	delivery []byte
	queued   moment
	tried    moment // when its first attempt failed; zero if none has
}

func (e *eventRow) columns() []any {
	return []any{&e.id, &e.order, &e.receiver, &e.delivery, &e.queued, &e.tried}
}

// A claim is what one round took on.
type claim struct {
	events      [][]eventRow // for each new job, with the oldest first
	line        []lane       // as runner.line
	mayHaveMore bool         // another round could take on more at once
}

// claim takes leases on as many orders as there are slots for, first for the lanes that have waited
// longest. A ready event may turn out to be behind one that is put off, and then follows that.
func (r *runner) claim(ctx context.Context, s session) (claim, error) {
	if err := s.exec(ctx, wakeSQL, rowsPerRound); err != nil {
		return claim{}, err
	}
	lanes, err := query[lane](ctx, s, lanesSQL, r.shop)
	if err != nil {
		return claim{}, err
	}
	line := lineUp(r.line, lanes)
	front := r.frontOf(line)
	limit := rowsForEach(len(front))
	ready, err := queryList[readyRow](ctx, s, readySQL, front, limit)
	if err != nil {
		return claim{}, err
	}

	wanted, held, served := r.share(front, ready)
	perOrder := rowsForEach(len(wanted))
	events, err := queryList[eventRow](ctx, s, leaseSQL, wanted, r.shop, r.id, leaseFor.Milliseconds(), perOrder)
	if err != nil {
		return claim{}, err
	}
	if err := execList(ctx, s, followSQL, slices.Concat(wanted, held), r.shop); err != nil {
		return claim{}, err
	}
	return claim{
		events:      byOrder(events),
		line:        slices.DeleteFunc(line, func(l lane) bool { return served[l] }),
		mayHaveMore: len(wanted) > 0 && len(ready) >= limit,
	}, nil
}

// lineUp returns the lanes, with those that were already in line first and in the same order.
// The age of their events does not count, or an old backlog would always come first.
func lineUp(line, lanes []lane) []lane {
	lead := make(map[lane]int, len(line)) // how far a lane is ahead of a newcomer
	for place, l := range line {
		lead[l] = len(line) - place
	}
	slices.SortStableFunc(lanes, func(a, b lane) int { return cmp.Compare(lead[b], lead[a]) })
	return lanes
}

// frontOf returns the first lanes of the line that can have a slot.
func (r *runner) frontOf(line []lane) []lane {
	var front []lane
	for _, l := range line {
		if len(front) < lanesPerRound && r.slots.hasRoom(l.Receiver) {
			front = append(front, l)
		}
	}
	return front
}

// rowsForEach divides a round's rows among n lanes or orders.
func rowsForEach(n int) int {
	return min(max(rowsPerRound/max(n, 1), 8), 256)
}

// share gives the free slots to the orders of ready events, lane by lane. It returns the orders that
// got one, those that have a job already, and the lanes that were served.
func (r *runner) share(front []lane, ready []readyRow) (wanted, held []int64, served map[lane]bool) {
	orders := map[lane][]int64{}
	seen := map[int64]bool{}
	for _, row := range ready {
		if !seen[row.order] {
			seen[row.order] = true
			orders[row.lane] = append(orders[row.lane], row.order)
		}
	}
	free := r.slots.clone()
	served = map[lane]bool{}
	for _, l := range front {
		for _, order := range orders[l] {
			switch {
			case r.jobs[order] != nil:
				held = append(held, order)
			case free.hasRoom(l.Receiver):
				free.take(l.Receiver)
				wanted = append(wanted, order)
				served[l] = true
			}
		}
	}
	return wanted, held, served
}

func byOrder(events []eventRow) [][]eventRow {
	slices.SortFunc(events, func(a, b eventRow) int { return cmp.Compare(a.id, b.id) })
	var groups [][]eventRow
	places := map[int64]int{}
	for _, e := range events {
		if _, isKnown := places[e.order]; !isKnown {
			places[e.order] = len(groups)
			groups = append(groups, nil)
		}
		groups[places[e.order]] = append(groups[places[e.order]], e)
	}
	return groups
}
