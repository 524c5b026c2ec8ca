package profile_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

func TestHostileHostsGetAnErrorAndLeaveNothing(t *testing.T) {
	const gigabyte = 1 << 30
	var sent atomic.Int64
	flood := func(w io.Writer) {
		n, _ := io.CopyN(w, &Endless{}, gigabyte)
		sent.Store(max(n, sent.Load()))
	}
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		want    error
	}{
		"redirects": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/next" {
				t.Error("the redirect was followed")
			}
			http.Redirect(w, r, "/next", http.StatusFound)
		}, profile.ErrUnreachable},
		"hangs": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, profile.ErrUnreachable},
		"drips": {func(w http.ResponseWriter, r *http.Request) {
			for ; r.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
				_, _ = io.WriteString(w, " ")
				_ = http.NewResponseController(w).Flush()
			}
		}, profile.ErrUnreachable},
		"sends huge headers": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X", strings.Repeat("x", 1<<20))
			_, _ = io.WriteString(w, minimal)
		}, profile.ErrUnreachable},
		"says 304 unasked": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotModified) }, profile.ErrUnreachable},
		"streams 1 GB":     {func(w http.ResponseWriter, _ *http.Request) { flood(w) }, profile.ErrMalformed},
		"declares 1 GB": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "1073741824")
			flood(w)
		}, profile.ErrMalformed},
		"sends a gzip bomb": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			flood(gzip.NewWriter(w))
		}, profile.ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := profile.ResolverConfig{Timeout: time.Minute}
			if errors.Is(test.want, profile.ErrUnreachable) {
				cfg.Timeout = 300 * time.Millisecond
			}
			server := newServer(t, test.handler)
			_, err := newResolver(server, cfg).Profile(t.Context(), server.URL, "")
			is(t, err, test.want)
			NoClientGoroutines(t)
		})
	}
	if sent.Load() > gigabyte/4 {
		t.Errorf("a host got to send %d bytes", sent.Load())
	}
}

func TestStalledHandshakeEndsWithItsFetch(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	r := Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}, Timeout: 200 * time.Millisecond}))
	_, err := r.Profile(t.Context(), "https://"+listener.Addr().String(), "")
	is(t, err, profile.ErrUnreachable)
	conn := Must(listener.Accept())
	NoError(t, conn.SetDeadline(time.Now().Add(5*time.Second))) // the transport's own limit is later
	_, err = io.Copy(io.Discard, conn)
	NoError(t, err)
}

func TestLoopbackAndHTTPNeedTheOption(t *testing.T) {
	h := newHost(t)
	plain := httptest.NewServer(h.Config.Handler)
	defer plain.Close()
	var logged bytes.Buffer
	strict := Must(profile.NewResolver(profile.ResolverConfig{Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
	for _, target := range []string{h.URL, strings.Replace(h.URL, "127.0.0.1", "localhost", 1), plain.URL} {
		_, err := strict.Profile(t.Context(), target+"/?secret", "")
		is(t, err, profile.ErrInvalidURL)
		if public := ErrorAs[*profile.Error](t, err); strings.Contains(public.Message, "127.") {
			t.Errorf("the sender would read %q", public.Message)
		}
	}
	Equal(t, "fetches", h.fetches.Load(), 0)
	Contains(t, logged.String(), "special-use address")
	Equal(t, "the log has the query", strings.Contains(logged.String(), "secret"), false)

	local := Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}}))
	Must(local.Profile(t.Context(), strings.Replace(plain.URL, "127.0.0.1", "localhost", 1), "a"))
	_, err := local.Profile(t.Context(), h.URL, "a")
	ErrorContains(t, err, "certificate")
}

func TestProxyKeepsTheGuards(t *testing.T) {
	h := newHost(t)
	asked := make(chan string, 8)
	tunnel := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.Host + " " + r.Header.Get("Proxy-Authorization")
		upstream := Must(net.Dial("tcp", h.Listener.Addr().String())) // whatever was asked for
		defer func() { _ = upstream.Close() }()
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(upstream, conn) }()
		_, _ = io.Copy(conn, upstream)
	})
	for _, proxy := range []*httptest.Server{httptest.NewServer(tunnel), httptest.NewTLSServer(tunnel)} {
		defer proxy.Close()
		network := profile.Network{Proxy: Must(url.Parse(proxy.URL))}
		network.Proxy.User = url.UserPassword("u", "p")

		_, err := Must(profile.NewResolver(profile.ResolverConfig{Network: network})).Profile(t.Context(), strings.Replace(h.URL, "127.0.0.1", "localhost", 1), "a")
		is(t, err, profile.ErrInvalidURL)
		Equal(t, "requests to the proxy for a refused address", len(asked), 0)

		Must(newResolver(h.Server, profile.ResolverConfig{Network: network}).Profile(t.Context(), h.URL, "a"))
		Equal(t, "tunnel", <-asked, "CONNECT "+h.Listener.Addr().String()+" Basic dTpw")

		network.InsecureProxyChecksHost = true // the name, which is on httptest's certificate, goes only to our proxy
		Must(newResolver(h.Server, profile.ResolverConfig{Network: network}).Profile(t.Context(), "https://example.com/p", "a"))
		Equal(t, "tunnel", <-asked, "CONNECT example.com:443 Basic dTpw")
	}
}
