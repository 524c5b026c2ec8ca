package webhook

import (
	"net/http"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// The transport is replaced, so nothing is dialled.
func TestGoogleGetsWhatItsGuideAsksFor(t *testing.T) {
	const google = "https://shoppingdataintegration.googleapis.com/v1/webhooks/partners/1/events/order"
	event := NewEvent([]byte(`{"id":"order_1"}`))
	event.Time = time.Date(2026, 3, 23, 21, 0, 0, 0, time.FixedZone("", 2*60*60))
	sender := Must(NewSender(SenderConfig{Signer: signaturetest.NewParty(t, "https://shop.example/.well-known/ucp").Signer}))
	for _, test := range []struct {
		url       string
		status    int
		timestamp string
		retry     bool
	}{
		{url: google, status: 403, timestamp: "2026-03-23T19:00:00Z", retry: false},
		{url: google, status: 429, timestamp: "2026-03-23T19:00:00Z", retry: true},
		{url: google, status: 503, timestamp: "2026-03-23T19:00:00Z", retry: true},
		{url: "https://agent.example/hooks", status: 403, timestamp: "1774292400", retry: true},
	} {
		sender.transport = RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			Equal(t, "timestamp", r.Header.Get("Webhook-Timestamp"), test.timestamp)
			Contains(t, r.Header.Get("Signature-Input"), `"webhook-timestamp"`)
			return &http.Response{StatusCode: test.status, Body: http.NoBody}, nil
		})
		failure := ErrorAs[*DeliveryError](t, sender.Attempt(t.Context(), test.url, event))
		Equal(t, "status", failure.Status, test.status)
		Equal(t, "retry", failure.Retry, test.retry)
	}
}
