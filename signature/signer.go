package signature

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/sfv"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// SignerConfig configures a [Signer]. Key and Profile are required.
type SignerConfig struct {
	Key     *jwk.PrivateKey
	Profile string // the URL at which the key is published

	// Headers are also covered, on requests that have them. Webhook-Id and
	// Webhook-Timestamp always are.
	Headers []string

	// Label names the signature among others in a message. Default "sig1".
	Label string

	// WebBotAuth gives requests a signature that Web Bot Auth verifiers accept
	// too. The key's ID must be its thumbprint, as it is by default.
	WebBotAuth bool

	// Lifetime adds "expires" to requests. By default there is none, or with
	// WebBotAuth 5 minutes. At most 24 hours.
	Lifetime time.Duration

	Now func() time.Time // default time.Now
}

// A Signer signs as one party. It is cheap to make, and safe for concurrent use.
type Signer struct {
	cfg      SignerConfig
	key      atomic.Pointer[jwk.PrivateKey]
	agent    string // the value of UCP-Agent
	ownAgent rfc9421.Component
	optional []field
}

// NewSigner returns a Signer.
func NewSigner(cfg SignerConfig) (*Signer, error) {
	var (
		s        = new(Signer)
		lifetime time.Duration
		err      error
	)
	if cfg.Profile, err = profile.NormalizeURL(cfg.Profile); err == nil {
		s.agent, err = profile.FormatAgent(cfg.Profile)
	}
	if err != nil {
		return nil, fmt.Errorf("SignerConfig.Profile: %w", err)
	}
	if cfg.Label = cmp.Or(cfg.Label, "sig1"); !sfv.IsKey(cfg.Label) {
		return nil, errors.New("SignerConfig.Label must start with a lower-case letter, and go on with those, digits or _-.*")
	}
	if cfg.WebBotAuth {
		lifetime, s.ownAgent = 5*time.Minute, component(`signature-agent;key="`+cfg.Label+`"`)
	}
	if config.Default("", &cfg.Lifetime, lifetime) != nil || cfg.Lifetime > 24*time.Hour {
		return nil, errors.New("SignerConfig.Lifetime must be between 0 and 24 hours")
	}
	extra, err := parseFields("SignerConfig.Headers", cfg.Headers)
	if err != nil {
		return nil, err
	}
	s.optional = slices.Concat(eventHeaders, extra)
	if slices.ContainsFunc(extra, func(f field) bool { return f.header == headerInput || f.header == headerSignature }) {
		return nil, errors.New("SignerConfig.Headers cannot include the signature's own headers")
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	first := cfg.Key
	cfg.Key = nil // or it would stay in memory after a rotation
	s.cfg = cfg
	if err := s.SetKey(first); err != nil {
		return nil, err
	}
	return s, nil
}

// SetKey switches to another key while the Signer is in use. Publish it first.
func (s *Signer) SetKey(key *jwk.PrivateKey) error {
	if key.ID() == "" {
		return errors.New("a Signer needs a Key, from jwk.ParsePrivate, jwk.Generate or jwk.FromSigner")
	}
	if s.cfg.WebBotAuth && key.ID() != key.Public().Thumbprint() {
		return errors.New("with WebBotAuth the key's ID must be its thumbprint; publish it under key.Public().Thumbprint()")
	}
	s.key.Store(key)
	return nil
}

func (s *Signer) sign(ctx context.Context, m *rfc9421.Message, components []rfc9421.Component, params rfc9421.Params) error {
	key := s.key.Load() // once, so that keyid and signature agree during a rotation
	params.KeyID = key.ID()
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
	return rfc9421.Attach(m.Header, s.cfg.Label, input, value)
}
