package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/riverqueue/river"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestReplicasMigrateTogether(t *testing.T) {
	open := newDatabase(t)
	sender := newShop(t, outbox.Config{DB: Must(sql.Open("sqlite", ":memory:"))}, nil).cfg.Sender
	var replicas sync.WaitGroup
	for range 4 {
		db := open()
		db.SetMaxOpenConns(1)
		replicas.Go(func() {
			_, err := outbox.New(t.Context(), outbox.Config{DB: db, Sender: sender})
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

type invoice struct{}

func (invoice) Kind() string { return "invoice" }

func TestShopsOwnRiverIsLeftAlone(t *testing.T) {
	s, invoiced := newShop(t, outbox.Config{}, nil), make(chan bool, 1)
	for _, state := range []string{"running", "scheduled", "retryable", "pending", "available"} {
		s.exec(`INSERT INTO river_job (kind, args, queue, state, attempted_at, scheduled_at)
			VALUES ('order_webhook', '{"order":1}', 'theirs', '` + state + `', '2000-01-01', '2100-01-01')`)
	}
	s.exec(`INSERT INTO river_job (kind, args, queue, state, finalized_at) VALUES ('report', '{}', 'theirs', 'completed', '2000-01-01')`)
	const theirs = "SELECT string_agg(CAST(state AS TEXT), ' ' ORDER BY id) FROM river_job WHERE queue = 'theirs'"
	before := s.value(theirs)
	s.enqueue(nil, "", "a1")
	stop := s.run()
	s.await(1)
	Equal(t, "leaders", s.value("SELECT count(*) FROM river_leader"), "0")
	stop()
	Equal(t, "their jobs", s.value(theirs), before)

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[invoice]) error { invoiced <- true; return nil }))
	client := Must(river.NewClient(riverDriver(s.cfg.DB), &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}}, Logger: slog.New(slog.DiscardHandler),
	}))
	s.enqueue(nil, "", "a2")
	Must(client.Insert(t.Context(), invoice{}, nil))
	NoError(t, client.Start(t.Context()))
	<-invoiced
	s.run()
	Equal(t, "accepted", s.await(2), "a1 a2")
	NoError(t, client.Stop(t.Context()))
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
	for _, later := range []string{`{"format":3,"url":"x"}`, `{"format":1,"event":{"format":2}}`} {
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

func TestJobsOfTheClusterExampleAreAdopted(t *testing.T) {
	const savedEvent, savedOrder = "744bd441-85a2-4579-a9b1-e4b156e9e41d", "order_BMQR2G7BDULJU7MMZRESMTLJNS"
	s := newShop(t, outbox.Config{}, nil)
	for i := range 120 { // more than one batch
		args, state := strings.Replace(s.saved("cluster-job.json"), savedEvent, fmt.Sprint("a", i), 1), []string{"running", "scheduled", "available"}[i%3]
		if i > 2 {
			args = strings.Replace(args, `"order_id": "`, fmt.Sprint(`"order_id": "`, i), 1)
		}
		if i == 119 {
			args = strings.Replace(args, s.url, "ftp:", 1)
		}
		s.exec("INSERT INTO river_job (kind, state, attempted_at, args) VALUES ('order_webhook', '"+state+"', CURRENT_TIMESTAMP, "+either("jsonb(?))", "$1)"), args)
	}
	s.exec("INSERT INTO river_job (kind, state, finalized_at, args) VALUES ('order_webhook', 'completed', CURRENT_TIMESTAMP, "+either("jsonb(?))", "$1)"), s.saved("cluster-job.json"))
	NoError(t, s.Enqueue(t.Context(), nil, s.url+"/hooks", webhook.NewEvent([]byte(`{"id":"`+savedOrder+`","event_id":"new"}`))))
	s.run()
	var sequence string
	for id := range strings.FieldsSeq(s.await(120)) {
		if id == "a0" || id == "a1" || id == "a2" || id == "new" {
			sequence += id + " "
		}
	}
	Equal(t, "one order's events", sequence, "a0 a1 a2 new ")
	s.awaitBacklog(0, 1)
	Equal(t, "attempts", s.tries(""), 120)
}

func TestNoOtherPackageLinksRiver(t *testing.T) {
	t.Parallel()
	list := Command(Root(), nil, "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	var linking []string
	for line := range strings.Lines(string(Must(list.Output()))) {
		isTool := strings.HasPrefix(line, "github.com/ucpsig/ucpsig/cmd/") // it prints River's schema
		isExample := strings.HasPrefix(line, "github.com/ucpsig/ucpsig/examples/")
		if strings.Contains(line, "riverqueue") && !isTool && !isExample {
			linking = append(linking, strings.Fields(line)[0])
		}
	}
	Equal(t, "packages that link River", fmt.Sprint(linking), "[github.com/ucpsig/ucpsig/webhook/outbox]")
}
