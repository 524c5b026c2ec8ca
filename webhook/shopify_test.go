package webhook_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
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
		Secrets: []string{"new-secret\r\n", "old-secret"}, Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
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
		{"too large", "1", paidUnderNew, strings.Repeat(" ", 4<<20+1), "413 body_too_large"},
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
	large := strings.Repeat(" ", 4<<20)
	mac := hmac.New(sha256.New, []byte("new-secret"))
	mac.Write([]byte(large))
	sum := base64.StdEncoding.EncodeToString(mac.Sum(nil))

	var h http.Handler
	var held int
	var refusal string
	receiver := Must(webhook.NewShopifyReceiver(webhook.ShopifyReceiverConfig{Secrets: []string{"new-secret"}}))
	h = receiver.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		held++
		if held > 16 { // which is all that anonymous senders may hold
			t.Fatal("the budget was passed")
		}
		if answer := fromShopify(h, "", sum, large); answer != "202 " {
			refusal = answer
			Equal(t, "a malformed header, before the body", fromShopify(h, "", "AAAA", large), "401 signature_invalid")
		}
	}))
	for range 2 { // each gives its share back
		held, refusal = 0, ""
		Equal(t, "the first", fromShopify(h, "", sum, large), "202 ")
		Equal(t, "one too many", refusal, "503 unavailable")
	}
}

func TestShopifyNeedsASecret(t *testing.T) {
	_, err := webhook.NewShopifyReceiver(webhook.ShopifyReceiverConfig{})
	ErrorContains(t, err, "at least one secret")
}
