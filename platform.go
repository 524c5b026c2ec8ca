package ucpsig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/purchase"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// PlatformConfig configures a [Platform]. ProfileURL, Profile, Keys and Store are required.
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

	// Store remembers each completion from before it is sent, so that neither a restart nor
	// another replica pays for a checkout again. It also remembers webhook events, to drop
	// duplicates. Replicas must share it. See packages sqlstore and redisstore.
	Store idempotency.Store

	// WebBotAuthKey is an Ed25519 key. Setting it adds a Web Bot Auth signature to each
	// request, and makes [Platform.DirectoryHandler] publish the key.
	WebBotAuthKey *jwk.PrivateKey

	// WebBotAuthForm is as in [signature.SignerConfig]. With WebBotAuthKey, the default is
	// the form that Cloudflare accepts.
	WebBotAuthForm signature.WebBotAuthForm

	// Retry limits how long a call is retried.
	Retry RetryConfig

	// WrapTransport, if set, wraps the transport that sends each attempt at a call, as for
	// tracing. The attempt is signed by then, so the wrapper may add headers but must change
	// none. It must not retry. For tokens, use [Business.WithCredentials].
	WrapTransport func(next http.RoundTripper) http.RoundTripper

	// SignHeaders names further headers for signatures to cover, such as Authorization.
	SignHeaders []string

	// RequireEventHeaders and AllowUncoveredAgent are as in webhook.ReceiverConfig.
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

// RetryConfig limits a [Platform]'s calls. The zero value is ready to use.
type RetryConfig struct {
	// For limits a call with all its attempts, reads and redirects, as the request's context also
	// does. The default is 2 minutes for a completion, and 45 seconds for any other call. Once
	// the reply to such another call has begun to stream, For does not limit reading it.
	For time.Duration

	// Timeout limits one attempt, except at a completion. The default is 20 seconds.
	Timeout time.Duration

	// ResendAfter is how long a completion in doubt is watched before it is sent again. A shop
	// that ignores keys charges twice if it shows a checkout open for longer while it charges.
	// A refusal of the resend, other than a declined payment or a replay, is watched as long again.
	// The default is 1 minute.
	ResendAfter time.Duration

	// Attempts is how often a request is sent at most. Zero leaves that to For.
	Attempts int
}

// A Platform calls businesses and receives their webhooks. Make one and share it. It
// is safe for concurrent use, and needs no closing.
type Platform struct {
	cfg       PlatformConfig
	party     *party
	network   http.RoundTripper // holds the connections
	transport http.RoundTripper // sends through network
	purchases *purchase.Platform
	verifier  *signature.Verifier
	directory *signature.Directory
}

// NewPlatform returns a Platform, or an error that says what to mend in cfg.
func NewPlatform(cfg PlatformConfig) (*Platform, error) {
	url, err := profile.NormalizeURL(cfg.ProfileURL)
	if err != nil {
		return nil, fmt.Errorf(`PlatformConfig.ProfileURL: %w, as in "https://agent.example/.well-known/ucp"`, err)
	}
	p := new(Platform)
	p.directory, err = newDirectory(url, cfg)
	if err != nil {
		return nil, fmt.Errorf("PlatformConfig.WebBotAuthKey: %w", err)
	}
	signer := signature.SignerConfig{
		Profile:        url,
		Headers:        cfg.SignHeaders,
		WebBotAuthKey:  cfg.WebBotAuthKey,
		WebBotAuthForm: cfg.WebBotAuthForm,
	}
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
	p.purchases, err = purchase.NewPlatform(cfg.Store, purchase.Limits(cfg.Retry), cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("PlatformConfig.%w", err)
	}
	if cfg.Budget == nil {
		cfg.Budget = signature.NewBudget(0)
	}
	p.verifier, err = signature.NewVerifier(signature.VerifierConfig{
		OriginFor: p.webhookOrigin(),
		Profiles:  p.party.profiles,
		Budget:    cfg.Budget,
		Observe:   func(r *http.Request, checked signature.Outcome) { outcomeOf(r).noteSender(checked) },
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
