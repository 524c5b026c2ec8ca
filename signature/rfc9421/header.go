package rfc9421

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

const (
	inputField     = "Signature-Input"
	signatureField = "Signature"
)

var errNoInput = errors.New("the Input is empty or invalid; get one from NewInput or Parse")

// A Signature is one labelled signature of a message.
type Signature struct {
	Label string
	Input Input
	Value []byte
	// Err is why this signature is unusable. Others in the message may be fine.
	Err error
}

// Limits bound the work that parsing untrusted headers can cause. A field that is left
// zero has its default.
type Limits struct {
	MaxHeaderBytes int // the length of each header, with all of its lines; the default is 8 KiB
	MaxSignatures  int // the number of signatures in a message; the default is 8
	MaxComponents  int // the number of components in a signature; the default is 64
}

// Parse returns the signatures in h in the order of Signature-Input, and none
// if that field is absent. It fails only if a field as a whole is unreadable or
// past a limit.
func Parse(h http.Header, limits Limits) ([]Signature, error) {
	maxBytes, maxSignatures, maxComponents := cmp.Or(limits.MaxHeaderBytes, 8<<10), cmp.Or(limits.MaxSignatures, 8), cmp.Or(limits.MaxComponents, 64)
	for _, name := range [...]string{signatureField, inputField} {
		if sfv.Size(h[name]) > maxBytes {
			return nil, fmt.Errorf("%s is longer than %d bytes", name, maxBytes)
		}
	}
	if s, ok := parsePlain(h, maxComponents); ok && maxSignatures > 0 {
		return []Signature{s}, nil
	}
	return parseAny(h, maxSignatures, maxComponents)
}

func parseAny(h http.Header, maxSignatures, maxComponents int) ([]Signature, error) {
	var fields [2]*httpsfv.Dictionary
	for i, name := range [...]string{signatureField, inputField} {
		var err error
		if fields[i], err = sfv.Dictionary(h[name]); err != nil {
			return nil, syntaxError(name, h[name], err)
		}
		if len(fields[i].Names()) > maxSignatures {
			return nil, fmt.Errorf("%s has more than %d signatures", name, maxSignatures)
		}
	}
	values, inputs := fields[0], fields[1]
	signatures := make([]Signature, len(inputs.Names()))
	for i, label := range inputs.Names() {
		s := &signatures[i]
		member, _ := inputs.Get(label)
		s.Label = label
		s.Input, s.Err = inputFrom(member, maxComponents)
		var ok bool
		if s.Value, ok = sfv.Member[[]byte](values, label); !ok && s.Err == nil {
			s.Err = fmt.Errorf("the Signature field has no member %s=:<base64>:, with that label and the colons", label)
		}
	}
	return signatures, nil
}

func syntaxError(name string, lines []string, err error) error {
	if name == signatureField && errors.Is(err, httpsfv.ErrInvalidBinaryFormat) {
		if _, value, _ := strings.Cut(strings.Join(lines, ""), ":"); strings.ContainsAny(value, "-_") {
			return fmt.Errorf("%s must be in standard base64, not base64url (%w)", name, err)
		}
	}
	return fmt.Errorf("%s is not a valid RFC 8941 dictionary (%w)", name, err)
}

// Attach writes a signature to h. It replaces one with the same label and keeps
// the others. On an error h is unchanged.
func Attach(h http.Header, label string, in Input, value []byte) error {
	if in.text == "" {
		return errNoInput
	}
	if !sfv.IsKey(label) {
		return fmt.Errorf("the label %q must start with a lower-case letter, and go on with those, digits or _-.*", label)
	}
	inputs, err := sfv.WithMember(h[inputField], label, in.text)
	if err != nil {
		return syntaxError(inputField, h[inputField], err)
	}
	encoded := base64.StdEncoding.AppendEncode(append(make([]byte, 0, 160), ':'), value)
	values, err := sfv.WithMember(h[signatureField], label, string(append(encoded, ':')))
	if err != nil {
		return syntaxError(signatureField, h[signatureField], err)
	}
	lines := []string{inputs, values}
	h[inputField], h[signatureField] = lines[:1:1], lines[1:]
	return nil
}
