package rfc9421

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// maxParsed bounds what one base parses for ;sf and ;key together, and the
// query for @query-param. The sender chooses which fields those are.
const maxParsed = 16 << 10

var errTooLong = fmt.Errorf("needs more than %d bytes to be parsed", maxParsed)

// A parseCache lets the components of one base share one parse of a field or of the query,
// and holds them to maxParsed.
type parseCache struct {
	bytes        int // how much of the fields has been parsed
	dictionaries map[Component]*httpsfv.Dictionary
	query        map[string][]string
}

var knownTypes = map[string]FieldType{
	"accept-signature":    Dictionary,
	"signature":           Dictionary,
	"signature-input":     Dictionary,
	"content-digest":      Dictionary,
	"repr-digest":         Dictionary,
	"want-content-digest": Dictionary,
	"want-repr-digest":    Dictionary,
	"content-type":        Item,
}

// fieldValue follows section 2.1.
func (m *Message) fieldValue(c Component, cache *parseCache) (string, error) {
	raw := m.headerLines(c.name)
	if c.FromTrailer() {
		raw = m.Trailer.Values(c.name)
	}
	if len(raw) == 0 {
		return "", errAbsent
	}
	lines := make([]string, len(raw))
	for i, line := range raw {
		line = strings.Trim(line, " \t")
		if c.has(flagBS) {
			line = byteSequence([]byte(line))
		}
		lines[i] = line
	}
	value := strings.Join(lines, ", ")
	if !c.has(flagSF) && !c.has(flagKey) {
		return value, nil
	}
	fieldType := cmp.Or(m.FieldTypes[c.name], knownTypes[c.name])
	structured, err := cache.structured(c, value, fieldType)
	if err != nil {
		return "", err
	}
	return httpsfv.Marshal(structured)
}

// byteSequence serializes data as RFC 8941 does.
func byteSequence(data []byte) string {
	text := make([]byte, 0, 160) // enough for a signature
	text = append(text, ':')
	text = base64.StdEncoding.AppendEncode(text, data)
	text = append(text, ':')
	return string(text)
}

// structured parses a field's value, and returns the member that c selects or else all of it.
func (p *parseCache) structured(c Component, value string, fieldType FieldType) (httpsfv.StructuredFieldValue, error) {
	// The same name can stand for a header or a trailer, of the request or the response.
	field := Component{name: c.name, flags: c.flags & (flagReq | flagTrailer)}
	if p.dictionaries[field] == nil {
		p.bytes += len(value)
		if p.bytes > maxParsed {
			return nil, errTooLong
		}
	}
	if key, ok := c.Key(); ok {
		if fieldType != 0 && fieldType != Dictionary {
			return nil, errors.New("selects a member of a field that is no dictionary")
		}
		return p.member(field, value, key)
	}

	var parsed httpsfv.StructuredFieldValue
	var err error
	switch fieldType {
	case Dictionary:
		parsed, err = p.dictionary(field, value)
	case List:
		parsed, err = sfv.List([]string{value})
	case Item:
		parsed, err = sfv.Item([]string{value})
	default:
		return nil, errors.New("is a field whose structured type is not known")
	}
	if err != nil {
		return nil, notStructured(err)
	}
	return parsed, nil
}

func (p *parseCache) member(field Component, value, key string) (httpsfv.StructuredFieldValue, error) {
	dictionary, err := p.dictionary(field, value)
	if err != nil {
		return nil, notStructured(err)
	}
	member, ok := dictionary.Get(key)
	if !ok {
		return nil, errAbsent
	}
	return member, nil
}

func (p *parseCache) dictionary(field Component, value string) (*httpsfv.Dictionary, error) {
	if dictionary := p.dictionaries[field]; dictionary != nil {
		return dictionary, nil
	}
	dictionary, err := sfv.Dictionary([]string{value})
	if err != nil {
		return nil, err
	}
	if p.dictionaries == nil {
		p.dictionaries = map[Component]*httpsfv.Dictionary{}
	}
	p.dictionaries[field] = dictionary
	return dictionary, nil
}

func notStructured(err error) error {
	return fmt.Errorf("is not a valid structured field (%w)", err)
}
