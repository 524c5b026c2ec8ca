// Package netguard makes HTTP requests to URLs that other parties chose, without
// letting them reach private or other special-use addresses.
//
// A host name says nothing of where it leads, and DNS can answer differently each time.
// The check is therefore made on the address that is about to be dialled, or that a
// proxy is about to be asked for. Every dialer in this package must keep to that. The one
// exception is InsecureProxyChecksHost, which leaves host names to the proxy.
package netguard

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"code.dny.dev/ssrf"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// ErrRefused is wrapped when a destination is not allowed.
var ErrRefused = errors.New("the destination is not allowed")

// A Guard has the fields of profile.Network, which documents them.
type Guard struct {
	AllowLoopback           bool
	AllowPrefixes           []netip.Prefix
	RootCAs                 *x509.CertPool
	Certificates            []tls.Certificate
	Proxy                   *url.URL
	InsecureProxyChecksHost bool
}

const (
	connectTimeout = 10 * time.Second
	maxHeaderBytes = 32 << 10 // of a response, be it a server's or the proxy's
)

var specialUse = ssrf.New()

// Destination returns the address that a connection to addr ends at, which for
// an IPv4-mapped or NAT64 address is the IPv4 address inside it.
func Destination(addr netip.Addr) netip.Addr {
	addr = addr.Unmap().WithZone("")
	if ssrf.IPv6NAT64Prefix.Contains(addr) {
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr
}

// CheckAddr refuses a special-use address, unless AllowLoopback or AllowPrefixes covers it.
func (g Guard) CheckAddr(addr netip.Addr) error {
	// This comes before Destination, because a NAT64 address would lead to the gateway's loopback.
	if g.AllowLoopback && addr.IsLoopback() {
		return nil
	}
	addr = Destination(addr)
	if slices.ContainsFunc(g.AllowPrefixes, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		return nil
	}
	if !addr.IsValid() || specialUse.SafeAddr(addr) != nil {
		return fmt.Errorf("%w: %s is a special-use address (see profile.Network)", ErrRefused, addr)
	}
	return nil
}

// Transport returns a transport that reaches only allowed destinations. It
// ignores proxies in the environment, which would hide the address from it.
func (g Guard) Transport() (http.RoundTripper, error) {
	g.AllowPrefixes = slices.Clone(g.AllowPrefixes)
	if err := g.Validate(); err != nil {
		return nil, err
	}
	noGate := func(netip.AddrPort) error { return nil }
	return g.newTransport(noGate), nil
}

// Validate refuses settings that cannot work.
func (g Guard) Validate() error {
	for _, prefix := range g.AllowPrefixes {
		if !prefix.IsValid() {
			return errors.New("Network.AllowPrefixes has an invalid prefix; make them with netip.ParsePrefix")
		}
	}
	if g.Proxy == nil {
		if g.InsecureProxyChecksHost {
			return errors.New("Network.InsecureProxyChecksHost needs Network.Proxy")
		}
		return nil
	}
	isHTTP := g.Proxy.Scheme == "http" || g.Proxy.Scheme == "https"
	if !isHTTP || g.Proxy.Hostname() == "" {
		return errors.New("Network.Proxy must be a URL such as http://proxy.internal:3128")
	}
	return nil
}

// ForRequest returns a transport for one request, on which each allowed address must also
// pass gate before it is dialled. Its connections end with ctx. g must be valid.
func (g Guard) ForRequest(ctx context.Context, gate checkFunc) http.RoundTripper {
	t := g.newTransport(gate)
	for _, scheme := range []*http.Transport{t.secure, t.plain} {
		scheme.DisableKeepAlives = true
		scheme.DialContext = endWith(ctx, scheme.DialContext)
	}
	return t
}

// endWith returns a dialer whose dials and connections end with ctx. net/http would let a dial
// and its handshake run on after the request has failed, for the sake of later requests. A host
// that stalls could thus hold more connections than the resolver allows.
func endWith(ctx context.Context, dial dialFunc) dialFunc {
	return func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		return conn, nil
	}
}

func (g Guard) newTransport(gate checkFunc) *transport {
	check := func(target netip.AddrPort) error {
		if err := g.CheckAddr(target.Addr()); err != nil {
			return err
		}
		return gate(target)
	}
	dial := dialDirect(check)
	if g.Proxy != nil {
		dial = g.dialThroughProxy(check)
	}
	secure := &http.Transport{
		DialContext: dial,
		TLSClientConfig: &tls.Config{
			RootCAs:      g.RootCAs,
			Certificates: g.Certificates,
			MinVersion:   tls.VersionTLS12,
		},
		MaxIdleConns:           64,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
		TLSHandshakeTimeout:    connectTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	plain := secure.Clone()
	plain.DialContext = dialDirect(loopbackOnly(check))
	return &transport{secure: secure, plain: plain, allowLoopback: g.AllowLoopback}
}

// loopbackOnly is the check for plain http. A name such as x.localhost may
// resolve to anything, so the URL's host is not enough.
func loopbackOnly(check checkFunc) checkFunc {
	return func(target netip.AddrPort) error {
		if !target.Addr().IsLoopback() {
			return errPlain
		}
		return check(target)
	}
}

var errPlain = fmt.Errorf("%w: plain http needs a loopback address and Network.AllowLoopback", ErrRefused)

type (
	dialFunc  = func(ctx context.Context, network, address string) (net.Conn, error)
	checkFunc = func(netip.AddrPort) error
)

// dialDirect checks the address of the socket, so DNS cannot answer differently
// between a check and the connection.
func dialDirect(check checkFunc) dialFunc {
	beforeConnect := func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
		return check(target)
	}
	dialer := &net.Dialer{Timeout: connectTimeout, Control: beforeConnect}
	return dialer.DialContext
}

// A transport has an http.Transport for each scheme, because a dialer is not told the scheme.
type transport struct {
	secure        *http.Transport
	plain         *http.Transport // reaches only loopback, and never through the proxy
	allowLoopback bool
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme == "https" {
		return t.secure.RoundTrip(r)
	}
	if t.allowLoopback && httpx.IsLoopback(r.URL.Hostname()) {
		return t.plain.RoundTrip(r)
	}
	if r.Body != nil {
		_ = r.Body.Close()
	}
	return nil, errPlain
}

// CloseIdleConnections serves http.Client's method of that name.
func (t *transport) CloseIdleConnections() {
	t.secure.CloseIdleConnections()
	t.plain.CloseIdleConnections()
}
