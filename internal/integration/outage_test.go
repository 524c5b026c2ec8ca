package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// eachSharedStore runs test on the stores that replicas can share.
func eachSharedStore(t *testing.T, test func(*testing.T, *server, idempotency.Store)) {
	t.Run("PostgreSQL", func(t *testing.T) {
		postgres := startPostgres(t)
		test(t, postgres, postgresStore(t, postgres.url))
	})
	t.Run("Redis", func(t *testing.T) {
		redis := startRedis(t)
		test(t, redis, redisStore(redisClient(redis.url)))
	})
}

// A till is a shop that counts its charges, and can have several replicas.
type till struct {
	agent   *signaturetest.Party
	charges atomic.Int32
}

// replica returns a function that pays under a key. Its handler calls then after charging.
func (s *till) replica(cfg idempotency.Config, then func()) func(key string) string {
	h := s.agent.Verifier(shopOrigin).Middleware(Must(idempotency.New(cfg)).Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.charges.Add(1)
		then()
		_, _ = io.WriteString(w, rand.Text())
	})))
	return func(key string) string {
		return answerOf(s.agent.Do(h, "POST", shopOrigin+"/pay", "{}", "Idempotency-Key", key).Result(), nil)
	}
}

// A tally counts the responses that a store has taken.
type tally struct {
	idempotency.Store
	completed atomic.Int32
}

func (s *tally) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	err := s.Store.Complete(ctx, c, response)
	if err == nil {
		s.completed.Add(1)
	}
	return err
}

func TestOutageLongerThanALeaseRunsNothingTwice(t *testing.T) {
	eachSharedStore(t, func(t *testing.T, server *server, store idempotency.Store) {
		const requests, lease = 20, time.Second
		shop, counted, down := &till{agent: signaturetest.NewParty(t, agentURL)}, &tally{Store: store}, make(chan struct{})
		pay := shop.replica(idempotency.Config{Store: counted, Lease: lease}, func() { <-down })
		var (
			first   [requests]string
			running sync.WaitGroup
		)
		for i := range first {
			running.Go(func() { first[i] = pay(fmt.Sprint("key", i)) })
		}
		Eventually(t, "all are running", func() bool { return shop.charges.Load() == requests })
		server.stop()
		close(down)
		running.Wait()
		retryAll := func(when string, pay func(string) string) {
			for i, want := range first {
				Contains(t, want, "200 ")
				Equal(t, when, pay(fmt.Sprint("key", i)), want)
			}
		}
		time.Sleep(lease)
		retryAll("while the store is away", pay)
		server.start()
		Eventually(t, "the responses are recorded", func() bool {
			retryAll("as the store comes back", pay)
			return counted.completed.Load() == requests
		})
		retryAll("at another replica", shop.replica(idempotency.Config{Store: store}, func() {}))
		Equal(t, "charges", shop.charges.Load(), requests)
	})
}

func TestLateClaimDoesNotBlockItsKey(t *testing.T) {
	eachSharedStore(t, func(t *testing.T, server *server, store idempotency.Store) {
		// stall makes the next claim land after its caller has given up, and resume waits until it has.
		var stall, resume func()
		if strings.HasPrefix(server.url, "redis:") {
			rdb := redisClient(server.url)
			stall = func() {
				NoError(t, rdb.ConfigResetStat(t.Context()).Err())
				NoError(t, server.process.Signal(syscall.SIGSTOP))
			}
			resume = func() {
				NoError(t, server.process.Signal(syscall.SIGCONT))
				Eventually(t, "the claim has landed", func() bool { return strings.Contains(rdb.Info(t.Context(), "commandstats").Val(), "cmdstat_hset") })
			}
		} else {
			db := openDB(t, "pgx", server.url)
			Must(db.Exec(`CREATE TABLE stalled (); CREATE TABLE landed ();
				CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
					LOOP BEGIN
						WHILE EXISTS (SELECT FROM stalled) LOOP PERFORM pg_sleep(0.01); END LOOP;
						EXIT;
					EXCEPTION WHEN query_canceled THEN -- as if the driver's cancellation were lost
					END; END LOOP;
					INSERT INTO landed DEFAULT VALUES; RETURN NULL; END $$;
				CREATE TRIGGER stall AFTER INSERT ON ucpsig_idempotency FOR EACH ROW EXECUTE FUNCTION stall()`))
			stall = func() { Must(db.Exec("DELETE FROM landed; INSERT INTO stalled DEFAULT VALUES")) }
			resume = func() {
				Must(db.Exec("DELETE FROM stalled"))
				Eventually(t, "the claim has landed", func() bool { return count(db, "SELECT count(*) FROM landed") > 0 })
			}
		}
		shop := &till{agent: signaturetest.NewParty(t, agentURL)}
		cfg := idempotency.Config{Store: store, Lease: time.Hour}
		pay, elsewhere := shop.replica(cfg, func() {}), shop.replica(cfg, func() {})
		succeeds := func(pay func(string) string, key string) {
			Eventually(t, key+" succeeds", func() bool { return strings.HasPrefix(pay(key), "200 ") })
		}
		for where, retry := range map[string]func(string) string{"here": pay, "elsewhere": elsewhere} {
			succeeds(pay, "before-"+where) // which leaves a connection open
			stall()
			Equal(t, "while the store is stalled", pay(where), retryLater)
			resume()
			succeeds(retry, where)
		}
		Equal(t, "charges", shop.charges.Load(), 4)
	})
}
