package idempotency

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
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

// A Guard runs each request once. It is safe for concurrent use.
type Guard struct {
	cfg    Config
	engine *once.Engine
	reject signature.RejectFunc
}

// New returns a Guard.
func New(cfg Config) (*Guard, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	engine := once.New(cfg.Store, once.Config{Wait: cfg.Wait, StoreTimeout: cfg.StoreTimeout, NotKept: notKept, Logger: cfg.Logger})
	return &Guard{cfg, engine, httpx.Rejecter(cfg.Reject, cfg.Logger)}, nil
}

// Middleware guards POST, PUT, PATCH and DELETE, and passes other methods on.
//
// Every outcome is stored, even a 500 or a panic, as the effect may have
// happened; see [MarkNotDone] for the exceptions. The handler's context outlives
// the client, and ends with [ErrLeaseLost] if another attempt could take over.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !httpx.Changes(r.Method) || g.cfg.Exempt != nil && g.cfg.Exempt(r) {
			next.ServeHTTP(w, r)
			return
		}
		var op Operation
		if g.cfg.NotDone != nil {
			op.NotDone = func(resp *Response) bool { return g.cfg.NotDone(r, resp) }
		}
		if g.cfg.Replay != nil {
			op.Replay = func(resp *Response) error { return g.cfg.Replay(r, resp) }
		}
		g.Serve(w, r, next, op)
	})
}

// An Operation is what a binding such as MCP knows about one request, and plain
// HTTP does not show. The zero value is an ordinary request.
type Operation struct {
	Payload []byte // is compared in place of the body

	NotDone func(resp *Response) bool  // as in Config
	Replay  func(resp *Response) error // as in Config
}

// Serve runs next once for r, as the middleware does, whatever r's method is.
// It is for middleware that has parsed the request, and takes op in place of the
// Exempt, NotDone and Replay of Config.
func (g *Guard) Serve(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation) {
	if err := g.serve(w, r, next, op); err != nil {
		g.reject(w, r, err)
	}
}

func (g *Guard) serve(w http.ResponseWriter, r *http.Request, next http.Handler, op Operation) *signature.Error {
	c, failure := g.describe(r, op.Payload)
	if failure != nil {
		return failure
	}
	switch a, found, err := g.engine.Begin(r.Context(), once.Claim(c)); {
	case err != nil:
		return errStore(err)
	case a != nil:
		g.run(w, r, next, op, a, c.Key)
		return nil
	case found.State == once.Done:
		return replay(w, op, found.Response)
	case found.State == once.Conflict:
		return signature.NewError(CodeConflict, "this Idempotency-Key was used with another method, path, query or body", nil)
	}
	return signature.NewError(signature.CodeUnavailable, "a request with this Idempotency-Key is still running; retry with the same key", nil)
}

func errStore(err error) *signature.Error {
	return signature.NewError(signature.CodeUnavailable, "replay protection is unavailable, so nothing was run; retry with the same Idempotency-Key", err)
}

// describe works out whose key this is, and for which payload.
func (g *Guard) describe(r *http.Request, payload []byte) (Claim, *signature.Error) {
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
		return Claim{}, signature.NewError(CodeKeyMissing, "this request needs an Idempotency-Key header, such as a random UUID", nil)
	case len(keys) > 1 || len(key) > g.cfg.MaxKeyBytes:
		return Claim{}, signature.NewError(CodeKeyInvalid, fmt.Sprintf("send one Idempotency-Key, of %d bytes at most", g.cfg.MaxKeyBytes), nil)
	case id.Created.IsZero():
	case age > g.cfg.Retention:
		return Claim{}, signature.NewError(signature.CodeSignatureInvalid, "the signature was created longer ago than keys are remembered, so it could be a replay", nil)
	case age < -maxAhead:
		return Claim{}, signature.NewError(signature.CodeSignatureInvalid, "the signature's created time is well ahead of this server's clock", nil)
	}
	if payload == nil {
		var err error
		if payload, err = httpx.ReadBody(&r.Body, r.ContentLength, g.cfg.MaxBodyBytes); err != nil {
			return Claim{}, httpx.BodyRefusal(signature.NewError, err, g.cfg.MaxBodyBytes)
		}
		if g.cfg.Fingerprint != nil {
			payload = g.cfg.Fingerprint(r, payload)
		}
	}
	message := rfc9421.FromRequest(r)
	path, query := message.PathAndQuery()
	sum := sha256.Sum256(payload)
	return Claim{
		Key:         once.Hash("request", id.Profile, id.Origin, scope, key),
		Fingerprint: once.Hash(r.Method, path, strings.TrimPrefix(query, "?"), string(sum[:])),
		Owner:       id.Profile,
		Lease:       g.cfg.Lease,
		Retention:   g.cfg.Retention + 2*maxAhead,
	}, nil
}

func replay(w http.ResponseWriter, op Operation, stored []byte) *signature.Error {
	resp, err := decodeResponse(stored)
	if err != nil {
		return errStore(err)
	}
	if resp.Status != 0 && op.Replay != nil {
		err = op.Replay(resp)
	}
	w.Header().Set(ReplayedHeader, "true")
	if resp.Status == 0 || err != nil {
		// Not a 4xx, which would invite another try under a new key.
		return signature.NewError(CodeResponseNotKept,
			"this request has run, but it failed midway or its response was too large to keep; read the resource to learn the result", err)
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.Status)
	_, _ = w.Write(resp.Body) // fails only if the client has gone
	return nil
}
