package signature

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// An origin is a scheme and a host at which callers reach this server.
type origin struct {
	scheme    string
	authority string
	text      string // the two as a URL
}

func parseOrigin(raw string) (origin, error) {
	u, err := httpx.ParseURL(raw)
	if err != nil {
		return origin{}, fmt.Errorf("%w, as in https://shop.example", err)
	}
	hasPath := u.Path != "" && u.Path != "/"
	hasWildcard := strings.Contains(u.Host, "*")
	if hasPath || hasWildcard || u.RawQuery != "" {
		return origin{}, errors.New("must be only a scheme and one host; " +
			"for a path that a proxy strips, set StrippedPrefix")
	}
	return origin{scheme: u.Scheme, authority: u.Host, text: u.Scheme + "://" + u.Host}, nil
}

// parseOrigins returns cfg.Origins by their authority.
func parseOrigins(cfg VerifierConfig) (map[string]origin, error) {
	if (len(cfg.Origins) == 0) == (cfg.OriginFor == nil) {
		return nil, errors.New(`set either VerifierConfig.Origins, such as []string{"https://shop.example"}, or OriginFor`)
	}
	origins := map[string]origin{}
	for i, raw := range cfg.Origins {
		o, err := parseOrigin(raw)
		if err != nil {
			return nil, fmt.Errorf("VerifierConfig.Origins[%d] %w", i, err)
		}
		if other, taken := origins[o.authority]; taken && other != o {
			return nil, fmt.Errorf("VerifierConfig.Origins has %s with two schemes, which Host cannot tell apart", o.authority)
		}
		origins[o.authority] = o
	}
	return origins, nil
}

// isWirePath reports whether s is an absolute path that needs no more percent-encoding.
func isWirePath(s string) bool {
	needsEncoding := func(r rune) bool { return r <= ' ' || r > '~' || r == '?' || r == '#' }
	return strings.HasPrefix(s, "/") && !strings.ContainsFunc(s, needsEncoding)
}

// locate changes m into the request as its sender saw it, and returns our origin. The sender
// chooses Host, so trusting that header would accept a request that was relayed from another shop.
// Host only ever selects among the origins that the user has named.
func (v *Verifier) locate(r *http.Request, m *rfc9421.Message) (string, *Error) {
	o, err := v.selectOrigin(r, m.Authority)
	if err != nil {
		return "", err
	}
	m.Scheme = o.scheme
	// A Host that names our origin keeps its spelling, because the signature may cover it.
	if httpx.Authority(o.scheme, m.Authority) != o.authority {
		m.Authority = o.authority
	}
	if v.cfg.StrippedPrefix != "" {
		path, query := m.PathAndQuery()
		m.Target = v.cfg.StrippedPrefix + path + query
	}
	return o.text, nil
}

func (v *Verifier) selectOrigin(r *http.Request, host string) (origin, *Error) {
	if len(v.origins) == 1 {
		for _, only := range v.origins {
			return only, nil
		}
	}
	if v.cfg.OriginFor != nil {
		return v.askOriginFor(r, host)
	}
	if v.cfg.AllowForwardedHost {
		first, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Host"), ",")
		if first != "" {
			host = strings.TrimSpace(first)
		}
	}
	// Which port is the default depends on the scheme, which a proxy may have hidden.
	for _, scheme := range []string{"https", "http"} {
		if o := v.origins[httpx.Authority(scheme, host)]; o.scheme == scheme {
			return o, nil
		}
	}
	return origin{}, notOurs(host)
}

func (v *Verifier) askOriginFor(r *http.Request, host string) (origin, *Error) {
	raw, err := v.cfg.OriginFor(r)
	if err != nil {
		return origin{}, originForFailed(err)
	}
	if raw == "" {
		return origin{}, notOurs(host)
	}
	o, err := parseOrigin(raw)
	if err != nil {
		return origin{}, originForFailed(err)
	}
	return o, nil
}

func originForFailed(err error) *Error {
	const message = "this server could not tell which of its origins was called"
	return NewError(CodeUnavailable, message, fmt.Errorf("OriginFor: %w", err))
}

func notOurs(host string) *Error {
	return refuse(CodeSignatureInvalid, "the request is for %.100q, which is not an origin of this server", host)
}
