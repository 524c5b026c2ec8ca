package ucpsig

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/replay"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// A Merchant is one shop. It is cheap to make, and safe for concurrent use.
type Merchant struct {
	cfg       MerchantConfig
	party     *party
	sender    *webhook.Sender
	site      wire.Site
	verifiers map[wire.Binding]*signature.Verifier
	responses *signature.ResponseSigner
	guard     *replay.Guard
	underAP2  *once.Set // the checkouts and tasks that were made under AP2

	policy Policy // this alone differs between the results of WithPolicy
}

// NewMerchant returns a Merchant, or an error that says what to mend in cfg.
func NewMerchant(cfg MerchantConfig) (*Merchant, error) {
	profileURL, err := wellKnown(cfg.Origin)
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.Origin %w", err)
	}
	guard, err := replay.New(replay.Config{
		Store:          cfg.Store,
		Retention:      cfg.Retention,
		Lease:          cfg.Lease,
		HandlerTimeout: cfg.HandlerTimeout,
		Logger:         cfg.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.%w", err)
	}
	party, err := newParty(partyConfig{
		role:              profile.Business,
		signer:            signature.SignerConfig{Profile: profileURL},
		signsCheckouts:    cfg.AP2.Checkout != nil,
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
	if err := cfg.validate(party); err != nil {
		return nil, fmt.Errorf("MerchantConfig.%w", err)
	}
	cfg.Keys = nil // or they would stay in memory after a rotation
	cfg.Origin = strings.TrimSuffix(profileURL, profile.WellKnownPath)
	cfg.Policies = maps.Clone(cfg.Policies)
	cfg.Limits.MaxBodyBytes = cmp.Or(cfg.Limits.MaxBodyBytes, httpx.BodyLimit)
	cfg.Budget = httpx.BudgetOrDefault(cfg.Budget)
	cfg.Webhooks.Signer = party.signer()
	cfg.Webhooks.Network = cfg.Network
	cfg.Webhooks.Logger = cmp.Or(cfg.Webhooks.Logger, cfg.Logger)

	m := &Merchant{
		cfg:   cfg,
		party: party,
		guard: guard,
		site: wire.Site{
			StrippedPrefix: strings.TrimSuffix(cfg.StrippedPrefix, "/"),
			Endpoints:      restPaths(party.documents()...),
		},
		underAP2: once.NewSet(cfg.Store, "signed", 48*time.Hour), // a checkout lasts 6 hours unless it says otherwise
		policy: Policy{
			AllowAnonymous:     cfg.AllowAnonymous,
			AllowSecondRun:     cfg.AllowSecondRun,
			SignAllResponses:   cfg.SignAllResponses,
			InsecureReportOnly: cfg.InsecureReportOnly,
		},
	}
	m.sender, err = webhook.NewSender(cfg.Webhooks)
	if err != nil {
		return nil, fmt.Errorf("MerchantConfig.Webhooks: %w", err)
	}
	if err := m.setUpSignatures(); err != nil {
		return nil, fmt.Errorf("MerchantConfig: %w", err)
	}
	return m, nil
}

// setUpSignatures makes verifiers that allow nothing. What to allow is for each call's policy.
func (m *Merchant) setUpSignatures() error {
	onREST, err := signature.NewVerifier(signature.VerifierConfig{
		Origins:        []string{m.cfg.Origin},
		StrippedPrefix: m.cfg.StrippedPrefix,
		Profiles:       m.party.profiles,
		MaxAge:         m.cfg.MaxAge,
		Limits:         m.cfg.Limits,
		Budget:         m.cfg.Budget,
		Credentials:    m.cfg.Authenticate,
		ContinueURL:    m.cfg.ContinueURL,
	})
	if err != nil {
		return err
	}
	onMCP := onREST.WithPolicy(signature.Policy{AllowAbsentAgent: true})
	m.verifiers = map[wire.Binding]*signature.Verifier{wire.REST: onREST, wire.MCP: onMCP}
	m.responses, err = signature.NewResponseSigner(signature.ResponseSignerConfig{
		Signer:      m.party.signer(),
		BindRequest: m.cfg.BindResponses,
		Verifier:    onREST,
		NoTransform: true,
		Budget:      m.cfg.Budget,
	})
	return err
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

// REST protects a handler of UCP's REST API. A request reaches api only if its caller is
// authenticated and owns what it names. It runs once for each Idempotency-Key, and a checkout
// is completed once under any keys. Operations that only read need no key. The response to a
// completion is signed.
//
// Whatever api answers is stored and given to every retry, unless it says that nothing
// was done: a 401, 307, 308 or 429, a 503 with Retry-After, or a 403 with an
// insufficient_scope challenge. If api writes nothing, the answer is 500. api is not offered
// an encoding, so mount compression outside the result.
func (m *Merchant) REST(api http.Handler) http.Handler { return m.handler(wire.REST, api) }

// MCP protects a streamable HTTP handler of UCP's MCP tools, as [Merchant.REST] does.
// A call that changes something runs once if it has a key, and completing or cancelling
// needs one. A server that opens sessions is refused, so set the Go SDK's Stateless. Only JSON
// replies can be signed, so set its JSONResponse too.
func (m *Merchant) MCP(tools http.Handler) http.Handler { return m.handler(wire.MCP, tools) }

// WithPolicy returns the same shop with p added to its rules, for the routes that you
// mount through the result. The two share their keys, cache and store. For UCP's own
// operations, MerchantConfig.Policies is simpler, and covers MCP too.
func (m *Merchant) WithPolicy(p Policy) (*Merchant, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	derived := *m
	derived.policy = m.policy.plus(p)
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
	return m.guard.Shutdown(ctx)
}
