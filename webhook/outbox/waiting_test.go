package outbox_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func eventIDs(waiting []outbox.WaitingEvent) string {
	var ids []string
	for _, w := range waiting {
		ids = append(ids, w.Event.ID)
	}
	return strings.Join(ids, " ")
}

// awaitAttempts waits until n failed attempts are stored.
func (s *shop) awaitAttempts(n int) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprint(n, " attempts are stored"), func() bool {
		stored := 0
		for _, w := range Must(s.Waiting(s.t.Context(), 0, 1000)) {
			stored += w.Attempts
		}
		return stored == n
	})
}

// newAbsentShop's platform asks for every event again in an hour, until isBack is set.
func newAbsentShop(t *testing.T) (s *shop, isBack *atomic.Bool) {
	isBack = new(atomic.Bool)
	return newShop(t, outbox.Config{}, func(_ string, _ int, w http.ResponseWriter, _ *http.Request) int {
		if isBack.Load() {
			return http.StatusAccepted
		}
		w.Header().Set("Retry-After", "3600")
		return http.StatusServiceUnavailable
	}), isBack
}

func TestWaitingSaysWhatEachEventWaitsFor(t *testing.T) {
	s, _ := newAbsentShop(t)
	s.enqueue(nil, "/hooks?key=s3cret", "a1", "a2")
	stop := s.run()
	s.awaitAttempts(1)
	NoError(t, s.RetryNow(t.Context(), s.url+"/hooks"))
	s.awaitAttempts(2)
	stop()
	s.enqueue(nil, "/hooks?key=s3cret", "b1")

	var lines []string
	var after int64
	for range 3 {
		page := Must(s.Waiting(t.Context(), after, 1))
		Equal(t, "events on a page", len(page), 1)
		w := page[0]
		after = w.ID
		Equal(t, "receiver", w.URL, s.url+"/hooks")
		wait := time.Until(w.NextAttempt).Round(10 * time.Minute)
		lines = append(lines, fmt.Sprintf("%s %s %d %v %s", w.Event.OrderID, w.Event.ID, w.Attempts, wait, w.LastError))
	}
	Equal(t, "the retried event", lines[0], `a a1 2 1h0m0s webhook refused with status 503: "no route for /hooks?key=[...]"`)
	Equal(t, "the one behind it", lines[1], "a a2 0 1h0m0s ")
	Equal(t, "a ready one", lines[2], "b b1 0 0s ")
	Equal(t, "events after the last", len(Must(s.Waiting(t.Context(), after, 1))), 0)
	_, err := s.Waiting(t.Context(), 0, 0)
	ErrorContains(t, err, "at least 1")
}

func TestRetryNowSendsOneReceiversEventsInOrder(t *testing.T) {
	s, isBack := newAbsentShop(t)
	s.enqueue(nil, "/back?key=1", "a1", "a2", "a3")
	s.enqueue(nil, "/back?key=2", "b1")
	s.enqueue(nil, "/away", "c1")
	s.run()
	s.awaitAttempts(3)
	isBack.Store(true)
	NoError(t, s.neighbour("shop").RetryNow(t.Context(), strings.ToUpper(s.url)+"/back?key=3"))
	s.awaitBacklog(1, 0)
	Equal(t, "accepted", only("a", s.await(4)), "a1 a2 a3")
	Equal(t, "attempts at the other receiver", s.tries("c"), 1)

	err := s.RetryNow(t.Context(), "agent.example/hooks?key=s3cret")
	Equal(t, "error", fmt.Sprint(err), "the webhook URL must start with https://")
}
