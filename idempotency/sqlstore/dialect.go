package sqlstore

import (
	"strconv"
	"strings"
)

// A Dialect is a kind of database.
type Dialect int

// The supported databases.
const (
	PostgreSQL Dialect = iota + 1
	SQLite             // 3.24 or later
)

// format is in every row, so that a release can tell one that it cannot read.
const format = 1

type statements struct {
	create                                                      []string
	probe, insert, claim, read, renew, complete, release, purge string
}

// statements returns the SQL for table. Times are Unix milliseconds on the
// database's clock, so replicas need not agree on the time.
func (d Dialect) statements(table string) statements {
	words := []string{"{table}", `"` + table + `"`, "{index}", table + "_expires", "{format}", strconv.Itoa(format), "{batch}", strconv.Itoa(purgeBatch)}
	var create []string
	if d == PostgreSQL {
		words = append(words, "{now}", "(extract(epoch FROM statement_timestamp()) * 1000)::bigint", "{bytes}", "BYTEA", "{skip}", "FOR UPDATE SKIP LOCKED")
		// IF NOT EXISTS alone fails when two sessions race. The number spells "ucpsig".
		create = append(create, "SELECT pg_advisory_xact_lock(129069948823911)")
	} else {
		words = append(words, "{now}", "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)", "{bytes}", "BLOB", "{skip}", "", "$", "?")
	}
	fill := strings.NewReplacer(words...).Replace
	const holder = ` WHERE scoped_key = $1 AND token = $2 AND expires_at > {now}`
	return statements{
		create: append(create,
			fill(`CREATE TABLE IF NOT EXISTS {table} (
				scoped_key  TEXT PRIMARY KEY,
				format      INTEGER NOT NULL,
				fingerprint TEXT NOT NULL,
				token       TEXT NOT NULL,
				done        INTEGER NOT NULL,
				lapses_at   BIGINT NOT NULL,
				expires_at  BIGINT NOT NULL,
				response    {bytes})`),
			fill(`CREATE INDEX IF NOT EXISTS {index} ON {table} (expires_at)`)),
		probe: fill(`SELECT scoped_key, format, fingerprint, token, done, lapses_at, expires_at, response FROM {table} WHERE 1 = 0`),
		insert: fill(`INSERT INTO {table} (scoped_key, token, lapses_at, expires_at, fingerprint, format, done)
			VALUES ($1, $2, {now} + $3, {now} + $4, $5, {format}, 0) ON CONFLICT (scoped_key) DO NOTHING`),
		claim: fill(`INSERT INTO {table} AS held (scoped_key, token, lapses_at, expires_at, fingerprint, format, done)
			VALUES ($1, $2, {now} + $3, {now} + $4, $5, {format}, 0)
			ON CONFLICT (scoped_key) DO UPDATE SET token = excluded.token, lapses_at = excluded.lapses_at,
				expires_at = excluded.expires_at, fingerprint = excluded.fingerprint, format = {format}, done = 0,
				response = CASE WHEN held.expires_at <= {now} THEN NULL WHEN held.token = excluded.token THEN held.response ELSE 'took over' END
			WHERE held.expires_at <= {now} OR (held.format = {format} AND held.done = 0 AND held.fingerprint = excluded.fingerprint
				AND (held.lapses_at <= {now} OR held.token = excluded.token))`),
		read:  fill(`SELECT format, fingerprint, token, done, response FROM {table} WHERE scoped_key = $1`),
		renew: fill(`UPDATE {table} SET lapses_at = {now} + $3, expires_at = {now} + $4` + holder + ` AND done = 0`),
		complete: fill(`UPDATE {table} SET response = CASE WHEN done = 0 THEN $3 ELSE response END,
			expires_at = CASE WHEN done = 0 THEN {now} + $4 ELSE expires_at END, done = 1` + holder),
		release: fill(`DELETE FROM {table}` + holder + ` AND done = 0`),
		purge: fill(`DELETE FROM {table} WHERE expires_at <= {now} AND scoped_key IN
			(SELECT scoped_key FROM {table} WHERE expires_at <= {now} LIMIT {batch} {skip})`),
	}
}
