package webhook_test

import (
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

func TestTimestampForms(t *testing.T) {
	want := time.Date(2026, 3, 23, 19, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Time{
		"1774292400":                want,
		"2026-03-23T19:00:00Z":      want,
		"2026-03-23t19:00:00z":      want,
		"2026-03-23T21:00:00+02:00": want,
		"2026-03-23T19:00:00.25Z":   want.Add(250 * time.Millisecond),
		"2026-03-23T19:00:00":       {},
		"1774292400000":             {},
	} {
		var log strings.Builder
		shop, lenient := newPair(t, webhook.ReceiverConfig{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		headers := []string{"Webhook-Id", "e1", "Webhook-Timestamp", text}
		Equal(t, text, lenient.answer(shop.NewRequest("POST", hookURL, order, headers...)), "202")
		Equal(t, text, lenient.events[0].Time, want)
		Equal(t, text+" is logged", strings.Contains(log.String(), "Unix seconds or RFC 3339"), want.IsZero())

		shop, strict := newPair(t, webhook.ReceiverConfig{RequireEventHeaders: true})
		refused := strict.answer(shop.NewRequest("POST", hookURL, order, headers...)) == "400 invalid_request"
		Equal(t, text+" is refused", refused, want.IsZero())
	}
}

func TestLaterReleasesMustCoverTheEventHeaders(t *testing.T) {
	const id, at = "Webhook-Id", "Webhook-Timestamp"
	for version, want := range map[string]string{
		"2026-04-08": "202",
		"2026-08-25": "202",
		"2026-10-16": "401 signature_invalid",
		"2027-01-05": "401 signature_invalid",
		"draft":      "401 signature_invalid",
	} {
		shop := signaturetest.NewParty(t, shopURL)
		shop.SetDocument(`{"ucp":{"version":"` + version + `"}}`)
		p := newPlatform(webhook.ReceiverConfig{Verifier: verifierFor(signature.VerifierConfig{}, shop)})
		Equal(t, version+" covers both", p.answer(shop.NewRequest("POST", hookURL, order, id, "e", at, "1")), "202")
		Equal(t, version+" sends neither", p.answer(shop.NewRequest("POST", hookURL, order)), want)
		for signed, added := range map[string]string{id: at, at: id} {
			r := shop.NewRequest("POST", hookURL, order, signed, "2")
			r.Header.Set(added, "2")
			Equal(t, version+" leaves out "+added, p.answer(r), want)
		}
	}
}

func TestJanuarysSignatureIsNamed(t *testing.T) {
	_, p := newPair(t, webhook.ReceiverConfig{})
	r := httptest.NewRequest("POST", hookURL, strings.NewReader(order))
	r.Header.Set("Request-Signature", "eyJhbGciOiJFUzI1NiJ9..AAAA")
	w := p.take(r)
	Equal(t, "status", w.Code, 401)
	Contains(t, w.Body.String(), "Request-Signature")
	Equal(t, "it is called unsigned", strings.Contains(w.Body.String(), "not signed"), false)
}
