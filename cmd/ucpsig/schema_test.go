package main

import (
	"database/sql"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestSchemaLeavesTheConstructorsNothingToCreate(t *testing.T) {
	ctx := t.Context()
	db := Must(sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")))
	t.Cleanup(func() { NoError(t, db.Close()) })
	migration := Must(db.BeginTx(ctx, nil))
	Must(migration.ExecContext(ctx, tool(t, "", "schema", "sqlite").ok(t)))
	NoError(t, migration.Commit())

	// SQLite counts every change to a table or an index.
	schemaVersion := func() (version int) {
		NoError(t, db.QueryRowContext(ctx, "PRAGMA schema_version").Scan(&version))
		return version
	}
	migrated := schemaVersion()
	shop := signaturetest.NewParty(t, shopURL)
	sender := Must(webhook.NewSender(webhook.SenderConfig{Signer: shop.Signer}))
	store := Must(sqlstore.New(ctx, sqlstore.Config{DB: db, Dialect: sqlstore.SQLite}))
	events := Must(outbox.New(ctx, outbox.Config{DB: db, Sender: sender}))
	Equal(t, "the schema's version after the constructors", schemaVersion(), migrated)

	claim := idempotency.Claim{Key: "k", Fingerprint: "f", Token: "t", Lease: time.Minute, Retention: time.Hour}
	Equal(t, "the first claim", Must(store.Claim(ctx, claim)).State, idempotency.Claimed)
	NoError(t, store.Complete(ctx, claim, []byte("answer")))
	Equal(t, "the stored response", string(Must(store.Claim(ctx, claim)).Response), "answer")

	order := Must(db.BeginTx(ctx, nil))
	NoError(t, events.Enqueue(ctx, order, "https://agent.example/orders", webhook.NewEvent([]byte(`{"id":"o1"}`))))
	NoError(t, order.Commit())
	Equal(t, "queued events", Must(events.Backlog(ctx)).Events, 1)
}

func TestSchemaIsOneBlockForGoose(t *testing.T) {
	for name, dialect := range map[string]sqlstore.Dialect{"postgres": sqlstore.PostgreSQL, "sqlite": sqlstore.SQLite} {
		_, block, _ := strings.Cut(tool(t, "", "schema", name).ok(t), "\n-- +goose Up\n-- +goose StatementBegin\n")
		block, isClosed := strings.CutSuffix(block, "\n-- +goose StatementEnd\n")
		Equal(t, name+": the block is closed", isClosed, true)
		Contains(t, block, Must(sqlstore.Schema(sqlstore.Config{Dialect: dialect})))
		Contains(t, block, Must(outbox.Schema(name)))
	}
}

func TestSchemaNamesTheDatabasesThatItKnows(t *testing.T) {
	r := tool(t, "", "schema", "mysql")
	r.fails(t, 2, `must be postgres or sqlite, and not "mysql"`)
	Equal(t, "the output", r.stdout, "")
}
