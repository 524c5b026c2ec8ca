package signature

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// ResponseSignerConfig configures a [ResponseSigner]. One of Signer and SignerFor is required.
type ResponseSignerConfig struct {
	Signer *Signer

	// SignerFor picks the Signer for a request, by shop or by route, before the
	// handler runs. Nil leaves the response unsigned, and an error gives 503.
	SignerFor func(r *http.Request) (*Signer, error)

	// BindRequest also covers the request's method, authority, path, query and
	// Idempotency-Key. Without it, a signed response fits any request. It needs
	// Verifier, which knows the origin and path that the caller used.
	BindRequest bool
	Verifier    *Verifier

	MaxBodyBytes int64        // of a response held back to be signed; default 4 MiB
	Reject       RejectFunc   // default: UCP's REST error body
	Logger       *slog.Logger // is told of responses that could not be signed
}

// A ResponseSigner signs a business's responses. It is safe for concurrent use.
type ResponseSigner struct{ cfg ResponseSignerConfig }

// NewResponseSigner returns a ResponseSigner.
func NewResponseSigner(cfg ResponseSignerConfig) (*ResponseSigner, error) {
	if (cfg.Signer == nil) == (cfg.SignerFor == nil) {
		return nil, errors.New("set either ResponseSignerConfig.Signer or SignerFor")
	}
	if cfg.BindRequest && cfg.Verifier == nil {
		return nil, errors.New("ResponseSignerConfig.BindRequest needs Verifier, which knows your public origin")
	}
	if err := config.Default("ResponseSignerConfig.MaxBodyBytes", &cfg.MaxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	if cfg.SignerFor == nil {
		cfg.SignerFor = func(*http.Request) (*Signer, error) { return cfg.Signer, nil }
	}
	cfg.Reject = httpx.Rejecter(cfg.Reject, nil)
	return &ResponseSigner{cfg}, nil
}

// SignResponse adds a signature to header, for a response to r that is about to
// be sent with exactly this status and body. The body is as it goes on the wire,
// after any compression. On an error header is unchanged.
func (rs *ResponseSigner) SignResponse(r *http.Request, status int, header http.Header, body []byte) error {
	signer, err := rs.cfg.SignerFor(r)
	if signer == nil || err != nil {
		return err
	}
	return rs.sign(signer, r, status, header, body)
}

func (rs *ResponseSigner) sign(signer *Signer, r *http.Request, status int, header http.Header, data []byte) error {
	if status < 100 || status > 999 || header == nil {
		return errors.New("signing the response: it needs a valid status and a header")
	}
	h := header.Clone()
	canonicalize(h, nil)
	message := rfc9421.Message{Status: status, Header: h}
	if rs.cfg.BindRequest {
		request := rfc9421.FromRequest(r)
		if _, err := rs.cfg.Verifier.locator.locate(r, &request); err != nil {
			return fmt.Errorf("signing the response: %w", err)
		}
		message.Request = &request
	}
	components := responseComponents(message.Request)
	if len(data) > 0 && r.Method != http.MethodHead && httpx.BodyAllowed(status) {
		components = append(components, content...)
		h[headerDigest] = []string{digest.Make(data)}
		if h.Get(headerType) == "" { // net/http would guess it only after we had signed
			h.Set(headerType, guessType(h, data))
		}
	}
	if err := signer.sign(r.Context(), &message, components, rfc9421.Params{Created: signer.cfg.Now()}); err != nil {
		return fmt.Errorf("signing the response: %w", err)
	}
	clear(header)
	maps.Copy(header, h)
	return nil
}

func guessType(h http.Header, data []byte) string {
	if h.Get("Content-Encoding") != "" {
		return "application/octet-stream"
	}
	return http.DetectContentType(data)
}

// Middleware holds next's response back and signs it. Mount it outside the
// idempotency middleware, so that replays are signed afresh, and outside any
// compression.
//
// A response that cannot be signed becomes a 503, though the handler has run. A
// stream passes through at once, unsigned: that is an event stream, or a flushed
// response that is not JSON and has no Content-Length.
func (rs *ResponseSigner) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signer, err := rs.cfg.SignerFor(r)
		if err != nil {
			rs.fail(w, r, "the response could not be signed, so the request was not run", err)
			return
		}
		if signer == nil {
			next.ServeHTTP(w, r)
			return
		}
		held := httpx.NewRecorder(w, rs.cfg.MaxBodyBytes, httpx.Hold)
		next.ServeHTTP(held, r)
		held.WriteHeader(http.StatusOK)
		switch {
		case held.Passed:
		case held.Overflow:
			err = fmt.Errorf("it is larger than MaxBodyBytes (%d)", rs.cfg.MaxBodyBytes)
		default:
			err = rs.sign(signer, r, held.Status, held.Sent, held.Body)
		}
		if err != nil {
			rs.fail(w, r, "the request ran, but its response could not be signed; retry with the same Idempotency-Key", err)
			return
		}
		held.Send()
	})
}

func (rs *ResponseSigner) fail(w http.ResponseWriter, r *http.Request, message string, cause error) {
	err := NewError(CodeUnavailable, message, cause)
	if rs.cfg.Logger != nil {
		rs.cfg.Logger.ErrorContext(r.Context(), "ucpsig: response not signed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	rs.cfg.Reject(w, r, err)
}
