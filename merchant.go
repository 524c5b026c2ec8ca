package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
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

	// Admit is where a shop blocks callers or limits their rate. It is asked about every
	// request whose caller has passed the other checks, replays included, and before the key
	// is looked at, so its refusal uses up no key. An error refuses the request, also in
	// report-only mode: with 403, or as it is if it is a *signature.Error.
	Admit func(r *http.Request, caller Caller) error

	// Policies adds rules for single operations, on REST and MCP alike. A key is an
	// operation's MCP name, such as "search_catalog", or "tool:" and the name of an MCP tool
	// of your own. If any operation is open to anonymous callers, so are the MCP messages
	// that a client needs to connect, such as initialize and tools/list.
	Policies map[string]Policy

	// AllowAnonymous serves callers who neither sign nor have credentials for their
	// profile. They have no identity. A signature that fails is still refused.
	AllowAnonymous bool

	// AllowSecondRun runs the retry of a request that was interrupted, as by a crash.
	// Set it only if the handler commits its effect with sqlstore.Store.SaveAnswer, or under
	// a unique constraint on idempotency.KeyFrom, and gives that key to its payment processor.
	// By default such a retry is answered with response_not_kept.
	AllowSecondRun bool

	// InsecureReportOnly is for roll-outs. It lets through what would be refused for its
	// signature, credentials, version or lack of a key, and tells Observe the code.
	// A request with a key still runs once, an AP2 mandate is still required, and an MCP
	// session still serves only its opener.
	InsecureReportOnly bool

	// SignAllResponses signs every response that is not a stream. By default only the
	// responses that tell the outcome of a completion are signed.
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
	// Checkout returns the JSON of the checkout or booking session with this id as it stands,
	// or nil if there is none. It needs at least the id, currency, totals and line_items.
	// Whatever it has of status, payment and fulfillment is checked too.
	Checkout func(ctx context.Context, id string) ([]byte, error)

	// Trust reports whether you take the word of the platform at this profile URL that
	// the buyer agreed. By default you take nobody's, so every mandate is refused.
	Trust func(ctx context.Context, platformURL string) bool

	// RequireMandate also asks a mandate of platforms that did not negotiate AP2.
	RequireMandate bool
}

// A Merchant is one shop. It is cheap to make, and safe for concurrent use.
type Merchant struct {
	cfg    MerchantConfig
	party  *party
	sender *webhook.Sender
	site   wire.Site

	sessions       *once.Set
	guard          *idempotency.Guard
	reportingGuard *idempotency.Guard // lets a request without a key run
	ap2            *ap2.Merchant      // nil unless it is configured

	// These differ between the results of WithPolicy.
	policy    Policy
	loosest   Policy // lets in whoever may make some call
	verifiers map[wire.Binding]*signature.Verifier
	responses *signature.ResponseSigner
}

// NewMerchant returns a Merchant, or an error that says what to mend in cfg.
func NewMerchant(cfg MerchantConfig) (*Merchant, error) {
	profileURL, err := wellKnown(cfg.Origin)
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.Origin %w", err)
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	party, err := newParty(partyConfig{
		role:              profile.Business,
		signer:            signature.SignerConfig{Profile: profileURL},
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
	cfg.Keys = nil // or they would stay in memory after a rotation
	cfg.Origin = strings.TrimSuffix(profileURL, profile.WellKnownPath)
	cfg.Policies = maps.Clone(cfg.Policies)
	cfg.Limits.MaxBodyBytes = cmp.Or(cfg.Limits.MaxBodyBytes, httpx.BodyLimit)
	cfg.Budget = (*signature.Budget)((*httpx.Budget)(cfg.Budget).OrDefault())
	cfg.Webhooks.Signer = party.signer()
	cfg.Webhooks.Network = cfg.Network
	cfg.Webhooks.Logger = cmp.Or(cfg.Webhooks.Logger, cfg.Logger)

	m := &Merchant{
		cfg:      cfg,
		party:    party,
		site:     siteOf(party, cfg.StrippedPrefix),
		sessions: once.NewSet(cfg.Store, wire.SessionSet(cfg.Retention, 0)),
	}
	m.sender, err = webhook.NewSender(cfg.Webhooks)
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.Webhooks: %w", err)
	}
	m.ap2, err = m.newAP2()
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.AP2: %w", err)
	}
	if err := m.setGuards(); err != nil {
		return nil, fmt.Errorf("MerchantConfig: %w", err)
	}
	err = m.setPolicy(Policy{
		AllowAnonymous:     cfg.AllowAnonymous,
		AllowSecondRun:     cfg.AllowSecondRun,
		SignAllResponses:   cfg.SignAllResponses,
		InsecureReportOnly: cfg.InsecureReportOnly,
	})
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig: %w", err)
	}
	return m, nil
}

func (cfg *MerchantConfig) validate() error {
	if cfg.Store == nil {
		return errors.New("MerchantConfig.Store is required: " +
			"use sqlstore or redisstore, or idempotency.NewMemoryStore while you try things out")
	}
	if cfg.Webhooks.Signer != nil || cfg.Webhooks.SignerFor != nil {
		return errors.New("MerchantConfig.Webhooks signs with Keys; leave its Signer and SignerFor unset")
	}
	if err := validatePolicies(cfg.Policies); err != nil {
		return fmt.Errorf("MerchantConfig.Policies: %w", err)
	}
	return nil
}

// siteOf collects the REST endpoints in all of a shop's own profiles.
func siteOf(shop *party, strippedPrefix string) wire.Site {
	documents := []*profile.Document{shop.document()}
	for _, older := range shop.older {
		documents = append(documents, older.Document())
	}
	return wire.Site{StrippedPrefix: strings.TrimSuffix(strippedPrefix, "/"), Endpoints: restPaths(documents...)}
}

// restPaths returns the paths of the REST endpoints in some profiles, each once.
func restPaths(documents ...*profile.Document) (paths []string) {
	for _, document := range documents {
		for _, service := range document.Services() {
			endpoint, err := url.Parse(document.EndpointOf(service, "rest"))
			if err == nil && endpoint.Host != "" {
				paths = append(paths, strings.TrimSuffix(endpoint.EscapedPath(), "/"))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// newAP2 returns nil for a shop that has nothing to do with AP2.
func (m *Merchant) newAP2() (*ap2.Merchant, error) {
	cfg := m.cfg.AP2
	if cfg.Checkout == nil {
		if m.party.offersAP2() || cfg.Trust != nil || cfg.RequireMandate {
			return nil, errors.New("mandates are checked against the checkout as it stands, " +
				"so set Checkout, or take AP2 out of the profile")
		}
		return nil, nil
	}
	hasAllProfiles := len(m.party.document().SupportedVersions()) == len(m.party.older)
	if hasAllProfiles && !m.party.offersAP2() {
		return nil, errors.New("no platform could negotiate it; list dev.ucp.common.payment.ap2_mandate " +
			"in the profile, with the profile's version and a schema on ucp.dev")
	}
	return ap2.NewMerchant(ap2.MerchantConfig{
		ProfileURL: m.party.url,
		Key:        m.party.key.Load,
		Profile:    m.party.document,
		Negotiated: func(r *http.Request) (string, *profile.Document, profile.Agreement) {
			c, _ := CallerFrom(r.Context())
			return c.profileURL, c.Platform, c.agreement
		},
		Checkout:       cfg.Checkout,
		Store:          m.cfg.Store,
		Trust:          cfg.Trust,
		RequireMandate: cfg.RequireMandate,
		Profiles:       m.party.profiles,
		OnRefusal:      m.noteAP2Refusal,
		MaxBodyBytes:   m.replyLimit(),
		Budget:         m.cfg.Budget,
	})
}

func (m *Merchant) setGuards() (err error) {
	cfg := idempotency.Config{
		Store:        m.cfg.Store,
		Scope:        m.anonymousScope,
		Retention:    m.cfg.Retention,
		Lease:        m.cfg.Lease,
		MaxBodyBytes: m.cfg.Limits.MaxBodyBytes,
		Budget:       m.cfg.Budget,
		Reject:       m.reject,
		Logger:       m.cfg.Logger,
	}
	m.guard, err = idempotency.New(cfg)
	if err != nil {
		return err
	}
	cfg.InsecureReportOnly = m.report
	m.reportingGuard, err = idempotency.New(cfg)
	return err
}

// setPolicy sets the rules for all of m's routes, and makes the layers that depend on them.
func (m *Merchant) setPolicy(policy Policy) error {
	m.policy = policy
	m.loosest = policy
	for _, own := range m.cfg.Policies {
		m.loosest = m.loosest.plus(own.openings())
	}
	verifier, err := signature.NewVerifier(signature.VerifierConfig{
		Origins:            []string{m.cfg.Origin},
		StrippedPrefix:     m.cfg.StrippedPrefix,
		Profiles:           m.party.profiles,
		MaxAge:             m.cfg.MaxAge,
		Limits:             m.cfg.Limits,
		Budget:             m.cfg.Budget,
		Credentials:        m.cfg.Authenticate,
		AllowAnonymous:     m.loosest.AllowAnonymous,
		InsecureReportOnly: m.loosest.InsecureReportOnly,
		ContinueURL:        m.cfg.ContinueURL,
		Reject:             m.reject,
		Observe:            noteSender,
		Logger:             m.cfg.Logger,
	})
	if err != nil {
		return err
	}
	m.verifiers = map[wire.Binding]*signature.Verifier{}
	for _, binding := range []wire.Binding{wire.REST, wire.MCP} {
		rules := signature.Policy{RequireHeaders: policy.RequireHeaders, AllowAbsentAgent: binding == wire.MCP}
		m.verifiers[binding], err = verifier.WithPolicy(rules)
		if err != nil {
			return err
		}
	}
	m.responses, err = signature.NewResponseSigner(signature.ResponseSignerConfig{
		SignerFor:   m.responseSigner,
		BindRequest: m.cfg.BindResponses,
		Verifier:    verifier,
		NoTransform: true,
		Budget:      m.cfg.Budget,
		Reject:      m.reject,
		Logger:      m.cfg.Logger,
	})
	return err
}

// responseSigner returns nil for a request whose response is not to be signed.
func (m *Merchant) responseSigner(r *http.Request) (*signature.Signer, error) {
	if visitOf(r).policy.SignAllResponses || wire.From(r.Context()).WantsSignedReply(r.Header) {
		return m.party.signer(), nil
	}
	return nil, nil
}

// WithPolicy returns the same shop with p added to its rules, for the routes that you
// mount through the result. The two share their keys, cache and store. For UCP's own
// operations, MerchantConfig.Policies is simpler, and covers MCP too.
func (m *Merchant) WithPolicy(p Policy) (*Merchant, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	derived := *m
	if err := derived.setPolicy(m.policy.plus(p)); err != nil {
		return nil, err
	}
	return &derived, nil
}

// ProfileHandler serves the shop's profile with its keys. Mount it at /.well-known/ucp,
// at /.well-known/ucp/ for Releases, and at the path of each of OlderProfiles.
func (m *Merchant) ProfileHandler() http.Handler { return m.party }

// Sender returns a sender of order webhooks that signs as the shop.
func (m *Merchant) Sender() *webhook.Sender { return m.sender }

// SetKeys replaces the published keys, and makes the first one sign responses, webhooks
// and checkouts. On an error nothing changes. To rotate, call SetKeys(current, next),
// wait until caches have the new key, and call SetKeys(next, current).
func (m *Merchant) SetKeys(keys ...*jwk.PrivateKey) error { return m.party.setKeys(keys) }

// Shutdown waits until every outcome is in the Store. While the Store fails, outcomes are
// held in memory, and they would be lost with the process. Call it after http.Server.Shutdown
// and before you close the database. It covers the results of WithPolicy too. If ctx ends
// first, the error says how many outcomes were not stored.
func (m *Merchant) Shutdown(ctx context.Context) error {
	return errors.Join(m.guard.Shutdown(ctx), m.reportingGuard.Shutdown(ctx))
}
