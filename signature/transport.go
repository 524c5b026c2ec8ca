package signature

import (
	"context"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// Transport returns a RoundTripper that signs a copy of each request, as
// [Signer.SignRequest] does, and sends it through base. A nil base means
// http.DefaultTransport.
//
// Once a redirect has led to another scheme, host or port, requests are sent unsigned
// and without UCP's headers, even if a later redirect leads back.
//
// To retry safely, wrap the result in [RetryTransport]. With any other retry loop, fix
// the key first with [WithIdempotencyKey] or [IdempotencyKeyTransport]. Otherwise each
// attempt gets a new Idempotency-Key, and a payment can be made twice.
func (s *Signer) Transport(base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		isSentOnce := httpx.IsSentOnce(r)
		if leftOrigin(r) {
			removeUCPHeaders(r.Header)
		} else if err := s.SignRequest(r); err != nil {
			httpx.Close(r.Body)
			return nil, httpx.NotSent{Err: err}
		}
		if isSentOnce {
			httpx.ForbidResend(r) // signing drops an empty body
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
		if hop == nil || originOf(hop) != originOf(r) {
			return true
		}
	}
	return false
}

func originOf(r *http.Request) string {
	return r.URL.Scheme + "://" + httpx.Authority(r.URL.Scheme, r.URL.Host)
}

type idempotencyKeyKey struct{}

// WithIdempotencyKey sets the Idempotency-Key of requests made with the returned
// context, unless they already have that header. A server runs a request once for each
// key, so use one key for one operation and its retries. A changed body, or a new
// attempt at payment, needs a new key.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, idempotencyKeyKey{}, key)
}

// IdempotencyKeyFrom returns the key that [WithIdempotencyKey] put in ctx, or "".
func IdempotencyKeyFrom(ctx context.Context) string {
	key, _ := ctx.Value(idempotencyKeyKey{}).(string)
	return key
}

// IdempotencyKeyTransport gives each request its Idempotency-Key before base sees it.
// Wrap it around a retrying transport that sends through a [Signer]. The Signer would
// otherwise make a new key for each attempt, and a payment could be made twice.
func IdempotencyKeyTransport(base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		canonicalize(r.Header, nil)
		ensureIdempotencyKey(r)
		return base.RoundTrip(r)
	})
}

func ensureIdempotencyKey(r *http.Request) {
	if !httpx.Changes(r.Method) || strings.TrimSpace(r.Header.Get(headerKey)) != "" {
		return
	}
	fixed := IdempotencyKeyFrom(r.Context())
	if fixed == "" {
		fixed = uuid.NewString()
	}
	r.Header[headerKey] = []string{fixed}
}
