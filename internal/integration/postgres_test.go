package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// scramble has clients on several replicas go after the same keys, each in an order of
// its own, until all are done. No call may fail, and no key be run twice.
func scramble(t *testing.T, clients, keys int, replicas ...idempotency.Store) {
	prefix, runs := rand.Text(), make([]atomic.Int32, keys)
	var all sync.WaitGroup
	for client := range clients {
		all.Go(func() {
			store := replicas[client%len(replicas)]
			for step := range keys {
				key := (client*7 + step) % keys
				c := newClaim(fmt.Sprint(prefix, key), time.Hour)
				c.Token = rand.Text()
				found, err := store.Claim(t.Context(), c)
				if found.State == idempotency.Claimed {
					runs[key].Add(1)
					err = errors.Join(store.Renew(t.Context(), c), store.Complete(t.Context(), c, []byte(c.Key)))
				}
				if err != nil || found.State == idempotency.Done && string(found.Response) != c.Key {
					t.Errorf("Claim = %v, %v", found, err)
					return
				}
			}
		})
	}
	all.Wait()
	for key := range runs {
		Equal(t, "runs", runs[key].Load(), 1)
	}
}

func TestPostgresSetUps(t *testing.T) {
	postgres := startPostgres(t)
	admin := openDB(t, "pgx", postgres.url)
	for _, level := range []string{"read%20committed", "repeatable%20read", "serializable"} {
		t.Run(level, func(t *testing.T) {
			url := postgres.url + "&default_transaction_isolation=" + level
			scramble(t, 48, 40, postgresStore(t, url), postgresStore(t, url), postgresStore(t, url))
		})
	}
	t.Run("no deadlocks", func(t *testing.T) {
		Eventually(t, "the replicas have reported and left", func() bool {
			return count(admin, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%scoped' || '_key%'") == 0
		})
		Equal(t, "deadlocks", count(admin, "SELECT sum(deadlocks) FROM pg_stat_database"), 0)
	})
	t.Run("the default pool", func(t *testing.T) {
		Must(admin.Exec("CREATE ROLE few LOGIN CONNECTION LIMIT 16; GRANT ALL ON ucpsig_idempotency TO few"))
		db := defaultPool(t, "pgx", strings.Replace(postgres.url, "test@", "few@", 1))
		scramble(t, 256, 8, sqlStore(db, sqlstore.PostgreSQL))
		Equal(t, "the pool's limit", db.Stats().MaxOpenConnections, 0)
	})
	t.Run("PgBouncer", func(t *testing.T) {
		url := behindPgBouncer(t, postgres)
		store := postgresStore(t, url+"&default_query_exec_mode=exec")
		storetest.Run(t, store)
		scramble(t, 48, 20, store)
	})
	t.Run("PgBouncer, with prepared statements", func(t *testing.T) {
		url := behindPgBouncer(t, postgres)
		if version := Run(t, Command("", nil, program(t, "pgbouncer"), "--version")); version >= "PgBouncer 1.24" {
			t.Skip("this PgBouncer tracks prepared statements by default")
		}
		Equal(t, "the first to prepare", postgresStore(t, url).Renew(t.Context(), newClaim("k", time.Hour)), idempotency.ErrLeaseLost)
		ErrorContains(t, postgresStore(t, url).Renew(t.Context(), newClaim("k", time.Hour)), "default_query_exec_mode=exec")
	})
}

func TestPostgresTrouble(t *testing.T) {
	url := startPostgres(t).url
	admin, store := openDB(t, "pgx", url), postgresStore(t, url)
	// failing makes the next commits that change the table fail with a code.
	failing := func(t *testing.T, code string, times int) {
		Must(admin.Exec(fmt.Sprintf(`DROP SEQUENCE IF EXISTS tries; CREATE SEQUENCE tries;
			CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				IF nextval('tries') <= %d THEN RAISE SQLSTATE '%s'; END IF; RETURN NULL; END $$;
			DROP TRIGGER IF EXISTS fail ON ucpsig_idempotency;
			CREATE CONSTRAINT TRIGGER fail AFTER INSERT OR UPDATE OR DELETE ON ucpsig_idempotency
				INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()`, times, code)))
		t.Cleanup(func() { Must(admin.Exec("DROP TRIGGER IF EXISTS fail ON ucpsig_idempotency")) })
	}
	for _, code := range []string{"40001", "40P01"} {
		t.Run("every statement is retried after "+code, func(t *testing.T) {
			ctx, c := t.Context(), newClaim(code, time.Hour)
			claim := func() error { _, err := store.Claim(ctx, c); return err }
			for _, call := range []func() error{
				claim, claim,
				func() error { return store.Renew(ctx, c) },
				func() error { return store.Release(ctx, c) },
				claim,
				func() error { c.Retention = 0; return store.Complete(ctx, c, nil) },
				func() error { _, err := store.Purge(ctx); return err },
			} {
				failing(t, code, 3)
				NoError(t, call())
				Equal(t, "it failed first", count(admin, "SELECT last_value FROM tries") > 3, true)
			}
		})
	}
	t.Run("a failed commit is no success", func(t *testing.T) {
		held := newClaim("held", time.Hour)
		Must(store.Claim(t.Context(), held))
		failing(t, "53100", 1000)
		_, err := store.Claim(t.Context(), newClaim("new", time.Hour))
		ErrorContains(t, err, "53100")
		ErrorContains(t, store.Complete(t.Context(), held, nil), "53100")
	})
	t.Run("a locked or bad row holds up no other", func(t *testing.T) {
		locked := newClaim("locked", time.Hour)
		Must(store.Claim(t.Context(), locked))
		tx := Must(admin.Begin())
		Must(tx.Exec("UPDATE ucpsig_idempotency SET token = token WHERE scoped_key = 'locked'"))
		var stuck, others sync.WaitGroup
		stuck.Go(func() { Equal(t, "the locked row, at last", store.Complete(t.Context(), locked, nil), nil) })
		Eventually(t, "a batch waits for the row", func() bool { return count(admin, "SELECT count(*) FROM pg_locks WHERE NOT granted") > 0 })
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		for i := range 32 {
			others.Go(func() {
				key := fmt.Sprint("other", i, map[int]string{7: "\x00"}[i])
				_, err := store.Claim(ctx, newClaim(key, time.Hour))
				Equal(t, fmt.Sprintf("%q fails", key), err != nil, i == 7)
			})
		}
		others.Wait()
		NoError(t, tx.Rollback())
		stuck.Wait()
	})
}
