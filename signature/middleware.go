package signature

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// Credentials are what a request's token, API key or client certificate stands
// for. The zero value means that the request has none.
type Credentials struct {
	// Profile is the profile URL of the platform that the credential was issued to.
	// It authenticates an unsigned request, and a signed one must agree with it.
	// Leave it empty if the credential is tied to no platform.
	Profile string

	// Subject is whom the platform acts for, such as a buyer's account ID. It must
	// stay the same when a token is refreshed.
	Subject string
}

// An Outcome is the verifier's decision on one request, as VerifierConfig.Observe
// receives it.
type Outcome struct {
	Identity Identity // has no Profile unless the sender was authenticated
	Err      *Error   // why the sender was not authenticated, even if the request was let through
	Allowed  bool     // whether the request was let through

	// ClaimedProfile and ClaimedKeyID are the profile URL, without its query, and the key ID
	// that the request named, if they could be read. Unless Identity confirms them they are
	// unverified, and anyone may have sent them.
	ClaimedProfile, ClaimedKeyID string
}

// Middleware runs next only for authenticated requests, unless AllowAnonymous or
// InsecureReportOnly is set. The handler gets the sender from [IdentityFrom]. Mount it
// outside anything that reads or decompresses the body, because a signature covers the
// bytes as they were sent.
func (v *Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, x := v.verify(r)
		if x.account == nil {
			x.account = v.checker.budget.Open("") // for what a hook reads of an unsigned body
		}
		defer x.account.Close()
		outcome := v.admit(w, r, id, x)
		if v.cfg.InsecureReportOnly && (outcome.Err == nil || !errors.Is(outcome.Err, httpx.ErrOverBudget)) { // that drops the body
			outcome.Allowed = true
		}
		v.observe(r, outcome, x)
		if !outcome.Allowed {
			v.cfg.Reject(w, r, outcome.Err)
			return
		}
		next.ServeHTTP(w, r.WithContext(WithIdentity(r.Context(), outcome.Identity)))
	})
}

func (v *Verifier) admit(w http.ResponseWriter, r *http.Request, id Identity, x *exam) Outcome {
	signed, limit := x.Err == nil, v.checker.limits.MaxBodyBytes
	if !signed && !errors.Is(x.Err, httpx.ErrUnsigned) {
		return Outcome{Err: x.Err}
	}
	takeBack := x.account.Lend(r, limit)
	credentials, err := v.credentials(r, signed)
	if readErr := takeBack(); readErr != nil {
		err = bodyError(readErr, limit)
	}
	if err == nil && credentials.Profile != "" {
		id, err = v.vouch(r, id, credentials.Profile)
	}
	if err != nil {
		return Outcome{Err: err}
	}
	id.Subject = credentials.Subject
	outcome := Outcome{Identity: id, Allowed: true}
	if id.Profile == "" {
		outcome.Err = x.Err
		outcome.Allowed = v.cfg.AllowAnonymous
	}
	// No digest made us read this body, but the limit holds all the same.
	if !signed && outcome.Allowed && !v.cfg.InsecureReportOnly && r.Body != nil && r.Body != http.NoBody {
		if r.ContentLength > limit {
			return Outcome{Err: bodyError(httpx.ErrTooLarge, limit)}
		}
		r.Body = http.MaxBytesReader(w, r.Body, limit)
	}
	return outcome
}

// credentials asks whichever of the two hooks is set.
func (v *Verifier) credentials(r *http.Request, signed bool) (c Credentials, _ *Error) {
	var err error
	if v.cfg.Credentials != nil {
		c, err = v.cfg.Credentials(r)
	} else if v.cfg.Authenticate != nil && !signed {
		c.Profile, err = v.cfg.Authenticate(r)
	}
	switch own, _ := errors.AsType[*Error](err); {
	case err == nil:
		return c, nil
	case own != nil:
		return c, own
	case signed:
		return c, NewError(CodeUnauthorized, "the signature is valid, but the request's other credentials were not accepted", err)
	}
	return c, NewError(CodeSignatureMissing, "the request is not signed, and its other credentials were not accepted", err)
}

// vouch checks that credentials for the profile entitled may speak for the request.
// signer is the zero Identity if the request is unsigned.
func (v *Verifier) vouch(r *http.Request, signer Identity, entitled string) (Identity, *Error) {
	entitled, urlErr := profile.NormalizeURL(entitled)
	claimed, err := v.claimedProfile(r)
	if v.policy.AllowAbsentAgent && len(r.Header[headerAgent]) == 0 {
		claimed, err = entitled, nil
	}
	switch {
	case err != nil:
		return Identity{}, v.withContinueURL(err)
	case urlErr != nil || entitled != claimed:
		return Identity{}, NewError(CodeProfileNotTrusted, "these credentials are not entitled to the profile in UCP-Agent", urlErr)
	case signer.Profile != "":
		return signer, nil
	}
	message := rfc9421.FromRequest(r)
	origin, err := v.locator.locate(r, &message)
	if err != nil {
		return Identity{}, err
	}
	doc, err := v.checker.resolve(r.Context(), claimed, "")
	if err != nil {
		return Identity{}, v.withContinueURL(err)
	}
	return Identity{Profile: claimed, Origin: origin, Verified: v.checker.now(), Document: doc}, nil
}

func (v *Verifier) observe(r *http.Request, outcome Outcome, x *exam) {
	if v.cfg.Observe != nil {
		claimed := x.Profile
		if claimed == "" {
			claimed, _ = v.claimedProfile(r)
		}
		if outcome.ClaimedProfile = httpx.WithoutQuery(claimed); x.Signature != nil {
			outcome.ClaimedKeyID = fmt.Sprintf("%.200s", x.Signature.Input.Params().KeyID)
		}
		defer httpx.Preserve(r)()
		v.cfg.Observe(r, outcome)
	}
	if v.cfg.Logger == nil {
		return
	}
	level := slog.LevelDebug
	if outcome.Err != nil && (!outcome.Allowed || v.cfg.InsecureReportOnly) {
		level = slog.LevelWarn
	}
	if v.cfg.Logger.Enabled(r.Context(), level) {
		message := rfc9421.FromRequest(r)
		path, _ := message.PathAndQuery()
		v.cfg.Logger.Log(r.Context(), level, "ucpsig: request checked", "method", r.Method, "path", path,
			"allowed", outcome.Allowed, "profile", httpx.WithoutQuery(outcome.Identity.Profile), "error", outcome.Err)
	}
}
