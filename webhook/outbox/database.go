package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/riverqueue/river/riverdriver"
)

// A database is the shop's.
type database struct {
	*dialect
	pool   *sql.DB
	driver riverdriver.Driver[*sql.Tx]
}

// open finds out which kind of database the pool leads to.
func open(ctx context.Context, pool *sql.DB) (*database, error) {
	var version string
	notPostgres := pool.QueryRowContext(ctx, "SELECT current_setting('server_version')").Scan(&version)
	if notPostgres == nil {
		return newDatabase(postgres, pool)
	}
	var busyTimeout int
	if err := pool.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&busyTimeout); err != nil {
		return nil, fmt.Errorf("Config.DB did not answer as PostgreSQL or SQLite: %w", notPostgres)
	}
	db, err := newDatabase(sqlite, pool)
	if err != nil {
		return nil, err
	}
	if busyTimeout == 0 { // see Config.DB
		pool.SetMaxOpenConns(1)
		if _, err := pool.ExecContext(ctx, "PRAGMA busy_timeout = 10000"); err != nil {
			return nil, fmt.Errorf("setting SQLite's busy timeout: %w", err)
		}
	}
	return db, nil
}

func newDatabase(d *dialect, pool *sql.DB) (*database, error) {
	driver, err := d.newDriver(pool)
	if err != nil {
		return nil, err
	}
	return &database{dialect: d, pool: pool, driver: driver}, nil
}

// A session runs statements in the database's dialect, in a transaction or on the pool.
type session struct {
	*dialect
	on interface {
		Execer
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

// direct returns a session in which each statement commits by itself.
func (db *database) direct() session {
	return session{dialect: db.dialect, on: db.pool}
}

func (db *database) in(tx *sql.Tx) session {
	return session{dialect: db.dialect, on: tx}
}

// transact runs first, which may be empty, and then f in one transaction.
func (db *database) transact(ctx context.Context, first string, f func(*sql.Tx) error) error {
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
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// withLock runs f in a transaction, for one caller at a time across all replicas. Every
// change to ucpsig_outbox_orders is made so. Enqueue never takes this lock, and only one
// goroutine of a Run waits for it.
func (db *database) withLock(ctx context.Context, f func(session) error) error {
	return db.transact(ctx, db.lockSQL, func(tx *sql.Tx) error { return f(db.in(tx)) })
}

// read runs f for queries that need no lock.
func (db *database) read(ctx context.Context, f func(session) error) error {
	if db.setUpSQL == "" {
		return f(db.direct()) // a transaction may be set to take SQLite's write lock
	}
	return db.transact(ctx, db.setUpSQL, func(tx *sql.Tx) error { return f(db.in(tx)) })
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
	_, err := queryList[integer](ctx, s, statement, list, args...)
	return err
}

// An integer is a row of one such column.
type integer int64

func (n *integer) columns() []any { return []any{(*int64)(n)} }
