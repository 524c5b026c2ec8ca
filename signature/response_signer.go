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

// ResponseSignerConfig configures a [ResponseSigner]. Signer is required.
type ResponseSignerConfig struct {
	// Signer signs every response.
	Signer *Signer

	// BindRequest makes the signature also cover the request's method, host, path, query and
	// Idempotency-Key. Without it, a signed response can be presented as the answer to any
	// request. It needs Verifier.
	BindRequest bool

	// Verifier tells BindRequest the origin and path that the caller used.
	Verifier *Verifier

	// NoTransform adds "no-transform" to the Cache-Control of signed responses. That asks
	// proxies not to compress the body, which would then not match its signed digest.
	NoTransform bool

	// Budget limits the memory that all held-back responses take up together. By default the
	// ResponseSigner has 256 MiB of its own.
	Budget *Budget

	// MaxBodyBytes is the size of the largest response that can be signed. The default
	// is 4 MiB.
	MaxBodyBytes int64

	// Reject writes the answer when a response cannot be signed. The default is UCP's REST
	// error body.
	Reject RejectFunc

	// Logger is told of responses that could not be signed. By default nothing is logged.
	Logger *slog.Logger
}

// A ResponseSigner signs a business's responses. It is cheap to make, so a host of many shops
// has one for each, on one Budget. It is safe for concurrent use.
type ResponseSigner struct{ cfg ResponseSignerConfig }

// NewResponseSigner returns a ResponseSigner, or an error that says what to mend in cfg.
func NewResponseSigner(cfg ResponseSignerConfig) (*ResponseSigner, error) {
	if cfg.Signer == nil {
		return nil, errors.New("ResponseSignerConfig.Signer is required")
	}
	if cfg.BindRequest && cfg.Verifier == nil {
		return nil, errors.New("ResponseSignerConfig.BindRequest needs Verifier, which knows your public origin")
	}
	if err := config.Default("ResponseSignerConfig.MaxBodyBytes", &cfg.MaxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	cfg.Budget = httpx.BudgetOrDefault(cfg.Budget)
	return &ResponseSigner{cfg: cfg}, nil
}

// SignResponse adds a signature to header, for a response to r that is about to
// be sent with exactly this status and body. The body is as it goes on the wire,
// after any compression. On an error header is unchanged.
func (rs *ResponseSigner) SignResponse(r *http.Request, status int, header http.Header, body []byte) error {
	isValidStatus := 100 <= status && status <= 999
	if !isValidStatus || header == nil {
		return errors.New("signing the response: it needs a valid status and a header")
	}
	h := header.Clone()
	canonicalize(h, nil)
	if rs.cfg.NoTransform {
		addNoTransform(h)
	}
	message := rfc9421.Message{Status: status, Header: h}
	components := []rfc9421.Component{componentStatus}
	if rs.cfg.BindRequest {
		request := rfc9421.FromRequest(r)
		if _, err := rs.cfg.Verifier.locate(r, &request); err != nil {
			return fmt.Errorf("signing the response: %w", err)
		}
		message.Request = &request
		components = appendBinding(components, &request)
	}
	sendsBody := len(body) > 0 && r.Method != http.MethodHead && httpx.BodyAllowed(status)
	if sendsBody {
		components = append(components, bodyComponents...)
		h[headerDigest] = []string{digest.Make(body)}
		if h.Get(headerType) == "" { // net/http would guess it only after we had signed
			h.Set(headerType, guessType(h, body))
		}
	}
	signer := rs.cfg.Signer
	if err := signer.sign(r.Context(), &message, components, rfc9421.Params{Created: signer.cfg.Now()}); err != nil {
		return fmt.Errorf("signing the response: %w", err)
	}
	clear(header)
	maps.Copy(header, h)
	return nil
}

func addNoTransform(h http.Header) {
	control := strings.Join(h["Cache-Control"], ", ")
	if !strings.Contains(control, "no-transform") {
		h.Set("Cache-Control", strings.TrimPrefix(control+", no-transform", ", "))
	}
}

func guessType(h http.Header, data []byte) string {
	if h.Get("Content-Encoding") != "" {
		return "application/octet-stream"
	}
	return http.DetectContentType(data)
}

// Middleware holds next's response in memory, signs it and sends it. Mount it outside
// the idempotency middleware, so that a replayed response gets a fresh signature, and
// outside any compression.
//
// If signing fails, the answer is 503 without Retry-After, and a retry with the same key
// gets the stored response. The answer is 500 if the response is larger than MaxBodyBytes, or
// if next returns without writing after its context has ended. These answers carry the
// header "Idempotent-Ran: true", so in any order of mounting the idempotency middleware
// does not run the request again.
//
// A stream is passed on at once and is not signed. A response is a stream if its type is
// text/event-stream, or if it is flushed, is not JSON and has no Content-Length.
func (rs *ResponseSigner) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := IdentityFrom(r.Context())
		account := httpx.OpenAccount(rs.cfg.Budget, id.Profile)
		defer account.Close()
		if !account.Fits(0) { // the sender has used up its share
			rs.fail(w, r, bodyError(httpx.ErrOverBudget, 0))
			return
		}
		held := httpx.NewRecorder(w, rs.cfg.MaxBodyBytes, httpx.Hold, account)
		next.ServeHTTP(held, r)
		failure := rs.signHeld(r, held)
		if failure != nil {
			w.Header().Set(httpx.HeaderRan, "true")
			rs.fail(w, r, failure)
			return
		}
		held.Send()
	})
}

// signHeld signs the response of a handler that has returned, unless it was a stream.
func (rs *ResponseSigner) signHeld(r *http.Request, held *httpx.Recorder) *Error {
	const readResource = "read the resource to learn the result"
	if err := held.Stopped(r.Context()); err != nil {
		const message = "this request was stopped midway, and may have had its effect; " + readResource
		return NewError(codeResponseNotKept, message, err)
	}
	held.WriteHeader(http.StatusOK) // in case the handler wrote nothing
	if held.Passed {
		return nil
	}
	if held.Overflow {
		const message = "this request has run, but its response is too large to sign; " + readResource
		detail := fmt.Errorf("it is larger than MaxBodyBytes (%d)", rs.cfg.MaxBodyBytes)
		return NewError(codeResponseNotKept, message, detail)
	}
	if err := rs.SignResponse(r, held.Status, held.Sent, held.Body); err != nil {
		const message = "the request ran, but its response could not be signed; retry with the same Idempotency-Key, " +
			"and if the response was not kept, " + readResource
		return &Error{Code: CodeUnavailable, Status: http.StatusServiceUnavailable, Message: message, Err: err}
	}
	return nil
}

func (rs *ResponseSigner) fail(w http.ResponseWriter, r *http.Request, err *Error) {
	id, isVerified := IdentityFrom(r.Context())
	httpx.LogRefusal(rs.cfg.Logger, "ucpsig: response not signed", r, id.Profile, isVerified, err)
	rs.cfg.Reject.send(w, r, err)
}
