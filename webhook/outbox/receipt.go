package outbox

// An accepted event is deleted before the next one of its order is sent. Otherwise a crash
// could bring it back, and the receiver would get it after a later one. That deletion sets
// the pace of a long order, so it takes one round trip and no lock.

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// A receipt says that an event was accepted.
type receipt struct {
	event  int64
	stored chan<- bool
}

// acknowledge deletes an accepted event, and reports whether the job may send the next.
func (r *runner) acknowledge(ctx context.Context, event int64) bool {
	stored := make(chan bool, 1)
	select {
	case r.receipts <- receipt{event: event, stored: stored}:
	case <-ctx.Done():
		return false
	}
	select {
	case ok := <-stored:
		return ok
	case <-ctx.Done():
		return false
	}
}

// storeReceipts serves acknowledge until ctx ends. Receipts that come during one commit
// share the next.
func (r *runner) storeReceipts(ctx context.Context) {
	for {
		var batch []receipt
		select {
		case first := <-r.receipts:
			batch = append(batch, first)
		case <-ctx.Done():
			return
		}
		for len(r.receipts) > 0 {
			batch = append(batch, <-r.receipts)
		}
		deleted, err := r.deleteAccepted(ctx, batch)
		r.report(ctx, err)

		// If an order is no longer ours, we do not learn which. All stop, and settle finds out.
		all := err == nil && deleted == int64(len(batch))
		for _, waiting := range batch {
			waiting.stored <- all
		}
	}
}

// deleteAccepted deletes the events whose orders are still ours, and returns how many.
func (r *runner) deleteAccepted(ctx context.Context, batch []receipt) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	ids := make([]string, len(batch))
	for i, accepted := range batch {
		ids[i] = strconv.FormatInt(accepted.event, 10)
	}
	// PostgreSQL runs several statements as one transaction, but only if they have no arguments.
	//nolint:gosec // only numbers are written in
	statements := r.db.setUpSQL + fmt.Sprintf(`
		DELETE FROM ucpsig_outbox_events AS this WHERE id IN (%s)
			AND (SELECT holder FROM ucpsig_outbox_orders WHERE order_key = this.order_key) = %d`,
		strings.Join(ids, ","), r.id)
	result, err := r.db.pool.ExecContext(ctx, statements)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
