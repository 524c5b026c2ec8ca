package ap2_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const (
	shopURL  = "https://shop.example/.well-known/ucp"
	agentURL = "https://agent.example/.well-known/ucp"
	teapots  = `{"id":"chk_1","status":"ready_for_complete","currency":"EUR","line_items":[{"id":"teapot","quantity":2}],"totals":[{"type":"total","amount":4900}]}`

	missing = "merchant_authorization_missing"
	invalid = "merchant_authorization_invalid"
)

var (
	shopKey  = Must(jwk.Generate(jwk.ES256))
	agentKey = Must(jwk.Generate(jwk.ES256))
	otherKey = Must(jwk.Generate(jwk.ES384))
	edKey    = Must(jwk.Generate(jwk.Ed25519))
)

func publish(keys ...*jwk.PrivateKey) *profile.Document {
	public := []jwk.PublicKey{}
	for _, key := range keys {
		public = append(public, key.Public())
	}
	return Must(profile.Parse(fmt.Appendf(nil, `{"ucp":{"version":"2026-08-25"},"keys":%s}`, Must(json.Marshal(public)))))
}

func sign(checkout string) string {
	return string(Must(ap2.SignCheckout(context.Background(), shopKey, []byte(checkout))))
}

func verify(checkout string) error {
	return ap2.VerifyCheckout([]byte(checkout), publish(shopKey, edKey))
}

// swap replaces the first old in text, which must be there.
func swap(text, old, with string) string {
	if !strings.Contains(text, old) {
		panic(old + " is not in " + text)
	}
	return strings.Replace(text, old, with, 1)
}

func b64(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

// jwt signs any header and payload. KID in the header stands for the key's ID.
func jwt(key *jwk.PrivateKey, header, payload string) string {
	input := b64(strings.ReplaceAll(header, "KID", key.ID())) + "." + b64(payload)
	return input + "." + b64(string(Must(key.Sign(context.Background(), []byte(input)))))
}

// A kms signs unless it is down or its context has ended.
type kms struct {
	*ecdsa.PrivateKey
	down  atomic.Bool
	calls atomic.Int32
}

func (k *kms) SignContext(ctx context.Context, random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if k.calls.Add(1); k.down.Load() || ctx.Err() != nil {
		return nil, errors.Join(errors.New("kms unavailable"), ctx.Err())
	}
	return k.Sign(random, digest, opts)
}

func newKMS() (*kms, *jwk.PrivateKey) {
	remote := &kms{PrivateKey: Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	return remote, Must(Must(jwk.FromSigner(remote)).WithID(`in "the" kms`))
}

func TestSigningKeepsOtherMembersAndReplacesTheAuthorization(t *testing.T) {
	signed := sign("\ufeff" + `{"z": 1.50, "ap2":{"merchant_authorization":"old","note":[1, 2]}, "a":"<\u00e9>"}`)
	before, after, _ := strings.Cut(signed, b64(`{"alg":"ES256","kid":"`+shopKey.ID()+`"}`)+"..")
	Equal(t, "the rest", before+after[86:], `{"z":1.50,"ap2":{"merchant_authorization":"","note":[1, 2]},"a":"<\u00e9>"}`)
	for _, checkout := range []string{signed, "\ufeff" + signed + "\r\n", sign(`{}`), sign(`{"ap2":null}`), sign(`{"a\"":1,"ap2":{},"AP2":2}`)} {
		NoError(t, verify(checkout))
	}
	Equal(t, "another letter case is signed", code(verify(swap(sign(`{"AP2":2}`), ":2", ":3"))), invalid)
	ErrorContains(t, second(ap2.SignCheckout(t.Context(), shopKey, []byte(`{"ap2":[]}`))), "not an object")
}

func TestSigningKeys(t *testing.T) {
	_, key := newKMS()
	NoError(t, ap2.VerifyCheckout(Must(ap2.SignCheckout(t.Context(), key, []byte(teapots))), publish(key)))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	Equal(t, "cancelled", errors.Is(second(ap2.SignCheckout(ctx, key, []byte(teapots))), context.Canceled), true)
	for _, key := range []*jwk.PrivateKey{edKey, nil} {
		ErrorContains(t, second(ap2.SignCheckout(t.Context(), key, []byte(teapots))), "ES256 or ES384")
	}
	Equal(t, "no profile", errors.Is(ap2.VerifyCheckout([]byte(sign(teapots)), nil), jwk.ErrNotFound), true)
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestWhatWouldBeLostIsRefusedOnBothSides(t *testing.T) {
	for reason, values := range map[string][]string{
		"number": {
			"9007199254740992", "-9007199254740993", "9007199254740993.0", "1e16", "9.99e20", "1000000000000000000000", "1e400", "1e-400", "0.001e-999", "-1e-400", "-1e400",
		},
		"repeats a name": {`{"a":1,"\u0061":1}`, `[[{"a":1,"b":2,"a":3}]]`, `0,"x":0`},
		"Unicode":        {`"\ud800"`, `"\udc00\ud800"`, "\"\xff\"", `0,"\ud800":0`},
		"not valid JSON": {"01", "NaN", `"unended`, `0}{`},
		"levels":         {nested(128), "[" + strings.Repeat("0,", 400_000) + "0]"},
		"larger":         {`"` + strings.Repeat("x", 4<<20) + `"`},
	} {
		for _, value := range values {
			err := second(ap2.SignCheckout(t.Context(), shopKey, []byte(`{"x":`+value+`}`)))
			ErrorContains(t, err, reason)
			Equal(t, "code", code(err), invalid)
			ErrorContains(t, verify(swap(sign(`{"x":0}`), `:0`, `:`+value)), reason)
			ErrorContains(t, verify(swap(sign(`{}`), `"ap2":{`, `"ap2":{"x":`+value+`,`)), reason)
		}
	}
	for _, value := range []string{"9007199254740991", "-1e21", "1.5E300", "0e5", "0.0", "5e-324", `"9007199254740993 \" [[["`, nested(127), "[" + strings.Repeat("{},", 200) + "0]"} {
		NoError(t, verify(sign(`{"x":`+value+`}`)))
	}
	ErrorContains(t, verify(`[]`), "not a JSON object")
	ErrorContains(t, second(ap2.SignCheckout(t.Context(), shopKey, []byte(`{"x":"`+strings.Repeat("x", 4<<20-10)+`"}`))), "with its signature")
}

func TestTheSignatureCountsTowardsTheLimitOfValues(t *testing.T) {
	withValues := func(n int) string { return `{"x":[` + strings.Repeat("0,", n-3) + `0]}` }
	NoError(t, verify(sign(withValues(399_998))))
	NoError(t, verify(sign(sign(withValues(399_998)))))
	ErrorContains(t, second(ap2.SignCheckout(t.Context(), shopKey, []byte(withValues(399_999)))), "with its signature")
}

func TestARefusalToSignNamesTheMemberButNotItsValue(t *testing.T) {
	for checkout, want := range map[string]string{
		`{"totals":[{},{"amount":9007199254740993}]}`:            `as a string (at "/totals/1/amount")`,
		`{"a":[{"b":"secret","c":{},"\u0062":"secret"}]}`:        `within one object (at "/a/0/b")`,
		`{"id":"secret","id":"secret"}`:                          `within one object (at "/id")`,
		`{"a/b":{"~":["","secret\ud800"]}}`:                      `valid Unicode (at "/a~1b/~0/1")`,
		`{"buyer":{"a":1,"secret\ud800":1}}`:                     `valid Unicode (at "/buyer")`,
		`{"secret\ud800":1}`:                                     `valid Unicode (at the top level)`,
		`{"\n\u001b\"":1e400}`:                                   `as a string (at "/\n\x1b\"")`,
		`{"` + strings.Repeat("é", 1000) + `":9007199254740993}`: `as a string (at "/` + strings.Repeat("é", 99) + `"...)`,
		`{"secret":9007199254740993,}`:                           `is not valid JSON`,
	} {
		failure, _ := errors.AsType[*signature.Error](second(ap2.SignCheckout(t.Context(), shopKey, []byte(checkout))))
		showsValue := strings.Contains(failure.Error(), "secret") || strings.Contains(failure.Error(), "740993")
		if !strings.HasSuffix(failure.Message, want) || showsValue {
			t.Errorf("got %s; want it to end in %s", failure.Message, want)
		}
	}
	if err := verify(`{"secret":1e400}`); strings.Contains(err.Error(), "secret") {
		t.Errorf("verifying quoted a stranger's text: %v", err)
	}
}

func TestAuthorizationForms(t *testing.T) {
	detached := func(key *jwk.PrivateKey, header string) string {
		return swap(jwt(key, header, `{"id":"c"}`), b64(`{"id":"c"}`), "")
	}
	good := detached(shopKey, `{ "kid":"KID", "alg":"ES256", "typ":"JWT", "x":[] }`)
	for value, want := range map[string]string{
		good: "ok", good + "==": invalid, good + `\n`: invalid, good + ".": invalid, "": invalid, "..": invalid,
		good[:len(good)-1] + string(good[len(good)-1]+1):                                       invalid, // the same bytes, with stray bits
		detached(shopKey, `{"alg":"ES256","kid":"KID","crit":null}`):                           invalid,
		detached(shopKey, `{"alg":"ES256","kid":"KID","b64":true}`):                            invalid,
		detached(shopKey, `{"alg":"ES256","KID":"KID"}`):                                       invalid,
		detached(shopKey, `{"alg":"ES256","kid":"KID","x":1,"x":1}`):                           invalid,
		detached(shopKey, `{"alg":"ES256","kid":"KID","x":"`+strings.Repeat("x", 16<<10)+`"}`): invalid,
		detached(edKey, `{"alg":"EdDSA","kid":"KID"}`):                                         invalid,
	} {
		Equal(t, fmt.Sprintf("%.300s", value), code(verify(`{"id":"c","ap2":{"merchant_authorization":"`+value+`"}}`)), want)
	}
	Equal(t, "a number", code(verify(`{"ap2":{"merchant_authorization":1}}`)), invalid)
	Equal(t, "null", code(verify(`{"ap2":{"merchant_authorization":null}}`)), missing)
}

func TestAnyCheckoutSurvivesReencodingButNotChange(t *testing.T) {
	SeedProperties(t)
	rapid.Check(t, func(rt *rapid.T) {
		names := rapid.String().Filter(func(name string) bool { return name != "ap2" })
		members := rapid.MapOf(names, rapid.MapOf(rapid.String(), rapid.Float64Range(-1e15, 1e15))).Draw(rt, "members")
		var decoded map[string]any
		NoError(t, json.Unmarshal([]byte(sign(string(Must(json.Marshal(members))))), &decoded))
		if err := verify(string(Must(json.MarshalIndent(decoded, "", "\t")))); err != nil {
			rt.Fatal(err)
		}
		decoded[names.Draw(rt, "changed")] = true
		if got := code(verify(string(Must(json.Marshal(decoded))))); got != invalid {
			rt.Fatal(got)
		}
	})
}

func TestActive(t *testing.T) {
	for name, want := range map[string]bool{"dev.ucp.shopping.ap2_mandate": true, "dev.ucp.common.payment.ap2_mandate": true, "dev.ucp.shopping.checkout": false} {
		Equal(t, name, ap2.Active(map[string]string{name: "2026-08-25"}), want)
	}
}

func FuzzCheckout(f *testing.F) {
	for _, s := range samples(f, "merchant-authorization.json") {
		f.Add([]byte(s.Checkout))
	}
	business := publish(shopKey)
	f.Fuzz(func(t *testing.T, data []byte) {
		if got := code(ap2.VerifyCheckout(data, business)); got != missing && got != invalid {
			t.Fatalf("a checkout that the key never signed gave %s", got)
		}
		if signed, err := ap2.SignCheckout(t.Context(), shopKey, data); err == nil {
			NoError(t, ap2.VerifyCheckout(signed, business))
		}
	})
}

func BenchmarkVerifyCheckout(b *testing.B) {
	signed, business := []byte(sign(teapots)), publish(shopKey)
	for b.Loop() {
		NoError(b, ap2.VerifyCheckout(signed, business))
	}
}
