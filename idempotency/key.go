package idempotency

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// maxAhead is how far "created" may be ahead of the clock. Keys are kept longer
// by twice that, so that no signature outlives its key even if clocks differ.
const maxAhead = 5 * time.Minute

// scopedKey returns the key under which the request is stored, which also says whose key
// it is. The parts of its hash must never change.
func (g *Guard) scopedKey(r *http.Request, id signature.Identity) (string, *signature.Error) {
	scope := ""
	if g.cfg.Scope != nil {
		restoreBody := httpx.Preserve(r)
		scope = g.cfg.Scope(r)
		restoreBody()
	}
	if id.Profile == "" && scope == "" {
		return "", signature.NewError(signature.CodeSignatureMissing,
			"a request that changes something must be authenticated, so that its Idempotency-Key has an owner", nil)
	}
	key, err := g.keyIn(r.Header)
	if err != nil {
		return "", err
	}
	if err := g.checkAge(id); err != nil {
		return "", err
	}
	if scope != "" && id.Subject != "" {
		return once.Hash("request", id.Profile, id.Origin, scope, key, id.Subject), nil
	}
	return once.Hash("request", id.Profile, id.Origin, cmp.Or(scope, id.Subject), key), nil
}

// keyIn returns the Idempotency-Key as it was signed.
func (g *Guard) keyIn(h http.Header) (string, *signature.Error) {
	lines := h[httpx.HeaderKey]
	key := strings.Trim(strings.Join(lines, ""), " \t")
	if key == "" {
		return "", signature.NewError(CodeKeyMissing,
			"this request needs an Idempotency-Key header, such as a random UUID", nil)
	}
	if len(lines) > 1 || len(key) > g.cfg.MaxKeyBytes {
		return "", signature.NewError(CodeKeyInvalid,
			fmt.Sprintf("send one Idempotency-Key, of %d bytes at most", g.cfg.MaxKeyBytes), nil)
	}
	if once.IsUnset(key) {
		return "", signature.NewError(CodeKeyInvalid, "the Idempotency-Key is the all-zero UUID, "+
			"which a client sends when the field was left unset; send a random UUID", nil)
	}
	return key, nil
}

// checkAge refuses a signature that could outlive its key in the Store.
func (g *Guard) checkAge(id signature.Identity) *signature.Error {
	if id.Created.IsZero() {
		return nil
	}
	now := cmp.Or(id.Verified, time.Now())
	age := now.Sub(id.Created)
	if age > g.cfg.Retention {
		return signature.NewError(signature.CodeSignatureInvalid,
			"the signature was created longer ago than keys are remembered, so it could be a replay", nil)
	}
	if age < -maxAhead {
		return signature.NewError(signature.CodeSignatureInvalid,
			"the signature's created time is well ahead of this server's clock", nil)
	}
	return nil
}

// payload returns the bytes that tell a retry from another request.
func (g *Guard) payload(r *http.Request, op Operation, account *httpx.Account) ([]byte, error) {
	if !account.Fits(0) { // its response will be held
		return nil, httpx.ErrOverBudget
	}
	if op.Payload != nil {
		return op.Payload, nil
	}
	body, err := account.ReadBody(&r.Body, r.ContentLength, g.cfg.MaxBodyBytes)
	if err != nil || g.cfg.Fingerprint == nil {
		return body, err
	}
	restoreBody := httpx.Preserve(r)
	defer restoreBody()
	return g.cfg.Fingerprint(r, bytes.Clone(body)), nil // the handler must read what was verified
}

func fingerprint(r *http.Request, payload []byte) string {
	message := rfc9421.FromRequest(r)
	path, query := message.PathAndQuery()
	sum := sha256.Sum256(payload)
	return once.Hash(r.Method, path, strings.TrimPrefix(query, "?"), string(sum[:]))
}
