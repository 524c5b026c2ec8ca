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
	names      []string // of the parameters present
	text       string
}

// NewInput describes a signature to be made. Parameters are written in the
// order of the fields of [Params].
func NewInput(components []Component, p Params) (Input, error) {
	if err := checkDistinct(components); err != nil {
		return Input{}, err
	}
	in := Input{components: slices.Clone(components), params: p, names: make([]string, 0, 6)}
	text := appendComponents(make([]byte, 0, 512), components)
	for _, param := range [...]struct {
		name, text string
		time       time.Time
	}{
		{name: "created", time: p.Created}, {name: "keyid", text: p.KeyID}, {name: "alg", text: p.Algorithm},
		{name: "expires", time: p.Expires}, {name: "nonce", text: p.Nonce}, {name: "tag", text: p.Tag},
	} {
		if param.text == "" && param.time.IsZero() {
			continue
		}
		in.names = append(in.names, param.name)
		text = append(append(append(text, ';'), param.name...), '=')
		if param.text == "" {
			if seconds := param.time.Unix(); seconds < 0 || seconds >= 1e15 {
				return Input{}, fmt.Errorf("the %s parameter is out of range", param.name)
			}
			text = strconv.AppendInt(text, param.time.Unix(), 10)
			continue
		}
		quoted, ok := sfv.Quote(param.text)
		if !ok {
			return Input{}, fmt.Errorf("the %s parameter must be printable ASCII", param.name)
		}
		text = append(text, quoted...)
	}
	in.text = string(text)
	return in, nil
}

// inputFrom keeps the parameters that it could read even on an error, so that
// a verifier can skip another application's signature by its tag.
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
		var err error
		if components[i], err = componentFrom(item); err != nil {
			return in, err
		}
	}
	err := in.complete(components, list.Params)
	return in, err
}

// complete makes a parsed Input usable.
func (in *Input) complete(components []Component, params *httpsfv.Params) error {
	if err := checkDistinct(components); err != nil {
		return err
	}
	text, err := httpsfv.Marshal(params)
	if err != nil {
		return fmt.Errorf("its parameters cannot be serialized: %w", err)
	}
	in.components, in.text = components, string(append(appendComponents(make([]byte, 0, 512), components), text...))
	return nil
}

func (p *Params) read(params *httpsfv.Params) error {
	var err error
	for _, name := range params.Names() {
		value, _ := params.Get(name)
		seconds, isInteger := value.(int64)
		isTime, ok := isInteger && seconds >= 0, true
		switch name {
		case "created":
			p.Created, ok = time.Unix(seconds, 0), isTime
		case "expires":
			p.Expires, ok = time.Unix(seconds, 0), isTime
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
			err = fmt.Errorf("its %s parameter has the wrong type: times are whole Unix seconds, the rest quoted strings", name)
		}
	}
	return err
}

// checkDistinct ignores the order of parameters, as section 2 requires.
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
