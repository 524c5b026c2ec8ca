// Package sqlstore keeps idempotency keys in PostgreSQL, which replicas can share,
// or in SQLite, for one process whose keys must survive a restart. It works through
// database/sql and imports no driver: open the database with yours and pass it to [New].
// If your orders are in the same database, [Store.SaveAnswer] commits an order and its
// answer together.
package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/once"
)

// Config configures a [Store]. DB and Dialect are required.
type Config struct {
	// DB is the database. The Store changes none of its settings, and uses at most
	// five connections at a time, or one with SQLite. If your handlers can occupy
	// every connection of their pool for long, give the Store a pool of its own, so
	// that it can still renew the leases of running requests.
	DB *sql.DB

	// Dialect says which kind of database DB is.
	Dialect Dialect

	// Table is the name of the table, in lower case and without a schema. The
	// default is "ucpsig_idempotency".
	Table string
}

// A Store is an [idempotency.Store] that keeps one row for each key.
//
// Concurrent calls share a commit, and no call succeeds before its change is
// committed. A statement that loses to another transaction, or finds SQLite locked,
// is tried again until the call's context ends. The Store deletes expired rows as
// it is used, and does not need to be closed.
type Store struct {
	db      database
	sql     statements
	batches batcher
}

var tableName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

// table checks cfg's Dialect and Table, and returns the table's name.
func (cfg Config) table() (string, error) {
	table := cmp.Or(cfg.Table, "ucpsig_idempotency")
	if cfg.Dialect != PostgreSQL && cfg.Dialect != SQLite {
		return "", errors.New("Config.Dialect must be sqlstore.PostgreSQL or sqlstore.SQLite")
	}
	if !tableName.MatchString(table) {
		return "", errors.New("Config.Table must be up to 50 lower-case letters, digits and underscores")
	}
	return table, nil
}

// Schema returns the SQL that creates the Store's table, for a migration tool. It does
// not use cfg.DB. With that table in place, [New] needs no right to create or alter one.
func Schema(cfg Config) (string, error) {
	table, err := cfg.table()
	if err != nil {
		return "", err
	}
	return strings.Join(cfg.Dialect.statements(table).create, ";\n") + ";\n", nil
}

// New returns a Store, and creates its table if that is not there. Replicas may
// call it at the same time.
func New(ctx context.Context, cfg Config) (*Store, error) {
	if cfg.DB == nil {
		return nil, errors.New("Config.DB is required; open one with sql.Open")
	}
	table, err := cfg.table()
	if err != nil {
		return nil, err
	}
	db := database{DB: cfg.DB, turn: make(chan struct{}, 1)}
	statements := cfg.Dialect.statements(table)
	s := &Store{db: db, sql: statements, batches: batcher{db: db, sql: statements}}
	if cfg.Dialect == PostgreSQL { // which can run other statements beside a batch
		s.db.turn = make(chan struct{}, 1)
		s.db.spare = make(chan struct{}, spareTurns)
	} else {
		s.batches.prepared = map[int]*sql.Stmt{}
	}
	if err := s.ensureTable(ctx, table); err != nil {
		return nil, err
	}
	return s, nil
}

// ensureTable looks first, so that a role without CREATE can use a table that was made for it.
func (s *Store) ensureTable(ctx context.Context, table string) error {
	_, err := s.db.exec(ctx, s.sql.probe)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("looking for table %s: %w", table, err)
	}
	if err := s.db.do(ctx, func() error { return s.create(ctx) }); err != nil {
		return fmt.Errorf("creating table %s: %w", table, err)
	}
	if _, err := s.db.exec(ctx, s.sql.probe); err != nil {
		return fmt.Errorf("table %s cannot be used as an idempotency store: %w", table, err)
	}
	return nil
}

func (s *Store) create(ctx context.Context) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	for _, statement := range slices.Concat(s.sql.beforeCreate, s.sql.create) {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

// Claim implements [idempotency.Store].
func (s *Store) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	once.StoreCallFrom(ctx).Reached = s
	isNew := s.batches.commit(ctx, &write{Claim: c})
	if isNew {
		return idempotency.Record{State: idempotency.Claimed}, nil
	}
	found, err := s.read(ctx, c)
	if err != nil || !found.isFree {
		return found.Record, err
	}
	lapsed := found.lapsedToken
	if lapsed != "" {
		err := s.fence(ctx, c, lapsed)
		if sqlState(err) == lockNotAvailable {
			return idempotency.Record{State: idempotency.Running}, nil
		}
		if err != nil {
			return idempotency.Record{}, err
		}
		found, err = s.read(ctx, c) // that attempt may have saved its answer first
		if err != nil || !found.isFree {
			return found.Record, err
		}
	}
	_, err = s.db.exec(ctx, s.sql.claim,
		c.Key, c.Token, c.Fingerprint, c.Lease.Milliseconds(), c.Retention.Milliseconds(), lapsed)
	if err != nil {
		return idempotency.Record{}, err
	}
	found, err = s.read(ctx, c)
	return found.Record, err
}

// A reading is what a key holds, from the view of one claim.
type reading struct {
	// Record says Running for a key that is free but not yet the claim's own, which
	// tells the caller to ask again.
	idempotency.Record

	isFree      bool   // the claim may take the key
	lapsedToken string // of the attempt that it would take over from
}

func (s *Store) read(ctx context.Context, c idempotency.Claim) (reading, error) {
	var (
		rowFormat, done    int
		fingerprint, token string
		response, answer   []byte
		isFree, isExpired  bool
	)
	err := s.db.do(ctx, func() error {
		row := s.db.QueryRowContext(ctx, s.sql.read, c.Key, c.Token, c.Fingerprint)
		return row.Scan(&rowFormat, &fingerprint, &token, &done, &response, &answer, &isFree, &isExpired)
	})
	found := reading{Record: idempotency.Record{State: idempotency.Running}}
	switch {
	case errors.Is(err, sql.ErrNoRows):
		found.isFree = true
	case err != nil:
		return reading{}, err
	case isExpired:
		found.isFree = true
	case rowFormat != format:
		return reading{}, fmt.Errorf("the record has format %d, which a later release wrote", rowFormat)
	case fingerprint != c.Fingerprint:
		found.State = idempotency.Conflict
	case answer != nil && done != confirmed:
		found.Record = idempotency.Record{State: idempotency.Done, Response: answer}
	case done != unfinished:
		found.Record = idempotency.Record{State: idempotency.Done, Response: response}
	case token == c.Token:
		found.Record = idempotency.Record{State: idempotency.Claimed, TookOver: len(response) > 0}
		found.isFree = true
	case isFree:
		found.isFree = true
		found.lapsedToken = token
	}
	return found, nil
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, c idempotency.Claim) error {
	rows, err := s.db.exec(ctx, s.sql.renew, c.Key, c.Token, c.Lease.Milliseconds(), c.Retention.Milliseconds())
	return lostUnlessChanged(rows, err)
}

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	call := once.StoreCallFrom(ctx)
	if call.Tx != nil {
		return s.insertAnswer(ctx, call.Tx, c, response)
	}
	done := completed
	if call.Confirms {
		done = confirmed
	}
	// The batch gets a copy, because it may outlast this call.
	committed := s.batches.commit(ctx, &write{Claim: c, done: done, response: bytes.Clone(response)})
	if committed {
		return nil
	}
	return lostUnlessChanged(s.db.exec(ctx, s.sql.complete, c.Key, c.Token, response, c.Retention.Milliseconds(), done))
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, c idempotency.Claim) error {
	if once.StoreCallFrom(ctx).MayHaveSaved { // a commit that seemed to fail may land yet
		if err := s.fence(ctx, c, c.Token); err != nil {
			return err
		}
	}
	return lostUnlessChanged(s.db.exec(ctx, s.sql.release, c.Key, c.Token))
}

// Purge deletes every expired row and returns how many there were. The Store
// deletes rows a little faster than new keys arrive, so you need Purge only if rows
// must go on time when there is little traffic.
func (s *Store) Purge(ctx context.Context) (int64, error) {
	var total int64
	for {
		n, err := s.db.exec(ctx, s.sql.purge)
		total += n
		if err != nil || n < purgeRows {
			return total, err
		}
	}
}

// lostUnlessChanged takes the result of a statement that only a key's holder can change a row with.
func lostUnlessChanged(rows int64, err error) error {
	if err == nil && rows == 0 {
		return idempotency.ErrLeaseLost
	}
	return err
}
