package mcpauth

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

// Transport is signer.Transport(base) for MCP. It copies a call's
// meta["idempotency-key"] into the Idempotency-Key header before signing.
//
// It does not send a call that needs a key, such as complete_checkout, unless the
// caller gave one: in meta, in the header or with [signature.WithIdempotencyKey].
// A key made up here would be another one on the caller's retry, which would pay twice.
func Transport(signer *signature.Signer, base http.RoundTripper) http.RoundTripper {
	return withCall(signer.Transport(base), reader{}, func(base http.RoundTripper, r *http.Request, c Call) (*http.Response, error) {
		if key := givenKey(r, c); key != "" {
			r.Header.Set("Idempotency-Key", key)
		} else if c.needsKey() {
			return nil, fmt.Errorf(`the call was not sent: %s needs meta["idempotency-key"], with the same value on every retry`, c.Operation)
		}
		return base.RoundTrip(r)
	})
}

// MetaTransport completes the meta of each tool call, and sends it through base.
// It adds profileURL, and an idempotency key unless the tool only reads, which a
// name that starts with get_, list_, lookup_ or search_ shows. What meta has already
// stays, unless it is null or empty.
//
// The key is the caller's, or else a new one. So base should be a
// [signature.RetryTransport], whose errors tell the caller the key.
//
// If a streamed reply is cut before its result, the call is sent again, up to 7 times,
// and the new reply continues the stream. When that fails the error is a
// [signature.UnknownOutcomeError]. If events were read before it, it comes from the
// body, after a JSON-RPC error with the same text. An event may have up to 4 MiB.
func MetaTransport(profileURL string, base http.RoundTripper) http.RoundTripper {
	return withCall(base, reader{blankIsUnset: true}, func(base http.RoundTripper, r *http.Request, c Call) (*http.Response, error) {
		if !c.IsTool {
			return base.RoundTrip(r)
		}
		arguments, _ := c.params.Child("arguments") // parseCall has checked these
		meta, _ := arguments.Child("meta")
		agent, _ := meta.Child("ucp-agent")
		if c.Profile == "" {
			meta = meta.With("ucp-agent", agent.With("profile", jsonobj.Quote(profileURL)).Bytes())
		}
		verb, _, _ := strings.Cut(c.Operation, "_")
		if c.key != "" || !slices.Contains([]string{"get", "list", "lookup", "search"}, verb) {
			key := cmp.Or(givenKey(r, c), uuid.NewString())
			meta = meta.With("idempotency-key", jsonobj.Quote(key))
			r.Header.Set("Idempotency-Key", key)
		} else {
			meta = meta.With("idempotency-key", nil) // it may be there and blank
		}
		data := c.top.With("params", c.params.With("arguments", arguments.With("meta", meta.Bytes()).Bytes()).Bytes()).Bytes()
		httpx.SetBody(r, data)
		return sendCall(base, r, c.id)
	})
}

func givenKey(r *http.Request, c Call) string {
	redirected := ""
	if r.Response != nil && r.Response.Request != nil {
		redirected = r.Response.Request.Header.Get("Idempotency-Key")
	}
	return cmp.Or(c.key, strings.TrimSpace(r.Header.Get("Idempotency-Key")), signature.IdempotencyKeyFrom(r.Context()), redirected)
}

// withCall gives send each request that holds a call. Any other goes on as it
// is, and the server says what is wrong with it.
func withCall(base http.RoundTripper, read reader, send func(http.RoundTripper, *http.Request, Call) (*http.Response, error)) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		data, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited)
		if err != nil {
			httpx.Close(r.Body)
			return nil, err
		}
		if c, err := parseCall(data, read); err == nil {
			return send(base, r, c)
		}
		return base.RoundTrip(r)
	})
}
