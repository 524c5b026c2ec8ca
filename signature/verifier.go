package signature

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/sfv"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// VerifierConfig configures a [Verifier]. Only Origins or OriginFor is required.
type VerifierConfig struct {
	// Origins lists the scheme and host at which callers reach you, such as
	// "https://shop.example". Signatures are checked against these and not against the Host
	// header, so that a request signed for another server cannot be relayed to yours. If
	// there are several, Host selects one of them.
	Origins []string

	// OriginFor replaces Origins for a host of many shops. It returns the origin that r is
	// for, or "" if that is not one of yours. An error gives 503. Look r.Host up in your own
	// records, because returning it unchecked would accept requests that were signed for any
	// server. It must not read the body.
	OriginFor func(r *http.Request) (string, error)

	// AllowForwardedHost lets the X-Forwarded-Host header select among several Origins.
	AllowForwardedHost bool

	// StrippedPrefix is the start of the path that a proxy in front of you removes, such as
	// "/ucp/v1". It is not needed for http.StripPrefix or a router in this process.
	StrippedPrefix string

	// Profiles finds senders' profiles, and so their keys. The default is a
	// [profile.Resolver] under Network.
	Profiles profile.Source

	// Network says where the default Profiles may fetch from, which by default is https on
	// public addresses. On a laptop, set its AllowLoopback.
	Network profile.Network

	// MaxAge refuses a signature that is older than this, that is dated more than a minute
	// ahead, or that does not say when it was created. By default there is no limit, as in
	// UCP.
	MaxAge time.Duration

	// Limits bound the size of a request's signatures and body.
	Limits Limits

	// Budget limits the memory that all request bodies take up together. By default the
	// Verifier has 256 MiB of its own.
	Budget *Budget

	// Credentials checks a request's other credentials, such as an OAuth token or a client
	// certificate, and returns what they stand for. It is called for signed requests too, so
	// that a valid signature does not excuse an expired token. An error refuses the request.
	// An [*Error] is sent as it is, and any other gives 401. It may read the body, and the
	// handler still gets all of it.
	Credentials func(r *http.Request) (Credentials, error)

	// AllowAnonymous lets unsigned requests through the middleware, with no
	// identity. A signature that fails is still refused.
	AllowAnonymous bool

	// InsecureReportOnly lets requests through the middleware that it would otherwise
	// refuse, with no identity. Use it during a roll-out, with Observe, to learn what would
	// be refused. A request for which the Budget has no room still gets 503.
	InsecureReportOnly bool

	// ContinueURL is a page where a buyer can go on without the agent. It is sent in the
	// error when the sender's profile URL is invalid, or its profile is unreachable or
	// malformed.
	ContinueURL string

	// Reject writes the answer to a refused request. The default is UCP's REST error body.
	Reject RejectFunc

	// Observe is told the decision on each request, before the handler runs. It must not
	// block.
	Observe func(r *http.Request, outcome Outcome)

	// Logger is told of refusals as warnings. By default nothing is logged.
	Logger *slog.Logger

	Now func() time.Time // the default is time.Now
}

// A Verifier authenticates requests. It is safe for concurrent use.
type Verifier struct {
	cfg     VerifierConfig
	origins map[string]origin // by authority
	policy  Policy
}

// NewVerifier returns a Verifier, or an error that says what to mend in cfg. Make one
// and share it, because it holds the cache of profiles.
func NewVerifier(cfg VerifierConfig) (*Verifier, error) {
	origins, err := parseOrigins(cfg)
	if err != nil {
		return nil, err
	}
	cfg.StrippedPrefix = strings.TrimSuffix(cfg.StrippedPrefix, "/")
	if cfg.StrippedPrefix != "" && !isWirePath(cfg.StrippedPrefix) {
		return nil, errors.New(`VerifierConfig.StrippedPrefix must be a path as it is on the wire, such as "/ucp/v1"`)
	}
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	cfg.Budget = httpx.BudgetOrDefault(cfg.Budget)
	return &Verifier{cfg: cfg, origins: origins}, nil
}

// setDefaults fills in the settings that responses need too, and refuses negative ones.
func (cfg *VerifierConfig) setDefaults() error {
	err := errors.Join(
		config.Default("MaxAge", &cfg.MaxAge, 0),
		config.Default("Limits.MaxHeaderBytes", &cfg.Limits.MaxHeaderBytes, 8<<10),
		config.Default("Limits.MaxSignatures", &cfg.Limits.MaxSignatures, 8),
		config.Default("Limits.MaxComponents", &cfg.Limits.MaxComponents, 64),
		config.Default("Limits.MaxBodyBytes", &cfg.Limits.MaxBodyBytes, httpx.BodyLimit),
	)
	if err != nil {
		return err
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Profiles == nil {
		cfg.Profiles, err = profile.NewResolver(profile.ResolverConfig{Network: cfg.Network, Logger: cfg.Logger})
	}
	return err
}

// A Policy adapts a [Verifier] to one kind of endpoint.
type Policy struct {
	// RequireBusiness accepts only senders whose profile URL has the path
	// [profile.WellKnownPath], which is where a business publishes its profile.
	RequireBusiness bool

	// AllowUncoveredAgent accepts a signature that does not cover UCP-Agent. Whoever
	// captures such a message can pass it off as their own, by publishing the signer's
	// public key in their profile and changing that header.
	AllowUncoveredAgent bool

	// AllowAbsentAgent lets an unsigned request leave UCP-Agent out, as MCP allows.
	// Its identity is then the profile that its credentials are entitled to.
	AllowAbsentAgent bool

	Profiles profile.Source // replaces VerifierConfig.Profiles
}

// WithPolicy returns a Verifier that shares v's settings, cache and budget, and follows
// p in addition to any policy that v has. It does not change v.
func (v *Verifier) WithPolicy(p Policy) *Verifier {
	derived := *v
	derived.policy.RequireBusiness = v.policy.RequireBusiness || p.RequireBusiness
	derived.policy.AllowUncoveredAgent = v.policy.AllowUncoveredAgent || p.AllowUncoveredAgent
	derived.policy.AllowAbsentAgent = v.policy.AllowAbsentAgent || p.AllowAbsentAgent
	if p.Profiles != nil {
		derived.cfg.Profiles = p.Profiles
	}
	return &derived
}

// VerifyRequest returns who signed r, or an [*Error]. It always needs a valid signature,
// because Credentials, AllowAnonymous and InsecureReportOnly apply only to [Verifier.Check]
// and the middleware.
//
// Whatever the result, r.Body can still be read from its start, unless the [Budget] had
// no room for it. The body counts against the Budget only until VerifyRequest returns.
func (v *Verifier) VerifyRequest(r *http.Request) (Identity, error) {
	x := v.verify(r)
	x.account.Close()
	v.report(r, &Outcome{Identity: x.Identity, Err: x.Err, Allowed: x.Err == nil}, x)
	if x.Err != nil {
		return Identity{}, x.Err
	}
	return x.Identity, nil
}

// verify checks r's signature. The caller must close the verification's account.
func (v *Verifier) verify(r *http.Request) *verification {
	x := &verification{body: &r.Body, declaredLength: r.ContentLength}
	x.Message = rfc9421.FromRequest(r)
	x.Err = v.withContinueURL(v.identify(r, x))
	return x
}

func (v *Verifier) identify(r *http.Request, x *verification) *Error {
	signatures, err := v.findSignatures(x)
	if err != nil {
		return err
	}
	origin, err := v.locate(r, &x.Message)
	if err != nil {
		return err
	}
	x.Profile, err = v.claimedProfile(r)
	if err != nil {
		return err
	}
	required := appendRequired(make([]rfc9421.Component, 0, usualComponents), &x.Message)
	if v.policy.AllowUncoveredAgent {
		required = slices.DeleteFunc(required, func(c rfc9421.Component) bool { return c == componentAgent })
	}
	if err := v.tryEach(r.Context(), x, signatures, required); err != nil {
		return err
	}
	x.Identity.Origin = origin
	return nil
}

// claimedProfile returns the normalized profile URL in UCP-Agent, which anyone may have sent.
func (v *Verifier) claimedProfile(r *http.Request) (string, *Error) {
	if limit := v.cfg.Limits.MaxHeaderBytes; sfv.Size(r.Header[headerAgent]) > limit {
		return "", refuse(CodeInvalidProfileURL, "UCP-Agent is longer than %d bytes", limit)
	}
	url, err := parseAgent(strings.Join(r.Header[headerAgent], ", "))
	if err != nil {
		return "", ProfileError(err)
	}
	if v.policy.RequireBusiness && !profile.IsBusinessURL(url) {
		return "", refuse(CodeInvalidProfileURL,
			"a business's profile URL must have the path %s", profile.WellKnownPath)
	}
	return url, nil
}

// parseAgent reads UCP-Agent with its lines joined as they are in a signature base.
// An empty value is reported as an absent header.
func parseAgent(value string) (profileURL string, err error) {
	if value == "" {
		return profile.ParseAgent(nil)
	}
	return profile.ParseAgent(http.Header{headerAgent: {value}})
}

// withContinueURL adds the page for the buyer to err, if it is about an unusable profile.
func (v *Verifier) withContinueURL(err *Error) *Error {
	if err == nil {
		return nil
	}
	switch err.Code {
	case CodeInvalidProfileURL, CodeProfileUnreachable, CodeProfileMalformed:
		err.ContinueURL = v.cfg.ContinueURL
	}
	return err
}
