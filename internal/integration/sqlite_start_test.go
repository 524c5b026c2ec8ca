package integration

import (
	"database/sql"
	"errors"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// Each goroutine stands for a process that starts as the merchant guide's does.
func TestShopsStartTogetherOnOneSQLiteFile(t *testing.T) {
	const guides = "?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"
	sender := loopbackSender(t)
	for name, settings := range map[string]string{"no settings": "?", "the guide's settings": guides} {
		t.Run(name, func(t *testing.T) {
			for range 50 {
				source := filepath.Join(t.TempDir(), "shop.db") + settings + "&_pragma=synchronous(off)"
				var processes sync.WaitGroup
				for range 4 {
					processes.Go(func() {
						db := Must(sql.Open("sqlite", source))
						_, storeErr := sqlstore.New(t.Context(), sqlstore.Config{DB: db, Dialect: sqlstore.SQLite})
						_, outboxErr := outbox.New(t.Context(), outbox.Config{DB: db, Sender: sender})
						Equal(t, "error", errors.Join(storeErr, outboxErr, db.Close()), nil)
					})
				}
				processes.Wait()
			}
		})
	}
}
