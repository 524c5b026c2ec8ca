package signature

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// DirectoryPath is where Web Bot Auth verifiers look for a [Directory].
const DirectoryPath = "/.well-known/http-message-signatures-directory"

const (
	directoryMaxAge   = 5 * time.Minute
	directoryLifetime = 24 * time.Hour
	directoryRenewal  = time.Hour
	directoryRetry    = 10 * time.Second // after signing failed, and the time allowed for it
)

var directoryComponents = []rfc9421.Component{component("@authority;req"), component("content-digest")}

// DirectoryConfig configures a [Directory]. Origin and Keys are required.
type DirectoryConfig struct {
	// Origin is where the directory is served, such as "https://agent.example".
	// A path is ignored, so your profile URL will do. The signatures name this
	// origin whatever Host a request has, so a mirror cannot pass them off as its own.
	Origin string

	// Keys are published under their thumbprints. Each signs the response, which
	// proves that you hold it. Cloudflare uses only Ed25519 keys.
	Keys []*jwk.PrivateKey

	Logger *slog.Logger     // is told when the response could not be signed
	Now    func() time.Time // the default is time.Now
}

// A Directory serves the keys that Web Bot Auth verifiers check requests with.
// Mount it at [DirectoryPath], outside any compression. It is safe for concurrent use.
//
// It signs its response once an hour, so requests cannot run up calls to a KMS.
// The signatures last a day, and are served on while a KMS is down.
type Directory struct {
	cfg       DirectoryConfig
	authority rfc9421.Message

	mu             sync.Mutex
	body           []byte
	header         http.Header // with the signatures
	renew, expires time.Time
}

// NewDirectory returns a Directory.
func NewDirectory(cfg DirectoryConfig) (*Directory, error) {
	u, err := httpx.ParseURL(cfg.Origin)
	if err != nil {
		return nil, fmt.Errorf("DirectoryConfig.Origin %w", err)
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	d := &Directory{cfg: cfg, authority: rfc9421.Message{Method: http.MethodGet, Scheme: u.Scheme, Authority: u.Host}}
	if err := d.SetKeys(cfg.Keys...); err != nil {
		return nil, err
	}
	return d, nil
}

// SetKeys replaces the published keys while the Directory is in use. On an error
// the old ones stay. Caches may keep the old list for 5 minutes.
func (d *Directory) SetKeys(keys ...*jwk.PrivateKey) error {
	if len(keys) == 0 {
		return errors.New("a Directory needs at least one key")
	}
	published := make([]json.RawMessage, len(keys))
	for i, key := range keys {
		thumbprint := key.Public().Thumbprint()
		if slices.ContainsFunc(keys[:i], func(k *jwk.PrivateKey) bool { return k.Public().Thumbprint() == thumbprint }) {
			return errors.New("a Directory cannot list the same key twice")
		}
		data, err := key.Public().MarshalJSON()
		if err != nil {
			return err
		}
		// A directory's "alg" would have to be an RFC 9421 name, which JOSE libraries refuse.
		members, _ := jsonobj.Parse(data)
		published[i] = members.With("alg", nil).With("kid", json.RawMessage(`"`+thumbprint+`"`)).Bytes()
	}
	body, _ := json.Marshal(map[string][]json.RawMessage{"keys": published}) // each is valid JSON
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cfg.Keys, d.body, d.renew, d.expires = slices.Clone(keys), body, time.Time{}, time.Time{}
	return nil
}

// ServeHTTP answers GET and HEAD. It answers 503 if it has no valid signatures.
func (d *Directory) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "a key directory is read with GET", http.StatusMethodNotAllowed)
		return
	}
	header, body := d.current(r.Context())
	if header == nil {
		refuse(CodeUnavailable, "the key directory could not be signed").ServeHTTP(w, r)
		return
	}
	maps.Copy(w.Header(), header)
	_, _ = w.Write(body) // fails only if the client has gone
}

func (d *Directory) current(ctx context.Context) (http.Header, []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.cfg.Now()
	if !now.Before(d.renew) {
		if err := d.sign(ctx, now); err != nil {
			d.renew = d.cfg.Now().Add(directoryRetry)
			if d.cfg.Logger != nil {
				d.cfg.Logger.ErrorContext(ctx, "ucpsig: key directory not signed", "error", err)
			}
		}
	}
	if now.Add(directoryMaxAge).After(d.expires) {
		return nil, nil
	}
	return d.header.Clone(), d.body
}

func (d *Directory) sign(ctx context.Context, now time.Time) error {
	// The result serves every caller, so this one's leaving must not cancel it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), directoryRetry)
	defer cancel()
	m := rfc9421.Message{Status: http.StatusOK, Request: &d.authority, Header: http.Header{
		headerType:      {"application/http-message-signatures-directory+json"},
		headerDigest:    {digest.Make(d.body)},
		"Cache-Control": {fmt.Sprintf("public, max-age=%d, no-transform", directoryMaxAge/time.Second)},
	}}
	// Verifiers refuse a created time that is ahead of their own clock.
	params := rfc9421.Params{Created: now.Add(-skew), Expires: now.Add(directoryLifetime - skew), Tag: "http-message-signatures-directory"}
	for i, key := range d.cfg.Keys {
		params.KeyID = key.Public().Thumbprint()
		if err := attach(ctx, key, "key"+strconv.Itoa(i+1), &m, directoryComponents, params); err != nil {
			return err
		}
	}
	d.header, d.renew, d.expires = m.Header, now.Add(directoryRenewal), params.Expires
	return nil
}
