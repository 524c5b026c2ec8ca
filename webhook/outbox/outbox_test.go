package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestOnlyCommittedEventsAreSent(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	s.run()
	tx := Must(s.cfg.DB.Begin())
	s.enqueue(tx, "", "a1")
	NoError(t, tx.Rollback())
	ErrorContains(t, s.Enqueue(t.Context(), tx, s.url, event("a1")), "storing the event")
	tx = Must(s.cfg.DB.Begin())
	s.enqueue(tx, "", "a2")
	NoError(t, tx.Commit())
	s.await(1)
	s.enqueue(nil, "", "a3")
	Equal(t, "accepted", s.await(2), "a2 a3")
	s.awaitBacklog(0, 0)
}

func TestUnusableURLLeavesTheTransactionUsable(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	tx := Must(s.cfg.DB.Begin())
	for url, want := range map[string]string{
		"":                          "there is no webhook URL",
		"agent.example?key=s3cret":  "https://",
		s.url + "/?key=s3cret&\xff": "UTF-8",
	} {
		ErrorContains(t, ErrorAs[*webhook.DeliveryError](t, s.Enqueue(t.Context(), tx, url, event("a1"))), want)
	}
	s.enqueue(tx, "", "a1")
	NoError(t, tx.Commit())
	s.awaitBacklog(1, 0)
	Equal(t, "refused URLs in the log", strings.Count(s.logged(), `msg="webhook not enqueued" event=a1 order=a`), 2)
	Equal(t, "the log has the query", strings.Contains(s.logged(), "s3cret"), false)
}

func TestBadEventIsNotTakenForAnUnusableURL(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	badTenant := event("a1")
	badTenant.Tenant = "\xff"
	for want, e := range map[string]webhook.Event{
		"must be a string":  webhook.NewEvent([]byte(`{"id":1001}`)),
		"not a JSON object": webhook.NewEvent([]byte("<order>")),
		"names no order":    webhook.NewEvent([]byte("{}")),
		"NUL":               webhook.NewEvent([]byte(`{"id":"\u0000"}`)),
		"UTF-8":             badTenant,
	} {
		err := s.Enqueue(t.Context(), nil, s.url, e)
		ErrorContains(t, err, want)
		_, mayBePassedOver := errors.AsType[*webhook.DeliveryError](err)
		Equal(t, want+": may be passed over", mayBePassedOver, false)
		Contains(t, s.logged(), want)
	}
	s.awaitBacklog(0, 0)
}

func TestEnqueueWithNeedsATransaction(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	for _, tx := range []outbox.Execer{nil, (*sql.Tx)(nil)} {
		ErrorContains(t, s.EnqueueWith(t.Context(), tx, s.url, event("a1")), "needs a transaction")
	}
	s.awaitBacklog(0, 0)
}

func TestBadConfig(t *testing.T) {
	s, closed := newShop(t, outbox.Config{}, nil), Must(sql.Open("sqlite", ":memory:"))
	NoError(t, closed.Close())
	readOnly := Must(sql.Open("sqlite", ":memory:?_pragma=query_only(1)"))
	defer func() { _ = readOnly.Close() }()
	for want, edit := range map[string]func(*outbox.Config){
		"DB is required":       func(c *outbox.Config) { c.DB = nil },
		"Sender is required":   func(c *outbox.Config) { c.Sender = nil },
		"RetryFor is negative": func(c *outbox.Config) { c.RetryFor = -1 },
		"database is closed":   func(c *outbox.Config) { c.DB = closed },
		"tables: attempt to":   func(c *outbox.Config) { c.DB = readOnly },
	} {
		cfg := s.cfg
		edit(&cfg)
		_, err := outbox.New(t.Context(), cfg)
		ErrorContains(t, err, want)
	}
}

func TestRetryHasTheSameEventAndANewSignature(t *testing.T) {
	requests, times := make(chan http.Header, 3), make(chan time.Time, 3)
	s := newShop(t, outbox.Config{}, func(_ string, n int, w http.ResponseWriter, r *http.Request) int {
		requests <- r.Header
		if times <- time.Now(); n == 2 {
			w.Header().Set("Retry-After", "2") // longer than the Sender would wait
		}
		return []int{500, 429, 202}[n-1]
	})
	e := webhook.NewEvent([]byte("{ \"id\" : \"a\", \"n\": 1.0, \"text\": \"\xff\" }\n"))
	e.Queued = e.Queued.Add(-100 * time.Hour) // waiting for its turn must not slow its retries
	NoError(t, s.Enqueue(t.Context(), nil, s.url, e))
	s.run()
	s.await(1)
	signatures := map[string]bool{}
	for range 3 {
		h := <-requests
		signatures[h.Get("Signature")] = true
		Equal(t, "event", h.Get("Webhook-Id")+h.Get("Webhook-Timestamp")+h.Get("Body"), fmt.Sprint(e.ID, e.Time.Unix(), string(e.Body)))
	}
	Equal(t, "signatures", len(signatures), 3)
	_, second, third := <-times, <-times, <-times
	Equal(t, "Retry-After was honoured", third.Sub(second) > 1990*time.Millisecond, true)
}

func TestEachOrderArrivesInOrder(t *testing.T) {
	const orders, events = 20, 5
	open := newDatabase(t)
	s := newShop(t, outbox.Config{DB: open()}, func(id string, n int, _ http.ResponseWriter, _ *http.Request) int {
		if dice := rand.New(rand.NewPCG(uint64(id[0]), uint64(id[1]))); n == 1 && dice.IntN(10) < 3 {
			return 503
		}
		return 202
	})
	replica := newShop(t, outbox.Config{DB: open()}, nil)
	s.run()
	replica.run()
	var buyers sync.WaitGroup
	for order := range orders {
		buyers.Go(func() {
			for n := range events {
				by := []*shop{s, replica}[n%2]
				Equal(t, "error", by.Enqueue(t.Context(), nil, s.url, event(fmt.Sprintf("%c%d", 'a'+order, n))), nil)
			}
		})
	}
	buyers.Wait()
	got := map[byte]string{}
	for id := range strings.FieldsSeq(s.await(orders * events)) {
		got[id[0]] += id[1:]
	}
	for order, sequence := range got {
		Equal(t, string(order), sequence, "01234")
	}
}

func TestLongOrderIsDelivered(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	var ids []string
	for n := range 300 { // more than one job delivers
		ids = append(ids, fmt.Sprint("a", n))
	}
	tx := Must(s.cfg.DB.Begin())
	s.enqueue(tx, "", ids...)
	NoError(t, tx.Commit())
	s.run()
	Equal(t, "accepted", s.await(len(ids)), strings.Join(ids, " "))
}

func TestAnOrderIsItsTenantURLAndID(t *testing.T) {
	var open atomic.Bool
	s := newShop(t, outbox.Config{}, func(id string, _ int, _ http.ResponseWriter, _ *http.Request) int {
		if id == "a1" && !open.Load() {
			return 503
		}
		return 202
	})
	s.enqueue(nil, "", "a1")
	unlabelled, tenant := event("a2"), event("a3")
	unlabelled.OrderID, tenant.Tenant = "", "another"
	NoError(t, s.Enqueue(t.Context(), nil, strings.ToUpper(s.url)+"/#top", unlabelled))
	NoError(t, s.Enqueue(t.Context(), nil, s.url, tenant))
	s.enqueue(nil, "/?to=another", "a4")
	s.enqueue(nil, "", "b1")
	s.run()
	s.await(3)
	Eventually(t, "a1 is retried", func() bool { return s.tries("a1") > 1 })
	Equal(t, "attempts at its successor", s.tries("a2"), 0)
	open.Store(true)
	Contains(t, s.await(5), " a1 a2")
}

func TestFailedEventsAreKeptAndCanBeResent(t *testing.T) {
	var mended, retried atomic.Bool
	s := newShop(t, outbox.Config{RetryFor: time.Hour}, func(id string, n int, _ http.ResponseWriter, _ *http.Request) int {
		switch {
		case id == "a1" && !mended.Load():
			return 500
		case id == "b1":
			return 410
		case id == "a3" && n == 1, id == "a1" && !retried.Swap(true): // a resent event has a new window
			return 503
		}
		return 202
	})
	s.enqueue(nil, "/hooks?key=s3cret", "a1", "a2", "b1")
	Equal(t, "the oldest event has an age", Must(s.Backlog(t.Context())).Oldest > 0, true)
	s.exec("UPDATE ucpsig_outbox_events SET queued_at = queued_at - 3597000") // which leaves three seconds
	stop := s.run()
	Equal(t, "accepted", s.await(1), "a2")
	s.awaitBacklog(0, 2)
	stop()
	Equal(t, "backlog", Must(s.Backlog(t.Context())), outbox.Backlog{Failed: 2})

	page := Must(s.Failed(t.Context(), 0, 1))
	late, gone := page[0], Must(s.Failed(t.Context(), page[0].ID, 10))[0]
	Equal(t, "page", fmt.Sprint(len(page), late.URL, string(late.Event.Body)), fmt.Sprint(1, s.url+"/hooks", string(event("a1").Body)))
	Equal(t, "reason", late.Reason, `no retry was left within 1h0m0s: webhook refused with status 500: "no route for /hooks?key=[...]"`)
	Equal(t, "attempts at a final refusal", s.tries("b1"), 1)
	Contains(t, gone.Reason, "status 410")
	Contains(t, s.logged(), `msg="webhook failed for good"`)
	Equal(t, "the log has the query", strings.Contains(s.logged(), "s3cret"), false)
	_, err := s.Failed(t.Context(), 0, -1)
	ErrorContains(t, err, "at least 1")

	mended.Store(true)
	s.enqueue(nil, "/hooks?key=s3cret", "a3")
	NoError(t, s.Resend(t.Context(), late.ID))
	NoError(t, s.Discard(t.Context(), gone.ID))
	Equal(t, "resending twice", s.Resend(t.Context(), late.ID), outbox.ErrNotFound)
	Equal(t, "discarding twice", s.Discard(t.Context(), gone.ID), outbox.ErrNotFound)
	s.run()
	Equal(t, "accepted", s.await(3), "a2 a3 a1")
	s.awaitBacklog(0, 0)
}

func TestRunStopsAndStartsAgain(t *testing.T) {
	s := newShop(t, outbox.Config{}, func(id string, n int, _ http.ResponseWriter, r *http.Request) int {
		if id == "a1" && n == 1 {
			<-r.Context().Done()
			return 500
		}
		time.Sleep(100 * time.Millisecond)
		return 202
	})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	NoError(t, s.Run(ended))
	s.enqueue(nil, "", "a1", "a2", "b1")
	// After a real failure, an event of this age would wait for half an hour or more.
	s.exec("UPDATE ucpsig_outbox_events SET attempts = 1, tried_at = queued_at - 10 * 3600000 WHERE id = 1")
	stop := s.run()
	Eventually(t, "both attempts are under way", func() bool { return s.tries("") == 2 })
	stop()
	b := Must(s.Backlog(t.Context()))
	Equal(t, "waiting and failed", fmt.Sprint(b.Events, b.Failed), "2 0")
	s.run()
	Equal(t, "accepted", s.await(3), "b1 a1 a2")
}

func TestRetryForCountsFromEnqueueForEveryEventOfAnOrder(t *testing.T) {
	s := newShop(t, outbox.Config{}, func(string, int, http.ResponseWriter, *http.Request) int { return 503 })
	s.enqueue(nil, "", "a1", "a2", "a3", "a4", "a5", "a6")
	s.exec("UPDATE ucpsig_outbox_events SET queued_at = queued_at - 72 * 3600000")
	s.enqueue(nil, "", "a7")
	s.run()
	s.awaitBacklog(1, 6)
	Eventually(t, "the new event is retried", func() bool { return s.tries("a7") > 1 })
	for _, failure := range Must(s.Failed(t.Context(), 0, 10)) {
		Equal(t, "attempts at "+failure.Event.ID, s.tries(failure.Event.ID), 1)
		Contains(t, failure.Reason, "no retry was left within 72h")
	}
}

func TestRunOutlastsADatabaseFailure(t *testing.T) {
	const away, back = "ALTER TABLE ucpsig_outbox_events RENAME TO away", "ALTER TABLE away RENAME TO ucpsig_outbox_events"
	s, answer := newWaitingShop(t, outbox.Config{})
	s.exec(away)
	ErrorContains(t, s.Run(t.Context()), "starting the outbox")
	s.exec(back)

	s.enqueue(nil, "", "a1", "a2")
	s.run()
	Eventually(t, "the attempt is under way", func() bool { return s.tries("a1") == 1 })
	s.exec(away)
	close(answer)
	s.await(1)
	Eventually(t, "the failure is logged twice", func() bool { return strings.Count(s.logged(), "database failed") > 1 })
	Equal(t, "attempts while a1 cannot be deleted", s.tries(""), 1)
	s.exec(back)
	s.awaitBacklog(0, 0)
	Equal(t, "accepted", s.await(2), "a1 a2")
}
