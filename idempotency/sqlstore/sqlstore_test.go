package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// A file is an SQLite database opened the obvious way, and a store in it.
type file struct {
	*sqlstore.Store
	t    *testing.T
	db   *sql.DB
	path string
}

func open(t *testing.T, options string) file {
	path := filepath.Join(t.TempDir(), "shop.db")
	db := Must(sql.Open("sqlite", path+options))
	t.Cleanup(func() { _ = db.Close() })
	return file{Must(sqlstore.New(t.Context(), sqlstore.Config{DB: db, Dialect: sqlstore.SQLite})), t, db, path}
}

// inBubble also fails the test if the store leaves a goroutine behind.
func inBubble(t *testing.T, test func(t *testing.T, f file)) {
	synctest.Test(t, func(t *testing.T) { test(t, open(t, "")) })
}

func (f file) count(where string) (n int) {
	NoError(f.t, f.db.QueryRow("SELECT count(*) FROM ucpsig_idempotency WHERE "+where).Scan(&n))
	return n
}

// commits reads the change counter in the file's header.
func (f file) commits() uint32 { return binary.BigEndian.Uint32(Must(os.ReadFile(f.path))[24:]) }

// during starts calls while a transaction that ran statement is open, and ends it after a time.
func (f file) during(statement string, wait time.Duration, calls ...func()) {
	tx := Must(f.db.Begin())
	Must(tx.Exec(statement))
	var running sync.WaitGroup
	for _, call := range calls {
		running.Go(call)
		synctest.Wait()
	}
	time.Sleep(wait)
	synctest.Wait()
	NoError(f.t, tx.Rollback())
	running.Wait()
}

const (
	writing = "DELETE FROM ucpsig_idempotency WHERE scoped_key = ''"
	reading = "SELECT count(*) FROM ucpsig_idempotency"
)

func claim(key any) idempotency.Claim {
	return idempotency.Claim{Key: fmt.Sprint(key), Fingerprint: "f", Token: "t", Lease: time.Hour, Retention: time.Hour}
}

func (f file) claims(c idempotency.Claim) func() {
	return func() {
		found, err := f.Claim(f.t.Context(), c)
		Equal(f.t, "claim of "+c.Key, fmt.Sprint(found.State, err), fmt.Sprint(idempotency.Claimed, nil))
	}
}

func (f file) completes(c idempotency.Claim, response string, want error) func() {
	return func() { Equal(f.t, "completion of "+c.Key, f.Complete(f.t.Context(), c, []byte(response)), want) }
}

func TestContract(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T) file{
		"no settings": func(t *testing.T) file { return open(t, "") },
		"WAL":         func(t *testing.T) file { return open(t, "?_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)") },
		"one connection": func(t *testing.T) file {
			f := open(t, "")
			f.db.SetMaxOpenConns(1)
			return f
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, prepare(t))
		})
	}
}

func TestBadConfig(t *testing.T) {
	db := open(t, "").db
	Must(db.Exec("CREATE TABLE orders (expires_at INTEGER); CREATE TABLE carts (id INTEGER)"))
	for want, cfg := range map[string]sqlstore.Config{
		"Config.DB":                   {Dialect: sqlstore.SQLite},
		"Config.Dialect":              {DB: db},
		"Config.Table":                {DB: db, Dialect: sqlstore.SQLite, Table: `a"; DROP TABLE orders`},
		"table orders cannot be used": {DB: db, Dialect: sqlstore.SQLite, Table: "orders"},
		"creating table carts":        {DB: db, Dialect: sqlstore.SQLite, Table: "carts"},
	} {
		_, err := sqlstore.New(t.Context(), cfg)
		ErrorContains(t, err, want)
	}
}

func TestRowsOfOtherReleases(t *testing.T) {
	f := open(t, "")
	Must(f.db.Exec(`INSERT INTO ucpsig_idempotency VALUES
		('lapsed', 1, 'f', 'other', 0, 0, 99999999999999, NULL), ('later', 2, 'f', 'other', 0, 0, 99999999999999, NULL)`))
	Equal(t, "took over", Must(f.Claim(t.Context(), claim("lapsed"))).TookOver, true)
	_, err := f.Claim(t.Context(), claim("later"))
	ErrorContains(t, err, "a later release")
}

func TestConcurrentWritesShareACommit(t *testing.T) {
	inBubble(t, func(t *testing.T, f file) {
		var claims, mixed []func()
		for i := range 100 {
			claims = append(claims, f.claims(claim(i)))
			mixed = append(mixed, f.completes(claim(i), fmt.Sprint("for ", i), nil), f.claims(claim(100+i)))
		}
		before := f.commits()
		f.during(writing, 0, claims...)
		Equal(t, "commits for 100 writes", f.commits()-before, 2)
		f.during(writing, 0, mixed...)
		Equal(t, "commits for 200 more", f.commits()-before, 6)
		Equal(t, "keys with their own response", f.count("done = 1 AND CAST(response AS TEXT) = 'for ' || scoped_key"), 100)

		large := strings.Repeat("x", 1<<20)
		f.during(writing, 0, f.completes(claim(100), large, nil), f.completes(claim(101), large, nil))
		Equal(t, "large responses have a commit each", f.commits()-before, 8)
	})
}

func TestLoneWriteDoesNotWait(t *testing.T) {
	inBubble(t, func(t *testing.T, f file) {
		began := time.Now()
		f.claims(claim("k"))()
		f.completes(claim("k"), "ok", nil)()
		Equal(t, "time asleep", time.Since(began), 0)
	})
}

func TestOneWriteHarmsNoOther(t *testing.T) {
	rival := claim("twice")
	rival.Token = "rival"
	for name, trouble := range map[string]func(t *testing.T, f file) []func(){
		"cancelled": func(t *testing.T, f file) []func() {
			return []func(){func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				defer cancel()
				_, err := f.Claim(ctx, claim("odd"))
				Equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
			}}
		},
		"refused by the database": func(t *testing.T, f file) []func() {
			Must(f.db.Exec(`CREATE TRIGGER refuse BEFORE INSERT ON ucpsig_idempotency WHEN new.scoped_key = 'odd' BEGIN SELECT raise(ABORT, 'bad row'); END`))
			return []func(){func() {
				_, err := f.Claim(t.Context(), claim("odd"))
				ErrorContains(t, err, "bad row")
			}}
		},
		"a key that is gone": func(_ *testing.T, f file) []func() {
			return []func(){f.completes(claim("odd"), "stale", idempotency.ErrLeaseLost)}
		},
		"the same key twice": func(t *testing.T, f file) []func() {
			states := make(chan idempotency.State, 2)
			return []func(){
				func() { states <- Must(f.Claim(t.Context(), claim("twice"))).State },
				func() { states <- Must(f.Claim(t.Context(), rival)).State },
				func() { Equal(t, "one wins", <-states+<-states, idempotency.Claimed+idempotency.Running) },
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f file) {
				f.claims(claim("held"))()
				f.during(writing, 100*time.Millisecond, append(trouble(t, f), f.claims(claim("new")), f.completes(claim("held"), "ok", nil))...)
				Equal(t, "the others' rows", f.count("scoped_key = 'new' OR scoped_key = 'held' AND done = 1"), 2)
				Equal(t, "rows for the failed write", f.count("scoped_key = 'odd' AND expires_at > 0"), 0)
			})
		})
	}
}

// A reader lets a statement run, but not commit.
func TestLocksAreWaitedOut(t *testing.T) {
	for _, statement := range []string{writing, reading} {
		inBubble(t, func(t *testing.T, f file) {
			for _, key := range []string{"renew", "complete", "release"} {
				f.claims(claim(key))()
			}
			began := time.Now()
			calls := []func(){
				f.claims(claim("new")),
				f.completes(claim("complete"), "ok", nil),
				func() { Equal(t, "Renew", f.Renew(t.Context(), claim("renew")), nil) },
				func() { Equal(t, "Release", f.Release(t.Context(), claim("release")), nil) },
				func() {
					_, err := sqlstore.New(t.Context(), sqlstore.Config{DB: f.db, Dialect: sqlstore.SQLite, Table: "second"})
					Equal(t, "New", err, nil)
				},
			}
			for i, call := range calls {
				calls[i] = func() { call(); Equal(t, "answered before its commit", time.Since(began) < 3*time.Second, false) }
			}
			f.during(statement, 3*time.Second, append(calls, func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				ErrorContains(t, f.Renew(ctx, claim("renew")), "database is locked")
			})...)
			Equal(t, "rows", f.count("true"), 3)
		})
	}
}

func TestOnlyConnectionIsShared(t *testing.T) {
	inBubble(t, func(t *testing.T, f file) {
		f.db.SetMaxOpenConns(1)
		f.during(writing, 3*time.Second, f.claims(claim(1)), f.claims(claim(2)), func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			Equal(t, "a call that cannot wait", f.Release(ctx, claim(1)), context.DeadlineExceeded)
		})
		Equal(t, "rows", f.count("true"), 2)
		Equal(t, "connections kept", f.db.Stats().InUse, 0)
	})
}

func TestOutageIsAnError(t *testing.T) {
	f := open(t, "")
	NoError(t, f.db.Close())
	_, err := f.Claim(t.Context(), claim("k"))
	ErrorContains(t, err, "closed")
	ErrorContains(t, f.Complete(t.Context(), claim("k"), nil), "closed")
	_, err = f.Purge(t.Context())
	ErrorContains(t, err, "closed")
	_, err = sqlstore.New(t.Context(), sqlstore.Config{DB: f.db, Dialect: sqlstore.SQLite})
	ErrorContains(t, err, "closed")
}

func TestTrafficPurgesFasterThanItAdds(t *testing.T) {
	inBubble(t, func(t *testing.T, f file) {
		Must(f.db.Exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
			INSERT INTO ucpsig_idempotency SELECT 'old' || i, 1, 'f', 't', 1, 0, i, NULL FROM n`))
		var claims []func()
		for i := range 256 {
			claims = append(claims, f.claims(claim(i)))
		}
		f.during(writing, 0, claims[:192]...)
		for _, lone := range claims[192:] {
			lone()
		}
		left := f.count("scoped_key LIKE 'old%'")
		if left < 200 || left > 1000-2*256 { // a claim can add a second row, for its saved answer
			t.Errorf("256 claims left %d of 1000 expired rows; want a few more than 512 gone", left)
		}
		Equal(t, "purged", Must(f.Purge(t.Context())), int64(left))
		Equal(t, "live rows", f.count("true"), 256)
	})
}

// A sqlState is an error from PostgreSQL, and a server that gives only that.
type sqlState string

func (s sqlState) Error() string                                { return "SQLSTATE " + string(s) }
func (s sqlState) SQLState() string                             { return string(s) }
func (s sqlState) Connect(context.Context) (driver.Conn, error) { return nil, s }
func (s sqlState) Driver() driver.Driver                        { return nil }

// internal/integration gets these errors from real servers.
func TestPostgresErrors(t *testing.T) {
	for state, want := range map[sqlState]string{
		"40001": "deadline exceeded: SQLSTATE 40001", "40P01": "deadline exceeded: SQLSTATE 40P01",
		"42P05": "default_query_exec_mode=exec", "26000": "default_query_exec_mode=exec",
		"42501": "ucpsig_idempotency: SQLSTATE 42501",
	} {
		synctest.Test(t, func(t *testing.T) {
			db := sql.OpenDB(state)
			defer func() { _ = db.Close() }()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.PostgreSQL})
			ErrorContains(t, err, want)
		})
	}
}
