package signature

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// ucpLabel names our signature among others in a message.
const ucpLabel = "sig1"

// SignerConfig configures a [Signer]. Key and Profile are required.
type SignerConfig struct {
	Key     *jwk.PrivateKey
	Profile string // the URL of your profile, which publishes the key

	// Headers names further headers for the signature to cover, on requests that
	// have them. Webhook-Id and Webhook-Timestamp are always covered.
	Headers []string

	// WebBotAuthForm turns on Web Bot Auth, which is how CDNs recognise an agent, and chooses
	// how Signature-Agent is written. Each request's one signature is then valid for both, and
	// lasts 5 minutes, or 1 minute in [FormCloudflare]. The key's ID must be its thumbprint,
	// as it is by default.
	WebBotAuthForm WebBotAuthForm

	// WebBotAuthKey instead gives each request a second signature, for Web Bot Auth alone, so
	// that Key can be ES256 while a CDN gets Ed25519. That signature covers the method,
	// authority, path and Signature-Agent, by default in FormCloudflare. Publish the key with
	// a [Directory], on the origin of Profile.
	WebBotAuthKey *jwk.PrivateKey

	Now func() time.Time // the default is time.Now
}

// A Signer signs as one party. It is cheap to make, and safe for concurrent use.
type Signer struct {
	cfg      SignerConfig
	key      atomic.Pointer[jwk.PrivateKey]
	agent    string      // the value of UCP-Agent
	bot      *webBotAuth // nil unless it was asked for
	optional []field     // headers to cover if a request has them
}

var errNoKey = errors.New("a Signer needs a Key, from jwk.ParsePrivate, jwk.Generate or jwk.FromSigner")

// NewSigner returns a Signer, or an error that says what to mend in cfg.
func NewSigner(cfg SignerConfig) (*Signer, error) {
	profileURL, err := profile.NormalizeURL(cfg.Profile)
	if err != nil {
		return nil, fmt.Errorf("SignerConfig.Profile: %w", err)
	}
	cfg.Profile = profileURL
	agent, err := profile.FormatAgent(profileURL)
	if err != nil {
		return nil, fmt.Errorf("SignerConfig.Profile: %w", err)
	}
	bot, err := newWebBotAuth(cfg)
	if err != nil {
		return nil, err
	}
	extra, err := parseFields(cfg.Headers)
	if err != nil {
		return nil, err
	}
	if hasHeader(extra, headerInput) || hasHeader(extra, headerSignature) {
		return nil, errors.New("SignerConfig.Headers cannot include the signature's own headers")
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}

	s := &Signer{cfg: cfg, agent: agent, bot: bot, optional: slices.Concat(eventHeaders, extra)}
	// Keys that were kept in the config would stay in memory after a rotation.
	s.cfg.Key = nil
	s.cfg.WebBotAuthKey = nil
	if err := s.SetKey(cfg.Key); err != nil {
		return nil, err
	}
	if cfg.WebBotAuthKey != nil {
		if err := s.SetWebBotAuthKey(cfg.WebBotAuthKey); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Profile returns the URL of the profile that s signs as.
func (s *Signer) Profile() string { return s.cfg.Profile }

// SetKey switches to another key while the Signer is in use. Publish the new key
// in your profile first, and wait until caches of the old profile have expired.
func (s *Signer) SetKey(key *jwk.PrivateKey) error {
	if key.ID() == "" {
		return errNoKey
	}
	if s.bot.sharesSignature() {
		if err := s.bot.checkKey(key); err != nil {
			return err
		}
	}
	s.key.Store(key)
	return nil
}

// sign adds the UCP signature to m.
func (s *Signer) sign(
	ctx context.Context, m *rfc9421.Message, components []rfc9421.Component, params rfc9421.Params,
) error {
	key := s.key.Load() // once, so that keyid and signature agree during a rotation
	params.KeyID = key.ID()
	return attach(ctx, key, ucpLabel, m, components, params)
}

// attach signs m and adds the signature to its header.
func attach(
	ctx context.Context, key *jwk.PrivateKey, label string,
	m *rfc9421.Message, components []rfc9421.Component, params rfc9421.Params,
) error {
	input, err := rfc9421.NewInput(components, params)
	if err != nil {
		return err
	}
	base, err := m.Base(input)
	if err != nil {
		return err
	}
	value, err := key.Sign(ctx, base)
	if err != nil {
		return err
	}
	return rfc9421.Attach(m.Header, label, input, value)
}
