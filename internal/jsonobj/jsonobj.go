// Package jsonobj reads JSON objects by exact member name. encoding/json
// matches names in any letter case and lets the last duplicate win, which must
// not decide who is trusted.
package jsonobj

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrNotObject reports input that is anything but one JSON object.
var ErrNotObject = errors.New("not a JSON object")

func errOtherCase(name string) error { return fmt.Errorf("%q appears in another letter case", name) }
func errRepeated(name string) error  { return fmt.Errorf("%q appears twice", name) }

// A Member is one name and value, with the value's bytes as written.
type Member struct {
	Name  string
	Value json.RawMessage
}

// An Object lists members in order, duplicates included.
type Object []Member

// Parse splits an object into its members, which alias data. It allocates for
// each member, so use a [Selection] on a stranger's large body.
func Parse(data []byte) (Object, error) { return split(data, false) }

// Split is a faster Parse for a value that is known to be valid JSON, such as a member's.
// It too fails on broken text, but a stranger's could make it allocate a great deal.
func Split(valid []byte) (Object, error) { return split(valid, true) }

func split(data []byte, isValid bool) (Object, error) {
	if jsontext.Value(data).Kind() != '{' { // an absent member needs no reader
		return nil, ErrNotObject
	}
	r := newReader(data, isValid)
	object := r.tree(nil, 1).Object
	if !r.isWhole() {
		return nil, ErrNotObject
	}
	return object, nil
}

// Elements splits an array that is known to be valid JSON into its elements, which alias
// it. Any other value has none.
func Elements(valid []byte) []json.RawMessage {
	r := newReader(valid, true)
	if !r.enter('[') {
		return nil
	}
	var elements []json.RawMessage
	for r.more() {
		elements = append(elements, r.value())
	}
	if !r.isWhole() {
		return nil
	}
	return elements
}

// BrokenLine returns the line of data's first syntax error, or 0. The error
// itself would quote the text, which may be secret.
func BrokenLine(data []byte) int {
	err := json.Unmarshal(data, new(json.RawMessage))
	syntax, broken := errors.AsType[*json.SyntaxError](err)
	if !broken {
		return 0
	}
	return 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
}

// Get returns the member with exactly this name, or nil if it is absent or
// null. A name given twice is an error.
func (o Object) Get(name string) (json.RawMessage, error) {
	return o.find(name, func(a, b string) bool { return a == b })
}

// Only is Get, but also fails if the name occurs in another letter case, where
// a program that decodes into a struct could read a different value.
func (o Object) Only(name string) (json.RawMessage, error) { return o.find(name, strings.EqualFold) }

func (o Object) find(name string, match func(a, b string) bool) (json.RawMessage, error) {
	var value json.RawMessage
	for _, m := range o {
		switch {
		case !match(m.Name, name):
		case m.Name != name:
			return nil, errOtherCase(name)
		case value != nil:
			return nil, errRepeated(name)
		default:
			value = m.Value
		}
	}
	if isNull(value) {
		return nil, nil
	}
	return value, nil
}

func isNull(value []byte) bool { return string(value) == "null" }

// Text returns the string that Get finds, or "".
func (o Object) Text(name string) string {
	value, _ := o.Get(name)
	s, _ := String(value)
	return s
}

// At follows a path of exact names, and returns nil if it leads nowhere.
func (o Object) At(path ...string) json.RawMessage {
	value, _ := o.Get(path[0])
	if len(path) == 1 {
		return value
	}
	child, _ := Split(value)
	return child.At(path[1:]...)
}

// String decodes a member's value if that is a string, and otherwise reports false.
func String(value json.RawMessage) (string, bool) {
	if len(value) < len(`""`) || value[0] != '"' {
		return "", false
	}
	if !bytes.ContainsRune(value, '\\') && utf8.Valid(value) { // a mandate is long, and has nothing to decode
		return string(value[1 : len(value)-1]), true
	}
	text := Unquote(value)
	return string(text), text != nil
}

// Unquote is String for text that is wanted as bytes. It returns nil for any other value.
func Unquote(value json.RawMessage) []byte {
	if jsontext.Value(value).IsValid() {
		text, err := jsontext.AppendUnquote(make([]byte, 0, len(value)), bytes.TrimSpace(value))
		if err != nil {
			return nil
		}
		return text
	}
	// Bad Unicode is mended as encoding/json mends it. jsontext would allocate for each fault.
	var s string
	if err := json.Unmarshal(value, &s); err != nil {
		return nil
	}
	return []byte(s)
}

// QuoteBytes encodes valid UTF-8 as a JSON string, with fewer escapes than Quote.
func QuoteBytes(text []byte) json.RawMessage {
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, len(text)+len(text)/4), text) // other bytes become U+FFFD
	return quoted
}

// Quote encodes s as a JSON string, exactly as encoding/json does. Stored
// fingerprints are hashes of these bytes.
func Quote(s string) json.RawMessage {
	quoted, _ := json.Marshal(s) // a string always encodes
	return quoted
}

// With returns a copy in which name has value, in its old place or else at the
// end. A nil value removes the member.
func (o Object) With(name string, value json.RawMessage) Object {
	named := func(m Member) bool { return m.Name == name }
	at := slices.IndexFunc(o, named)
	rest := slices.DeleteFunc(slices.Clone(o), named)
	if value == nil {
		return rest
	}
	if at < 0 {
		at = len(rest)
	}
	return slices.Insert(rest, at, Member{Name: name, Value: value})
}

// Bytes encodes the object, leaving each value as written.
func (o Object) Bytes() []byte { return o.BytesWith("", nil) }

// BytesWith is Bytes with child as the value of one member. It copies each byte once.
func (o Object) BytesWith(name string, child Object) []byte {
	if child != nil {
		o = o.With(name, []byte{})
	}
	return o.appendTo(make([]byte, 0, o.size()+child.size()), name, child)
}

func (o Object) size() int {
	size := len("{}")
	for _, m := range o {
		size += len(m.Name) + len(`"":,`) + len(m.Value)
	}
	return size
}

func (o Object) appendTo(out []byte, name string, child Object) []byte {
	out = append(out, '{')
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, Quote(m.Name)...)
		out = append(out, ':')
		if child != nil && m.Name == name {
			out = child.appendTo(out, "", nil)
		} else {
			out = append(out, m.Value...)
		}
	}
	return append(out, '}')
}
