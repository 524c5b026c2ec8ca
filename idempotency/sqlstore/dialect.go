package sqlstore

import (
	"fmt"
	"strconv"
	"strings"
)

// A Dialect is a kind of database.
type Dialect int

// The supported databases.
const (
	PostgreSQL Dialect = iota + 1
	SQLite             // 3.24 or later; from 3.35, concurrent requests share a commit
)

// format is in every row, so that a release can tell one that it cannot read.
const format = 1

// The values of the column done.
const (
	unfinished = iota
	completed  // an answer that the handler has saved is replayed instead of the row's response
	confirmed  // the row's response is that saved answer, with the headers that it was sent with
)

type statements struct {
	beforeCreate []string
	create       []string
	probe        string // fails unless the table has its columns

	claim    string
	read     string
	renew    string
	complete string
	release  string
	purge    string
	answer   string
	fence    string

	// A batch is its start, one row for each write, and its end.
	batchStart string
	batchRow   string
	batchEnd   string
}

// words returns pairs of a placeholder and the SQL that stands for it in the dialect.
func (d Dialect) words() []string {
	if d == PostgreSQL {
		return []string{
			"{now}", "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
			"{bytes}", "BYTEA",
			"{in}", "= ANY (ARRAY",
			"{skip}", "FOR UPDATE SKIP LOCKED)",
			// ON CONFLICT would read the index, which above READ COMMITTED can fail the
			// handler's transaction. A plain duplicate aborts it, as a fence should.
			"{unless taken}", "",
			"{impatiently}", "set_config('lock_timeout', '100ms', true) <> ''",
		}
	}
	return []string{
		"{now}", "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
		"{bytes}", "BLOB",
		"{in}", "IN",
		"{skip}", "",
		"{unless taken}", "ON CONFLICT DO NOTHING",
		"{impatiently}", "true",
		"$", "?",
	}
}

// statements returns the SQL for table. Times are Unix milliseconds on the
// database's clock, so replicas need not agree on the time.
//
// An unfinished row has no response, so that column marks one that was taken over.
func (d Dialect) statements(table string) statements {
	fill := strings.NewReplacer(append(d.words(),
		"{table}", `"`+table+`"`,
		"{index}", table+"_expires",
		"{format}", strconv.Itoa(format),
		"{purge}", strconv.Itoa(purgeRows),
	)...).Replace
	var beforeCreate []string
	if d == PostgreSQL {
		// IF NOT EXISTS alone fails when two sessions race. The number spells "ucpsig".
		beforeCreate = []string{"SELECT pg_advisory_xact_lock(129069948823911)"}
	}
	const (
		// The subtraction keeps the planner from choosing the index on expires_at.
		holder = ` WHERE scoped_key = $1 AND token = $2 AND expires_at - {now} > 0`
		free   = `(held.expires_at <= {now} OR (held.format = {format} AND held.done = 0 AND held.fingerprint = $3
			AND (held.lapses_at <= {now} OR held.token = $2)))`

		// These are about the row of one attempt, which answer.go explains.
		attemptKey    = `CAST($1 AS TEXT) || '/' || CAST($2 AS TEXT)`
		insertAttempt = `INSERT INTO {table} (scoped_key, token, fingerprint, format, lapses_at, expires_at, done, response)
			SELECT ` + attemptKey + `, '', '', {format}, 0, {now} + CAST($3 AS BIGINT), `
	)
	return statements{
		beforeCreate: beforeCreate,
		create: []string{
			fill(`CREATE TABLE IF NOT EXISTS {table} (
    scoped_key  TEXT PRIMARY KEY,
    format      INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    token       TEXT NOT NULL,
    done        INTEGER NOT NULL,
    lapses_at   BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    response    {bytes}
)`),
			fill(`CREATE INDEX IF NOT EXISTS {index} ON {table} (expires_at)`),
		},
		probe: fill(`SELECT scoped_key, format, fingerprint, token, done, lapses_at, expires_at, response
			FROM {table} WHERE 1 = 0`),
		answer: fill(insertAttempt + `1, CAST($4 AS {bytes}) WHERE true {unless taken}`),
		fence:  fill(insertAttempt + `0, NULL WHERE {impatiently} ON CONFLICT DO NOTHING`),
		// $6 is the token that has been fenced, if any.
		claim: fill(`INSERT INTO {table} AS held (scoped_key, token, fingerprint, lapses_at, expires_at, format, done)
			VALUES ($1, $2, $3, {now} + $4, {now} + $5, {format}, 0)
			ON CONFLICT (scoped_key) DO UPDATE SET token = excluded.token, lapses_at = excluded.lapses_at,
				expires_at = excluded.expires_at, fingerprint = excluded.fingerprint, format = {format}, done = 0,
				response = CASE WHEN held.expires_at <= {now} THEN NULL
					WHEN held.token = $2 THEN held.response ELSE 'took over' END
			WHERE ` + free + ` AND (held.expires_at <= {now} OR held.token IN ($2, $6))`),
		read: fill(`SELECT format, fingerprint, token, done, response,
			(SELECT response FROM {table} WHERE scoped_key = held.scoped_key || '/' || held.token),
			` + free + `, expires_at <= {now}
			FROM {table} AS held WHERE scoped_key = $1`),
		renew: fill(`UPDATE {table} SET lapses_at = {now} + $3, expires_at = {now} + $4` + holder + ` AND done = 0`),
		complete: fill(`UPDATE {table} SET response = CASE WHEN done = 0 THEN $3 ELSE response END,
			expires_at = CASE WHEN done = 0 THEN {now} + $4 ELSE expires_at END,
			done = CASE WHEN done = 0 THEN $5 ELSE done END` + holder),
		release: fill(`DELETE FROM {table}` + holder + ` AND done = 0
			AND NOT EXISTS (SELECT 1 FROM {table} AS saved WHERE saved.scoped_key = ` + attemptKey + ` AND saved.done = 1)`),
		// ORDER BY keeps the planner on the index, however many rows it believes have expired.
		purge: fill(`DELETE FROM {table} WHERE scoped_key {in}
			(SELECT scoped_key FROM {table} WHERE expires_at <= {now} ORDER BY expires_at LIMIT {purge} {skip})`),

		// A batch inserts new keys and completes held ones, and returns the keys of
		// both. It is an upsert because that always goes by the primary key, whereas
		// a join that was planned on a small table goes on scanning it as it grows.
		// So a completion travels as a row that has expired already, with its true
		// expiry in lapses_at. If its key is gone, that row is left for the purge.
		batchStart: fill(`INSERT INTO {table} AS held
				(scoped_key, token, fingerprint, done, lapses_at, expires_at, response, format)
			SELECT column1, column2, column3, column4, {now} + column5,
				CASE WHEN column4 = 0 THEN {now} + column6 ELSE 0 END, column7, {format}
			FROM (VALUES `),
		batchRow: fill(`($%d, $%d, $%d, CAST($%d AS INTEGER), CAST($%d AS BIGINT), CAST($%d AS BIGINT), CAST($%d AS {bytes}))`),
		batchEnd: fill(`) AS batch WHERE true
			ON CONFLICT (scoped_key) DO UPDATE SET done = excluded.done, response = excluded.response, expires_at = excluded.lapses_at
			WHERE excluded.done > 0 AND held.done = 0 AND held.token = excluded.token AND held.expires_at > {now}
			RETURNING scoped_key, expires_at > 0`),
	}
}

const argsPerWrite = 7

// batch returns the statement that makes a number of writes.
func (s statements) batch(writes int) string {
	rows := make([]string, writes)
	for i := range rows {
		n := i * argsPerWrite
		rows[i] = fmt.Sprintf(s.batchRow, n+1, n+2, n+3, n+4, n+5, n+6, n+7)
	}
	return s.batchStart + strings.Join(rows, ", ") + s.batchEnd
}

func batchArgs(writes []*write) []any {
	args := make([]any, 0, argsPerWrite*len(writes))
	for _, w := range writes {
		lapses := w.Lease
		if w.done != unfinished {
			lapses = w.Retention
		}
		args = append(args, w.Key, w.Token, w.Fingerprint,
			w.done, lapses.Milliseconds(), w.Retention.Milliseconds(), w.response)
	}
	return args
}
