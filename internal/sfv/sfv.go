// Package sfv parses structured fields with httpsfv, and also takes the
// unpadded base64 that RFC 8941 section 4.2.7 asks parsers to accept.
//
// httpsfv allocates many times its input, so callers cap lengths first.
package sfv

import (
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"
)

// Size is the length of a field once its lines are joined by ", ".
func Size(lines []string) int {
	n := 0
	for _, line := range lines {
		n += len(line) + len(", ")
	}
	return max(n-len(", "), 0)
}

// Dictionary parses the lines of a dictionary field.
func Dictionary(lines []string) (*httpsfv.Dictionary, error) {
	return parse(lines, httpsfv.UnmarshalDictionary)
}

// List parses the lines of a list field.
func List(lines []string) (httpsfv.List, error) { return parse(lines, httpsfv.UnmarshalList) }

// Item parses the lines of an item field.
func Item(lines []string) (httpsfv.Item, error) { return parse(lines, httpsfv.UnmarshalItem) }

// Member returns a dictionary member's value if it is an item of type T.
func Member[T string | []byte](d *httpsfv.Dictionary, name string) (T, bool) {
	member, _ := d.Get(name)
	item, _ := member.(httpsfv.Item)
	value, ok := item.Value.(T)
	return value, ok
}

// Quote serializes s as a string, and reports false unless it is printable ASCII.
// Within that range Go and RFC 8941 escape the same two characters.
func Quote(s string) (string, bool) {
	isPrintable := !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
	return strconv.Quote(s), isPrintable
}

// parse calls unmarshal, and if that fails, calls it again with any base64 padded.
func parse[T httpsfv.StructuredFieldValue](lines []string, unmarshal func([]string) (T, error)) (T, error) {
	value, err := unmarshal(lines)
	if err == nil {
		return value, nil
	}
	field := strings.Join(lines, ", ")
	padded := pad(strings.Trim(field, " \t"))
	if padded == field {
		return value, err
	}
	return unmarshal([]string{padded})
}

// pad completes the base64 of each byte sequence in a field.
func pad(field string) string {
	var out strings.Builder
	copied := 0 // how much of field is in out
	for i := 0; i < len(field); i++ {
		switch {
		case field[i] == '"':
			i = endOfString(field, i)
		case opensByteSequence(field, i):
			length := strings.IndexByte(field[i+1:], ':')
			if length < 0 {
				return field
			}
			i += length + 1 // the closing colon
			if remainder := length % 4; remainder >= 2 {
				out.WriteString(field[copied:i])
				out.WriteString(strings.Repeat("=", 4-remainder))
				copied = i
			}
		}
	}
	return out.String() + field[copied:]
}

// endOfString returns the index of the quote that closes the one at start, or len(field).
func endOfString(field string, start int) int {
	hasEscapes := start == 0 || field[start-1] != '%' // display strings have no backslash escapes
	for i := start + 1; i < len(field); i++ {
		if field[i] == '"' {
			return i
		}
		if hasEscapes && field[i] == '\\' {
			i++
		}
	}
	return len(field)
}

// opensByteSequence reports whether field has a colon at i, where an item can start.
// Elsewhere a colon belongs to a token.
func opensByteSequence(field string, i int) bool {
	if field[i] != ':' {
		return false
	}
	return i == 0 || strings.IndexByte("=( ,\t", field[i-1]) >= 0
}

// WithMember returns a dictionary field in which name has the serialized value,
// after the other members.
func WithMember(lines []string, name, value string) (string, error) {
	member := name + "=" + value
	if len(lines) == 0 {
		return member, nil
	}
	d, err := Dictionary(lines)
	if err != nil {
		return "", err
	}
	d.Del(name)
	if len(d.Names()) == 0 {
		return member, nil
	}
	others, err := httpsfv.Marshal(d)
	return others + ", " + member, err
}

// IsKey reports whether s can name a dictionary member.
func IsKey(s string) bool {
	for i, c := range []byte(s) {
		canStart := ('a' <= c && c <= 'z') || c == '*'
		canFollow := ('0' <= c && c <= '9') || c == '_' || c == '-' || c == '.'
		isAllowed := canStart || (i > 0 && canFollow)
		if !isAllowed {
			return false
		}
	}
	return s != ""
}
