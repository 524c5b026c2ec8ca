// Package outbox delivers order events that survive a crash and arrive in order.
//
// Call [New] with the shop's own database, SQLite or PostgreSQL. Call
// [Outbox.Enqueue] in the transaction that changes an order, and keep [Outbox.Run]
// going in one process or more. An event is delivered at least once, and not before
// the earlier events of its order have been accepted or have failed for good.
//
// Each event is one row, which is either ready or put off until a due time. Run looks for
// orders whose first event is ready, and takes a lease on their events by putting them off
// for 20 seconds in its own name. It sends them one after another, deleting each before it
// sends the next. A refused event is put off until its retry, and the later events of its
// order for as long. If a process dies, its leases run out and the events are ready again.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/webhook"
)

// Config configures an [Outbox]. DB and Sender are required.
type Config struct {
	// DB is the shop's own database: PostgreSQL, or SQLite 3.45 or later. One Run uses
	// one of its connections at a time, and holds none while it waits for a receiver.
	//
	// With no busy timeout, SQLite fails a statement whenever another connection is
	// writing. If DB has none, New therefore limits it to one open connection and gives
	// that a busy timeout. While you hold a transaction or unclosed rows, any other
	// use of DB then waits for them.
	DB *sql.DB

	// Sender makes the attempts, and reports each to its Observe and Logger.
	//
	// Shops may share a database. An Outbox sends, counts and lists only the events that
	// were enqueued with the same [webhook.Sender.Profile], and those of an earlier release,
	// which name no shop. All Senders with SignerFor count as replicas of one host.
	Sender *webhook.Sender

	// RetryFor is how long an event is retried, counted from when it was enqueued. An event
	// whose turn comes later than that still gets one attempt. The default is 3 days.
	RetryFor time.Duration

	// Logger is told of events that Enqueue refused or that failed for good, and of
	// trouble with the database. By default nothing is logged.
	Logger *slog.Logger
}

// An Outbox keeps events in a database until they are delivered. It is safe for
// concurrent use, and needs no closing.
type Outbox struct {
	cfg  Config
	shop string // as the column of that name has it
	db   *database
	wake signal // tells Run not to wait for its next poll
}

// shopOfTenant is the shop of an event whose Tenant decides who signs it.
const shopOfTenant = "*"

// New returns an Outbox. It creates or upgrades its tables, unless they are in place (see
// [Schema]), and takes over the events that an earlier release stored. Replicas may call it
// at the same time.
func New(ctx context.Context, cfg Config) (*Outbox, error) {
	switch {
	case cfg.DB == nil:
		return nil, errors.New("Config.DB is required; open SQLite or PostgreSQL with sql.Open")
	case cfg.Sender == nil:
		return nil, errors.New("Config.Sender is required; use Merchant.Sender or webhook.NewSender")
	}
	if err := config.Default("Config.RetryFor", &cfg.RetryFor, 72*time.Hour); err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))

	o := &Outbox{cfg: cfg, shop: cmp.Or(cfg.Sender.Profile(), shopOfTenant), wake: make(signal, 1)}
	if err := outlastBusy(ctx, o.setUp); err != nil {
		return nil, err
	}
	return o, nil
}

// setUp is safe to repeat after a failure.
func (o *Outbox) setUp(ctx context.Context) error {
	db, err := open(ctx, o.cfg.DB)
	if err != nil {
		return err
	}
	o.db = db
	if err := db.createTables(ctx); err != nil {
		return fmt.Errorf("creating or upgrading the outbox's tables: %w", err)
	}
	if err := db.checkOrderLock(ctx); err != nil {
		return err
	}
	if err := db.upgrade(ctx); err != nil {
		return fmt.Errorf("taking over the events of an earlier release: %w", err)
	}
	return nil
}
