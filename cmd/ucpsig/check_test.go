package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// findings lists the codes of the errors, then after a bar those of the warnings.
func findings(t *testing.T, r result) string {
	a := decode[audit](t, r)
	Equal(t, "exit", r.exit, min(len(a.Errors), 1))
	var codes []string
	for _, f := range append(append(a.Errors, finding{Code: "|"}), a.Warnings...) {
		codes = append(codes, f.Code)
	}
	return strings.Join(codes, " ")
}

func TestCheckDocument(t *testing.T) {
	p := newParty(t, "--kid", "a")
	public := func(path string) string { return strings.Trim(tool(t, "", "keys", path).ok(t), "[]\n") }
	a, twin := public(p.key), public(newParty(t, "--kid", "a").key)
	document := func(ucp, rest string) string {
		return fmt.Sprintf(`{"ucp":{"version":"2026-08-25","services":{},"payment_handlers":{}%s}%s}`, ucp, rest)
	}
	only := func(name string, list ...string) string { return `,"` + name + `":[` + strings.Join(list, ",") + `]` }
	keys := func(list ...string) string { return only("keys", list...) + only("signing_keys", list...) }
	hook := func(url string) string {
		return `,"capabilities":{"dev.ucp.shopping.order":[{"version":"2026-08-25","spec":"https://ucp.dev/order",
			"schema":"https://ucp.dev/order.json","config":{"webhook_url":"` + url + `"}}]}`
	}
	for text, want := range map[string]string{
		document(hook("https://agent.example/h"), keys(a)):                                                 "|",
		document(strings.Replace(hook("https://agent.example/h"), "2026-08-25", "2026-04-08", 1), keys(a)): "| entry_ignored",
		document("", keys(a)) + ",":                                                     "malformed |",
		strings.Replace(document("", keys(a)), "2026-08-25", "banana", 1):               "invalid |",
		`{"ucp":{"version":"2026-08-25"}` + keys(a) + "}":                               "invalid invalid |",
		document(only("keys", a), ""):                                                   "no_keys keys_misplaced |",
		document("", keys(a, twin)):                                                     "duplicate_kid |",
		document("", keys(a, strings.Replace(a, `"a"`, `"b"`, 1))):                      "| duplicate_key",
		document("", only("keys", read(p.key))):                                         "no_keys private_key_published | no_signing_keys",
		document("", keys(a, `{"kty":"RSA","kid":"r"}`)):                                "| key_skipped",
		document("", keys(a, `{"kty":"EC","crv":"P-256","kid":"x","x":"AA","y":"AA"}`)): "key_unusable |",
		document("", keys(strings.Replace(a, `"use"`, `"u"`, 1))):                       "| no_use_or_alg",
		document("", keys(strings.Replace(a, `"kid"`, `"id"`, 1))):                      "invalid invalid no_kid |",
		document("", keys(public(newParty(t, "--alg", "ed25519").key))):                 "| no_es256",
		document("", keys(a, public(newParty(t, "--alg", "es384").key))):                "|",
		document("", only("keys", a)+only("signing_keys", twin)):                        "keys_out_of_step |",
		document("", only("signing_keys", a)):                                           "| only_signing_keys",
		document("", only("keys", a)):                                                   "| no_signing_keys",
		document(hook("http://agent.example/h"), keys(a)):                               "webhook_url |",
		document(hook("https://10.0.0.1/h"), keys(a)):                                   "webhook_url |",
		document(`,"webhook_url":"https://agent.example/h"`, keys(a)):                   "| webhook_url_misplaced",
	} {
		Equal(t, text, findings(t, tool(t, text, "check", "--json", "-")), want)
	}
	tool(t, "", "check", "absent.json").fails(t, 2, "absent.json")
}

// serveTLS returns a server, and the flags under which the tool may reach it.
func serveTLS(t *testing.T, h http.Handler) (*httptest.Server, []string) {
	server := httptest.NewTLSServer(h)
	t.Cleanup(server.Close)
	return server, []string{"--allow-loopback", "--cacert", file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))}
}

func TestCheckHosting(t *testing.T) {
	document := tool(t, emptyProfile, "keys", "--mirror", "--profile", "-", newParty(t).key).ok(t)
	for _, test := range []struct {
		status            int
		cache, etag, want string
	}{
		{200, "public, max-age=60", `"1"`, "|"},
		{200, "public, max-age=59", `"1"`, "cache_control |"},
		{200, "public, max-age=300, no-cache", `"1"`, "cache_control |"},
		{200, "", "", "cache_control | no_etag"},
		{200, "public, max-age=86400", `"1"`, "| long_max_age"},
		{301, "", "", "redirect |"},
		{404, "", "", "unreachable |"},
	} {
		server, flags := serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			Equal(t, "the resolver's headers", r.UserAgent()+" "+r.Header.Get("Accept"), "ucpsig application/json")
			Equal(t, "path", r.URL.Path, "/.well-known/ucp")
			for name, value := range map[string]string{"Cache-Control": test.cache, "ETag": test.etag, "Content-Type": "application/json", "Location": "/moved"} {
				w.Header().Set(name, value)
			}
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, document)
		}))
		domain := strings.TrimPrefix(server.URL, "https://")
		Equal(t, fmt.Sprint(test), findings(t, tool(t, "", append([]string{"check", "--json", domain}, flags...)...)), test.want)
		tool(t, "", "check", server.URL).fails(t, 1, "--allow-loopback")
	}
	Equal(t, "credentials", findings(t, tool(t, "", "check", "--json", "https://user@localhost/")), "invalid_url |")
}

func TestCheckFetchesAsAVerifierDoes(t *testing.T) {
	headers := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Connection")
		headers <- fmt.Sprint(r.Header)
		_, _ = io.CopyN(w, &Endless{}, 1<<20)
	}))
	defer server.Close()
	resolver := Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}}))
	_, refusal := resolver.Profile(t.Context(), server.URL+profile.WellKnownPath, "")
	ErrorContains(t, refusal, "larger than")
	tool(t, "", "check", "--allow-loopback", server.URL).fails(t, 1, "malformed: "+refusal.Error())
	Equal(t, "headers", <-headers, <-headers)
}

// started returns the profile that init writes for a role.
func started(t *testing.T, role string) string {
	dir := t.TempDir()
	tool(t, "", "init", role, "--dir", dir).ok(t)
	return read(filepath.Join(dir, role+".json"))
}

func TestCheckRoles(t *testing.T) {
	for _, role := range []string{"merchant", "platform"} {
		Equal(t, "role", decode[audit](t, tool(t, started(t, role), "check", "--json", "-")).Role, role)
	}
	tool(t, started(t, "merchant"), "check", "--role", "platform", "-").fails(t, 1, "spec is missing")
	tool(t, "", "check", "--role", "buyer", "-").fails(t, 2, "merchant or platform")
	tool(t, "", "check", "--role", "merchant", "a.json", "b.json").fails(t, 2, "one profile")
}

func TestCheckNegotiates(t *testing.T) {
	merchant, platform := started(t, "merchant"), started(t, "platform")
	want := tool(t, "", "check", "--json", file(t, merchant), file(t, platform))
	swapped := tool(t, "", "check", "--json", file(t, platform), file(t, merchant))
	for _, r := range []result{want, swapped} {
		p := decode[pairing](t, r)
		Equal(t, "outcome", fmt.Sprint(r.exit, " ", p.Version, " ", p.Capabilities),
			"0 2026-08-25 map[dev.ucp.shopping.checkout:2026-08-25 dev.ucp.shopping.order:2026-08-25]")
	}
	Contains(t, tool(t, platform, "check", file(t, merchant), "-").ok(t), "capability  dev.ucp.shopping.order 2026-08-25")
	tool(t, read(newParty(t).profile), "check", file(t, merchant), "-").fails(t, 1, "capabilities_incompatible")
	tool(t, "[]", "check", file(t, merchant), "-").fails(t, 1, "could not be read")

	older := strings.NewReplacer("2026-08-25", "2026-04-08")
	tool(t, older.Replace(platform), "check", file(t, merchant), "-").fails(t, 1, "version_unsupported")
	server, flags := serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=60")
		_, _ = io.WriteString(w, older.Replace(merchant))
	}))
	both := file(t, strings.Replace(merchant, `"services"`, `"supported_versions":{"2026-04-08":"`+server.URL+`/old"},"services"`, 1))
	Contains(t, tool(t, older.Replace(platform), append([]string{"check", both, "-"}, flags...)...).ok(t), "version     2026-04-08")
	Contains(t, tool(t, "", append([]string{"check", server.URL + "/old"}, flags...)...).ok(t), "role     merchant, on UCP 2026-04-08")
	tool(t, older.Replace(platform), "check", both, "-").fails(t, 1, "--allow-loopback")
}

func TestARefusedAddressNamesTheFlags(t *testing.T) {
	refusal := profile.Network{}.CheckAddr(netip.MustParseAddr("10.0.0.1"))
	Contains(t, networkHint(&profile.Error{Kind: profile.ErrInvalidURL, Err: refusal}), "--allow-prefix")
	Equal(t, "the hint for another failure", networkHint(profile.ErrUnreachable), "")
}

func TestNetworkFlags(t *testing.T) {
	p := newParty(t)
	server, flags := serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, read(p.profile))
	}))
	signed := p.sign(t, "GET / HTTP/1.1\nHost: shop.example\n", "--profile-url", server.URL)
	verify := func(more ...string) result {
		return tool(t, signed, append([]string{"verify", "-", "--cacert", flags[2]}, more...)...)
	}
	verify("--allow-prefix", "127.0.0.0/8", "--allow-prefix", "::1/128").ok(t)
	verify("--allow-prefix", "::1/128").fails(t, 1, "--allow-prefix")
	verify("--allow-prefix", "127.0.0.1").fails(t, 2, "--allow-prefix")
	verify("--cacert", p.profile).fails(t, 2, "no PEM certificate")
	tool(t, "", "send", "--key", p.key, "--profile-url", agentURL, server.URL,
		"--verify-response", server.URL, "--allow-prefix", "::1/128").fails(t, 1, "--allow-prefix")
}

func TestRedirectsAreNamedAndNotFollowed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Equal(t, "path", r.URL.Path, profile.WellKnownPath)
		http.Redirect(w, r, "/www/ucp?secret", http.StatusMovedPermanently)
	}))
	defer server.Close()
	url := server.URL + profile.WellKnownPath
	target := server.URL + `/www/ucp"`
	tool(t, "", "check", "--allow-loopback", server.URL).fails(t, 1, target)
	tool(t, "", "send", "--throwaway", url).fails(t, 1, target)
	Contains(t, tool(t, "", "send", "--key", newParty(t).key, "--profile-url", agentURL, url).stderr, target)

	listing := file(t, string(Supporting(ShopProfile("2026-08-25", server.URL), "2026-04-08", url)))
	platform := string(AgentProfile("2026-04-08", "https://agent.example", Checkout))
	tool(t, platform, "check", "--allow-loopback", listing, "-").fails(t, 1, target)
}

func TestCheckABusinessThatDoesNoShopping(t *testing.T) {
	document := tool(t, fmt.Sprintf(innProfile, "https://inn.example"), "keys", "--mirror", "--profile", "-", newParty(t).key)
	r := tool(t, document.ok(t), "check", "--json", "-")
	Equal(t, "findings", findings(t, r), "|")
	Equal(t, "role", decode[audit](t, r).Role, "merchant")
}

func TestCheckFindsACapabilityWithoutAnEndpoint(t *testing.T) {
	key := newParty(t).key
	check := func(document string) result {
		return tool(t, tool(t, document, "keys", "--mirror", "--profile", "-", key).ok(t), "check", "--json", "-")
	}
	shop := string(ShopProfile("2026-08-25", "https://shop.example", Checkout, Discount))
	first := fmt.Sprintf(firstProfile, "https://shop.example")
	misnamed := strings.NewReplacer(`"dev.ucp.shopping":`, `"dev.ucp.shop":`)
	for document, want := range map[string]string{
		shop:                    "|",
		first:                   "|",
		misnamed.Replace(shop):  "no_endpoint |",
		misnamed.Replace(first): "no_endpoint |",
		strings.ReplaceAll(shop, `"2026-08-25","transport"`, `"2026-04-08","transport"`): "no_endpoint | entry_ignored entry_ignored",
		strings.NewReplacer(`"rest"`, `"embedded"`, `"mcp"`, `"embedded"`).Replace(shop): "no_endpoint |",
		strings.NewReplacer(`"rest"`, `"a2a"`, `"mcp"`, `"embedded"`).Replace(shop):      "|",
		strings.Replace(shop, Discount, "dev.ucp.common.location.search", 1):             "no_endpoint |",
		string(AgentProfile("2026-08-25", "https://agent.example", Checkout)):            "|",
	} {
		Equal(t, document, findings(t, check(document)), want)
	}
	check(misnamed.Replace(shop)).fails(t, 1, `ucp.services[\"dev.ucp.shopping\"], and the services that have one are [\"dev.ucp.shop\"]`)
}
