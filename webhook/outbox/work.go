package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"

	"github.com/ucpsig/ucpsig/webhook"
)

const (
	// A job loads a few events, and many only when those were accepted, so that a receiver
	// that hangs costs little memory. After that it leaves its slot to other orders.
	firstLoad  = 8
	secondLoad = 256

	// After this many failures in a row, a job keeps its slot a while after each one. A dead
	// receiver refuses quickly, and would otherwise keep the database busy with its retries.
	deadAfter = 100
	deadRest  = 250 * time.Millisecond

	waitAfterPanic   = 2 * time.Second
	waitIfUnreadable = 30 * time.Second
)

// An outcome is how a job ended. Events are named by their IDs, which are never 0. The zero
// value changes no event, and leaves the order due at once.
type outcome struct {
	finished int64         // an event to delete, since it was accepted or failed for good
	failure  *finalFailure // set if it failed for good

	retry int64         // an event to try again
	began time.Time     // when its first attempt began
	wait  time.Duration // until the order is due
}

// work delivers an order, if the order is on offer and this Run has a slot for it.
func (r *runner) work(ctx context.Context, job *river.Job[orderJob]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := r.openLease(job.Args.Order, cancel)
	if l == nil {
		return nil
	}
	// The user's hooks run in an attempt. If one panics, River recovers and logs it.
	result := outcome{wait: waitAfterPanic}
	defer func() { r.closeLease(l, result) }()

	receiver := job.Args.Receiver
	g := r.takeSlot(receiver)
	if g == nil {
		result = outcome{} // for a replica that has one
		return nil
	}
	defer r.freeSlot(receiver)
	result = r.deliver(ctx, l, g)
	failuresInARow := r.countFailures(receiver, result)
	if failuresInARow > deadAfter {
		sleep(deadRest, r.stopping)
	}
	return nil
}

// deliver sends the order's events one after another, until one is not accepted.
func (r *runner) deliver(ctx context.Context, l *lease, g gate) outcome {
	for _, limit := range []int{firstLoad, secondLoad} {
		events := r.nextEvents(ctx, l, limit)
		for i, e := range events {
			result := r.attempt(ctx, e, g)
			isLast := i == len(events)-1 && len(events) < limit
			if isLast || !result.isAccepted() {
				return result
			}
			mayGoOn := r.acknowledge(ctx, e.id)
			if !mayGoOn {
				return result
			}
		}
		if len(events) == 0 {
			break
		}
	}
	return outcome{}
}

func (o outcome) isAccepted() bool {
	return o.finished != 0 && o.failure == nil
}

// attempt tries once to send an event, when the gate lets it.
func (r *runner) attempt(ctx context.Context, e eventRow, g gate) outcome {
	select {
	case g <- struct{}{}:
		defer func() { <-g }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil || isClosed(r.stopping) {
		return outcome{}
	}
	d, err := decode(e.delivery)
	if err != nil { // during an upgrade, another replica can read it
		r.cfg.Logger.ErrorContext(ctx, "an event is kept for later", "id", e.id, "error", err)
		return outcome{wait: waitIfUnreadable}
	}
	// Retries are paced from the first attempt, however long the event waited for its turn.
	began := e.began
	if began.IsZero() {
		began = time.Now()
	}
	d.Event.Queued = began

	err = r.cfg.Sender.Attempt(ctx, d.URL, d.Event)
	if err == nil {
		return outcome{finished: e.id}
	}
	failure, ok := errors.AsType[*webhook.DeliveryError](err)
	if !ok {
		failure = &webhook.DeliveryError{Err: err}
	}
	switch {
	case failure.Status == 0 && ctx.Err() != nil: // cut short by the end of Run or of the lease
		return outcome{}
	case !failure.Retry:
		return outcome{finished: e.id, failure: newFinalFailure(e.id, d, failure.Error())}
	case time.Since(began)+failure.RetryAfter > r.cfg.RetryFor:
		reason := fmt.Sprintf("no retry was left within %v: %v", r.cfg.RetryFor, failure)
		return outcome{finished: e.id, failure: newFinalFailure(e.id, d, reason)}
	}
	return outcome{retry: e.id, began: began, wait: failure.RetryAfter}
}

// countFailures notes how a job ended, and returns the receiver's failures in a row.
func (r *runner) countFailures(receiver string, result outcome) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if result.retry == 0 && result.failure == nil {
		delete(r.failures, receiver)
		return 0
	}
	r.failures[receiver]++
	return r.failures[receiver]
}
