package signature

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

type origin struct{ scheme, authority, text string }

func parseOrigin(raw string) (origin, error) {
	u, err := httpx.ParseURL(raw)
	if err != nil {
		return origin{}, fmt.Errorf("%w, as in https://shop.example", err)
	}
	if u.Path != "" && u.Path != "/" || u.RawQuery != "" || strings.Contains(u.Host, "*") {
		return origin{}, errors.New("must be only a scheme and one host; for a path that a proxy strips, set StrippedPrefix")
	}
	return origin{u.Scheme, u.Host, u.Scheme + "://" + u.Host}, nil
}

// A locator knows where requests were really sent. Host is the sender's to
// choose, so believing it would accept a request relayed from another shop.
type locator struct {
	origins   map[string]origin // by authority
	only      *origin
	originFor func(*http.Request) (string, error)
	forwarded bool
	prefix    string
}

func newLocator(cfg VerifierConfig) (locator, error) {
	l := locator{
		origins: map[string]origin{}, originFor: cfg.OriginFor, forwarded: cfg.AllowForwardedHost,
		prefix: strings.TrimSuffix(cfg.StrippedPrefix, "/"),
	}
	if (len(cfg.Origins) == 0) == (cfg.OriginFor == nil) {
		return l, errors.New(`set either VerifierConfig.Origins, such as []string{"https://shop.example"}, or OriginFor`)
	}
	if l.prefix != "" && l.prefix[0] != '/' ||
		strings.ContainsFunc(l.prefix, func(r rune) bool { return r <= ' ' || r > '~' || r == '?' || r == '#' }) {
		return l, errors.New(`VerifierConfig.StrippedPrefix must be a path as it is on the wire, such as "/ucp/v1"`)
	}
	for i, raw := range cfg.Origins {
		o, err := parseOrigin(raw)
		if err != nil {
			return l, fmt.Errorf("VerifierConfig.Origins[%d] %w", i, err)
		}
		if other, taken := l.origins[o.authority]; taken && other != o {
			return l, fmt.Errorf("VerifierConfig.Origins has %s with two schemes, which Host cannot tell apart", o.authority)
		}
		l.origins[o.authority], l.only = o, &o
	}
	if len(l.origins) != 1 {
		l.only = nil
	}
	return l, nil
}

// locate makes m the request as its sender saw it, and returns our origin.
func (l *locator) locate(r *http.Request, m *rfc9421.Message) (string, *Error) {
	o, err := l.origin(r, m.Authority)
	if err != nil {
		return "", err
	}
	m.Scheme = o.scheme
	if httpx.Authority(o.scheme, m.Authority) != o.authority { // else keep its spelling, for a covered Host
		m.Authority = o.authority
	}
	if l.prefix != "" {
		path, query := m.PathAndQuery()
		m.Target = l.prefix + path + query
	}
	return o.text, nil
}

func (l *locator) origin(r *http.Request, host string) (origin, *Error) {
	if l.only != nil {
		return *l.only, nil
	}
	if l.originFor != nil {
		raw, err := l.originFor(r)
		if err == nil && raw == "" {
			return origin{}, notOurs(host)
		}
		var o origin
		if err == nil {
			o, err = parseOrigin(raw)
		}
		if err != nil {
			return origin{}, NewError(CodeUnavailable, "this server could not tell which of its origins was called", fmt.Errorf("OriginFor: %w", err))
		}
		return o, nil
	}
	if first, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Host"), ","); l.forwarded && first != "" {
		host = strings.TrimSpace(first)
	}
	for _, scheme := range [...]string{"https", "http"} {
		if o := l.origins[httpx.Authority(scheme, host)]; o.scheme == scheme {
			return o, nil
		}
	}
	return origin{}, notOurs(host)
}

func notOurs(host string) *Error {
	return refuse(CodeSignatureInvalid, "the request is for %.100q, which is not an origin of this server", host)
}
