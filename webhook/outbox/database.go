package outbox

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strconv"
	"strings"

	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
)

// The table ucpsig_outbox has a row for each event that is not finished. A row is
// unchecked until Run has looked whether it is the first of its order.
const schemaSQL = `
	CREATE TABLE IF NOT EXISTS ucpsig_outbox (
		job       {id} PRIMARY KEY,
		queue     TEXT NOT NULL,
		order_key BIGINT NOT NULL,
		queued_at BIGINT NOT NULL,
		checked   INTEGER NOT NULL DEFAULT 0);
	CREATE INDEX IF NOT EXISTS ucpsig_outbox_order ON ucpsig_outbox (order_key, job);
	CREATE INDEX IF NOT EXISTS ucpsig_outbox_checked ON ucpsig_outbox (checked, queue, job);
	CREATE TABLE IF NOT EXISTS ucpsig_outbox_failed (
		job       {id} PRIMARY KEY,
		args      TEXT NOT NULL,
		reason    TEXT NOT NULL,
		failed_at BIGINT NOT NULL)`

// lockSpace is the first half of our advisory locks' keys. It spells "ucpo".
const lockSpace = "1969451119"

// The tables are often empty and then suddenly large, and a plan that PostgreSQL made for
// them while they were empty reads a backlog once for each row. So each transaction
// asks for fresh plans on indexes, and {in(} keeps a subquery from becoming a join.
const indexPlans = `set_config('plan_cache_mode', 'force_custom_plan', true), set_config('enable_seqscan', 'off', true),
	set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)`

// The statements of this package are written once, with {words} where the two
// databases differ. Times in river_job are on the database's clock.
var (
	postgresWords = words(
		"{id}", "BIGINT", "{now}", "now()", "{skip}", "FOR UPDATE SKIP LOCKED",
		"{stale}", "now() - interval '20 seconds'", "{yesterday}", "now() - interval '1 day'",
		"{in $1}", "= ANY (string_to_array($1, ',')::bigint[])", "{in(}", "= ANY (ARRAY(", "{)}", "))", "{args}", "args::text",
		// The timeout frees the lock of a replica that froze or lost its network.
		"{lock}", `SELECT pg_advisory_xact_lock(`+lockSpace+`, -1), set_config('idle_in_transaction_session_timeout', '10s', true), `+indexPlans,
		"{settled}", `order_key % `+strconv.Itoa(buckets)+` NOT IN (SELECT objid::bigint FROM pg_locks WHERE locktype = 'advisory'
			AND classid = `+lockSpace+` AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`,
	)
	sqliteWords = words(
		"{id}", "INTEGER", "{now}", "datetime('now', 'subsec')", "{skip}", "",
		"{stale}", "datetime('now', '-20 seconds')", "{yesterday}", "datetime('now', '-1 day')",
		"{in $1}", "IN (SELECT value FROM json_each('[' || ?1 || ']'))", "{in(}", "IN (", "{)}", ")", "{args}", "json(args)",
		"{lock}", "DELETE FROM ucpsig_outbox WHERE 0", // any write takes SQLite's one lock
		"{settled}", "TRUE", "$", "?",
	)
)

func words(pairs ...string) *strings.Replacer {
	return strings.NewReplacer(append(pairs, "{ours}", "queue > '"+queuePrefix+"' AND queue < '"+queuePrefix+"z'")...)
}

// A database is the shop's, with what tells its kind from the other.
type database struct {
	*sql.DB
	postgres bool
	words    *strings.Replacer
	driver   riverdriver.Driver[*sql.Tx]
}

func open(ctx context.Context, db *sql.DB) (*database, error) {
	var version string
	notPostgres := db.QueryRowContext(ctx, "SELECT current_setting('server_version')").Scan(&version)
	if notPostgres == nil {
		return &database{db, true, postgresWords, riverdatabasesql.New(db)}, nil
	}
	var busyTimeout int
	if err := db.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&busyTimeout); err != nil {
		return nil, notPostgres
	}
	if busyTimeout == 0 { // see Config.DB
		db.SetMaxOpenConns(1)
		if _, err := db.ExecContext(ctx, "PRAGMA busy_timeout = 10000"); err != nil {
			return nil, err
		}
	}
	return &database{db, false, sqliteWords, riversqlite.New(db)}, nil
}

// migrate changes nothing that is up to date, so that a role without CREATE can use
// tables that were made for it.
func (db *database) migrate(ctx context.Context) error {
	if db.exec(ctx, db, "SELECT 1 FROM ucpsig_outbox, ucpsig_outbox_failed WHERE 1 = 0") != nil {
		schema := schemaSQL
		if db.postgres { // where IF NOT EXISTS alone fails when two sessions race
			schema = "{lock};" + schema
		}
		if err := db.exec(ctx, db, schema); err != nil {
			return err
		}
	}
	migrator, err := rivermigrate.New(db.driver, &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	for more := true; more && err == nil; {
		err = db.inTurn(ctx, func(tx *sql.Tx) error {
			//nolint:staticcheck // Migrate takes no lock. MigrateTx is deprecated for several steps at once, and this is one.
			result, err := migrator.MigrateTx(ctx, tx, rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{MaxSteps: 1})
			more = err == nil && len(result.Versions) > 0
			return err
		})
	}
	return err
}

// inTx runs f in a transaction in which each statement sees what others have committed.
func (db *database) inTx(ctx context.Context, f func(*sql.Tx) error) error {
	var options sql.TxOptions
	if db.postgres {
		options.Isolation = sql.LevelReadCommitted
	}
	tx, err := db.BeginTx(ctx, &options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// inTurn is inTx for one caller at a time, across all replicas. Enqueue does not take
// this turn, so the shop's transactions never wait for it on PostgreSQL.
func (db *database) inTurn(ctx context.Context, f func(*sql.Tx) error) error {
	return db.inTx(ctx, func(tx *sql.Tx) error {
		if err := db.exec(ctx, tx, "{lock}"); err != nil {
			return err
		}
		return f(tx)
	})
}

// read runs f for queries that need no turn.
func (db *database) read(ctx context.Context, f func(querier) error) error {
	if !db.postgres {
		return f(db)
	}
	return db.inTx(ctx, func(tx *sql.Tx) error {
		if err := db.exec(ctx, tx, "SELECT "+indexPlans); err != nil {
			return err
		}
		return f(tx)
	})
}

// A querier is a database or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func (db *database) exec(ctx context.Context, q querier, statement string, args ...any) error {
	_, err := q.ExecContext(ctx, db.words.Replace(statement), args...)
	return err
}

// each scans every row of a query into columns, and then calls f.
func (db *database) each(ctx context.Context, q querier, columns []any, f func(), query string, args ...any) error {
	rows, err := q.QueryContext(ctx, db.words.Replace(query), args...)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(columns...); err == nil {
			f()
		}
	}
	return errors.Join(err, rows.Err(), rows.Close())
}

// ids returns the job IDs that a query selects.
func (db *database) ids(ctx context.Context, q querier, query string, args ...any) (list ids, err error) {
	var id int64
	err = db.each(ctx, q, []any{&id}, func() { list = append(list, id) }, query, args...)
	return list, err
}

// ids lists jobs. Its text is the argument for {in $1}.
type ids []int64

func (list ids) String() string {
	var text []byte
	for _, id := range list {
		text = append(strconv.AppendInt(text, id, 10), ',')
	}
	return strings.TrimSuffix(string(text), ",")
}
