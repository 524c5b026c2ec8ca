package outbox_test

import (
	"crypto/x509"
	"database/sql"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// releasedURL is where the events in the dumps of testdata go. Each dump begins with what it holds.
const releasedURL = "https://127.0.0.1:18423/orders?key=k"

// The first kept each event in a River job, and the second in tables of its own.
var releases = []string{"48a6c15", "c2ad58d"}

// releasedDatabase returns the database that a release left, after a change to it.
func releasedDatabase(t *testing.T, release, change string) *sql.DB {
	open := newDatabase(t)
	loader := open() // a dump changes its session's settings
	Must(loader.Exec(string(Must(os.ReadFile("testdata/" + release + "-" + either("sqlite", "postgres") + ".sql")))))
	NoError(t, loader.Close())
	db := open()
	Must(db.Exec(change))
	return db
}

// longAgo makes a dump's events as old as they would be had the release been stopped 5 days ago.
func longAgo(release string) string {
	const fiveDays = "432000000"
	if release == "48a6c15" {
		return "UPDATE ucpsig_outbox SET queued_at = queued_at - " + fiveDays
	}
	return "UPDATE ucpsig_outbox_events SET queued_at = queued_at - " + fiveDays +
		"; UPDATE ucpsig_outbox_orders SET due_at = due_at - " + fiveDays
}

// redirect has the shop send every event to its own platform, whatever the event's URL.
func (s *shop) redirect() {
	server := httptest.NewTLSServer(s.platform)
	s.t.Cleanup(server.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		platform := Must(net.Dial("tcp", server.Listener.Addr().String()))
		sender, _, err := http.NewResponseController(w).Hijack()
		Equal(s.t, "error", err, nil)
		defer func() { _ = sender.Close() }()
		_, _ = io.WriteString(sender, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(platform, sender) }()
		_, _ = io.Copy(sender, platform)
	}))
	s.t.Cleanup(proxy.Close)
	network := profile.Network{Proxy: Must(url.Parse(proxy.URL)), RootCAs: x509.NewCertPool()}
	network.RootCAs.AddCert(server.Certificate())
	s.sendWith(webhook.SenderConfig{Network: network})
}

func releasedBody(id string) string {
	return fmt.Sprintf("{ \"id\": %q, \"event_id\": %q, \"n\": 1.0, \"text\": \"\xff\" }", id[:1], id)
}

func TestReleasedEventsArriveWholeAndInOrder(t *testing.T) {
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			db := releasedDatabase(t, release, longAgo(release))
			s := newShop(t, outbox.Config{DB: db}, func(id string, _ int, _ http.ResponseWriter, r *http.Request) int {
				Equal(t, "target", r.RequestURI, "/orders?key=k")
				Equal(t, "timestamp", r.Header.Get("Webhook-Timestamp"), "1790000000")
				Equal(t, "body", r.Header.Get("Body"), releasedBody(id))
				if id == "d2" {
					return http.StatusGone
				}
				return http.StatusAccepted
			})
			s.redirect()
			backlog := Must(s.Backlog(t.Context()))
			Equal(t, "waiting and failed", fmt.Sprint(backlog.Events, backlog.Failed), "7 1")
			Equal(t, "the oldest keeps its age", backlog.Oldest > 72*time.Hour, true)
			failed := Must(s.Failed(t.Context(), 0, 10))[0]
			Equal(t, "failure", failed.Event.ID+" "+failed.Event.Tenant, "b1 shop")
			Contains(t, failed.Reason, "status 410")

			later := webhook.NewEvent([]byte(releasedBody("a4")))
			later.Time = failed.Event.Time
			later.Tenant = "shop"
			NoError(t, s.Enqueue(t.Context(), nil, releasedURL, later))
			NoError(t, s.Resend(t.Context(), failed.ID))
			waiting := Must(s.Waiting(t.Context(), 0, 10))
			Equal(t, "waiting", eventIDs(waiting), "a1 c1 a2 c2 d1 a3 d2 a4 b1")
			s.run()
			s.awaitBacklog(0, 1)
			accepted := s.await(8)
			for order, want := range map[string]string{"a": "a1 a2 a3 a4", "b": "b1", "c": "c1 c2", "d": "d1"} {
				Equal(t, "accepted", only(order, accepted), want)
			}
			Equal(t, "a failure keeps its ID", Must(s.Failed(t.Context(), 0, 10))[0].ID, waiting[6].ID)
			Equal(t, "jobs left", s.value("SELECT count(*) FROM river_job WHERE kind = 'ucpsig_event'"), "0")
		})
	}
}

func TestReplicasUpgradeTogether(t *testing.T) {
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			cfg := outbox.Config{DB: releasedDatabase(t, release, "SELECT 1"), Sender: sender(t)}
			if postgres == "" {
				cfg.DB.SetMaxOpenConns(1)
			}
			var replicas sync.WaitGroup
			for range 4 {
				replicas.Go(func() {
					box := Must(outbox.New(t.Context(), cfg))
					Equal(t, "events", Must(box.Backlog(t.Context())).Events, 7)
				})
			}
			replicas.Wait()
		})
	}
}

// Each case is something else that the release could have left of c1's job.
func TestOnlyUnfinishedReleasedJobsAreAdopted(t *testing.T) {
	const ended = "UPDATE river_job SET finalized_at = created_at, state = '%s' WHERE id = 3"
	for name, test := range map[string]struct{ change, want string }{
		"discarded by another leader": {change: fmt.Sprintf(ended, "discarded"), want: "c1 c2"},
		"killed before the next turn": {change: fmt.Sprintf(ended, "completed"), want: "c2"},
		"killed before River knew":    {change: "DELETE FROM ucpsig_outbox WHERE job = 3", want: "c2"},
		"deleted by hand":             {change: "DELETE FROM river_job WHERE id = 3", want: "c2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, outbox.Config{DB: releasedDatabase(t, "48a6c15", test.change)}, nil)
			s.redirect()
			s.run()
			s.awaitBacklog(0, 1)
			Equal(t, "accepted", only("c", s.await(1)), test.want)
		})
	}
}

func TestReleasedEventsKeepTheirTimes(t *testing.T) {
	const year2100 = 4102444800
	for release, test := range map[string]struct{ change, firstTried string }{
		"48a6c15": {
			change:     "UPDATE river_job SET scheduled_at = '2100-01-01 00:00:00+00:00', attempted_at = '2099-12-31 23:59:40+00:00' WHERE id IN (1, 3)",
			firstTried: either("1798516622", "1798516619"),
		},
		"c2ad58d": {
			change:     fmt.Sprintf("UPDATE ucpsig_outbox_orders SET due_at = %d000", year2100),
			firstTried: either("1798883228", "1798883224"),
		},
	} {
		t.Run(release, func(t *testing.T) {
			s := newShop(t, outbox.Config{DB: releasedDatabase(t, release, test.change)}, nil)
			s.redirect()
			stop := s.run()
			s.awaitBacklog(5, 1)
			stop()
			Equal(t, "accepted", s.await(2), "d1 d2")
			waiting := Must(s.Waiting(t.Context(), 0, 2))
			Equal(t, "the one to retry, and the one that an old replica is sending", eventIDs(waiting), "a1 c1")
			for _, e := range waiting {
				Equal(t, "next attempt", e.NextAttempt.Round(time.Hour).Unix(), year2100)
			}
			Equal(t, "first attempt", s.value("SELECT tried_at / 1000 FROM ucpsig_outbox_events WHERE attempts = 1"), test.firstTried)
		})
	}
}

// addJob stores a job as River does.
func (s *shop) addJob(kind, state, args string) {
	s.t.Helper()
	ended := map[bool]string{true: "CURRENT_TIMESTAMP", false: "NULL"}[state == "completed"]
	s.exec(fmt.Sprintf("INSERT INTO river_job (kind, state, finalized_at, args) VALUES ('%s', '%s', %s, %s)",
		kind, state, ended, either("jsonb($1)", "$1")), args)
}

const noEvents = "DELETE FROM river_job; DROP TABLE ucpsig_outbox; DROP TABLE ucpsig_outbox_failed"

func TestJobsOfTheClusterExampleAreAdopted(t *testing.T) {
	const savedEvent, savedOrder = "744bd441-85a2-4579-a9b1-e4b156e9e41d", "order_BMQR2G7BDULJU7MMZRESMTLJNS"
	const jobs = 520 // more than one page
	s := newShop(t, outbox.Config{DB: releasedDatabase(t, "48a6c15", noEvents)}, nil)
	for i := range jobs {
		args := strings.Replace(s.saved("cluster-job.json"), savedEvent, fmt.Sprint("a", i), 1)
		if i > 2 {
			args = strings.Replace(args, `"order_id": "`, fmt.Sprint(`"order_id": "`, i), 1)
		}
		if i == jobs-1 {
			args = strings.Replace(args, s.url, "ftp:", 1)
		}
		s.addJob("order_webhook", []string{"running", "scheduled", "available"}[i%3], args)
	}
	s.addJob("order_webhook", "completed", s.saved("cluster-job.json"))
	s.sendWith(webhook.SenderConfig{})
	s.awaitBacklog(jobs, 0)
	NoError(t, s.Enqueue(t.Context(), nil, s.url+"/hooks", webhook.NewEvent([]byte(`{"id":"`+savedOrder+`","event_id":"new"}`))))
	s.run()
	ofOtherOrders := func(id string) bool { return !slices.Contains([]string{"a0", "a1", "a2", "new"}, id) }
	Equal(t, "one order's events", fmt.Sprint(slices.DeleteFunc(strings.Fields(s.await(jobs)), ofOtherOrders)), "[a0 a1 a2 new]")
	s.awaitBacklog(0, 1)
	Equal(t, "attempts", s.tries(""), jobs)
}

func TestRunAdoptsWhatOldReplicasEnqueueUntilTheirTableIsDropped(t *testing.T) {
	s := newShop(t, outbox.Config{DB: releasedDatabase(t, "48a6c15", noEvents)}, nil)
	s.enqueue(nil, "", "a1")
	stop := s.run()
	s.await(1)
	s.addJob("order_webhook", "available", s.saved("cluster-job.json"))
	s.await(2)
	stop()

	s.exec("DROP TABLE river_job")
	s.enqueue(nil, "", "a2")
	s.run()
	s.await(3)
	Equal(t, "an error is logged", strings.Contains(s.logged(), "level=ERROR"), false)
}

func TestShopsOwnRiverJobsAreLeftAlone(t *testing.T) {
	s := newShop(t, outbox.Config{DB: releasedDatabase(t, "48a6c15", noEvents)}, nil)
	s.addJob("order_webhook", "available", `{"order":1}`)
	s.addJob("order_webhook", "running", `{"url":"https://agent.example","event":"shipped"}`)
	s.addJob("order_webhook", "running", `{"url":"https://agent.example","event":{"format":1}}`)
	s.addJob("invoice", "available", s.saved("cluster-job.json"))
	s.sendWith(webhook.SenderConfig{})
	Equal(t, "their jobs", s.value("SELECT count(*) FROM river_job"), "4")
	s.awaitBacklog(0, 0)
}
