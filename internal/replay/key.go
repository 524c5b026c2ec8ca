package replay

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// maxAhead is how far "created" may be ahead of the clock.
const maxAhead = 5 * time.Minute

// keptFor is longer than Retention, so that no signature outlives its key even if clocks differ.
func (g *Guard) keptFor() time.Duration { return g.cfg.Retention + 2*maxAhead }

// Key returns the key under which a request with this header is stored, which also says whose
// key it is. scope narrows that, or is "". The parts of its hash must never change.
func (g *Guard) Key(h http.Header, id signature.Identity, scope string) (string, *signature.Error) {
	if id.Profile == "" && scope == "" {
		return "", signature.NewError(signature.CodeSignatureMissing,
			"a request that changes something must be authenticated, so that its Idempotency-Key has an owner", nil)
	}
	key, err := g.keyIn(h)
	if err != nil {
		return "", err
	}
	if err := CheckAge(id, g.cfg.Retention); err != nil { // or the signature could outlive its key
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
		return "", signature.NewError(refusal.KeyMissing,
			"this request needs an Idempotency-Key header, such as a random UUID", nil)
	}
	if len(lines) > 1 || len(key) > g.cfg.MaxKeyBytes {
		return "", signature.NewError(refusal.KeyInvalid,
			fmt.Sprintf("send one Idempotency-Key, of %d bytes at most", g.cfg.MaxKeyBytes), nil)
	}
	if once.IsUnset(key) {
		return "", signature.NewError(refusal.KeyInvalid, "the Idempotency-Key is the all-zero UUID, "+
			"which a client sends when the field was left unset; send a random UUID", nil)
	}
	return key, nil
}

// CheckAge refuses a signature that says it is older than limit, since that could be a replay.
func CheckAge(id signature.Identity, limit time.Duration) *signature.Error {
	if id.Created.IsZero() {
		return nil
	}
	now := cmp.Or(id.Verified, time.Now())
	age := now.Sub(id.Created)
	if age > limit {
		return signature.NewError(signature.CodeSignatureInvalid,
			fmt.Sprintf("the signature was created more than %v ago, so it could be a replay", limit), nil)
	}
	if age < -maxAhead {
		return signature.NewError(signature.CodeSignatureInvalid,
			"the signature's created time is well ahead of this server's clock", nil)
	}
	return nil
}

func fingerprint(r *http.Request, payload []byte) string {
	message := rfc9421.FromRequest(r)
	path, query := message.PathAndQuery()
	sum := sha256.Sum256(payload)
	return once.Hash(r.Method, path, strings.TrimPrefix(query, "?"), string(sum[:]))
}
