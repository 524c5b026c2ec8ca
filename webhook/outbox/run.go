package outbox

// Jobs never touch the database themselves. Two goroutines do that for all of them, in
// batches: loop, which settles leases (lease.go) and dispatches orders (dispatch.go), and
// storeReceipts (receipt.go). So a Run needs two connections however many attempts it makes,
// and River's client needs up to five more.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/riverqueue/river"
)

const (
	pollEvery       = 200 * time.Millisecond
	upkeepEvery     = 5 * time.Second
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
	// Outcomes are still stored after ctx has ended.
	storing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	// Some of River's statements cannot be cancelled, so Run must be able to leave without them.
	ended := make(chan error, 1)
	go func() { ended <- o.run(ctx, storing) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	select {
	case <-ended: //nolint:errcheck // after ctx has ended, only that can be the error
	case <-time.After(returnWithin):
		o.cfg.Logger.WarnContext(ctx, "the outbox stopped before its database answered; some attempts may be repeated")
	}
	return nil
}

// A runner is the state of one call to Run. All of it can be lost in a crash.
type runner struct {
	*Outbox
	id       int64 // the holder of this Run's leases
	client   *river.Client[*sql.Tx]
	stopping <-chan struct{} // closed when no further attempt may begin
	receipts chan receipt

	// Only loop uses these.
	waitingSince map[string]time.Time // by receiver
	lastUpkeep   time.Time

	mu       sync.Mutex
	slots    *slots
	gates    map[string]gate  // by receiver
	leases   map[int64]*lease // by order
	failures map[string]int   // in a row, by receiver
}

func (o *Outbox) run(ctx, storing context.Context) error {
	r := &runner{
		Outbox:   o,
		id:       1 + rand.Int64N(math.MaxInt64), //nolint:gosec // no secret
		stopping: ctx.Done(),
		receipts: make(chan receipt, maxSlots),
		slots:    newSlots(slotsPerWorker * o.cfg.Workers),
		gates:    map[string]gate{},
		leases:   map[int64]*lease{},
		failures: map[string]int{},
	}
	// Above READ COMMITTED, replicas that start together fail each other's first writes.
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval = 20 * time.Millisecond
	pauses.RandomizationFactor = 0.9
	start := func() (*river.Client[*sql.Tx], error) { return r.start(ctx) }
	client, err := backoff.Retry(ctx, start, backoff.WithBackOff(pauses), backoff.WithMaxTries(8))
	if err != nil && ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("starting the outbox: %w", err)
	}
	r.client = client

	go r.storeReceipts(storing)
	r.loop(storing)
	r.report(storing, r.settle(storing))
	r.report(storing, r.deleteOldJobs(storing))
	return nil
}

func (r *runner) start(ctx context.Context) (*river.Client[*sql.Tx], error) {
	// These two read the tables, so that a missing one is an error from Run.
	if _, err := r.survey(ctx); err != nil {
		return nil, err
	}
	if err := r.upkeep(ctx); err != nil {
		return nil, err
	}
	client, err := r.newClient()
	if err != nil {
		return nil, err
	}
	return client, client.Start(ctx)
}

// loop takes steps until River has stopped, and with it every job.
func (r *runner) loop(ctx context.Context) {
	stopped := r.client.Stopped()
	for ctx.Err() == nil && !isClosed(stopped) {
		if err := r.step(ctx); err != nil {
			r.report(ctx, err)
			sleep(pauseAfterError, stopped)
		}
		select {
		case <-r.wake:
		case <-time.After(pollEvery):
		case <-stopped:
		}
	}
}

func (r *runner) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	if err := r.settle(ctx); err != nil {
		return err
	}
	if isClosed(r.stopping) {
		return nil
	}
	if time.Since(r.lastUpkeep) > upkeepEvery {
		r.report(ctx, r.upkeep(ctx))
	}
	return r.dispatch(ctx)
}

func (r *runner) upkeep(ctx context.Context) error {
	r.lastUpkeep = time.Now()
	r.mu.Lock()
	clear(r.failures) // or a receiver that never recovers would be remembered for ever
	r.mu.Unlock()
	return errors.Join(r.adopt(ctx), r.deleteOldJobs(ctx))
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

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep waits for d to pass or for interrupt to be closed.
func sleep(d time.Duration, interrupt <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-interrupt:
	}
}
