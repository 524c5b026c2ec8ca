package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/redisstore"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func redisEval(rdb redis.Scripter) redisstore.EvalFunc {
	return func(ctx context.Context, script string, keys, args []string) ([]string, error) {
		return rdb.Eval(ctx, script, keys, args).StringSlice()
	}
}

func redisStore(rdb redis.Scripter) idempotency.Store {
	return Must(redisstore.New(redisstore.Config{Client: redisEval(rdb)}))
}

func redisClient(url string) *redis.Client {
	options := Must(redis.ParseURL(url))
	options.ContextTimeoutEnabled = true
	return redis.NewClient(options)
}

func sqlStore(db *sql.DB, dialect sqlstore.Dialect) *sqlstore.Store {
	return Must(sqlstore.New(context.Background(), sqlstore.Config{DB: db, Dialect: dialect}))
}

func postgresStore(t testing.TB, url string) *sqlstore.Store {
	return sqlStore(defaultPool(t, "pgx", url), sqlstore.PostgreSQL)
}

func sqlitePath(t testing.TB) string {
	return "file:" + filepath.Join(t.TempDir(), "keys.db") + "?_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)"
}

func eachDatabase(t *testing.T, test func(t *testing.T, db *sql.DB, dialect sqlstore.Dialect)) {
	t.Run("PostgreSQL", func(t *testing.T) { test(t, openDB(t, "pgx", startPostgres(t).url), sqlstore.PostgreSQL) })
	t.Run("SQLite", func(t *testing.T) { test(t, openDB(t, "sqlite", sqlitePath(t)), sqlstore.SQLite) })
}

func count(db *sql.DB, query string) int {
	n := new(int)
	return *Must(n, db.QueryRow(query).Scan(n))
}

func newClaim(key string, retention time.Duration) idempotency.Claim {
	return idempotency.Claim{Key: key, Fingerprint: "f", Token: "t", Lease: time.Minute, Retention: retention}
}

// Package sqlstore runs the contract on SQLite.
func TestStoreContract(t *testing.T) {
	t.Run("PostgreSQL", func(t *testing.T) { storetest.Run(t, postgresStore(t, startPostgres(t).url)) })
	t.Run("Redis", func(t *testing.T) { storetest.Run(t, redisStore(redisClient(startRedis(t).url))) })
	t.Run("Redis Cluster", func(t *testing.T) {
		storetest.Run(t, redisStore(redis.NewClusterClient(&redis.ClusterOptions{Addrs: startRedisCluster(t)})))
	})
}

func TestExpiredRowsArePurged(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sql.DB, dialect sqlstore.Dialect) {
		store := sqlStore(db, dialect)
		Must(store.Claim(t.Context(), newClaim("live", time.Hour)))
		for i := range 500 {
			Must(store.Claim(t.Context(), newClaim(fmt.Sprint(i), 0)))
		}
		left := count(db, "SELECT count(*) FROM ucpsig_idempotency")
		Equal(t, "traffic alone keeps the table small", left < 100, true)
		Equal(t, "purged", Must(store.Purge(t.Context())), int64(left-1))
		Equal(t, "live rows", count(db, "SELECT count(*) FROM ucpsig_idempotency WHERE scoped_key = 'live'"), 1)
	})
}

func TestReplicasCreateTheTableTogether(t *testing.T) {
	db := openDB(t, "pgx", startPostgres(t).url)
	var replicas sync.WaitGroup
	for range 8 {
		replicas.Go(func() {
			_, err := sqlstore.New(t.Context(), sqlstore.Config{DB: db, Dialect: sqlstore.PostgreSQL, Table: "order"})
			Equal(t, "error", err, nil)
		})
	}
	replicas.Wait()
	Must(db.Exec("CREATE TABLE taken (a INTEGER)"))
	for table, want := range map[string]string{"taken": "table taken", `a"; DROP TABLE taken`: "Config.Table"} {
		_, err := sqlstore.New(t.Context(), sqlstore.Config{DB: db, Dialect: sqlstore.PostgreSQL, Table: table})
		ErrorContains(t, err, want)
	}
}

// Users' servers hold records as they are spelled out here, so later releases must read them.
func TestStoredRecordsFormat1(t *testing.T) {
	check := func(t *testing.T, store idempotency.Store) {
		done := Must(store.Claim(t.Context(), newClaim("done", time.Hour)))
		Equal(t, "done", fmt.Sprint(done), fmt.Sprint(idempotency.Record{State: idempotency.Done, Response: []byte("kept")}))
		Equal(t, "running", Must(store.Claim(t.Context(), newClaim("running", time.Hour))).State, idempotency.Running)
		Equal(t, "lapsed", fmt.Sprint(Must(store.Claim(t.Context(), newClaim("lapsed", time.Hour)))), fmt.Sprint(idempotency.Record{State: idempotency.Claimed, TookOver: true}))
		_, err := store.Claim(t.Context(), newClaim("later", time.Hour))
		ErrorContains(t, err, "a later release")
	}
	const future = 99_999_999_999_999
	records := []struct {
		key                  string
		format, done, lapses int64
	}{{"done", 1, 1, 0}, {"running", 1, 0, future}, {"lapsed", 1, 0, 0}, {"later", 2, 0, 0}}

	eachDatabase(t, func(t *testing.T, db *sql.DB, dialect sqlstore.Dialect) {
		create := `CREATE TABLE ucpsig_idempotency (scoped_key TEXT PRIMARY KEY, format INTEGER NOT NULL, fingerprint TEXT NOT NULL,
			token TEXT NOT NULL, done INTEGER NOT NULL, lapses_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, response BYTEA)`
		if dialect == sqlstore.SQLite {
			create = strings.Replace(create, "BYTEA", "BLOB", 1)
		}
		Must(db.Exec(create))
		for _, r := range records {
			response := map[int64][]byte{1: []byte("kept")}[r.done]
			Must(db.Exec(`INSERT INTO ucpsig_idempotency VALUES ($1, $2, 'f', 'other', $3, $4, $5, $6)`, r.key, r.format, r.done, r.lapses, int64(future), response))
		}
		check(t, sqlStore(db, dialect))
	})
	t.Run("Redis", func(t *testing.T) {
		rdb := redisClient(startRedis(t).url)
		for _, r := range records {
			key := "ucpsig:idempotency:" + r.key
			NoError(t, rdb.HSet(t.Context(), key, "format", r.format, "fingerprint", "f", "token", "other", "lapses", r.lapses).Err())
			if r.done == 1 {
				NoError(t, rdb.HSet(t.Context(), key, "done", "1", "response", "kept").Err())
			}
		}
		check(t, redisStore(rdb))
	})
}

func TestFullRedisFinishesWhatIsRunning(t *testing.T) {
	rdb := redisClient(startRedis(t, "--maxmemory-policy", "noeviction").url)
	store, ctx := redisStore(rdb), t.Context()
	running, released, lapsed := newClaim("running", time.Hour), newClaim("released", time.Hour), newClaim("lapsed", time.Hour)
	lapsed.Lease, lapsed.Token = 0, "crashed"
	for _, c := range []idempotency.Claim{running, released, lapsed} {
		Must(store.Claim(ctx, c))
	}
	NoError(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	for _, key := range []string{"new", "lapsed"} {
		_, err := store.Claim(ctx, newClaim(key, time.Hour))
		Equal(t, key+" is refused with ErrFull", errors.Is(err, idempotency.ErrFull), true)
		ErrorContains(t, err, "maxmemory")
	}
	Equal(t, "a repeated claim", Must(store.Claim(ctx, running)).State, idempotency.Claimed)
	NoError(t, store.Renew(ctx, running))
	NoError(t, store.Complete(ctx, running, kibibyte))
	NoError(t, store.Release(ctx, released))
	Equal(t, "replay", string(Must(store.Claim(ctx, running)).Response), string(kibibyte))
	Equal(t, "keys", rdb.DBSize(ctx).Val(), 2)

	NoError(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
	NoError(t, rdb.ACLSetUser(ctx, "default", "-hset").Err())
	_, err := store.Claim(ctx, newClaim("new", time.Hour))
	Equal(t, "any other refusal is passed on", err != nil && !errors.Is(err, idempotency.ErrFull), true)
}
