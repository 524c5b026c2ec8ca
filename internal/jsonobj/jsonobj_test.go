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

// A Selection must find what Parse and Only do, which FuzzParse holds to encoding/json.
func FuzzSelection(f *testing.F) {
	for _, seed := range []string{
		`{"ask":{"id":1},"id":null}`, `{"\u0061sk" : { "i\u0064" : "}\"" } }`, `{"aſk":1}`, `{"as\u212a":{}}`, `{"id":1,"id":2}`,
		`{"ask":{"ID":1}}`, `{"ask":[{"id":1}],"i\nd":2}`, `{"ask":{"id":1},"ask":{}}`, `{"id":1}}`, `,{}`, `{"":{},"\ud800":1}`,
	} {
		f.Add([]byte(seed))
	}
	selection := jsonobj.Select("id", "ask.id")
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = jsonobj.Split(data) // it must not panic on text that is not JSON
		top, wantErr := jsonobj.Parse(data)
		fields, err := selection.Read(data)
		if (err == nil) != (wantErr == nil) {
			t.Fatalf("Read: %v; Parse: %v", err, wantErr)
		}
		if (len(data) < 256 || fields.CanSplit("")) && !bytes.Equal(fields.Split("").Bytes(), top.Bytes()) {
			t.Fatalf("Split = %s; want %s", fields.Split("").Bytes(), top.Bytes())
		}
		ask, askErr := top.Child("ask")
		for path, object := range map[string]jsonobj.Object{"id": top, "ask.id": ask} {
			want, wantErr := object.Only("id")
			refused := wantErr != nil || path == "ask.id" && askErr != nil
			got, err := fields.Only(path)
			if (err != nil) != refused || !bytes.Equal(got, want) {
				t.Fatalf("%s = %q, %v; want %q, refused: %t", path, got, err, want, refused)
			}
		}
	})
}
