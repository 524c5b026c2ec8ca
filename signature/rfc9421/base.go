package rfc9421

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// Base returns the signature base of section 2.5: the bytes to sign or verify.
func (m *Message) Base(in Input) ([]byte, error) {
	if in.text == "" {
		return nil, errNoInput
	}
	var cache parseCache
	base := make([]byte, 0, 2*len(in.text)+200) // enough for most messages
	for _, c := range in.components {
		value, err := m.componentValue(c, &cache)
		if err != nil {
			return nil, fmt.Errorf("component %s %w", c, err)
		}
		if !isSignable(value) {
			return nil, fmt.Errorf("component %s has a control or non-ASCII character, which RFC 9421 cannot sign", c)
		}
		base = c.appendTo(base)
		base = append(base, ": "...)
		base = append(base, value...)
		base = append(base, '\n')
	}
	base = append(base, `"@signature-params": `...)
	return append(base, in.text...), nil
}

// isSignable reports whether value can stand in a signature base. The base must be ASCII,
// and a line feed could forge another of its lines.
func isSignable(value string) bool {
	for _, b := range []byte(value) {
		isControl := b < ' ' && b != '\t'
		if isControl || b > '~' {
			return false
		}
	}
	return true
}

var errAbsent = errors.New("is covered but absent from the message")

// componentValue returns what c stands for in m. Its errors, and those of the functions
// that it calls, complete a sentence that starts with the component's name.
func (m *Message) componentValue(c Component, cache *parseCache) (string, error) {
	source := m
	if c.FromRequest() {
		if m.Status == 0 || m.Request == nil {
			return "", errors.New("needs a response, and the request that it answers")
		}
		source = m.Request
	}
	if strings.HasPrefix(c.name, "@") {
		return source.derivedValue(c, cache)
	}
	return source.fieldValue(c, cache)
}

// derivedValue follows section 2.2.
func (m *Message) derivedValue(c Component, cache *parseCache) (string, error) {
	isResponse := m.Status != 0
	needsResponse := c.name == "@status"
	if isResponse != needsResponse {
		return "", errors.New("does not apply to this kind of message")
	}
	path, query := m.PathAndQuery()
	scheme := strings.ToLower(m.Scheme)
	switch c.name {
	case "@status":
		return strconv.Itoa(m.Status), nil
	case "@method":
		return m.Method, nil
	case "@scheme":
		return scheme, nil
	case "@request-target":
		return m.Target, nil
	case "@path":
		return path, nil
	case "@query":
		return cmp.Or(query, "?"), nil
	case "@query-param":
		return cache.queryParam(query, c.arg)
	}

	// Only @authority and @target-uri are left.
	host := httpx.Authority(scheme, m.Authority)
	switch {
	case host == "":
		return "", errAbsent
	case c.name == "@authority":
		return host, nil
	case m.hasNoPath():
		return scheme + "://" + host, nil
	}
	return scheme + "://" + host + path + query, nil
}

// queryParam follows section 2.2.8.
func (p *parseCache) queryParam(query, name string) (string, error) {
	if p.query == nil {
		if len(query) > maxParsed {
			return "", errTooLong
		}
		p.query = splitQuery(query)
	}
	switch values := p.query[name]; len(values) {
	case 0:
		return "", errAbsent
	case 1:
		return reencode(values[0]), nil
	default:
		return "", errors.New("names a query parameter that occurs more than once")
	}
}

// splitQuery returns a query's values as they were sent, by their re-encoded names.
func splitQuery(query string) map[string][]string {
	values := map[string][]string{}
	for pair := range strings.SplitSeq(strings.TrimPrefix(query, "?"), "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		name = reencode(name)
		values[name] = append(values[name], value)
	}
	return values
}

// formEscapes turns net/url's escaping into the WHATWG form set, with %20.
var formEscapes = strings.NewReplacer("+", "%20", "~", "%7E", "%2A", "*")

// reencode gives a query's name or value the one spelling that section 2.2.8 signs.
// It decodes as WHATWG does, where a stray "%" stands for itself.
func reencode(s string) string {
	decoded := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		b := s[i]
		if b == '+' {
			b = ' '
		} else if b == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				b = byte(n)
				i += 2
			}
		}
		decoded = append(decoded, b)
	}
	return formEscapes.Replace(url.QueryEscape(string(decoded)))
}
