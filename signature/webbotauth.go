package signature

import (
	"cmp"
	"context"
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

	// If isSeparate is set, key makes a second signature. Otherwise the Signer's one
	// signature serves both kinds of verifier.
	isSeparate bool
	key        atomic.Pointer[jwk.PrivateKey]
}

// newWebBotAuth returns nil if cfg does not ask for Web Bot Auth. cfg.Profile is normalized.
func newWebBotAuth(cfg SignerConfig) (*webBotAuth, error) {
	if cfg.WebBotAuthForm == "" && cfg.WebBotAuthKey == nil {
		return nil, nil
	}
	b := &webBotAuth{form: cmp.Or(cfg.WebBotAuthForm, FormCloudflare), label: ucpLabel, lifetime: 5 * time.Minute}
	if cfg.WebBotAuthKey != nil {
		b.isSeparate = true
		b.label = ucpLabel + "-bot"
	}
	b.agent, _ = sfv.Quote(httpx.OriginOf(cfg.Profile)) // a normalized URL is ASCII
	b.covered = mustComponent(`signature-agent;key="` + b.label + `"`)
	switch b.form {
	case FormIETF:
	case FormUCP:
		b.agent, _ = sfv.Quote(cfg.Profile)
		b.agent += ";type=jwks_uri"
	case FormCloudflare:
		b.covered = componentSignatureAgent
		b.lifetime = time.Minute
	default:
		return nil, errors.New("SignerConfig.WebBotAuthForm must be FormUCP, FormIETF or FormCloudflare")
	}
	return b, nil
}

// sharesSignature reports whether the UCP signature serves for Web Bot Auth too. b may be nil.
func (b *webBotAuth) sharesSignature() bool { return b != nil && !b.isSeparate }

// hasOwnSignature reports whether Web Bot Auth gets a second signature. b may be nil.
func (b *webBotAuth) hasOwnSignature() bool { return b != nil && b.isSeparate }

func (b *webBotAuth) checkKey(key *jwk.PrivateKey) error {
	public := key.Public()
	// A Directory publishes a key under its thumbprint, but a profile under its ID.
	isInProfile := !b.isSeparate || b.form == FormUCP
	switch {
	case public.ID() == "":
		return errNoKey
	case b.form == FormCloudflare && public.Algorithm() != jwk.Ed25519:
		return errors.New("FormCloudflare needs an Ed25519 key; " +
			"to sign for UCP with another, give the Ed25519 one as WebBotAuthKey")
	case isInProfile && public.ID() != public.Thumbprint():
		return errors.New("with Web Bot Auth the key's ID must be its thumbprint; " +
			"publish it under key.Public().Thumbprint()")
	}
	return nil
}

// SetWebBotAuthKey replaces SignerConfig.WebBotAuthKey while the Signer is in
// use. Publish the new key first, and register it with the CDN.
func (s *Signer) SetWebBotAuthKey(key *jwk.PrivateKey) error {
	if !s.bot.hasOwnSignature() {
		return errors.New("this Signer was made without a WebBotAuthKey")
	}
	if err := s.bot.checkKey(key); err != nil {
		return err
	}
	s.bot.key.Store(key)
	return nil
}

// setAgent puts our value in Signature-Agent. A header that already has it is left as it is,
// because another signature may cover the whole header.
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
	hasOurs := slices.Contains(strings.Split(present, ", "), b.label+"="+b.agent)
	if !hasOurs {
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

// sign adds the second signature, which is for Web Bot Auth alone.
func (b *webBotAuth) sign(ctx context.Context, m *rfc9421.Message, created time.Time) error {
	key := b.key.Load()
	params := b.params(created)
	params.KeyID = key.Public().Thumbprint()
	components := append(slices.Clone(targetComponents), b.covered)
	return attach(ctx, key, b.label, m, components, params)
}

// isForCDN reports whether s is a Web Bot Auth signature that says nothing of the UCP profile.
func isForCDN(s rfc9421.Signature) bool {
	return s.Input.Params().Tag == webBotAuthTag && !covers(&s, componentAgent.Name())
}

// skippedForCDN is the error of a request whose only signatures are for a CDN. Such a request
// counts as unsigned, so other credentials can vouch for it.
func skippedForCDN(s *rfc9421.Signature) *Error {
	err := invalid(s, "it has the tag web-bot-auth, and was skipped as made for a CDN; "+
		"for UCP it must also cover ucp-agent and the other required components")
	err.Err = httpx.ErrUnsigned
	return err
}
