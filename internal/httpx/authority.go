package httpx

import (
	"errors"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Authority lower-cases host[:port] and drops the scheme's default port.
func Authority(scheme, host string) string {
	host = strings.ToLower(host)
	switch scheme {
	case "https":
		host = strings.TrimSuffix(host, ":443")
	case "http":
		host = strings.TrimSuffix(host, ":80")
	}
	return strings.TrimSuffix(host, ":")
}

// WireHost returns host[:port] as net/http sends it: punycode, no IPv6 zone.
func WireHost(host string) string {
	if ascii, err := httpguts.PunycodeHostPort(host); err == nil {
		host = ascii
	}
	zone := strings.IndexByte(host, '%')
	end := strings.LastIndexByte(host, ']')
	if zone > 0 && zone < end {
		host = host[:zone] + host[end:]
	}
	return host
}

// IsLoopback reports whether a host name or address literal means this machine.
func IsLoopback(hostname string) bool {
	if addr, err := netip.ParseAddr(hostname); err == nil {
		return addr.IsLoopback()
	}
	return hostname == "localhost" || strings.HasSuffix(hostname, ".localhost")
}

// ParseURL parses an https URL, or an http one on loopback, and normalizes it.
// Its errors complete "the URL ..." and never quote it, as a query may be secret.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil {
		return nil, errors.New("is not a valid URL")
	}
	u.Host = WireHost(strings.ToLower(u.Host))
	isLocalHTTP := u.Scheme == "http" && IsLoopback(u.Hostname())
	if u.Scheme != "https" && !isLocalHTTP {
		return nil, errors.New("must start with https://")
	}
	if u.User != nil {
		return nil, errors.New("must not hold credentials")
	}
	if !hasValidHost(u) {
		return nil, errors.New("has no valid host")
	}
	if port := u.Port(); port != "" {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return nil, errors.New("has no valid port")
		}
		u.Host = strings.TrimSuffix(u.Host, port) + strconv.FormatUint(n, 10)
	}
	u.Host = Authority(u.Scheme, u.Host)
	u.Fragment = ""
	u.RawFragment = ""
	return u, nil
}

func hasValidHost(u *url.URL) bool {
	if u.Hostname() == "" || !httpguts.ValidHostHeader(u.Host) {
		return false
	}
	hasEscape := strings.Contains(u.Host, "%")
	isBareIPv6 := u.Host[0] != '[' && strings.Count(u.Host, ":") > 1
	return !hasEscape && !isBareIPv6
}

// WithoutQuery makes a URL fit for a log or an error.
func WithoutQuery(raw string) string {
	before, _, _ := strings.Cut(raw, "?")
	return before
}

// OriginOf returns the scheme and host of a URL that is in normal form.
func OriginOf(normal string) string {
	_, rest, _ := strings.Cut(normal, "://")
	if end := strings.IndexAny(rest, "/?"); end >= 0 {
		return normal[:len(normal)-len(rest)+end]
	}
	return normal
}
