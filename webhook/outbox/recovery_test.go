package outbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// leasesRunOut saves a test from waiting 20 seconds.
const leasesRunOut = "UPDATE ucpsig_outbox_orders SET due_at = 0"

// newWaitingShop's platform accepts every event, but not before answer is closed.
func newWaitingShop(t *testing.T, cfg outbox.Config) (s *shop, answer chan struct{}) {
	answer = make(chan struct{})
	return newShop(t, cfg, func(_ string, _ int, _ http.ResponseWriter, r *http.Request) int {
		select {
		case <-answer:
			return 202
		case <-r.Context().Done():
			return 500
		}
	}), answer
}

func TestShopsOwnRiverCannotDestroyEvents(t *testing.T) {
	open := newDatabase(t)
	s, answer := newWaitingShop(t, outbox.Config{DB: open()})
	s.enqueue(nil, "", "a1", "b1", "c1", "d1", "e1", "a2", "b2", "c2", "d2", "e2")

	// To the database, a replica whose pool is closed looks like one that was killed.
	killed := newShop(t, outbox.Config{DB: open()}, nil)
	stop := killed.run()
	Eventually(t, "attempts are under way", func() bool { return s.tries("") == 5 })
	NoError(t, killed.cfg.DB.Close())
	stop()
	Equal(t, "running jobs", s.value("SELECT count(*) FROM river_job WHERE state = 'running'"), "5")

	// A new leader discards stuck jobs and deletes discarded ones at once, and then only every 30 seconds.
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[invoice]) error { return nil }))
	for _, state := range []string{"running", "discarded"} {
		client := Must(river.NewClient(riverDriver(s.cfg.DB), &river.Config{
			Workers:                     workers,
			Queues:                      map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
			Logger:                      slog.New(slog.DiscardHandler),
			JobTimeout:                  time.Millisecond,
			RescueStuckJobsAfter:        time.Millisecond,
			DiscardedJobRetentionPeriod: time.Nanosecond,
			TestOnly:                    true,
		}))
		NoError(t, client.Start(t.Context()))
		Eventually(t, "no job is "+state, func() bool {
			return s.value("SELECT count(*) FROM river_job WHERE state = '"+state+"'") == "0"
		})
		NoError(t, client.Stop(t.Context()))
	}
	Equal(t, "jobs left", s.value("SELECT count(*) FROM river_job"), "0")
	s.awaitBacklog(10, 0)

	close(answer)
	s.exec(leasesRunOut)
	s.run()
	accepted := s.await(10)
	for _, order := range strings.Split("abcde", "") {
		Equal(t, "accepted", only(order, accepted), order+"1 "+order+"2")
	}
}

// Each case is what a crash, another River client or an operator can leave of an order.
func TestWorkResumes(t *testing.T) {
	heldBy := func(holder int) string {
		return fmt.Sprintf(`UPDATE ucpsig_outbox_events SET filed = TRUE;
			INSERT INTO ucpsig_outbox_orders (order_key, receiver, due_at, holder, tried_event, tried_at)
			SELECT order_key, receiver, 0, %d, 0, 0 FROM ucpsig_outbox_events WHERE id = 1;`, holder)
	}
	const abandonedJob = `INSERT INTO river_job (kind, queue, args, state, created_at)
		VALUES ('ucpsig_order', 'ucpsig_orders', '{}', 'running', '2000-01-01');`
	for name, test := range map[string]struct{ left, want string }{
		"the job was lost":          {left: heldBy(0), want: "a1 a2"},
		"killed in the attempt":     {left: heldBy(7) + abandonedJob, want: "a1 a2"},
		"killed between two events": {left: heldBy(7) + "DELETE FROM ucpsig_outbox_events WHERE id = 1", want: "a2"},
		"deleted by hand":           {left: "DELETE FROM ucpsig_outbox_events WHERE id = 1", want: "a2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, outbox.Config{}, nil)
			s.enqueue(nil, "", "a1", "a2")
			s.exec(test.left)
			stop := s.run()
			s.awaitBacklog(0, 0)
			stop()
			Equal(t, "accepted", s.await(1), test.want)
			Equal(t, "jobs left", s.value("SELECT count(*) FROM river_job"), "0")
		})
	}
}

func TestLongAttemptIsNotTakenForACrash(t *testing.T) {
	s, answer := newWaitingShop(t, outbox.Config{})
	s.enqueue(nil, "", "a1")
	s.run()
	Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
	const lease = "SELECT due_at FROM ucpsig_outbox_orders"
	first := s.value(lease)
	Eventually(t, "it is renewed", func() bool { return s.value(lease) > first })
	close(answer)
	s.awaitBacklog(0, 0)
	Equal(t, "attempts", s.tries("a1"), 1)
}

func TestSecondJobForAnOrderSendsNothing(t *testing.T) {
	s, answer := newWaitingShop(t, outbox.Config{})
	s.enqueue(nil, "", "a1", "a2")
	stop := s.run()
	Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
	s.exec("UPDATE river_job SET state = 'available'")
	Eventually(t, "the job has run again", func() bool { return s.value("SELECT state FROM river_job") == "completed" })
	close(answer)
	Equal(t, "accepted", s.await(2), "a1 a2")
	stop()

	// The same, for an order that another replica holds.
	s.enqueue(nil, "", "b1")
	s.exec(`UPDATE ucpsig_outbox_events SET filed = TRUE;
		INSERT INTO ucpsig_outbox_orders (order_key, receiver, due_at, holder, tried_event, tried_at)
		SELECT order_key, receiver, queued_at + 60000, 7, 0, 0 FROM ucpsig_outbox_events`)
	args := fmt.Sprintf(`'{"order":"%s"}'`, s.value("SELECT order_key FROM ucpsig_outbox_orders"))
	s.exec("INSERT INTO river_job (kind, queue, args) VALUES ('ucpsig_order', 'ucpsig_orders', " + args + ")")
	s.run()
	Eventually(t, "the job has run", func() bool { return s.value("SELECT state FROM river_job") == "completed" })
	Equal(t, "attempts", s.tries(""), 2)
}

func TestReplicaThatLostItsLeaseSendsNoMore(t *testing.T) {
	s, answer := newWaitingShop(t, outbox.Config{})
	s.enqueue(nil, "", "a1", "a2")
	stop := s.run()
	Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
	s.exec("UPDATE ucpsig_outbox_orders SET holder = 7")
	close(answer)
	Eventually(t, "the job has ended", func() bool { return s.value("SELECT state FROM river_job") == "completed" })
	stop()
	Equal(t, "attempts", s.tries(""), 1)
	Equal(t, "holder", s.value("SELECT holder FROM ucpsig_outbox_orders"), "7")
	s.awaitBacklog(2, 0)
}

func TestPanicInAHookCostsADelay(t *testing.T) {
	s := newShop(t, outbox.Config{Workers: 1}, nil)
	var panicked atomic.Bool
	s.sendWith(webhook.SenderConfig{HeadersFor: func(context.Context, *url.URL, webhook.Event) (http.Header, error) {
		if !panicked.Swap(true) {
			panic("no key store")
		}
		return nil, nil
	}})
	s.enqueue(nil, "", "a1", "a2")
	s.run()
	Equal(t, "accepted", s.await(2), "a1 a2")
	Contains(t, s.logged(), "no key store")
}
