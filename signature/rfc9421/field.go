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

// parsed lets many components of one field or query share one parse.
type parsed struct {
	bytes        int
	dictionaries map[Component]*httpsfv.Dictionary
	query        map[string][]string
}

var knownTypes = map[string]FieldType{
	"accept-signature": Dictionary, "signature": Dictionary, "signature-input": Dictionary,
	"content-digest": Dictionary, "repr-digest": Dictionary,
	"want-content-digest": Dictionary, "want-repr-digest": Dictionary,
	"content-type": Item,
}

// field follows section 2.1.
func (m *Message) field(c Component, cache *parsed) (string, error) {
	raw := m.lines(c.name)
	if c.FromTrailer() {
		raw = m.Trailer.Values(c.name)
	}
	if len(raw) == 0 {
		return "", errAbsent
	}
	if len(raw) == 1 && c.flags&(flagBS|flagSF|flagKey) == 0 {
		return strings.Trim(raw[0], " \t"), nil
	}
	lines := make([]string, len(raw))
	for i, line := range raw {
		lines[i] = strings.Trim(line, " \t")
		if c.flags&flagBS != 0 {
			lines[i] = ":" + base64.StdEncoding.EncodeToString([]byte(lines[i])) + ":"
		}
	}
	value := strings.Join(lines, ", ")
	if c.flags&(flagSF|flagKey) == 0 {
		return value, nil
	}
	structured, err := cache.structured(c, value, cmp.Or(m.FieldTypes[c.name], knownTypes[c.name]))
	if err != nil {
		return "", err
	}
	return httpsfv.Marshal(structured)
}

func (p *parsed) structured(c Component, value string, kind FieldType) (httpsfv.StructuredFieldValue, error) {
	key, selects := c.Key()
	field := Component{name: c.name, flags: c.flags & (flagReq | flagTrailer)}
	dictionary := p.dictionaries[field]
	if dictionary == nil {
		if p.bytes += len(value); p.bytes > maxParsed {
			return nil, errTooLong
		}
	}
	var (
		result httpsfv.StructuredFieldValue = dictionary
		err    error
	)
	switch {
	case selects && kind != 0 && kind != Dictionary:
		return nil, errors.New("selects a member of a field that is no dictionary")
	case dictionary != nil:
	case selects || kind == Dictionary:
		dictionary, err = sfv.Dictionary([]string{value})
		result = dictionary
		if p.dictionaries == nil {
			p.dictionaries = map[Component]*httpsfv.Dictionary{}
		}
		p.dictionaries[field] = dictionary
	case kind == List:
		result, err = sfv.List([]string{value})
	case kind == Item:
		result, err = sfv.Item([]string{value})
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("is not a valid structured field (%w)", err)
	case selects:
		if member, ok := dictionary.Get(key); ok {
			return member, nil
		}
		return nil, errAbsent
	case kind < Item || kind > Dictionary:
		return nil, errors.New("is a field whose structured type is not known")
	}
	return result, nil
}
