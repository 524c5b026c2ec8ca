package sqlstore

// An answer that a handler saves is a row of its own, named by the key and the attempt's
// token. It is only ever inserted, so the handler's transaction never touches the row that
// lease renewals update, and cannot conflict with them at any isolation level.
//
// That name is also the fence. Whoever takes a key over, or frees it, first inserts an
// empty row under the last attempt's name. The primary key lets only one of the two inserts
// commit. So either the answer is there for every later claim, or it never will be.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/replay"
)

// An Execer is a transaction, such as a *sql.Tx. docs/running.md has an adapter for pgx.Tx.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// SaveAnswer records the JSON in body as the answer to the running request, as part of
// tx. ctx must be the handler's, and tx a transaction on the Store's database. If tx
// commits, every retry gets this answer, also after a crash and whatever the handler goes
// on to write. On REST it has this status. On MCP it is the tool's result, and a status of
// 400 or more marks it as an error. If tx rolls back, nothing is saved. The handler must
// still answer the first request itself.
//
// It returns [idempotency.ErrLeaseLost] if another attempt has taken the request over.
// After any error, roll tx back.
//
// On REST the answer has the headers that the handler has set by then. If the handler goes on to
// send this same answer, retries get all the headers that it was sent with.
//
// The request must be guarded with s, or with a Store that wraps s and passes its contexts
// on. Such a wrapper sees the answer in a call of Complete, and so can encrypt it.
func (s *Store) SaveAnswer(ctx context.Context, tx Execer, status int, body []byte) error {
	if tx == nil || tx == (*sql.Tx)(nil) {
		return errors.New("SaveAnswer needs a transaction")
	}
	run := replay.From(ctx)
	if run == nil {
		return errors.New("SaveAnswer was called outside a guarded request: " +
			"it needs the context of a running handler whose request has an idempotency key")
	}
	if !run.IsGuardedBy(s) { // another store would complete the key at once
		return errors.New("SaveAnswer was called on another store than the one that guards this request")
	}
	if err := run.SaveAnswer(tx, status, body); err != nil {
		return fmt.Errorf("saving the answer: %w", err)
	}
	return nil
}

func (s *Store) insertAnswer(ctx context.Context, tx Execer, c idempotency.Claim, response []byte) error {
	result, err := tx.ExecContext(ctx, s.sql.answer, c.Key, c.Token, c.Retention.Milliseconds(), response)
	if sqlState(err) == uniqueViolation {
		return idempotency.ErrLeaseLost
	}
	if err != nil {
		return err
	}
	return lostUnlessChanged(result.RowsAffected())
}

// fence keeps the attempt with this token from saving an answer, unless it has saved one.
// It fails with lockNotAvailable while that attempt's transaction is still open.
func (s *Store) fence(ctx context.Context, c idempotency.Claim, token string) error {
	_, err := s.db.exec(ctx, s.sql.fence, c.Key, token, c.Retention.Milliseconds())
	return err
}
