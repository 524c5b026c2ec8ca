package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// A party is what merchants and platforms share: their own profiles and keys, and a
// source of other parties' profiles.
type party struct {
	url       string
	published *profile.Handler
	older     map[string]*profile.Handler  // by normalized URL
	signers   map[string]*signature.Signer // by UCP version
	profiles  profile.Source               // for URLs that requests name
	chosen    profile.Source               // for URLs that this program names

	rotating sync.Mutex
	key      atomic.Pointer[jwk.PrivateKey]
}

// partyConfig has the fields of the same names in the two public configs.
type partyConfig struct {
	role              profile.Role
	signer            signature.SignerConfig
	Profile           []byte
	Releases          []string
	OlderProfiles     [][]byte
	Keys              []*jwk.PrivateKey
	MirrorSigningKeys bool
	Profiles          profile.Source
	Network           profile.Network
	Logger            *slog.Logger
}

// newParty's errors start with the name of the field to mend.
func newParty(cfg partyConfig) (*party, error) {
	public, err := publicKeys(cfg.Keys)
	if err != nil {
		return nil, fmt.Errorf("Keys: %w", err) //nolint:staticcheck // a field's name
	}
	publish := func(document []byte) (*profile.Handler, error) {
		if err := profile.Validate(document, cfg.role); err != nil {
			return nil, err
		}
		for _, warning := range profile.Warnings(document, cfg.role) {
			cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)).Warn("ucpsig: in your profile, " + warning)
		}
		return profile.NewHandler(profile.HandlerConfig{Document: document, Keys: public, MirrorSigningKeys: cfg.MirrorSigningKeys})
	}
	p := &party{url: cfg.signer.Profile, older: map[string]*profile.Handler{}, signers: map[string]*signature.Signer{}}
	if p.published, err = publish(cfg.Profile); err != nil {
		return nil, fmt.Errorf("Profile is not valid: %w", err) //nolint:staticcheck // a field's name
	}
	urls := map[string]string{}
	for version, raw := range p.document().SupportedVersions() {
		if urls[version], err = profile.NormalizeURL(raw); err != nil {
			return nil, fmt.Errorf("Profile: in supported_versions, %w", err) //nolint:staticcheck // a field's name
		}
	}
	for i, document := range cfg.OlderProfiles {
		h, err := publish(document)
		if err != nil {
			return nil, fmt.Errorf("OlderProfiles[%d] is not valid: %w", i, err)
		}
		at := urls[h.Document().Version()]
		if at == "" || at == p.url || p.older[at] != nil || len(h.Document().SupportedVersions()) > 0 {
			return nil, fmt.Errorf(`OlderProfiles[%d] needs a URL of its own, under its version in the "supported_versions" of Profile, and no "supported_versions" itself`, i)
		}
		p.older[at] = h
	}
	urls[p.document().Version()] = p.url
	for version, at := range urls {
		cfg.signer.Key, cfg.signer.Profile = cfg.Keys[0], at
		if p.signers[version], err = signature.NewSigner(cfg.signer); err != nil {
			return nil, err
		}
	}
	if err := p.setKeys(cfg.Keys); err != nil {
		return nil, fmt.Errorf("Keys: %w", err) //nolint:staticcheck // a field's name
	}
	if p.profiles = cfg.Profiles; p.profiles == nil {
		if p.profiles, err = profile.NewResolver(profile.ResolverConfig{Network: cfg.Network, Logger: cfg.Logger}); err != nil {
			return nil, err
		}
	}
	p.chosen = p.profiles
	if resolver, ok := p.profiles.(*profile.Resolver); ok {
		p.chosen = resolver.Approved()
	}
	return p, nil
}

func publicKeys(keys []*jwk.PrivateKey) ([]jwk.PublicKey, error) {
	if len(keys) == 0 {
		return nil, errors.New("at least one key is required; load one with jwk.ParsePrivate, or make one with: ucpsig init")
	}
	public := make([]jwk.PublicKey, len(keys))
	for i, key := range keys {
		if public[i] = key.Public(); key.ID() == "" {
			return nil, fmt.Errorf("key %d is empty; get one from jwk.ParsePrivate, jwk.Generate or jwk.FromSigner", i)
		}
		for _, earlier := range keys[:i] {
			if earlier.ID() == key.ID() {
				return nil, fmt.Errorf("two keys have the kid %q; list each key once", key.ID())
			}
		}
	}
	return public, nil
}

func (p *party) document() *profile.Document { return p.published.Document() }

func (p *party) signer() *signature.Signer { return p.signers[p.document().Version()] }

func (p *party) offersAP2() bool {
	offered := ap2.Offered(p.document())
	for _, h := range p.older {
		offered = offered || ap2.Offered(h.Document())
	}
	return offered
}

// setKeys checks first and publishes next, so that nothing is signed with a key that
// is not published, and an error changes nothing.
func (p *party) setKeys(keys []*jwk.PrivateKey) error {
	public, err := publicKeys(keys)
	if err != nil {
		return err
	}
	if p.offersAP2() && public[0].Algorithm() == jwk.Ed25519 {
		return errors.New("the profile offers AP2, so the first key must be ES256 or ES384")
	}
	p.rotating.Lock()
	defer p.rotating.Unlock()
	if err := p.published.SetKeys(public); err != nil {
		return err
	}
	for _, h := range p.older {
		err = errors.Join(err, h.SetKeys(public))
	}
	for _, signer := range p.signers {
		err = errors.Join(err, signer.SetKey(keys[0]))
	}
	p.key.Store(keys[0])
	return err
}

// ServeHTTP serves the older profile that the request names, or else the main one.
func (p *party) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for at, h := range p.older {
		if u, err := url.Parse(at); err == nil && u.Path == r.URL.Path && (u.RawQuery == "" || u.RawQuery == r.URL.RawQuery) {
			h.ServeHTTP(w, r)
			return
		}
	}
	p.published.ServeHTTP(w, r)
}

// Profile is a profile.Source of the party's own older profiles. It fetches those
// that are served elsewhere.
func (p *party) Profile(ctx context.Context, at, keyID string) (*profile.Document, error) {
	if normal, _ := profile.NormalizeURL(at); p.older[normal] != nil {
		return p.older[normal].Document(), nil
	}
	return p.chosen.Profile(ctx, at, keyID)
}

// originOf returns the normalized origin of an https URL, or of an http one on loopback.
func originOf(raw string) (string, error) {
	u, err := url.Parse(raw)
	if err != nil || u.User != nil {
		return profile.NormalizeURL(raw) // it words the error
	}
	return profile.NormalizeURL(u.Scheme + "://" + u.Host)
}

// wellKnown returns the profile URL of the business at an origin.
func wellKnown(origin string) (string, error) {
	normal, err := profile.NormalizeURL(origin)
	bare, _ := originOf(origin)
	if err != nil || normal != bare && normal != bare+"/" && normal != bare+profile.WellKnownPath {
		return "", errors.New(`must be https and a host with no path, such as "https://shop.example", or http on localhost`)
	}
	return bare + profile.WellKnownPath, nil
}
