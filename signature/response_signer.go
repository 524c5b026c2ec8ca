package signature

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"strings"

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

	// NoTransform adds "no-transform" to the Cache-Control of signed responses, which
	// asks proxies not to compress what the digest covers.
	NoTransform bool

	Budget       *Budget      // limits all responses that are held back; default: one of its own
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
	cfg.Budget = (*Budget)((*httpx.Budget)(cfg.Budget).OrDefault())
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
	if control := strings.Join(h["Cache-Control"], ", "); rs.cfg.NoTransform && !strings.Contains(control, "no-transform") {
		h.Set("Cache-Control", strings.TrimPrefix(control+", no-transform", ", "))
	}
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
// If signing fails, the answer is a 503, and a retry with the same Idempotency-Key
// gets the stored response. A response over MaxBodyBytes can never be signed, so it
// becomes a 500. Both carry the header "Idempotent-Ran: true", and neither frees the
// key, in any order of mounting.
//
// A stream passes through at once, unsigned: that is an event stream, or a flushed
// response that is not JSON and has no Content-Length.
func (rs *ResponseSigner) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		restore := httpx.Preserve(r)
		signer, err := rs.cfg.SignerFor(r)
		if restore(); err != nil {
			rs.fail(w, r, NewError(CodeUnavailable, "the response could not be signed, so the request was not run", err))
			return
		}
		if signer == nil {
			next.ServeHTTP(w, r)
			return
		}
		id, _ := IdentityFrom(r.Context())
		account := (*httpx.Budget)(rs.cfg.Budget).Open(id.Profile)
		defer account.Close()
		if !account.Fits(0) {
			rs.fail(w, r, bodyError(httpx.ErrOverBudget, 0))
			return
		}
		held := httpx.NewRecorder(w, rs.cfg.MaxBodyBytes, httpx.Hold, account)
		next.ServeHTTP(held, r)
		if failure := rs.signHeld(signer, r, held); failure != nil {
			w.Header().Set(httpx.HeaderRan, "true")
			rs.fail(w, r, failure)
			return
		}
		held.Send()
	})
}

func (rs *ResponseSigner) signHeld(signer *Signer, r *http.Request, held *httpx.Recorder) *Error {
	if stopped := held.Stopped(r.Context()); stopped != nil {
		return NewError(codeResponseNotKept, "this request was stopped midway, and may have had its effect; read the resource to learn the result", stopped)
	}
	if held.WriteHeader(http.StatusOK); held.Passed {
		return nil
	}
	if held.Overflow {
		return NewError(codeResponseNotKept, "this request has run, but its response is too large to sign; read the resource to learn the result",
			fmt.Errorf("it is larger than MaxBodyBytes (%d)", rs.cfg.MaxBodyBytes))
	}
	if err := rs.sign(signer, r, held.Status, held.Sent, held.Body); err != nil {
		return NewError(CodeUnavailable, "the request ran, but its response could not be signed; retry with the same Idempotency-Key, "+
			"and if the response was not kept, read the resource to learn the result", err)
	}
	return nil
}

func (rs *ResponseSigner) fail(w http.ResponseWriter, r *http.Request, err *Error) {
	if rs.cfg.Logger != nil {
		rs.cfg.Logger.ErrorContext(r.Context(), "ucpsig: response not signed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	rs.cfg.Reject(w, r, err)
}
