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

// tunnel connects through the proxy. Unlike http.Transport's own proxying, it
// asks for an address that we checked, so the proxy's DNS has no say.
func (g Guard) tunnel(check checkFunc) dialFunc {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		host, service, _ := net.SplitHostPort(address) // net/http has joined them
		if _, err := netip.ParseAddr(host); err != nil && g.InsecureProxyChecksHost {
			return g.connect(ctx, address)
		}
		port, err := strconv.ParseUint(service, 10, 16)
		if err != nil {
			return nil, err
		}
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		var refused error
		for _, addr := range addrs {
			target := netip.AddrPortFrom(addr.Unmap(), uint16(port))
			if denied := check(target); denied != nil {
				refused = denied
				continue
			}
			var conn net.Conn
			if conn, err = g.connect(ctx, target.String()); err == nil {
				return conn, nil
			}
		}
		return nil, cmp.Or(err, refused, ErrRefused)
	}
}

func (g Guard) connect(ctx context.Context, target string) (net.Conn, error) {
	dial, port := new(net.Dialer).DialContext, "80"
	if g.Proxy.Scheme == "https" {
		dial, port = (&tls.Dialer{Config: &tls.Config{RootCAs: g.RootCAs, MinVersion: tls.VersionTLS12}}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(g.Proxy.Hostname(), cmp.Or(g.Proxy.Port(), port)))
	if err != nil {
		// Not wrapped: a DNS error here must not pass for one about the target.
		return nil, fmt.Errorf("reaching the proxy: %s", err.Error())
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = g.handshake(conn, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("asking the proxy for a tunnel: %w", err)
	}
	return conn, nil
}

func (g Guard) handshake(conn net.Conn, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if user := g.Proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// The buffer can be dropped, since a TLS server waits for the client to speak.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 32<<10)), request) //nolint:bodyclose // the body is the tunnel
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return err
}
