package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A database runs one statement at a time, and holds a connection only for that
// statement. The pool may have no limit, and by default it closes all but two idle
// connections, so using more than this one and the batcher's means opening them
// again and again.
type database struct {
	*sql.DB
	turn chan struct{}

	// spare has further turns, for statements that have waited for spareAfter. It is
	// nil for SQLite, which has one writer.
	spare chan struct{}
}

const (
	spareTurns = 3
	spareAfter = 50 * time.Millisecond
)

// do runs f in its turn, and again for as long as other writers are in the way.
func (d database) do(ctx context.Context, f func() error) error {
	pauses := newPauses()
	for {
		err := d.inTurn(ctx, f)
		if state := sqlState(err); state == duplicatePreparedStatement || state == unknownPreparedStatement {
			return fmt.Errorf("%w; behind a pooler such as PgBouncer, turn off the driver's prepared statements "+
				"(for pgx, add default_query_exec_mode=exec to the URL)", err)
		}
		if !contended(err) {
			return err
		}
		if httpx.Sleep(ctx, pauses.NextBackOff()) != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func (d database) inTurn(ctx context.Context, f func() error) error {
	var spare chan struct{} // nil, and so never ready, until the wait has been long
	waited := time.After(spareAfter)
	for {
		select {
		case d.turn <- struct{}{}:
			defer func() { <-d.turn }()
			return f()
		case spare <- struct{}{}:
			defer func() { <-spare }()
			return f()
		case <-waited:
			spare = d.spare
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// exec returns how many rows statement changed.
func (d database) exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	err = d.do(ctx, func() error {
		result, err := d.ExecContext(ctx, statement, args...)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return err
	})
	return rows, err
}

func newPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     time.Millisecond,
		MaxInterval:         16 * time.Millisecond,
		Multiplier:          2,
		RandomizationFactor: 0.5,
	}
}

// contended reports whether a statement was rolled back because of another
// transaction: a serialization failure or a deadlock in PostgreSQL, or SQLITE_BUSY
// or SQLITE_LOCKED. SQLite's drivers share no error type, but all pass on its words.
func contended(err error) bool {
	if err == nil {
		return false
	}
	if state := sqlState(err); state == serializationFailure || state == deadlockDetected {
		return true
	}
	text := err.Error()
	return strings.Contains(text, "database is locked") || strings.Contains(text, "table is locked")
}

// PostgreSQL's error codes.
const (
	uniqueViolation            = "23505"
	unknownPreparedStatement   = "26000"
	serializationFailure       = "40001"
	deadlockDetected           = "40P01"
	duplicatePreparedStatement = "42P05"
	lockNotAvailable           = "55P03"
)

// sqlState returns PostgreSQL's code for err, as pgx and lib/pq report it, or "".
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
