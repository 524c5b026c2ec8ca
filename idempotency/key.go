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

// scopedKey works out whose key this is.
func (g *Guard) scopedKey(r *http.Request, id signature.Identity) (string, *signature.Error) {
	scope := ""
	if g.cfg.Scope != nil {
		restore := httpx.Preserve(r)
		scope = g.cfg.Scope(r)
		restore()
	}
	refuse := func(code signature.Code, message string) (string, *signature.Error) {
		return "", signature.NewError(code, message, nil)
	}
	keys := r.Header["Idempotency-Key"]
	key := strings.Trim(strings.Join(keys, ""), " \t") // as it was signed
	switch age := cmp.Or(id.Verified, time.Now()).Sub(id.Created); {
	case id.Profile == "" && scope == "":
		return refuse(signature.CodeSignatureMissing, "a request that changes something must be authenticated, so that its Idempotency-Key has an owner")
	case key == "":
		return refuse(CodeKeyMissing, "this request needs an Idempotency-Key header, such as a random UUID")
	case len(keys) > 1 || len(key) > g.cfg.MaxKeyBytes:
		return refuse(CodeKeyInvalid, fmt.Sprintf("send one Idempotency-Key, of %d bytes at most", g.cfg.MaxKeyBytes))
	case once.IsUnset(key):
		return refuse(CodeKeyInvalid, "the Idempotency-Key is the all-zero UUID, which a client sends when the field was left unset; send a random UUID")
	case id.Created.IsZero():
	case age > g.cfg.Retention:
		return refuse(signature.CodeSignatureInvalid, "the signature was created longer ago than keys are remembered, so it could be a replay")
	case age < -maxAhead:
		return refuse(signature.CodeSignatureInvalid, "the signature's created time is well ahead of this server's clock")
	}
	if scope != "" && id.Subject != "" {
		return once.Hash("request", id.Profile, id.Origin, scope, key, id.Subject), nil
	}
	return once.Hash("request", id.Profile, id.Origin, cmp.Or(scope, id.Subject), key), nil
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
	defer httpx.Preserve(r)()
	return g.cfg.Fingerprint(r, bytes.Clone(body)), nil // the handler must read what was verified
}

func fingerprint(r *http.Request, payload []byte) string {
	message := rfc9421.FromRequest(r)
	path, query := message.PathAndQuery()
	sum := sha256.Sum256(payload)
	return once.Hash(r.Method, path, strings.TrimPrefix(query, "?"), string(sum[:]))
}
