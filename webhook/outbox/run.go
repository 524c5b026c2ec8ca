package outbox

// One goroutine, the loop, owns the state of a Run and does all its work on the database, in
// batches. Each attempt is a goroutine that only sends one event and reports its outcome.
//
// The loop has two moves. It deletes the events that were accepted, and starts on the next of their
// orders. And it makes a round: one transaction that stores how jobs ended, renews the leases of
// the others (settle.go), and claims further orders (claim.go). If a move fails, it is made again.

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

const (
	pollEvery       = 200 * time.Millisecond
	adoptEvery      = 5 * time.Second
	pauseAfterError = time.Second

	// Work on the database that takes this long is begun again.
	stuckAfter = 30 * time.Second

	// When the context of Run ends, attempts get finishWithin, and Run itself returnWithin.
	finishWithin = 2 * time.Second
	returnWithin = 4 * time.Second
)

// Run delivers events until ctx ends. Attempts that are under way then get two seconds
// to finish, and Run returns nil within four, even if the database does not answer. It
// returns an error only if it cannot start; after that it outlasts a database outage and
// tells Config.Logger of it.
//
// Any number of processes may call Run on one database, and it may be called again after
// it has returned. If a process is killed, its attempts are made again about 20 seconds
// later.
func (o *Outbox) Run(ctx context.Context) error {
	// Attempts and the storing of their outcomes go on for a while after ctx has ended.
	storing, stopStoring := context.WithCancel(context.WithoutCancel(ctx))
	defer stopStoring()
	sending, stopSending := context.WithCancel(storing)
	defer stopSending()

	// Not every driver can cancel a statement, so Run must be able to leave without the loop.
	ended := make(chan error, 1)
	go func() { ended <- o.newRunner(ctx, sending).loop(storing) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	defer time.AfterFunc(finishWithin, stopSending).Stop()
	select {
	case <-ended: //nolint:errcheck // it is too late to matter that Run could not start
	case <-time.After(returnWithin):
		o.cfg.Logger.WarnContext(ctx, "the outbox stopped before its database answered; some attempts may be repeated")
	}
	return nil
}

// A runner is the state of one call to Run. All of it can be lost in a crash.
type runner struct {
	*Outbox
	id       int64           // the holder of this Run's leases
	running  context.Context // ends when no further attempt may begin
	sending  context.Context // ends the attempts that are under way
	outcomes chan outcome

	jobs      map[int64]*job // by order
	accepted  []*job         // whose first event is yet to be deleted
	ended     []outcome      // of jobs that are yet to be settled
	slots     *slots
	receivers map[string]*receiver
	line      []lane // that wait for a slot, with the one that has waited longest first
	adopted   time.Time
}

func (o *Outbox) newRunner(running, sending context.Context) *runner {
	return &runner{
		Outbox:    o,
		id:        rand.Int64(), //nolint:gosec // no secret
		running:   running,
		sending:   sending,
		outcomes:  make(chan outcome, maxSlots), // so that no attempt waits for the loop
		jobs:      map[int64]*job{},
		slots:     newSlots(),
		receivers: map[string]*receiver{},
	}
}

// loop returns once Run is stopping and every job is settled.
func (r *runner) loop(ctx context.Context) error {
	err := outlastBusy(ctx, r.db.checkTables)
	if err != nil && r.running.Err() == nil {
		return fmt.Errorf("starting the outbox: %w", err)
	}
	polls := time.NewTicker(pollEvery)
	defer polls.Stop()
	r.wake.send()
	for ctx.Err() == nil && (r.hasWork() || r.running.Err() == nil) {
		isTimeToLook := r.wait(polls.C)
		if err := r.step(ctx, isTimeToLook); err != nil {
			r.report(ctx, err)
			_ = httpx.Sleep(ctx, pauseAfterError)
		}
	}
	return nil
}

func (r *runner) hasWork() bool {
	return len(r.jobs) > 0 || len(r.ended) > 0
}

// wait returns when there may be something to do, and collects the outcomes that have come.
func (r *runner) wait(polls <-chan time.Time) (isTimeToLook bool) {
	stopping := r.running.Done()
	if r.hasWork() {
		stopping = nil // the loop has to stay for it
	}
	select {
	case first := <-r.outcomes:
		r.collect(first)
	case <-r.wake:
		isTimeToLook = true
	case <-polls:
		isTimeToLook = true
	case <-stopping:
	}
	for len(r.outcomes) > 0 {
		r.collect(<-r.outcomes)
	}
	return isTimeToLook
}

func (r *runner) collect(result outcome) {
	r.receivers[result.job.receiver].count(result.verdict)
	if result.verdict == accepted {
		r.accepted = append(r.accepted, result.job)
		return
	}
	r.end(result)
}

// end frees a job's slot. The next round stores the outcome and lets go of the job's events.
func (r *runner) end(result outcome) {
	result.job.expiry.Stop()
	result.job.cancel()
	delete(r.jobs, result.job.order)
	r.slots.free(result.job.receiver)
	r.ended = append(r.ended, result)
}

func (r *runner) step(ctx context.Context, isTimeToLook bool) error {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	if err := r.deleteAccepted(ctx); err != nil {
		return err
	}
	if time.Since(r.adopted) > adoptEvery {
		r.adopted = time.Now()
		r.report(ctx, r.db.adoptJobs(ctx))
	}
	if !isTimeToLook && len(r.ended) == 0 {
		return nil
	}
	return r.round(ctx)
}

// round changes the runner only after its transaction is committed.
func (r *runner) round(ctx context.Context) error {
	began := time.Now()
	aging := r.agingJobs()
	var renewed map[int64]bool
	var claimed claim
	err := r.db.withLock(ctx, func(s session) (err error) {
		if err := r.settle(ctx, s); err != nil {
			return err
		}
		renewed, err = r.renew(ctx, s, aging)
		if err != nil || r.running.Err() != nil {
			return err
		}
		claimed, err = r.claim(ctx, s)
		return err
	})
	if err != nil {
		return err
	}

	for _, result := range r.ended {
		result.log(ctx, r.cfg.Logger)
	}
	r.ended = nil
	for _, j := range aging {
		if renewed[j.events[0].id] {
			j.trustFrom(began)
		} else {
			j.cancel()
		}
	}
	for _, events := range claimed.events {
		r.startJob(events, began)
	}
	r.line = claimed.line
	maps.DeleteFunc(r.receivers, func(name string, _ *receiver) bool { return r.slots.byReceiver[name] == 0 })
	if claimed.mayHaveMore {
		r.wake.send()
	}
	return nil
}

func (r *runner) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		r.cfg.Logger.ErrorContext(ctx, "the outbox's database failed; trying again", "error", err)
	}
}

// A signal wakes a goroutine. Several that are sent before it looks count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
