package outbox_test

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// leasesRunOut saves a test from waiting 20 seconds.
const leasesRunOut = "UPDATE ucpsig_outbox_events SET due_at = 0 WHERE holder IS NOT NULL"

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

func TestKilledReplicasAttemptsAreMadeAgain(t *testing.T) {
	open := newDatabase(t)
	s, answer := newWaitingShop(t, outbox.Config{DB: open()})
	s.enqueue(nil, "", "a1", "b1", "c1", "d1", "e1", "a2", "b2", "c2", "d2", "e2")

	// To the database, a replica whose pool is closed looks like one that was killed.
	killed := newShop(t, outbox.Config{DB: open()}, nil)
	stop := killed.run()
	Eventually(t, "attempts are under way", func() bool { return s.tries("") == 5 })
	NoError(t, killed.cfg.DB.Close())
	stop()
	s.awaitBacklog(10, 0)

	close(answer)
	s.exec(leasesRunOut)
	s.run()
	accepted := s.await(10)
	for _, order := range strings.Split("abcde", "") {
		Equal(t, "accepted", only(order, accepted), order+"1 "+order+"2")
	}
}

// Each case is what a crash or an operator can leave of an order.
func TestWorkResumes(t *testing.T) {
	const (
		lapsed       = "UPDATE ucpsig_outbox_events SET holder = 7, due_at = 0;"
		awaitedRetry = "UPDATE ucpsig_outbox_events SET due_at = queued_at + 300;"
		deleteFirst  = "DELETE FROM ucpsig_outbox_events WHERE id = 1"
	)
	for name, test := range map[string]struct{ left, want string }{
		"killed in the attempt":     {left: lapsed, want: "a1 a2"},
		"killed between two events": {left: lapsed + deleteFirst, want: "a2"},
		"deleted by hand":           {left: awaitedRetry + deleteFirst, want: "a2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, outbox.Config{}, nil)
			s.enqueue(nil, "", "a1", "a2")
			s.exec(test.left)
			s.run()
			s.awaitBacklog(0, 0)
			Equal(t, "accepted", s.await(1), test.want)
		})
	}
}

func TestLongAttemptIsNotTakenForACrash(t *testing.T) {
	s, answer := newWaitingShop(t, outbox.Config{})
	s.enqueue(nil, "", "a1")
	s.run()
	Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
	const lease = "SELECT due_at FROM ucpsig_outbox_events"
	first := s.value(lease)
	Eventually(t, "it is renewed", func() bool { return s.value(lease) > first })
	close(answer)
	s.awaitBacklog(0, 0)
	Equal(t, "attempts", s.tries("a1"), 1)
}

func TestOrderThatAnotherReplicaHoldsIsLeftAlone(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	s.enqueue(nil, "", "a1")
	s.exec("UPDATE ucpsig_outbox_events SET holder = 7, due_at = queued_at + 600000")
	s.enqueue(nil, "", "a2", "b1")
	NoError(t, s.RetryNow(t.Context(), s.url))
	stop := s.run()
	s.awaitBacklog(2, 0)
	stop()
	Equal(t, "attempts at the order", s.tries("a"), 0)
	Equal(t, "ready events", s.value("SELECT count(*) FROM ucpsig_outbox_events WHERE due_at IS NULL"), "0")
}

const leaseIsTaken = "UPDATE ucpsig_outbox_events SET holder = 7, due_at = queued_at + 600000"

func TestReplicaThatLostItsLeaseChangesNothing(t *testing.T) {
	for _, status := range []int{http.StatusAccepted, http.StatusGone, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			answer := make(chan struct{})
			s := newShop(t, outbox.Config{}, func(id string, _ int, _ http.ResponseWriter, _ *http.Request) int {
				if id == "b1" {
					return http.StatusAccepted
				}
				<-answer
				return status
			})
			s.enqueue(nil, "", "a1", "a2")
			stop := s.run()
			Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
			s.exec(leaseIsTaken)
			close(answer)
			Eventually(t, "it has ended", func() bool { return strings.Contains(s.logged(), "event=a1") })
			s.enqueue(nil, "", "b1")
			s.awaitBacklog(2, 0)
			stop()
			Equal(t, "attempts at the order", s.tries("a"), 1)
			Equal(t, "events of the new holder", s.value("SELECT count(*) FROM ucpsig_outbox_events WHERE holder = 7"), "2")
		})
	}
}

func TestAttemptEndsWhenItsLeaseTurnsOutToBeLost(t *testing.T) {
	s, _ := newWaitingShop(t, outbox.Config{})
	s.enqueue(nil, "", "a1")
	s.run()
	Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
	s.exec(leaseIsTaken)
	Eventually(t, "it is cancelled", func() bool { return strings.Contains(s.logged(), "context canceled") })
	Equal(t, "holder", s.value("SELECT holder FROM ucpsig_outbox_events"), "7")
}

func TestPanicInAHookCostsADelay(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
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
