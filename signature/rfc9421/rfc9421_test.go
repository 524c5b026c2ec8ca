package rfc9421_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

func view(raw, request, scheme string) rfc9421.Message {
	if !strings.HasPrefix(raw, "HTTP/") {
		m := rfc9421.FromRequest(Request(raw))
		m.Scheme = scheme
		return m
	}
	resp := Response(raw)
	_, _ = io.Copy(io.Discard, resp.Body) // for the trailers
	m := rfc9421.FromResponse(resp)
	if request != "" {
		m.Request = new(view(request, "", scheme))
	}
	return m
}

// line returns the base's line for one component, or "error".
func line(m rfc9421.Message, identifier string) string {
	c, err := rfc9421.ParseComponent(identifier)
	if err != nil {
		return "error"
	}
	base, err := m.Base(Must(rfc9421.NewInput([]rfc9421.Component{c}, rfc9421.Params{})))
	if err != nil {
		return "error"
	}
	first, _, _ := strings.Cut(string(base), "\n")
	return first
}

func TestComponentVectors(t *testing.T) {
	for _, v := range Vectors[struct {
		Name, Message, Request, Scheme, Component, Expected string
		FieldType                                           string `json:"field_type"`
	}](t, "rfc9421-components.json") {
		m := view(v.Message, v.Request, v.Scheme)
		if v.FieldType == "dictionary" {
			m.FieldTypes = map[string]rfc9421.FieldType{"example-dict": rfc9421.Dictionary}
		}
		Equal(t, v.Name, line(m, v.Component), v.Expected)
	}
}

func TestMessageVectors(t *testing.T) {
	for _, file := range []string{"rfc9421-messages.json", "web-bot-auth.json"} {
		for _, v := range Vectors[struct {
			Name, Message, Request, Scheme, Label, Algorithm string
			Base                                             string `json:"signature_base"`
			JWK                                              json.RawMessage
			Valid                                            bool
		}](t, file) {
			m := view(v.Message, v.Request, v.Scheme)
			all := Must(rfc9421.Parse(m.Header, rfc9421.Limits{}))
			s := all[slices.IndexFunc(all, func(s rfc9421.Signature) bool { return s.Label == v.Label })]
			NoError(t, s.Err)
			base := Must(m.Base(s.Input))
			Equal(t, v.Name, string(base), v.Base)
			if v.JWK != nil {
				key := Must(jwk.ParsePublic(v.JWK))
				Equal(t, v.Name+" algorithm", key.Algorithm().HTTPName(), v.Algorithm)
				Equal(t, v.Name+" valid", key.Verify(base, s.Value) == nil, v.Valid)
			}
		}
	}
}

func TestComponentValues(t *testing.T) {
	const headers = " HTTP/1.1\r\nHost: a.example\r\nList: a,  (b   :YQ:)\r\nText: caf\xc3\xa9\r\n\r\n"
	for _, test := range [][3]string{
		{"GET https://a.example", "@path", "/"},
		{"GET https://a.example?x=/y", "@path", "/"},
		{"GET x:/admin", "@path", "/admin"}, // net/http routes this to /admin, so it must not pass for /
		{"GET x:/admin://a/b", "@path", "/admin://a/b"},
		{"GET //a/b", "@path", "//a/b"},
		{"GET *", "@path", "*"},
		{"OPTIONS *", "@path", "/"},
		{"GET /a:/b", "@path", "/a:/b"},
		{"OPTIONS *", "@target-uri", "https://a.example"},
		{"GET /?a=%zz~*%2", `@query-param;name="a"`, "%25zz%7E*%252"},
		{"GET /?a=1;b=2", `@query-param;name="a"`, "1%3Bb%3D2"},
		{"GET /?a=%41", `@query-param;name="a"`, "A"},
		{"GET /?a=1&b=" + strings.Repeat("x", 20_000), `@query-param;name="a"`, "error"},
		{"GET /", "list;sf", "a, (b :YQ==:)"},
		{"GET /", `list;key="a"`, "error"},
		{"GET /", "host;sf", "error"},
		{"GET /", "text", "error"},
		{"GET /", "text;bs", ":Y2Fmw6k=:"},
		{"GET /", "List", "error"},
		{"GET /", "list;bs=?0", "error"},
		{"GET /", "@signature-params", "error"},
		{"GET /", "@method;tr", "error"},
	} {
		m := view(test[0]+headers, "", "https")
		m.FieldTypes = map[string]rfc9421.FieldType{"list": rfc9421.List}
		got := line(m, test[1])
		if _, value, ok := strings.Cut(got, ": "); ok {
			got = value
		}
		Equal(t, fmt.Sprintf("%s of %.30s", test[1], test[0]), got, test[2])
	}
	forged := rfc9421.Message{Header: http.Header{"A": {"1\n\"@method\": GET"}}}
	Equal(t, "a value with a line feed", line(forged, "a"), "error")
}

func TestOneBadSignatureLeavesTheOthers(t *testing.T) {
	h := http.Header{
		"Signature-Input": {`a=("x";sf;req "x";req;sf), b=(x), c=();created="1", d=7, e=()`, `f=("x" "y" "z"), good=( "x";tr;bs  );z=?1;created=01`},
		"Signature":       {"a=:YQ:, b=::, c=::, d=::, f=::, good=:YWI:"},
	}
	all := Must(rfc9421.Parse(h, rfc9421.Limits{MaxComponents: 2}))
	for i, want := range []string{"listed twice", "quoted string", "wrong type", "not a list", "no member e=", "more than 2 components"} {
		ErrorContains(t, all[i].Err, want)
	}
	NoError(t, all[6].Err)
	Equal(t, "input", all[6].Input.String(), `("x";tr;bs);z;created=1`)
	Equal(t, "value", string(all[6].Value), "ab")

	_, err := rfc9421.Parse(h, rfc9421.Limits{MaxSignatures: 6})
	ErrorContains(t, err, "more than 6 signatures")
	_, err = rfc9421.Parse(h, rfc9421.Limits{MaxHeaderBytes: 80})
	ErrorContains(t, err, "longer than 80")
}

func TestAttachReplacesOnlyItsLabel(t *testing.T) {
	h := http.Header{"Signature-Input": {`mine=("a")`, `cdn=("b");tag="x"`}, "Signature": {"mine=:YQ==:, cdn=:Yg==:"}}
	input := Must(rfc9421.NewInput(nil, rfc9421.Params{KeyID: `a"\`}))
	NoError(t, rfc9421.Attach(h, "mine", input, []byte("c")))
	Equal(t, "inputs", h.Get("Signature-Input"), `cdn=("b");tag="x", mine=();keyid="a\"\\"`)
	Equal(t, "values", h.Get("Signature"), "cdn=:Yg==:, mine=:Yw==:")
	ErrorContains(t, rfc9421.Attach(h, "a=1, b", input, nil), "label")
	_, err := rfc9421.NewInput(nil, rfc9421.Params{Nonce: "a\r\nb"})
	ErrorContains(t, err, "printable")
}

func FuzzParseAndBase(f *testing.F) {
	f.Add(`a=("@path" "@query-param";name="q" "x";key="k" "x";sf "x";bs);created=1;n=1.5;d=%"a"`, "a=:YQ:", "/p?q=%4", "k=(:YQ: b);c")
	f.Add(`a=("@target-uri" "@authority");keyid="k"`, "a=::", "https://h", "")
	f.Fuzz(func(t *testing.T, input, value, target, field string) {
		m := rfc9421.Message{
			Method: "GET", Scheme: "https", Authority: "h", Target: target, FieldTypes: map[string]rfc9421.FieldType{"x": rfc9421.Dictionary},
			Header: http.Header{"Signature-Input": {input}, "Signature": {value}, "X": {field}},
		}
		all, _ := rfc9421.Parse(m.Header, rfc9421.Limits{})
		for _, s := range all {
			base, err := m.Base(s.Input)
			if s.Err != nil || err != nil {
				continue
			}
			Equal(t, "lines", strings.Count(string(base), "\n"), len(slices.Collect(s.Input.Components())))
			h := http.Header{}
			NoError(t, rfc9421.Attach(h, s.Label, s.Input, s.Value))
			again := Must(rfc9421.Parse(h, rfc9421.Limits{MaxHeaderBytes: 1 << 20}))[0]
			Equal(t, "input after a round trip", again.Input.String(), s.Input.String())
			Equal(t, "value after a round trip", string(again.Value), string(s.Value))
		}
	})
}

func TestWhatHasNoValue(t *testing.T) {
	long := `a="` + strings.Repeat("x", 9000) + `"`
	request := rfc9421.Message{
		Method: "GET", Target: "/?=1", Header: http.Header{"A": {long}, "B": {long}, "List": {"a"}, "Odd": {"a"}, "Content-Type": {"a/b;  c"}},
		FieldTypes: map[string]rfc9421.FieldType{"a": rfc9421.Dictionary, "list": rfc9421.List, "odd": 9},
	}
	request.Request = &request
	for _, identifier := range []string{"@method;req", "@authority", "@query-param", `list;key="a"`, "odd;sf"} {
		Equal(t, identifier, line(request, identifier), "error")
	}
	Equal(t, "a response without its request", line(rfc9421.Message{Status: 200}, "@method;req"), "error")
	Equal(t, "an item", line(request, "content-type;sf"), `"content-type";sf: a/b;c`)

	base := func(first, second string) error {
		_, err := request.Base(Must(rfc9421.NewInput([]rfc9421.Component{Must(rfc9421.ParseComponent(first)), Must(rfc9421.ParseComponent(second))}, rfc9421.Params{})))
		return err
	}
	NoError(t, base(`a;key="a"`, "a;sf"))
	ErrorContains(t, base(`a;key="a"`, `b;key="a"`), "more than 16384 bytes")
}

func TestAnInputMustBeValid(t *testing.T) {
	_, err := new(rfc9421.Message).Base(rfc9421.Input{})
	ErrorContains(t, err, "Input is empty")
	ErrorContains(t, rfc9421.Attach(http.Header{}, "a", rfc9421.Input{}, nil), "Input is empty")
	_, err = rfc9421.NewInput([]rfc9421.Component{{}}, rfc9421.Params{})
	ErrorContains(t, err, "component is empty")
	for _, seconds := range []int64{-1, 1e15} {
		_, err = rfc9421.NewInput(nil, rfc9421.Params{Expires: time.Unix(seconds, 0)})
		ErrorContains(t, err, "out of range")
	}
}

func TestEveryLineAndParenthesisCounts(t *testing.T) {
	all := Must(rfc9421.Parse(http.Header{"Signature-Input": {`a=("x")`}, "Signature": {"a=:YQ==:", "a=:Yg==:"}}, rfc9421.Limits{}))
	Equal(t, "the last value", string(all[0].Value), "b")
	for _, input := range []string{`a=("x`, `a=x")`} {
		_, err := rfc9421.Parse(http.Header{"Signature-Input": {input}, "Signature": {"a=:YQ==:"}}, rfc9421.Limits{})
		ErrorContains(t, err, "not a valid")
	}
}

func TestFromRequest(t *testing.T) {
	Equal(t, "over TLS", rfc9421.FromRequest(&http.Request{TLS: new(tls.ConnectionState)}).Scheme, "https")
	m := rfc9421.FromRequest(&http.Request{ContentLength: 2, TransferEncoding: []string{"chunked"}})
	Equal(t, "fields outside the map", line(m, "content-length")+line(m, "transfer-encoding"), `"content-length": 2"transfer-encoding": chunked`)
	Equal(t, "CONNECT", rfc9421.FromRequest(Must(http.NewRequest("CONNECT", "https://a.example:1", nil))).Target, "a.example:1")
}
