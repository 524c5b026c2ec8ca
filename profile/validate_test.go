package profile_test

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

const (
	first, january, april, current, later = "2026-01-11", "2026-01-23", "2026-04-08", "2026-08-25", "2027-02-01"

	sampleBusiness = `{"ucp":{"version":"@","payment_handlers":{},"services":{"dev.ucp.shopping":[
		{"version":"@","transport":"rest","endpoint":"https://shop.example/ucp"}]}}}`
	samplePlatform = `{"ucp":{"version":"@","services":{},"payment_handlers":{},"capabilities":{"dev.ucp.shopping.order":[
		{"version":"@",SPEC,SCHEMA,"config":{"webhook_url":"https://agent.example/orders"}}]}}}`
)

// dated fills in a profile's version and its usual members.
func dated(version, text string) []byte {
	return []byte(strings.NewReplacer(`"@"`, `"`+version+`"`, "SPEC", `"spec":"https://ucp.dev/spec"`,
		"SCHEMA", `"schema":"https://ucp.dev/schema.json"`, "ENDPOINT", `"endpoint":"https://shop.example/ucp"`).Replace(text))
}

func problems(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	return nil
}

func TestValidProfilesPass(t *testing.T) {
	for _, version := range []string{january, april, current, later} {
		NoError(t, profile.Validate(dated(version, "\ufeff"+sampleBusiness), profile.Business))
		NoError(t, profile.Validate(dated(version, samplePlatform), profile.Platform))
	}
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	NoError(t, profile.Validate(Must(utf16.Bytes(dated(current, sampleBusiness))), profile.Business))
	NoError(t, profile.Validate(dated(first, `{"ucp":{"version":"@","services":{},"capabilities":[]},"keys":null}`), profile.Business))
	NoError(t, profile.Validate(dated(first, `{"ucp":{"version":"@","capabilities":[{"name":"a.b","version":"@",SPEC,SCHEMA}]}}`), profile.Platform))
	ErrorContains(t, profile.Validate(dated(current, sampleBusiness), 7), "role")
}

func TestValidateNamesEachProblem(t *testing.T) {
	const b, p = profile.Business, profile.Platform
	key := newKey("k")
	public := string(Must(key.Public().MarshalJSON()))
	private := string(Must(key.ExportJWK()))
	ucp := func(members string) string { return `{"ucp":{"version":"@",` + members + `}}` }
	with := func(members string) string { return ucp(`"services":{},"payment_handlers":{},` + members) }
	service := func(entry string) string {
		return ucp(`"payment_handlers":{},"services":{"dev.ucp.shopping":[{` + entry + `}]}`)
	}
	capability := func(entry string) string { return with(`"capabilities":{"dev.ucp.x":[{` + entry + `}]}`) }
	handler := ucp(`"services":{},"payment_handlers":{"com.example-shop.pay":[{"version":"@"}]}`)
	keys := func(members string) string {
		return `{"ucp":{"version":"@","services":{},"payment_handlers":{}},` + members + `}`
	}
	for _, test := range []struct {
		version string
		role    profile.Role
		text    string
		want    string // part of each problem in turn, between bars
	}{
		{current, b, "", "not valid JSON"},
		{current, b, "{\n\n,}", "line 3"},
		{current, b, "[]", "the profile must be a JSON object"},
		{current, b, with("\"name\":\"Caf\xe9\""), "is not UTF-8"},
		{current, b, `{"UCP":{}}`, "ucp is missing"},
		{current, b, sampleBusiness + strings.Repeat(" ", 256<<10), "larger than"},
		{"banana", p, strings.Replace(samplePlatform, `"@",SPEC`, `"2026-04-08",SPEC`, 1), "ucp.version is not valid; it must be a date"},
		{"2026-13-45", b, ucp(`"services":{},"capabilities":[]`), "ucp.version is not valid"},
		{current, b, minimal, "ucp.services is missing|ucp.payment_handlers is missing"},
		{current, b, with(`"services":{}`), "ucp.services appears twice"},
		{current, b, with(`"capabilities":null`), "ucp.capabilities is null"},
		{january, b, with(`"capabilities":[]`), "ucp.capabilities is an array"},
		{current, b, with(`"capabilities":{"a.b":{"version":"@"}}`), `ucp.capabilities["a.b"] must be an array`},
		{current, b, with(`"capabilities":{"checkout":[],"a.b":[7],"a.b":[],"\u001b.b":[]}`), `another name|["a.b"][0] must be a JSON object|twice|"\x1b.b"`},
		{current, b, with(`"supported_versions":{"@":"https://a.example","2026-04-08":"http://localhost:1/p"}`), ""},
		{april, b, with(`"supported_versions":{"draft":"https://a.example","2026-01-23":"/p?secret","2026-08-25":"https://a.example"}`), "another name|https URL|newer"},

		{current, b, service(`"version":"@","transport":"soap"`), "[0].transport is not valid|[0].endpoint is missing"},
		{current, b, service(`"version":"@","transport":"embedded"`), ""},
		{current, b, service(`"version":"@","transport":"mcp","endpoint":"http://shop.example/?secret"`), "endpoint is not valid"},
		{current, b, service(`"transport":"a2a",ENDPOINT`), "version is missing"},
		{current, b, service(`"version":"2026-04-08","transport":"rest",ENDPOINT`), "would be ignored"},
		{current, p, service(`"version":"@","transport":"rest"`), "spec is missing|schema is missing"},
		{april, p, service(`"version":"@","transport":"a2a",SPEC`), ""},
		{january, p, service(`"version":"@","transport":"a2a",SPEC`), "endpoint is missing"},

		{april, b, capability(`"version":"2026-01-11","extends":["a.b","c.d"]`), ""},
		{current, b, capability(`"version":"@"`), "schema is missing"},
		{april, p, capability(`"version":"@"`), "spec is missing|schema is missing"},
		{current, b, capability(`"version":"@","schema":"x.json","config":[]`), "absolute URL|config must be"},
		{current, b, capability(`"version":"2026-04-08",SCHEMA`), "its version is not the profile's"},
		{current, p, capability(`"version":"@",SPEC,"schema":"https://cdn.example/x"`), "its schema is not on the domain"},
		{april, b, capability(`"version":"@","extends":[]`), "extends is not valid"},
		{april, b, capability(`"version":"@","extends":["a.b",7]`), "extends is not valid"},
		{january, b, capability(`"version":"@","extends":["a.b"]`), "extends is not valid"},
		{current, b, handler, "id is missing"},
		{current, p, handler, "id is missing|spec is missing|schema is missing"},

		{first, b, ucp(`"x":0`), "services is missing|capabilities is missing"},
		{first, b, ucp(`"services":{"a.b":[]},"capabilities":{}`), "must be a JSON object|must be an array"},
		{first, b, ucp(`"services":{"a.b":{"mcp":{}}},"capabilities":[{}]`), "version|spec|mcp.schema|mcp.endpoint|[0].name|[0].version|[0].spec|[0].schema"},

		{april, b, keys(`"signing_keys":[{"kty":"EC"},{"kid":"a"}]`), "signing_keys[0].kid|signing_keys[1].kty"},
		{current, b, keys(`"keys":[{"kid":"a","kty":"EC"},{"kid":"b","kty":"OKP"},{"kid":"c","kty":"RSA"}]`), "[0].crv|[0].x|[0].y|[1].crv|[1].x"},
		{current, b, keys(`"keys":[` + public + `,` + strings.Replace(public, `"sig"`, `"enc"`, 1) + `]`), ""},
		{current, b, keys(`"keys":[` + public + `,` + private + `]`), "keys[1] cannot be used: " + jwk.ErrPrivate.Error()},
		{april, p, keys(`"signing_keys":[{"kid":"r","kty":"RSA","d":"secret"}]`), "signing_keys[0] cannot be used"},
		{april, b, with(`"keys":[` + private + `]`), "ucp.keys[0] cannot be used"},
		{current, b, keys(`"keys":[` + strings.Replace(public, "ES256", "ES384", 1) + `]`), `"alg" does not fit its curve`},
		{current, b, keys(`"keys":[{"kid":"a","kty":"EC","crv":"P-256","x":"AA","y":"AA"}]`), "not on its curve"},
		{april, b, keys(`"signing_keys":[{"kid":"a","kty":"EC","crv":"P-256"}]`), "coordinate of the key is missing"},
		{current, b, keys(`"keys":[],"keys":[],"signing_keys":{}`), "twice|must be an array"},
		{current, b, keys(`"keys":[` + strings.Repeat(`{"kid":"a","kty":"RSA"},`, 64) + `{"kid":"a","kty":"RSA"}]`), "more than 64"},
		{april, b, with(`"capabilities":{"a.b":[` + strings.Repeat("{},", 500) + `{}]}`), strings.Repeat("version is missing|", 100)},
	} {
		err := profile.Validate(dated(test.version, test.text), test.role)
		if warnings := profile.Warnings(dated(test.version, test.text), test.role); err == nil && len(warnings) > 0 {
			Equal(t, "one warning, as wanted", len(warnings) == 1 && test.want != "" && strings.Contains(warnings[0], test.want), true)
			continue
		}
		got, want := problems(err), strings.FieldsFunc(test.want, func(r rune) bool { return r == '|' })
		if len(got) != len(want) {
			t.Errorf("%s %.200s:\n%v\nwant %s", test.version, test.text, err, test.want)
			continue
		}
		for i, problem := range got {
			ErrorContains(t, problem, want[i])
			Equal(t, "ErrMalformed", errors.Is(problem, profile.ErrMalformed), true)
			Equal(t, "a query is quoted", strings.Contains(problem.Error(), "secret"), false)
		}
	}
}
