package netguard

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
)

// dialThroughProxy returns a dialer that opens tunnels. Unlike http.Transport's own proxying,
// it asks for an address that has been checked, so the proxy's DNS has no say.
func (g Guard) dialThroughProxy(check checkFunc) dialFunc {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		host, portText, _ := net.SplitHostPort(address) // net/http has joined them
		if g.InsecureProxyChecksHost && !isAddress(host) {
			return g.openTunnel(ctx, address)
		}
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil {
			return nil, err
		}
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return nil, err
		}

		var lastFailure, lastRefusal error
		for _, addr := range addrs {
			target := netip.AddrPortFrom(addr.Unmap(), uint16(port))
			if err := check(target); err != nil {
				lastRefusal = err
				continue
			}
			conn, err := g.openTunnel(ctx, target.String())
			if err == nil {
				return conn, nil
			}
			lastFailure = err
		}
		return nil, cmp.Or(lastFailure, lastRefusal, ErrRefused)
	}
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// openTunnel returns a connection through the proxy to target, which is a host and a port.
func (g Guard) openTunnel(ctx context.Context, target string) (net.Conn, error) {
	conn, err := g.dialProxy(ctx)
	if err != nil {
		// The error is not wrapped, because a DNS error here must not pass for one about the target.
		return nil, fmt.Errorf("reaching the proxy: %s", err.Error())
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = g.sendConnect(conn, target)
	stillOpen := stopWatching()
	if !stillOpen {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("asking the proxy for a tunnel: %w", err)
	}
	return conn, nil
}

// dialProxy connects to the proxy itself. The operator chose it, so its address is not checked.
func (g Guard) dialProxy(ctx context.Context) (net.Conn, error) {
	if g.Proxy.Scheme == "https" {
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: g.RootCAs, MinVersion: tls.VersionTLS12}}
		return dialer.DialContext(ctx, "tcp", g.proxyAddress("443"))
	}
	var dialer net.Dialer
	return dialer.DialContext(ctx, "tcp", g.proxyAddress("80"))
}

func (g Guard) proxyAddress(defaultPort string) string {
	return net.JoinHostPort(g.Proxy.Hostname(), cmp.Or(g.Proxy.Port(), defaultPort))
}

// sendConnect asks the proxy on conn for a tunnel to target, and reads its answer.
func (g Guard) sendConnect(conn net.Conn, target string) error {
	request := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Opaque: target},
		Host:   target,
		Header: http.Header{},
	}
	if user := g.Proxy.User; user != nil {
		password, _ := user.Password()
		credentials := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		request.Header.Set("Proxy-Authorization", "Basic "+credentials)
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// The buffer can be dropped afterwards, since a TLS server waits for the client to speak.
	buffered := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	resp, err := http.ReadResponse(buffered, request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return nil
}
