package jsonobj

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// A reader checks a text while it steps through it, and accepts what json.Valid does.
// After an error its results mean nothing and more is false, so a caller need only ask
// isWhole at the end.
//
// A syntax error from jsontext spells out all the names that lead to it, and allocates
// up to 37 times their length for that. So a stranger's text is read token by token, and
// at the first sign that those names may be long, json.Valid decides about all of it.
type reader struct {
	data    []byte
	decoder *jsontext.Decoder
	err     error
	isValid bool // the text is known to be, so a whole value can be read at once
}

// Few texts have a longer name than this, or more levels.
const (
	usualName  = 256
	usualDepth = 128
)

func newReader(data []byte, isValid bool) *reader {
	// A decoder reads a bytes.Buffer in place, and does not write to it. A repeated name or
	// bad Unicode matters only in a member that is asked for, and is dealt with there.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return &reader{data: data, decoder: decoder, isValid: isValid}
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

// name steps over a member's name, and returns it with its quotes.
func (r *reader) name() []byte {
	if r.decoder.PeekKind() != '"' { // ReadValue would take a whole value before it objects
		r.err = ErrNotObject
		return nil
	}
	quoted := r.whole()
	if len(quoted) > usualName {
		r.validate()
	}
	return quoted
}

// value steps over the next value, and returns it as written.
func (r *reader) value() []byte {
	if r.err != nil {
		return nil
	}
	if kind := r.decoder.PeekKind(); !r.isValid && (kind == '{' || kind == '[') {
		return r.byTokens(kind)
	}
	return r.whole()
}

func (r *reader) whole() []byte {
	var value jsontext.Value
	value, r.err = r.decoder.ReadValue()
	return r.since(r.offset() - len(value))
}

func (r *reader) byTokens(bracket jsontext.Kind) []byte {
	outside := r.decoder.StackDepth()
	r.enter(bracket)
	start := r.offset() - len("{")
	for r.err == nil && r.decoder.StackDepth() > outside {
		before := r.offset()
		_, r.err = r.decoder.ReadToken()
		isLongName := r.offset()-before > usualName && r.isAfterName()
		if isLongName || r.decoder.StackDepth() > usualDepth {
			r.validate()
		}
	}
	return r.since(start)
}

func (r *reader) isAfterName() bool {
	kind, tokens := r.decoder.StackIndex(r.decoder.StackDepth())
	return kind == '{' && tokens%2 == 1
}

func (r *reader) validate() {
	r.isValid = r.isValid || json.Valid(r.data)
	if !r.isValid {
		r.err = ErrNotObject
	}
}

// isWhole reports whether what was read is valid, and is all that there is.
func (r *reader) isWhole() bool {
	if r.err != nil {
		return false
	}
	_, err := r.decoder.ReadToken()
	return errors.Is(err, io.EOF)
}
