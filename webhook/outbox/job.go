package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	// A job is cancelled before another replica can take its order, unless its lease is renewed.
	leaseFor   = 20 * time.Second
	trustFor   = leaseFor - 2*time.Second
	renewEvery = 4 * time.Second

	// After this many failures in a row, each job rests before its attempt. A dead receiver
	// refuses quickly, and would otherwise keep the database busy with its retries.
	deadAfter = 100
	deadRest  = 250 * time.Millisecond

	waitAfterPanic     = 2 * time.Second
	waitForLaterFormat = 30 * time.Second
)

// A job sends the events of one order that this Run has a lease on, until one is not accepted.
type job struct {
	order    int64
	receiver string
	events   []eventRow // that are left; the first is being sent

	ctx     context.Context
	cancel  context.CancelFunc
	expiry  *time.Timer // calls cancel
	renewed time.Time
}

func newJob(ctx context.Context, events []eventRow, leased time.Time) *job {
	j := &job{order: events[0].order, receiver: events[0].receiver, events: events}
	j.ctx, j.cancel = context.WithCancel(ctx)
	j.expiry = time.AfterFunc(trustFor, j.cancel)
	j.trustFrom(leased)
	return j
}

// trustFrom takes the time at which the lease was asked for, since the answer may have been slow.
func (j *job) trustFrom(asked time.Time) {
	j.renewed = asked
	j.expiry.Reset(trustFor - time.Since(asked))
}

// A receiver is what a Run knows of one for which it has jobs.
type receiver struct {
	gate     chan struct{} // holds a value for each attempt that is under way
	failures int           // in a row
}

func (rc *receiver) count(v verdict) {
	switch v {
	case accepted:
		rc.failures = 0
	case retry, failed:
		rc.failures++
	}
}

// A verdict says what is to become of the first event of a job.
type verdict int

const (
	untried  verdict = iota // it stays as it was
	accepted                // it is deleted
	retry                   // it is put off
	failed                  // it moves to ucpsig_outbox_failed
)

// An outcome is how an attempt ended.
type outcome struct {
	job     *job
	verdict verdict
	reason  string        // for retry and failed
	wait    time.Duration // for retry
}

func (o outcome) log(ctx context.Context, logger *slog.Logger) {
	if o.verdict != failed {
		return
	}
	row := o.job.events[0]
	d, _ := decode(row.delivery) // a damaged one is known by its ID
	logger.ErrorContext(ctx, "webhook failed for good", "id", row.id+idOffset,
		"url", d.address(), "event", d.Event.ID, "order", d.Event.OrderID, "tenant", d.Event.Tenant)
}

func (r *runner) startJob(events []eventRow, leased time.Time) {
	j := newJob(r.sending, events, leased)
	r.jobs[j.order] = j
	r.slots.take(j.receiver)
	if r.receivers[j.receiver] == nil {
		r.receivers[j.receiver] = &receiver{gate: make(chan struct{}, workers)}
	}
	r.startAttempt(j)
}

// startAttempt sends the job's first event in a goroutine, when the receiver's gate lets it.
func (r *runner) startAttempt(j *job) {
	row := j.events[0]
	rc := r.receivers[j.receiver]
	isDead := rc.failures > deadAfter
	go func() {
		if isDead {
			_ = httpx.Sleep(r.running, deadRest)
		}
		result := r.attemptInTurn(j.ctx, row, rc.gate)
		result.job = j
		r.outcomes <- result
	}()
}

func (r *runner) attemptInTurn(ctx context.Context, row eventRow, gate chan struct{}) outcome {
	select {
	case gate <- struct{}{}:
		defer func() { <-gate }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil || r.running.Err() != nil {
		return outcome{verdict: untried}
	}
	return r.attempt(ctx, row)
}

// attempt tries once to send an event, and decides what becomes of it.
func (o *Outbox) attempt(ctx context.Context, row eventRow) outcome {
	d, err := decode(row.delivery)
	if errors.Is(err, errLaterFormat) { // during an upgrade, another replica can read it
		o.cfg.Logger.ErrorContext(ctx, "an event is kept for later", "id", row.id+idOffset, "error", err)
		return outcome{verdict: retry, reason: err.Error(), wait: waitForLaterFormat}
	}
	if err != nil {
		return outcome{verdict: failed, reason: err.Error()}
	}
	// Retries are paced from the first attempt, however long the event waited for its turn.
	d.Event.Queued = cmp.Or(time.Time(row.tried), time.Now())

	failure := o.send(ctx, d)
	switch {
	case failure == nil:
		return outcome{verdict: accepted}
	case failure.Status == 0 && ctx.Err() != nil: // cut short by the end of Run or of the lease
		return outcome{verdict: untried}
	case !failure.Retry:
		return outcome{verdict: failed, reason: failure.Error()}
	case time.Since(time.Time(row.queued))+failure.RetryAfter > o.cfg.RetryFor:
		return outcome{verdict: failed, reason: fmt.Sprintf("no retry was left within %v: %v", o.cfg.RetryFor, failure)}
	}
	return outcome{verdict: retry, reason: failure.Error(), wait: failure.RetryAfter}
}

// send takes a panic in one of the user's hooks for a failure that is worth a retry.
func (o *Outbox) send(ctx context.Context, d delivery) (failure *webhook.DeliveryError) {
	defer func() {
		if cause := recover(); cause != nil {
			o.cfg.Logger.ErrorContext(ctx, "a hook of the Sender panicked", "panic", cause, "stack", string(debug.Stack()))
			failure = &webhook.DeliveryError{Err: errors.New("a hook panicked"), Retry: true, RetryAfter: waitAfterPanic}
		}
	}()
	err := o.cfg.Sender.Attempt(ctx, d.URL, d.Event)
	if err == nil {
		return nil
	}
	failure, _ = errors.AsType[*webhook.DeliveryError](err)
	return cmp.Or(failure, &webhook.DeliveryError{Err: err}) // so that no error can pass for a delivery
}
