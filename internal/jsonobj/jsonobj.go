// Package jsonobj reads JSON objects by exact member name. encoding/json
// matches names in any letter case and lets the last duplicate win, which must
// not decide who is trusted.
package jsonobj

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// ErrNotObject reports input that is anything but one JSON object.
var ErrNotObject = errors.New("not a JSON object")

// A Member is one name and value, with the value's bytes as written.
type Member struct {
	Name  string
	Value json.RawMessage
}

// An Object lists members in order, duplicates included.
type Object []Member

// Parse splits an object into its members, which alias data.
func Parse(data []byte) (Object, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil, ErrNotObject
	}
	var object Object
	for dec.More() {
		token, err := dec.Token()
		name, _ := token.(string)
		var size length
		if err == nil {
			err = dec.Decode(&size)
		}
		if err != nil {
			return nil, ErrNotObject
		}
		end := int(dec.InputOffset())
		object = append(object, Member{name, data[end-int(size) : end : end]})
	}
	if closing, err := dec.Token(); err != nil || closing != json.Delim('}') {
		return nil, ErrNotObject
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, ErrNotObject
	}
	return object, nil
}

// BrokenLine returns the line of data's first syntax error, or 0. The error
// itself would quote the text, which may be secret.
func BrokenLine(data []byte) int {
	syntax, broken := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(length)))
	if !broken {
		return 0
	}
	return 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
}

// length measures a value without copying it.
type length int

func (l *length) UnmarshalJSON(data []byte) error {
	*l = length(len(data))
	return nil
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
			return nil, fmt.Errorf("%q appears in another letter case", name)
		case value != nil:
			return nil, fmt.Errorf("%q appears twice", name)
		default:
			value = m.Value
		}
	}
	if string(value) == "null" {
		return nil, nil
	}
	return value, nil
}

// Child returns the object that Only finds, or nil if the member is no object.
func (o Object) Child(name string) (Object, error) {
	value, err := o.Only(name)
	child, _ := Parse(value)
	return child, err
}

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
	child, _ := Parse(value)
	return child.At(path[1:]...)
}

// String decodes a JSON string, and reports false for any other value.
func String(value json.RawMessage) (string, bool) {
	var s string
	ok := len(value) > 0 && value[0] == '"' && json.Unmarshal(value, &s) == nil
	return s, ok
}

// Quote encodes s as a JSON string.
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
	return slices.Insert(rest, at, Member{name, value})
}

// Bytes encodes the object, leaving each value as written.
func (o Object) Bytes() []byte {
	out := []byte{'{'}
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, Quote(m.Name)...), ':'), m.Value...)
	}
	return append(out, '}')
}
