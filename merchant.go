package ucpsig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/webhook"
)

// MerchantConfig configures a [Merchant]. Origin, Profile, Keys and Store are required.
type MerchantConfig struct {
	// Origin is where platforms reach you, such as "https://shop.example". Signatures
	// are checked against it, whatever Host a proxy passes on.
	Origin string

	// Profile is your profile's JSON. Its keys are replaced by Keys.
	Profile []byte

	// Keys are all published, and the first one signs.
	Keys []*jwk.PrivateKey

	// Store remembers idempotency keys and their responses. Replicas must share it,
	// and so may any number of shops. See packages sqlstore and redisstore.
	Store idempotency.Store

	// MirrorSigningKeys also publishes the keys where verifiers on UCP 2026-04-08 look for
	// them. That happens by itself if the profile names such a version.
	MirrorSigningKeys bool

	// Releases lists the older UCP releases that your code also speaks, such as "2026-04-08".
	// A profile for each is derived from Profile, and ProfileHandler serves it at the main
	// profile's path, a slash and the release. One in OlderProfiles wins over a derived one.
	Releases []string

	// OlderProfiles are the profiles that the "supported_versions" of Profile names.
	// ProfileHandler serves each at its URL's path. One that is left out is fetched.
	OlderProfiles [][]byte

	// Authenticate checks a request's token, API key or client certificate, and is
	// called for signed requests too. It returns the zero value if there is none. An
	// error refuses the request: with 401, or as it is if it is a *signature.Error.
	Authenticate func(r *http.Request) (Credentials, error)

	// AllowAnonymous serves callers who neither sign nor have credentials for their
	// profile. They have no identity. A signature that fails is still refused.
	AllowAnonymous bool

	// AllowSecondRun runs the retry of a request that was interrupted, as by a crash.
	// Set it only if the handler has a unique constraint on idempotency.KeyFrom. By
	// default such a retry is answered with response_not_kept.
	AllowSecondRun bool

	// InsecureReportOnly is for roll-outs. It lets through what would be refused for its
	// signature, credentials, version or lack of a key, and tells Observe the code.
	// A request with a key still runs once, an AP2 mandate is still required, and an MCP
	// session still serves only its opener.
	InsecureReportOnly bool

	// SignAllResponses signs every response that is not a stream. By default only the
	// responses to completing a checkout are signed.
	SignAllResponses bool

	// BindResponses makes a response's signature cover its request too, so that it fits
	// no other. Some deployed agents reject such signatures.
	BindResponses bool

	// AP2 is required if Profile offers the AP2 mandate capability.
	AP2 AP2Config

	// Observe is told each request's final outcome, once. It must not block.
	Observe func(r *http.Request, outcome Outcome)

	// Logger is told of refusals and of failures of the Store and the keys.
	Logger *slog.Logger

	// Network says where the URLs of profiles and webhooks may lead. By default that is
	// https on public addresses. On a laptop, set its AllowLoopback.
	Network profile.Network

	// Profiles finds platforms' profiles. Default: a *profile.Resolver under Network.
	// A host of many shops gives all of them the same one.
	Profiles profile.Source

	// Budget limits the bodies that are held in memory. Default: 256 MiB for this shop.
	// A host of many shops gives all of them the same one.
	Budget *signature.Budget

	// Webhooks configures [Merchant.Sender]. Leave its Signer, SignerFor and Network unset.
	Webhooks webhook.SenderConfig

	ContinueURL    string           // a page where a buyer can go on without the agent, sent with some errors
	StrippedPrefix string           // the start of the path that a proxy in front removes
	MaxAge         time.Duration    // refuses older signatures, and those with no time; by default there is no limit
	Retention      time.Duration    // how long a key is kept; default 48 hours
	Lease          time.Duration    // how long a crashed replica blocks a key; default 30 seconds
	Limits         signature.Limits // on a request's headers and body
}

// AP2Config is what a [Merchant] needs for AP2, the extension in which a shop signs each
// checkout and the platform proves with a mandate that the buyer agreed to it.
type AP2Config struct {
	// Checkout returns the JSON of the checkout with this id as it stands, or nil if there
	// is none. It needs at least the id, currency, totals and line_items.
	Checkout func(ctx context.Context, id string) ([]byte, error)

	// Trust reports whether you take the word of the platform at this profile URL that
	// the buyer agreed. By default you take nobody's, so every mandate is refused.
	Trust func(ctx context.Context, platformURL string) bool

	// RequireMandate also asks a mandate of platforms that did not negotiate AP2.
	RequireMandate bool
}

// A Policy changes a [Merchant]'s rules for some routes; see [Merchant.WithPolicy].
// A field that is left zero changes nothing.
type Policy struct {
	AllowAnonymous, AllowSecondRun, SignAllResponses, InsecureReportOnly bool // as in MerchantConfig

	// RequireIdentity refuses anonymous callers, even in report-only mode. Reading an
	// order needs it. RequireSignature also refuses callers who only have a token.
	RequireIdentity, RequireSignature bool

	// RequireHeaders must be present in a signed request and covered by its signature.
	RequireHeaders []string

	// ReadOnly says that these REST routes change nothing, so their POSTs need no key.
	ReadOnly bool
}

// A Merchant is one shop. It is cheap to make, safe for concurrent use, and needs no closing.
type Merchant struct {
	cfg    MerchantConfig
	policy Policy
	party  *party
	sender *webhook.Sender

	verifier  *signature.Verifier
	responses *signature.ResponseSigner
	once      *idempotency.Guard
	mcp       *mcpauth.Guard
	ap2       *ap2.Merchant // nil unless it is configured
}

// NewMerchant returns a Merchant, or an error that says what to mend in cfg.
func NewMerchant(cfg MerchantConfig) (*Merchant, error) {
	url, err := wellKnown(cfg.Origin)
	switch {
	case err != nil:
		return nil, fmt.Errorf("MerchantConfig.Origin %w", err)
	case cfg.Store == nil:
		return nil, errors.New("MerchantConfig.Store is required: use sqlstore or redisstore, or idempotency.NewMemoryStore while you try things out")
	case cfg.Webhooks.Signer != nil || cfg.Webhooks.SignerFor != nil:
		return nil, errors.New("MerchantConfig.Webhooks signs with Keys; leave its Signer and SignerFor unset")
	}
	cfg.Origin = strings.TrimSuffix(url, profile.WellKnownPath)
	if cfg.Budget == nil {
		cfg.Budget = signature.NewBudget(0)
	}
	m := new(Merchant)
	m.party, err = newParty(partyConfig{
		role:              profile.Business,
		signer:            signature.SignerConfig{Profile: url},
		Profile:           cfg.Profile,
		Releases:          cfg.Releases,
		OlderProfiles:     cfg.OlderProfiles,
		Keys:              cfg.Keys,
		MirrorSigningKeys: cfg.MirrorSigningKeys,
		Profiles:          cfg.Profiles,
		Network:           cfg.Network,
		Logger:            cfg.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.%w", err)
	}
	if cfg.Webhooks.Signer, cfg.Webhooks.Network = m.party.signer(), cfg.Network; cfg.Webhooks.Logger == nil {
		cfg.Webhooks.Logger = cfg.Logger
	}
	if m.sender, err = webhook.NewSender(cfg.Webhooks); err != nil {
		return nil, fmt.Errorf("MerchantConfig.Webhooks: %w", err)
	}
	cfg.Keys = nil // or they would stay in memory after a rotation
	m.cfg = cfg
	if m.ap2, err = m.newAP2(); err != nil {
		return nil, fmt.Errorf("MerchantConfig.AP2: %w", err)
	}
	if err := m.assemble(); err != nil {
		return nil, fmt.Errorf("MerchantConfig: %w", err)
	}
	return m, nil
}

func (m *Merchant) newAP2() (*ap2.Merchant, error) {
	cfg := m.cfg.AP2
	switch {
	case cfg.Checkout != nil && !m.party.offersAP2() && len(m.party.document().SupportedVersions()) == len(m.party.older):
		return nil, errors.New("no platform could negotiate it; list dev.ucp.common.payment.ap2_mandate in the profile, with the profile's version and a schema on ucp.dev")
	case cfg.Checkout != nil:
	case m.party.offersAP2() || cfg.Trust != nil || cfg.RequireMandate:
		return nil, errors.New("mandates are checked against the checkout as it stands, so set Checkout, or take AP2 out of the profile")
	default:
		return nil, nil
	}
	return ap2.NewMerchant(ap2.MerchantConfig{
		ProfileURL: m.party.url, Key: m.party.key.Load, Profile: m.party.document, Profiles: m.party.profiles, Store: m.cfg.Store,
		Checkout: cfg.Checkout, Trust: cfg.Trust, RequireMandate: cfg.RequireMandate,
		Negotiated: func(r *http.Request) (string, *profile.Document, profile.Agreement) {
			c, _ := CallerFrom(r.Context())
			return c.profileURL, c.Platform, c.agreement
		},
		OnRefusal: m.refused, MaxBodyBytes: m.cfg.Limits.MaxBodyBytes, Budget: m.cfg.Budget,
	})
}

// WithPolicy returns the same shop with p added to its rules, for the routes that you
// mount through the result. The two share their keys, cache and store.
func (m *Merchant) WithPolicy(p Policy) (*Merchant, error) {
	strict := p.RequireIdentity || p.RequireSignature
	if strict && (p.AllowAnonymous || p.InsecureReportOnly) {
		return nil, errors.New("a Policy that requires an identity or a signature cannot also have AllowAnonymous or InsecureReportOnly")
	}
	d := *m
	d.cfg.AllowAnonymous = (d.cfg.AllowAnonymous || p.AllowAnonymous) && !strict
	d.cfg.InsecureReportOnly = (d.cfg.InsecureReportOnly || p.InsecureReportOnly) && !strict
	d.cfg.AllowSecondRun = d.cfg.AllowSecondRun || p.AllowSecondRun
	d.cfg.SignAllResponses = d.cfg.SignAllResponses || p.SignAllResponses
	d.policy = Policy{
		RequireSignature: m.policy.RequireSignature || p.RequireSignature, ReadOnly: m.policy.ReadOnly || p.ReadOnly,
		RequireHeaders: slices.Concat(m.policy.RequireHeaders, p.RequireHeaders),
	}
	if err := d.assemble(); err != nil {
		return nil, err
	}
	return &d, nil
}

// ProfileHandler serves the shop's profile with its keys. Mount it at /.well-known/ucp,
// and at the path of each of OlderProfiles.
func (m *Merchant) ProfileHandler() http.Handler { return m.party }

// Sender returns a sender of order webhooks that signs as the shop.
func (m *Merchant) Sender() *webhook.Sender { return m.sender }

// SetKeys replaces the published keys, and makes the first one sign responses, webhooks
// and checkouts. On an error nothing changes. To rotate, call SetKeys(current, next),
// wait until caches have the new key, and call SetKeys(next, current).
func (m *Merchant) SetKeys(keys ...*jwk.PrivateKey) error { return m.party.setKeys(keys) }
