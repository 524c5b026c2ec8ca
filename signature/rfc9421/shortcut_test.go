package rfc9421_test

import (
	"net/http"
	"reflect"
	"testing"

	"github.com/dunglas/httpsfv"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// FuzzShortcut holds Parse's shortcut against its general path, which a leading
// space forces, and our serialization against that of httpsfv.
func FuzzShortcut(f *testing.F) {
	for _, input := range []string{
		`a=("@method" "x-y");created=1;keyid="k\"\\"`, `a=("x");n=-07;b;d=1.50;t=a/b`, `a=("x"); k="1";k="2" `, `a=("x" "x")`,
		`a=("x";sf "y")`, `a=("x"  "y")`, `a=("")`, `a=("X")`, `a=("x")y`, `a=("x"), a=("y")`, `a=("x");k=")"`, `a=("x\")")`,
		`a=("x");created="1"`, `a=("@query-param")`, `a=("w" "x" "y" "z")`, `b=("x")`, "a=(\"x\")\t", `a=("x")""`,
		`a=("x")`, `a=()`, `a=("x");created=1;keyid="k";alg="e";expires=2;nonce="n=";tag="t"`, `a=("x");keyid="k";created=1`,
		`a=("x");created=0`, `a=("x");created=01`, `a=("x");created=-1`, `a=("x");created=1000000000000000`, `a=("x");created=1.5`,
		`a=("x");tag=""`, `a=("x");tag=t`, `a=("x");keyid="k;tag=t"`, `a=("x");keyid="k";keyid="l"`, `a=("x");keyid="k";other=1`,
	} {
		for _, value := range []string{
			"a=:YQ==:", "a=:YQ:", "a=:YWI:", "a= :YQ==:", "a=:YQ==:;p", "a=:YQ==:, a=:Yg==:", "a=::x", "a=::", "a=:YR==:", "a=:YQ\n==:",
		} {
			f.Add(input, value)
		}
	}
	f.Fuzz(func(t *testing.T, input, value string) {
		parse := func(indent string) ([]rfc9421.Signature, bool) {
			all, err := rfc9421.Parse(http.Header{"Signature-Input": {indent + input}, "Signature": {indent + value}},
				rfc9421.Limits{MaxComponents: 3, MaxHeaderBytes: 1 << 30})
			return all, err == nil
		}
		got, ok := parse("")
		want, wantOK := parse(" ")
		if ok != wantOK || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %t; want %+v, %t", got, ok, want, wantOK)
		}
		if d, err := httpsfv.UnmarshalDictionary([]string{input}); err == nil && len(got) > 0 && got[0].Err == nil {
			member, _ := d.Get(got[0].Label)
			Equal(t, "serialization", got[0].Input.String(), Must(httpsfv.Marshal(member)))
		}
	})
}
