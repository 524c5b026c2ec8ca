// Package sqlstore keeps idempotency keys in PostgreSQL, for a cluster, or in
// SQLite, for one durable node. It works through database/sql and imports no
// driver: open the database with yours and pass it to [New].
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/idempotency"
)

// Config configures a [Store]. DB and Dialect are required.
type Config struct {
	// DB should be a pool of its own if handlers can take up all of theirs, or
	// leases could not be renewed.
	DB      *sql.DB
	Dialect Dialect

	// Table is in lower case and unqualified. Default "ucpsig_idempotency".
	Table string
}

// A Store is an [idempotency.Store] in one table. It purges expired rows as it
// is used, and needs no closing.
type Store struct {
	db     *sql.DB
	sql    statements
	turn   chan struct{} // SQLite has one writer, and fails those who do not queue
	claims atomic.Uint64
}

// Each purge removes more rows than the claims since the last can have added.
const (
	purgeEvery = 64
	purgeBatch = 256
)

var tableName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

// New returns a Store, and creates its table if that is not there. Replicas may
// call it at the same time.
func New(ctx context.Context, cfg Config) (*Store, error) {
	table := cmp.Or(cfg.Table, "ucpsig_idempotency")
	switch {
	case cfg.DB == nil:
		return nil, errors.New("Config.DB is required; open one with sql.Open")
	case cfg.Dialect != PostgreSQL && cfg.Dialect != SQLite:
		return nil, errors.New("Config.Dialect must be sqlstore.PostgreSQL or sqlstore.SQLite")
	case !tableName.MatchString(table):
		return nil, errors.New("Config.Table must be up to 50 lower-case letters, digits and underscores")
	}
	s := &Store{db: cfg.DB, sql: cfg.Dialect.statements(table)}
	if cfg.Dialect == SQLite {
		s.turn = make(chan struct{}, 1)
	}
	// Looking first lets a role without CREATE use a table that was made for it.
	if _, err := s.exec(ctx, s.sql.probe); err != nil {
		if err := s.create(ctx); err != nil {
			return nil, fmt.Errorf("creating table %s: %w", table, err)
		}
		if _, err := s.exec(ctx, s.sql.probe); err != nil {
			return nil, fmt.Errorf("table %s cannot be used as an idempotency store: %w", table, err)
		}
	}
	return s, nil
}

func (s *Store) create(ctx context.Context) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	for _, statement := range s.sql.create {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

// Claim implements [idempotency.Store].
func (s *Store) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	if s.claims.Add(1)%purgeEvery == 1 {
		_, _ = s.exec(ctx, s.sql.purge) // the next one makes up for it, and the claim reports an outage
	}
	taken, err := s.exec(ctx, s.sql.insert, c.Key, c.Token, c.Lease.Milliseconds(), c.Retention.Milliseconds(), c.Fingerprint)
	if err != nil {
		return idempotency.Record{}, err
	}
	if taken > 0 {
		return idempotency.Record{State: idempotency.Claimed}, nil
	}
	if _, err := s.exec(ctx, s.sql.claim, c.Key, c.Token, c.Lease.Milliseconds(), c.Retention.Milliseconds(), c.Fingerprint); err != nil {
		return idempotency.Record{}, err
	}
	var (
		rowFormat, done    int
		fingerprint, token string
		response           []byte
	)
	err = s.inTurn(ctx, func() error {
		return s.db.QueryRowContext(ctx, s.sql.read, c.Key).Scan(&rowFormat, &fingerprint, &token, &done, &response)
	})
	switch {
	case errors.Is(err, sql.ErrNoRows): // released this instant, so the caller should ask again
		return idempotency.Record{State: idempotency.Running}, nil
	case err != nil:
		return idempotency.Record{}, err
	case rowFormat != format:
		return idempotency.Record{}, fmt.Errorf("the record has format %d, which a later release wrote", rowFormat)
	case fingerprint != c.Fingerprint:
		return idempotency.Record{State: idempotency.Conflict}, nil
	case done == 0 && token == c.Token:
		return idempotency.Record{State: idempotency.Claimed, TookOver: len(response) > 0}, nil
	case done == 0:
		return idempotency.Record{State: idempotency.Running}, nil
	}
	return idempotency.Record{State: idempotency.Done, Response: response}, nil
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, c idempotency.Claim) error {
	return held(s.exec(ctx, s.sql.renew, c.Key, c.Token, c.Lease.Milliseconds(), c.Retention.Milliseconds()))
}

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return held(s.exec(ctx, s.sql.complete, c.Key, c.Token, response, c.Retention.Milliseconds()))
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, c idempotency.Claim) error {
	return held(s.exec(ctx, s.sql.release, c.Key, c.Token))
}

// Purge deletes every expired row and returns how many. Call it only if rows
// must go on time even when there is no traffic.
func (s *Store) Purge(ctx context.Context) (int64, error) {
	var total int64
	for {
		n, err := s.exec(ctx, s.sql.purge)
		if total += n; err != nil || n < purgeBatch {
			return total, err
		}
	}
}

func held(rows int64, err error) error {
	if err == nil && rows == 0 {
		return idempotency.ErrLeaseLost
	}
	return err
}

func (s *Store) exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	err = s.inTurn(ctx, func() error {
		result, err := s.db.ExecContext(ctx, statement, args...)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return err
	})
	return rows, err
}

func (s *Store) inTurn(ctx context.Context, f func() error) error {
	if s.turn != nil {
		select {
		case s.turn <- struct{}{}:
			defer func() { <-s.turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return f()
}
