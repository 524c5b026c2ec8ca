package ucpsig_test

// The keys, fingerprints and responses in this file are what earlier releases stored.

import (
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func storeReleased(t *testing.T, store idempotency.Store, key, fingerprint, response string) {
	c := idempotency.Claim{Key: key, Fingerprint: fingerprint, Token: "t", Lease: time.Hour, Retention: time.Hour}
	Must(store.Claim(t.Context(), c))
	NoError(t, store.Complete(t.Context(), c, []byte(response)))
}

func TestAReleasedRecordOfAToolsCallStillReplays(t *testing.T) {
	const key = "c550b651bc240988c9c1ebe00beba5c55684d4ef300e298b4f5ab63d3fa668a7"
	first := underID("2", withParams(tool("complete_checkout", `"idempotency-key":"k"`), `"_meta": {"progressToken":1}, `))
	later := underID("2", withParams(tool("create_checkout", `"idempotency-key":"k"`), `"_meta":{"progressToken":2},`))
	const withoutID = `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"complete_checkout",` +
		`"_meta": {"progressToken":1}, "arguments":{"meta":{"idempotency-key":"k"}}},"id":2}` // which would not run today
	for fingerprint, body := range map[string]string{
		"7c57ef1a60d4cdd1b1c10468363623f213a98a43cb411e4d189db31d875a1183": first, // it covers _meta
		"e8fffdb01b43af6a22c7e00e96cded7851f78ddcf5e49b2f10cc62996e90f782": withoutID,
		"181b8120a16f1c7c0aaccb29fd19c509cd1d9551de503ccd8a46ccc34e0f7e65": later,
	} {
		s := newTill(t, nil)
		storeReleased(t, s.cfg.Store, key, fingerprint, "\x01\xc8\x01\x01\fContent-Type\x10application/json"+`{"id":1,"result":{}}`)
		Equal(t, body, s.ask(body, mustNotRun(t)), `200 {"id":2,"result":{}}`)
	}
}

func TestAReleasedMarkOfATaskStillCounts(t *testing.T) {
	s := newTill(t, ap2AtTill)
	poll := ap2ByGet.poll("t1").body
	result := ap2Fill(ap2ByGet.message, "t1", ap2Bare)
	Equal(t, "without the mark", s.ask(poll, framed(200, asJSON, result)), "200 "+result)
	storeReleased(t, s.cfg.Store, "9c232f71274b590f534114f58869ea3055a97d42e6165e226cf3867214eff0bb", "signed", "signed")
	Contains(t, s.ask(poll, framed(200, asJSON, result)), "merchant_authorization")
}
