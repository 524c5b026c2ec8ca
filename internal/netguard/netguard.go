// Package netguard makes HTTP requests to URLs that other parties chose, without
// letting them reach private or other special-use addresses.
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

const connectTimeout = 10 * time.Second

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

// CheckAddr refuses special-use addresses that are not allowed by name.
func (g Guard) CheckAddr(addr netip.Addr) error {
	if g.AllowLoopback && addr.IsLoopback() { // not a NAT64 gateway's own loopback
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
func (g Guard) Transport(keepAlive bool) (http.RoundTripper, error) {
	g.AllowPrefixes = slices.Clone(g.AllowPrefixes)
	switch {
	case slices.ContainsFunc(g.AllowPrefixes, func(p netip.Prefix) bool { return !p.IsValid() }):
		return nil, errors.New("Network.AllowPrefixes has an invalid prefix; make them with netip.ParsePrefix")
	case g.Proxy == nil && g.InsecureProxyChecksHost:
		return nil, errors.New("Network.InsecureProxyChecksHost needs Network.Proxy")
	case g.Proxy != nil && (g.Proxy.Hostname() == "" || g.Proxy.Scheme != "http" && g.Proxy.Scheme != "https"):
		return nil, errors.New("Network.Proxy must be a URL such as http://proxy.internal:3128")
	}
	return g.transport(keepAlive, func(netip.AddrPort) error { return nil }), nil
}

// Gated returns a transport for one request, on which each allowed address must
// also pass gate before it is dialled. g must be one that Transport accepts.
func (g Guard) Gated(gate func(netip.AddrPort) error) http.RoundTripper {
	return g.transport(false, gate)
}

func (g Guard) transport(keepAlive bool, gate checkFunc) *transport {
	check := func(target netip.AddrPort) error {
		if err := g.CheckAddr(target.Addr()); err != nil {
			return err
		}
		return gate(target)
	}
	secure := &http.Transport{
		DialContext:            direct(check),
		TLSClientConfig:        &tls.Config{RootCAs: g.RootCAs, Certificates: g.Certificates, MinVersion: tls.VersionTLS12},
		DisableKeepAlives:      !keepAlive,
		MaxIdleConns:           64,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
		TLSHandshakeTimeout:    connectTimeout,
		MaxResponseHeaderBytes: 32 << 10,
	}
	if g.Proxy != nil {
		secure.DialContext = g.tunnel(check)
	}
	secure.DialContext = whileWanted(secure.DialContext)
	plain := secure.Clone()
	plain.DialContext = whileWanted(direct(loopbackOnly(check)))
	return &transport{secure, plain, g.AllowLoopback}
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

// direct checks the address of the socket, so DNS cannot answer differently
// between a check and the connection.
func direct(check checkFunc) dialFunc {
	dialer := &net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		addrPort, err := netip.ParseAddrPort(address)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
		return check(addrPort)
	}}
	return dialer.DialContext
}

type transport struct {
	secure, plain *http.Transport
	allowLoopback bool
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme == "https" {
		return roundTrip(t.secure, r)
	}
	if t.allowLoopback && httpx.IsLoopback(r.URL.Hostname()) {
		return roundTrip(t.plain, r)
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
