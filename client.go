package ucpsig

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/purchase"
	"github.com/ucpsig/ucpsig/signature"
)

// Track returns a context for one purchase, and a function that tells whether a call
// made under that context may have run without its answer reaching you. That function
// returns nil if there is no such call.
//
// Ask it whenever a call fails. An [*UnknownOutcomeError] can be lost on its way to you,
// as when http.Client's Timeout fires or an MCP call is cancelled, and the function still
// has it. It returns nil again once a retry with the same key has learnt the outcome.
func Track(ctx context.Context) (_ context.Context, unknown func() *UnknownOutcomeError) {
	ctx, tracker := purchase.Track(ctx)
	return ctx, tracker.Oldest
}

// Client returns a client for the business's endpoints. It signs each request, and
// retries it under one Idempotency-Key, which on MCP also goes into a call's meta. Do not
// wrap it in another retry loop. It follows the business's redirects by itself.
//
// A completion is recorded in PlatformConfig.Store before it is sent. While its outcome is in
// doubt the checkout is watched, and no process that shares the store sends another. If a
// request may have run and no trustworthy answer came, the error wraps an
// [*UnknownOutcomeError]; see also [Track].
//
// A signed response is always verified, and [signature.IdentityFrom] then finds the
// business in resp.Request.Context(). An unsigned one is returned with no identity.
// If AP2 was negotiated, each checkout is verified before you see it.
// A request to any other origin is sent once, unsigned and without credentials.
func (b *Business) Client() *http.Client { return &http.Client{Transport: &b.client} }

// RequireSignature returns the same business with a Client that refuses unsigned
// responses. For one request, use [signature.WithSignatureRequired].
func (b *Business) RequireSignature() *Business {
	strict := *b
	strict.client.requireSignature = true
	return &strict
}

// WithCredentials returns the same business with a Client that calls add before it signs
// each attempt, so that add can set a header such as Authorization to a fresh token. It is
// called only for the business's own origins, and replaces any earlier function. If it
// returns an error, that attempt is not sent. PlatformConfig.SignHeaders makes signatures
// cover the header.
func (b *Business) WithCredentials(add func(r *http.Request) error) *Business {
	authorized := *b
	authorized.client.Credentials = add
	return &authorized
}

// A client is the transport of a Business.
type client struct {
	purchase.Client
	platform         *Platform
	requireSignature bool
}

func (c *client) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if c.requireSignature {
		ctx = signature.WithSignatureRequired(ctx)
	}
	sent := r.Clone(ctx)
	sent.RequestURI = "" // a reverse proxy leaves the incoming one in place
	sent.Header = outgoingHeader(r.Header)
	if r.Response != nil || !c.IsFor(r) { // only another origin's redirects come back here
		return c.platform.transport.RoundTrip(sent)
	}
	began := time.Now()
	result := c.Call(sent)
	if observe := c.platform.cfg.Observe; observe != nil {
		observe(r, c.outcome(result, time.Since(began)))
	}
	return result.Response, result.Err
}

// outgoingHeader returns a copy of h with our name, since some hosts block Go's.
func outgoingHeader(h http.Header) http.Header {
	own := http.Header{}
	for name, values := range h {
		if strings.EqualFold(name, httpx.HeaderKey) { // under another spelling it would be sent, but not seen
			name = httpx.HeaderKey
		}
		own[name] = append(own[name], values...)
	}
	if _, isSet := own["User-Agent"]; !isSet {
		own.Set("User-Agent", "ucpsig")
	}
	return own
}

func (c *client) outcome(result purchase.Result, took time.Duration) Outcome {
	o := Outcome{
		Outgoing:  true,
		Operation: result.Operation,
		Profile:   c.Business,
		Duration:  took,
		Failed:    result.Failed || result.Err != nil,
		Err:       result.Err,
	}
	if refused, ok := errors.AsType[*signature.ResponseError](result.Err); ok {
		o.Status = refused.Status
		o.Code = refused.Err.Code
	}
	if resp := result.Response; resp != nil {
		id, verified := signature.IdentityFrom(resp.Request.Context())
		o.Status = resp.StatusCode
		o.Replayed = httpx.IsReplay(resp.Header)
		o.KeyID = id.KeyID
		o.Verified = verified
	}
	return o
}

// CloseIdleConnections serves http.Client's method of that name.
func (c *client) CloseIdleConnections() {
	(&http.Client{Transport: c.platform.network}).CloseIdleConnections()
}
