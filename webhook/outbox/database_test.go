package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestReplicasMigrateTogether(t *testing.T) {
	open := newDatabase(t)
	var replicas sync.WaitGroup
	for range 4 {
		db := open()
		db.SetMaxOpenConns(1)
		replicas.Go(func() {
			_, err := outbox.New(t.Context(), outbox.Config{DB: db, Sender: sender(t)})
			Equal(t, "error", err, nil)
		})
	}
	replicas.Wait()
	s := newShop(t, outbox.Config{DB: open()}, nil)
	s.enqueue(nil, "", "a1")
	s.run()
	s.await(1)
}

// On SQLite, a transaction that reads and then writes fails if another connection wrote meanwhile.
func TestShopsOwnTransactionsGoThrough(t *testing.T) {
	s := newShop(t, outbox.Config{}, nil)
	s.exec("CREATE TABLE orders (id TEXT)")
	s.run()
	var buyers sync.WaitGroup
	for buyer := range 4 {
		buyers.Go(func() {
			for n := range 10 {
				tx, placed := Must(s.cfg.DB.Begin()), 0
				Equal(t, "reading", tx.QueryRow("SELECT count(*) FROM orders").Scan(&placed), nil)
				_, err := tx.Exec("INSERT INTO orders VALUES ('x')")
				Equal(t, "writing", err, nil)
				Equal(t, "enqueueing", s.Enqueue(t.Context(), tx, s.url, event(fmt.Sprintf("%c%d", 'a'+buyer, n))), nil)
				Equal(t, "committing", tx.Commit(), nil)
			}
		})
	}
	buyers.Wait()
	s.await(40)
}

func TestRefusalsLeaveTheShopItsConnections(t *testing.T) {
	needsPostgres(t)
	open := newDatabase(t)
	answer := make(chan struct{})
	s := newShop(t, outbox.Config{DB: open()}, func(string, int, http.ResponseWriter, *http.Request) int {
		<-answer
		return http.StatusGone
	})
	s.cfg.DB.SetMaxOpenConns(8)
	s.enqueueOrders(130, func(i int) string { return fmt.Sprint("/", i%4) })
	s.run()
	Eventually(t, "attempts are under way", func() bool { return s.tries("n") == 4*32 })

	// Another replica has the outbox's lock, so no failure can be stored yet.
	replica := Must(open().Begin())
	Must(replica.Exec("SELECT pg_advisory_xact_lock(1969451119, -1)"))
	close(answer)
	const waiting = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`
	Eventually(t, "one connection waits for the lock", func() bool { return s.value(waiting) == "1" })
	for n := range 80 {
		tx := Must(s.cfg.DB.Begin())
		s.enqueue(tx, "/0", fmt.Sprint("a", n))
		NoError(t, tx.Commit())
	}
	Equal(t, "connections that wait for the lock", s.value(waiting), "1")
	Equal(t, "waits for a connection", s.cfg.DB.Stats().WaitCount, 0)
	NoError(t, replica.Rollback())
	s.awaitBacklog(0, 210)
}

func TestSQLiteWithABusyTimeoutKeepsItsPool(t *testing.T) {
	t.Parallel()
	db := Must(sql.Open("sqlite", t.TempDir()+"/shop.db?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)"))
	t.Cleanup(func() { _ = db.Close() })
	s := newShop(t, outbox.Config{DB: db}, nil)
	Equal(t, "limit", db.Stats().MaxOpenConnections, 0)
	s.run()
	s.enqueue(nil, "", "a1", "a2", "a3")
	Equal(t, "accepted", s.await(3), "a1 a2 a3")
}

// Each outbox stands for a process that has just opened the file.
func TestOutboxesOpenOneSQLiteFileTogether(t *testing.T) {
	if postgres != "" {
		t.Skip("this is about SQLite")
	}
	const guides = "?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"
	for name, settings := range map[string]string{"no settings": "?", "the guide's settings": guides} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := outbox.Config{Sender: sender(t)}
			for range 40 {
				source := filepath.Join(t.TempDir(), "shop.db") + settings + "&_pragma=synchronous(off)"
				var processes sync.WaitGroup
				for range 4 {
					cfg := cfg
					cfg.DB = Must(sql.Open("sqlite", source))
					processes.Go(func() {
						_, err := outbox.New(t.Context(), cfg)
						Equal(t, "error", errors.Join(err, cfg.DB.Close()), nil)
					})
				}
				processes.Wait()
			}
		})
	}
}

func TestNewWaitsForALockedSQLiteFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "shop.db")
	other, db := Must(sql.Open("sqlite", path+"?_txlock=exclusive")), Must(sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)"))
	t.Cleanup(func() { NoError(t, errors.Join(other.Close(), db.Close())) })
	lock := Must(other.Begin())
	cfg := outbox.Config{DB: db, Sender: sender(t)}

	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := outbox.New(impatient, cfg)
	Equal(t, "it gave up when its context ended", err != nil && impatient.Err() != nil, true)

	time.AfterFunc(100*time.Millisecond, func() { _ = lock.Rollback() })
	Must(outbox.New(t.Context(), cfg))
}

// The functions in the schema public hide PostgreSQL's own clocks.
func TestDatabasesClockMayDiffer(t *testing.T) {
	needsPostgres(t)
	for _, skew := range []string{"-60 seconds", "60 seconds", "-4 days", "4 days"} {
		t.Run(skew, func(t *testing.T) {
			open := newDatabase(t)
			admin := open()
			for _, clock := range []string{"now", "statement_timestamp", "transaction_timestamp", "clock_timestamp"} {
				Must(admin.Exec(fmt.Sprintf(`CREATE FUNCTION %s() RETURNS timestamptz LANGUAGE sql STABLE
					AS $$ SELECT pg_catalog.%[1]s() + interval '%s' $$`, clock, skew)))
			}
			Must(admin.Exec(`DO $$ BEGIN
				EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()); END $$`))
			s := newShop(t, outbox.Config{DB: open()}, func(_ string, n int, _ http.ResponseWriter, _ *http.Request) int {
				return []int{503, 403, 202}[n-1] // 403 is retried only while the event is young
			})
			Equal(t, "the clock is off", s.value("SELECT now() - pg_catalog.now() = interval '"+skew+"'"), "true")
			s.enqueue(nil, "", "a1")
			Equal(t, "the event is young", Must(s.Backlog(t.Context())).Oldest < 50*time.Second, true)
			s.run()
			s.await(1)
			s.awaitBacklog(0, 0)
		})
	}
}

// saved returns a job's arguments from testdata, addressed to this shop's platform.
func (s *shop) saved(name string) string {
	return strings.Replace(string(Must(os.ReadFile("testdata/"+name))), "https://agent.example", s.url, 1)
}

func TestSavedJobIsDelivered(t *testing.T) {
	sent := make(chan string, 1)
	s := newShop(t, outbox.Config{}, func(id string, _ int, _ http.ResponseWriter, r *http.Request) int {
		sent <- fmt.Sprint(id, " ", r.RequestURI, " ", r.Header.Get("Webhook-Timestamp"), " ", r.Header.Get("Body"))
		return 202
	})
	// A later release must put this order in the same place, or its events would overtake stored ones.
	NoError(t, s.Enqueue(t.Context(), nil, "https://agent.example/orders?key=k", event("a1")))
	Equal(t, "place", s.value("SELECT receiver || ' ' || order_key FROM ucpsig_outbox_events"), "3142487413954671630_9096851960181337754 3353465651330831546")
	s.exec("UPDATE ucpsig_outbox_events SET delivery = "+either("?", "$1"), s.saved("job-1.json"))
	s.run()
	s.await(1)
	Equal(t, "sent", <-sent, `a1 /orders?key=k 1790000000 {"id":"a", "event_id":"a1"}`)
}

func TestLaterFormatIsKept(t *testing.T) {
	for _, later := range []string{`{"format":3,"url":"x"}`, `{"format":3,"url":[],"event":7}`, `{"format":1,"event":{"format":2}}`} {
		t.Run(later, func(t *testing.T) {
			s := newShop(t, outbox.Config{}, nil)
			s.enqueue(nil, "", "a1", "a2")
			s.exec("UPDATE ucpsig_outbox_events SET delivery = '" + later + "' WHERE id = 1")
			stop := s.run()
			Eventually(t, "it is reported", func() bool { return strings.Contains(s.logged(), "a later release") })
			stop()
			s.awaitBacklog(2, 0)
			Equal(t, "attempts", s.tries(""), 0)

			s.exec("INSERT INTO ucpsig_outbox_failed VALUES (9, '" + later + "', 'why', 0, '')")
			ErrorContains(t, s.Resend(t.Context(), 9), "a later release")
			Equal(t, "reason", Must(s.Failed(t.Context(), 0, 1))[0].Reason, "why")
		})
	}
}

func TestDamagedRowFailsAndItsOrderMovesOn(t *testing.T) {
	for _, damaged := range []string{
		``, `null`, `{}`, `{"format":2,"url":"https://agent.example/?key=s3cret`, `{"format":"3"}`,
		`{"format":2,"url":"https://agent.example/?key=s3cret","event":{"format":1,"id":"a1","body":"s3cret!"}}`,
		`{"format":2,"url":"https://agent.example/","event":{"id":"a1"}}`,
	} {
		t.Run(damaged, func(t *testing.T) {
			s := newShop(t, outbox.Config{}, nil)
			s.enqueue(nil, "", "a1", "a2")
			s.exec("UPDATE ucpsig_outbox_events SET delivery = $1 WHERE id = 1", damaged)
			Equal(t, "waiting events", len(Must(s.Waiting(t.Context(), 0, 10))), 2)
			stop := s.run()
			Equal(t, "accepted", s.await(1), "a2")
			s.awaitBacklog(0, 1)
			stop()
			Contains(t, s.logged(), "webhook failed for good")
			Equal(t, "the log quotes the row", strings.Contains(s.logged(), "s3cret"), false)

			failure := Must(s.Failed(t.Context(), 0, 1))[0]
			Equal(t, "reason", failure.Reason, "the stored event is damaged")
			ErrorContains(t, s.Resend(t.Context(), failure.ID), "damaged")
			Equal(t, "what is kept", s.value("SELECT args FROM ucpsig_outbox_failed"), damaged)
			NoError(t, s.Discard(t.Context(), failure.ID))
			s.awaitBacklog(0, 0)
		})
	}
}
