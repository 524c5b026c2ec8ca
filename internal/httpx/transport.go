package httpx

import (
	"context"
	"net/http"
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
	return &transport{base: base, f: f}
}

type transport struct {
	base http.RoundTripper
	f    SendFunc
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	clone := *r
	clone.RequestURI = "" // a reverse proxy leaves the incoming one in place
	clone.Header = r.Header.Clone()
	if clone.Header == nil {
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
	switch method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
		return true
	}
	return false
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

// ForbidResend completes SetBodyOnce for a request that changes something and has no body.
// net/http would send that again by itself, but not one with a body that it cannot rewind.
// So r gets such a body, which is empty, and looks on the wire as it did without.
func ForbidResend(r *http.Request) {
	if r.ContentLength > 0 || !Changes(r.Method) {
		return
	}
	r.Body = &buffer{sentOnce: true}
	r.TransferEncoding = []string{"identity"}
	r.Header["content-length"] = []string{"0"} //nolint:staticcheck // net/http drops the canonical spelling
}

// IsSentOnce reports a request that comes from a retry loop, which alone may send it again.
func IsSentOnce(r *http.Request) bool {
	b, ok := r.Body.(*buffer)
	return ok && b.sentOnce
}

// NotSent marks an error of ours that came before any byte left.
type NotSent struct{ Err error }

func (e NotSent) Error() string { return e.Err.Error() }
func (e NotSent) Unwrap() error { return e.Err }
