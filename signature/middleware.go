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
		// A body that did not fit the budget is lost, so its request cannot be let through.
		isBodyLost := outcome.Err != nil && errors.Is(outcome.Err, httpx.ErrOverBudget)
		if v.cfg.InsecureReportOnly && !isBodyLost {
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

// admit decides on a request whose signature has been checked, by its other credentials and
// by AllowAnonymous. Nothing makes up for a signature that failed.
func (v *Verifier) admit(w http.ResponseWriter, r *http.Request, id Identity, x *verification) Outcome {
	isSigned := x.Err == nil
	if !isSigned && !errors.Is(x.Err, httpx.ErrUnsigned) {
		return Outcome{Err: x.Err}
	}

	limit := v.checker.limits.MaxBodyBytes
	takeBack := x.account.Lend(r, limit)
	credentials, err := v.credentials(r, isSigned)
	if readErr := takeBack(); readErr != nil {
		return Outcome{Err: bodyError(readErr, limit)}
	}
	if err != nil {
		return Outcome{Err: err}
	}
	if credentials.Profile != "" {
		id, err = v.checkEntitlement(r, id, credentials.Profile)
		if err != nil {
			return Outcome{Err: err}
		}
	}
	id.Subject = credentials.Subject

	outcome := Outcome{Identity: id, Allowed: true}
	if id.Profile == "" {
		outcome.Err = x.Err
		outcome.Allowed = v.cfg.AllowAnonymous
	}
	// An unsigned body has not been read, but the limit holds for it all the same.
	needsLimit := outcome.Allowed && !isSigned && !v.cfg.InsecureReportOnly
	if needsLimit {
		if err := limitBody(w, r, limit); err != nil {
			return Outcome{Err: err}
		}
	}
	return outcome
}

// limitBody refuses a body that is declared to be past limit, and stops any other there.
func limitBody(w http.ResponseWriter, r *http.Request, limit int64) *Error {
	if r.Body == nil || r.Body == http.NoBody {
		return nil
	}
	if r.ContentLength > limit {
		return bodyError(httpx.ErrTooLarge, limit)
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	return nil
}

// credentials asks whichever of the two hooks is set.
func (v *Verifier) credentials(r *http.Request, isSigned bool) (Credentials, *Error) {
	var c Credentials
	var err error
	switch {
	case v.cfg.Credentials != nil:
		c, err = v.cfg.Credentials(r)
	case v.cfg.Authenticate != nil && !isSigned:
		c.Profile, err = v.cfg.Authenticate(r)
	}
	if err != nil {
		return Credentials{}, credentialsError(err, isSigned)
	}
	return c, nil
}

// credentialsError returns the refusal for an error from the user's hook.
func credentialsError(err error, isSigned bool) *Error {
	if refusal, _ := errors.AsType[*Error](err); refusal != nil {
		return refusal
	}
	if isSigned {
		const message = "the signature is valid, but the request's other credentials were not accepted"
		return NewError(CodeUnauthorized, message, err)
	}
	return NewError(CodeSignatureMissing, "the request is not signed, and its other credentials were not accepted", err)
}

// checkEntitlement checks that the request names the profile that its credentials were issued
// to, and returns its identity. signer is the zero Identity if the request is unsigned.
func (v *Verifier) checkEntitlement(r *http.Request, signer Identity, issuedTo string) (Identity, *Error) {
	issuedTo, urlErr := profile.NormalizeURL(issuedTo)
	claimed := issuedTo
	omitsAgent := v.policy.AllowAbsentAgent && len(r.Header[headerAgent]) == 0
	if !omitsAgent {
		var err *Error
		claimed, err = v.claimedProfile(r)
		if err != nil {
			return Identity{}, v.withContinueURL(err)
		}
	}
	if urlErr != nil || claimed != issuedTo {
		const message = "these credentials are not entitled to the profile in UCP-Agent"
		return Identity{}, NewError(CodeProfileNotTrusted, message, urlErr)
	}
	if signer.Profile != "" {
		return signer, nil
	}
	return v.unsignedIdentity(r, claimed)
}

// unsignedIdentity returns the identity of a request that its credentials alone authenticate.
func (v *Verifier) unsignedIdentity(r *http.Request, profileURL string) (Identity, *Error) {
	message := rfc9421.FromRequest(r)
	origin, err := v.locator.locate(r, &message)
	if err != nil {
		return Identity{}, err
	}
	document, err := v.checker.resolve(r.Context(), profileURL, "")
	if err != nil {
		return Identity{}, v.withContinueURL(err)
	}
	return Identity{Profile: profileURL, Origin: origin, Verified: v.checker.now(), Document: document}, nil
}

// observe tells the Observe hook and the Logger of an outcome.
func (v *Verifier) observe(r *http.Request, outcome Outcome, x *verification) {
	if v.cfg.Observe != nil {
		claimed := x.Profile
		if claimed == "" {
			claimed, _ = v.claimedProfile(r) // it stays empty if it cannot be read
		}
		outcome.ClaimedProfile = httpx.WithoutQuery(claimed)
		if x.Signature != nil {
			outcome.ClaimedKeyID = fmt.Sprintf("%.200s", x.Signature.Input.Params().KeyID)
		}
		restoreBody := httpx.Preserve(r)
		defer restoreBody()
		v.cfg.Observe(r, outcome)
	}
	if v.cfg.Logger != nil {
		v.log(r, outcome)
	}
}

func (v *Verifier) log(r *http.Request, outcome Outcome) {
	level := slog.LevelDebug
	mayBeRefusal := !outcome.Allowed || v.cfg.InsecureReportOnly
	if outcome.Err != nil && mayBeRefusal {
		level = slog.LevelWarn
	}
	if !v.cfg.Logger.Enabled(r.Context(), level) {
		return
	}
	message := rfc9421.FromRequest(r)
	path, _ := message.PathAndQuery()
	v.cfg.Logger.Log(r.Context(), level, "ucpsig: request checked",
		"method", r.Method,
		"path", path,
		"allowed", outcome.Allowed,
		"profile", httpx.WithoutQuery(outcome.Identity.Profile),
		"error", outcome.Err,
	)
}
