package httpx

import (
	"context"
	"net/http"
	"strings"
	"time"
)

// A SendFunc sends r through base. It may change r and its header.
type SendFunc func(base http.RoundTripper, r *http.Request) (*http.Response, error)

// Transport returns f as a RoundTripper that works on a copy of the request.
// A nil base is http.DefaultTransport.
func Transport(base http.RoundTripper, f SendFunc) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{base, f}
}

type transport struct {
	base http.RoundTripper
	f    SendFunc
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

// Changes reports whether requests with this method change something, and so
// carry an Idempotency-Key.
func Changes(method string) bool {
	return method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch || method == http.MethodDelete
}

// Sleep waits for d, or returns why ctx ended before that.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// NeverResending returns base, which ends in net/http, without that package's own resends
// of a request that has no body. It makes them if the header map has the key
// "Idempotency-Key", and in lower case that is the same field on the wire.
func NeverResending(base http.RoundTripper) http.RoundTripper {
	return Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		asGiven := *r
		r.Header = r.Header.Clone()
		for _, name := range [...]string{HeaderKey, "X-" + HeaderKey} {
			if lines, ok := r.Header[name]; ok {
				delete(r.Header, name)
				r.Header[strings.ToLower(name)] = lines
			}
		}
		resp, err := base.RoundTrip(r)
		if err == nil {
			resp.Request = &asGiven
		}
		return resp, err
	})
}

// NotSent marks an error of ours that came before any byte left.
type NotSent struct{ Err error }

func (e NotSent) Error() string { return e.Err.Error() }
func (e NotSent) Unwrap() error { return e.Err }
