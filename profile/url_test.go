package profile_test

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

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
		is(t, err, profile.ErrInvalidURL)
		if err != nil && strings.Contains(err.Error(), "secret") {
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
