package profile

import (
	"crypto/x509"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/ucpsig/ucpsig/internal/netguard"
)

// Network says where a URL that a stranger chose may lead. Give the same value
// to a [Resolver] and a webhook.Sender. The zero value allows https to public
// addresses only, and ignores proxies in the environment.
type Network struct {
	// AllowLoopback allows this machine, also over plain http. It is for local
	// development: in production it lets strangers reach your local services.
	AllowLoopback bool

	// AllowPrefixes allows https to special-use ranges, such as a staging network.
	AllowPrefixes []netip.Prefix

	// RootCAs replaces the system's certificate authorities.
	RootCAs *x509.CertPool

	// Proxy is an http or https egress proxy, with credentials if it needs them.
	// Names are still resolved and checked here, and the proxy is asked to CONNECT
	// to the checked address.
	Proxy *url.URL

	// InsecureProxyChecksHost sends host names to Proxy unresolved, for a proxy
	// that filters by name. The proxy must then refuse special-use addresses itself.
	InsecureProxyChecksHost bool
}

// CheckAddr returns an error if addr may not be dialled: a special-use address
// (RFC 6890), also inside an IPv4-mapped or NAT64 one, that is not allowed above.
func (n Network) CheckAddr(addr netip.Addr) error { return netguard.Guard(n).CheckAddr(addr) }

// Transport returns a transport under these rules, for other URLs that you take
// from a profile. Timeouts, redirects and body sizes are for its caller to limit.
func (n Network) Transport() (http.RoundTripper, error) { return netguard.Guard(n).Transport(true) }
