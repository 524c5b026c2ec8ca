package signature

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// ResponseVerifierConfig configures a [ResponseVerifier]. Business is required.
type ResponseVerifierConfig struct {
	// Business is the profile URL of the business that must have signed each response. It is
	// never taken from a response, because then anyone with a profile could answer.
	Business string

	// Profiles finds businesses' profiles, and so their keys. The default is a
	// [profile.Resolver] under Network. Because you chose these businesses, a
	// Resolver exempts them from its limits on fetching unknown profiles. Its Trust function
	// can still refuse them.
	Profiles profile.Source

	// AllowUnsigned lets the transport return unsigned responses, such as streams, with no
	// identity. A signature that fails is still refused.
	AllowUnsigned bool

	Network profile.Network  // as in VerifierConfig
	Limits  Limits           // as in VerifierConfig
	Now     func() time.Time // the default is time.Now
}

// A ResponseVerifier checks that responses come from the business that was
// called. One that is bound to a request must fit the request that was sent.
// It is safe for concurrent use.
type ResponseVerifier struct {
	cfg    ResponseVerifierConfig
	checks Verifier // for the steps that responses share with requests; it has no origin or budget
}

// NewResponseVerifier returns a ResponseVerifier.
func NewResponseVerifier(cfg ResponseVerifierConfig) (*ResponseVerifier, error) {
	business, err := profile.NormalizeURL(cfg.Business)
	if err != nil {
		return nil, fmt.Errorf("ResponseVerifierConfig.Business: %w", err)
	}
	cfg.Business = business
	shared := VerifierConfig{Profiles: cfg.Profiles, Network: cfg.Network, Limits: cfg.Limits, Now: cfg.Now}
	if err := shared.setDefaults(); err != nil {
		return nil, err
	}
	if resolver, ok := shared.Profiles.(*profile.Resolver); ok {
		shared.Profiles = resolver.Approved() // no stranger chose these URLs
	}
	return &ResponseVerifier{cfg: cfg, checks: Verifier{cfg: shared}}, nil
}

// Trace checks resp as the transport does, and returns how far it got. It refuses an unsigned
// response even with AllowUnsigned. The body can still be read afterwards.
//
// The body must be as it came over the wire, so set Accept-Encoding on the request
// yourself. Otherwise net/http decompresses gzip before it can be checked.
func (rv *ResponseVerifier) Trace(ctx context.Context, resp *http.Response) Trace {
	x := &verification{body: &resp.Body}
	x.Message = rfc9421.FromResponse(resp)
	answersHead := resp.Request != nil && resp.Request.Method == http.MethodHead
	if httpx.BodyAllowed(resp.StatusCode) && !answersHead {
		x.declaredLength = resp.ContentLength
	}
	x.Err = rv.identify(ctx, resp, x)
	return x.Trace
}

func (rv *ResponseVerifier) identify(ctx context.Context, resp *http.Response, x *verification) *Error {
	signatures, err := rv.checks.findSignatures(x)
	if err != nil {
		return err
	}
	x.Profile = rv.cfg.Business
	if resp.Uncompressed {
		return refuse(CodeDigestMismatch,
			"net/http unpacked the response before its digest was checked; set Accept-Encoding on the request")
	}
	if httpx.IsEventStream(resp.Header) {
		return refuse(CodeSignatureInvalid,
			"the response is an event stream, which cannot be verified before it is used")
	}
	return rv.checks.tryEach(ctx, x, signatures, []rfc9421.Component{componentStatus})
}
