package ucpsig_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// These invented profiles have shapes that shops really publish. Each is usable on a release, or
// has an error.
var shopShapes = []struct{ name, document, release, err string }{
	{
		name: "current, on MCP, with older releases on another host", release: "2026-08-25",
		document: `{"ucp":{"version":"2026-08-25","supported_versions":{"2026-04-08":"https:\/\/host.example\/2026-04-08"},
			"services":{"dev.ucp.shopping":[{"version":"2026-08-25","transport":"embedded"},
				{"version":"2026-08-25","transport":"mcp","endpoint":"https:\/\/shop.example\/api"}]}}}`,
	},
	{
		name: "current, with the service object of 2026-01-11", release: "2026-08-25",
		document: `{"ucp":{"version":"2026-08-25","services":{"dev.ucp.shopping":
			{"version":"2026-08-25","rest":{"endpoint":"https://shop.example/api"}}}}}`,
	},
	{
		name: "April, listing itself among the older releases", release: "2026-04-08",
		document: `{"ucp":{"version":"2026-04-08","supported_versions":{"2026-04-08":"https://host.example/2026-04-08"},
			"services":{"dev.ucp.shopping":[{"version":"2026-04-08","transport":"mcp","endpoint":"https://shop.example/api"}]}}}`,
	},
	{
		name: "April, with its own schema and no keys", release: "2026-04-08",
		document: `{"signing_keys":[],"ucp":{"version":"2026-04-08","capabilities":{},"services":{"dev.ucp.shopping":[
			{"version":"2026-04-08","transport":"rest","schema":"https://shop.example/openapi.json",
				"endpoint":"https://shop.example/api"}]}}}`,
	},
	{
		name: "2026-01-23, with the shapes of 2026-01-11", release: "2026-01-23",
		document: `{"ucp":{"version":"2026-01-23","capabilities":[{"name":"dev.ucp.shopping.checkout","version":"2026-01-23"}],
			"services":{"dev.ucp.shopping":{"version":"2026-01-23","rest":{"endpoint":"https://shop.example/api"}}}}}`,
	},
	{
		name: "a path as the endpoint", release: "2026-01-23",
		document: `{"ucp":{"version":"2026-01-23","services":{"dev.ucp.shopping":[
			{"version":"2026-01-23","transport":"rest","endpoint":"/api"}]}}}`,
	},
	{
		name: "no ucp object around the members", release: "2026-01-23",
		document: `{"version":"2026-01-23","services":{"dev.ucp.shopping":[
			{"version":"2026-01-23","transport":"rest","endpoint":"https://shop.example/api"}]}}`,
	},
	{
		name: "dated between two releases", release: "2026-01-23",
		document: `{"ucp":{"version":"2026-02-14","services":{"dev.ucp.shopping":[
			{"version":"2026-02-14","transport":"rest","endpoint":"https://shop.example/api"}]}}}`,
	},
	{
		name: "2026-01-11", release: "2026-01-11",
		document: `{"payment":{"handlers":[]},"ucp":{"version":"2026-01-11","capabilities":[],
			"services":{"dev.ucp.shopping":{"version":"2026-01-11","rest":{"endpoint":"https://shop.example/api"}}}}}`,
	},
	{name: "no services", document: `{"ucp":{"version":"2026-01-11"},"capabilities":["checkout"]}`, err: "endpoint"},
	{name: "a number as the version", document: `{"ucp":{"version":"1.0"}}`, err: "ucp.version must be a date"},
	{name: "ucp as a string", document: `{"ucp":"1.0","services":[]}`, err: `"ucp" object`},
	{name: "another format", document: `{"version":"1.0","services":[]}`, err: `"ucp" object`},
	{
		name: "an endpoint with a host and no scheme", err: "endpoint",
		document: `{"ucp":{"version":"2026-04-08","services":{"dev.ucp.shopping":[
			{"version":"2026-04-08","transport":"rest","endpoint":"//host.example/api"}]}}}`,
	},
}

func TestDiscoverShopsOfEveryShape(t *testing.T) {
	for _, shape := range shopShapes {
		t.Run(shape.name, func(t *testing.T) {
			agent := Must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
				Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
				ProfileURL: agentOrigin + "/profile.json?v=1",
				Profile:    AgentProfile(current, agentOrigin, Checkout, Order),
				Keys:       []*jwk.PrivateKey{newKey()},
				Releases:   everyOlderRelease,
				Profiles:   profile.Static(map[string][]byte{shopOrigin + profile.WellKnownPath: []byte(shape.document)}),
			}))
			business, err := agent.Discover(t.Context(), shopOrigin)
			if shape.err != "" {
				ErrorContains(t, err, shape.err)
				return
			}
			NoError(t, err)
			Equal(t, "release", business.Version, shape.release)
			Equal(t, "endpoint", business.Endpoint(), shopOrigin+"/api")
		})
	}
}

func TestAFetchedProfilesPathIsOnItsOrigin(t *testing.T) {
	shop := newSite(t)
	shop.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(ShopProfile(current, "", Checkout))
	})
	Equal(t, "endpoint", Must(newAgent(t, nil).Discover(t.Context(), shop.url)).Endpoint(), shop.url+"/ucp")
}

func TestOnlyTheOperatorLearnsWhereAProfileRedirects(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Equal(t, "path", r.URL.Path, profile.WellKnownPath)
		http.Redirect(w, r, "/www/ucp?secret", http.StatusMovedPermanently)
	}))
	defer server.Close()

	_, err := newAgent(t, nil).Discover(t.Context(), server.URL)
	ErrorContains(t, err, "it redirects to "+server.URL+`/www/ucp"`)

	shop := newShop(t, nil)
	stranger := signaturetest.NewParty(t, server.URL+profile.WellKnownPath)
	refusal := stranger.Do(shop.ServeMux, "POST", shop.url+pay, "{}").Body.String()
	Contains(t, refusal, "redirects are not followed")
	Equal(t, "the stranger learns the target", strings.Contains(refusal, "www"), false)
}
