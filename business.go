package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
)

// A Business is a shop as [Platform.Discover] found it. It is safe for concurrent use.
// It does not follow later changes to the shop's profile, apart from its keys.
type Business struct {
	ProfileURL   string            // its identity; keep it with each order, for Platform.Webhooks
	Version      string            // the newest UCP release that both sides serve
	Capabilities map[string]string // the name and version of each capability that both sides have
	Document     *profile.Document // its profile for that release

	rest, mcp string
	transport transport
}

// Discover finds the business at an origin such as "https://shop.example". Profiles are
// cached, so calling it for each purchase is cheap. If the two sides share no UCP
// release, the error wraps a [*profile.VersionError].
func (p *Platform) Discover(ctx context.Context, origin string) (*Business, error) {
	at, err := wellKnown(origin)
	if err != nil {
		return nil, fmt.Errorf("a business's origin %w", err)
	}
	b, err := p.discover(ctx, at)
	if err != nil {
		return nil, fmt.Errorf("discovering %s: %w", at, err)
	}
	return b, nil
}

func (p *Platform) discover(ctx context.Context, at string) (*Business, error) {
	theirs, err := p.party.chosen.Profile(ctx, at, "")
	if err != nil {
		return nil, err
	}
	agreement, as, err := p.negotiate(ctx, theirs)
	if err != nil {
		return nil, err
	}
	b := &Business{ProfileURL: at, Version: agreement.Version, Capabilities: agreement.Capabilities, Document: agreement.Business}
	b.rest, b.mcp = strings.TrimSuffix(b.Document.Endpoint("rest"), "/"), b.Document.Endpoint("mcp")
	t := &b.transport
	t.platform, t.business = p, at
	for _, endpoint := range []*string{&b.rest, &b.mcp} {
		origin, err := originOf(*endpoint)
		if err != nil {
			*endpoint = ""
			continue
		}
		t.origins = append(t.origins, origin)
	}
	if len(t.origins) == 0 {
		return nil, errors.New("its profile names no https endpoint for REST or MCP")
	}
	t.origins = append(t.origins, strings.TrimSuffix(at, profile.WellKnownPath))

	responses, err := signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: at, Profiles: p.party.chosen, AllowUnsigned: true})
	if err != nil {
		return nil, err
	}
	verified := responses.Transport(p.party.signers[b.Version].Transport(p.transport))
	if ap2.Active(b.Capabilities) {
		if verified, err = ap2.NewTransport(verified, ap2.TransportConfig{BusinessURL: at, Profiles: p.party.chosen}); err != nil {
			return nil, err
		}
	}
	if t.rest, err = signature.RetryTransport(verified, p.cfg.Retry); err != nil {
		return nil, err
	}
	if endpoint, err := url.Parse(b.mcp); err == nil && b.mcp != "" {
		t.mcp, t.mcpRoute = mcpauth.MetaTransport(as, t.rest), routeOf(endpoint)
	}
	return b, nil
}

// negotiate tries our profiles from the newest on, and returns the URL of the one that fits.
func (p *Platform) negotiate(ctx context.Context, theirs *profile.Document) (profile.Agreement, string, error) {
	agreement, err := profile.Negotiate(ctx, theirs, p.party.document(), p.party.chosen)
	as, older := p.party.url, p.party.document().SupportedVersions()
	for _, version := range slices.Backward(slices.Sorted(maps.Keys(older))) {
		if _, unsupported := errors.AsType[*profile.VersionError](err); !unsupported {
			break
		}
		var ours *profile.Document
		as = older[version]
		if ours, err = p.party.Profile(ctx, as, ""); err == nil && ours.Version() != version {
			err = fmt.Errorf("our own profile for %s has another version; add it to PlatformConfig.OlderProfiles", version)
		}
		if err == nil {
			agreement, err = profile.Negotiate(ctx, theirs, ours, p.party.chosen)
		}
	}
	return agreement, as, err
}

// Endpoint returns the base URL of the business's REST API, without a final slash.
// If it has none, it returns the URL of its MCP server.
func (b *Business) Endpoint() string { return cmp.Or(b.rest, b.mcp) }

// RESTEndpoint returns the base URL of the business's REST API, or "" if it has none.
func (b *Business) RESTEndpoint() string { return b.rest }

// MCPEndpoint returns the URL of the business's MCP server, or "" if it has none.
func (b *Business) MCPEndpoint() string { return b.mcp }

// RequireSignature returns the same business with a Client that refuses unsigned
// responses. For one request, use [signature.WithSignatureRequired].
func (b *Business) RequireSignature() *Business {
	strict := *b
	strict.transport.requireSignature = true
	return &strict
}

// Client returns a client for the business's endpoints. It signs each request, and
// retries it under one Idempotency-Key, which on MCP also goes into a call's meta. Do not
// wrap it in another retry loop. If a request may have run and no trustworthy answer
// came, the error wraps an [*UnknownOutcomeError].
//
// A signed response is always verified, and [signature.IdentityFrom] then finds the
// business in resp.Request.Context(). An unsigned one is returned with no identity.
// If AP2 was negotiated, each checkout is verified before you see it.
// A request to any other origin is sent once and unsigned.
func (b *Business) Client() *http.Client { return &http.Client{Transport: &b.transport} }

type transport struct {
	platform           *Platform
	business, mcpRoute string
	origins            []string
	rest, mcp          http.RoundTripper
	requireSignature   bool
}

func routeOf(u *url.URL) string {
	origin, _ := originOf(u.String())
	return origin + strings.TrimSuffix(u.Path, "/")
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	first := r // the signer stops signing by itself when a redirect leaves the first origin
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	if origin, _ := originOf(first.URL.Scheme + "://" + cmp.Or(first.Host, first.URL.Host)); !slices.Contains(t.origins, origin) ||
		!strings.HasPrefix(routeOf(first.URL)+"/", origin+"/") {
		return t.platform.transport.RoundTrip(r)
	}
	ctx, next, began := r.Context(), t.rest, time.Now()
	if t.requireSignature {
		ctx = signature.WithSignatureRequired(ctx)
	}
	if t.mcp != nil && (routeOf(first.URL) == t.mcpRoute || routeOf(r.URL) == t.mcpRoute) { // a redirect sends the body as the caller wrote it
		next = t.mcp
	}
	sent := r.Clone(ctx)
	if sent.Header == nil {
		sent.Header = http.Header{}
	}
	sent.Header.Set("Accept-Encoding", "identity") // or a proxy may compress what was signed
	resp, err := next.RoundTrip(sent)
	if observe := t.platform.cfg.Observe; observe != nil {
		observe(r, t.outcome(resp, err, time.Since(began)))
	}
	return resp, err
}

func (t *transport) outcome(resp *http.Response, err error, took time.Duration) Outcome {
	o := Outcome{Outgoing: true, Profile: t.business, Err: err, Duration: took}
	if refused, ok := errors.AsType[*signature.ResponseError](err); ok {
		o.Status, o.Code = refused.Status, refused.Err.Code
	}
	if resp != nil {
		id, verified := signature.IdentityFrom(resp.Request.Context())
		o.Status, o.Replayed, o.KeyID, o.Verified = resp.StatusCode, resp.Header.Get(idempotency.ReplayedHeader) != "", id.KeyID, verified
	}
	return o
}

// CloseIdleConnections serves http.Client's method of that name.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.platform.transport}).CloseIdleConnections()
}
