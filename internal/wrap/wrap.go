// Package wrap builds RoundTrippers that work on a copy of the caller's request.
package wrap

import "net/http"

// A Func sends r through base. It may change r and its header.
type Func func(base http.RoundTripper, r *http.Request) (*http.Response, error)

// Transport returns f as a RoundTripper. A nil base is http.DefaultTransport.
func Transport(base http.RoundTripper, f Func) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{base, f}
}

type transport struct {
	base http.RoundTripper
	f    Func
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	clone := *r
	clone.RequestURI = "" // a reverse proxy leaves the incoming one in place
	if clone.Header = r.Header.Clone(); clone.Header == nil {
		clone.Header = http.Header{}
	}
	return t.f(t.base, &clone)
}

// CloseIdleConnections lets http.Client's method of that name reach the base.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}
