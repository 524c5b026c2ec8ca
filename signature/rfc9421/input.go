package rfc9421

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// Params are the signature parameters of section 2.3. Zero values are not sent.
type Params struct {
	Created   time.Time
	KeyID     string
	Algorithm string
	Expires   time.Time
	Nonce     string
	Tag       string
}

// An Input is one member of Signature-Input: what is covered, and the
// parameters. It is immutable.
type Input struct {
	components []Component
	params     Params
	names      []string // the parameters that are present
	text       string   // the serialization, which is empty if the Input is invalid
}

// NewInput describes a signature to be made. Parameters are written in the
// order of the fields of [Params].
func NewInput(components []Component, p Params) (Input, error) {
	if err := checkDistinct(components); err != nil {
		return Input{}, err
	}
	all := []param{
		{name: "created", time: p.Created},
		{name: "keyid", text: p.KeyID},
		{name: "alg", text: p.Algorithm},
		{name: "expires", time: p.Expires},
		{name: "nonce", text: p.Nonce},
		{name: "tag", text: p.Tag},
	}
	names := make([]string, 0, len(all))
	text := appendComponents(make([]byte, 0, usualInputBytes), components)
	for _, param := range all {
		if param.text == "" && param.time.IsZero() {
			continue
		}
		var err error
		text, err = param.appendTo(text)
		if err != nil {
			return Input{}, err
		}
		names = append(names, param.name)
	}
	return Input{components: slices.Clone(components), params: p, names: names, text: string(text)}, nil
}

// usualInputBytes is room enough to serialize most Inputs without growing a buffer.
const usualInputBytes = 512

// A param is a signature parameter to be written. It has either a text or a time.
type param struct {
	name string
	text string
	time time.Time
}

func (p param) appendTo(b []byte) ([]byte, error) {
	b = append(b, ';')
	b = append(b, p.name...)
	b = append(b, '=')
	if p.text != "" {
		quoted, ok := sfv.Quote(p.text)
		if !ok {
			return nil, fmt.Errorf("the %s parameter must be printable ASCII", p.name)
		}
		return append(b, quoted...), nil
	}
	seconds := p.time.Unix()
	if seconds < 0 || seconds >= 1e15 { // RFC 8941 allows 15 digits
		return nil, fmt.Errorf("the %s parameter is out of range", p.name)
	}
	return strconv.AppendInt(b, seconds, 10), nil
}

// inputFrom reads a member of Signature-Input. Even on an error it returns the parameters
// that it could read, so that a verifier can skip another application's signature by its tag.
func inputFrom(member httpsfv.Member, maxComponents int) (Input, error) {
	list, ok := member.(httpsfv.InnerList)
	if !ok {
		return Input{}, errors.New("its Signature-Input member is not a list in parentheses")
	}
	in := Input{names: list.Params.Names()}
	if err := in.params.read(list.Params); err != nil {
		return in, err
	}
	if len(list.Items) > maxComponents {
		return in, fmt.Errorf("it covers more than %d components", maxComponents)
	}
	components := make([]Component, len(list.Items))
	for i, item := range list.Items {
		c, err := componentFrom(item)
		if err != nil {
			return in, err
		}
		components[i] = c
	}
	if err := checkDistinct(components); err != nil {
		return in, err
	}
	params, err := httpsfv.Marshal(list.Params)
	if err != nil {
		return in, fmt.Errorf("its parameters cannot be serialized: %w", err)
	}
	text := appendComponents(make([]byte, 0, usualInputBytes), components)
	text = append(text, params...)
	in.components = components
	in.text = string(text)
	return in, nil
}

// read fills p from params. It goes on after one of the wrong type, because the tag may follow.
func (p *Params) read(params *httpsfv.Params) error {
	var err error
	for _, name := range params.Names() {
		value, _ := params.Get(name)
		ok := true
		switch name {
		case "created":
			p.Created, ok = unixTime(value)
		case "expires":
			p.Expires, ok = unixTime(value)
		case "keyid":
			p.KeyID, ok = value.(string)
		case "alg":
			p.Algorithm, ok = value.(string)
		case "nonce":
			p.Nonce, ok = value.(string)
		case "tag":
			p.Tag, ok = value.(string)
		}
		if !ok {
			err = fmt.Errorf("its %s parameter has the wrong type: "+
				"times are whole Unix seconds, the rest quoted strings", name)
		}
	}
	return err
}

func unixTime(value any) (time.Time, bool) {
	seconds, isInteger := value.(int64)
	return time.Unix(seconds, 0), isInteger && seconds >= 0
}

// checkDistinct refuses a component that is listed twice. It ignores the order of their
// parameters, as section 2 requires.
func checkDistinct(components []Component) error {
	for i, c := range components {
		if c.name == "" {
			return errors.New("a component is empty; get one from ParseComponent")
		}
		for _, earlier := range components[:i] {
			if earlier.name == c.name && earlier.flags == c.flags && earlier.arg == c.arg {
				return fmt.Errorf("component %s is listed twice", c)
			}
		}
	}
	return nil
}

func appendComponents(b []byte, components []Component) []byte {
	b = append(b, '(')
	for i, c := range components {
		if i > 0 {
			b = append(b, ' ')
		}
		b = c.appendTo(b)
	}
	return append(b, ')')
}

// Components yields what is covered, in order.
func (in Input) Components() iter.Seq[Component] { return slices.Values(in.components) }

// Params returns the parameters that section 2.3 defines. Unknown ones are
// signed too, and appear in [Input.String].
func (in Input) Params() Params { return in.params }

// Has reports whether a parameter is present, even with an empty value.
func (in Input) Has(param string) bool { return slices.Contains(in.names, param) }

// String returns the strict serialization: the value of "@signature-params".
func (in Input) String() string { return in.text }
