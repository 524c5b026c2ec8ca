package jsonobj_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// The members must be those that encoding/json sees, since applications read with it.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{}`, ` { "a" : [1, {"b":null}] , "\u0061":	"x" } `, `{"a":1,}`, `{"a":1}{}`, `[]`, `[}`, `{]`, `null`, `{"a" 1}`, `{"a":-0.1e+5 }`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want map[string]json.RawMessage
		wantErr := json.Unmarshal(data, &want)
		object, err := jsonobj.Parse(data)
		if (err == nil) != (wantErr == nil && want != nil) {
			t.Fatalf("Parse: %v; encoding/json: %v", err, wantErr)
		}
		if err != nil {
			return
		}
		got := map[string]json.RawMessage{}
		for _, m := range object {
			got[m.Name] = m.Value
		}
		for name, value := range want {
			if !bytes.Equal(got[name], value) {
				t.Fatalf("member %q = %q; want %q", name, got[name], value)
			}
		}
		if len(got) != len(want) || !json.Valid(object.Bytes()) {
			t.Fatalf("got %q", object.Bytes())
		}
	})
}

func TestOnlyRefusesAnotherLetterCase(t *testing.T) {
	if value, err := (jsonobj.Object{{Name: "ID", Value: []byte("1")}}).Only("id"); err == nil {
		t.Errorf("got %q; want an error", value)
	}
}
