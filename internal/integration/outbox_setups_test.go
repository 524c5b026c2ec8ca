package integration

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestOutboxEnqueuesInAPgxTransaction(t *testing.T) {
	ctx := t.Context()
	url := startPostgres(t).url
	o := newOutboxBench(t, "pgx", url)
	conn := Must(pgx.Connect(ctx, url))
	defer func() { _ = conn.Close(ctx) }()

	tx := Must(conn.Begin(ctx))
	NoError(t, o.EnqueueWith(ctx, pgxTx{Tx: tx}, o.url, benchEvent(1)))
	NoError(t, tx.Rollback(ctx))
	tx = Must(conn.Begin(ctx))
	NoError(t, o.EnqueueWith(ctx, pgxTx{Tx: tx}, o.url, benchEvent(1)))
	Equal(t, "events before the commit", Must(o.Backlog(ctx)).Events, 0)
	NoError(t, tx.Commit(ctx))
	Equal(t, "events after it", Must(o.Backlog(ctx)).Events, 1)
	o.run(t)
	o.awaitAll(t, 1)
}

func (o *outboxBench) awaitAll(t *testing.T, events int64) {
	t.Helper()
	Eventually(t, "no event waits", func() bool { return Must(o.Backlog(t.Context())) == outbox.Backlog{} })
	Equal(t, "accepted", o.accepted.Load(), events)
}

func TestOutboxSetUps(t *testing.T) {
	postgres := startPostgres(t)
	deliver := func(t *testing.T, url string) {
		o := newOutboxBench(t, "pgx", url)
		o.run(t)
		for i := range 30 {
			NoError(t, o.Enqueue(t.Context(), nil, o.url, benchEvent(i/10)))
		}
		o.awaitAll(t, 30)
	}
	admin := openDB(t, "pgx", postgres.url)
	Must(admin.Exec(Must(outbox.Schema("postgres"))))
	Must(admin.Exec(Must(sqlstore.Schema(sqlstore.Config{Dialect: sqlstore.PostgreSQL}))))
	Must(admin.Exec(`CREATE ROLE shop LOGIN;
		REVOKE CREATE ON SCHEMA public FROM PUBLIC;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO shop`))
	limited := strings.Replace(postgres.url, "test@", "shop@", 1)

	t.Run("a role that cannot create tables", func(t *testing.T) {
		_, err := openDB(t, "pgx", limited).Exec("CREATE TABLE mine ()")
		ErrorContains(t, err, "permission denied")
		keys := sqlstore.Config{DB: openDB(t, "pgx", limited), Dialect: sqlstore.PostgreSQL}
		storetest.Run(t, Must(sqlstore.New(t.Context(), keys)))
		deliver(t, limited)
	})
	t.Run("the same, beside a table of River's that it may not read", func(t *testing.T) {
		Must(admin.Exec("CREATE TABLE river_job ()"))
		deliver(t, limited)
		Must(admin.Exec("DROP TABLE river_job"))
	})
	t.Run("the same, with no right to the table of locks", func(t *testing.T) {
		Must(admin.Exec("REVOKE ALL ON ucpsig_outbox_locks FROM shop"))
		_, err := outbox.New(t.Context(), outbox.Config{DB: openDB(t, "pgx", limited), Sender: loopbackSender(t)})
		ErrorContains(t, err, "must be able to read and write the table ucpsig_outbox_locks")
	})
	t.Run("serializable", func(t *testing.T) {
		deliver(t, postgres.url+"&default_transaction_isolation=serializable")
	})
	t.Run("PgBouncer", func(t *testing.T) {
		deliver(t, behindPgBouncer(t, postgres)+"&default_query_exec_mode=exec")
	})
}
