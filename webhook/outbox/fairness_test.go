package outbox_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestSlowReceiverFillsOnlyItsOwnWorkers(t *testing.T) {
	s := newShop(t, outbox.Config{}, func(_ string, _ int, _ http.ResponseWriter, r *http.Request) int {
		if r.URL.Path != "/slow" {
			return 202
		}
		<-t.Context().Done()
		return 500
	})
	s.enqueueOrders(1000, func(i int) string { return fmt.Sprint("/slow?n=", i) })
	s.run()
	Eventually(t, "the slow receiver is busy", func() bool { return s.tries("n") >= 32 })
	s.enqueue(nil, "/fast", "a1", "a2")
	Equal(t, "accepted", s.await(2), "a1 a2")
	Equal(t, "attempts at the slow receiver", s.tries("n"), 32)
	Equal(t, "most of its backlog is untouched", s.value("SELECT count(*) FROM ucpsig_outbox_events WHERE due_at IS NULL"), "872")
}

func TestEachRunHasWorkersOfItsOwn(t *testing.T) {
	answer := make(chan struct{})
	s := newShop(t, outbox.Config{}, func(string, int, http.ResponseWriter, *http.Request) int {
		<-answer
		return 202
	})
	s.enqueueOrders(300, func(int) string { return "" })
	s.run()
	s.run()
	Eventually(t, "both are busy", func() bool { return s.tries("n") == 64 })
	close(answer)
	s.await(300)
	Equal(t, "attempts", s.tries("n"), 300)
}

// A hanging stands for the receivers under /hangs/, and needs no socket for each attempt.
type hanging struct {
	attempts atomic.Int64
	release  chan struct{} // lets one attempt go on to the platform
}

func hang(s *shop) *hanging {
	h := &hanging{release: make(chan struct{})}
	wait := func(_ context.Context, to *url.URL, _ webhook.Event) (http.Header, error) {
		if !strings.HasPrefix(to.Path, "/hangs/") {
			return nil, nil
		}
		h.attempts.Add(1)
		select {
		case <-h.release:
			return nil, nil
		case <-s.t.Context().Done():
			return nil, context.Canceled
		}
	}
	s.sendWith(webhook.SenderConfig{HeadersFor: wait})
	return h
}

func TestHangingReceiversLeaveRoomOnTheirHost(t *testing.T) {
	SkipUnderRace(t, "SQLite is too slow to start thousands of attempts")
	s := newShop(t, outbox.Config{}, nil)
	h := hang(s)
	s.enqueueOrders(70*33, func(i int) string { return fmt.Sprint("/hangs/", i%70) })
	s.run()
	Eventually(t, "the host is busy", func() bool { return h.attempts.Load() >= 1024 })
	s.enqueue(nil, "/healthy", "a1", "b1", "a2")
	Equal(t, "accepted", only("a", s.await(3)), "a1 a2")
}

func TestReceiversOfOneHostTakeTurns(t *testing.T) {
	SkipUnderRace(t, "SQLite is too slow to start thousands of attempts")
	const perHost = 4096
	s := newShop(t, outbox.Config{}, nil)
	other := newShop(t, outbox.Config{DB: s.cfg.DB}, nil)
	h := hang(s)
	hangs := func(i int) string { return fmt.Sprint("/hangs/", i) }
	s.enqueueOrders(perHost, hangs)
	s.run()
	Eventually(t, "the host is full", func() bool { return h.attempts.Load() == perHost })

	// Each event for the other host shows that Run has seen what was enqueued before it.
	s.enqueue(nil, "/healthy", "a1")
	other.enqueue(nil, "", "b1")
	other.await(1)
	s.enqueueOrders(50, func(i int) string { return hangs(perHost + i) })
	other.enqueue(nil, "", "b2")
	other.await(2)
	Equal(t, "attempts at the host", h.attempts.Load()+int64(s.tries("")), perHost)

	h.release <- struct{}{}
	Equal(t, "the receiver that has waited longest", only("a", s.await(2)), "a1")
}
