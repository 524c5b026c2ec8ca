package ucpsig_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const savedCheckout = `{"id":"c1","status":"completed"}`

// A ledger is a shop's SQLite database, which its replicas share.
type ledger struct {
	*sqlstore.Store
	t     *testing.T
	db    *sql.DB
	buyer *signaturetest.Party
}

// inLedger runs a test on a fake clock, with a database of one connection.
func inLedger(t *testing.T, test func(l *ledger)) {
	synctest.Test(t, func(t *testing.T) {
		db := Must(sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")+"?_pragma=synchronous(OFF)"))
		db.SetMaxOpenConns(1)
		defer func() { _ = db.Close() }()
		Must(db.Exec("CREATE TABLE orders (checkout TEXT)"))
		store := Must(sqlstore.New(t.Context(), sqlstore.Config{DB: db, Dialect: sqlstore.SQLite}))
		test(&ledger{Store: store, t: t, db: db, buyer: signaturetest.NewParty(t, agentOrigin+"/ucp")})
	})
}

// replica returns a shop that shares nothing with another but the store.
func (l *ledger) replica(store idempotency.Store) *ucpsig.Merchant {
	cfg := offlineShop(ShopProfile(current, shopOrigin, Checkout))
	cfg.Store = store
	cfg.Profiles = signaturetest.Profiles(l.buyer)
	cfg.AllowSecondRun = true
	return Must(ucpsig.NewMerchant(cfg))
}

// order inserts an order and its answer, and returns their open transaction.
func (l *ledger) order(ctx context.Context, status int) (*sql.Tx, error) {
	tx := Must(l.db.Begin())
	Must(tx.Exec("INSERT INTO orders VALUES ('c1')"))
	err := l.SaveAnswer(ctx, tx, status, []byte(savedCheckout))
	if err != nil {
		NoError(l.t, tx.Rollback())
	}
	return tx, err
}

func (l *ledger) takeOrder(w http.ResponseWriter, r *http.Request) {
	NoError(l.t, Must(l.order(r.Context(), http.StatusCreated)).Commit())
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, savedCheckout)
}

func (l *ledger) orders() (n int) {
	NoError(l.t, l.db.QueryRow("SELECT count(*) FROM orders").Scan(&n))
	return n
}

// lapse ends every lease, since the database has a clock of its own.
func (l *ledger) lapse() { Must(l.db.Exec("UPDATE ucpsig_idempotency SET lapses_at = 0")) }

func (l *ledger) pay(shop *ucpsig.Merchant, handler http.HandlerFunc) *http.Response {
	return l.buyer.Do(shop.REST(handler), "POST", shopOrigin+pay, "{}", "Idempotency-Key", "k").Result()
}

func TestACommittedAnswerIsWhatEveryRetryGets(t *testing.T) {
	for name, afterwards := range map[string]http.HandlerFunc{
		"it fails":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"is silent":  func(http.ResponseWriter, *http.Request) {},
		"frees it":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"it hangs":   func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) },
		"it changes": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "other") },
	} {
		inLedger(t, func(l *ledger) {
			first := l.replica(l.Store)
			go l.pay(first, func(w http.ResponseWriter, r *http.Request) {
				NoError(t, Must(l.order(r.Context(), http.StatusCreated)).Commit())
				afterwards(w, r)
			})
			synctest.Wait()
			began := time.Now()
			for _, shop := range []*ucpsig.Merchant{first, l.replica(l.Store)} {
				retry := l.pay(shop, l.takeOrder)
				Equal(t, name, answer(retry, nil), "201 "+savedCheckout)
				Equal(t, name+": type", retry.Header.Get("Content-Type"), "application/json")
				Equal(t, name+": signed", retry.Header.Get("Signature") != "", true)
			}
			Equal(t, name+": the wait", time.Since(began), 0)
			l.lapse()
			Equal(t, name+": after the lease", answer(l.pay(l.replica(l.Store), l.takeOrder), nil), "201 "+savedCheckout)
			Equal(t, name+": orders", l.orders(), 1)
			NoError(t, first.Shutdown(context.Background()))
		})
	}
}

func TestASavedAnswerKeepsTheHeadersThatWereSetBeforeIt(t *testing.T) {
	inLedger(t, func(l *ledger) {
		l.pay(l.replica(l.Store), func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/ucp/orders/1")
			w.Header().Set("Cache-Control", "private")
			w.Header().Set("Content-Length", "1")
			w.Header().Set("Set-Cookie", "buyer=ann")
			NoError(t, Must(l.order(r.Context(), http.StatusCreated)).Commit())
		})
		retry := l.pay(l.replica(l.Store), l.takeOrder)
		Equal(t, "retry", answer(retry, nil), "201 "+savedCheckout)
		Equal(t, "Location", retry.Header.Get("Location"), "/ucp/orders/1")
		Contains(t, retry.Header.Get("Cache-Control"), "private")
		Equal(t, "what must not be replayed", retry.Header.Get("Content-Length")+retry.Header.Get("Set-Cookie"), "")
	})
}

func TestASavedAnswerThatIsThenSentIsReplayedWithItsLaterHeaders(t *testing.T) {
	for sent, want := range map[string]string{savedCheckout: "/ucp/orders/1", `{"id":"other"}`: ""} {
		inLedger(t, func(l *ledger) {
			first := l.replica(l.Store)
			l.pay(first, func(w http.ResponseWriter, r *http.Request) {
				NoError(t, Must(l.order(r.Context(), http.StatusCreated)).Commit())
				w.Header().Set("Location", "/ucp/orders/1")
				w.WriteHeader(http.StatusCreated)
				_, _ = io.WriteString(w, sent)
			})
			NoError(t, first.Shutdown(context.Background()))
			retry := l.pay(l.replica(l.Store), l.takeOrder)
			Equal(t, "retry after "+sent, answer(retry, nil), "201 "+savedCheckout)
			Equal(t, "Location after "+sent, retry.Header.Get("Location"), want)
		})
	}
}

func TestASavedAnswerIsAToolsResult(t *testing.T) {
	const text = `"content":[{"type":"text","text":"{\"id\":\"c1\",\"status\":\"completed\"}"}]`
	const result = `{"resultType":"complete","structuredContent":` + savedCheckout + `,` + text
	const january = `{"jsonrpc":"2.0","id":1,"method":"complete_checkout","params":{"id":"c1"}}`
	for _, test := range []struct {
		call   string
		status int
		want   string
	}{
		{tool("complete_checkout", ""), 200, result + "}"},
		{tool("complete_checkout", ""), 402, result + `,"isError":true}`},
		{january, 200, savedCheckout},
	} {
		inLedger(t, func(l *ledger) {
			door := l.replica(l.Store).MCP(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				NoError(t, Must(l.order(r.Context(), test.status)).Commit())
			}))
			l.buyer.Do(door, "POST", shopOrigin+"/mcp", test.call, "Idempotency-Key", "k")
			again := strings.Replace(test.call, `"id":1`, `"id":2`, 1)
			retry := l.buyer.Do(door, "POST", shopOrigin+"/mcp", again, "Idempotency-Key", "k")
			Equal(t, "retry", answer(retry.Result(), nil), `200 {"jsonrpc":"2.0","id":2,"result":`+test.want+"}")
		})
	}
}

func TestARolledBackAnswerIsNotSaved(t *testing.T) {
	for status, want := range map[int]string{429: "201 " + savedCheckout, 402: "402 "} {
		inLedger(t, func(l *ledger) {
			shop := l.replica(l.Store)
			l.pay(shop, func(w http.ResponseWriter, r *http.Request) {
				for range 2 { // as when a transaction is tried again
					NoError(t, Must(l.order(r.Context(), http.StatusOK)).Rollback())
				}
				w.WriteHeader(status)
			})
			retry := l.pay(shop, func(w http.ResponseWriter, r *http.Request) {
				Equal(t, "it may have run", idempotency.MayHaveRun(r.Context()), false)
				l.takeOrder(w, r)
			})
			Equal(t, "retry", answer(retry, nil), want)
		})
	}
}

func TestAFrozenAttemptCannotCommitOrDecideTheOutcome(t *testing.T) {
	inLedger(t, func(l *ledger) {
		thaw := make(chan struct{})
		answered := make(chan *http.Response)
		go func() {
			answered <- l.pay(l.replica(l.Store), func(w http.ResponseWriter, r *http.Request) {
				<-thaw
				_, err := l.order(r.Context(), http.StatusOK)
				Equal(t, "the lease was lost", errors.Is(err, idempotency.ErrLeaseLost), true)
				w.WriteHeader(http.StatusPaymentRequired)
			})
		}()
		synctest.Wait()
		l.lapse()
		limited := l.pay(l.replica(l.Store), func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusTooManyRequests)
		})
		Equal(t, "a takeover's refusal", fmt.Sprint(limited.StatusCode, limited.Header["Idempotent-Ran"]), "429 [true]")
		l.lapse()
		close(thaw)
		frozen := <-answered
		Equal(t, "the frozen attempt", answer(frozen, nil)+" "+frozen.Header.Get("Idempotent-Ran"), "503 request_in_progress true")
		Equal(t, "the next", answer(l.pay(l.replica(l.Store), l.takeOrder), nil), "201 "+savedCheckout)
		Equal(t, "orders", l.orders(), 1)
	})
}

func TestSaveAnswerSaysWhyItCannot(t *testing.T) {
	inLedger(t, func(l *ledger) {
		save := func(ctx context.Context, status int, body string) error {
			tx := Must(l.db.Begin())
			defer func() { _ = tx.Rollback() }()
			return l.SaveAnswer(ctx, tx, status, []byte(body))
		}
		ErrorContains(t, save(context.Background(), 200, "{}"), "outside a guarded request")
		var ended context.Context
		l.pay(l.replica(l.Store), func(w http.ResponseWriter, r *http.Request) {
			ended = r.Context()
			ErrorContains(t, l.SaveAnswer(ended, (*sql.Tx)(nil), 200, []byte("{}")), "needs a transaction")
			ErrorContains(t, save(ended, 204, "{}"), "cannot have status 204")
			ErrorContains(t, save(ended, 200, "{"), "not valid JSON")
			ErrorContains(t, save(ended, 200, "{}"+strings.Repeat(" ", 1<<20)), "larger than")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		ErrorContains(t, save(ended, 200, "{}"), "the request has ended")

		otherTable := Must(sqlstore.New(context.Background(), sqlstore.Config{DB: l.db, Dialect: sqlstore.SQLite, Table: "other"}))
		for _, store := range []idempotency.Store{idempotency.NewMemoryStore(idempotency.MemoryConfig{}), otherTable} {
			shop := l.replica(store)
			for range 2 {
				got := l.pay(shop, func(w http.ResponseWriter, r *http.Request) {
					ErrorContains(t, save(r.Context(), 200, "{}"), "another store")
					w.WriteHeader(http.StatusConflict)
				})
				Equal(t, "the handler's own answer", got.StatusCode, http.StatusConflict)
			}
		}
	})
}

// A downStore cannot complete keys while it is down.
type downStore struct {
	idempotency.Store
	down atomic.Bool
}

func (s *downStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if s.down.Load() {
		return errors.New("down")
	}
	return s.Store.Complete(ctx, c, response)
}

func TestShutdownWaitsForOutcomesInMemory(t *testing.T) {
	inLedger(t, func(l *ledger) {
		store := &downStore{Store: l.Store}
		store.down.Store(true)
		shop := l.replica(store)
		paid := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "paid") })
		l.pay(shop, paid)
		l.buyer.Do(Must(shop.WithPolicy(ucpsig.Policy{SignAllResponses: true})).REST(paid), "POST", shopOrigin+"/ucp/carts", "{}")

		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		ErrorContains(t, shop.Shutdown(ctx), "the outcomes of 2 requests were not stored")
		time.AfterFunc(time.Second, func() { store.down.Store(false) })
		NoError(t, shop.Shutdown(context.Background()))
		Equal(t, "on another replica", answer(l.pay(l.replica(l.Store), l.takeOrder), nil), "200 paid")
	})
}
