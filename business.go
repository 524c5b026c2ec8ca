package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/internal/purchase"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// A Business is a shop as [Platform.Discover] found it. It is safe for concurrent use.
// It does not follow later changes to the shop's profile, apart from its keys.
type Business struct {
	ProfileURL   string            // its identity; keep it with each order, for Platform.Webhooks
	Version      string            // the UCP release in use; keep it with each purchase, for DiscoverVersion
	Capabilities map[string]string // the name and version of each capability that both sides have
	Document     *profile.Document // its profile for that release

	client client
}

// Discover finds the business at an origin such as "https://shop.example", and picks the
// newest UCP release that both sides serve. Profiles are cached, so calling it for each
// purchase is cheap. If there is no such release, the error wraps a [*profile.VersionError].
func (p *Platform) Discover(ctx context.Context, origin string) (*Business, error) {
	return p.discover(ctx, origin, p.releases())
}

// DiscoverVersion is [Platform.Discover] with the release fixed. Use it to resume a
// purchase, with the Business.Version that the purchase began under. A platform has one
// profile URL for each release, and a business keeps idempotency keys by that URL. So if
// the business has moved to a newer release meanwhile, a saved key would be new to it.
func (p *Platform) DiscoverVersion(ctx context.Context, origin, version string) (*Business, error) {
	if !slices.Contains(p.releases(), version) {
		return nil, fmt.Errorf("this platform has no profile for UCP %q, but only for %s; "+
			"add it to PlatformConfig.Releases", version, strings.Join(p.releases(), ", "))
	}
	return p.discover(ctx, origin, []string{version})
}

// releases returns the main profile's version, and then the others from the newest on.
func (p *Platform) releases() []string {
	ours := p.party.document()
	older := slices.Sorted(maps.Keys(ours.SupportedVersions()))
	slices.Reverse(older)
	return append([]string{ours.Version()}, older...)
}

func (p *Platform) discover(ctx context.Context, origin string, versions []string) (*Business, error) {
	at, err := wellKnown(origin)
	if err != nil {
		return nil, fmt.Errorf("a business's origin %w", err)
	}
	b, err := p.newBusiness(ctx, at, versions)
	if err != nil {
		return nil, fmt.Errorf("discovering %s: %w", at, err)
	}
	return b, nil
}

func (p *Platform) newBusiness(ctx context.Context, at string, versions []string) (*Business, error) {
	theirs, err := p.party.chosen.Profile(ctx, at, "")
	if err != nil {
		return nil, err
	}
	agreement, err := p.negotiate(ctx, theirs, versions)
	if err != nil {
		return nil, err
	}
	b := &Business{
		ProfileURL:   at,
		Version:      agreement.Version,
		Capabilities: agreement.Capabilities,
		Document:     agreement.Business,
	}
	b.client, err = p.newClient(b)
	if err != nil {
		return nil, err
	}
	return b, nil
}

// newClient builds the chain that every call to b goes through.
func (p *Platform) newClient(b *Business) (client, error) {
	origins, mcpRoutes := b.destinations()
	if len(origins) == 0 {
		return client{}, errNoEndpoint(b.Document)
	}
	responses, err := signature.NewResponseVerifier(signature.ResponseVerifierConfig{
		Business:      b.ProfileURL,
		Profiles:      p.party.chosen,
		AllowUnsigned: true,
	})
	if err != nil {
		return client{}, err
	}
	calls := purchase.Client{
		Platform:  p.purchases,
		Business:  b.ProfileURL,
		Identity:  p.profileURLFor(b.Version),
		Origins:   append(origins, httpx.OriginOf(b.ProfileURL)),
		MCPRoutes: mcpRoutes,
		Site:      wire.Site{Endpoints: restPaths(b.Document)},
		Marks:     new(wire.Marks),
		Attempts:  responses.Transport(p.party.signers[b.Version].Transport(p.transport)),
	}
	if ap2.Active(b.Capabilities) {
		calls.Checkouts = purchase.NewChecker(b.ProfileURL, p.party.chosen)
	}
	if isJanuary(b.Version) {
		calls.SignBody = func(ctx context.Context, body []byte) (string, error) {
			return jws.SignDetached(ctx, p.party.key.Load(), body)
		}
	}
	return client{Client: calls, platform: p}, nil
}

func errNoEndpoint(theirs *profile.Document) error {
	const problem = `its profile names no https endpoint for REST or MCP in "ucp.services"`
	warnings := profile.Warnings(theirs.Raw(), profile.Business)
	if len(warnings) == 0 {
		return errors.New(problem)
	}
	return fmt.Errorf("%s; %s", problem, warnings[0])
}

// negotiate returns the agreement under the first of versions that the business serves.
func (p *Platform) negotiate(ctx context.Context, theirs *profile.Document, versions []string) (profile.Agreement, error) {
	var unsupported error
	for _, version := range versions {
		ours, err := p.ownProfile(ctx, version)
		if err != nil {
			return profile.Agreement{}, err
		}
		agreement, err := profile.Negotiate(ctx, theirs, ours, p.party.chosen)
		if _, ok := errors.AsType[*profile.VersionError](err); !ok {
			return agreement, err
		}
		unsupported = cmp.Or(unsupported, err)
	}
	return profile.Agreement{}, fmt.Errorf("%w (see PlatformConfig.Releases)", unsupported)
}

func (p *Platform) ownProfile(ctx context.Context, version string) (*profile.Document, error) {
	if version == p.party.document().Version() {
		return p.party.document(), nil
	}
	ours, err := p.party.Profile(ctx, p.profileURLFor(version), "")
	if err == nil && ours.Version() != version {
		return nil, fmt.Errorf("our own profile for %s has another version; "+
			"add it to PlatformConfig.OlderProfiles", version)
	}
	return ours, err
}

func (p *Platform) profileURLFor(version string) string {
	if version == p.party.document().Version() {
		return p.party.url
	}
	return p.party.document().SupportedVersions()[version]
}

// destinations returns the origins of all the business's endpoints, and the routes of those for MCP.
func (b *Business) destinations() (origins, mcpRoutes []string) {
	for _, service := range b.Document.Services() {
		for _, transport := range []string{"rest", "mcp"} {
			endpoint, err := url.Parse(b.EndpointOf(service, transport))
			if err != nil || endpoint.Host == "" {
				continue
			}
			origins = append(origins, purchase.OriginOf(endpoint.Scheme, endpoint.Host))
			if transport == "mcp" {
				mcpRoutes = append(mcpRoutes, purchase.RouteOf(endpoint))
			}
		}
	}
	return origins, mcpRoutes
}

// EndpointOf returns the URL of a service, such as "dev.ucp.lodging", for the transport
// "rest" or "mcp". It returns "" if the business has no https endpoint for the two. A
// REST endpoint is a base URL, and has no final slash.
func (b *Business) EndpointOf(service, transport string) string {
	endpoint := b.Document.EndpointOf(service, transport)
	if _, err := originOf(endpoint); err != nil {
		return ""
	}
	if transport == "rest" {
		return strings.TrimSuffix(endpoint, "/")
	}
	return endpoint
}

const shoppingService = "dev.ucp.shopping"

// Endpoint returns [Business.RESTEndpoint], or else [Business.MCPEndpoint].
func (b *Business) Endpoint() string { return cmp.Or(b.RESTEndpoint(), b.MCPEndpoint()) }

// RESTEndpoint returns the base URL of the business's REST API for shopping, or "".
func (b *Business) RESTEndpoint() string { return b.EndpointOf(shoppingService, "rest") }

// MCPEndpoint returns the URL of the business's MCP server for shopping, or "".
func (b *Business) MCPEndpoint() string { return b.EndpointOf(shoppingService, "mcp") }
