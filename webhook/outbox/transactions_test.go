package outbox_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestLargeOpenTransactionHoldsBackOnlyItsFirstOrders(t *testing.T) {
	needsPostgres(t)
	s := newShop(t, outbox.Config{}, nil)
	s.run()
	large := Must(s.cfg.DB.Begin())
	defer func() { _ = large.Rollback() }()
	for i := range 3000 {
		s.enqueue(large, "", fmt.Sprintf("n%dx1", i))
		if i < 10 {
			s.enqueue(large, "", fmt.Sprintf("n%dx2", i)) // an order counts once
		}
	}
	var locks int
	const locksSQL = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
	NoError(t, large.QueryRow(locksSQL).Scan(&locks))
	Equal(t, "locks", locks, 64)

	s.enqueue(nil, "", "n63x3", "n64x3")
	for i := range 30 {
		s.enqueue(nil, "", fmt.Sprintf("other%dx1", i))
	}
	s.await(31)
	Equal(t, "attempts at other orders", s.tries("other"), 30)
	Equal(t, "attempts at its 64th order", s.tries("n63x"), 0)
	Equal(t, "attempts at its 65th order", s.tries("n64x"), 1)
	NoError(t, large.Rollback())
	s.await(32)
}

func TestEventThatWasOvertakenIsStillDelivered(t *testing.T) {
	needsPostgres(t)
	s := newShop(t, outbox.Config{}, nil)
	s.run()
	large := Must(s.cfg.DB.Begin())
	for i := range 64 {
		s.enqueue(large, "", fmt.Sprintf("n%dx1", i))
	}
	s.enqueue(large, "", "a1", "a2")
	s.enqueue(nil, "", "a3")
	s.await(1)
	NoError(t, large.Commit())
	Equal(t, "accepted", only("a", s.await(67)), "a3 a1 a2")
}

// Transactions overlap, commit and roll back at random, while two replicas deliver and restart.
func TestRandomTransactionsKeepEachOrderInOrder(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			open := newDatabase(t)
			s := newShop(t, outbox.Config{DB: open(), Workers: 1}, refuseEveryTenth)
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
				id := fmt.Sprintf("%c%d", 'a'+dice.IntN(6), n)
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

func refuseEveryTenth(id string, _ int, _ http.ResponseWriter, _ *http.Request) int {
	if strings.HasSuffix(id, "0") {
		return http.StatusGone
	}
	return http.StatusAccepted
}
