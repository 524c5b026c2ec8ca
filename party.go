package ucpsig

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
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

	signsCheckouts bool // so its key must be one that AP2 takes

	rotating sync.Mutex
	key      atomic.Pointer[jwk.PrivateKey]
}

// partyConfig has the fields of the same names in the two public configs.
type partyConfig struct {
	role              profile.Role
	signer            signature.SignerConfig
	signsCheckouts    bool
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
	p := &party{
		url:      cfg.signer.Profile,
		older:    map[string]*profile.Handler{},
		signers:  map[string]*signature.Signer{},
		profiles: cfg.Profiles,
	}
	urls, err := p.publishAll(cfg, public)
	if err != nil {
		return nil, err
	}
	p.signsCheckouts = cfg.signsCheckouts || p.offersAP2()
	cfg.signer.Key = cfg.Keys[0]
	for version, at := range urls {
		cfg.signer.Profile = at
		p.signers[version], err = signature.NewSigner(cfg.signer)
		if err != nil {
			return nil, err
		}
	}
	if err := p.setKeys(cfg.Keys); err != nil {
		return nil, fmt.Errorf("Keys: %w", err) //nolint:staticcheck // a field's name
	}
	if p.profiles == nil {
		p.profiles, err = profile.NewResolver(profile.ResolverConfig{Network: cfg.Network, Logger: cfg.Logger})
		if err != nil {
			return nil, err
		}
	}
	p.chosen = p.profiles
	if resolver, ok := p.profiles.(*profile.Resolver); ok {
		p.chosen = resolver.Approved()
	}
	return p, nil
}

// publishAll sets p.published and p.older, and returns the URL of each version's profile.
//
//nolint:staticcheck // its errors start with a field's name
func (p *party) publishAll(cfg partyConfig, keys []jwk.PublicKey) (map[string]string, error) {
	main, err := cfg.publish(cfg.Profile, keys)
	if err != nil {
		return nil, fmt.Errorf("Profile is not valid: %w", err)
	}
	cfg.warn(main.Document())
	version := main.Document().Version()
	releases := slices.DeleteFunc(slices.Clone(cfg.Releases), func(release string) bool { return release == version })
	urls, err := p.olderURLs(main.Document(), releases)
	if err != nil {
		return nil, err
	}

	for i, document := range cfg.OlderProfiles {
		h, err := cfg.publish(document, keys)
		if err != nil {
			return nil, fmt.Errorf("OlderProfiles[%d] is not valid: %w", i, err)
		}
		cfg.warn(h.Document())
		at := urls[h.Document().Version()]
		if !p.isFree(at) || len(h.Document().SupportedVersions()) > 0 {
			return nil, fmt.Errorf(`OlderProfiles[%d] needs a URL of its own, so name its version in Releases or in `+
				`the "supported_versions" of Profile, and give it no "supported_versions" itself`, i)
		}
		p.older[at] = h
	}

	for _, release := range releases {
		at := urls[release]
		if h := p.older[at]; h != nil && h.Document().Version() == release {
			continue
		}
		document, err := derive(main.Document(), release)
		if err != nil {
			return nil, fmt.Errorf("Releases: %w", err)
		}
		if !p.isFree(at) {
			return nil, fmt.Errorf(`Profile: in "supported_versions", %s needs a URL of its own`, release)
		}
		p.older[at], err = cfg.publish(document, keys)
		if err != nil {
			return nil, fmt.Errorf("Releases: the profile derived for %s is not valid, "+
				"so mend Profile or write that one in OlderProfiles: %w", release, err)
		}
	}

	if len(releases) > 0 {
		main, err = cfg.publish(supporting(main.Document(), urls), keys)
		if err != nil {
			return nil, fmt.Errorf("Releases: %w", err)
		}
	}
	p.published = main
	urls[version] = p.url
	return urls, nil
}

// isFree reports whether an older profile can be served at a URL.
func (p *party) isFree(at string) bool { return at != "" && at != p.url && p.older[at] == nil }

// olderURLs returns the URLs in main's supported_versions, and one under main's own
// for each release that has none there.
//
//nolint:staticcheck // its errors start with a field's name
func (p *party) olderURLs(main *profile.Document, releases []string) (map[string]string, error) {
	urls := map[string]string{}
	for _, release := range releases {
		at, err := url.JoinPath(p.url, release)
		if err != nil {
			return nil, fmt.Errorf("Releases: %.40q is not a release", release)
		}
		urls[release] = at
	}
	for version, raw := range main.SupportedVersions() {
		at, err := profile.NormalizeURL(raw)
		if err != nil {
			return nil, fmt.Errorf("Profile: in supported_versions, %w", err)
		}
		urls[version] = at
	}
	return urls, nil
}

// supporting returns main's JSON with urls as its supported_versions.
func supporting(main *profile.Document, urls map[string]string) []byte {
	top, _ := jsonobj.Parse(main.Raw())
	ucp, _ := jsonobj.Parse(top.At("ucp"))
	versions, _ := json.Marshal(urls) // strings always encode
	return top.With("ucp", ucp.With("supported_versions", versions).Bytes()).Bytes()
}

// publish validates a profile as it will be served, so that the keys which it replaces do not count.
func (cfg partyConfig) publish(document []byte, keys []jwk.PublicKey) (*profile.Handler, error) {
	h, err := profile.NewHandler(profile.HandlerConfig{
		Document:          document,
		Keys:              keys,
		MirrorSigningKeys: cfg.MirrorSigningKeys,
	})
	if err != nil {
		return nil, cmp.Or(profile.Validate(document, cfg.role), err) // Validate names the place
	}
	if err := profile.Validate(h.Document().Raw(), cfg.role); err != nil {
		return nil, err
	}
	return h, nil
}

func (cfg partyConfig) warn(own *profile.Document) {
	if cfg.Logger == nil {
		return
	}
	for _, warning := range profile.Warnings(own.Raw(), cfg.role) {
		cfg.Logger.Warn("ucpsig: in your profile, " + warning)
	}
}

func publicKeys(keys []*jwk.PrivateKey) ([]jwk.PublicKey, error) {
	if len(keys) == 0 {
		return nil, errors.New("at least one key is required; " +
			"load one with jwk.ParsePrivate, or make one with: ucpsig init")
	}
	public := make([]jwk.PublicKey, len(keys))
	for i, key := range keys {
		public[i] = key.Public()
		if key.ID() == "" {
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

// documents returns all the profiles that the party serves itself, with the main one last.
func (p *party) documents() (all []*profile.Document) {
	for _, h := range p.older {
		all = append(all, h.Document())
	}
	return append(all, p.document())
}

func (p *party) offersAP2() bool { return slices.ContainsFunc(p.documents(), ap2.Offered) }

// setKeys checks first and publishes next, so that nothing is signed with a key that
// is not published, and an error changes nothing.
func (p *party) setKeys(keys []*jwk.PrivateKey) error {
	public, err := publicKeys(keys)
	if err != nil {
		return err
	}
	if p.signsCheckouts && public[0].Algorithm() == jwk.Ed25519 {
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
		if asksFor(r, at) {
			h.ServeHTTP(w, r)
			return
		}
	}
	release := path.Base(r.URL.Path)
	if isRelease(release) && !strings.Contains(p.url, release) {
		http.NotFound(w, r) // the main profile must not pass for that of a release which is not served
		return
	}
	p.published.ServeHTTP(w, r)
}

// asksFor reports whether r has the path of a profile's URL, and its query if it has one.
func asksFor(r *http.Request, profileURL string) bool {
	u, err := url.Parse(profileURL)
	if err != nil || u.Path != r.URL.Path {
		return false
	}
	return u.RawQuery == "" || u.RawQuery == r.URL.RawQuery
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
	spellings := []string{bare, bare + "/", bare + profile.WellKnownPath}
	if err != nil || !slices.Contains(spellings, normal) {
		return "", errors.New(`must be https and a host with no path, such as "https://shop.example", or http on localhost`)
	}
	return bare + profile.WellKnownPath, nil
}
