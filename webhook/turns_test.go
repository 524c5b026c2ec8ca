package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
)

// orderEvent makes the event "a2" for the order "a".
func orderEvent(id string) webhook.Event {
	return webhook.NewEvent(fmt.Appendf(nil, `{"id":%q,"event_id":%q}`, id[:1], id))
}

func (e *endpoint) eventIDs() string {
	var ids []string
	for _, r := range e.seen() {
		ids = append(ids, r.Header.Get("Webhook-Id"))
	}
	return strings.Join(ids, " ")
}

// busyAtFirst asks for its first request again in a minute, and accepts all others.
func busyAtFirst(t *testing.T) *endpoint {
	return newEndpoint(t, func(attempt int, w http.ResponseWriter, _ *http.Request) {
		if attempt == 1 {
			w.Header().Set("Retry-After", "60")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

func TestSendKeepsAnOrdersEventsInTheOrderOfTheirCalls(t *testing.T) {
	server := busyAtFirst(t)
	synctest.Test(t, func(t *testing.T) {
		sender := newSender(t)
		var calls sync.WaitGroup
		send := func(url string, e webhook.Event) {
			calls.Go(func() { Equal(t, "error", sender.Send(t.Context(), url, e), nil) })
			time.Sleep(200 * time.Millisecond)
		}
		madeByHand := orderEvent("a3")
		madeByHand.OrderID = ""
		ofAnotherShop := orderEvent("a4")
		ofAnotherShop.Tenant = "another"

		send(server.URL, orderEvent("a1"))
		send(server.URL, orderEvent("a2"))
		send(server.URL+"/#top", madeByHand)
		send(server.URL, ofAnotherShop)
		send(server.URL+"/another", orderEvent("a5"))
		send(server.URL, orderEvent("b1"))
		calls.Wait()
	})
	Equal(t, "attempts", server.eventIDs(), "a1 a4 a5 b1 a1 a2 a3")
}

func TestSendThatLeavesTheLineLetsNobodyOvertake(t *testing.T) {
	server := busyAtFirst(t)
	synctest.Test(t, func(t *testing.T) {
		sender := newSender(t)
		var calls sync.WaitGroup
		calls.Go(func() { Equal(t, "error", sender.Send(t.Context(), server.URL, orderEvent("a1")), nil) })
		time.Sleep(time.Second)
		calls.Go(func() {
			time.Sleep(time.Second)
			Equal(t, "error", sender.Send(t.Context(), server.URL, orderEvent("a3")), nil)
		})
		impatient, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		failure := ErrorAs[*webhook.DeliveryError](t, sender.Send(impatient, server.URL, orderEvent("a2")))
		Equal(t, "ended by its context", errors.Is(failure, context.DeadlineExceeded), true)
		calls.Wait()
	})
	Equal(t, "attempts", server.eventIDs(), "a1 a1 a3")
}

func TestSendCountsItsWaitTowardsRetryFor(t *testing.T) {
	server := answering(t, http.StatusServiceUnavailable, "")
	synctest.Test(t, func(t *testing.T) {
		sender := newSender(t)
		began := time.Now()
		var calls sync.WaitGroup
		for n := range 6 {
			calls.Go(func() { ErrorContains(t, sender.Send(t.Context(), server.URL, orderEvent(fmt.Sprint("a", n))), "503") })
		}
		calls.Wait()
		Equal(t, "all gave up within an hour of fake time", time.Since(began) <= time.Hour, true)
	})
}
