package integration

import (
	"context"
	"database/sql"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

func TestEachStoreRemembersSignedCheckouts(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sql.DB, dialect sqlstore.Dialect) { remembersSigned(t, sqlStore(db, dialect)) })
	t.Run("Redis", func(t *testing.T) { remembersSigned(t, redisStore(redisClient(startRedis(t).url))) })
}

func remembersSigned(t *testing.T, store idempotency.Store) {
	const checkout = `{"id":"chk_1","totals":[]}`
	key := Must(jwk.Generate(jwk.ES256))
	// Each request goes to a replica of its own, and all run at once.
	together := func(path, want string, capabilities map[string]string) {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				m := Must(ap2.NewMerchant(ap2.MerchantConfig{
					ProfileURL: shopURL, Store: store,
					Key:      func() *jwk.PrivateKey { return key },
					Profile:  func() *profile.Document { return publishedAlone(key) },
					Checkout: func(context.Context, string) ([]byte, error) { return []byte(checkout), nil },
					Negotiated: func(*http.Request) (string, *profile.Document, profile.Agreement) {
						return agentURL, nil, profile.Agreement{Capabilities: capabilities}
					},
				}))
				api, w := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, checkout) }), httptest.NewRecorder()
				m.SignCheckouts(ap2.REST, m.CheckMandates(ap2.REST, api)).ServeHTTP(w, httptest.NewRequest("POST", path, nil))
				Contains(t, w.Body.String(), want)
			})
		}
		all.Wait()
	}
	together("/checkout-sessions/chk_1/complete", checkout, nil)
	together("/checkout-sessions", `"ap2":{"merchant_authorization"`, map[string]string{"dev.ucp.shopping.ap2_mandate": "2026-04-08"})
	together("/checkout-sessions/chk_1/complete", "mandate_required", nil)
}
