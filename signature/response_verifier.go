package signature

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// ResponseVerifierConfig configures a [ResponseVerifier]. The zero value is ready to use.
type ResponseVerifierConfig struct {
	// Business is the profile URL of the business that must have signed each response.
	// [WithBusiness] overrides it for one request.
	Business string

	// Profiles finds businesses' profiles, and so their keys. The default is a
	// [profile.Resolver] with its own defaults. Because you chose these businesses, a
	// Resolver exempts them from its limits on fetching unknown profiles. Its Trust function
	// can still refuse them.
	Profiles profile.Source

	// RequireBinding refuses a response whose signature does not also cover the request that
	// it answers. See ResponseSignerConfig.BindRequest.
	RequireBinding bool

	// AllowUnsigned lets the transport return unsigned responses, such as streams, with no
	// identity. A signature that fails is still refused.
	AllowUnsigned bool

	MaxAge time.Duration // as in VerifierConfig
	Limits Limits
	Now    func() time.Time // default time.Now
}

// A ResponseVerifier checks that responses come from the business that was
// called. It is safe for concurrent use.
type ResponseVerifier struct {
	cfg     ResponseVerifierConfig
	checker checker
}

// NewResponseVerifier returns a ResponseVerifier. One serves any number of businesses.
func NewResponseVerifier(cfg ResponseVerifierConfig) (*ResponseVerifier, error) {
	if cfg.Business != "" {
		if _, err := profile.NormalizeURL(cfg.Business); err != nil {
			return nil, fmt.Errorf("ResponseVerifierConfig.Business: %w", err)
		}
	}
	checker, err := newChecker(cfg.Profiles, cfg.Now, cfg.MaxAge, cfg.Limits, nil)
	if err != nil {
		return nil, err
	}
	if resolver, ok := checker.profiles.(*profile.Resolver); ok {
		checker.profiles = resolver.Approved() // no stranger chose these URLs
	}
	return &ResponseVerifier{cfg, checker}, nil
}

type businessKey struct{}

// WithBusiness names the profile that must sign the responses to requests made with the
// returned context. The signer is never taken from the response itself, because then
// anyone with a profile could answer.
func WithBusiness(ctx context.Context, profileURL string) context.Context {
	return context.WithValue(ctx, businessKey{}, profileURL)
}

type requiredKey struct{}

// WithSignatureRequired refuses unsigned responses to requests made with the returned
// context, even where they are otherwise allowed.
func WithSignatureRequired(ctx context.Context) context.Context {
	return context.WithValue(ctx, requiredKey{}, true)
}

// A ResponseError reports a response that arrived but failed verification. The
// request may have run: retry it with the same Idempotency-Key, never a new one.
type ResponseError struct {
	// Status, Header and Body are what the response said. They are not verified.
	Status int
	Header http.Header
	Body   []byte // the first 4 KiB of a JSON error, such as a refusal of our own signature

	Err *Error
}

// Error says that the request may have run, and why the response was refused.
func (e *ResponseError) Error() string {
	return fmt.Sprintf("the request may have run, but its response (status %d) failed verification: %v", e.Status, e.Err)
}

// Unwrap returns Err.
func (e *ResponseError) Unwrap() error { return e.Err }

func discard(resp *http.Response, failure *Error) *ResponseError {
	defer httpx.Close(resp.Body)
	e := &ResponseError{Status: resp.StatusCode, Header: resp.Header, Err: failure}
	if resp.StatusCode >= http.StatusBadRequest && httpx.IsJSON(resp.Header) && resp.Body != nil {
		e.Body, _ = io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // whatever arrives may help
	}
	return e
}

// VerifyResponse checks that resp was signed by the business whose profile URL is given,
// and returns an [*Error] if not. It refuses an unsigned response even with
// AllowUnsigned. The body can still be read afterwards.
//
// The body must be as it came over the wire, so set Accept-Encoding on the request
// yourself. Otherwise net/http decompresses gzip before it can be checked.
func (rv *ResponseVerifier) VerifyResponse(ctx context.Context, resp *http.Response, business string) (Identity, error) {
	id, t := rv.verify(ctx, resp, business)
	if t.Err != nil {
		return Identity{}, t.Err
	}
	return id, nil
}

func (rv *ResponseVerifier) verify(ctx context.Context, resp *http.Response, business string) (id Identity, _ Trace) {
	x := exam{body: &resp.Body}
	x.Message = rfc9421.FromResponse(resp)
	id, x.Err = rv.examine(ctx, resp, business, &x)
	return id, x.Trace
}

func (rv *ResponseVerifier) examine(ctx context.Context, resp *http.Response, business string, x *exam) (Identity, *Error) {
	if httpx.BodyAllowed(resp.StatusCode) && (resp.Request == nil || resp.Request.Method != http.MethodHead) {
		x.declared = resp.ContentLength
	}
	signatures, failure := rv.checker.signatures(x)
	if failure != nil {
		return Identity{}, failure
	}
	var err error
	if x.Profile, err = profile.NormalizeURL(business); err != nil {
		return Identity{}, ProfileError(err)
	}
	var boundTo *rfc9421.Message
	switch {
	case resp.Uncompressed:
		return Identity{}, refuse(CodeDigestMismatch, "net/http unpacked the response before its digest was checked; set Accept-Encoding on the request")
	case httpx.IsEventStream(resp.Header):
		return Identity{}, refuse(CodeSignatureInvalid, "the response is an event stream, which cannot be verified before it is used")
	case !rv.cfg.RequireBinding:
	case resp.Request == nil:
		return Identity{}, refuse(CodeSignatureInvalid, "the response has no Request to check its binding against")
	default:
		boundTo = x.Message.Request
	}
	return rv.checker.verify(ctx, x, signatures, responseComponents(boundTo))
}

// Transport returns a RoundTripper that sends through base and verifies each response.
// [IdentityFrom] finds the signer in resp.Request.Context(). A nil base means
// http.DefaultTransport.
//
// The business's profile is looked up first, and if that fails the request is not sent.
// A response that fails verification gives a [*ResponseError]. A gzip body verifies
// whether it was compressed before it was signed or, as by a proxy, afterwards. It is
// returned decompressed, unless it was signed compressed and the request set Range or
// asked for an encoding itself.
func (rv *ResponseVerifier) Transport(base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(base, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		business, err := rv.expect(r.Context())
		if err != nil {
			httpx.Close(r.Body)
			return nil, httpx.NotSent{Err: fmt.Errorf("the request was not sent: %w", err)}
		}
		// Asking for gzip ourselves stops net/http from unpacking what the digest covers.
		accepted := r.Header.Get("Accept-Encoding")
		unpack := (accepted == "" || accepted == "identity") && r.Header.Get("Range") == "" && r.Method != http.MethodHead
		if unpack && accepted == "" {
			r.Header.Set("Accept-Encoding", "gzip")
		}
		resp, err := base.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		if resp.Request == nil || len(r.Header[headerSignature]) > 0 { // else a Signer below has completed it
			resp.Request = r
		}
		id, t := rv.verify(r.Context(), resp, business)
		switch {
		case !strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip"):
		case t.Step == StepDigest && t.Err.Code == CodeDigestMismatch:
			rv.unpack(resp)
			if id, _ = rv.verify(r.Context(), resp, business); id.Profile != "" {
				t.Err = nil
			}
			resp.Uncompressed = true
		case unpack:
			rv.unpack(resp)
			resp.Uncompressed = true
		}
		if t.Err != nil && (!rv.cfg.AllowUnsigned || !errors.Is(t.Err, httpx.ErrUnsigned) || r.Context().Value(requiredKey{}) != nil) {
			return nil, discard(resp, t.Err)
		}
		resp.Request = resp.Request.WithContext(WithIdentity(r.Context(), id))
		return resp, nil
	})
}

func (rv *ResponseVerifier) expect(ctx context.Context) (string, error) {
	named, _ := ctx.Value(businessKey{}).(string)
	if named = cmp.Or(named, rv.cfg.Business); named == "" {
		return "", errors.New("name the business that must sign the response, with signature.WithBusiness or ResponseVerifierConfig.Business")
	}
	business, err := profile.NormalizeURL(named)
	if err != nil {
		return "", ProfileError(err)
	}
	if _, failure := rv.checker.resolve(ctx, business, ""); failure != nil {
		return "", failure
	}
	return business, nil
}

func (rv *ResponseVerifier) unpack(resp *http.Response) {
	resp.Body = &gunzip{ReadCloser: resp.Body}
	if !httpx.IsEventStream(resp.Header) {
		resp.Body = http.MaxBytesReader(nil, resp.Body, rv.checker.limits.MaxBodyBytes)
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
}

// gunzip starts on the first Read, as a stream may have sent nothing yet.
type gunzip struct {
	io.ReadCloser
	reader *gzip.Reader
	err    error
}

func (g *gunzip) Read(p []byte) (int, error) {
	if g.reader == nil && g.err == nil {
		g.reader, g.err = gzip.NewReader(g.ReadCloser)
	}
	if g.err != nil {
		return 0, g.err
	}
	return g.reader.Read(p)
}
