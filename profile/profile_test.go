package profile_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

const minimal = `{"ucp":{"version":"2026-08-25"}}`

func newKey(id string) *jwk.PrivateKey { return Must(Must(jwk.Generate(jwk.ES256)).WithID(id)) }

func publish(document string, keys ...*jwk.PrivateKey) *profile.Handler {
	return Must(profile.NewHandler(profile.HandlerConfig{Document: []byte(document), Keys: public(keys...)}))
}

func public(keys ...*jwk.PrivateKey) (halves []jwk.PublicKey) {
	for _, key := range keys {
		halves = append(halves, key.Public())
	}
	return halves
}

func is(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("error = %v; want %v", err, kind)
	}
}

func TestNormalizeURL(t *testing.T) {
	for raw, want := range map[string]string{
		"HTTPS://Shop.Example:443/A?b=C#d": "https://shop.example/A?b=C",
		"https://shop.example:0443/":       "https://shop.example/",
		"https://shop.example:/":           "https://shop.example/",
		"https://shop.example:80/a%2Fb":    "https://shop.example:80/a%2Fb",
		"https://[2001:DB8::1]:443/p":      "https://[2001:db8::1]/p",
		"https://Bücher.example/p":         "https://xn--bcher-kva.example/p",
		"http://localhost:80/p":            "http://localhost/p",
	} {
		Equal(t, raw, Must(profile.NormalizeURL(raw)), want)
	}
	for _, raw := range []string{
		"", "shop.example", "http://shop.example/", "http://localhost.example/", "https://u:secret@shop.example/", "https://@shop.example/",
		"https:///p", "https:p", "https://:443/", "https://shop.example:99999/", "file:///p", "https://a.example/?secret b", "https://a.example/\n?secret",
		"https://a.example/" + strings.Repeat("a", 2048),
	} {
		_, err := profile.NormalizeURL(raw)
		if is(t, err, profile.ErrInvalidURL); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%v quotes the URL", err)
		}
	}
}

func TestParseAgentNamesTheFault(t *testing.T) {
	for want, lines := range map[string][]string{
		"absent": nil, "double quotes": {"profile=token"}, "UCP-Agent is longer": {`profile="https://a.example", x="` + strings.Repeat("x", 64<<10) + `"`},
	} {
		_, err := profile.ParseAgent(http.Header{"Ucp-Agent": lines})
		ErrorContains(t, err, want)
	}
}

func TestParseDocument(t *testing.T) {
	key := string(Must(json.Marshal(newKey("k").Public())))
	for rest, found := range map[string]bool{
		`"keys":[K]`: true, `"signing_keys":[K]`: true, `"keys":null,"signing_keys":[K]`: true, `"keys":[K],"Keys":7,"signing_keys":7`: true,
		`"keys":[],"signing_keys":[K]`: false, `"KEYS":[K]`: false,
	} {
		doc := Must(profile.Parse([]byte(`{"ucp":{"version":"1"},` + strings.ReplaceAll(rest, "[K]", "["+key+"]") + `}`)))
		_, err := doc.Keys().Find("k")
		Equal(t, rest, err == nil, found)
	}
	for text, want := range map[string]string{
		`[]`: "not a JSON object", minimal + "x": "not a JSON object", `{"UCP":{"version":"1"}}`: `"ucp"`, `{"ucp":{"version":1}}`: "ucp.version",
		`{"ucp":{"version":"1"},"keys":{}}`:                                  "not a JSON array",
		`{"ucp":{"version":"1"},"keys":[],"keys":[]}`:                        "twice",
		`{"ucp":{"version":"1"},"keys":[` + strings.Repeat("0,", 64) + `0]}`: "more than 64 keys",
		minimal + strings.Repeat(" ", 256<<10):                               "larger than",
	} {
		_, err := profile.Parse([]byte(text))
		is(t, err, profile.ErrMalformed)
		ErrorContains(t, err, want)
	}
	doc := Must(profile.Parse([]byte(`{"ucp":{"version":"1","capabilities":{"dev.ucp.shopping.order":[7,{},{"config":{"webhook_url":"https://p.example/h?k=1"}}]}}}`)))
	Equal(t, "webhook URL", doc.WebhookURL(), "https://p.example/h?k=1")
	Equal(t, "a nil document's webhook URL", (*profile.Document)(nil).WebhookURL(), "")
}

func TestHandlerFollowsTheHostingRules(t *testing.T) {
	h := publish("\ufeff"+`{"z":1e2, "ucp":{"version":"2026-08-25"}}`, newKey("a"))
	get := func(method, etag string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/", nil)
		r.Header.Set("If-None-Match", etag)
		h.ServeHTTP(w, r)
		return w
	}
	first := get("GET", "")
	Equal(t, "Cache-Control", first.Header().Get("Cache-Control"), "public, max-age=300")
	Contains(t, first.Body.String(), `{"z":1e2,"ucp":{"version":"2026-08-25"},"keys":[{`)
	Equal(t, "revalidation", get("GET", first.Header().Get("ETag")).Code, http.StatusNotModified)
	Equal(t, "POST", get("POST", "").Code, http.StatusMethodNotAllowed)

	ErrorContains(t, h.SetKeys(public(newKey("b"), newKey("b"))), "two keys")
	ErrorContains(t, h.SetKeys([]jwk.PublicKey{{}}), "empty")
	Equal(t, "after refused changes", get("GET", "").Body.String(), first.Body.String())
	NoError(t, h.SetKeys(nil))
	Contains(t, get("GET", first.Header().Get("ETag")).Body.String(), `"keys":[]`)
}

func TestHandlerReplacesAndMirrorsKeys(t *testing.T) {
	old := fmt.Sprintf(`[%s,%s,{"kid":"rsa","kty":"RSA"},%s]`, Must(json.Marshal(newKey("old").Public())), Must(newKey("leaked").ExportJWK()),
		strings.Replace(string(Must(json.Marshal(newKey("enc").Public()))), `"sig"`, `"enc"`, 1))
	for _, test := range []struct {
		version        string
		mirror, legacy bool
	}{{"2026-08-25", false, false}, {"2026-08-25", true, true}, {"2026-04-08", false, true}} {
		h := Must(profile.NewHandler(profile.HandlerConfig{
			Document: fmt.Appendf(nil, `{"ucp":{"version":%q},"keys":%s,"signing_keys":%s}`, test.version, old, old),
			Keys:     public(newKey("new")), MirrorSigningKeys: test.mirror,
		}))
		var served map[string]json.RawMessage
		NoError(t, json.Unmarshal(h.Document().Raw(), &served))
		var ids []struct{ KID string }
		NoError(t, json.Unmarshal(served["keys"], &ids))
		Equal(t, "keys", fmt.Sprint(ids), "[{new} {rsa} {enc}]")
		Equal(t, "signing_keys is there", served["signing_keys"] != nil, test.legacy)
		Equal(t, "signing_keys mirrors keys", string(served["signing_keys"]) == string(served["keys"]), test.legacy)
	}
}

func TestBadConfigsSayHowToMendThem(t *testing.T) {
	for want, cfg := range map[string]profile.HandlerConfig{
		"Keys is empty": {Document: []byte(minimal)},
		"Document":      {Keys: public(newKey("a"))},
		"a minute":      {Document: []byte(minimal), Keys: public(newKey("a")), MaxAge: time.Second},
	} {
		_, err := profile.NewHandler(cfg)
		ErrorContains(t, err, want)
	}
	for want, cfg := range map[string]profile.ResolverConfig{
		"Timeout is negative": {Timeout: -1}, "128 KiB": {MaxBytes: 1}, "a minute": {MinTTL: time.Second}, "at least MinTTL": {MaxTTL: time.Second},
		"4 times": {CacheBytes: 1}, "needs Network.Proxy": {Network: profile.Network{InsecureProxyChecksHost: true}},
		"Proxy must be a URL": {Network: profile.Network{Proxy: &url.URL{Scheme: "socks5", Host: "localhost:1"}}},
		"invalid prefix":      {Network: profile.Network{AllowPrefixes: make([]netip.Prefix, 1)}},
	} {
		_, err := profile.NewResolver(cfg)
		ErrorContains(t, err, want)
	}
}

func TestStatic(t *testing.T) {
	source := profile.Static(map[string][]byte{
		"https://A.example:443/p": []byte(minimal), "https://b.example/p": nil, "http://localhost/p": []byte(minimal),
		"https://d.example/p": []byte(minimal), "https://D.example/p": []byte(minimal + " "),
	})
	for url, want := range map[string]error{
		"https://a.example/p#x": nil, "https://b.example/p": profile.ErrMalformed, "https://d.example/p": profile.ErrMalformed,
		"https://c.example/p": profile.ErrNotTrusted, "http://localhost/p": profile.ErrInvalidURL,
	} {
		_, err := source.Profile(t.Context(), url, "")
		is(t, err, want)
	}
}

// These addresses are only ever given to the check, never dialled.
func TestAddressGuard(t *testing.T) {
	staging := profile.Network{AllowPrefixes: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	local := profile.Network{AllowLoopback: true}
	for allowedBy, addresses := range map[string]string{
		"all":     "93.184.216.34 2606:4700::1111 ::ffff:93.184.216.34 64:ff9b::5db8:d822",
		"local":   "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1",
		"staging": "10.1.2.3 ::ffff:10.1.2.3",
		"none": `0.0.0.0 :: 10.2.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255
			fe80::1%eth0 fd00:ec2::254 ff02::1 2001:db8::1%eth0 2001::1 2002:a00:1:: ::a00:1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b::7f00:1 64:ff9b:1::1`,
	} {
		for text := range strings.FieldsSeq(addresses) {
			for name, network := range map[string]profile.Network{"default": {}, "local": local, "staging": staging} {
				Equal(t, text+" allowed by "+name, network.CheckAddr(netip.MustParseAddr(text)) == nil, allowedBy == "all" || allowedBy == name)
			}
		}
	}
	ErrorContains(t, local.CheckAddr(netip.Addr{}), "not allowed")
}

func FuzzParseDocument(f *testing.F) {
	for _, c := range Cases(f, "request") {
		f.Add([]byte(c.Profile))
	}
	keys := public(newKey("k"))
	f.Fuzz(func(t *testing.T, data []byte) {
		doc, err := profile.Parse(data)
		if err != nil {
			is(t, err, profile.ErrMalformed)
			return
		}
		if h, err := profile.NewHandler(profile.HandlerConfig{Document: data, Keys: keys}); err == nil {
			Equal(t, "published key", Must(h.Document().Keys().Find("k")).Thumbprint(), keys[0].Thumbprint())
			Equal(t, "webhook URL", h.Document().WebhookURL(), doc.WebhookURL())
		}
	})
}

func FuzzParseAgent(f *testing.F) {
	for _, seed := range []string{`profile="https://A.example:443/p?q#f";v=1, x`, `profile="http://[::1%25a]:80"`, `profile=https://a`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		url, err := profile.ParseAgent(http.Header{"Ucp-Agent": {header}})
		if err != nil {
			is(t, err, profile.ErrInvalidURL)
			return
		}
		Equal(t, "after a round trip", Must(profile.ParseAgent(http.Header{"Ucp-Agent": {Must(profile.FormatAgent(url))}})), url)
	})
}
