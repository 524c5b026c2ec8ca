package sqlstore

// A commit costs far more than a row, so the writes that arrive during one commit are
// gathered into the next, as a single statement. A batch handles only the two usual
// writes: the claim of a new key, and the completion of a held one. What must stay true:
//
//   - No caller hears of success before its write is committed.
//   - A write that a batch does not commit, for whatever reason, is made again by its caller
//     alone, so one write's trouble is no other's. That is safe even if the batch did land,
//     because a claim and a completion can both be repeated.
//   - A batch has each key once, and has its keys in order. All replicas then lock rows in
//     the same order, and cannot deadlock.

import (
	"context"
	"database/sql"
	"runtime"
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
	done      int // unfinished for a claim
	response  []byte
	ctx       context.Context // its caller's
	committed chan bool
}

// A batcher commits writes in batches. It has a goroutine only while there are writes.
type batcher struct {
	db  database
	sql statements

	mu      sync.Mutex
	queue   []*write
	running bool

	// Only run touches these.
	untilPurge int               // how many more claims may come before the next purge
	prepared   map[int]*sql.Stmt // by the number of writes; nil for PostgreSQL
}

// commit reports whether w took effect and was committed.
func (b *batcher) commit(ctx context.Context, w *write) bool {
	w.ctx = ctx
	w.committed = make(chan bool, 1)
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
	case <-ctx.Done():
		return false
	}
}

func (b *batcher) run() {
	runtime.Gosched() // a key and its turn are written at the same moment, by two goroutines
	pauses := newPauses()
	var batch []*write
	for {
		batch = b.nextBatch(batch)
		if len(batch) == 0 {
			return
		}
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
			w.committed <- committed[w.Key]
			if w.done == unfinished {
				b.untilPurge--
			}
		}
		batch = nil
	}
}

// nextBatch returns the writes to send next, starting with those of a batch that has to be
// tried again. If it returns none, run must end.
func (b *batcher) nextBatch(again []*write) []*write {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(again) > 0 {
		b.queue = append(again, b.queue...)
	}
	var batch []*write
	size := 0
	for len(b.queue) > 0 && len(batch) < batchRows && size < batchBytes {
		w := b.queue[0]
		b.queue[0] = nil // so that the queue does not keep its response alive
		b.queue = b.queue[1:]
		if w.ctx.Err() != nil {
			continue
		}
		i, isDuplicate := slices.BinarySearchFunc(batch, w, compareKeys)
		if isDuplicate {
			w.committed <- false
			continue
		}
		batch = slices.Insert(batch, i, w)
		size += len(w.response)
	}
	b.running = len(batch) > 0
	return batch
}

func compareKeys(a, b *write) int { return strings.Compare(a.Key, b.Key) }

// send returns the keys whose writes were committed.
func (b *batcher) send(batch []*write) (map[string]bool, error) {
	written := make(map[string]bool, len(batch))
	err := b.inTurn(func(ctx context.Context) error {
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
	if err != nil {
		return nil, err
	}
	return written, nil
}

// query keeps SQLite's statements, which take a quarter of a batch's time to parse, until
// the database is closed. For PostgreSQL that is left to the driver, since a pooler may forbid it.
func (b *batcher) query(ctx context.Context, batch []*write) (*sql.Rows, error) {
	n := len(batch)
	args := batchArgs(batch)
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
	err := b.inTurn(func(ctx context.Context) error {
		_, err := b.db.ExecContext(ctx, b.sql.purge)
		return err
	})
	if !contended(err) {
		b.untilPurge += purgeEvery
	}
}

// inTurn runs f in the batcher's turn, for batchTimeout at most.
func (b *batcher) inTurn(f func(context.Context) error) error {
	b.db.turn <- struct{}{}
	defer func() { <-b.db.turn }()
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	return f(ctx)
}
