package profile

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/ucpsig/ucpsig/internal/netguard"
)

// Network limits where a URL that another party chose may lead, so that it cannot
// reach your internal services. Give the same value to a [Resolver] and a
// webhook.Sender. The zero value allows https to public addresses only. Proxies
// named in the environment are always ignored.
type Network struct {
	// AllowLoopback allows this machine, also over plain http. It is for local
	// development: in production it lets any caller reach your local services.
	AllowLoopback bool

	// AllowPrefixes allows https to special-use ranges, such as a staging network.
	AllowPrefixes []netip.Prefix

	// RootCAs replaces the system's certificate authorities.
	RootCAs *x509.CertPool

	// Certificates are client certificates, for servers that authenticate callers by mutual
	// TLS. One is shown to any server that asks for it, but never to Proxy.
	Certificates []tls.Certificate

	// Proxy is an http or https egress proxy, with credentials if it needs them.
	// Names are still resolved and checked here, and the proxy is asked to CONNECT
	// to the checked address.
	Proxy *url.URL

	// InsecureProxyChecksHost sends host names to Proxy unresolved, for a proxy
	// that filters by name. The proxy must then refuse special-use addresses itself.
	InsecureProxyChecksHost bool
}

// CheckAddr returns an error if addr may not be dialled. That is the case for a
// private or other special-use address (RFC 6890) that n does not allow, also when
// it is wrapped in an IPv4-mapped or NAT64 address.
func (n Network) CheckAddr(addr netip.Addr) error { return netguard.Guard(n).CheckAddr(addr) }

// Transport returns a transport under these rules, for other URLs that you take
// from a profile. Its caller must limit time, redirects and body sizes.
func (n Network) Transport() (http.RoundTripper, error) { return netguard.Guard(n).Transport() }
