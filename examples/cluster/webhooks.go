package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/ucpsig/ucpsig/webhook"
)

const giveUpAfter = 72 * time.Hour

type delivery struct {
	URL   string        `json:"url"`
	Event webhook.Event `json:"event"`
}

func (delivery) Kind() string { return "order_webhook" }

func newQueue(db *pgxpool.Pool, sender *webhook.Sender) (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[delivery]) error {
		failure, failed := errors.AsType[*webhook.DeliveryError](sender.Attempt(ctx, job.Args.URL, job.Args.Event))
		switch {
		case !failed:
			return nil
		case failure.Retry && time.Since(job.CreatedAt) < giveUpAfter:
			return river.JobSnooze(failure.RetryAfter)
		default:
			return river.JobCancel(failure)
		}
	}))
	return river.NewClient(riverpgxv5.New(db), &river.Config{
		Workers: workers,
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 32}},
		// An attempt takes 10 s at most. By default a crashed replica's jobs would wait an hour.
		JobTimeout: 12 * time.Second, RescueStuckJobsAfter: 15 * time.Second,
	})
}
