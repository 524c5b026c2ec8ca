package ap2_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const (
	badMandate = "mandate_invalid_signature"
	mismatch   = "mandate_scope_mismatch"
	es256      = `{"alg":"ES256","kid":"KID"}`
)

func purchase() ap2.Purchase {
	return ap2.Purchase{
		Checkout: []byte(teapots), BusinessURL: shopURL, Business: publish(shopKey), Platform: publish(agentKey), PlatformTrusted: true,
	}
}

func mandateFor(signed string) string {
	return Must(ap2.IssueMandate(context.Background(), agentKey, ap2.Consent{Checkout: []byte(signed), BusinessURL: shopURL}))
}

func TestMandateAgainstEachPurchase(t *testing.T) {
	issued := time.Unix(1e9, 0)
	token := Must(ap2.IssueMandate(t.Context(), agentKey, ap2.Consent{Checkout: []byte(sign(teapots)), BusinessURL: "https://SHOP.example:443/.well-known/ucp", Now: issued}))
	changed := func(old, with string) func(*ap2.Purchase) {
		return func(p *ap2.Purchase) { p.Checkout = []byte(swap(teapots, old, with)) }
	}
	// Each fault is added to those before it, so this also fixes the order of the codes.
	p := purchase()
	p.Now = issued.Add(11 * time.Minute)
	for _, step := range []struct {
		want  string
		fault func(*ap2.Purchase)
	}{
		{"ok", changed(`"status":"ready_for_complete"`, `"status":"incomplete"`)},
		{"ok", changed(`{"type":"total","amount":4900}`, `{ "amount":49e2, "type":"total" }`)},
		{mismatch, changed("4900", "4901")},
		{mismatch, changed("EUR", "USD")},
		{mismatch, changed(`"currency":"EUR",`, "")},
		{mismatch, changed(`"quantity":2`, `"quantity":3`)},
		{mismatch, changed("chk_1", "chk_2")},
		{mismatch, func(p *ap2.Purchase) { p.Checkout, p.BusinessURL = []byte(teapots), agentURL }},
		{invalid, func(p *ap2.Purchase) { p.Business = publish(otherKey) }},
		{"mandate_expired", func(p *ap2.Purchase) { p.Now = p.Now.Add(time.Second) }},
		{badMandate, func(p *ap2.Purchase) { p.PlatformTrusted = false }},
		{"agent_missing_key", func(p *ap2.Purchase) { p.Platform = publish(edKey) }},
		{"mandate_required", func(*ap2.Purchase) { token = "" }},
	} {
		step.fault(&p)
		Equal(t, string(p.Checkout), code(second(ap2.VerifyMandate(token, p))), step.want)
	}
}

func TestMayHaveRunWaivesOnlyTheExpiryAndTheStatus(t *testing.T) {
	token := mandateFor(sign(teapots))
	for _, test := range []struct {
		checkout      string
		later         time.Duration
		first, second string
	}{
		{checkout: teapots, later: time.Hour, first: "mandate_expired", second: "ok"},
		{checkout: swap(teapots, "ready_for_complete", "completed"), first: mismatch, second: "ok"},
		{checkout: swap(teapots, "ready_for_complete", "canceled"), first: mismatch, second: "ok"},
		{checkout: swap(teapots, "4900", "4901"), first: mismatch, second: mismatch},
		{checkout: teapots, later: -time.Hour, first: badMandate, second: badMandate},
	} {
		p := purchase()
		p.Checkout = []byte(test.checkout)
		p.Now = time.Now().Add(test.later)
		Equal(t, "a first attempt", code(second(ap2.VerifyMandate(token, p))), test.first)
		p.MayHaveRun = true
		Equal(t, "a second attempt", code(second(ap2.VerifyMandate(token, p))), test.second)
	}
	p := purchase()
	p.Now = time.Now().Add(time.Hour)
	Equal(t, "late evidence", code(second(ap2.VerifyEvidence(token, p))), "mandate_expired")
	p.MayHaveRun = true
	NoError(t, second(ap2.VerifyEvidence(token, p)))
}

func TestThePurchaseMustBeWhole(t *testing.T) {
	p := purchase()
	p.Checkout = []byte(`{"id":"chk_1"}`)
	token := mandateFor(sign(`{"id":"chk_1"}`))
	ErrorContains(t, second(ap2.VerifyMandate(token, p)), `has no "totals"`)
	p.Checkout, p.BusinessURL = []byte(teapots), ""
	ErrorContains(t, second(ap2.VerifyMandate(handMade(`{BASE}`), p)), "own profile URL")
	p.Checkout, p.BusinessURL = nil, shopURL
	ErrorContains(t, second(ap2.VerifyMandate(token, p)), "not valid JSON")
}

func TestSelectiveDisclosureWithKeysInAKMS(t *testing.T) {
	platform, key := newKMS()
	wallet, holder := newKMS()
	consent := ap2.Consent{
		Checkout: []byte(sign(teapots)), BusinessURL: shopURL, Holder: holder,
		Claims: map[string]json.RawMessage{"email": []byte(`"a@example.com"`), "channel": []byte(`{"app": true}`)},
	}
	token, p := Must(ap2.IssueMandate(t.Context(), key, consent)), purchase()
	p.Platform = publish(key)
	whole := Must(ap2.VerifyMandate(token, p))
	Contains(t, string(whole.Claims), `"email":"a@example.com"`)
	Contains(t, string(whole.Checkout), `{"currency":"EUR","id":"chk_1",`)
	Equal(t, "evidence", whole.Token+whole.KeyID, token+key.ID())

	part := string(Must(ap2.VerifyMandate(Must(ap2.Withhold(t.Context(), holder, token, "email")), p)).Claims)
	Equal(t, "what is left", fmt.Sprint(strings.Contains(part, "email"), strings.Contains(part, `"channel":{"app":true}`)), "false true")
	ErrorContains(t, second(ap2.Withhold(t.Context(), holder, token, "exp")), "no disclosure named")
	ErrorContains(t, second(ap2.Withhold(t.Context(), key, token, "email")), "key binding fails")
	ErrorContains(t, second(ap2.Withhold(t.Context(), holder, jwt(key, es256, "{}")+"~")), "with a key binding")

	for _, remote := range []*kms{wallet, platform} {
		remote.down.Store(true)
		ErrorContains(t, second(ap2.IssueMandate(t.Context(), key, consent)), "failed to sign")
		remote.down.Store(false)
	}
}

func TestIssuingRefuses(t *testing.T) {
	for want, fault := range map[string]func(*ap2.Consent){
		missing:            func(c *ap2.Consent) { c.Checkout = []byte(teapots) },
		`no "id"`:          func(c *ap2.Consent) { c.Checkout = []byte(sign(`{}`)) },
		"BusinessURL":      func(c *ap2.Consent) { c.BusinessURL = "" },
		"ES256 or ES384":   func(c *ap2.Consent) { c.Holder = new(jwk.PrivateKey) },
		"reserved":         func(c *ap2.Consent) { c.Claims["nbf"] = []byte("1") },
		"cannot be signed": func(c *ap2.Consent) { c.Claims["n"] = []byte("{") },
		"misplaced":        func(c *ap2.Consent) { c.Claims["n"] = []byte(`{"_sd":1}`) },
		"256 disclosures": func(c *ap2.Consent) {
			for i := range 257 {
				c.Claims[fmt.Sprint(i)] = []byte("1")
			}
		},
	} {
		consent := ap2.Consent{Checkout: []byte(sign(teapots)), BusinessURL: shopURL, Claims: map[string]json.RawMessage{}}
		fault(&consent)
		ErrorContains(t, second(ap2.IssueMandate(t.Context(), agentKey, consent)), want)
	}
	remote, key := newKMS()
	ErrorContains(t, second(ap2.IssueMandate(t.Context(), key, ap2.Consent{Checkout: []byte(sign(teapots)), BusinessURL: shopURL, Holder: edKey})), "ES256")
	Equal(t, "signatures made in vain", remote.calls.Load(), 0)
}

func digestOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return b64(string(sum[:]))
}

// handMade builds an SD-JWT without key binding. In the payload, BASE stands for
// a valid mandate's claims. There and in the disclosures, #n is the quoted hash of
// disclosure n, which may refer only to earlier ones.
func handMade(payload string, disclosures ...string) string {
	inner := jwt(shopKey, es256, teapots)
	base := fmt.Sprintf(`"vct":"mandate.checkout.1","exp":4e9,"checkout_jwt":%q,"checkout_hash":%q`, inner, digestOf(inner))
	pairs, tail := []string{"BASE", base}, "~"
	for i, d := range disclosures {
		d = b64(strings.NewReplacer(pairs...).Replace(d))
		pairs, tail = append([]string{fmt.Sprint("#", i), `"` + digestOf(d) + `"`}, pairs...), tail+d+"~"
	}
	return jwt(agentKey, es256, strings.NewReplacer(pairs...).Replace(payload)) + tail
}

// verdict returns "ok", or the error's text.
func verdict(token string) string {
	if _, err := ap2.VerifyMandate(token, purchase()); err != nil {
		return err.Error()
	}
	return "ok"
}

func TestDisclosuresAreResolvedRecursively(t *testing.T) {
	m := Must(ap2.VerifyMandate(handMade(`{BASE,"_sd_alg":"sha-256","_sd":["decoy",#2]}`,
		`["s","deep",null]`, `["s",{"_sd":[#0]}]`, `["s","a",[1,{"...":"withheld"},{"...":#1}]]`), purchase()))
	Contains(t, string(m.Claims), `{"a":[1,{"deep":null}],"checkout_hash"`)
}

func TestMalformedMandates(t *testing.T) {
	chain := []string{`["s","a",0]`}
	for i := range 128 {
		chain = append(chain, fmt.Sprintf(`["s","a",{"_sd":[#%d]}]`, i))
	}
	wrapped := func(inner string) string {
		return handMade(fmt.Sprintf(`{"vct":"mandate.checkout.1","exp":4e9,"checkout_jwt":%q,"checkout_hash":%q}`, inner, digestOf(inner)))
	}
	for _, test := range [][2]string{
		{"not an SD-JWT", strings.TrimSuffix(handMade(`{BASE}`), "~")},
		{"chain", handMade(`{BASE}`) + "~" + handMade(`{BASE}`)},
		{"mandate is not valid: it is larger", handMade(`{BASE}`) + strings.Repeat("x", 4<<20)},
		{"256 disclosures", handMade(`{BASE}`) + strings.Repeat("x~", 257)},
		{"payload is JSON of the wrong type", handMade(`null`)},
		{"payload repeats a name", handMade(`{BASE,"exp":1}`)},
		{"_sd_alg", handMade(`{BASE,"_sd_alg":"sha-512"}`)},
		{"repeats a disclosure", handMade(`{BASE,"_sd":[#0]}`, `["s","a",1]`, `["s","a",1]`)},
		{"hash is repeated", handMade(`{BASE,"_sd":["decoy"],"a":[{"...":"decoy"}]}`)},
		{"is not a string", handMade(`{BASE,"_sd":[{}]}`)},
		{"not an array", handMade(`{BASE,"_sd":"x"}`)},
		{"misplaced", handMade(`{BASE,"a":[{"...":"x","b":1}]}`)},
		{"already present", handMade(`{BASE,"_sd":[#0]}`, `["s","exp",5e9]`)},
		{"already present", handMade(`{BASE,"_sd":[#0,#1]}`, `["s","a",1]`, `["t","a",2]`)},
		{"reserved", handMade(`{BASE,"_sd":[#0]}`, `["s","_sd",[]]`)},
		{"reserved", handMade(`{BASE,"_sd":[#0]}`, `["s","...",1]`)},
		{"reserved", handMade(`{BASE,"_sd":[#0]}`, `["s",1,1]`)},
		{"must be [salt", handMade(`{BASE,"_sd":[#0]}`, `["s",1]`)},
		{"must be [salt", handMade(`{BASE,"a":[{"...":#0}]}`, `["s","a",1]`)},
		{"must be [salt", handMade(`{BASE,"a":[{"...":#0}]}`, `[1,1]`)},
		{"disclosure is not valid JSON", handMade(`{BASE,"_sd":[#0]}`, `[`)},
		{"128 levels", handMade(`{BASE,"_sd":[#128]}`, chain...)},
		{"exactly one", handMade(`{"delegate_payload":[{BASE},{BASE}]}`)},
		{"exactly one", handMade(`{BASE,"delegate_payload":[{"...":"withheld"}]}`)},
		{"vct", handMade(`{BASE,"delegate_payload":[1]}`)},
		{"vct", handMade(`{"vct":"mandate.checkout.open.1","exp":4e9}`)},
		{"no exp", handMade(`{"vct":"mandate.checkout.1"}`)},
		{"not a number", handMade(`{"vct":"mandate.checkout.1","exp":"4000000000"}`)},
		{"not a number", handMade(`{BASE,"nbf":"1"}`)},
		{mismatch + ": the aud", handMade(`{BASE,"aud":"` + agentURL + `"}`)},
		{mismatch + ": the nonce", handMade(`{"delegate_payload":[{BASE,"nonce":"chk_2"}]}`)},
		{"nbf is in the future", handMade(`{BASE,"nbf":4e9}`)},
		{"mandate_expired", handMade(`{"exp":1,"delegate_payload":[{BASE}]}`)},
		{"checkout_hash", handMade(fmt.Sprintf(`{"vct":"mandate.checkout.1","exp":4e9,"checkout_jwt":{},"checkout_hash":%q}`, digestOf("")))},
		{missing, handMade(`{"vct":"mandate.checkout.1","exp":4e9}`)},
		{invalid + ": the checkout in the mandate repeats", wrapped(jwt(shopKey, es256, swap(teapots, "{", `{"id":"x",`)))},
		{invalid, wrapped(swap(jwt(shopKey, es256, teapots), b64(teapots), ""))},
	} {
		Contains(t, verdict(test[1]), test[0])
	}
}

func TestKeyBinding(t *testing.T) {
	const (
		header = `{"alg":"ES384","typ":"kb+jwt"}`
		claims = `{"iat":1,"aud":"` + shopURL + `","nonce":"chk_1","sd_hash":"HASH"}`
	)
	bound := handMade(`{BASE,"_sd":[#0],"cnf":{"jwk":`+string(Must(otherKey.Public().MarshalJSON()))+`}}`, `["s","a",1]`)
	bind := func(token, header, claims string) string {
		return token + jwt(otherKey, header, strings.ReplaceAll(claims, "HASH", digestOf(token)))
	}
	Equal(t, "as it should be", verdict(bind(bound, header, claims)), "ok")
	for _, test := range [][2]string{
		{`if it has "cnf"`, bind(handMade(`{BASE}`), header, claims)},
		{`if it has "cnf"`, handMade(`{BASE,"cnf":null}`)},
		{"cnf.jwk", bind(handMade(`{BASE,"cnf":{"kid":"a"}}`), header, claims)},
		{"its alg is not", bind(bound, swap(header, "384", "256"), claims)},
		{"crit", bind(bound, swap(header, "{", `{"crit":[],`), claims)},
		{"the typ", bind(bound, swap(header, "kb+", ""), claims)},
		{"needs iat", bind(bound, header, swap(claims, "iat", "at"))},
		{"wrong type", bind(bound, header, `[]`)},
		{"sd_hash", swap(bind(bound, header, claims), b64(`["s","a",1]`)+"~", "")},
		{"mandate_expired", bind(bound, header, swap(claims, "{", `{"exp":1,`))},
		{mismatch + ": the nonce", bind(bound, header, swap(claims, "chk_1", "chk_2"))},
		{mismatch + ": the nonce", bind(bound, header, swap(claims, "nonce", "once"))},
		{mismatch + ": the aud", bind(bound, header, swap(claims, "aud", "audience"))},
	} {
		Contains(t, verdict(test[1]), test[0])
	}
}

// FuzzMandate signs what it is given, so that it reaches the code behind the signature.
func FuzzMandate(f *testing.F) {
	f.Add(`{BASE,"_sd":[#1]}`, `["s",1]`, `["s","a",[{"...":#0}]]`, "")
	f.Add(`{"delegate_payload":[{"...":#1}],"cnf":{"jwk":{}}}`, `["s","a",1]`, `["s",{BASE,"_sd":[#0]}]`, "e30.e30.AA")
	p := purchase()
	f.Fuzz(func(t *testing.T, payload, first, next, tail string) {
		m, err := ap2.VerifyMandate(handMade(payload, first, next)+tail, p)
		if err == nil {
			Contains(t, string(m.Checkout), `"amount":4900`)
			Equal(t, "a tail was accepted", tail, "")
		}
		Equal(t, "the error has a code", strings.HasPrefix(code(err), "no code"), false)
		Equal(t, "unsigned text was accepted", second(ap2.VerifyMandate(payload+tail, p)) == nil, false)
	})
}

func BenchmarkVerifyMandate(b *testing.B) {
	token, p := mandateFor(sign(teapots)), purchase()
	for b.Loop() {
		NoError(b, second(ap2.VerifyMandate(token, p)))
	}
}
