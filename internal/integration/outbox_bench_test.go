package integration

import (
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

const outboxWorkers = 32 // the outbox's default

func benchEvent(order int) webhook.Event {
	return webhook.NewEvent(fmt.Appendf(nil, `{"id":"%d","note":%q}`, order, strings.Repeat("x", 1000)))
}

// An outboxBench is an empty outbox, and a receiver that accepts everything.
type outboxBench struct {
	*outbox.Outbox
	db       *sql.DB
	url      string
	accepted atomic.Int64
}

func newOutboxBench(b testing.TB, driver, source string) *outboxBench {
	o := &outboxBench{db: openDB(b, driver, source)}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		o.accepted.Add(1)
	}))
	b.Cleanup(server.Close)
	o.Outbox, o.url = Must(outbox.New(b.Context(), outbox.Config{DB: o.db, Sender: loopbackSender(b)})), server.URL
	return o
}

// fill calls insert n times in one transaction.
func (o *outboxBench) fill(b *testing.B, n int, insert func(tx *sql.Tx, i int) error) {
	tx, began := Must(o.db.Begin()), time.Now()
	for i := range n {
		NoError(b, insert(tx, i))
	}
	NoError(b, tx.Commit())
	b.ResetTimer()
	b.ReportMetric(float64(n)/time.Since(began).Seconds(), "inserts/s")
}

func (o *outboxBench) run(b testing.TB) {
	stopped := make(chan error)
	go func() { stopped <- o.Run(b.Context()) }()
	b.Cleanup(func() { NoError(b, <-stopped) })
}

func reportEventRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "events/s") }

// BenchmarkOutbox works off b.N events of 1 kB, five to an order. Give it a count, as in -benchtime 10000x.
func BenchmarkOutbox(b *testing.B) {
	b.Run("Attempt", func(b *testing.B) {
		url, sender, event := newOutboxBench(b, "sqlite", ":memory:").url, loopbackSender(b), benchEvent(1)
		var made atomic.Int64
		var workers sync.WaitGroup
		b.ResetTimer()
		for range outboxWorkers {
			workers.Go(func() {
				for made.Add(1) <= int64(b.N) {
					Equal(b, "error", sender.Attempt(b.Context(), url, event), nil)
				}
			})
		}
		workers.Wait()
		reportEventRate(b)
	})
	for _, database := range outboxDatabases {
		b.Run(database.name, func(b *testing.B) {
			o := newOutboxBench(b, database.driver, database.create(b))
			o.fill(b, b.N, func(tx *sql.Tx, i int) error { return o.Enqueue(b.Context(), tx, o.url, benchEvent(i/5)) })
			o.run(b)
			for o.accepted.Load() < int64(b.N) || Must(o.Backlog(b.Context())).Events > 0 {
				time.Sleep(time.Millisecond)
			}
			reportEventRate(b)
		})
	}
}

// BenchmarkOutboxBacklog delivers b.N events, one at a time, while orders of one event each wait for a receiver that is down.
func BenchmarkOutboxBacklog(b *testing.B) {
	dead := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer dead.Close()
	for _, database := range outboxDatabases {
		for _, backlog := range []int{100, 10_000, 100_000} {
			b.Run(fmt.Sprint(database.name, "/", backlog), func(b *testing.B) {
				o := newOutboxBench(b, database.driver, database.create(b))
				// Copies of one event, each as an order of its own, which is quicker than enqueueing them.
				NoError(b, o.Enqueue(b.Context(), nil, dead.URL, benchEvent(0)))
				Must(o.db.Exec(fmt.Sprintf(`
					WITH RECURSIVE copies (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < %d)
					INSERT INTO ucpsig_outbox_events (shop, order_key, receiver, queued_at, delivery)
					SELECT shop, n, receiver, queued_at, delivery FROM ucpsig_outbox_events, copies`, backlog)))
				o.run(b)
				o.sendOneAtATime(b)
			})
		}
	}
}

// BenchmarkOutboxReceivers delivers b.N events, one at a time, while other receivers have each asked for a retry in an hour.
func BenchmarkOutboxReceivers(b *testing.B) {
	for _, database := range outboxDatabases {
		for _, receivers := range []int{100, 10_000} {
			b.Run(fmt.Sprint(database.name, "/", receivers), func(b *testing.B) {
				var refused atomic.Int64
				away := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Retry-After", "3600")
					w.WriteHeader(http.StatusServiceUnavailable)
					refused.Add(1)
				}))
				defer away.Close()
				o := newOutboxBench(b, database.driver, database.create(b))
				o.fill(b, 2*receivers, func(tx *sql.Tx, i int) error {
					return o.Enqueue(b.Context(), tx, fmt.Sprint(away.URL, "/", i/2), benchEvent(1))
				})
				o.run(b)
				for refused.Load() < int64(receivers) {
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(2 * time.Second) // for the last refusals to be stored
				o.sendOneAtATime(b)
			})
		}
	}
}

func (o *outboxBench) sendOneAtATime(b *testing.B) {
	var (
		memory  runtime.MemStats
		peak    uint64
		slowest time.Duration
	)
	for sent := int64(1); b.Loop(); sent++ {
		began := time.Now()
		NoError(b, o.Enqueue(b.Context(), nil, o.url, benchEvent(1)))
		for o.accepted.Load() < sent {
			time.Sleep(time.Millisecond)
		}
		slowest = max(slowest, time.Since(began))
		runtime.ReadMemStats(&memory)
		peak = max(peak, memory.HeapAlloc)
	}
	b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-ms")
}
