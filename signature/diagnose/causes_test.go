package diagnose_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// arrive explains a request that was signed for one URL and reached another.
func arrive(agent *signaturetest.Party, signed, arrived string, headers ...string) diagnose.Report {
	r, u := agent.NewRequest("POST", signed, "{}"), Must(url.Parse(arrived))
	r.URL, r.Host, r.RequestURI = u, u.Host, u.RequestURI()
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Set(name, value)
	}
	return diagnose.Request(agent.Verifier(u.Scheme+"://"+u.Host), r)
}

func TestChangesOnTheWay(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	const inside = "https://pod.internal:8080/p"
	for _, test := range []struct {
		cause                          diagnose.Cause
		signed, arrived, headers, says string
	}{
		{diagnose.OtherAuthority, shop + "/p", inside, "X-Forwarded-Host: shop.example", "signed for https://shop.example, "},
		{diagnose.OtherAuthority, shop + "/p", inside, "X-Forwarded-Host: cdn.example, Shop.Example:443", "X-Forwarded-Host"},
		{diagnose.OtherAuthority, shop + "/p", inside, "X-Original-Host: shop.example", "X-Original-Host"},
		{diagnose.OtherAuthority, shop + ":8443/p", inside, `Forwarded: for=a, for="[::1]";Host="shop.example:8443"`, "the Forwarded header"},
		{diagnose.OtherAuthority, shop + "/p", shop + ":8080/p", "", "another port"},
		{diagnose.ForwardedPort, shop + ":8443/p", shop + "/p", "X-Forwarded-Port: 8443", "https://shop.example:8443"},
		{diagnose.ForwardedPort, shop + ":8443/p", inside, "X-Forwarded-Port: 8443|X-Forwarded-Host: shop.example", "https://shop.example:8443"},
		{"", "https://else.example/p", inside, "X-Forwarded-Port: 8443|X-Forwarded-Host: shop.example", ""},
		{diagnose.PathTrailingSlash, shop + "/p/?a", shop + "/p?a", "", "with a trailing slash"},
		{diagnose.PathTrailingSlash, shop + "/p", shop + "/p/", "", "without the trailing slash"},
		{"", shop + "/q/", shop + "/p", "", ""},
		{diagnose.PathPrefixStripped, shop + "/ucp/p", shop + "/p", "X-Forwarded-Prefix: /ucp/", `"/ucp/"`},
		{diagnose.ContentTypeCharset, shop, shop, "Content-Type: application/json;charset=ISO-8859-1", "ISO-8859-1"},
		{"", shop, shop, "Content-Type: application/json; v=2", ""},
		{"", shop, shop, "Content-Type: text/plain; charset=utf-8", ""},
	} {
		report := arrive(agent, test.signed, test.arrived, strings.FieldsFunc(test.headers, func(r rune) bool { return r == '|' })...)
		Equal(t, test.signed+" "+test.headers, report.Cause, test.cause)
		Equal(t, "verified", report.Verified, false)
		Contains(t, report.Message, test.says)
	}
}

func TestDigestThatIsBase64OfHex(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	r := agent.NewRequest("POST", shop, "{}")
	r.Header.Set("Content-Digest", "sha-256=:"+base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%x", sha256.Sum256([]byte("{}"))))+":")
	resign(t, agent, r, shop, "", "")
	Equal(t, "cause", diagnose.Request(agent.Verifier(shop), r).Cause, diagnose.DigestHex)
}

func TestKeysNestedUnderTheOlderName(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	nested := fmt.Appendf(nil, `{"ucp":{"version":"2026-04-08","signing_keys":[%s]}}`, Must(agent.Key.Public().MarshalJSON()))
	v := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{shop}, Profiles: profile.Static(map[string][]byte{agentURL: nested})}))
	Equal(t, "cause", diagnose.Request(v, agent.NewRequest("GET", shop, "")).Cause, diagnose.KeysMisplaced)
}

func TestCharsetDroppedFromAResponse(t *testing.T) {
	shop := signaturetest.NewParty(t, shop+"/.well-known/ucp")
	h := http.Header{"Content-Type": {"application/json; charset=utf-8"}}
	NoError(t, Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: shop.Signer})).SignResponse(new(http.Request), 200, h, []byte("{}")))
	h.Set("Content-Type", "application/json")
	v := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shop.Profile, Profiles: signaturetest.Profiles(shop)}))
	report := diagnose.Response(t.Context(), v, &http.Response{StatusCode: 200, Header: h, Body: io.NopCloser(strings.NewReader("{}"))})
	Equal(t, "cause", report.Cause, diagnose.ContentTypeCharset)
	Equal(t, "the response's header afterwards", h.Get("Content-Type"), "application/json")
}

func TestQueriesThatWereRebuilt(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for _, test := range []struct {
		cause           diagnose.Cause
		signed, arrived string
	}{
		{diagnose.QueryReencoded, "t=10:00&u=/a,b", "t=10%3A00&u=%2Fa%2Cb"},
		{diagnose.QueryReencoded, "t=10%3a00", "t=10:00"},
		{diagnose.QueryReencoded, "t=10:00%2B01&ids=1%2C2&m=a@b", "t=10%3A00%2B01&ids=1%2C2&m=a%40b"},
		{diagnose.QueryReencoded, "q=blue%20mug&bad=%zz", "q=blue+mug&bad=%zz"},
		{diagnose.QueryReencoded, "f[a]=%C3%A9&all", "f%5Ba%5D=%C3%A9&all="},
		{diagnose.QueryReencoded, "q=a+b", "q=a%20b"},
		{"", "a=:&" + strings.Repeat("b", 9000), "a=%3A&" + strings.Repeat("b", 9000)}, // too long to try
		{diagnose.QueryReordered, "z=1&a=2&m=3", "a=2&m=3&z=1"},
		{diagnose.QueryReordered, "since=10:00&limit=5&q=a%20b", "limit=5&q=a+b&since=10%3A00"},
		{diagnose.QueryReordered, "a&h&b&c&d&e&f&g&i", "a&b&c&d&e&f&g&h&i"},
		{diagnose.QueryReordered, "a&b&c&d&e&f&g&h&i", "e&i&c&a&h&b&g&d&f"},
		{"", "a=1&b=2", "b=1&a=2"},
		{"", "a=1", strings.Repeat("a=1&", 1500)}, // it gives up in time
	} {
		Equal(t, test.signed, arrive(agent, shop+"/p?"+test.signed, shop+"/p?"+test.arrived).Cause, test.cause)
	}
}

// Adapters for AWS Lambda parse the query into a map, and encode that.
func TestAnyShortQueryThroughAMap(t *testing.T) {
	SeedProperties(t)
	agent := signaturetest.NewParty(t, agentURL)
	rapid.Check(t, func(t *rapid.T) {
		signed := strings.Join(rapid.SliceOfN(rapid.StringMatching(`[a-e]=[a-z0-9:/,]{0,4}`), 1, 4).Draw(t, "pairs"), "&")
		arrived := Must(url.ParseQuery(signed)).Encode()
		report := arrive(agent, shop+"/p?"+signed, shop+"/p?"+arrived)
		if report.Verified != (signed == arrived) || !report.Verified && report.Cause != diagnose.QueryReencoded && report.Cause != diagnose.QueryReordered {
			t.Fatalf("%s arrived as %s: %+v", signed, arrived, report)
		}
	})
}

func TestBodiesThatWereWrittenAgain(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	Must(io.WriteString(w, "{}"))
	NoError(t, w.Close())
	for _, test := range []struct {
		cause        diagnose.Cause
		hashed, sent string
	}{
		{diagnose.BodyEscaping, `{"u":"a/é😀\n\\/\"x"}`, `{"u":"a\/\u00e9\ud83d\ude00\n\\\/\"x"}`},
		{diagnose.BodyEscaping, `{"u":"a\/\u00e9\ud83d\ude00"}`, `{"u":"a/é😀"}`},
		{diagnose.BodyEscaping, `{"u": "a/\u00e9"}`, `{"u":"a\/\u00e9"}`},
		{diagnose.BodyEscaping, `{"u":"a\u0026b"}`, `{"u":"a&b"}`},
		{diagnose.BodyReserialized, "{\n  \"a\": [\n    1\n  ]\n}", `{"a":[1]}`},
		{"", `{"u":"a/é"}`, `{"u":"a\/\u00e8"}`},
		{"", `a/b`, `a\/b`},
		{diagnose.BodyEncoding, "\"Zo\xe9\"", `"Zoé"`},
		{diagnose.BodyEncoding, `"Zoé"`, "\"Zo\xe9\""},
		{diagnose.BodyEncoding, "\"5 \x80\"", `"5 €"`},
		{diagnose.BodyEncoding, "\"5 \xac\"", `"5 €"`},
		{diagnose.BodyEncoding, "\"\xe9?\"", `"é€"`},
		{diagnose.BodyEncoding, `"Zo?"`, `"Zoé"`},
		{diagnose.BodyEncoding, `"ZoÃ©"`, `"Zoé"`},
		{diagnose.BodyEncoding, "{\x00}\x00", "{}"},
		{diagnose.BodyEncoding, "{}", "\ufeff{}"},
		{diagnose.BodyCompressed, "{}", packed.String()},
		{"", "[]", packed.String()},
		{"", "[]", strings.Repeat("[", 9000) + strings.Repeat("]", 9000)},
	} {
		r := agent.NewRequest("POST", shop, test.hashed)
		r.Body = io.NopCloser(strings.NewReader(test.sent))
		Equal(t, test.hashed, diagnose.Request(agent.Verifier(shop), r).Cause, test.cause)
	}
}
