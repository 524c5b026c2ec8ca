package integration

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// The routes of a completion, for an ID. Both run once and are signed, but a shop's own takes no turn.
const (
	withTurn    = "/ucp/checkout-sessions/%s/complete"
	withoutTurn = "/ucp/gift-cards/%s/complete"
)

var kibibyte = fmt.Appendf(nil, `%-1022s"}`, `{"status":"completed","note":"`)

func answerKibibyte(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(kibibyte)
}

// A sale is one agent's traffic, which several shops get in turn.
type sale struct {
	b     *testing.B
	agent *signaturetest.Party
	rows  []saleRow
}

type saleRow struct {
	name, url, route string
	signs            bool
}

func newSale(b *testing.B) *sale { return &sale{b: b, agent: newBuyer(b, agentURL, Checkout)} }

func (s *sale) serve(row saleRow, h http.Handler) {
	server := httptest.NewServer(h)
	s.b.Cleanup(server.Close)
	row.url = server.URL
	s.rows = append(s.rows, row)
}

func (s *sale) shop(name, route string, store idempotency.Store) {
	cfg := shopConfig(store, s.agent)
	cfg.Owner = func(context.Context, ucpsig.Resource) (string, error) { return agentURL, nil }
	s.serve(saleRow{name: name, route: route, signs: true}, Must(ucpsig.NewMerchant(cfg)).REST(http.HandlerFunc(answerKibibyte)))
}

// compare completes new checkouts at each row in turn, for several rounds, so that a drifting
// machine affects all alike. It prints medians, and reports the last row's rate over the first's.
func (s *sale) compare(b *testing.B, clients, requests int) {
	const rounds = 5
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients, DisableCompression: true}}
	defer client.CloseIdleConnections()
	for _, row := range s.rows {
		row.load(b, client, clients, s.sign(row, 2*clients)) // opens the connections
	}
	samples := make([]struct{ rate, share, p99 []float64 }, len(s.rows))
	for b.Loop() {
		for range rounds {
			var first float64
			for i, row := range s.rows {
				rate, p99 := row.load(b, client, clients, s.sign(row, requests))
				if i == 0 {
					first = rate
				}
				of := &samples[i]
				of.rate, of.share, of.p99 = append(of.rate, rate), append(of.share, 100*rate/first), append(of.p99, p99.Seconds()*1000)
			}
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(0, "ns/op") // of all rounds, which means nothing
	b.ReportMetric(median(samples[len(samples)-1].share)/100, "last/first")
	table := "\n"
	for i, row := range s.rows {
		of := samples[i]
		table += fmt.Sprintf("%-34s %6.0f requests/s %4.0f%%   p99 %6.1f ms\n", row.name, median(of.rate), median(of.share), median(of.p99))
	}
	fmt.Print(table) // b.Log would cut it short
}

// sign is not timed, since a real client signs on a machine of its own.
func (s *sale) sign(row saleRow, requests int) []*http.Request {
	signed := make([]*http.Request, requests)
	for i := range signed {
		url := shopOrigin + fmt.Sprintf(row.route, rand.Text())
		signed[i] = s.agent.NewRequest("POST", url, string(kibibyte), "Content-Type", "application/json")
	}
	return signed
}

func (row saleRow) load(b *testing.B, client *http.Client, clients int, signed []*http.Request) (rate float64, p99 time.Duration) {
	var (
		next    atomic.Int64
		workers sync.WaitGroup
	)
	took, began := make([]time.Duration, len(signed)), time.Now()
	for range clients {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(signed)); i = next.Add(1) - 1 {
				r := Must(http.NewRequest("POST", row.url+signed[i].URL.Path, bytes.NewReader(kibibyte)))
				r.Host, r.Header = "shop.example", signed[i].Header
				sent := time.Now()
				resp := Must(client.Do(r))
				body := Text(resp.Body)
				took[i] = time.Since(sent)
				if body != string(kibibyte) || resp.Header.Get(idempotency.ReplayedHeader) != "" || row.signs == (resp.Header.Get("Signature") == "") {
					b.Errorf("%s answered %.80s, with headers %v", row.name, Answer(resp.StatusCode, body), resp.Header)
					return
				}
			}
		})
	}
	workers.Wait()
	rate = float64(len(signed)) / time.Since(began).Seconds()
	slices.Sort(took)
	return rate, took[len(took)*99/100]
}

func poolOf16(t testing.TB, url string) *sql.DB {
	db := defaultPool(t, "pgx", url)
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	return db
}

func durableSQLite(t testing.TB) *sql.DB {
	return defaultPool(t, "sqlite", sqlitePath(t)+"&_pragma=synchronous(FULL)")
}

func roomyMemoryStore() idempotency.Store {
	return idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 16 << 30})
}

// BenchmarkSaleDay times whole protected requests over loopback, with 1 KiB each way
// and a signed response, as shares of what the verifier serves alone.
func BenchmarkSaleDay(b *testing.B) {
	s := newSale(b)
	s.serve(saleRow{name: "The verifier alone", route: withTurn}, s.agent.Verifier(shopOrigin).Middleware(http.HandlerFunc(answerKibibyte)))
	s.shop("Memory", withTurn, roomyMemoryStore())
	s.shop("Redis, appendfsync always", withTurn, redisStore(redisClient(startRedis(b).url)))
	pipelined := Must(redisClient(startRedis(b).url).AutoPipeline())
	b.Cleanup(func() { _ = pipelined.Close() })
	s.shop("Redis, with AutoPipeline", withTurn, redisStore(pipelined))
	s.shop("PostgreSQL, a pool of 16", withTurn, sqlStore(poolOf16(b, startPostgres(b).url), sqlstore.PostgreSQL))
	s.shop("PostgreSQL, the default pool", withTurn, sqlStore(defaultPool(b, "pgx", startPostgres(b).url), sqlstore.PostgreSQL))
	s.shop("SQLite, WAL, synchronous=FULL", withTurn, sqlStore(durableSQLite(b), sqlstore.SQLite))
	for _, c := range []struct{ clients, requests int }{{1, 200}, {16, 1000}, {256, 1500}} {
		b.Run(fmt.Sprint("clients=", c.clients), func(b *testing.B) { s.compare(b, c.clients, c.requests) })
	}
}

// BenchmarkTurn holds a completion that asks for the owner and takes the turn against one that does neither.
func BenchmarkTurn(b *testing.B) {
	for _, kind := range []struct {
		name string
		open func(testing.TB) idempotency.Store
	}{
		{"Memory", func(testing.TB) idempotency.Store { return roomyMemoryStore() }},
		{"SQLite", func(t testing.TB) idempotency.Store { return sqlStore(durableSQLite(t), sqlstore.SQLite) }},
		{"PostgreSQL", func(t testing.TB) idempotency.Store {
			return sqlStore(poolOf16(t, startPostgres(t).url), sqlstore.PostgreSQL)
		}},
		{"Redis", func(t testing.TB) idempotency.Store { return redisStore(redisClient(startRedis(t).url)) }},
	} {
		b.Run(kind.name, func(b *testing.B) {
			s, store := newSale(b), kind.open(b)
			s.shop("Without a turn", withoutTurn, store)
			s.shop("With a turn", withTurn, store)
			b.Run("clients=1", func(b *testing.B) { s.compare(b, 1, 300) })
			b.Run("clients=16", func(b *testing.B) { s.compare(b, 16, 1500) })
		})
	}
}

// A crowded store has a million keys that stay, and a tenth as many that expire when
// it is told. Their responses are short, so that it fills in seconds.
type crowded struct {
	empty, full idempotency.Store
	expire      func()
}

const (
	crowdStays   = 1_000_000
	crowdExpires = crowdStays / 10
)

// BenchmarkMillionKeys holds a crowded store against an empty one, with 16 clients.
func BenchmarkMillionKeys(b *testing.B) {
	for _, kind := range []struct {
		name string
		fill func(*testing.B) crowded
	}{{"Memory", crowdMemory}, {"Redis", crowdRedis}, {"PostgreSQL", crowdPostgres}, {"SQLite", crowdSQLite}} {
		b.Run(kind.name, func(b *testing.B) {
			s, stores := newSale(b), kind.fill(b)
			s.shop("Empty", withTurn, stores.empty)
			s.shop("A million keys", withTurn, stores.full)
			b.Run("kept", func(b *testing.B) { s.compare(b, 16, 1000) })
			stores.expire()
			b.Run("purging", func(b *testing.B) { s.compare(b, 16, 1000) })
		})
	}
}

func crowdMemory(b *testing.B) crowded {
	store := roomyMemoryStore()
	var expiring []idempotency.Claim
	for i := range crowdStays + crowdExpires {
		c := newClaim(rand.Text(), time.Hour)
		if Must(store.Claim(b.Context(), c)); i < crowdExpires {
			expiring = append(expiring, c)
		}
	}
	return crowded{roomyMemoryStore(), store, func() {
		for _, c := range expiring {
			c.Retention = time.Millisecond
			NoError(b, store.Complete(b.Context(), c, nil))
		}
	}}
}

func crowdRedis(b *testing.B) crowded {
	rdb := redisClient(startRedis(b).url)
	each := func(keys int, lua string) {
		for first := 0; first < keys; first += 10_000 {
			NoError(b, rdb.Eval(b.Context(), `for i = ARGV[1], ARGV[1] + 9999 do
				local key = 'ucpsig:idempotency:' .. redis.sha1hex(i) `+lua+` end return 1`, nil, first).Err())
		}
	}
	each(crowdStays+crowdExpires, `redis.call('HSET', key, 'format', '1', 'done', '1') redis.call('EXPIRE', key, 3600)`)
	Eventually(b, "the log is not being rewritten", func() bool {
		return strings.Contains(rdb.Info(b.Context(), "persistence").Val(), "aof_rewrite_in_progress:0")
	})
	return crowded{redisStore(redisClient(startRedis(b).url)), redisStore(rdb), func() {
		each(crowdExpires, `redis.call('PEXPIRE', key, 1 + i % 10000)`)
	}}
}

func crowdPostgres(b *testing.B) crowded {
	db := poolOf16(b, startPostgres(b).url)
	return crowdSQL(b, sqlstore.PostgreSQL, poolOf16(b, startPostgres(b).url), db, "encode(sha256(int4send(i)), 'hex')", "VACUUM ANALYZE", "CHECKPOINT")
}

func crowdSQLite(b *testing.B) crowded {
	return crowdSQL(b, sqlstore.SQLite, durableSQLite(b), durableSQLite(b), "lower(hex(randomblob(32)))", "PRAGMA wal_checkpoint(TRUNCATE)")
}

func crowdSQL(b *testing.B, dialect sqlstore.Dialect, empty, db *sql.DB, key string, settle ...string) crowded {
	store, later := sqlStore(db, dialect), time.Now().Add(time.Hour).UnixMilli()
	run := func(statement string, args ...any) {
		for _, statement := range append([]string{fmt.Sprintf(statement, args...)}, settle...) {
			Must(db.ExecContext(b.Context(), statement))
		}
	}
	run(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO ucpsig_idempotency SELECT %s, 1, 'f', 't', 1, 0, %d + i, NULL FROM n`, crowdStays+crowdExpires, key, later)
	return crowded{sqlStore(empty, dialect), store, func() {
		run(`UPDATE ucpsig_idempotency SET expires_at = expires_at - 7200000 WHERE expires_at <= %d`, later+crowdExpires)
	}}
}
