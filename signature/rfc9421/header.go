package rfc9421

import (
	"cmp"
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
	maxBytes := cmp.Or(limits.MaxHeaderBytes, 8<<10)
	maxSignatures := cmp.Or(limits.MaxSignatures, 8)
	maxComponents := cmp.Or(limits.MaxComponents, 64)
	for _, name := range []string{signatureField, inputField} {
		if sfv.Size(h[name]) > maxBytes {
			return nil, fmt.Errorf("%s is longer than %d bytes", name, maxBytes)
		}
	}
	if s, ok := parseUsual(h, maxComponents); ok && maxSignatures > 0 {
		return []Signature{s}, nil
	}
	values, err := parseByLabel(h, signatureField, maxSignatures)
	if err != nil {
		return nil, err
	}
	inputs, err := parseByLabel(h, inputField, maxSignatures)
	if err != nil {
		return nil, err
	}
	signatures := make([]Signature, len(inputs.Names()))
	for i, label := range inputs.Names() {
		member, _ := inputs.Get(label)
		input, err := inputFrom(member, maxComponents)
		value, hasValue := sfv.Member[[]byte](values, label)
		if err == nil && !hasValue {
			err = fmt.Errorf("the Signature field has no member %s=:<base64>:, with that label and the colons", label)
		}
		signatures[i] = Signature{Label: label, Input: input, Value: value, Err: err}
	}
	return signatures, nil
}

// parseByLabel parses one of the two fields, which have a member for each signature.
func parseByLabel(h http.Header, name string, maxSignatures int) (*httpsfv.Dictionary, error) {
	members, err := sfv.Dictionary(h[name])
	if err != nil {
		return nil, syntaxError(name, h[name], err)
	}
	if len(members.Names()) > maxSignatures {
		return nil, fmt.Errorf("%s has more than %d signatures", name, maxSignatures)
	}
	return members, nil
}

func syntaxError(name string, lines []string, err error) error {
	if name == signatureField && errors.Is(err, httpsfv.ErrInvalidBinaryFormat) {
		_, encoded, _ := strings.Cut(strings.Join(lines, ""), ":")
		if strings.ContainsAny(encoded, "-_") {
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
		return fmt.Errorf("the label %q must start with a lower-case letter, "+
			"and go on with those, digits or _-.*", label)
	}
	inputs, err := sfv.WithMember(h[inputField], label, in.text)
	if err != nil {
		return syntaxError(inputField, h[inputField], err)
	}
	values, err := sfv.WithMember(h[signatureField], label, byteSequence(value))
	if err != nil {
		return syntaxError(signatureField, h[signatureField], err)
	}
	h[inputField] = []string{inputs}
	h[signatureField] = []string{values}
	return nil
}
