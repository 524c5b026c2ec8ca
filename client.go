package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// Track returns a context for one purchase, and a function that tells whether a call
// made under that context may have run without its answer reaching you. That function
// returns nil if there is no such call.
//
// Ask it whenever a call fails. An [*UnknownOutcomeError] can be lost on its way to you,
// as when http.Client's Timeout fires or an MCP call is cancelled, and the function still
// has it. It returns nil again once a retry with the same key has learnt the outcome.
func Track(ctx context.Context) (_ context.Context, unknown func() *UnknownOutcomeError) {
	doubts := once.NewDoubts()
	return doubts.Watch(ctx), func() *UnknownOutcomeError {
		key, cause := doubts.Oldest()
		if key == "" {
			return nil
		}
		return &UnknownOutcomeError{Key: key, Err: cause}
	}
}

// Client returns a client for the business's endpoints. It signs each request, and
// retries it under one Idempotency-Key, which on MCP also goes into a call's meta. Do not
// wrap it in another retry loop. If the answer to a completion is lost, the client reads
// the checkout before it sends anything again. If a request may have run and no
// trustworthy answer came, the error wraps an [*UnknownOutcomeError]; see also [Track].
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
	authorized.client.credentials = add
	return &authorized
}

// A client is the transport of a Business.
type client struct {
	platform   *Platform
	profileURL string   // the business's
	identity   string   // the profile URL under which the platform calls it
	origins    []string // of its profile and endpoints
	mcpRoutes  []string
	site       wire.Site
	attempts   http.RoundTripper // signs, sends and verifies one attempt

	requireSignature bool
	credentials      func(*http.Request) error
}

// newAttempts returns the layers that each attempt at a call passes through.
func (p *Platform) newAttempts(b *Business) (http.RoundTripper, error) {
	responses, err := signature.NewResponseVerifier(signature.ResponseVerifierConfig{
		Business:      b.ProfileURL,
		Profiles:      p.party.chosen,
		AllowUnsigned: true,
	})
	if err != nil {
		return nil, err
	}
	verified := responses.Transport(p.party.signers[b.Version].Transport(p.transport))
	if !ap2.Active(b.Capabilities) {
		return verified, nil
	}
	return ap2.NewTransport(verified, ap2.TransportConfig{BusinessURL: b.ProfileURL, Profiles: p.party.chosen})
}

func (c *client) RoundTrip(r *http.Request) (*http.Response, error) {
	first := r // the signer stops signing by itself when a redirect leaves the first origin
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	if !c.isOwn(first) {
		return c.platform.transport.RoundTrip(r)
	}
	began := time.Now()
	sent, call, err := c.prepare(r, first)
	if err != nil {
		return nil, err
	}
	attempts := httpx.Transport(c.attempts, c.authorize)
	loop, _ := signature.RetryTransport(attempts, c.platform.cfg.Retry) // NewPlatform has checked it
	resp, err := loop.RoundTrip(sent)
	if observe := c.platform.cfg.Observe; observe != nil {
		outcome := c.outcome(resp, err)
		outcome.Operation = call.Operation
		outcome.Duration = time.Since(began)
		observe(r, outcome)
	}
	return resp, err
}

// prepare returns a copy of r that is ready for the retry loop, and the call in it.
func (c *client) prepare(r, first *http.Request) (*http.Request, *wire.Call, error) {
	ctx := c.platform.doubts.Watch(r.Context())
	if c.requireSignature {
		ctx = signature.WithSignatureRequired(ctx)
	}
	sent := r.Clone(ctx)
	sent.RequestURI = "" // a reverse proxy leaves the incoming one in place
	if sent.Header == nil {
		sent.Header = http.Header{}
	}
	sent.Header.Set("Accept-Encoding", "identity") // or a proxy may compress what was signed
	body, err := httpx.ReadOutgoing(sent)
	if err != nil {
		return nil, nil, err
	}
	binding := wire.REST
	// A redirect sends the body as the caller wrote it, so its meta is filled in again.
	if slices.Contains(c.mcpRoutes, routeOf(first.URL)) || slices.Contains(c.mcpRoutes, routeOf(r.URL)) {
		binding = wire.MCP
		body = wire.FillMeta(sent, body, c.identity, signature.IdempotencyKeyFrom(ctx))
	}
	call := binding.Read(sent, body, c.site)
	if binding == wire.REST && call.Operation == "" { // it may be MCP, at a URL that the profile does not name
		call = wire.ReadOutgoing(sent, body)
	}
	ctx, _ = wire.Attach(ctx, call)
	return sent.WithContext(ctx), call, nil
}

// authorize adds the credentials to one attempt, unless a redirect has led it through
// another origin. It then also removes a token that a wrapper of the client has added.
func (c *client) authorize(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	if !c.staysHome(r) {
		r.Header.Del("Authorization")
		return base.RoundTrip(r)
	}
	if c.credentials == nil {
		return base.RoundTrip(r)
	}
	restoreBody := httpx.Preserve(r)
	err := c.credentials(r)
	restoreBody()
	if err != nil {
		httpx.Close(r.Body)
		return nil, httpx.NotSent{Err: fmt.Errorf("the request was not sent: adding its credentials: %w", err)}
	}
	return base.RoundTrip(r)
}

// staysHome reports whether r and every request that redirected to it went to the business.
func (c *client) staysHome(r *http.Request) bool {
	for r != nil && c.isOwn(r) {
		if r.Response == nil {
			return true
		}
		r = r.Response.Request
	}
	return false
}

// isOwn reports whether both r's URL and its Host name one of the business's origins.
func (c *client) isOwn(r *http.Request) bool {
	dialled, _ := originOf(r.URL.String())
	named, _ := originOf(r.URL.Scheme + "://" + cmp.Or(r.Host, r.URL.Host))
	return dialled == named && slices.Contains(c.origins, dialled)
}

func routeOf(u *url.URL) string {
	origin, _ := originOf(u.String())
	return origin + strings.TrimSuffix(u.Path, "/")
}

func (c *client) outcome(resp *http.Response, err error) Outcome {
	o := Outcome{Outgoing: true, Profile: c.profileURL, Err: err}
	if refused, ok := errors.AsType[*signature.ResponseError](err); ok {
		o.Status = refused.Status
		o.Code = refused.Err.Code
	}
	if resp != nil {
		id, verified := signature.IdentityFrom(resp.Request.Context())
		o.Status = resp.StatusCode
		o.Replayed = strings.EqualFold(resp.Header.Get(idempotency.ReplayedHeader), "true")
		o.KeyID = id.KeyID
		o.Verified = verified
	}
	return o
}

// CloseIdleConnections serves http.Client's method of that name.
func (c *client) CloseIdleConnections() {
	(&http.Client{Transport: c.platform.network}).CloseIdleConnections()
}
