package webhook_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// From: printf %s "$body" | openssl dgst -sha256 -hmac "$secret" -binary | base64
const (
	paid            = `{"id":"1001","status":"paid"}`
	paidUnderOld    = "0RXXY3TzOe7+vJFy1Yv1QG5/gPIZcxinBIndESG/6oA="
	paidUnderNew    = "WlVQk4Flpzvw8DQYFC2AC7Gi+3B6CdssggB7fBlW5sk="
	shipped         = `{"id":"1001","status":"shipped"}`
	shippedUnderNew = "Pol3HmEkRzjtKLGZwgbnAmwb6Q5b9BvC/v2DL7w7U1A="
)

func fromShopify(h http.Handler, id, sum, body string) string {
	r, w := httptest.NewRequest("POST", "/shopify", strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("X-Shopify-Hmac-Sha256", sum)
	r.Header.Set("X-Shopify-Webhook-Id", id)
	h.ServeHTTP(w, r)
	return Answer(w.Code, w.Body.String())
}

func TestShopify(t *testing.T) {
	cfg := webhook.ShopifyReceiverConfig{
		Secrets: []string{"new-secret\r\n", "old-secret"}, MaxBodyBytes: 100, Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
	}
	failed := false
	record := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Shopify-Webhook-Id") == "fails once" && !failed {
			failed = true
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		e, _ := webhook.EventFrom(r.Context())
		Equal(t, "the event's body", string(e.Body), Text(r.Body))
		Equal(t, "what is not signed", e.ID == "" && e.Time.IsZero(), true)
		_, _ = fmt.Fprint(w, "recorded ", e.OrderID)
	})
	for _, test := range []struct{ what, id, sum, body, want string }{
		{"unsigned", "1", "", paid, "401 signature_missing"},
		{"another body", "1", paidUnderNew, shipped, "401 signature_invalid"},
		{"unpadded", "1", strings.TrimRight(paidUnderNew, "="), paid, "401 signature_invalid"},
		{"too large", "1", paidUnderNew, strings.Repeat(" ", 101), "413 body_too_large"},
		{"first", "1", paidUnderOld, paid, "200 recorded 1001"},
		{"again, after the rotation", "1", paidUnderNew, paid, "202 "},
		{"again, unsigned", "1", "", paid, "401 signature_missing"},
		{"replayed under the next event's ID", "2", paidUnderNew, paid, "200 recorded 1001"},
		{"the next event", "2", shippedUnderNew, shipped, "200 recorded 1001"},
		{"no ID", "", paidUnderNew, paid, "200 recorded 1001"},
		{"no ID again", "", paidUnderNew, paid, "200 recorded 1001"},
		{"not recorded", "fails once", paidUnderNew, paid, "500 "},
		{"retried", "fails once", paidUnderNew, paid, "200 recorded 1001"},
	} {
		replica := Must(webhook.NewShopifyReceiver(cfg))
		Equal(t, test.what, fromShopify(replica.Middleware(record), test.id, test.sum, test.body), test.want)
		Equal(t, "printing shows a secret", strings.Contains(fmt.Sprintf("%+v %#v", replica, *replica), "-secret"), false)
	}
}

func TestShopifyKeepsToItsBudget(t *testing.T) {
	receiver := Must(webhook.NewShopifyReceiver(webhook.ShopifyReceiverConfig{Secrets: []string{"new-secret"}, Budget: signature.NewBudget(1000)}))
	h := receiver.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	Contains(t, fromShopify(h, "", paidUnderNew, strings.Repeat(" ", 1001)), "503")
	for range 100 { // each gives its share back
		Equal(t, "answer", fromShopify(h, "", paidUnderNew, paid), "202 ")
	}
	Equal(t, "a malformed header, before the body", fromShopify(h, "", "AAAA", strings.Repeat(" ", 1001)), "401 signature_invalid")
}

func TestBadShopifyConfig(t *testing.T) {
	for want, cfg := range map[string]webhook.ShopifyReceiverConfig{
		"at least one secret":      {},
		"MaxBodyBytes is negative": {Secrets: []string{"a"}, MaxBodyBytes: -1},
		"at least a minute":        {Secrets: []string{"a"}, Retention: time.Second},
	} {
		_, err := webhook.NewShopifyReceiver(cfg)
		ErrorContains(t, err, want)
	}
}
