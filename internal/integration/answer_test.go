package integration

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const savedAnswer = `{"status":"completed"}`

// A counter takes orders for one buyer, each time through a new replica.
type counter struct {
	db    *sql.DB
	store *sqlstore.Store
	buyer *signaturetest.Party
	lease time.Duration
}

func newCounter(t testing.TB, db *sql.DB, dialect sqlstore.Dialect) *counter {
	Must(db.Exec("CREATE TABLE IF NOT EXISTS orders (checkout TEXT)"))
	return &counter{db: db, store: sqlStore(db, dialect), buyer: newBuyer(t, agentURL, Checkout)}
}

func (l *counter) door(store idempotency.Store, handler http.HandlerFunc) http.Handler {
	cfg := shopConfig(store, l.buyer)
	cfg.Lease = l.lease
	cfg.AllowSecondRun = true
	return Must(ucpsig.NewMerchant(cfg)).REST(handler)
}

// completionOf returns the URL that completes a checkout, whose ID is made from any text.
func completionOf(name string) string {
	return fmt.Sprintf("%s/ucp/checkout-sessions/%x/complete", shopOrigin, name)
}

// pay completes the key's own checkout.
func (l *counter) pay(store idempotency.Store, key string, handler http.HandlerFunc) string {
	w := l.buyer.Do(l.door(store, handler), "POST", completionOf(key), "{}", "Idempotency-Key", key)
	return Answer(w.Code, w.Body.String())
}

// begin starts an order's transaction, and takes its snapshot.
func (l *counter) begin(level sql.IsolationLevel, key string) *sql.Tx {
	tx := Must(l.db.BeginTx(context.Background(), &sql.TxOptions{Isolation: level}))
	Must(tx.Exec("INSERT INTO orders VALUES ($1)", key))
	return tx
}

func (l *counter) orders(key string) int {
	return count(l.db, "SELECT count(*) FROM orders WHERE checkout = '"+key+"'")
}

func refuseToRun(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }

// unrenewed is the store as a frozen replica sees it.
type unrenewed struct{ *sqlstore.Store }

func (s unrenewed) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	c.Lease = time.Millisecond
	return s.Store.Claim(ctx, c)
}

func eachIsolationLevel(t *testing.T, test func(t *testing.T, l *counter, level sql.IsolationLevel)) {
	postgres := startPostgres(t)
	for name, level := range map[string]sql.IsolationLevel{
		"read%20committed":  sql.LevelReadCommitted,
		"repeatable%20read": sql.LevelRepeatableRead,
		"serializable":      sql.LevelSerializable,
	} {
		db := openDB(t, "pgx", postgres.url+"&default_transaction_isolation="+name)
		t.Run(level.String(), func(t *testing.T) { test(t, newCounter(t, db, sqlstore.PostgreSQL), level) })
	}
}

func TestAnAnswerIsSavedWhileItsLeaseIsRenewed(t *testing.T) {
	test := func(t *testing.T, l *counter, level sql.IsolationLevel) {
		l.lease = 200 * time.Millisecond
		key := t.Name()
		l.pay(l.store, key, func(w http.ResponseWriter, r *http.Request) {
			tx := l.begin(level, key)
			time.Sleep(2 * l.lease)
			NoError(t, l.store.SaveAnswer(r.Context(), tx, http.StatusCreated, []byte(savedAnswer)))
			time.Sleep(l.lease)
			NoError(t, tx.Commit())
			w.WriteHeader(http.StatusInternalServerError)
		})
		Equal(t, "retry", l.pay(l.store, key, refuseToRun), "201 "+savedAnswer)
	}
	eachIsolationLevel(t, test)
	t.Run("SQLite with one connection", func(t *testing.T) {
		db := openDB(t, "sqlite", sqlitePath(t))
		db.SetMaxOpenConns(1)
		test(t, newCounter(t, db, sqlstore.SQLite), sql.LevelDefault)
	})
}

func TestATakeoverFencesATransactionThatBeganBeforeIt(t *testing.T) {
	eachIsolationLevel(t, func(t *testing.T, l *counter, level sql.IsolationLevel) {
		key := t.Name()
		l.pay(unrenewed{l.store}, key, func(_ http.ResponseWriter, r *http.Request) {
			tx := l.begin(level, key)
			Equal(t, "the takeover", l.pay(l.store, key, refuseToRun), "418 ")
			err := l.store.SaveAnswer(r.Context(), tx, http.StatusOK, []byte(savedAnswer))
			Equal(t, "the lease was lost", errors.Is(err, idempotency.ErrLeaseLost), true)
			Equal(t, "a handler that ignores that can commit", tx.Commit() == nil, false)
		})
		Equal(t, "orders", l.orders(key), 0)
	})
}

func TestNobodyTakesOverWhileASavedAnswerIsUndecided(t *testing.T) {
	eachIsolationLevel(t, func(t *testing.T, l *counter, level sql.IsolationLevel) {
		key := t.Name()
		l.pay(unrenewed{l.store}, key, func(_ http.ResponseWriter, r *http.Request) {
			tx := l.begin(level, key)
			NoError(t, l.store.SaveAnswer(r.Context(), tx, http.StatusOK, []byte(savedAnswer)))
			Equal(t, "before the commit", l.pay(l.store, key, refuseToRun), "503 request_in_progress")
			NoError(t, tx.Commit())
			Equal(t, "after it", l.pay(l.store, key, refuseToRun), "200 "+savedAnswer)
		})
	})
}

func TestACommitThatLandsAfterItsKeyWasFreedStillCounts(t *testing.T) {
	l := newCounter(t, openDB(t, "pgx", startPostgres(t).url), sqlstore.PostgreSQL)
	var tx *sql.Tx
	l.pay(l.store, "k", func(w http.ResponseWriter, r *http.Request) {
		tx = l.begin(sql.LevelDefault, "k")
		NoError(t, l.store.SaveAnswer(r.Context(), tx, http.StatusOK, []byte(savedAnswer)))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	NoError(t, tx.Commit())
	Equal(t, "retry", l.pay(l.store, "k", refuseToRun), "200 "+savedAnswer)
}

// pgxTx is the adapter in docs/running.md.
type pgxTx struct{ pgx.Tx }

func (tx pgxTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), err
}

func TestAnAnswerIsSavedInAPgxTransaction(t *testing.T) {
	postgres := startPostgres(t)
	l := newCounter(t, openDB(t, "pgx", postgres.url), sqlstore.PostgreSQL)
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		conn := Must(pgx.Connect(t.Context(), postgres.url+"&default_query_exec_mode="+mode))
		l.pay(l.store, mode, func(_ http.ResponseWriter, r *http.Request) {
			NoError(t, pgx.BeginFunc(r.Context(), conn, func(tx pgx.Tx) error {
				return l.store.SaveAnswer(r.Context(), pgxTx{tx}, http.StatusOK, []byte(savedAnswer))
			}))
		})
		Equal(t, mode, l.pay(l.store, mode, refuseToRun), "200 "+savedAnswer)
		NoError(t, conn.Close(t.Context()))
	}
}

// takeOrder commits an order, with its answer if save is set.
func (l *counter) takeOrder(save bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		tx := l.begin(sql.LevelDefault, r.Header.Get("Idempotency-Key"))
		if save {
			Must(0, l.store.SaveAnswer(r.Context(), tx, http.StatusOK, []byte(savedAnswer)))
		}
		Must(0, tx.Commit())
		_, _ = w.Write([]byte(savedAnswer))
	}
}

func TestSavingAnAnswerAddsNoCommit(t *testing.T) {
	l := newCounter(t, openDB(t, "pgx", startPostgres(t).url), sqlstore.PostgreSQL)
	transactions := func(key string, save bool) int {
		before := count(l.db, "SELECT txid_current()")
		// This takes no turn, whose writes share a commit only if they arrive in time.
		l.buyer.Do(l.door(l.store, l.takeOrder(save)), "POST", shopOrigin+"/ucp/checkout-sessions", "{}", "Idempotency-Key", key)
		return count(l.db, "SELECT txid_current()") - before - 1
	}
	Equal(t, "writing transactions without it", transactions("plain", false), 3)
	Equal(t, "and with it", transactions("saving", true), 3)
}

// BenchmarkPurchase has 16 clients complete checkouts, each with an order in a transaction of its own.
func BenchmarkPurchase(b *testing.B) {
	counters := map[string]*counter{
		"PostgreSQL": newCounter(b, openDB(b, "pgx", startPostgres(b).url), sqlstore.PostgreSQL),
		"SQLite":     newCounter(b, openDB(b, "sqlite", sqlitePath(b)+"&_txlock=immediate"), sqlstore.SQLite),
	}
	counters["SQLite"].db.SetMaxOpenConns(1)
	for _, name := range []string{"PostgreSQL", "SQLite"} {
		for _, save := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/SaveAnswer=%t", name, save), func(b *testing.B) {
				l := counters[name]
				door := l.door(l.store, l.takeOrder(save))
				var started atomic.Int64
				var clients sync.WaitGroup
				for range 16 {
					clients.Go(func() {
						for started.Add(1) <= int64(b.N) {
							w := l.buyer.Do(door, "POST", completionOf(rand.Text()), "{}")
							Equal(b, "status", w.Code, http.StatusOK)
						}
					})
				}
				clients.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "purchases/s")
			})
		}
	}
}
