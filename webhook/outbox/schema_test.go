package outbox_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/riverqueue/river/rivermigrate"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestSchemaRefusesOtherDialects(t *testing.T) {
	_, err := outbox.Schema("mysql")
	ErrorContains(t, err, `"postgres" or "sqlite", not "mysql"`)
}

func TestSchemaAppliesInOneTransaction(t *testing.T) {
	db := newDatabase(t)()
	tx := Must(db.Begin())
	Must(tx.Exec(Must(outbox.Schema(either("sqlite", "postgres")))))
	NoError(t, tx.Commit())
	migrator := Must(rivermigrate.New(riverDriver(db), nil))
	Equal(t, "River finds its tables up to date", Must(migrator.Validate(t.Context(), nil)).OK, true)

	s := newShop(t, outbox.Config{DB: db}, nil)
	s.enqueue(nil, "", "a1", "a2")
	s.run()
	Equal(t, "accepted", s.await(2), "a1 a2")
}

// migrateLikeGoose runs River's migrations up to a version, and records none of them.
func migrateLikeGoose(db *sql.DB, version int) {
	for _, step := range Must(rivermigrate.New(riverDriver(db), nil)).AllVersions() {
		if step.Version <= version {
			Must(db.Exec(strings.ReplaceAll(step.SQLUp, "/* TEMPLATE: schema */", "")))
		}
	}
}

func TestRiversTablesFromAnotherToolAreUsed(t *testing.T) {
	for name, after := range map[string]string{
		"no versions are recorded":      "SELECT 1",
		"there is no table of versions": "DROP TABLE river_migration",
		"a failed New recorded one":     "INSERT INTO river_migration (line, version) VALUES ('main', 1)",
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)()
			migrateLikeGoose(db, 100)
			Must(db.Exec(after))
			s := newShop(t, outbox.Config{DB: db}, nil)
			s.enqueue(nil, "", "a1", "a2")
			s.run()
			Equal(t, "accepted", s.await(2), "a1 a2")
		})
	}
}

func TestOutdatedTablesFromAnotherToolAreRefused(t *testing.T) {
	db := newDatabase(t)()
	migrateLikeGoose(db, 4)
	cfg := newShop(t, outbox.Config{DB: Must(sql.Open("sqlite", ":memory:"))}, nil).cfg
	cfg.DB = db
	_, err := outbox.New(t.Context(), cfg)
	ErrorContains(t, err, "bring them up to date with the tool that made them")
}

func TestRiversOwnOlderTablesAreMigrated(t *testing.T) {
	db := newDatabase(t)()
	migrator := Must(rivermigrate.New(riverDriver(db), nil))
	Must(migrator.Migrate(t.Context(), rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{TargetVersion: 4}))
	newShop(t, outbox.Config{DB: db}, nil)
	Equal(t, "up to date", Must(migrator.Validate(t.Context(), nil)).OK, true)
}
