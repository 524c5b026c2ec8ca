package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
)

const (
	batchRows  = 64
	batchBytes = 1 << 20

	// A batch that takes longer is given up, since one locked row or one dead
	// connection would otherwise hold up every request.
	batchTimeout = time.Second

	// Each purge removes more rows than the claims since the last can have added. A
	// claim adds its own row, and perhaps one for a saved answer or a fence.
	purgeEvery = 64
	purgeRows  = 192
)

// A write is the claim of a new key, or the completion of a held one.
type write struct {
	idempotency.Claim
	complete  bool
	response  []byte
	abandoned <-chan struct{}
	committed chan bool
}

// A batcher gathers the writes that arrive during one commit into the next. It has
// a goroutine only while there are writes.
//
// It handles only the usual case. A write that it does not commit, whatever the
// reason, is made by its caller alone, so one write's trouble is no other's. That is
// safe even if the batch did land, because a claim and a completion can be repeated.
type batcher struct {
	db  database
	sql statements

	mu      sync.Mutex
	queue   []*write
	running bool

	// Only run touches these.
	untilPurge int               // claims
	prepared   map[int]*sql.Stmt // by the number of writes; nil for PostgreSQL
}

// commit reports whether w took effect and was committed.
func (b *batcher) commit(ctx context.Context, w *write) bool {
	w.abandoned, w.committed = ctx.Done(), make(chan bool, 1)
	b.mu.Lock()
	b.queue = append(b.queue, w)
	if !b.running {
		b.running = true
		go b.run()
	}
	b.mu.Unlock()
	select {
	case committed := <-w.committed:
		return committed
	case <-w.abandoned:
		return false
	}
}

func (b *batcher) run() {
	pauses := newPauses()
	for batch := b.fill(nil); len(batch) > 0; batch = b.fill(batch) {
		if b.untilPurge <= 0 {
			b.purge()
		}
		committed, err := b.send(batch)
		if contended(err) {
			time.Sleep(pauses.NextBackOff())
			continue
		}
		pauses.Reset()
		for _, w := range batch {
			w.committed <- err == nil && committed[w.Key]
			if !w.complete {
				b.untilPurge--
			}
		}
		batch = nil
	}
}

// fill adds waiting writes to batch. If it returns none, run must end.
func (b *batcher) fill(batch []*write) []*write {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting, size := b.queue, 0
	if len(batch) > 0 {
		waiting, batch = append(batch, waiting...), nil
	}
	for ; len(waiting) > 0 && len(batch) < batchRows && size < batchBytes; waiting = waiting[1:] {
		w := waiting[0]
		waiting[0] = nil // so that the queue does not keep its response alive
		select {
		case <-w.abandoned:
			continue
		default:
		}
		// All replicas lock rows in the order of their keys, so they cannot deadlock.
		i, twice := slices.BinarySearchFunc(batch, w.Key, func(w *write, key string) int { return strings.Compare(w.Key, key) })
		if twice {
			w.committed <- false
			continue
		}
		batch, size = slices.Insert(batch, i, w), size+len(w.response)
	}
	b.queue, b.running = waiting, len(batch) > 0
	return batch
}

// send returns the keys that were written, which count only if there is no error.
func (b *batcher) send(batch []*write) (map[string]bool, error) {
	written := make(map[string]bool, len(batch))
	return written, b.briefly(func(ctx context.Context) error {
		rows, err := b.query(ctx, batch)
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			var (
				key  string
				live bool
			)
			if err := rows.Scan(&key, &live); err != nil {
				return err
			}
			written[key] = live
		}
		return rows.Err() // the commit comes after the last row
	})
}

// query keeps SQLite's statements, which take a quarter of a batch's time to parse, until
// the database is closed. For PostgreSQL that is left to the driver, since a pooler may forbid it.
func (b *batcher) query(ctx context.Context, batch []*write) (*sql.Rows, error) {
	n, args := len(batch), batchArgs(batch)
	if b.prepared == nil {
		return b.db.QueryContext(ctx, b.sql.batch(n), args...)
	}
	if b.prepared[n] == nil {
		statement, err := b.db.PrepareContext(ctx, b.sql.batch(n))
		if err != nil {
			return nil, err
		}
		b.prepared[n] = statement
	}
	return b.prepared[n].QueryContext(ctx, args...)
}

// purge is tried again before the next batch if it fails because of another writer.
func (b *batcher) purge() {
	if !contended(b.briefly(func(ctx context.Context) error {
		_, err := b.db.ExecContext(ctx, b.sql.purge)
		return err
	})) {
		b.untilPurge += purgeEvery
	}
}

func (b *batcher) briefly(f func(context.Context) error) error {
	b.db.turn <- struct{}{}
	defer func() { <-b.db.turn }()
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	return f(ctx)
}
