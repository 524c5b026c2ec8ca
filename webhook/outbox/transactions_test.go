package outbox_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// enqueueBehind starts to enqueue in tx, and returns once that is waiting for another transaction.
// The function that it returns waits for the end.
func (s *shop) enqueueBehind(tx *sql.Tx, id string) (wait func()) {
	const waiting = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`
	before := s.value(waiting)
	ended := make(chan error, 1)
	go func() { ended <- s.Enqueue(s.t.Context(), tx, s.url, event(id)) }()
	Eventually(s.t, id+" waits", func() bool { return s.value(waiting) > before })
	return func() { NoError(s.t, <-ended) }
}

func TestOrderHoldsInATransactionOfAnySize(t *testing.T) {
	needsPostgres(t)
	const orders = 3000
	s := newShop(t, outbox.Config{}, nil)
	s.run()
	large := Must(s.cfg.DB.Begin())
	defer func() { _ = large.Rollback() }()
	for i := range orders {
		s.enqueue(large, "", fmt.Sprintf("n%dx1", i))
	}
	var locks int
	NoError(t, large.QueryRow("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()").Scan(&locks))
	Equal(t, "it takes few places in the lock table", locks < 20, true)

	waitFor65th := s.enqueueBehind(nil, "n64x2")
	waitForLast := s.enqueueBehind(nil, "n2999x2")
	s.enqueue(nil, "", "other1", "other2")
	Equal(t, "accepted while it is open", s.await(2), "other1 other2")
	NoError(t, large.Commit())
	waitFor65th()
	waitForLast()
	accepted := s.await(orders + 4)
	Equal(t, "its 65th order", only("n64x", accepted), "n64x1 n64x2")
	Equal(t, "its last order", only("n2999x", accepted), "n2999x1 n2999x2")
	Equal(t, "locks left", s.value("SELECT count(*) FROM ucpsig_outbox_locks"), "0")
}

// Above READ COMMITTED, a transaction fails if it meets a row that changed after it began.
func TestEnqueueFailsNoTransactionAtAnyIsolationLevel(t *testing.T) {
	needsPostgres(t)
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		t.Run(level.String(), func(t *testing.T) {
			s := newShop(t, outbox.Config{}, nil)
			s.exec("VACUUM ANALYZE") // so that the planner knows how small the tables are
			s.run()
			begin := func() *sql.Tx {
				tx := Must(s.cfg.DB.BeginTx(t.Context(), &sql.TxOptions{Isolation: level}))
				Must(tx.Exec("SELECT 1")) // takes the snapshot
				return tx
			}
			first, abandoned, second, unrelated := begin(), begin(), begin(), begin()
			s.enqueue(nil, "", "a1")
			s.await(1)

			s.enqueue(first, "", "a2", "b1")
			s.enqueue(unrelated, "", "c1")
			s.enqueue(first, "", "d1")
			wait := s.enqueueBehind(abandoned, "a3")
			NoError(t, first.Commit())
			wait()
			wait = s.enqueueBehind(second, "a4")
			NoError(t, abandoned.Rollback())
			wait()
			s.enqueue(unrelated, "", "e1")
			NoError(t, second.Commit())
			NoError(t, unrelated.Commit())
			Equal(t, "accepted", only("a", s.await(7)), "a1 a2 a4")
		})
	}
}

// Transactions overlap, commit and roll back at random, while two replicas deliver and restart.
func TestRandomTransactionsKeepEachOrderInOrder(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			open := newDatabase(t)
			s := newShop(t, outbox.Config{DB: open()}, refuseEveryTenth)
			replica := newShop(t, s.cfg, nil)
			s.run()
			stopReplica := replica.run()

			type transaction struct {
				*sql.Tx
				events []string
			}
			transactions := make([]*transaction, 3)
			if postgres == "" {
				transactions = transactions[:1]
			}
			var enqueued []string
			committed := map[string]bool{}
			end := func(i int, commit bool) {
				tx := transactions[i]
				transactions[i] = nil
				if !commit {
					NoError(t, tx.Rollback())
					return
				}
				NoError(t, tx.Commit())
				for _, id := range tx.events {
					committed[id] = true
				}
			}
			dice := rand.New(rand.NewPCG(9421, seed))
			for n := range 150 {
				i := dice.IntN(len(transactions))
				if transactions[i] == nil {
					transactions[i] = &transaction{Tx: Must(s.cfg.DB.Begin())}
				}
				order := rune('a' + dice.IntN(6))
				for other, tx := range transactions {
					hasOrder := tx != nil && only(string(order), strings.Join(tx.events, " ")) != ""
					if other != i && hasOrder { // or Enqueue would wait for it
						end(other, dice.IntN(5) > 0)
					}
				}
				id := fmt.Sprintf("%c%d", order, n)
				s.enqueue(transactions[i].Tx, "", id)
				transactions[i].events = append(transactions[i].events, id)
				enqueued = append(enqueued, id)
				if dice.IntN(2) == 0 {
					continue
				}
				end(i, dice.IntN(5) > 0)
				if dice.IntN(20) == 0 {
					stopReplica()
					stopReplica = replica.run()
				}
				s.enqueue(nil, "", fmt.Sprintf("z%d1", n)) // wakes Run while other transactions are open
				time.Sleep(2 * time.Millisecond)
			}
			for i, tx := range transactions {
				if tx != nil {
					end(i, true)
				}
			}

			Eventually(t, "no event waits", func() bool { return Must(s.Backlog(t.Context())).Events == 0 })
			want := strings.Join(slices.DeleteFunc(enqueued, func(id string) bool { return !committed[id] }), " ")
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, order := range strings.Split("abcdef", "") {
				Equal(t, "attempts", only(order, strings.Join(s.tried, " ")), only(order, want))
			}
		})
	}
}

// Each buyer commits some time after Enqueue has returned, so without the lock others would overtake it.
func TestRacingTransactionsKeepOneOrderInOrder(t *testing.T) {
	needsPostgres(t)
	s := newShop(t, outbox.Config{}, nil)
	s.run()
	var mu sync.Mutex
	var enqueued []string
	var buyers sync.WaitGroup
	for buyer := range uint64(4) {
		buyers.Go(func() {
			dice := rand.New(rand.NewPCG(9421, buyer))
			for n := range 15 {
				id := fmt.Sprintf("a%d%02d", buyer, n)
				tx := Must(s.cfg.DB.Begin())
				Equal(t, "enqueueing", s.Enqueue(t.Context(), tx, s.url, event(id)), nil)
				mu.Lock()
				enqueued = append(enqueued, id)
				mu.Unlock()
				Equal(t, "waking Run", s.RetryNow(t.Context(), s.url), nil)
				time.Sleep(time.Duration(dice.IntN(10)) * time.Millisecond)
				Equal(t, "committing", tx.Commit(), nil)
			}
		})
	}
	buyers.Wait()
	s.awaitBacklog(0, 0)
	Equal(t, "accepted", only("a", s.await(60)), strings.Join(enqueued, " "))
}

func refuseEveryTenth(id string, _ int, _ http.ResponseWriter, _ *http.Request) int {
	if strings.HasSuffix(id, "0") {
		return http.StatusGone
	}
	return http.StatusAccepted
}
