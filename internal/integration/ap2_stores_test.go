package integration

import (
	"database/sql"
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func TestEachStoreRemembersSignedCheckouts(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sql.DB, dialect sqlstore.Dialect) { remembersSigned(t, sqlStore(db, dialect)) })
	t.Run("Redis", func(t *testing.T) { remembersSigned(t, redisStore(redisClient(startRedis(t).url))) })
}

func remembersSigned(t *testing.T, store idempotency.Store) {
	const checkout = `{"id":"chk_1","totals":[]}`
	plain, underAP2 := newBuyer(t, agentURL, Checkout), newBuyer(t, rivalURL, Checkout, Mandates)
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, checkout) })
	// Each request goes to a replica of its own, and all run at once.
	together := func(from *signaturetest.Party, path, want string) {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				cfg := shopConfig(store, plain, underAP2)
				offerAP2(&cfg)
				w := from.Do(Must(ucpsig.NewMerchant(cfg)).REST(api), "POST", shopOrigin+"/ucp"+path, "{}")
				Contains(t, w.Body.String(), want)
			})
		}
		all.Wait()
	}
	together(plain, "/checkout-sessions/chk_1/complete", checkout)
	together(underAP2, "/checkout-sessions", `"ap2":{"merchant_authorization"`)
	together(plain, "/checkout-sessions/chk_1/complete", "mandate_required")
}
