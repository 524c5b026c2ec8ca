package digest_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/digest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestDigestVectors(t *testing.T) {
	for _, v := range Vectors[struct {
		Name, Body, Algorithm, Expected string
		Binary                          []byte `json:"body_base64"`
	}](t, "rfc9530.json") {
		body := append([]byte(v.Body), v.Binary...)
		build, check := digest.Make, digest.Check
		if v.Algorithm == "sha-512" {
			build, check = digest.MakeSHA512, digest.CheckSHA512
		}
		Equal(t, v.Name, build(body), v.Expected)
		NoError(t, check(v.Expected, body))
		Equal(t, v.Name+" with another body", errors.Is(check(v.Expected, append(body, 0)), digest.ErrMismatch), true)
	}
}

func TestCheckForms(t *testing.T) {
	body := []byte("{}")
	good := digest.Make(body)
	for _, field := range []string{
		digest.MakeSHA512(body) + ", " + good, good + ";note=1", good[:len(good)-2] + ":", " " + good + " ",
	} {
		NoError(t, digest.Check(field, body))
	}
	for field, want := range map[string]string{
		"":                      "no member sha-256",
		digest.MakeSHA512(body): "no member sha-256",
		strings.ToUpper(good):   "not of the form",
		`sha-256="abc"`:         "no member sha-256",
		"sha-256=:" + strings.Repeat("ab", 32) + ":": "not hex",
		good + ", " + digest.Make(nil):               "does not match",
		good + strings.Repeat(", a", 3000):           "longer than",
	} {
		ErrorContains(t, digest.Check(field, body), want)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(digest.Make([]byte("a")), []byte("a"))
	f.Add(`sha-256=:YQ:, x=%"a\", y=(:YQ: "b:c")`, []byte("a"))
	f.Fuzz(func(t *testing.T, field string, body []byte) {
		if digest.Check(field, body) == nil && digest.Check(field, append(body, 'x')) == nil {
			t.Fatal("one field fits two bodies")
		}
	})
}
