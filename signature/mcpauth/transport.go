package mcpauth

import (
	"fmt"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// Transport is signer.Transport(base) for MCP. It copies a call's
// meta["idempotency-key"] into the Idempotency-Key header before signing.
//
// It does not send a call that needs a key, such as complete_checkout, unless the
// caller gave one: in meta, in the header or with [signature.WithIdempotencyKey].
// A key made up here would be another one on the caller's retry, which would pay twice.
func Transport(signer *signature.Signer, base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(signer.Transport(base), func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		body, err := httpx.ReadOutgoing(r)
		if err != nil {
			return nil, err
		}
		call := wire.MCP.Read(r, body, wire.Site{})
		if call.Fault != nil || len(body) == 0 {
			return base.RoundTrip(r) // the server says what is wrong with it
		}
		key := wire.KeyOf(r, call.Key, signature.IdempotencyKeyFrom(r.Context()))
		if key != "" {
			r.Header.Set(httpx.HeaderKey, key)
		} else if call.KeyUse == wire.KeyRequired {
			return nil, fmt.Errorf(
				`the call was not sent: %q needs meta["idempotency-key"], with the same value on every retry`, call.Tool)
		}
		return base.RoundTrip(r)
	})
}

// MetaTransport completes the meta of each tool call, and sends it through base.
// It adds profileURL, and an idempotency key unless the tool's name starts with get_,
// list_, lookup_ or search_. What meta has already stays, unless it is null or empty.
//
// The key is the caller's, or else a new one. So base should be a
// [signature.RetryTransport], whose errors tell the caller the key, and which also
// recovers from a streamed reply that is cut before its result.
//
// Over any other base such a call is sent again, up to 7 times, and the new reply
// continues the stream. When that fails the error is a [signature.UnknownOutcomeError].
// If events were read before it, it comes from the body, after a JSON-RPC error with the
// same text. An event may have up to 4 MiB.
func MetaTransport(profileURL string, base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		body, err := httpx.ReadOutgoing(r)
		if err != nil {
			return nil, err
		}
		body = wire.FillMeta(r, body, profileURL, signature.IdempotencyKeyFrom(r.Context()))
		if httpx.IsSentOnce(r) { // a RetryTransport is above
			return base.RoundTrip(r)
		}
		resp, err := base.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		return continueIfCut(base, r, wire.MCP.Read(r, body, wire.Site{}), resp)
	})
}
