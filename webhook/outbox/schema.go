package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivermigrate"
)

// The comments are part of what Schema prints.
const tablesSQL = `-- Each event that is neither delivered nor failed. Times are Unix milliseconds.
CREATE TABLE IF NOT EXISTS ucpsig_outbox_events (
    id        {serial},
    order_key BIGINT NOT NULL,
    receiver  {name} NOT NULL,
    queued_at BIGINT NOT NULL,
    filed     BOOLEAN NOT NULL DEFAULT FALSE,
    delivery  TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS ucpsig_outbox_events_order ON ucpsig_outbox_events (order_key, id);
CREATE INDEX IF NOT EXISTS ucpsig_outbox_events_new ON ucpsig_outbox_events (receiver, id) WHERE NOT filed;

-- Each order whose first event is filed: when it is next due, and who holds it until then.
-- The holder is NULL for nobody, 0 for a job that has not begun, or else a replica.
CREATE TABLE IF NOT EXISTS ucpsig_outbox_orders (
    order_key   {key},
    receiver    {name} NOT NULL,
    due_at      BIGINT NOT NULL,
    holder      BIGINT,
    tried_event BIGINT NOT NULL,
    tried_at    BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS ucpsig_outbox_orders_due ON ucpsig_outbox_orders (receiver, due_at);
CREATE INDEX IF NOT EXISTS ucpsig_outbox_orders_offered ON ucpsig_outbox_orders (due_at) WHERE holder = 0;

-- Each event that failed for good.
CREATE TABLE IF NOT EXISTS ucpsig_outbox_failed (
    job       {key},
    args      TEXT NOT NULL,
    reason    TEXT NOT NULL,
    failed_at BIGINT NOT NULL
);

-- These columns are added apart, so that this also upgrades the tables of an earlier release.
-- shop is the profile URL that must sign the event, '*' if its tenant decides, or '' if unknown.
-- An event is ready while due_at is NULL. holder is the process that has a lease until due_at.
ALTER TABLE ucpsig_outbox_events {add} shop       {name} NOT NULL DEFAULT '';
ALTER TABLE ucpsig_outbox_events {add} due_at     BIGINT;
ALTER TABLE ucpsig_outbox_events {add} holder     BIGINT;
ALTER TABLE ucpsig_outbox_events {add} attempts   INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ucpsig_outbox_events {add} tried_at   BIGINT;
ALTER TABLE ucpsig_outbox_events {add} last_error TEXT NOT NULL DEFAULT '';
ALTER TABLE ucpsig_outbox_failed {add} shop       {name} NOT NULL DEFAULT '';

CREATE INDEX IF NOT EXISTS ucpsig_outbox_events_ready ON ucpsig_outbox_events (shop, receiver, id) WHERE due_at IS NULL;
CREATE INDEX IF NOT EXISTS ucpsig_outbox_events_due ON ucpsig_outbox_events (due_at) WHERE due_at IS NOT NULL;
{order lock}`

// postgresOrderLockSQL makes transactions that enqueue for one order take turns, so that the
// order's events are committed in the order of their IDs. SQLite has one writer at a time anyway.
//
// An advisory lock for each order would fill the server's lock table. A row that stayed would fail
// the shop's transaction above READ COMMITTED, whenever another had written it meanwhile. And under
// SERIALIZABLE any search for the row would conflict with other orders, so it is deleted by address.
const postgresOrderLockSQL = `
-- A lock on an order. An insert waits for any open transaction that inserted the same key, even if
-- that has deleted the row again. So the table is always empty.
CREATE UNLOGGED TABLE IF NOT EXISTS ucpsig_outbox_locks (
    shop      TEXT,
    order_key BIGINT,
    PRIMARY KEY (shop, order_key)
);
CREATE OR REPLACE FUNCTION ucpsig_outbox_lock(TEXT, BIGINT) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    inserted tid;
BEGIN
    INSERT INTO ucpsig_outbox_locks VALUES ($1, $2) RETURNING ctid INTO inserted;
    DELETE FROM ucpsig_outbox_locks WHERE ctid = inserted;
END $$;
`

// Schema returns the SQL that creates the outbox's tables and then River's, for teams that
// migrate with a tool of their own. The dialect is "postgres" or "sqlite". The statements
// can run in one transaction. After that, [New] needs no right to create or alter tables.
func Schema(dialect string) (string, error) {
	switch dialect {
	case "postgres":
		return postgres.schema()
	case "sqlite":
		return sqlite.schema()
	}
	return "", fmt.Errorf(`the dialect must be "postgres" or "sqlite", not %q`, dialect)
}

func (d *dialect) schema() (string, error) {
	db, err := newDatabase(d, nil)
	if err != nil {
		return "", err
	}
	migrator, err := db.migrator()
	if err != nil {
		return "", err
	}
	parts := []string{
		d.words.Replace(tablesSQL),
		"-- The rest is River's. Leave it out if the database has River's tables already.\n",
	}
	var versions []string
	for _, step := range migrator.AllVersions() {
		parts = append(parts, fmt.Sprintf("-- River's migration %d: %s.\n%s\n", step.Version, step.Name, plainSQL(step)))
		versions = append(versions, fmt.Sprintf("('main', %d)", step.Version))
	}
	parts = append(parts, "INSERT INTO river_migration (line, version) VALUES "+strings.Join(versions, ", ")+";\n")
	return strings.Join(parts, "\n"), nil
}

// plainSQL returns one of River's migrations as a tool other than River can run it.
func plainSQL(step rivermigrate.Migration) string {
	text := strings.ReplaceAll(step.SQLUp, "/* TEMPLATE: schema */", "")
	if step.Version == jobTableVersion {
		// A later step adds this state if it is missing, but PostgreSQL refuses to use an
		// enum's value in the transaction that added it.
		text = strings.Replace(text, "  'retryable',", "  'pending',\n  'retryable',", 1)
	}
	return strings.TrimSpace(text)
}

// jobTableVersion is the migration of River's that creates river_job.
const jobTableVersion = 2

func (db *database) migrator() (*rivermigrate.Migrator[*sql.Tx], error) {
	return rivermigrate.New(db.driver, &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
}

// migrate changes nothing that is up to date, so that a role without CREATE can use
// tables that were made for it.
func (o *Outbox) migrate(ctx context.Context) error {
	if err := o.db.createTables(ctx); err != nil {
		return err
	}
	if err := o.db.migrateRiver(ctx); err != nil {
		return err
	}
	if _, err := o.jobs.JobList(ctx, river.NewJobListParams().Kinds(jobKind).First(1)); err != nil {
		return fmt.Errorf("cannot use River's tables; bring them up to date with the tool that made them: %w", err)
	}
	return nil
}

func (db *database) hasTables(ctx context.Context, names string) bool {
	return db.direct().exec(ctx, "SELECT 1 FROM "+names+" WHERE 1 = 0") == nil
}

func (db *database) createTables(ctx context.Context) error {
	const tables = "ucpsig_outbox_events, ucpsig_outbox_orders, (SELECT shop FROM ucpsig_outbox_failed) AS failed"
	if db.hasTables(ctx, tables) {
		return nil
	}
	lock := db.lockSQL // on PostgreSQL, IF NOT EXISTS alone fails when two sessions race
	if db.dialect == sqlite {
		lock = "" // it needs a table, and creating one takes the same lock
	}
	err := db.transact(ctx, lock, func(tx *sql.Tx) error { return db.in(tx).exec(ctx, tablesSQL) })
	if err != nil && db.hasTables(ctx, tables) {
		return nil // another replica was first
	}
	return err
}

// migrateRiver applies River's migrations, unless another tool made River's tables.
func (db *database) migrateRiver(ctx context.Context) error {
	migrator, err := db.migrator()
	if err != nil {
		return err
	}
	hadJobTable := db.hasTables(ctx, "river_job")
	for done := false; !done; {
		err := db.transact(ctx, db.lockSQL, func(tx *sql.Tx) error {
			recorded, err := migrator.ValidateTx(ctx, tx, &rivermigrate.ValidateOpts{TargetVersion: jobTableVersion})
			if err != nil {
				return err
			}
			if hadJobTable && !recorded.OK {
				done = true
				return nil
			}
			//nolint:staticcheck // Migrate takes no lock. MigrateTx is deprecated for several steps, and this is one.
			result, err := migrator.MigrateTx(ctx, tx, rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{MaxSteps: 1})
			if err != nil {
				return err
			}
			done = len(result.Versions) == 0
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
