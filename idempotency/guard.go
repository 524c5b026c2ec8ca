package idempotency

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/claim"
	"github.com/ucpsig/ucpsig/internal/method"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// maxAhead is how far "created" may be ahead of the clock. Keys are kept longer
// by twice that, so that no signature outlives its key even if clocks differ.
const maxAhead = 5 * time.Minute

// A Guard runs each request once. It is safe for concurrent use.
type Guard struct {
	cfg    Config
	reject signature.RejectFunc
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	return &Guard{cfg, refusal.Rejecter(cfg.Reject, cfg.Logger)}, nil
}

// Middleware guards POST, PUT, PATCH and DELETE, and passes other methods on.
//
// Every outcome is stored, even a 500 or a panic, as the effect may have
// happened; see [MarkNotDone] for the exceptions. The handler's context outlives
// the client, and ends with [ErrLeaseLost] if another attempt could take over.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !method.NeedsKey(r.Method) || g.cfg.Exempt != nil && g.cfg.Exempt(r) {
			next.ServeHTTP(w, r)
			return
		}
		if err := g.serve(w, r, next); err != nil {
			g.reject(w, r, err)
		}
	})
}

func (g *Guard) serve(w http.ResponseWriter, r *http.Request, next http.Handler) *signature.Error {
	c, failure := g.describe(r)
	if failure != nil {
		return failure
	}
	giveUp := time.Now().Add(g.cfg.Wait)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		asked := time.Now()
		ctx, cancel := claim.Detach(r.Context(), g.cfg.StoreTimeout)
		record, err := g.cfg.Store.Claim(ctx, c)
		cancel()
		switch {
		case err != nil:
			return errStore(err)
		case record.State == Claimed:
			g.run(w, r, next, c, asked)
			return nil
		case record.State == Done:
			return g.replay(w, r, record.Response)
		case record.State == Conflict:
			return refusal.New(http.StatusConflict, CodeConflict, "this Idempotency-Key was used with another method, path, query or body")
		case record.State != Running:
			return errStore(fmt.Errorf("the Store returned the unknown state %d", record.State))
		case !time.Now().Before(giveUp) || !sleep(r.Context(), min(pause, time.Until(giveUp))):
			return signature.NewError(signature.CodeUnavailable, "a request with this Idempotency-Key is still running; retry with the same key", nil)
		}
	}
}

func errStore(err error) *signature.Error {
	return signature.NewError(signature.CodeUnavailable, "replay protection is unavailable, so nothing was run; retry with the same Idempotency-Key", err)
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// describe works out whose key this is, and for which payload.
func (g *Guard) describe(r *http.Request) (Claim, *signature.Error) {
	id, identified := signature.IdentityFrom(r.Context())
	scope := ""
	if g.cfg.Scope != nil {
		scope = g.cfg.Scope(r)
	}
	if !identified && scope == "" {
		return Claim{}, signature.NewError(signature.CodeSignatureMissing, "a request that changes something must be authenticated, so that its Idempotency-Key has an owner", nil)
	}
	keys := r.Header["Idempotency-Key"]
	key := strings.Trim(strings.Join(keys, ""), " \t") // as it was signed
	switch age := cmp.Or(id.Verified, time.Now()).Sub(id.Created); {
	case key == "":
		return Claim{}, refusal.New(http.StatusBadRequest, CodeKeyMissing, "this request needs an Idempotency-Key header, such as a random UUID")
	case len(keys) > 1 || len(key) > g.cfg.MaxKeyBytes:
		return Claim{}, refusal.New(http.StatusBadRequest, CodeKeyInvalid, fmt.Sprintf("send one Idempotency-Key, of %d bytes at most", g.cfg.MaxKeyBytes))
	case id.Created.IsZero():
	case age > g.cfg.Retention:
		return Claim{}, signature.NewError(signature.CodeSignatureInvalid, "the signature was created longer ago than keys are remembered, so it could be a replay", nil)
	case age < -maxAhead:
		return Claim{}, signature.NewError(signature.CodeSignatureInvalid, "the signature's created time is well ahead of this server's clock", nil)
	}
	payload, err := refusal.ReadBody(r, g.cfg.MaxBodyBytes)
	if err != nil {
		return Claim{}, err
	}
	if g.cfg.Fingerprint != nil {
		payload = g.cfg.Fingerprint(r, payload)
	}
	message := rfc9421.FromRequest(r)
	path, query := message.PathAndQuery()
	sum := sha256.Sum256(payload)
	return Claim{
		Key:         claim.Hash("request", id.Profile, id.Origin, scope, key),
		Fingerprint: claim.Hash(r.Method, path, strings.TrimPrefix(query, "?"), string(sum[:])),
		Token:       rand.Text(),
		Owner:       id.Profile,
		Lease:       g.cfg.Lease,
		Retention:   g.cfg.Retention + 2*maxAhead,
	}, nil
}

func (g *Guard) replay(w http.ResponseWriter, r *http.Request, stored []byte) *signature.Error {
	resp, err := decodeResponse(stored)
	if err != nil {
		return errStore(err)
	}
	if resp.Status != 0 && g.cfg.Replay != nil {
		err = g.cfg.Replay(r, resp)
	}
	w.Header().Set(ReplayedHeader, "true")
	if resp.Status == 0 || err != nil {
		// Not a 4xx, which would invite another try under a new key.
		failure := refusal.New(http.StatusInternalServerError, CodeResponseNotKept,
			"this request has run, but it failed midway or its response was too large to keep; read the resource to learn the result")
		failure.Err = err
		return failure
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.Status)
	_, _ = w.Write(resp.Body) // fails only if the client has gone
	return nil
}
