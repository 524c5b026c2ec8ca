package profile

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
)

// HandlerConfig configures a [Handler].
type HandlerConfig struct {
	// Document is your profile's JSON. Required.
	Document []byte

	// Keys are the signing keys to publish. At least one is required. They
	// replace any signing keys in Document, so removing a key here revokes it.
	// Document's public keys of other types and uses, such as RSA or "enc", are kept.
	Keys []jwk.PublicKey

	// MirrorSigningKeys also publishes the keys as "signing_keys", for verifiers
	// on UCP 2026-04-08. It is implied if Document's version, or one of its
	// supported_versions, is before 2026-08-25.
	MirrorSigningKeys bool

	// MaxAge is how long caches may keep the profile. Default 5 minutes; UCP
	// requires at least 1.
	MaxAge time.Duration
}

// A Handler serves your profile with the caching headers that UCP requires.
type Handler struct {
	template     jsonobj.Object
	others       []json.RawMessage
	mirror       bool
	cacheControl string
	current      atomic.Pointer[edition]
}

type edition struct {
	doc  *Document
	etag string
}

// NewHandler returns a Handler, to be mounted at the exact path of your profile URL.
func NewHandler(cfg HandlerConfig) (*Handler, error) {
	if err := config.Default("HandlerConfig.MaxAge", &cfg.MaxAge, 5*time.Minute); err != nil {
		return nil, err
	}
	if cfg.MaxAge < time.Minute {
		return nil, errors.New("HandlerConfig.MaxAge must be at least a minute")
	}
	if len(cfg.Keys) == 0 {
		return nil, errors.New("HandlerConfig.Keys is empty; add the Public() half of your signing key")
	}
	doc, err := Parse(savedText(cfg.Document))
	if err != nil {
		return nil, fmt.Errorf("HandlerConfig.Document: %w", err)
	}
	oldest := doc.version
	for version := range doc.supported {
		oldest = min(oldest, version)
	}
	h := &Handler{
		mirror:       cfg.MirrorSigningKeys || oldest < currentRelease,
		cacheControl: fmt.Sprintf("public, max-age=%d", cfg.MaxAge/time.Second),
	}
	h.template, _ = jsonobj.Parse(doc.Raw()) // Parse has checked it
	list, _ := keyList(h.template)
	published := elements(list)
	for i, e := range doc.keys.Entries() {
		if errors.Is(e.Err, jwk.ErrUnsupported) || errors.Is(e.Err, jwk.ErrNotForSigning) {
			h.others = append(h.others, published[i])
		}
	}
	if err := h.SetKeys(cfg.Keys); err != nil {
		return nil, err
	}
	return h, nil
}

// savedText returns a file's text as UTF-8, without a byte-order mark.
func savedText(file []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file) // its decoders replace, and never fail
	return text
}

// SetKeys replaces the published keys while the Handler is in use. An empty list
// revokes them all. On an error the old ones stay.
func (h *Handler) SetKeys(keys []jwk.PublicKey) error {
	encoded := make([]json.RawMessage, len(keys))
	for i, key := range keys {
		if slices.ContainsFunc(keys[:i], func(k jwk.PublicKey) bool { return k.ID() == key.ID() }) {
			return fmt.Errorf("two keys have the kid %q; each needs its own", key.ID())
		}
		var err error
		if encoded[i], err = key.MarshalJSON(); err != nil {
			return err
		}
	}
	array, err := json.Marshal(append(encoded, h.others...))
	if err != nil {
		return err
	}
	var legacy json.RawMessage
	if h.mirror {
		legacy = array
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, h.template.With("keys", array).With("signing_keys", legacy).Bytes()); err != nil {
		return err
	}
	doc, err := Parse(compact.Bytes())
	if err != nil {
		return err
	}
	sum := sha256.Sum256(compact.Bytes())
	h.current.Store(&edition{doc, fmt.Sprintf(`"%x"`, sum[:16])})
	return nil
}

// Document returns the profile as it is served now.
func (h *Handler) Document() *Document { return h.current.Load().doc }

// ServeHTTP answers GET and HEAD, with 304 for a matching If-None-Match.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "a profile is read with GET", http.StatusMethodNotAllowed)
		return
	}
	current := h.current.Load()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", h.cacheControl)
	w.Header().Set("ETag", current.etag)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(current.doc.raw))
}
