package httpx

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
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

// EnsureKey gives r an Idempotency-Key if it has none. That is the key of the request which
// was redirected to r, or else the one in r's context, or else a new one.
func EnsureKey(r *http.Request) {
	if strings.TrimSpace(r.Header.Get(HeaderKey)) != "" {
		return
	}
	key, _ := r.Context().Value(ctxkey.IdempotencyKey).(string)
	if r.Response != nil && r.Response.Request != nil {
		key = cmp.Or(r.Response.Request.Header.Get(HeaderKey), key)
	}
	if key == "" {
		key = uuid.NewString()
	}
	r.Header[HeaderKey] = []string{key}
}

// SameOrigin reports whether two URLs have the same scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && Authority(a.Scheme, a.Host) == Authority(b.Scheme, b.Host)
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

// NotSent marks an error of ours that came before any byte left.
type NotSent struct{ Err error }

func (e NotSent) Error() string { return e.Err.Error() }
func (e NotSent) Unwrap() error { return e.Err }
