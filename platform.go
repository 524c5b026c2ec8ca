package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/webhook"
)

// PlatformConfig configures a [Platform]. ProfileURL, Profile and Keys are required.
type PlatformConfig struct {
	// ProfileURL is where you serve [Platform.ProfileHandler]. It is your identity.
	ProfileURL string

	// Profile is your profile's JSON. Its keys are replaced by Keys.
	Profile []byte

	// Keys are all published, and the first one signs.
	Keys []*jwk.PrivateKey

	// MirrorSigningKeys also publishes the keys where verifiers on UCP 2026-04-08 look for
	// them. That happens by itself if the profile names such a version.
	MirrorSigningKeys bool

	// Releases lists the older UCP releases that your code also speaks, such as "2026-04-08".
	// A profile for each is derived from Profile, and ProfileHandler serves it at the main
	// profile's path, a slash and the release. One in OlderProfiles wins over a derived one.
	Releases []string

	// OlderProfiles are profiles for older releases that you write yourself. Name each one's
	// release in Releases, or give it a URL in the "supported_versions" of Profile. To a
	// business on that release, that URL is your identity.
	OlderProfiles [][]byte

	// Store remembers webhook events, to drop duplicates. Default: one in memory, which
	// replicas do not share.
	Store idempotency.Store

	// WebBotAuthKey is an Ed25519 key. Setting it adds a Web Bot Auth signature to each
	// request, in the form that Cloudflare accepts, and makes [Platform.DirectoryHandler]
	// publish the key.
	WebBotAuthKey *jwk.PrivateKey

	// Retry limits how long a call is retried. Default: 45 seconds, and 20 for one attempt.
	Retry signature.RetryConfig

	// WrapTransport, if set, wraps the transport that sends each attempt at a call, as for
	// tracing. The attempt is signed by then, so the wrapper may add headers but must change
	// none. It must not retry. For tokens, use [Business.WithCredentials].
	WrapTransport func(next http.RoundTripper) http.RoundTripper

	// SignHeaders names further headers for signatures to cover, such as Authorization.
	SignHeaders []string

	// RequireEventHeaders and AllowUncoveredAgent are as in [webhook.ReceiverConfig].
	RequireEventHeaders bool
	AllowUncoveredAgent bool

	// Observe is told the final outcome of each webhook and each call, once. It must not block.
	Observe func(r *http.Request, outcome Outcome)

	// Logger is told of refused webhooks and of failures of the Store and of fetches.
	Logger *slog.Logger

	// Network says where businesses' profiles and endpoints may be. By default that is
	// https on public addresses. On a laptop, set its AllowLoopback.
	Network profile.Network

	// Profiles finds businesses' profiles. Default: a *profile.Resolver under Network.
	Profiles profile.Source

	Budget *signature.Budget // limits the webhook bodies that are held in memory; default 256 MiB
}

// A Platform calls businesses and receives their webhooks. Make one and share it. It
// is safe for concurrent use, and needs no closing.
type Platform struct {
	cfg       PlatformConfig
	party     *party
	network   http.RoundTripper // holds the connections
	transport http.RoundTripper // sends through network
	doubts    *once.Doubts      // so that a retry after an unknown outcome reads the checkout first
	verifier  *signature.Verifier
	directory *signature.Directory
}

// NewPlatform returns a Platform, or an error that says what to mend in cfg.
func NewPlatform(cfg PlatformConfig) (*Platform, error) {
	url, err := profile.NormalizeURL(cfg.ProfileURL)
	if err != nil {
		return nil, fmt.Errorf(`PlatformConfig.ProfileURL: %w, as in "https://agent.example/.well-known/ucp"`, err)
	}
	p := &Platform{doubts: once.NewDoubts()}
	p.directory, err = newDirectory(url, cfg)
	if err != nil {
		return nil, fmt.Errorf("PlatformConfig.WebBotAuthKey: %w", err)
	}
	signer := signature.SignerConfig{Profile: url, Headers: cfg.SignHeaders, WebBotAuthKey: cfg.WebBotAuthKey}
	p.party, err = newParty(partyConfig{
		role:              profile.Platform,
		signer:            signer,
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
		return nil, fmt.Errorf("PlatformConfig.%w", err)
	}
	p.network, err = cfg.Network.Transport()
	if err != nil {
		return nil, fmt.Errorf("PlatformConfig.%w", err)
	}
	p.transport = p.network
	if cfg.WrapTransport != nil {
		p.transport = cfg.WrapTransport(p.transport)
	}
	if p.transport == nil { // the layers above would fall back on a transport with no address guard
		return nil, errors.New("PlatformConfig.WrapTransport returned nil")
	}
	if _, err := signature.RetryTransport(p.transport, cfg.Retry); err != nil {
		return nil, fmt.Errorf("PlatformConfig.Retry: %w", err)
	}
	if cfg.Store == nil {
		cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	}
	if cfg.Budget == nil {
		cfg.Budget = signature.NewBudget(0)
	}
	p.verifier, err = signature.NewVerifier(signature.VerifierConfig{
		OriginFor: p.webhookOrigin(),
		Profiles:  p.party.profiles,
		Budget:    cfg.Budget,
		Observe:   noteSender,
	})
	if err != nil {
		return nil, err
	}
	// The config must not keep the keys in memory after a rotation.
	cfg.Keys = nil
	cfg.WebBotAuthKey = nil
	p.cfg = cfg
	return p, nil
}

// newDirectory returns nil for a platform without Web Bot Auth.
func newDirectory(profileURL string, cfg PlatformConfig) (*signature.Directory, error) {
	if cfg.WebBotAuthKey == nil {
		return nil, nil
	}
	if err := checkBotKeys(cfg.WebBotAuthKey); err != nil {
		return nil, err
	}
	return signature.NewDirectory(signature.DirectoryConfig{
		Origin: profileURL,
		Keys:   []*jwk.PrivateKey{cfg.WebBotAuthKey},
		Logger: cfg.Logger,
	})
}

// webhookOrigin lets Host choose among the origins that our own profiles name. Behind
// a proxy that rewrites Host, it is that of the main profile's webhook URL.
func (p *Platform) webhookOrigin() func(*http.Request) (string, error) {
	urls := []string{p.party.url}
	for _, h := range p.party.older {
		urls = append(urls, h.Document().WebhookURL())
	}
	urls = append(urls, p.party.document().WebhookURL())

	byHost := map[string]string{}
	var fallback string
	for _, url := range urls {
		origin, err := originOf(url)
		if err != nil {
			continue // that profile has no webhook
		}
		_, host, _ := strings.Cut(origin, "://")
		byHost[host] = origin
		fallback = origin
	}
	return func(r *http.Request) (string, error) {
		return cmp.Or(byHost[strings.ToLower(r.Host)], fallback), nil
	}
}

// ProfileHandler serves the platform's profile with its keys. Mount it at the path of
// ProfileURL, at that path with a final slash for Releases, and at the path of each of OlderProfiles.
func (p *Platform) ProfileHandler() http.Handler { return p.party }

// SetKeys replaces the published keys, and makes the first one sign, also in clients
// that are in use. It works as [Merchant.SetKeys] does.
func (p *Platform) SetKeys(keys ...*jwk.PrivateKey) error { return p.party.setKeys(keys) }

// IssueMandate returns the value for ap2.checkout_mandate in the request that completes
// a checkout. It is your word that the buyer agreed to checkoutJSON, as b sent it. A
// retry of the completion must send the same mandate. For more, see [ap2.IssueMandate].
func (p *Platform) IssueMandate(ctx context.Context, b *Business, checkoutJSON []byte) (string, error) {
	return ap2.IssueMandate(ctx, p.party.key.Load(), ap2.Consent{Checkout: checkoutJSON, BusinessURL: b.ProfileURL})
}

// DirectoryHandler serves the Web Bot Auth key directory, or 404 without a WebBotAuthKey.
// Mount it at [signature.DirectoryPath], on the origin of ProfileURL.
func (p *Platform) DirectoryHandler() http.Handler {
	if p.directory == nil {
		return http.NotFoundHandler()
	}
	return p.directory
}

// SetWebBotAuthKeys is [Platform.SetKeys] for the keys in the directory.
func (p *Platform) SetWebBotAuthKeys(keys ...*jwk.PrivateKey) error {
	if p.directory == nil {
		return errors.New("there is no key to replace; set PlatformConfig.WebBotAuthKey")
	}
	p.party.rotating.Lock()
	defer p.party.rotating.Unlock()
	if err := checkBotKeys(keys...); err != nil {
		return err
	}
	if err := p.directory.SetKeys(keys...); err != nil {
		return err
	}
	for _, signer := range p.party.signers {
		if err := signer.SetWebBotAuthKey(keys[0]); err != nil {
			return err
		}
	}
	return nil
}

func checkBotKeys(keys ...*jwk.PrivateKey) error {
	if len(keys) == 0 || keys[0].Public().Algorithm() != jwk.Ed25519 {
		return errors.New("CDNs accept only an Ed25519 key; make one with jwk.Generate(jwk.Ed25519)")
	}
	return nil
}

// Webhooks returns the handler for your profile's webhook URL. It checks each event's
// signature, asks owner whose order it is, drops duplicates, and runs record, which gets
// the event from [webhook.EventFrom]. If record writes nothing, the answer is 202.
//
// owner returns the profile URL of the business that the order was placed with, from
// your own records, or [webhook.ErrUnknownOrder]. It should only read: when many unknown
// businesses call at once, it is also asked before the signature is checked, so that
// your own are not kept waiting behind strangers.
func (p *Platform) Webhooks(
	owner func(ctx context.Context, c webhook.Claim) (profileURL string, err error),
	record http.Handler,
) http.Handler {
	receiver, err := webhook.NewReceiver(webhook.ReceiverConfig{
		Verifier:            p.verifier,
		Owner:               owner,
		OwnerProfiles:       p.party.chosen,
		Store:               p.cfg.Store,
		Budget:              p.cfg.Budget,
		RequireEventHeaders: p.cfg.RequireEventHeaders,
		AllowUncoveredAgent: p.cfg.AllowUncoveredAgent,
		Reject:              sendRefusal,
		Logger:              p.cfg.Logger,
	})
	observed := observing(wire.REST, p.cfg.Observe)
	if err != nil || record == nil { // senders retry a 503, so no event is lost while this is mended
		return observed(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			const problem = "Platform.Webhooks was given no owner function or no handler"
			sendRefusal(w, r, signature.NewError(signature.CodeUnavailable, problem, err))
		}))
	}
	return observed(receiver.Middleware(record))
}
