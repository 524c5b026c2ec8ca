package netguard

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// The addresses are only given to the check, never dialled.
func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	check := loopbackOnly(func(netip.AddrPort) error { return nil })
	NoError(t, check(netip.MustParseAddrPort("[::1]:80")))
	Equal(t, "refused", errors.Is(check(netip.MustParseAddrPort("192.0.2.1:80")), ErrRefused), true)
}

func TestRefusedRequestHasItsBodyClosed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	body, _ := io.Pipe()
	_, err := Must(Guard{}.Transport()).RoundTrip(Must(http.NewRequest("POST", server.URL, body)))
	Equal(t, "refused", errors.Is(err, ErrRefused), true)
	_, err = body.Read(nil)
	Equal(t, "reading the body", err, io.ErrClosedPipe)
}

func TestKeptConnectionOutlivesItsRequest(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }))
	defer server.Close()
	transport := Must(Guard{AllowLoopback: true}.Transport())
	connections := map[string]bool{}
	for range 5 {
		ctx, cancel := context.WithCancel(t.Context())
		connections[Text(Must(transport.RoundTrip(Must(http.NewRequestWithContext(ctx, "GET", server.URL, nil)))).Body)] = true
		cancel()
	}
	Equal(t, "connections", len(connections), 1)
}

func TestProxyRefusalIsReported(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer proxy.Close()
	guard := Guard{AllowLoopback: true, Proxy: Must(url.Parse(proxy.URL))}
	_, err := Must(guard.Transport()).RoundTrip(Must(http.NewRequest("GET", "https://"+guard.Proxy.Host, nil)))
	ErrorContains(t, err, "it answered 403")
}
