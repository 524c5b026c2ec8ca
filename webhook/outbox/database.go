package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A database is the shop's.
type database struct {
	session // in which each statement commits by itself
	pool    *sql.DB
}

// open finds out which kind of database the pool leads to.
func open(ctx context.Context, pool *sql.DB) (*database, error) {
	var version string
	notPostgres := pool.QueryRowContext(ctx, "SELECT current_setting('server_version')").Scan(&version)
	if notPostgres == nil {
		return &database{session: session{dialect: postgres, on: pool}, pool: pool}, nil
	}
	var busyTimeout int
	notSQLite := pool.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&busyTimeout)
	if isBusy(notSQLite) {
		return nil, fmt.Errorf("opening Config.DB: %w", notSQLite)
	}
	if notSQLite != nil {
		return nil, fmt.Errorf("Config.DB did not answer as PostgreSQL or SQLite: %w", notPostgres)
	}
	if busyTimeout == 0 { // see Config.DB
		pool.SetMaxOpenConns(1)
		if _, err := pool.ExecContext(ctx, "PRAGMA busy_timeout = 10000"); err != nil {
			return nil, fmt.Errorf("setting SQLite's busy timeout: %w", err)
		}
	}
	return &database{session: session{dialect: sqlite, on: pool}, pool: pool}, nil
}

// outlastBusy calls start again for as long as SQLite is busy, up to stuckAfter. A busy timeout is
// not enough at the start: it may not be set yet, and SQLite ignores it where waiting could
// deadlock, as when connections switch a file to WAL mode together.
func outlastBusy(ctx context.Context, start func(context.Context) error) error {
	began := time.Now()
	for {
		err := start(ctx)
		if !isBusy(err) || time.Since(began) > stuckAfter || httpx.Sleep(ctx, 10*time.Millisecond) != nil {
			return err
		}
	}
}

// isBusy recognises SQLITE_BUSY and SQLITE_LOCKED. SQLite's drivers share no error type, but all
// pass on its words.
func isBusy(err error) bool {
	if err == nil {
		return false
	}
	return strings.Contains(err.Error(), "database is locked") || strings.Contains(err.Error(), "table is locked")
}

// A session runs statements in the database's dialect, in a transaction or on the pool.
type session struct {
	*dialect
	on interface {
		Execer
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

// transact runs first, which may be empty, and then f in one transaction.
func (db *database) transact(ctx context.Context, first string, f func(session) error) error {
	tx, err := db.pool.BeginTx(ctx, &sql.TxOptions{Isolation: db.isolation})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if first != "" {
		if _, err := tx.ExecContext(ctx, first); err != nil {
			return err
		}
	}
	if err := f(session{dialect: db.dialect, on: tx}); err != nil {
		return err
	}
	return tx.Commit()
}

// withLock runs f in a transaction, for one caller at a time across all replicas. Every
// change to a lease or a due time is made so. Enqueue never takes this lock.
func (db *database) withLock(ctx context.Context, f func(session) error) error {
	return db.transact(ctx, db.lockSQL, f)
}

func (s session) exec(ctx context.Context, statement string, args ...any) error {
	_, err := s.on.ExecContext(ctx, s.words.Replace(statement), args...)
	return err
}

// A scanner is a pointer to a T that says where the columns of a row go.
type scanner[T any] interface {
	*T
	columns() []any
}

// query returns the rows of a statement.
func query[T any, P scanner[T]](ctx context.Context, s session, statement string, args ...any) ([]T, error) {
	rows, err := s.on.QueryContext(ctx, s.words.Replace(statement), args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var all []T
	for rows.Next() {
		var row T
		if err := rows.Scan(P(&row).columns()...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// queryList is query with a list in $1. An empty list costs no round trip.
func queryList[T any, P scanner[T], Item any](
	ctx context.Context, s session, statement string, list []Item, args ...any,
) ([]T, error) {
	if len(list) == 0 {
		return nil, nil
	}
	array, err := json.Marshal(list)
	if err != nil {
		return nil, err
	}
	return query[T, P](ctx, s, statement, append([]any{string(array)}, args...)...)
}

// execList is queryList for a statement that returns nothing.
func execList[Item any](ctx context.Context, s session, statement string, list []Item, args ...any) error {
	_, err := queryList[single[int64]](ctx, s, statement, list, args...)
	return err
}

// A single is a row of one column.
type single[T any] struct{ value T }

func (s *single[T]) columns() []any { return []any{&s.value} }

// A moment is a time on the program's clock. The database's clock may differ from that, so a
// moment is read from a column that says how many milliseconds ago it was. NULL is the zero time.
type moment time.Time

// Scan implements [sql.Scanner].
func (m *moment) Scan(column any) error {
	var age sql.NullInt64
	if err := age.Scan(column); err != nil || !age.Valid {
		return err
	}
	*m = moment(time.Now().Add(-time.Duration(age.Int64) * time.Millisecond))
	return nil
}
