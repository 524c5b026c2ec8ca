package outbox

import (
	"context"
	"fmt"
)

// The comments are part of what Schema prints.
const tablesSQL = `-- Each event that is neither delivered nor failed. Times are Unix milliseconds.
CREATE TABLE IF NOT EXISTS ucpsig_outbox_events (
    id        {serial},
    order_key BIGINT NOT NULL,
    receiver  {name} NOT NULL,
    queued_at BIGINT NOT NULL,
    delivery  TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS ucpsig_outbox_events_order ON ucpsig_outbox_events (order_key, id);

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
CREATE INDEX IF NOT EXISTS ucpsig_outbox_events_due ON ucpsig_outbox_events (due_at, id) WHERE due_at IS NOT NULL;
`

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

// Schema returns the SQL that creates the outbox's tables, or upgrades those of an earlier
// release, for teams that migrate with a tool of their own. The dialect is "postgres" or
// "sqlite". The statements can run in one transaction. After that, [New] needs no right to
// create or alter tables.
func Schema(dialect string) (string, error) {
	switch dialect {
	case "postgres":
		return postgres.schema(), nil
	case "sqlite":
		return sqlite.schema(), nil
	}
	return "", fmt.Errorf(`the dialect must be "postgres" or "sqlite", not %q`, dialect)
}

func (d *dialect) schema() string {
	return d.words.Replace(tablesSQL) + d.orderLockSQL
}

// checkTables fails unless the tables are up to date.
func (db *database) checkTables(ctx context.Context) error {
	const probeSQL = `
		SELECT events.last_error, failed.shop
		FROM ucpsig_outbox_events AS events, ucpsig_outbox_failed AS failed WHERE 1 = 0`
	return db.exec(ctx, probeSQL)
}

// checkOrderLock finds at the start what would otherwise fail every Enqueue: a role that was given
// its rights before an upgrade added the table of locks.
func (db *database) checkOrderLock(ctx context.Context) error {
	if db.orderLockSQL == "" {
		return nil
	}
	if err := db.exec(ctx, "SELECT 1 {when locked}", "", 0); err != nil {
		return fmt.Errorf("the role must be able to read and write the table ucpsig_outbox_locks: %w", err)
	}
	return nil
}

// createTables looks first, so that a role without CREATE can use tables that were made for it.
func (db *database) createTables(ctx context.Context) error {
	if db.checkTables(ctx) == nil {
		return nil
	}
	lock := db.lockSQL // on PostgreSQL, IF NOT EXISTS alone fails when two sessions race
	if db.dialect == sqlite {
		lock = "" // it needs a table, and creating one takes the same lock
	}
	err := db.transact(ctx, lock, func(s session) error {
		_, err := s.on.ExecContext(ctx, db.schema())
		return err
	})
	if err != nil && db.checkTables(ctx) == nil {
		return nil // another replica was first
	}
	return err
}
