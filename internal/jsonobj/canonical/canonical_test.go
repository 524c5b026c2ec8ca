package canonical_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jsonobj/canonical"
)

var examples = map[string]string{
	` { "b" : [ true , null , { } ] , "a" : { "d":1, "c":[] } } `: `{"a":{"c":[],"d":1},"b":[true,null,{}]}`,
	`{"\ufb01":1,"\ud83c\udf75":2,"\ue000":3,"é":4,"\r":5,"1":6}`: "{\"\\r\":5,\"1\":6,\"é\":4,\"🍵\":2,\"\ue000\":3,\"ﬁ\":1}",
	`{"12345678ﬁ":1,"12345678🍵":2,"12345678":3}`:                  `{"12345678":3,"12345678🍵":2,"12345678ﬁ":1}`,
	`{"a\u0000":1,"a":2,"":3,"a\"":4,"a#":5}`:                     `{"":3,"a":2,"a\u0000":1,"a\"":4,"a#":5}`,
	`[-0,-0.0,0e9,25E2,1.50,1e-7,0.000001,1e21,-12]`:              `[0,0,0,2500,1.5,1e-7,0.000001,1e+21,-12]`,
	`[333333333.33333329,-9007199254740991]`:                      `[333333333.3333333,-9007199254740991]`,
	`"\u003c\/\u2028\u000A\u001F\u007f"`:                          "\"</\u2028\\n\\u001f\x7f\"",
}

func TestExamples(t *testing.T) {
	for text, want := range examples {
		Equal(t, text, string(Must(canonical.Read([]byte(text))).Bytes), want)
	}
}

func TestLimits(t *testing.T) {
	for _, test := range []struct {
		limit int
		text  func(n int) string
		want  string
	}{
		{canonical.MaxBytes, func(n int) string { return "0" + strings.Repeat(" ", n-1) }, "larger than"},
		{canonical.MaxDepth, func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }, "levels"},
		{canonical.MaxDepth, func(n int) string { return strings.Repeat(`{"":`, n) + "0" + strings.Repeat("}", n) }, "levels"},
		{canonical.MaxValues, func(n int) string { return "[" + strings.Repeat("0,", n-2) + "0]" }, "values"},
		{canonical.MaxValues, func(n int) string { return "[" + strings.Repeat("0,", n-3) + "{}]" }, "values"},
	} {
		_, err := canonical.Read([]byte(test.text(test.limit)))
		NoError(t, err)
		_, err = canonical.Read([]byte(test.text(test.limit + 1)))
		ErrorContains(t, err, test.want)
	}
}

// checkAgainstJSONText holds Read to jsontext's own canonical form. Read may refuse
// more only for a limit or for a number.
func checkAgainstJSONText(t rapid.TB, data []byte) {
	want := jsontext.Value(bytes.Clone(data))
	wantErr := want.Canonicalize()
	text, err := canonical.Read(data)
	if err != nil {
		_, isLoss := errors.AsType[*canonical.LossError](err)
		isOwnRule := strings.Contains(err.Error(), "number") || strings.Contains(err.Error(), "than")
		if wantErr == nil && !isOwnRule || isLoss && !json.Valid(data) {
			t.Fatalf("Read: %v; jsontext: %v", err, wantErr)
		}
		return
	}
	if wantErr != nil || !bytes.Equal(text.Bytes, want) {
		t.Fatalf("got %s; want %s, %v", text.Bytes, want, wantErr)
	}

	written, err := jsonobj.Parse(data)
	members, _ := jsonobj.Parse(want)
	if text.IsObject() != (err == nil) || !isEqual(text.Written, written) || !isEqual(text.Members(), members) {
		t.Fatalf("the members are %q as written, and %q in canonical form", text.Written, text.Members())
	}
	for _, m := range members {
		rest := jsontext.Value(members.With(m.Name, nil).Bytes())
		if err := rest.Canonicalize(); err != nil || !bytes.Equal(text.Without(m.Name), rest) {
			t.Fatalf("without %q, got %s; want %s, %v", m.Name, text.Without(m.Name), rest, err)
		}
	}
}

func isEqual(a, b jsonobj.Object) bool {
	return slices.EqualFunc(a, b, func(x, y jsonobj.Member) bool { return x.Name == y.Name && bytes.Equal(x.Value, y.Value) })
}

func FuzzRead(f *testing.F) {
	for text := range examples {
		f.Add([]byte(text))
	}
	for _, text := range []string{``, `]`, `{"a"}`, `[1,]`, `1 2`, `{"a":1,"\u0061":2}`, `["\ud800"]`, `[1e400,]`, `{"a":1}`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkAgainstJSONText(t, data) })
}

// drawString makes names that often share a prefix or spell each other.
func drawString(t *rapid.T) string {
	pieces := []string{"a", `\u0061`, "1234567", `\u0000`, `\"`, "#", "é", "\ud7ff", "\ue000", "\uffff", "🍵", `\ud83c\udf75`, "\U0010ffff"}
	return `"` + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 4).Draw(t, "pieces"), "") + `"`
}

func drawValue(t *rapid.T, depth int) string {
	kind := rapid.IntRange(0, 3).Draw(t, "kind")
	switch {
	case kind == 2 || depth == 0:
		return drawString(t)
	case kind == 3:
		return rapid.StringMatching(`-?(0|[1-9][0-9]{0,16})(\.[0-9]{1,3})?([eE]-?[0-9]{1,2})?`).Draw(t, "number")
	}
	entries := make([]string, rapid.IntRange(0, 15).Draw(t, "entries"))
	for i := range entries {
		entries[i] = drawValue(t, depth-1)
	}
	if kind == 1 {
		return "[" + strings.Join(entries, ", ") + "]"
	}
	for i := range entries {
		entries[i] = drawString(t) + " : " + entries[i]
	}
	return "{" + strings.Join(entries, ",\n") + "}"
}

func TestAnyValueGetsTheFormThatJSONTextGivesIt(t *testing.T) {
	SeedProperties(t)
	rapid.Check(t, func(rt *rapid.T) { checkAgainstJSONText(rt, []byte(drawValue(rt, 3))) })
}
