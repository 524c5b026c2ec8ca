package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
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
	document := func(ucp, rest string) string { return fmt.Sprintf(`{"ucp":{"version":"2026-08-25"%s}%s}`, ucp, rest) }
	keys := func(list ...string) string { return `,"keys":[` + strings.Join(list, ",") + `]` }
	hook := func(url string) string {
		return `,"capabilities":{"dev.ucp.shopping.order":[{"config":{"webhook_url":"` + url + `"}}]}`
	}
	for text, want := range map[string]string{
		document(hook("https://agent.example/h"), keys(a)):            "|",
		document("", keys(a)) + ",":                                   "malformed |",
		document(keys(a), ""):                                         "no_keys keys_misplaced |",
		document("", keys(a, twin)):                                   "duplicate_kid |",
		document("", keys(a, strings.Replace(a, `"a"`, `"b"`, 1))):    "| duplicate_key",
		document("", keys(read(p.key))):                               "no_keys private_key_published |",
		document("", keys(a, `{"kty":"RSA","kid":"r"}`)):              "| key_skipped",
		document("", keys(a, `{"kty":"EC","crv":"P-256","kid":"x"}`)): "key_unusable |",
		document("", keys(strings.Replace(a, `"use"`, `"u"`, 1))):     "| no_use_or_alg",
		document("", keys(strings.Replace(a, `"kid"`, `"id"`, 1))):    "no_kid |",
		document("", keys(a)+`,"signing_keys":[`+twin+`]`):            "keys_out_of_step |",
		document("", `,"signing_keys":[`+a+`]`):                       "| only_signing_keys",
		strings.Replace(document("", keys(a)), "08-25", "04-08", 1):   "| no_signing_keys",
		document(hook("http://agent.example/h"), keys(a)):             "webhook_url |",
		document(hook("https://10.0.0.1/h"), keys(a)):                 "webhook_url |",
		document(`,"webhook_url":"https://agent.example/h"`, keys(a)): "| webhook_url_misplaced",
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
	document := read(newParty(t).profile)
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
