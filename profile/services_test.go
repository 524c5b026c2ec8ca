package profile_test

import (
	"fmt"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

func TestEveryServiceHasItsEndpoints(t *testing.T) {
	for release, services := range map[string]string{
		"2026-01-11": `{
			"dev.ucp.lodging":{"version":"2026-01-11","rest":{"endpoint":"https://inn.example/rooms"}},
			"com.example.spa":{"version":"2020-01-01","mcp":{"endpoint":"https://inn.example/spa"}},
			"dev.ucp.shopping":{"version":"2026-01-11","a2a":{"endpoint":"https://inn.example/card"}}}`,
		"2026-04-08": `{
			"dev.ucp.lodging":[
				{"version":"2026-01-23","transport":"rest","endpoint":"https://inn.example/old"},
				{"version":"2026-04-08","transport":"rest","endpoint":"https://inn.example/rooms"}],
			"com.example.spa":[{"version":"2020-01-01","transport":"mcp","endpoint":"https://inn.example/spa"}],
			"dev.ucp.shopping":[{"version":"2026-04-08","transport":"embedded"}]}`,
		"2026-08-25": `{
			"dev.ucp.lodging":[
				{"version":"2026-04-08","transport":"mcp","endpoint":"https://inn.example/old"},
				{"version":"2026-08-25","transport":"rest","endpoint":"https://inn.example/rooms"}],
			"com.example.spa":[{"version":"2020-01-01","transport":"mcp","endpoint":"https://inn.example/spa",
				"schema":"https://example.com/spa.json"}],
			"com.example.gym":[{"version":"2020-01-01","transport":"mcp","endpoint":"https://inn.example/gym",
				"schema":"https://elsewhere.example/gym.json"}]}`,
	} {
		doc := Must(profile.Parse(fmt.Appendf(nil, `{"ucp":{"version":%q,"services":%s}}`, release, services)))
		Equal(t, release+" services", fmt.Sprint(doc.Services()), "[com.example.spa dev.ucp.lodging]")
		Equal(t, release+" lodging on REST", doc.EndpointOf("dev.ucp.lodging", "rest"), "https://inn.example/rooms")
		Equal(t, release+" lodging on MCP", doc.EndpointOf("dev.ucp.lodging", "mcp"), "")
		Equal(t, release+" spa on MCP", doc.EndpointOf("com.example.spa", "mcp"), "https://inn.example/spa")
		Equal(t, release+" shopping", doc.Endpoint("rest"), "")
	}
	var none *profile.Document
	Equal(t, "a nil document's services", len(none.Services()), 0)
	Equal(t, "a nil document's endpoint", none.EndpointOf("dev.ucp.lodging", "rest"), "")
}
