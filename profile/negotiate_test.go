package profile_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

const checkout = "dev.ucp.shopping.checkout"

func parsed(version, members string) *profile.Document {
	return Must(profile.Parse(dated(version, `{"ucp":{"version":"@",`+members+`}}`)))
}

// shop lists checkout, order, and a chain of two extensions of checkout.
const shop = `"capabilities":{"dev.ucp.shopping.checkout":[{"version":"@",SCHEMA}],"dev.ucp.shopping.order":[{"version":"@",SCHEMA}],
	"dev.ucp.a":[{"version":"@",SCHEMA,"extends":["dev.ucp.cart","dev.ucp.shopping.checkout"]}],"dev.ucp.b":[{"version":"@",SCHEMA,"extends":"dev.ucp.a"}]}`

func TestNegotiateVersion(t *testing.T) {
	const older = `"supported_versions":{"2026-01-23":"https://s.example/jan","2026-04-08":"https://s.example/apr","draft":"https://s.example/d"}`
	source := profile.Static(map[string][]byte{"https://s.example/jan": parsed(january, shop).Raw(), "https://s.example/apr": parsed(april, shop).Raw()})
	for _, test := range []struct{ business, members, platform, want string }{
		{current, older, current, "with " + current},
		{current, older, april, "with " + april},
		{current, older, january, "with " + january},
		{current, older, first, "[2026-08-25 2026-04-08 2026-01-23]"},
		{current, older, later, "[2026-08-25 2026-04-08 2026-01-23]"},
		{current, older, "draft", "[2026-08-25 2026-04-08 2026-01-23]"},
		{april, older, current, "[2026-04-08 2026-01-23]"},
		{april, shop, january, "[2026-04-08]"},
		{january, shop, first, "with " + january},
		{january, shop, april, "[2026-01-23 2026-01-11]"},
		{january, shop, "1", "[2026-01-23 2026-01-11]"},
		{first, shop, january, "[2026-01-11]"},
		{"2026-03", shop, first, "[]"},
	} {
		a, err := profile.Negotiate(t.Context(), parsed(test.business, test.members), parsed(test.platform, shop), source)
		got := "with " + a.Business.Version()
		if err != nil {
			e := ErrorAs[*profile.VersionError](t, err)
			got = fmt.Sprint(e.Supported)
			Equal(t, "Platform", e.Platform, test.platform)
			Contains(t, e.Error(), strings.Join(e.Supported, " or "))
		} else {
			Equal(t, "Version", a.Version, test.platform)
		}
		Equal(t, test.business+" and "+test.platform, got, test.want)
	}
	_, err := profile.Negotiate(t.Context(), parsed(current, shop), parsed("<internal page>", shop), nil)
	Equal(t, "sentence", err.Error(), "the platform profile's ucp.version is not a date; use a platform profile of version 2026-08-25")
	_, err = profile.Negotiate(t.Context(), parsed(current, shop), parsed(april, shop), nil)
	ErrorContains(t, err, "UCP version 2026-04-08 is not supported")
	_, err = profile.Negotiate(t.Context(), nil, nil, nil)
	ErrorContains(t, err, "names no valid version")
}

func TestOlderProfileIsChecked(t *testing.T) {
	const older = `"supported_versions":{"2026-04-08":"https://s.example/apr"}`
	serving := func(doc *profile.Document) profile.Source {
		return profile.Static(map[string][]byte{"https://s.example/apr": doc.Raw()})
	}
	for _, test := range []struct {
		source profile.Source
		want   error
	}{
		{nil, profile.ErrUnreachable}, {profile.Static(nil), profile.ErrNotTrusted},
		{serving(parsed(current, shop)), profile.ErrMalformed},
		{serving(parsed(april, older)), nil}, // its own supported_versions is never followed
	} {
		_, err := profile.Negotiate(t.Context(), parsed(current, older), parsed(april, shop), test.source)
		is(t, err, test.want)
	}
}

func TestEntriesThatMustBeIgnored(t *testing.T) {
	const vendor, good = "com.example.pay", `"version":"@","schema":"https://example.com/s"`
	active := func(version, name, business, platform string) bool {
		list := func(entry string) *profile.Document {
			return parsed(version, `"capabilities":{"`+name+`":[{`+entry+`}]}`)
		}
		return Must(profile.Negotiate(t.Context(), list(business), list(platform), nil)).Capabilities[name] != ""
	}
	for schema, bound := range map[string]bool{
		`"https://example.com/s"`: true, `"https://PAY.example.com.:8443/s"`: true,
		`"http://example.com/s"`: false, `"https://u@example.com/s"`: false, `"https://example.com@evil.example/"`: false, `"https://cdn.example.com/s"`: false,
		`"https://exam.com/s"`: false, `"https://com/s"`: false, `"https://%"`: false, `7`: false,
	} {
		entry := `"version":"@","schema":` + schema
		Equal(t, "the business's "+schema, active(current, vendor, entry, good), bound)
		Equal(t, "the platform's "+schema, active(later, vendor, good, entry), bound)
		Equal(t, "in April, "+schema, active(april, vendor, entry, entry), true)
	}
	const bare, old, address = `"version":"@"`, `"version":"2026-01-11",SCHEMA`, `"version":"@","schema":"https://4.3.2.1/"`
	Equal(t, "an address as the domain", active(current, "1.2.3.4.x", address, address), false)
	Equal(t, "a business with no schema", active(current, vendor, bare, good), false)
	Equal(t, "a platform with no schema", active(current, vendor, good, bare), true)
	Equal(t, "no schema in April", active(april, vendor, bare, bare), true)
	Equal(t, "another release's entry", active(current, checkout, old, old), false)
	Equal(t, "the same in April", active(april, checkout, old, old), true)
	Equal(t, "extends given twice", active(april, vendor, bare+`,"extends":"a.b","extends":null`, bare), false)
	Equal(t, "another letter case", active(january, vendor, bare, `"Version":"@"`), false)
	Equal(t, "a name past the limit", active(april, strings.Repeat("a", 256), bare, bare), false)
	Equal(t, "a name given twice", parsed(april, `"capabilities":{"a.b":[{"version":"@"}],"a.b":[{"version":"@"}]}`).Lists("a.b"), false)
}

// The model repeats UCP's four steps as they are written.
func TestNegotiateAgreesWithTheModel(t *testing.T) {
	type entry struct {
		Version string   `json:"version"`
		Extends []string `json:"extends,omitempty"`
	}
	names := rapid.SampledFrom([]string{"x.a", "x.b", "x.c", "x.d", "x.e"})
	sides := rapid.MapOfN(names, rapid.SliceOfNDistinct(rapid.Custom(func(t *rapid.T) entry {
		return entry{rapid.SampledFrom([]string{first, january, april}).Draw(t, "version"), rapid.SliceOfN(names, 0, 2).Draw(t, "extends")}
	}), 1, 3, func(e entry) string { return e.Version }), 3, 5)
	SeedProperties(t)
	rapid.Check(t, func(rt *rapid.T) {
		business, platform := sides.Draw(rt, "business"), sides.Draw(rt, "platform")
		want, parents := map[string]string{}, map[string][]string{}
		for name, entries := range business {
			for _, e := range entries {
				if e.Version > want[name] && slices.ContainsFunc(platform[name], func(p entry) bool { return p.Version == e.Version }) {
					want[name], parents[name] = e.Version, e.Extends
				}
			}
		}
		extendsOneOf := func(name string, set map[string]string) bool {
			return slices.ContainsFunc(parents[name], func(parent string) bool { return set[parent] != "" })
		}
		for range business {
			maps.DeleteFunc(want, func(name, _ string) bool { return len(parents[name]) > 0 && !extendsOneOf(name, want) })
		}
		document := func(side map[string][]entry) *profile.Document {
			return parsed(april, `"capabilities":`+string(Must(json.Marshal(side))))
		}
		a := Must(profile.Negotiate(t.Context(), document(business), document(platform), nil))

		relevant := map[string]string{}
		for range business {
			for name, version := range want {
				if name == "x.a" || extendsOneOf(name, relevant) {
					relevant[name] = version
				}
			}
		}
		var ucp struct{ Capabilities map[string][]entry }
		NoError(t, json.Unmarshal(a.UCP("x.a"), &ucp))
		if !maps.Equal(a.Capabilities, want) || !maps.EqualFunc(ucp.Capabilities, relevant, func(e []entry, v string) bool { return e[0].Version == v }) {
			rt.Fatalf("got %v and %s; want %v and %v", a.Capabilities, a.UCP("x.a"), want, relevant)
		}
	})
}

func TestResponsesTakeTheAgreedShape(t *testing.T) {
	a := Must(profile.Negotiate(t.Context(), parsed(current, shop), parsed(current, shop), nil))
	Equal(t, "ucp", string(a.UCP(checkout)), string(dated(current,
		`{"version":"@","capabilities":{"dev.ucp.a":[{"version":"@"}],"dev.ucp.b":[{"version":"@"}],"dev.ucp.shopping.checkout":[{"version":"@"}]},"payment_handlers":{}}`)))
	Equal(t, "an inactive capability", string(a.UCP("dev.ucp.cart")), `{"version":"2026-08-25","capabilities":{}}`)
	Equal(t, "incompatible", string(a.Incompatible(`a"b`, "https://s.example/")), `{"ucp":{"version":"2026-08-25","status":"error","capabilities":{}},`+
		`"messages":[{"type":"error","code":"capabilities_incompatible","content":"This operation needs the capability a\"b, and the two profiles do not `+
		`list it in a common version.","severity":"unrecoverable"}],"continue_url":"https://s.example/"}`)

	platform := parsed(first, `"capabilities":[{"name":"dev.ucp.shopping.checkout","version":"@"},{"name":"dev.ucp.b","version":"@"},{"version":"@"}]`)
	Equal(t, "an entry with no name", platform.Lists(""), false)
	a = Must(profile.Negotiate(t.Context(), parsed(january, shop), platform, nil))
	Equal(t, "ucp", string(a.UCP(checkout)), `{"version":"2026-01-11","capabilities":[{"name":"dev.ucp.shopping.checkout","version":"2026-01-23"}]}`)
	Equal(t, "active", len(a.Capabilities), 1)
	for _, part := range []string{`"capabilities":[]},"status":"requires_escalation"`, `"message":"This`, `"severity":"requires_buyer_input"}]}`} {
		Contains(t, string(a.Incompatible("a.b", "")), part)
	}
}

func TestOnlyResponsesThatTakePaymentListTheHandlers(t *testing.T) {
	const handlers = `{"com.example.pay":[{"id":"p","version":"2025-05-05","config":{"merchant":"m"}}]}`
	for _, test := range []struct{ business, listed, platform, capability, want string }{
		{current, handlers, current, checkout, handlers},
		{current, handlers, current, "dev.ucp.food.checkout", handlers},
		{current, handlers, current, "dev.ucp.lodging.booking", handlers},
		{current, handlers, current, "dev.ucp.shopping.order", ""},
		{current, handlers, current, "dev.ucp.shopping.cart", ""},
		{current, "[7]", current, checkout, "{}"},
		{january, handlers, january, checkout, handlers},
		{january, handlers, first, checkout, ""},
	} {
		business := parsed(test.business, shop+`,"payment_handlers":`+test.listed)
		platform := parsed(test.platform, shop+`,"payment_handlers":{"com.example.other":[]}`)
		a := Must(profile.Negotiate(t.Context(), business, platform, nil))
		var ucp map[string]json.RawMessage
		NoError(t, json.Unmarshal(a.UCP(test.capability), &ucp))
		Equal(t, fmt.Sprint(test), string(ucp["payment_handlers"]), test.want)
	}
	Contains(t, string(profile.Agreement{Version: current}.UCP(checkout)), `"payment_handlers":{}`)
}

func TestDocumentReadsEveryShape(t *testing.T) {
	const (
		old = `{"version":"2026-01-11","transport":"rest","endpoint":"old"}`
		own = `{"version":"@","transport":"rest","endpoint":"own"},{"version":"@","transport":"mcp","endpoint":"tools"}`
	)
	for _, test := range []struct{ version, service, want string }{
		{current, `[` + old + `,` + own + `]`, "own,tools"},
		{april, `[{"version":"@","transport":"rest"},` + old + `,` + own + `]`, "own,tools"},
		{april, `[` + old + `]`, "old,"},
		{current, `[` + old + `]`, ","},
		{first, `{"version":"@","rest":{"endpoint":"own"},"mcp":{"endpoint":"tools"}}`, "own,tools"},
		{current, `7`, ","},
	} {
		doc := parsed(test.version, `"services":{"com.other":[`+own+`],"dev.ucp.shopping":`+test.service+`}`)
		Equal(t, test.service, doc.Endpoint("rest")+","+doc.Endpoint("mcp")+doc.Endpoint("a2a"), test.want)
	}
	doc := parsed(first, `"supported_versions":{"2025-01-01":"u","2025-01-02":7},"capabilities":[
		{"name":"a.b","version":"@","config":{"webhook_url":"other"}},{"name":"dev.ucp.shopping.order","config":{"webhook_url":"orders"}},
		{"name":"dev.ucp.shopping.order","version":"@"}]`)
	Equal(t, "webhook URL", doc.WebhookURL(), "orders")
	Equal(t, "Lists", doc.Lists("a.b") && !doc.Lists(checkout), true)
	clear(doc.SupportedVersions())
	Equal(t, "SupportedVersions", fmt.Sprint(doc.SupportedVersions()), "map[2025-01-01:u]")
}

func TestOlderSupportedVersionMirrorsKeys(t *testing.T) {
	for version, mirrored := range map[string]bool{april: true, current: false} {
		h := publish(string(parsed(later, `"supported_versions":{"`+version+`":"https://s.example/p"}`).Raw()), newKey("a"))
		Equal(t, version, strings.Contains(string(h.Document().Raw()), "signing_keys"), mirrored)
	}
}

func BenchmarkNegotiate(b *testing.B) {
	business, platform := parsed(current, shop), parsed(current, shop)
	b.ReportAllocs()
	for b.Loop() {
		Must(profile.Negotiate(b.Context(), business, platform, nil))
	}
}

// BenchmarkHostileProfile parses a chain of orphaned extensions and negotiates it
// with itself. Four times the length should take about four times as long.
func BenchmarkHostileProfile(b *testing.B) {
	for _, length := range []int{1200, 4800} {
		chain := make([]string, length)
		for i := range chain {
			chain[i] = fmt.Sprintf(`"%d":[{"version":"@","extends":"%d"}]`, i, i+1)
		}
		data := parsed(april, `"capabilities":{`+strings.Join(chain, ",")+`}`).Raw()
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				doc := Must(profile.Parse(data))
				Equal(b, "active", len(Must(profile.Negotiate(b.Context(), doc, doc, nil)).Capabilities), 0)
			}
		})
	}
}
