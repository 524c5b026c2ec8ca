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
	var cache parsed
	base := make([]byte, 0, 2*len(in.text)+200)
	for _, c := range in.components {
		value, err := m.value(c, &cache)
		if err != nil {
			return nil, fmt.Errorf("component %s %w", c, err)
		}
		for i := range len(value) {
			// A line feed could forge another line, and the base must be ASCII.
			if b := value[i]; b > '~' || b < ' ' && b != '\t' {
				return nil, fmt.Errorf("component %s has a control or non-ASCII character, which RFC 9421 cannot sign", c)
			}
		}
		base = append(append(append(c.appendTo(base), ": "...), value...), '\n')
	}
	return append(append(base, `"@signature-params": `...), in.text...), nil
}

var errAbsent = errors.New("is covered but absent from the message")

func (m *Message) value(c Component, cache *parsed) (string, error) {
	if c.FromRequest() {
		if m.Status == 0 || m.Request == nil {
			return "", errors.New("needs a response, and the request that it answers")
		}
		m = m.Request
	}
	switch {
	case c.name[0] != '@':
		return m.field(c, cache)
	case (c.name == "@status") != (m.Status != 0):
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
	host := httpx.Authority(scheme, m.Authority)
	switch {
	case host == "":
		return "", errAbsent
	case c.name == "@authority":
		return host, nil
	case m.pathless():
		return scheme + "://" + host, nil
	}
	return scheme + "://" + host + path + query, nil
}

// queryParam follows section 2.2.8.
func (p *parsed) queryParam(query, name string) (string, error) {
	if p.query == nil {
		if len(query) > maxParsed {
			return "", errTooLong
		}
		p.query = map[string][]string{}
		for pair := range strings.SplitSeq(strings.TrimPrefix(query, "?"), "&") {
			if key, value, _ := strings.Cut(pair, "="); pair != "" {
				key = reencode(key)
				p.query[key] = append(p.query[key], value)
			}
		}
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

// formEscapes turns net/url's escaping into the WHATWG form set, with %20.
var formEscapes = strings.NewReplacer("+", "%20", "~", "%7E", "%2A", "*")

// reencode decodes as WHATWG does, where a stray "%" stands for itself.
func reencode(s string) string {
	decoded := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		b := s[i]
		if b == '+' {
			b = ' '
		} else if b == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				b, i = byte(n), i+2
			}
		}
		decoded = append(decoded, b)
	}
	return formEscapes.Replace(url.QueryEscape(string(decoded)))
}
