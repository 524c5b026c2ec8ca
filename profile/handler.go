package profile

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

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
	template     jsonobj.Object    // the configured document, whose keys are replaced
	otherKeys    []json.RawMessage // those of its keys that are kept
	mirror       bool              // whether to publish "signing_keys" too
	cacheControl string
	current      atomic.Pointer[edition]
}

// An edition is the profile with one list of keys.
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
	doc, err := Parse(toUTF8(cfg.Document))
	if err != nil {
		return nil, fmt.Errorf("HandlerConfig.Document: %w", err)
	}
	if !utf8.ValidString(doc.raw) {
		return nil, errors.New("HandlerConfig.Document is not UTF-8, which JSON must be; save it in that encoding")
	}
	template, _ := jsonobj.Parse(doc.Raw()) // Parse has checked it
	h := &Handler{
		template:     template,
		otherKeys:    keysForOtherUses(template, doc.keys),
		mirror:       cfg.MirrorSigningKeys || oldestRelease(doc) < currentRelease,
		cacheControl: fmt.Sprintf("public, max-age=%d", cfg.MaxAge/time.Second),
	}
	if err := h.SetKeys(cfg.Keys); err != nil {
		return nil, err
	}
	return h, nil
}

// toUTF8 returns a file's text as UTF-8, without a byte-order mark.
func toUTF8(file []byte) []byte {
	// These decoders replace what they cannot read, and never fail.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	return text
}

// oldestRelease returns the earliest of a profile's version and its supported_versions.
func oldestRelease(doc *Document) string {
	oldest := doc.version
	for version := range doc.supported {
		oldest = min(oldest, version)
	}
	return oldest
}

// keysForOtherUses returns, as they are written, a profile's keys that are not for UCP's
// signatures. parsed is the same list of keys, as Parse read it.
func keysForOtherUses(top jsonobj.Object, parsed jwk.Set) []json.RawMessage {
	list, _ := keyList(top) // Parse has checked it
	written := elements(list)
	var kept []json.RawMessage
	for i, e := range parsed.Entries() {
		if isForOtherUse(e.Err) {
			kept = append(kept, written[i])
		}
	}
	return kept
}

// isForOtherUse reports whether a key was skipped for its type or purpose, and not for being broken.
func isForOtherUse(why error) bool {
	return errors.Is(why, jwk.ErrUnsupported) || errors.Is(why, jwk.ErrNotForSigning)
}

// SetKeys replaces the published keys while the Handler is in use. An empty list
// revokes them all. On an error the old ones stay.
func (h *Handler) SetKeys(keys []jwk.PublicKey) error {
	list, err := h.encodeKeys(keys)
	if err != nil {
		return err
	}
	top := h.template.With("keys", list)
	if h.mirror {
		top = top.With("signing_keys", list)
	} else {
		top = top.With("signing_keys", nil) // a copy that was left there would keep old keys alive
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, top.Bytes()); err != nil {
		return err
	}
	doc, err := Parse(compact.Bytes())
	if err != nil {
		return err
	}
	sum := sha256.Sum256(compact.Bytes())
	h.current.Store(&edition{doc: doc, etag: fmt.Sprintf(`"%x"`, sum[:16])})
	return nil
}

// encodeKeys returns a JSON array of the signing keys, followed by the document's other keys.
func (h *Handler) encodeKeys(keys []jwk.PublicKey) (json.RawMessage, error) {
	list := []json.RawMessage{} // not nil, which would encode as null
	seen := map[string]bool{}
	for _, key := range keys {
		if seen[key.ID()] {
			return nil, fmt.Errorf("two keys have the kid %q; each needs its own", key.ID())
		}
		seen[key.ID()] = true
		encoded, err := key.MarshalJSON()
		if err != nil {
			return nil, err
		}
		list = append(list, encoded)
	}
	return json.Marshal(append(list, h.otherKeys...))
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
