package rfc9421

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dunglas/httpsfv"
	"golang.org/x/net/http/httpguts"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// A Component identifies one covered part of a message (section 2): a field, or
// a derived value such as "@path", with its parameters.
type Component struct {
	name  string
	flags flags
	arg   string // the value of ;key or ;name, which exclude each other
	text  string // the serialized identifier if it has parameters, because their order is signed
}

// flags is the set of parameters that a component has.
type flags uint8

const (
	flagSF flags = 1 << iota
	flagKey
	flagBS
	flagReq
	flagTrailer
	flagName
)

var flagNames = map[string]flags{
	"sf":   flagSF,
	"key":  flagKey,
	"bs":   flagBS,
	"req":  flagReq,
	"tr":   flagTrailer,
	"name": flagName,
}

// ParseComponent reads an identifier as Signature-Input has it, such as
// `"example-dict";key="a"`. The quotes around the name may be left out.
func ParseComponent(identifier string) (Component, error) {
	if !strings.HasPrefix(identifier, `"`) {
		name, _, _ := strings.Cut(identifier, ";")
		identifier = `"` + name + `"` + identifier[len(name):]
	}
	item, err := sfv.Item([]string{identifier})
	if err != nil {
		return Component{}, fmt.Errorf("%q is not a component identifier: %w", identifier, err)
	}
	return componentFrom(item)
}

func componentFrom(item httpsfv.Item) (Component, error) {
	name, ok := item.Value.(string)
	if !ok {
		return Component{}, errors.New("a covered component is not a quoted string")
	}
	c := Component{name: name}
	for _, param := range item.Params.Names() {
		value, _ := item.Params.Get(param)
		flag := flagNames[param]
		switch flag {
		case 0:
			return Component{}, fmt.Errorf("component %q has the unknown parameter ;%s", name, param)
		case flagKey, flagName:
			c.arg, ok = value.(string)
		default:
			ok, _ = value.(bool)
		}
		if !ok {
			return Component{}, fmt.Errorf("component %q has a value of the wrong type for ;%s", name, param)
		}
		c.flags |= flag
	}
	if c.flags != 0 {
		text, err := httpsfv.Marshal(item)
		if err != nil {
			return Component{}, fmt.Errorf("component %q: %w", name, err)
		}
		c.text = text
	}
	return c, c.validate()
}

func (c Component) validate() error {
	allowed := flagReq
	switch c.name {
	case "@method", "@target-uri", "@authority", "@scheme", "@request-target", "@path", "@query", "@status":
	case "@query-param":
		if !c.has(flagName) {
			return errors.New(`component "@query-param" needs ;name`)
		}
		allowed |= flagName
	default:
		if !httpguts.ValidHeaderFieldName(c.name) || c.name != strings.ToLower(c.name) {
			return fmt.Errorf("component %q is neither a derived component nor a lower-case field name", c.name)
		}
		allowed |= flagTrailer | flagBS
		if !c.has(flagBS) {
			allowed |= flagSF | flagKey
		}
	}
	if c.flags&^allowed != 0 {
		return fmt.Errorf("component %s has parameters that do not apply to it, or to each other", c)
	}
	return nil
}

func (c Component) has(flag flags) bool { return c.flags&flag != 0 }

// Name returns the lower-case field name, or the derived name with its "@".
func (c Component) Name() string { return c.name }

// Key returns the name of the dictionary member that c's ;key parameter selects. It
// reports false if c has no such parameter.
func (c Component) Key() (string, bool) {
	if !c.has(flagKey) {
		return "", false
	}
	return c.arg, true
}

// FromRequest reports whether c has the ;req parameter, which makes a response's
// signature take the value from the request that it answers.
func (c Component) FromRequest() bool { return c.has(flagReq) }

// FromTrailer reports whether c has the ;tr parameter, which takes the value from the
// trailers.
func (c Component) FromTrailer() bool { return c.has(flagTrailer) }

// String returns the serialized identifier.
func (c Component) String() string { return string(c.appendTo(nil)) }

func (c Component) appendTo(b []byte) []byte {
	if c.text != "" {
		return append(b, c.text...)
	}
	b = append(b, '"')
	b = append(b, c.name...) // a valid name needs no escaping
	return append(b, '"')
}
