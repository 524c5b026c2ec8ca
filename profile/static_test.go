package profile_test

import (
	"testing"

	"github.com/ucpsig/ucpsig/profile"
)

func TestStatic(t *testing.T) {
	source := profile.Static(map[string][]byte{
		"https://A.example:443/p": []byte(minimal), "https://b.example/p": nil, "http://localhost/p": []byte(minimal),
		"https://d.example/p": []byte(minimal), "https://D.example/p": []byte(minimal + " "),
	})
	for url, want := range map[string]error{
		"https://a.example/p#x": nil, "https://b.example/p": profile.ErrMalformed, "https://d.example/p": profile.ErrMalformed,
		"https://c.example/p": profile.ErrNotTrusted, "http://localhost/p": profile.ErrInvalidURL,
	} {
		_, err := source.Profile(t.Context(), url, "")
		is(t, err, want)
	}
}
