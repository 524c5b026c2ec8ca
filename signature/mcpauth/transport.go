package mcpauth

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

// Transport is signer.Transport(base) for MCP. It copies a call's
// meta["idempotency-key"] into the Idempotency-Key header before signing.
//
// It does not send a call that needs a key, such as complete_checkout, unless the
// caller gave one: in meta, in the header or with [signature.WithIdempotencyKey].
// A key made up here would be another one on the caller's retry, which would pay twice.
func Transport(signer *signature.Signer, base http.RoundTripper) http.RoundTripper {
	return withCall(signer.Transport(base), func(r *http.Request, c Call) error {
		if key := givenKey(r, c); key != "" {
			r.Header.Set("Idempotency-Key", key)
		} else if c.needsKey() {
			return fmt.Errorf(`the call was not sent: %s needs meta["idempotency-key"], with the same value on every retry`, c.Operation)
		}
		return nil
	})
}

// MetaTransport completes the meta of each tool call, and sends it through base.
// It adds profileURL, and an idempotency key unless the tool only reads, which a
// name that starts with get_, list_, lookup_ or search_ shows. What meta has already stays.
//
// The key is the caller's, or else a new one. So base should be a
// [signature.RetryTransport], whose errors tell the caller the key.
func MetaTransport(profileURL string, base http.RoundTripper) http.RoundTripper {
	return withCall(base, func(r *http.Request, c Call) error {
		if !c.IsTool {
			return nil
		}
		arguments, _ := c.params.Child("arguments") // parseCall has checked these
		meta, _ := arguments.Child("meta")
		agent, _ := meta.Child("ucp-agent")
		if c.Profile == "" {
			meta = meta.With("ucp-agent", agent.With("profile", quote(profileURL)).Bytes())
		}
		verb, _, _ := strings.Cut(c.Operation, "_")
		if c.key != "" || !slices.Contains([]string{"get", "list", "lookup", "search"}, verb) {
			key := cmp.Or(givenKey(r, c), uuid.NewString())
			meta = meta.With("idempotency-key", quote(key))
			r.Header.Set("Idempotency-Key", key)
		}
		data := c.top.With("params", c.params.With("arguments", arguments.With("meta", meta.Bytes()).Bytes()).Bytes()).Bytes()
		httpx.SetBody(r, data)
		return nil
	})
}

func quote(s string) json.RawMessage {
	quoted, _ := json.Marshal(s) // a string always encodes
	return quoted
}

func givenKey(r *http.Request, c Call) string {
	redirected := ""
	if r.Response != nil && r.Response.Request != nil {
		redirected = r.Response.Request.Header.Get("Idempotency-Key")
	}
	return cmp.Or(c.key, strings.TrimSpace(r.Header.Get("Idempotency-Key")), signature.IdempotencyKeyFrom(r.Context()), redirected)
}

// withCall lets prepare change a request that holds a call. Any other goes on as it
// is, and the server says what is wrong with it.
func withCall(base http.RoundTripper, prepare func(*http.Request, Call) error) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		data, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited)
		if c, unreadable := parseCall(data); err == nil && unreadable == nil {
			err = prepare(r, c)
		}
		if err != nil {
			httpx.Close(r.Body)
			return nil, err
		}
		return base.RoundTrip(r)
	})
}
