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
	return strconv.Quote(s), !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}

func parse[T httpsfv.StructuredFieldValue](lines []string, unmarshal func([]string) (T, error)) (T, error) {
	value, err := unmarshal(lines)
	if err == nil {
		return value, nil
	}
	field := strings.Join(lines, ", ")
	if padded := pad(strings.Trim(field, " \t")); padded != field {
		return unmarshal([]string{padded})
	}
	return value, err
}

// pad completes the base64 of each byte sequence. A colon opens one only where
// an item can start; elsewhere it belongs to a token or a string.
func pad(field string) string {
	var out strings.Builder
	copied, quoted, escapes := 0, false, false
	for i := 0; i < len(field); i++ {
		switch c := field[i]; {
		case quoted && escapes && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
			escapes = i == 0 || field[i-1] != '%' // display strings have no backslash escapes
		case !quoted && c == ':' && (i == 0 || strings.IndexByte("=( ,\t", field[i-1]) >= 0):
			n := strings.IndexByte(field[i+1:], ':')
			if n < 0 {
				return field
			}
			i += n + 1
			if n%4 > 1 {
				out.WriteString(field[copied:i])
				out.WriteString("=="[:4-n%4])
				copied = i
			}
		}
	}
	return out.String() + field[copied:]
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
	if d.Del(name); len(d.Names()) == 0 {
		return member, nil
	}
	others, err := httpsfv.Marshal(d)
	return others + ", " + member, err
}

// IsKey reports whether s can name a dictionary member.
func IsKey(s string) bool {
	for i, c := range []byte(s) {
		first := c >= 'a' && c <= 'z' || c == '*'
		later := c >= '0' && c <= '9' || c == '_' || c == '-' || c == '.'
		if !first && (i == 0 || !later) {
			return false
		}
	}
	return s != ""
}
