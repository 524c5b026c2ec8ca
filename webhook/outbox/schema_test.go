package outbox_test

import (
	"testing"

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

	s := newShop(t, outbox.Config{DB: db}, nil)
	s.enqueue(nil, "", "a1", "a2")
	s.run()
	Equal(t, "accepted", s.await(2), "a1 a2")
}

func TestSchemaUpgradesTheTablesOfARelease(t *testing.T) {
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			db := releasedDatabase(t, release, Must(outbox.Schema(either("sqlite", "postgres"))))
			s := newShop(t, outbox.Config{DB: db}, nil)
			s.awaitBacklog(7, 1)
		})
	}
}
