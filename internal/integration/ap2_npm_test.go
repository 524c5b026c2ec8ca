package integration

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// runNodeJob gives a script in peer/ a job as JSON, and returns what it prints.
func runNodeJob(t *testing.T, script, needs string, job map[string]any) []byte {
	t.Helper()
	if _, err := os.Stat("peer/node_modules/" + needs); err != nil {
		missing(t, needs+` (run "npm ci" in peer/)`)
	}
	cmd := Command("peer", nil, program(t, "node"), script)
	cmd.Stdin = bytes.NewReader(Must(json.Marshal(job)))
	out, err := cmd.Output()
	NoError(t, err)
	return out
}

func publishedAlone(key *jwk.PrivateKey) *profile.Document {
	return Must(profile.Parse([]byte(`{"ucp":{"version":"2026-08-25"},"keys":[` + string(Must(key.Public().MarshalJSON())) + `]}`)))
}

func TestAP2AgainstNPM(t *testing.T) {
	const (
		businessURL = "https://shop.example/.well-known/ucp"
		checkout    = `{"id":"chk_<1>", "currency":"EUR", "totals":[{"type":"total","amount":4900}], "line_items":[{"title":"Thé & \u2028🍵"}],
			"labels":{"ﬁ":1,"🍵":2,"é":{"ap2":3}}, "numbers":[1e21,25E2,-0,0.0000001,333333333.33333329,-9007199254740991]}`
	)
	npm := func(job map[string]any) (result struct{ Error, Claims, Audience, Checkout, Mandate string }) {
		NoError(t, json.Unmarshal(runNodeJob(t, "ap2.js", "@sd-jwt/core", job), &result))
		return result
	}
	for _, alg := range []jwk.Algorithm{jwk.ES256, jwk.ES384} {
		business, platform, holder := Must(jwk.Generate(alg)), Must(jwk.Generate(alg)), Must(jwk.Generate(jwk.ES256))
		signed := string(Must(ap2.SignCheckout(t.Context(), business, []byte(checkout))))
		consent := ap2.Consent{Checkout: []byte(signed), BusinessURL: businessURL}
		if alg == jwk.ES384 {
			consent.Holder = holder
			consent.Claims = map[string]json.RawMessage{"channel": []byte(`"app"`), "email": []byte(`"a@example.com"`)}
		}
		mandate, want := Must(ap2.IssueMandate(t.Context(), platform, consent)), "checkout_hash checkout_jwt cnf exp iat vct"
		if consent.Holder != nil {
			mandate, want = Must(ap2.Withhold(t.Context(), holder, mandate, "email")), "channel "+want
		}
		job := map[string]any{"checkout": signed, "mandate": mandate, "business": business.Public(), "platform": platform.Public()}
		got := npm(job)
		Equal(t, "their verdict", got.Error+got.Claims+" for "+got.Audience, want+" for "+businessURL)
		job["platform"] = business.Public()
		Contains(t, npm(job).Error, "Signature")
		job["checkout"] = strings.Replace(signed, "4900", "490", 1)
		Equal(t, "with a changed total", npm(job).Error, "signature verification failed")

		theirs := npm(map[string]any{
			"checkout": checkout, "audience": businessURL,
			"business": json.RawMessage(Must(business.ExportJWK())), "platform": json.RawMessage(Must(platform.ExportJWK())),
		})
		Equal(t, "their error", theirs.Error, "")
		NoError(t, ap2.VerifyCheckout([]byte(theirs.Checkout), publishedAlone(business)))
		verified, err := ap2.VerifyMandate(theirs.Mandate, ap2.Purchase{
			Checkout: []byte(checkout), BusinessURL: businessURL, Business: publishedAlone(business),
			Platform: publishedAlone(platform), PlatformTrusted: true,
		})
		NoError(t, err)
		Contains(t, string(verified.Claims), `"buyer":{"tags":["shown"]}`)
	}
}
