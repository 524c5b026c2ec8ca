package signature

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/sfv"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// A WebBotAuthForm is a way to write the Signature-Agent header, which tells a
// Web Bot Auth verifier where to find the signer's keys.
type WebBotAuthForm string

// The forms that are in use. The last two need a [Directory].
const (
	// FormUCP points to the profile: sig1="https://agent.example/.well-known/ucp";type=jwks_uri.
	FormUCP WebBotAuthForm = "ucp"
	// FormIETF is the default of the IETF draft: sig1="https://agent.example".
	FormIETF WebBotAuthForm = "ietf"
	// FormCloudflare is the only form that Cloudflare accepts: "https://agent.example".
	// It needs an Ed25519 key.
	FormCloudflare WebBotAuthForm = "cloudflare"
)

// webBotAuth is what a Signer adds for Web Bot Auth verifiers.
type webBotAuth struct {
	form     WebBotAuthForm
	label    string
	agent    string            // our value in Signature-Agent
	covered  rfc9421.Component // how the signature covers that value
	lifetime time.Duration

	// With separate, key makes a second signature. Without it, the Signer's one
	// signature serves both kinds of verifier.
	separate bool
	key      atomic.Pointer[jwk.PrivateKey]
}

// newWebBotAuth returns nil if cfg asks for none. cfg.Profile is normalized.
func newWebBotAuth(cfg SignerConfig) (*webBotAuth, error) {
	b := &webBotAuth{form: cfg.WebBotAuthForm, label: cfg.Label, separate: cfg.WebBotAuthKey != nil}
	switch {
	case cfg.WebBotAuth && b.separate:
		return nil, errors.New("set SignerConfig.WebBotAuth for one signature that serves both, or WebBotAuthKey for two, but not both fields")
	case b.separate:
		b.form, b.label = cmp.Or(b.form, FormCloudflare), cfg.Label+"-bot"
	case cfg.WebBotAuth:
		b.form = cmp.Or(b.form, FormUCP)
	}
	if cfg.WebBotAuthOrigin != "" && (b.form == "" || b.form == FormUCP) {
		return nil, errors.New("SignerConfig.WebBotAuthOrigin is used only with FormIETF and FormCloudflare")
	}
	if b.form == "" {
		return nil, nil
	}
	u, err := httpx.ParseURL(cmp.Or(cfg.WebBotAuthOrigin, cfg.Profile))
	if err != nil {
		return nil, fmt.Errorf("SignerConfig.WebBotAuthOrigin %w", err)
	}
	b.agent, _ = sfv.Quote(u.Scheme + "://" + u.Host) // a valid host is ASCII
	b.covered, b.lifetime = component(`signature-agent;key="`+b.label+`"`), cmp.Or(cfg.Lifetime, 5*time.Minute)
	switch b.form {
	case FormIETF:
	case FormUCP:
		b.agent, _ = sfv.Quote(cfg.Profile) // it fits UCP-Agent, so it is ASCII
		b.agent += ";type=jwks_uri"
	case FormCloudflare:
		b.covered, b.lifetime = signerAgent, cmp.Or(cfg.Lifetime, time.Minute)
	default:
		return nil, errors.New("SignerConfig.WebBotAuthForm must be FormUCP, FormIETF or FormCloudflare")
	}
	return b, nil
}

func (b *webBotAuth) checkKey(key *jwk.PrivateKey) error {
	switch public := key.Public(); {
	case public.ID() == "":
		return errNoKey
	case b.form == FormCloudflare && public.Algorithm() != jwk.Ed25519:
		return errors.New("FormCloudflare needs an Ed25519 key; to sign for UCP with another, give the Ed25519 one as WebBotAuthKey")
	// A Directory publishes a key under its thumbprint, but a profile under its ID.
	case public.ID() != public.Thumbprint() && (!b.separate || b.form == FormUCP):
		return errors.New("with WebBotAuth the key's ID must be its thumbprint; publish it under key.Public().Thumbprint()")
	}
	return nil
}

// SetWebBotAuthKey replaces SignerConfig.WebBotAuthKey while the Signer is in
// use. Publish the new key first, and register it with the CDN.
func (s *Signer) SetWebBotAuthKey(key *jwk.PrivateKey) error {
	if s.bot == nil || !s.bot.separate {
		return errors.New("this Signer was made without a WebBotAuthKey")
	}
	if err := s.bot.checkKey(key); err != nil {
		return err
	}
	s.bot.key.Store(key)
	return nil
}

// setAgent leaves a header that has our value as it is, since another signature
// may cover it whole.
func (b *webBotAuth) setAgent(h http.Header) error {
	lines := h[headerSignatureAgent]
	present := strings.Join(lines, ", ")
	if b.form == FormCloudflare {
		if present != "" && present != b.agent {
			return errors.New("it has another Signature-Agent, and FormCloudflare has room for only one")
		}
		h[headerSignatureAgent] = []string{b.agent}
		return nil
	}
	agents, err := sfv.WithMember(lines, b.label, b.agent)
	if err != nil {
		return fmt.Errorf("its Signature-Agent is not a dictionary: %w", err)
	}
	if !slices.Contains(strings.Split(present, ", "), b.label+"="+b.agent) {
		h[headerSignatureAgent] = []string{agents}
	}
	return nil
}

// The draft asks for a nonce in base64url, but its examples and Cloudflare's
// library use standard base64. One made of the characters they share suits both.
var sharedAlphabet = strings.NewReplacer("-", "A", "_", "B")

func (b *webBotAuth) params(created time.Time) rfc9421.Params {
	var random [64]byte
	_, _ = rand.Read(random[:]) // never fails
	nonce := sharedAlphabet.Replace(base64.RawURLEncoding.EncodeToString(random[:]))
	return rfc9421.Params{Created: created, Expires: created.Add(b.lifetime), Nonce: nonce, Tag: webBotAuthTag}
}

// isForCDN reports whether s is a Web Bot Auth signature that says nothing of the UCP profile.
func isForCDN(s rfc9421.Signature) bool {
	return s.Input.Params().Tag == webBotAuthTag && !covers(&s, agent.Name(), false)
}

// skippedForCDN is the error of a request whose only signatures are for a CDN. Such a request
// counts as unsigned, so other credentials can vouch for it.
func skippedForCDN(s *rfc9421.Signature) *Error {
	err := invalid(s, "it has the tag web-bot-auth, and was skipped as made for a CDN; "+
		"for UCP it must also cover ucp-agent and the other required components")
	err.Err = httpx.ErrUnsigned
	return err
}
