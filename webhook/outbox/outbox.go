// Package outbox delivers order events that survive a crash and arrive in order.
//
// Call [New] with the shop's own database, SQLite or PostgreSQL. Call
// [Outbox.Enqueue] in the transaction that changes an order, and keep [Outbox.Run]
// going in one process or more. An event is delivered at least once, and not before
// the earlier events of its order have been accepted or have failed for good.
//
// Each event is a job in River (https://riverqueue.com), which is licensed under
// MPL-2.0. No other package of this module imports River.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/webhook"
)

// Config configures an [Outbox]. DB and Sender are required.
type Config struct {
	// DB is the shop's own database: PostgreSQL, or SQLite 3.45 or later. It may also
	// be used by a River client of your own.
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
	db   *database
	jobs *river.Client[*sql.Tx] // only inserts; each Run makes a client that works
	wake chan struct{}          // tells Run not to wait for its next poll
}

// New returns an Outbox, and creates or migrates its tables and River's. Replicas
// may call it at the same time.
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
		return nil, fmt.Errorf("Config.DB did not answer as PostgreSQL or SQLite: %w", err)
	}
	if err := db.migrate(ctx); err != nil {
		return nil, fmt.Errorf("creating the outbox's tables: %w", err)
	}
	jobs, err := river.NewClient(db.driver, &river.Config{Logger: slog.New(warnings{cfg.Logger.Handler()})})
	if err != nil {
		return nil, err
	}
	return &Outbox{cfg, db, jobs, make(chan struct{}, 1)}, nil
}

// Enqueue stores e for delivery to url as part of tx, which must be a transaction on
// Config.DB. If tx is rolled back, nothing is sent. A nil tx stores the event at once.
//
// Events with the same Tenant, URL and order are delivered in the order of their
// Enqueue calls, whichever transaction commits first. The order is the one that
// e.Body names.
//
// An event that can never be delivered (see [webhook.Sender.Check]) is refused with
// a [*webhook.DeliveryError], and tx is then untouched. After any other error, roll
// tx back.
func (o *Outbox) Enqueue(ctx context.Context, tx *sql.Tx, url string, e webhook.Event) error {
	if err := o.cfg.Sender.Check(url, e); err != nil {
		return err
	}
	e.OrderID = webhook.NewEvent(e.Body).OrderID
	// JSON would alter invalid UTF-8, and PostgreSQL would abort tx over a NUL.
	if text := url + " " + e.Tenant + " " + e.OrderID; !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return &webhook.DeliveryError{Err: errors.New("the URL, the Tenant and the order's ID must be UTF-8 text without NUL bytes")}
	}
	insert := func(tx *sql.Tx) error { return o.insert(ctx, tx, delivery{format, url, e}) }
	if tx != nil {
		return insert(tx)
	}
	defer o.nudge()
	return o.db.inTx(ctx, insert)
}

// insert adds a pending job, which River leaves alone until Run releases it.
func (o *Outbox) insert(ctx context.Context, tx *sql.Tx, d delivery) error {
	queue, order := d.place()
	var err error
	if o.db.postgres { // before the job gets its ID; see announceSQL
		err = o.db.exec(ctx, tx, announceSQL, order%buckets)
	}
	if err == nil {
		var inserted *rivertype.JobInsertResult
		if inserted, err = o.jobs.InsertTx(ctx, tx, d, &river.InsertOpts{Queue: queue, Pending: true}); err == nil {
			err = o.db.exec(ctx, tx, lineUpSQL, inserted.Job.ID, queue, order, time.Now().UnixMilli())
		}
	}
	if err != nil {
		return fmt.Errorf("storing the event: %w", err)
	}
	return nil
}

func (o *Outbox) nudge() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}
