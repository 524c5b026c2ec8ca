package jsonobj_test

import (
	"bytes"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// The members must be those that encoding/json sees, since applications read with it.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{}`, ` { "a" : [1, {"b":null}] , "\u0061":	"x" } `, `{"a":1,}`, `{"a":1}{}`, `[]`, `[}`, `{]`, `null`, `{"a" 1}`, `{"a":-0.1e+5 }`} {
		f.Add([]byte(seed))
	}
	for _, value := range []string{nested(129), nested(9999), nested(10_000), `{"` + strings.Repeat("n", 300) + `":[1]}`, `{{}:1}`, `[}`} {
		f.Add([]byte(`{"a":` + value + `,"b":[2]}`))
		f.Add([]byte(`{"a":` + value + `,"b":[2}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want map[string]json.RawMessage
		wantErr := json.Unmarshal(data, &want)
		object, err := jsonobj.Parse(data)
		if (err == nil) != (wantErr == nil && want != nil) {
			t.Fatalf("Parse: %v; encoding/json: %v", err, wantErr)
		}
		split, splitErr := jsonobj.Split(data)
		if (splitErr == nil) != (err == nil) || !bytes.Equal(split.Bytes(), object.Bytes()) {
			t.Fatalf("Split: %s, %v; Parse: %s, %v", split.Bytes(), splitErr, object.Bytes(), err)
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

func TestASelectionRefusesEveryLetterThatFoldsToAWantedOne(t *testing.T) {
	selection := jsonobj.Select("status", "key")
	for spelling, name := range map[string]string{"Status": "status", "ſtatus": "status", `\u017Ftatus`: "status", `\u212aey`: "key"} {
		_, err := Must(selection.Read([]byte(`{"` + spelling + `":1}`))).Only(name)
		ErrorContains(t, err, "another letter case")
	}
}

// A Selection must find what Parse and Only do, which FuzzParse holds to encoding/json.
func FuzzSelection(f *testing.F) {
	for _, seed := range []string{
		`{"ask":{"id":1},"id":null}`, `{"\u0061sk" : { "i\u0064" : "}\"" } }`, `{"aſk":1}`, `{"as\u212a":{}}`, `{"id":1,"id":2}`,
		`{"ask":{"ID":1}}`, `{"ask":[{"id":1}],"i\nd":2}`, `{"ask":{"id":1},"ask":{}}`, `{"id":1}}`, `,{}`, `{"":{},"\ud800":1}`,
		`{"a\u017fk":1}`, `{"\u0049D":1}`, `{"ask":{"id":[{}],"ask":1},"idx":2}`, "{\"id\xff\\n\":1}",
	} {
		f.Add([]byte(seed))
	}
	selection := jsonobj.Select("id", "ask.id")
	f.Fuzz(func(t *testing.T, data []byte) {
		top, wantErr := jsonobj.Parse(data)
		fields, err := selection.Read(data)
		if (err == nil) != (wantErr == nil) {
			t.Fatalf("Read: %v; Parse: %v", err, wantErr)
		}
		if (len(data) < 256 || fields.CanSplit("")) && !bytes.Equal(fields.Split("").Bytes(), top.Bytes()) {
			t.Fatalf("Split = %s; want %s", fields.Split("").Bytes(), top.Bytes())
		}
		askJSON, askErr := top.Only("ask")
		ask, _ := jsonobj.Split(askJSON)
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

func FuzzStringAndElements(f *testing.F) {
	for _, seed := range []string{
		`""`, `"plain é"`, `"\"\u00e9\/\n\ud83c\udf75"`, `"\ud800"`, `"\ud800\u0041"`, "\"\xff\\n\"", `1`, `null`, `[]`, `[ 1 , {"a":[]},"]"]`, `{"a":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, isText := jsonobj.String(data)
		elements := jsonobj.Elements(data)
		if !json.Valid(data) || len(bytes.TrimSpace(data)) < len(data) {
			return // no member has such a value, so all that is asked is not to panic
		}
		var wantText *string
		wantIsText := json.Unmarshal(data, &wantText) == nil && wantText != nil
		if isText != wantIsText || isText && text != *wantText {
			t.Fatalf("String = %q, %t", text, isText)
		}
		var want []json.RawMessage
		_ = json.Unmarshal(data, &want) // any other value has no elements
		if !slices.EqualFunc(elements, want, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
			t.Fatalf("Elements = %q; want %q", elements, want)
		}
	})
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestASelectionAllocatesLittleMoreThanValidating(t *testing.T) {
	long := strings.Repeat("~", 1<<20)
	selection := jsonobj.Select("id", "ask.id")
	for name, text := range map[string]string{
		"an error under a long name":       `{"` + long + `":x}`,
		"the same in an unwanted member":   `{"a":[{"` + long + `":x}]}`,
		"the same in the place of a name":  `{{"` + long + `":x}}`,
		"an error under many levels":       strings.Repeat(`{"`+long[:250]+`":`, 9000),
		"many names with a lone surrogate": "{" + strings.Repeat(`"\ud800":0,"\uD800":0,`, 50_000) + `"id":1}`,
		"many names that are not UTF-8":    "{" + strings.Repeat("\"\xff\\n\":0,", 100_000) + `"id":1}`,
	} {
		data := []byte(text)
		var isValid bool
		validating := allocatedBy(func() { isValid = json.Valid(data) })
		reading := allocatedBy(func() {
			_, err := selection.Read(data)
			Equal(t, name, err == nil, isValid)
		})
		if reading > validating+len(data) {
			t.Errorf("%s: allocated %d bytes for a text of %d", name, reading, len(data))
		}
	}
}
