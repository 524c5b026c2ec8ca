package jsonobj

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// lenient makes jsontext accept exactly what encoding/json does. A repeated name or
// bad Unicode matters only in a member that is asked for, and is dealt with there.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// Valid is json.Valid, in under half the time.
func Valid(data []byte) bool { return jsontext.Value(data).IsValid(lenient...) }

// A reader checks a text while it steps through it. After the first error it reads
// nothing more, so a caller need only ask isWhole at the end.
type reader struct {
	data    []byte
	decoder *jsontext.Decoder
	err     error
}

func newReader(data []byte) *reader {
	// A decoder reads a bytes.Buffer in place, and does not write to it.
	return &reader{data: data, decoder: jsontext.NewDecoder(bytes.NewBuffer(data), lenient...)}
}

func (r *reader) offset() int { return int(r.decoder.InputOffset()) }

// since returns what was read from start on.
func (r *reader) since(start int) []byte { return r.data[start:r.offset():r.offset()] }

// enter steps into the next value if that opens with this bracket.
func (r *reader) enter(bracket jsontext.Kind) bool {
	if r.err != nil || r.decoder.PeekKind() != bracket {
		return false
	}
	_, r.err = r.decoder.ReadToken()
	return r.err == nil
}

// more reports whether the object or array goes on, and steps out of it if not.
func (r *reader) more() bool {
	if r.err != nil {
		return false
	}
	if next := r.decoder.PeekKind(); next != '}' && next != ']' {
		return true
	}
	_, r.err = r.decoder.ReadToken()
	return false
}

// next steps over a name or a whole value, and returns it as written.
func (r *reader) next() []byte {
	if r.err != nil {
		return nil
	}
	var value jsontext.Value
	value, r.err = r.decoder.ReadValue()
	return r.since(r.offset() - len(value))
}

// isWhole reports whether what was read is valid, and is all that there is.
func (r *reader) isWhole() bool {
	if r.err != nil {
		return false
	}
	_, err := r.decoder.ReadToken()
	return errors.Is(err, io.EOF)
}

// Elements splits an array into its elements, which alias data. Any other text has none.
func Elements(data []byte) []json.RawMessage {
	r := newReader(data)
	if !r.enter('[') {
		return nil
	}
	var elements []json.RawMessage
	for r.more() {
		elements = append(elements, r.next())
	}
	if !r.isWhole() {
		return nil
	}
	return elements
}
