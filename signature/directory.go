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
	directoryMaxAge   = 5 * time.Minute  // how long caches may keep the response
	directoryLifetime = 24 * time.Hour   // how long its signatures are valid
	directoryRenewal  = time.Hour        // how often it is signed again
	directoryRetry    = 10 * time.Second // the time allowed for signing, and the wait after a failure
)

var directoryComponents = []rfc9421.Component{mustComponent("@authority;req"), mustComponent("content-digest")}

// DirectoryConfig configures a [Directory]. Origin and Keys are required.
type DirectoryConfig struct {
	// Origin is where the directory is served, such as "https://agent.example".
	// A path is ignored, so your profile URL will do. The signatures name this
	// origin whatever Host a request has, so a mirror cannot pass them off as its own.
	Origin string

	// Keys are published under their thumbprints. Each signs the response, which
	// proves that you hold it. Cloudflare uses only Ed25519 keys.
	Keys []*jwk.PrivateKey

	Logger *slog.Logger // is told when the response could not be signed
}

// A Directory serves the keys that Web Bot Auth verifiers check requests with.
// Mount it at [DirectoryPath], outside any compression. It is safe for concurrent use.
//
// It signs its response once an hour, so requests cannot run up calls to a KMS.
// The signatures last a day, so they can still be served while a KMS is down.
type Directory struct {
	request rfc9421.Message // stands for every request, so that the signatures name our origin
	logger  *slog.Logger

	mu      sync.Mutex
	keys    []*jwk.PrivateKey
	body    []byte
	header  http.Header // with the signatures
	renewAt time.Time
	expires time.Time
}

// NewDirectory returns a Directory, or an error that says what to mend in cfg.
func NewDirectory(cfg DirectoryConfig) (*Directory, error) {
	u, err := httpx.ParseURL(cfg.Origin)
	if err != nil {
		return nil, fmt.Errorf("DirectoryConfig.Origin %w", err)
	}
	d := &Directory{
		request: rfc9421.Message{Method: http.MethodGet, Scheme: u.Scheme, Authority: u.Host},
		logger:  cfg.Logger,
	}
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
	body, err := directoryBody(keys)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keys = slices.Clone(keys)
	d.body = body
	// The old signatures do not fit the new body.
	d.renewAt = time.Time{}
	d.expires = time.Time{}
	return nil
}

// directoryBody returns the JSON that publishes each key under its thumbprint.
func directoryBody(keys []*jwk.PrivateKey) ([]byte, error) {
	var published []json.RawMessage
	listed := map[string]bool{}
	for _, key := range keys {
		thumbprint := key.Public().Thumbprint()
		if listed[thumbprint] {
			return nil, errors.New("a Directory cannot list the same key twice")
		}
		listed[thumbprint] = true
		data, err := key.Public().MarshalJSON()
		if err != nil {
			return nil, err
		}
		members, _ := jsonobj.Parse(data) // a key is a JSON object
		// A directory's "alg" would have to be an RFC 9421 name, which JOSE libraries refuse.
		members = members.With("alg", nil)
		members = members.With("kid", json.RawMessage(`"`+thumbprint+`"`))
		published = append(published, members.Bytes())
	}
	return json.Marshal(map[string][]json.RawMessage{"keys": published})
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

// current returns the response, after signing it again if that is due. The header is nil if
// there are no signatures that will outlast a cached copy.
func (d *Directory) current(ctx context.Context) (http.Header, []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if !now.Before(d.renewAt) {
		if err := d.sign(ctx, now); err != nil {
			d.renewAt = time.Now().Add(directoryRetry)
			if d.logger != nil {
				d.logger.ErrorContext(ctx, "ucpsig: key directory not signed", "error", err)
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
	m := rfc9421.Message{Status: http.StatusOK, Request: &d.request, Header: http.Header{
		headerType:      {"application/http-message-signatures-directory+json"},
		headerDigest:    {digest.Make(d.body)},
		"Cache-Control": {fmt.Sprintf("public, max-age=%d, no-transform", directoryMaxAge/time.Second)},
	}}
	// Verifiers refuse a created time that is ahead of their own clock.
	created := now.Add(-clockSkew)
	params := rfc9421.Params{
		Created: created,
		Expires: created.Add(directoryLifetime),
		Tag:     "http-message-signatures-directory",
	}
	for i, key := range d.keys {
		params.KeyID = key.Public().Thumbprint()
		if err := attach(ctx, key, "key"+strconv.Itoa(i+1), &m, directoryComponents, params); err != nil {
			return err
		}
	}
	d.header = m.Header
	d.renewAt = now.Add(directoryRenewal)
	d.expires = params.Expires
	return nil
}
