package profile

import (
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/sfv"
)

// WellKnownPath is where a business publishes its profile. A platform may use any path.
const WellKnownPath = "/.well-known/ucp"

const (
	maxURL   = 2048
	maxAgent = 64 << 10 // a backstop; verifiers apply their own, lower limit first
)

// NormalizeURL returns the spelling in which profile URLs are compared: scheme
// and host in lower case, without the default port or a fragment. The URL must
// be https, or http on loopback, without credentials and of 2,048 bytes at most.
func NormalizeURL(url string) (string, error) {
	if len(url) > maxURL {
		return "", errLongURL()
	}
	u, err := httpx.ParseURL(url)
	if err != nil {
		return "", fail(ErrInvalidURL, "the profile URL %v", err)
	}
	normal := u.String()
	if len(normal) > maxURL { // escaping can make it longer
		return "", errLongURL()
	}
	if strings.ContainsFunc(normal, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fail(ErrInvalidURL,
			"the profile URL has a space or a non-ASCII character that is not percent-encoded")
	}
	return normal, nil
}

func errLongURL() error {
	return fail(ErrInvalidURL, "the profile URL is longer than %d bytes", maxURL)
}

// normalizeHTTPS is NormalizeURL, but refuses plain http even on loopback.
func normalizeHTTPS(url string) (string, error) {
	normal, err := NormalizeURL(url)
	if err != nil {
		return "", err
	}
	if !strings.HasPrefix(normal, "https:") {
		return "", fail(ErrInvalidURL, "the profile URL must start with https:// "+
			"(for local development, the verifier sets Network.AllowLoopback)")
	}
	return normal, nil
}

// IsBusinessURL reports whether url is a valid profile URL with [WellKnownPath].
func IsBusinessURL(url string) bool {
	u, err := httpx.ParseURL(url)
	return err == nil && u.EscapedPath() == WellKnownPath
}

// ParseAgent returns the normalized profile URL in a UCP-Agent header. That is
// only the sender's claim until a signature or other credential backs it.
func ParseAgent(h http.Header) (string, error) {
	const form = `it must be of the form profile="https://..."`
	lines := h["Ucp-Agent"]
	if len(lines) == 0 {
		return "", fail(ErrInvalidURL, "the UCP-Agent header is absent; "+form)
	}
	if sfv.Size(lines) > maxAgent {
		return "", fail(ErrInvalidURL, "UCP-Agent is longer than %d bytes", maxAgent)
	}
	members, err := sfv.Dictionary(lines)
	if err != nil {
		return "", fail(ErrInvalidURL, "UCP-Agent is not a valid RFC 8941 dictionary; "+form)
	}
	url, ok := sfv.Member[string](members, "profile")
	if !ok {
		return "", fail(ErrInvalidURL, "UCP-Agent has no profile in double quotes; "+form)
	}
	return NormalizeURL(url)
}

// FormatAgent returns the UCP-Agent value that names url.
func FormatAgent(url string) (string, error) {
	url, err := NormalizeURL(url)
	if err != nil {
		return "", err
	}
	value, _ := sfv.Quote(url) // a normalized URL is printable
	return "profile=" + value, nil
}
