package sfv_test

import (
	"testing"

	"github.com/dunglas/httpsfv"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/sfv"
)

func TestPaddingNeverChangesAString(t *testing.T) {
	Equal(t, "list", Must(httpsfv.Marshal(Must(sfv.List([]string{`"\" :YQ:", :YQ:`})))), `"\" :YQ:", :YQ==:`)
	_, err := sfv.List([]string{"a, :YQ"})
	Equal(t, "an open byte sequence fails", err != nil, true)
}

func FuzzQuote(f *testing.F) {
	for b := range 256 {
		f.Add(string([]byte{'a', byte(b)}))
	}
	f.Fuzz(func(t *testing.T, s string) {
		want, err := httpsfv.Marshal(httpsfv.NewItem(s))
		if got, ok := sfv.Quote(s); ok != (err == nil) || ok && got != want {
			t.Fatalf("got %s, %t; want %s, %v", got, ok, want, err)
		}
	})
}
