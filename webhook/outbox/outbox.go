// Package outbox delivers order events that survive a crash and arrive in order.
//
// Call [New] with the shop's own database, SQLite or PostgreSQL. Call
// [Outbox.Enqueue] in the transaction that changes an order, and keep [Outbox.Run]
// going in one process or more. An event is delivered at least once, and not before
// the earlier events of its order have been accepted or have failed for good.
//
// Enqueue inserts the event in the outbox's own table, which holds its only copy. Run
// looks there for orders that are due, and gives River (https://riverqueue.com) a job
// for each that says "deliver this order". The replica that gets the job takes a lease
// on the order and sends its events one after another, deleting each before it sends
// the next. If a job or a replica is lost, the order falls due again and gets a new job.
//
// River is licensed under MPL-2.0. No other library package of this module imports it.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/riverqueue/river"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/webhook"
)

// Config configures an [Outbox]. DB and Sender are required.
type Config struct {
	// DB is the shop's own database: PostgreSQL, or SQLite 3.45 or later. It may also
	// be used by a River client of your own. One Run uses at most seven of its
	// connections at a time, and holds none while it waits for a receiver.
	//
	// With no busy timeout, SQLite fails a statement whenever another connection is
	// writing. If DB has none, New therefore limits it to one open connection and gives
	// that a busy timeout. While you hold a transaction or unclosed rows, any other
	// use of DB then waits for them.
	DB *sql.DB

	// Sender makes the attempts, and reports each to its Observe and Logger.
	Sender *webhook.Sender

	// RetryFor is how long an event is retried, counted from its first attempt. The
	// default is 3 days.
	RetryFor time.Duration

	// Workers is how many attempts one Run makes at a time to one receiver, which is
	// a webhook URL without its query. The default is 32, and the most is 1,000.
	Workers int

	// Logger is told of events that failed for good, and of trouble with the
	// database. By default nothing is logged.
	Logger *slog.Logger
}

// An Outbox keeps events in a database until they are delivered. It is safe for
// concurrent use, and needs no closing.
type Outbox struct {
	cfg  Config
	shop string
	db   *database
	jobs *river.Client[*sql.Tx] // lists and deletes jobs; each Run makes a client that works them
	wake signal                 // tells Run not to wait for its next poll
}

// New returns an Outbox. It creates or migrates its tables and River's, unless they are
// in place (see [Schema]), and takes over the events that an earlier release stored.
// Replicas may call it at the same time.
func New(ctx context.Context, cfg Config) (*Outbox, error) {
	switch {
	case cfg.DB == nil:
		return nil, errors.New("Config.DB is required; open SQLite or PostgreSQL with sql.Open")
	case cfg.Sender == nil:
		return nil, errors.New("Config.Sender is required; use Merchant.Sender or webhook.NewSender")
	case cfg.Workers > 1000:
		return nil, errors.New("Config.Workers must be at most 1000")
	}
	err := errors.Join(
		config.Default("Config.RetryFor", &cfg.RetryFor, 72*time.Hour),
		config.Default("Config.Workers", &cfg.Workers, 32),
	)
	if err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))

	db, err := open(ctx, cfg.DB)
	if err != nil {
		return nil, err
	}
	jobs, err := river.NewClient(db.driver, &river.Config{Logger: riverLogger(cfg.Logger)})
	if err != nil {
		return nil, err
	}
	o := &Outbox{cfg: cfg, shop: cmp.Or(cfg.Sender.Profile(), "*"), db: db, jobs: jobs, wake: make(signal, 1)}
	if err := o.migrate(ctx); err != nil {
		return nil, fmt.Errorf("creating the outbox's tables: %w", err)
	}
	if err := o.adopt(ctx); err != nil {
		return nil, fmt.Errorf("taking over the events of an earlier release: %w", err)
	}
	return o, nil
}
