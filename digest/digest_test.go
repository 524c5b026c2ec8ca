package digest_test

import (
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
		if v.Algorithm != "sha-256" {
			ErrorContains(t, digest.Check(v.Expected, body), "no member sha-256")
			continue
		}
		Equal(t, v.Name, digest.Make(body), v.Expected)
		NoError(t, digest.Check(v.Expected, body))
		ErrorContains(t, digest.Check(v.Expected, append(body, 0)), "does not match")
	}
}

func TestCheckForms(t *testing.T) {
	body := []byte("{}")
	good := digest.Make(body)
	other := strings.Replace(good, "sha-256", "sha-512", 1)
	for _, field := range []string{
		other + ", " + good, good + ";note=1", good[:len(good)-2] + ":", " " + good + " ",
	} {
		NoError(t, digest.Check(field, body))
	}
	for field, want := range map[string]string{
		"":                    "no member sha-256",
		other:                 "no member sha-256",
		strings.ToUpper(good): "not of the form",
		`sha-256="abc"`:       "no member sha-256",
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
