package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/riverqueue/river"
)

const (
	pollEvery  = 200 * time.Millisecond
	stopWithin = 2 * time.Second

	// The loop rests between passes for twice as long as the last one took, within these
	// limits. Each pass then has a batch to work on, and leaves the database to River.
	minRest, maxRest = 5 * time.Millisecond, 50 * time.Millisecond

	// Jobs are released only while few are due, or a retry would wait behind the whole backlog.
	duePerWorker = 8

	// One Run serves this many receivers at a time. Others wait until one is idle.
	maxReceivers, maxPerHost = 1024, 64
	idleAfter                = time.Second

	// A step that takes this long is begun again, as is a queue whose due jobs nobody
	// fetches. River can fail to start a queue without saying so.
	stuckAfter = 30 * time.Second
)

// Run delivers events until ctx ends. Attempts that are under way then get two seconds
// to finish, and Run returns nil. It returns an error only if it cannot start; after that
// it outlasts a database outage and tells Config.Logger of it.
//
// Any number of processes may call Run on one database, and it may be called again after
// it has returned. If a process is killed, its attempts are made again about 20 seconds
// later.
func (o *Outbox) Run(ctx context.Context) error {
	// Above READ COMMITTED, replicas that start together fail each other's first writes.
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, MaxInterval: time.Second, Multiplier: 1.5, RandomizationFactor: 0.9}
	r, err := backoff.Retry(ctx, func() (*runner, error) { return o.start(ctx) }, backoff.WithBackOff(pauses), backoff.WithMaxTries(8))
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("starting the outbox: %w", err)
	}
	r.loop(ctx)
	<-r.client.Stopped()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
	defer cancel()
	r.report(last, o.db.upkeep(last, nil))
	return nil
}

func (o *Outbox) start(ctx context.Context) (*runner, error) {
	r := &runner{Outbox: o, bell: make(bell, maxReceivers), receivers: map[string]*receiver{}}
	r.chores = []*chore{
		{every: 30 * time.Second, do: o.db.adopt},
		{every: 2 * time.Second, do: func(ctx context.Context) error { return o.db.upkeep(ctx, r.running()) }},
		{every: 10 * time.Minute, do: o.db.sweep},
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(r.work))
	var err error
	r.client, err = river.NewClient(belledDriver{o.db.driver, r.bell}, &river.Config{
		Workers: workers, Logger: slog.New(warnings{o.cfg.Logger.Handler()}),
		Queues:                 map[string]river.QueueConfig{"ucpsig_outbox": {MaxWorkers: 1}}, // stays empty; River needs one to start
		LeaderElectionDisabled: true,                                                           // see upkeep.go
		FetchCooldown:          river.FetchCooldownMin, FetchPollInterval: time.Hour,           // the bell rings instead
		JobTimeout: -1, SoftStopTimeout: stopWithin, // the Sender limits an attempt
	})
	if err == nil {
		err = r.doChores(ctx)
	}
	if err == nil {
		err = r.client.Start(ctx)
	}
	return r, err
}

// A runner is the state of one call to Run. All of it can be lost in a crash.
type runner struct {
	*Outbox
	client *river.Client[*sql.Tx]
	bell   bell
	chores []*chore

	mu        sync.Mutex
	receivers map[string]*receiver // by queue
}

// A chore is done when Run starts, and then at intervals.
type chore struct {
	every time.Duration
	do    func(context.Context) error
	last  time.Time
}

// A receiver is a queue that River is working.
type receiver struct {
	running   map[int64]bool
	delivered ids // since the last pass
	failures  int // in a row

	wanted time.Time // when it last had a job due or running
	worked time.Time // when it last ended one
}

func newReceiver() *receiver {
	return &receiver{running: map[int64]bool{}, wanted: time.Now(), worked: time.Now()}
}

func (r *runner) loop(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		if err := r.step(ctx); err != nil {
			r.report(ctx, err)
			wait(ctx, nil, time.Second)
		}
		wait(ctx, nil, min(max(2*time.Since(began), minRest), maxRest))
		wait(ctx, r.wake, pollEvery)
	}
}

func wait(ctx context.Context, wake <-chan struct{}, limit time.Duration) {
	select {
	case <-wake:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

func (r *runner) doChores(ctx context.Context) (err error) {
	for _, c := range r.chores {
		if time.Since(c.last) > c.every {
			err, c.last = errors.Join(err, c.do(ctx)), time.Now()
		}
	}
	return err
}

func (r *runner) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	chores := r.doChores(ctx)
	due, err := r.pass(ctx)
	if err == nil {
		err = r.serve(ctx, due)
	}
	return errors.Join(chores, err)
}

func (r *runner) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		r.cfg.Logger.ErrorContext(ctx, "the outbox's database failed; trying again", "error", err)
	}
}

func (r *runner) running() (jobs ids) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rc := range r.receivers {
		jobs = slices.AppendSeq(jobs, maps.Keys(rc.running))
	}
	return jobs
}

// pass finishes the delivered jobs and releases others, all in one transaction, and
// returns the queues that have work. If it fails, upkeep finds the delivered jobs again.
func (r *runner) pass(ctx context.Context) (due map[string]int, err error) {
	limit := duePerWorker * r.cfg.Workers
	due, unchecked, err := r.db.survey(ctx, limit)
	if err != nil {
		return nil, err
	}
	var delivered ids
	r.mu.Lock()
	for queue, rc := range r.receivers {
		if len(rc.delivered) > 0 {
			delivered, rc.delivered, unchecked[queue] = append(delivered, rc.delivered...), nil, true
		}
	}
	r.mu.Unlock()
	maps.DeleteFunc(unchecked, func(queue string, _ bool) bool { return due[queue] > limit/2 })
	if len(delivered)+len(unchecked) == 0 {
		return due, nil
	}
	return due, r.db.inTurn(ctx, func(tx *sql.Tx) error {
		if err := r.db.finish(ctx, tx, delivered); err != nil {
			return err
		}
		for queue := range unchecked {
			checked, err := r.db.release(ctx, tx, queue, limit-due[queue])
			if err != nil {
				return err
			}
			if checked > 0 {
				due[queue] += checked
			}
			if due[queue] == limit {
				r.nudge() // there may be more to check
			}
		}
		return nil
	})
}

// serve has River work the queues that are due, and leave those that are idle.
func (r *runner) serve(ctx context.Context, due map[string]int) (err error) {
	idle, added := r.arrange(due)
	for _, queue := range added {
		failure := r.client.Queues().Add(queue, river.QueueConfig{MaxWorkers: r.cfg.Workers})
		if failure != nil { // which leaves the queue added but not started
			idle, err = append(idle, queue), failure
		}
	}
	for _, queue := range idle {
		err = errors.Join(err, r.client.Queues().Remove(ctx, queue))
		r.mu.Lock()
		delete(r.receivers, queue)
		r.mu.Unlock()
	}
	return err
}

// arrange rings for the receivers that have work and room for it. It returns those
// that have long had none, and those that it added.
func (r *runner) arrange(due map[string]int) (idle, added []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	perHost := map[string]int{}
	for queue, rc := range r.receivers {
		perHost[hostOf(queue)]++
		switch {
		case len(rc.running) == 0 && time.Since(rc.worked) > stuckAfter,
			len(rc.running) == 0 && due[queue] == 0 && time.Since(rc.wanted) > idleAfter:
			idle = append(idle, queue)
		case due[queue] > 0 && len(rc.running) < r.cfg.Workers:
			rc.wanted = time.Now()
			r.bell.ring(queue)
		}
	}
	for queue := range due { // in random order, so that none is always last
		if r.receivers[queue] == nil && len(r.receivers) < maxReceivers && perHost[hostOf(queue)] < maxPerHost {
			perHost[hostOf(queue)]++
			r.receivers[queue], added = newReceiver(), append(added, queue)
		}
	}
	return idle, added
}
