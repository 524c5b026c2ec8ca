// Package canonical writes JSON in the canonical form of RFC 8785, in which equal
// values have equal bytes. It refuses text whose meaning that form would change.
package canonical

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// The limits of one text. An empty object or array counts as two values.
const (
	MaxBytes  = 4 << 20
	MaxDepth  = 128
	MaxValues = 400_000
)

var (
	errTooLarge   = fmt.Errorf("is larger than %d bytes", MaxBytes)
	errTooComplex = fmt.Errorf("has more than %d levels or %d values", MaxDepth, MaxValues)
	errSyntax     = errors.New("is not valid JSON")
)

const (
	lostNumber  = "has a number that signing would change, such as an integer past 2^53-1; send it as a string"
	lostMember  = "repeats a name within one object"
	lostUnicode = "has text that is not valid Unicode"
)

// A LossError reports valid JSON that has no faithful canonical form.
type LossError struct {
	// Pointer leads to the value at fault, as in RFC 6901, or for a name that is not
	// Unicode to its object. It is part of the text, and may be as long, so Error leaves it out.
	Pointer string

	reason string
}

func (e *LossError) Error() string { return e.reason }

// A Text is what one reading of a JSON text found.
type Text struct {
	Bytes  []byte // the canonical form
	Values int    // as they count towards MaxValues

	// Written has an object's members in the order and the spelling that they came in.
	Written jsonobj.Object

	members []member // of an object, as they stand in Bytes
	names   []byte
}

// Read returns the canonical form of data, unless that would lose something. Its
// errors complete a sentence that starts with what data is, and never quote it.
func Read(data []byte) (Text, error) {
	if len(data) > MaxBytes {
		return Text{}, errTooLarge
	}
	text, err := rewrite(data)
	if err == nil || errors.Is(err, errTooComplex) {
		return text, err
	}
	if !json.Valid(data) {
		return Text{}, errSyntax
	}
	// The syntax is sound, so all that the decoder can have objected to is Unicode.
	if fault, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return Text{}, &LossError{Pointer: string(fault.JSONPointer), reason: lostUnicode}
	}
	return Text{}, err
}

// IsObject reports whether the text is an object.
func (t Text) IsObject() bool { return jsontext.Value(t.Bytes).Kind() == '{' }

// Members returns an object's members in canonical form. They alias Bytes.
func (t Text) Members() jsonobj.Object {
	object := make(jsonobj.Object, len(t.members))
	for i, m := range t.members {
		value := t.Bytes[m.end-m.valueSize : m.end : m.end]
		object[i] = jsonobj.Member{Name: string(m.nameIn(t.names)), Value: value}
	}
	return object
}

// Without returns the canonical form of an object less one member. It may alias Bytes.
func (t Text) Without(name string) []byte {
	at := slices.IndexFunc(t.members, func(m member) bool { return string(m.nameIn(t.names)) == name })
	if at < 0 {
		return t.Bytes
	}
	start := t.members[at].start
	end := t.members[at].end
	switch {
	case at > 0:
		start -= len(",")
	case len(t.members) > 1:
		end += len(",")
	}
	return slices.Concat(t.Bytes[:start], t.Bytes[end:])
}
