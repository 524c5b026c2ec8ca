package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// These tests use SQLite. internal/integration runs them again with a server's URL here,
// and adds the driver.
var postgres = os.Getenv("UCPSIG_POSTGRES")

// newDatabase returns a function that opens a new, empty database, as often as wanted.
func newDatabase(t *testing.T) func() *sql.DB {
	t.Parallel()
	driver, source := "sqlite", filepath.Join(t.TempDir(), "shop.db?_pragma=synchronous(off)")
	if postgres != "" {
		name, admin := "t"+strings.ToLower(rand.Text()), Must(sql.Open("pgx", postgres))
		Must(admin.Exec("CREATE DATABASE " + name))
		NoError(t, admin.Close())
		driver, source = "pgx", postgres+"&dbname="+name
	}
	return func() *sql.DB {
		db := Must(sql.Open(driver, source))
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
}

// A shop has an outbox, and a platform that notes what it is sent.
type shop struct {
	*outbox.Outbox
	t        *testing.T
	cfg      outbox.Config
	profile  string
	url      string
	platform http.Handler

	mu       sync.Mutex
	log      strings.Builder
	tried    []string // event IDs
	accepted []string
}

// newShop's platform answers with the status that answer returns for an event's nth attempt.
func newShop(t *testing.T, cfg outbox.Config, answer func(id string, n int, w http.ResponseWriter, r *http.Request) int) *shop {
	s := &shop{t: t, profile: "https://shop.example/.well-known/ucp"}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, status := r.Header.Get("Webhook-Id"), http.StatusAccepted
		r.Header.Set("Body", Text(r.Body))
		s.mu.Lock()
		s.tried = append(s.tried, id)
		s.mu.Unlock()
		if answer != nil {
			status = answer(id, s.tries(id), w, r)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if w.WriteHeader(status); status == http.StatusAccepted {
			s.accepted = append(s.accepted, id)
		} else {
			_, _ = fmt.Fprint(w, "no route for ", r.RequestURI)
		}
	}))
	t.Cleanup(server.Close)
	if cfg.DB == nil {
		cfg.DB = newDatabase(t)()
	}
	cfg.Logger = slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: slog.LevelDebug}))
	s.cfg = cfg
	s.url = server.URL
	s.platform = server.Config.Handler
	s.sendWith(webhook.SenderConfig{})
	return s
}

// sendWith gives the shop a new outbox, whose Sender has cfg and a signer.
func (s *shop) sendWith(cfg webhook.SenderConfig) {
	if cfg.SignerFor == nil {
		cfg.Signer = signaturetest.NewParty(s.t, s.profile).Signer
	}
	cfg.Network.AllowLoopback = true
	cfg.Logger = s.cfg.Logger
	cfg.Timeout = time.Minute
	s.cfg.Sender = Must(webhook.NewSender(cfg))
	s.Outbox = Must(outbox.New(s.t.Context(), s.cfg))
}

func (s *shop) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *shop) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *shop) run() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		Equal(s.t, "Run's error", <-ended, nil)
	})
	s.t.Cleanup(stop)
	return stop
}

// event makes the event "a2" for the order "a".
func event(id string) webhook.Event {
	order := strings.TrimRight(id, "0123456789")
	return webhook.NewEvent(Must(json.Marshal(map[string]string{"id": order, "event_id": id})))
}

func (s *shop) enqueue(tx *sql.Tx, path string, ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		NoError(s.t, s.Enqueue(s.t.Context(), tx, s.url+path, event(id)))
	}
}

// enqueueOrders stores one event each for n orders.
func (s *shop) enqueueOrders(n int, path func(i int) string) {
	tx := Must(s.cfg.DB.Begin())
	for i := range n {
		s.enqueue(tx, path(i), fmt.Sprintf("n%dx1", i))
	}
	NoError(s.t, tx.Commit())
}

func (s *shop) tries(prefix string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.tried), func(id string) bool { return !strings.HasPrefix(id, prefix) }))
}

// await returns the accepted events, once there are n.
func (s *shop) await(n int) (ids string) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprint(n, " events are accepted"), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		ids = strings.Join(s.accepted, " ")
		return len(s.accepted) >= n
	})
	return ids
}

func (s *shop) awaitBacklog(events, failed int) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%d events wait and %d have failed", events, failed), func() bool {
		b := Must(s.Backlog(s.t.Context()))
		return b.Events == events && b.Failed == failed
	})
}

func (s *shop) exec(statement string, args ...any) {
	s.t.Helper()
	_, err := s.cfg.DB.Exec(statement, args...)
	NoError(s.t, err)
}

func (s *shop) value(query string) (text string) {
	s.t.Helper()
	NoError(s.t, s.cfg.DB.QueryRow(query).Scan(&text))
	return text
}

// sender returns a Sender for a test that calls outbox.New itself.
func sender(t *testing.T) *webhook.Sender {
	signer := signaturetest.NewParty(t, "https://shop.example/.well-known/ucp").Signer
	return Must(webhook.NewSender(webhook.SenderConfig{Signer: signer}))
}

// only returns the events of one order from a list that await returned.
func only(order, ids string) string {
	others := func(id string) bool { return strings.TrimRight(id, "0123456789") != order }
	return strings.Join(slices.DeleteFunc(strings.Fields(ids), others), " ")
}

func needsPostgres(t *testing.T) {
	if postgres == "" {
		t.Skip("SQLite has one writer at a time")
	}
}

func either(sqlite, postgreSQL string) string {
	if postgres != "" {
		return postgreSQL
	}
	return sqlite
}
