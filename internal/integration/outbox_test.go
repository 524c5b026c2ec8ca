package integration

import (
	"cmp"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func TestOutboxOnPostgres(t *testing.T) {
	// A default that is stricter than the outbox's own statements can work under.
	url := startPostgres(t).url + "&default_transaction_isolation=repeatable%20read"
	// The library's module has no PostgreSQL driver, so the tests are built in this one, with a file that imports it.
	driver, overlay := filepath.Join(t.TempDir(), "driver.go"), filepath.Join(t.TempDir(), "overlay.json")
	NoError(t, os.WriteFile(driver, []byte("package outbox_test\n\nimport _ \"github.com/jackc/pgx/v5/stdlib\"\n"), 0o600))
	NoError(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace":{%q:%q}}`, filepath.Join(Root(), "webhook", "outbox", "driver_test.go"), driver), 0o600))
	Run(t, Command("", []string{"UCPSIG_POSTGRES=" + url}, "go", "test", "-count=1", "-vet=off", "-overlay", overlay, "github.com/ucpsig/ucpsig/webhook/outbox"))
}

var outboxDatabases = []struct {
	name, driver string
	replicas     int
	create       func(testing.TB) string
}{
	{"SQLite", "sqlite", 1, func(t testing.TB) string { return filepath.Join(t.TempDir(), "shop.db") }},
	{"PostgreSQL", "pgx", 2, func(t testing.TB) string { return startPostgres(t).url }},
}

func loopbackSender(t testing.TB) *webhook.Sender {
	return Must(webhook.NewSender(webhook.SenderConfig{Signer: signaturetest.NewParty(t, shopURL).Signer, Network: profile.Network{AllowLoopback: true}}))
}

const outboxOrders, outboxEventsEach = 1000, 5

func TestOutboxSurvivesKilledSenders(t *testing.T) {
	if settings := os.Getenv("UCPSIG_SENDER"); settings != "" {
		beKilledSender(t, strings.SplitN(settings, " ", 3))
	}
	for _, database := range outboxDatabases {
		t.Run(database.name, func(t *testing.T) {
			const total, killEvery = outboxOrders * outboxEventsEach, 400
			var (
				mu                              sync.Mutex
				dice                            = rand.New(rand.NewPCG(9421, 9530))
				next                            [outboxOrders]int // the event that each order is waiting for
				lastTried                       [outboxOrders]time.Time
				accepted, repeats, refused, cut int
				longest                         time.Duration
			)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var order, n int
				Must(fmt.Sscanf(r.Header.Get("Webhook-Id"), "%d-%d", &order, &n))
				time.Sleep(20 * time.Millisecond) // so that a kill finds attempts under way
				mu.Lock()
				defer mu.Unlock()
				if n < next[order] {
					repeats++
					longest = max(longest, time.Since(cmp.Or(lastTried[order], time.Now())))
				}
				switch lastTried[order] = time.Now(); {
				case n > next[order]:
					t.Errorf("order %d got event %d before event %d", order, n, next[order])
				case dice.IntN(10) < 3:
					refused++
					w.WriteHeader(http.StatusServiceUnavailable)
				case n == next[order]:
					next[order]++
					accepted++
				}
			}))
			defer server.Close()
			source := database.create(t)
			db := openDB(t, database.driver, source)
			Must(db.Exec("CREATE TABLE changes (made INTEGER); INSERT INTO changes VALUES (0)"))
			start := func() (kill func()) {
				cmd := Command("", []string{"UCPSIG_SENDER=" + database.driver + " " + server.URL + " " + source}, os.Args[0], "-test.run=^TestOutboxSurvivesKilledSenders$", "-test.timeout=10m")
				cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
				return Start(t, cmd)
			}
			var kills []func()
			for range database.replicas {
				kills = append(kills, start())
			}
			for deadline, sofar := time.Now().Add(8*time.Minute), 0; sofar < total && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
				mu.Lock()
				sofar = accepted
				mu.Unlock()
				if sofar > (cut+1)*killEvery {
					victim := cut % database.replicas
					kills[victim]()
					kills[victim] = start()
					cut++
				}
			}
			mu.Lock()
			defer mu.Unlock()
			Equal(t, "events accepted", accepted, total)
			Equal(t, "the kills and refusals took effect", repeats > 0 && refused > 0, true)
			t.Logf("%d kills, %d refusals, %d attempts repeated after at most %v", cut, refused, repeats, longest.Round(time.Second))
		})
	}
}

// beKilledSender changes orders and delivers their events, until it is killed.
func beKilledSender(t *testing.T, settings []string) {
	db, url := Must(sql.Open(settings[0], settings[2])), settings[1]
	box := Must(outbox.New(t.Context(), outbox.Config{DB: db, Sender: loopbackSender(t)}))
	go func() {
		for {
			tx, made := Must(db.Begin()), 0
			Equal(t, "error", tx.QueryRow("UPDATE changes SET made = made + 1 RETURNING made - 1").Scan(&made), nil)
			if made >= outboxOrders*outboxEventsEach {
				_ = tx.Rollback()
				return
			}
			order, n := made/outboxEventsEach, made%outboxEventsEach
			Equal(t, "error", box.Enqueue(t.Context(), tx, url, webhook.NewEvent(fmt.Appendf(nil, `{"id":"%d","event_id":"%[1]d-%d"}`, order, n))), nil)
			Equal(t, "error", tx.Commit(), nil)
		}
	}()
	t.Fatal("Run ended: ", box.Run(t.Context()))
}
