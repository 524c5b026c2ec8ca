package signature

import (
	"context"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

// Transport returns a RoundTripper that signs a copy of each request, as
// [Signer.SignRequest] does, and sends it through base. A nil base means
// http.DefaultTransport.
//
// Once a redirect has led to another scheme, host or port, requests are sent unsigned
// and without UCP's headers, even if a later redirect leads back.
//
// The result never sends a request again that base alone would have sent once. If you retry
// above it, fix the key first with [WithIdempotencyKey]. Otherwise each attempt gets a new
// Idempotency-Key, and a payment can be made twice. A ucpsig.Platform retries safely by itself.
func (s *Signer) Transport(base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		couldRewind := httpx.CanRewind(r)
		if leftOrigin(r) {
			removeUCPHeaders(r.Header)
		} else if err := s.SignRequest(r); err != nil {
			httpx.Close(r.Body)
			return nil, httpx.NotSent{Err: err}
		}
		if r.Body == http.NoBody && httpx.Changes(r.Method) && r.Header[headerKey] != nil {
			httpx.SetEmptyBody(r, couldRewind)
		}
		resp, err := base.RoundTrip(r)
		// leftOrigin needs the request as we saw it, whatever base made of it.
		if err == nil && (resp.Request == nil || resp.Request.URL != r.URL) {
			resp.Request = r
		}
		return resp, err
	})
}

func removeUCPHeaders(h http.Header) {
	canonicalize(h, eventHeaders)
	for _, name := range managedHeaders {
		if name != headerType {
			delete(h, name)
		}
	}
	for _, f := range eventHeaders {
		delete(h, f.header)
	}
}

// leftOrigin reports whether any redirect on the way to r changed origin. One
// that comes back does not count as home: the other host chose its path.
func leftOrigin(r *http.Request) bool {
	hop := r
	for hop.Response != nil {
		hop = hop.Response.Request
		if hop == nil || !httpx.SameOrigin(hop.URL, r.URL) {
			return true
		}
	}
	return false
}

// WithIdempotencyKey sets the Idempotency-Key of requests made with the returned
// context, unless they already have that header. A server runs a request once for each
// key, so use one key for one operation and its retries. A changed body, or a new
// attempt at payment, needs a new key.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, ctxkey.IdempotencyKey, key)
}
