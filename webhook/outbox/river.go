package outbox

// River carries each job to one replica, and runs it there. A job holds no event and is
// never retried, so whatever happens to it costs no more than a delay.
//
// The outbox never stands for River's leader. The leader discards stuck jobs of kinds that
// it does not know, which would harm a shop's own River jobs. So the outbox deletes its
// old jobs itself.

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
)

const (
	jobKind  = "ucpsig_order"
	jobQueue = "ucpsig_orders"
)

// An orderJob says "deliver this order".
type orderJob struct {
	Order    int64  `json:"order,string"` // River rounds a large number
	Receiver string `json:"receiver"`
}

func (orderJob) Kind() string { return jobKind }

func (j *orderJob) columns() []any { return []any{&j.Order, &j.Receiver} }

func (r *runner) newClient() (*river.Client[*sql.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(r.work))

	// On PostgreSQL, inserting a job wakes the client that inserted it, and polling only
	// finds the jobs of other replicas. On SQLite it finds them all.
	poll := 500 * time.Millisecond
	if r.db.dialect == sqlite {
		poll = 20 * time.Millisecond
	}
	queue := river.QueueConfig{
		MaxWorkers:        river.QueueNumWorkersMax, // a job that finds no slot must run to give its order back
		FetchCooldown:     river.FetchCooldownMin,
		FetchPollInterval: poll,
	}

	// River sends a notification of new jobs at most once in the client's FetchCooldown. We
	// listen for none, and on SQLite each is a row that only a leader would delete.
	const seldom = 365 * 24 * time.Hour
	return river.NewClient(r.db.driver, &river.Config{
		Workers:                workers,
		Queues:                 map[string]river.QueueConfig{jobQueue: queue},
		Logger:                 riverLogger(r.cfg.Logger),
		LeaderElectionDisabled: true,
		PollOnly:               true,
		FetchCooldown:          seldom,
		FetchPollInterval:      seldom,
		JobTimeout:             -1, // the Sender limits an attempt
		SoftStopTimeout:        finishWithin,
	})
}

func (r *runner) insertJobs(ctx context.Context, jobs []orderJob) error {
	if len(jobs) == 0 {
		return nil
	}
	options := &river.InsertOpts{Queue: jobQueue, MaxAttempts: 1}
	params := make([]river.InsertManyParams, len(jobs))
	for i, job := range jobs {
		params[i] = river.InsertManyParams{Args: job, InsertOpts: options}
	}
	_, err := r.client.InsertManyFast(ctx, params)
	return err
}

// deleteOldJobs deletes the outbox's jobs that have ended or were abandoned.
func (o *Outbox) deleteOldJobs(ctx context.Context) error {
	const batch = 5000
	ended := river.NewJobDeleteManyParams().Queues(jobQueue).First(batch).
		States(rivertype.JobStateCompleted, rivertype.JobStateCancelled, rivertype.JobStateDiscarded)
	for {
		deleted, err := o.jobs.JobDeleteMany(ctx, ended)
		if err != nil {
			return err
		}
		if len(deleted.Jobs) < batch {
			break
		}
	}
	// The job of a killed replica stays "running", and River's API deletes no such job.
	const abandonedSQL = `DELETE FROM river_job WHERE kind = $1 AND created_at < {an hour ago}`
	return o.db.direct().exec(ctx, abandonedSQL, jobKind)
}

func riverLogger(logger *slog.Logger) *slog.Logger {
	return slog.New(warnings{Handler: logger.Handler()})
}

// warnings drops River's routine records, such as the queue's counts every five seconds.
type warnings struct{ slog.Handler }

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}
