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

// releasedDatabase returns the database that release 48a6c15 left, after a change to it.
func releasedDatabase(t *testing.T, change string) *sql.DB {
	open := newDatabase(t)
	loader := open() // a dump changes its session's settings
	Must(loader.Exec(string(Must(os.ReadFile("testdata/48a6c15-" + either("sqlite", "postgres") + ".sql")))))
	NoError(t, loader.Close())
	db := open()
	Must(db.Exec(change))
	return db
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
	db := releasedDatabase(t, "SELECT 1")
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
	Equal(t, "the oldest keeps its age", backlog.Oldest > time.Minute, true)
	failed := Must(s.Failed(t.Context(), 0, 10))[0]
	Equal(t, "failure", fmt.Sprint(failed.ID, " ", failed.Event.ID, " ", failed.Event.Tenant), "2 b1 shop")
	Contains(t, failed.Reason, "status 410")

	later := webhook.NewEvent([]byte(releasedBody("a4")))
	later.Time = failed.Event.Time
	later.Tenant = "shop"
	NoError(t, s.Enqueue(t.Context(), nil, releasedURL, later))
	NoError(t, s.Resend(t.Context(), failed.ID))
	stop := s.run()
	s.awaitBacklog(0, 1)
	stop()
	accepted := s.await(8)
	for order, want := range map[string]string{"a": "a1 a2 a3 a4", "b": "b1", "c": "c1 c2", "d": "d1"} {
		Equal(t, "accepted", only(order, accepted), want)
	}
	Equal(t, "a failure has its job's ID", Must(s.Failed(t.Context(), 0, 10))[0].ID, 9)
	Equal(t, "jobs left", s.value("SELECT count(*) FROM river_job"), "0")
}

func TestReplicasAdoptReleasedEventsOnce(t *testing.T) {
	cfg := newShop(t, outbox.Config{DB: Must(sql.Open("sqlite", ":memory:"))}, nil).cfg
	cfg.DB = releasedDatabase(t, "SELECT 1")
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
			s := newShop(t, outbox.Config{DB: releasedDatabase(t, test.change)}, nil)
			s.redirect()
			s.run()
			s.awaitBacklog(0, 1)
			Equal(t, "accepted", only("c", s.await(1)), test.want)
		})
	}
}

func TestReleasedEventsKeepTheirTimes(t *testing.T) {
	db := releasedDatabase(t, "UPDATE river_job SET attempted_at = CURRENT_TIMESTAMP WHERE id = 3")
	cfg := outbox.Config{DB: db, RetryFor: time.Minute}
	s := newShop(t, cfg, func(id string, _ int, _ http.ResponseWriter, _ *http.Request) int {
		if id == "a1" {
			return http.StatusServiceUnavailable
		}
		return http.StatusAccepted
	})
	s.redirect()
	s.run()
	s.awaitBacklog(2, 2)
	Equal(t, "attempts at an event whose time had run out", s.tries("a1"), 1)
	Equal(t, "attempts at one that an old replica is sending", s.tries("c"), 0)
}
