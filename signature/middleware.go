package signature

import (
	"errors"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/owner"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// Credentials are what a request's token, API key or client certificate stands
// for. The zero value means that the request has none.
type Credentials struct {
	// Profile is the profile URL of the platform that the credential was issued to.
	// It authenticates an unsigned request, and a signed one must be from that platform,
	// under any of its releases.
	// Leave it empty if the credential is tied to no platform.
	Profile string

	// Subject is whom the platform acts for, such as a buyer's account ID. It must
	// stay the same when a token is refreshed.
	Subject string
}

// An Outcome is the verifier's decision on one request.
type Outcome struct {
	Identity    Identity    // has no Profile unless the sender was authenticated
	Credentials Credentials // as they were accepted, with the Profile normalized
	Err         *Error      // why the sender was not authenticated, even if the request is let through
	Allowed     bool        // whether the request is let through

	// ClaimedProfile and ClaimedKeyID are the profile URL, without its query, and the key ID
	// that the request named, if they could be read. Unless Identity confirms them they are
	// unverified, and anyone may have sent them.
	ClaimedProfile, ClaimedKeyID string
}

// Middleware runs next only for the requests that [Verifier.Check] allows. The handler gets
// the sender from [IdentityFrom]. Mount it outside anything that reads or decompresses the
// body, because a signature covers the bytes as they were sent.
func (v *Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		outcome, account := v.check(r)
		defer account.Close()
		if !outcome.Allowed {
			v.cfg.Reject.send(w, r, outcome.Err)
			return
		}
		r = r.WithContext(WithIdentity(r.Context(), outcome.Identity))
		isBodyUnread := outcome.Identity.KeyID == "" && r.Body != nil && r.Body != http.NoBody
		if isBodyUnread && !v.cfg.InsecureReportOnly {
			r.Body = http.MaxBytesReader(w, r.Body, v.cfg.Limits.MaxBodyBytes)
		}
		next.ServeHTTP(w, r)
	})
}

// Check makes the middleware's decision, for a router whose middleware has another form. It
// allows an authenticated request, and others only under AllowAnonymous or InsecureReportOnly.
// It leaves the body as [Verifier.VerifyRequest] does, and does not read an unsigned one.
func (v *Verifier) Check(r *http.Request) Outcome {
	outcome, account := v.check(r)
	account.Close()
	return outcome
}

// check returns the account that holds the request's body, which the caller must close.
func (v *Verifier) check(r *http.Request) (Outcome, *httpx.Account) {
	x := v.verify(r)
	if x.account == nil {
		x.account = httpx.OpenAccount(v.cfg.Budget, "") // for what a hook reads of an unsigned body
	}
	outcome := v.admit(r, x)
	// A body that did not fit the budget is lost, so its request cannot be let through.
	isBodyLost := outcome.Err != nil && errors.Is(outcome.Err, httpx.ErrOverBudget)
	if v.cfg.InsecureReportOnly && !isBodyLost {
		outcome.Allowed = true
	}
	v.report(r, &outcome, x)
	return outcome, x.account
}

// admit decides on a request whose signature has been checked, by its other credentials and
// by AllowAnonymous. Nothing makes up for a signature that failed.
func (v *Verifier) admit(r *http.Request, x *verification) Outcome {
	id := x.Identity
	isSigned := x.Err == nil
	if !isSigned && !errors.Is(x.Err, httpx.ErrUnsigned) {
		return Outcome{Err: x.Err}
	}

	credentials, err := v.credentials(r, x.account)
	if err != nil {
		return Outcome{Err: err}
	}
	if credentials.Profile != "" {
		credentials.Profile, err = v.checkEntitlement(r, credentials.Profile, x.Key)
	}
	if err == nil && credentials.Profile != "" && !isSigned {
		id, err = v.unsignedIdentity(r, credentials.Profile)
	}
	if err != nil {
		return Outcome{Err: v.withContinueURL(err)}
	}
	id.Subject = credentials.Subject

	outcome := Outcome{Identity: id, Credentials: credentials, Allowed: true}
	if id.Profile == "" {
		outcome.Err = x.Err
		outcome.Allowed = v.cfg.AllowAnonymous
	}
	limit := v.cfg.Limits.MaxBodyBytes
	if outcome.Allowed && r.ContentLength > limit && !v.cfg.InsecureReportOnly {
		return Outcome{Err: bodyError(httpx.ErrTooLarge, limit)}
	}
	return outcome
}

// credentials asks the user's hook. What that reads of the body is charged to account.
func (v *Verifier) credentials(r *http.Request, account *httpx.Account) (Credentials, *Error) {
	if v.cfg.Credentials == nil {
		return Credentials{}, nil
	}
	limit := v.cfg.Limits.MaxBodyBytes
	takeBack := account.Lend(r, limit)
	credentials, err := v.cfg.Credentials(r)
	if readErr := takeBack(); readErr != nil {
		return Credentials{}, bodyError(readErr, limit)
	}
	if err == nil {
		return credentials, nil
	}
	if own, _ := errors.AsType[*Error](err); own != nil {
		return Credentials{}, own
	}
	refusal := NewError(CodeUnauthorized, "the request's token or other credentials were not accepted", err)
	if scheme, _, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		refusal.Challenge = `Bearer error="invalid_token"`
	}
	return Credentials{}, refusal
}

// checkEntitlement checks that the request names the platform that its credentials were issued
// to, under any of its releases. It returns that URL, normalized. key has signed the request, or is zero.
func (v *Verifier) checkEntitlement(r *http.Request, issuedTo string, key jwk.PublicKey) (string, *Error) {
	const notEntitled = "these credentials are not entitled to the profile in UCP-Agent"
	issuedTo, err := profile.NormalizeURL(issuedTo)
	if err != nil {
		return "", NewError(CodeProfileNotTrusted, notEntitled, err)
	}
	if v.policy.AllowAbsentAgent && len(r.Header[headerAgent]) == 0 {
		return issuedTo, nil
	}
	claimed, refusal := v.claimedProfile(r)
	if refusal != nil {
		return "", refusal
	}
	isEntitled, err := owner.Claimant{URL: claimed, Key: key}.Is(r.Context(), issuedTo, v.cfg.Profiles)
	if err != nil {
		return "", ProfileError(err)
	}
	if !isEntitled {
		return "", NewError(CodeProfileNotTrusted, notEntitled, nil)
	}
	return issuedTo, nil
}

// unsignedIdentity returns the identity of a request that its credentials alone authenticate.
// That is the profile which they were issued to, since any profile can list another's URL.
func (v *Verifier) unsignedIdentity(r *http.Request, issuedTo string) (Identity, *Error) {
	message := rfc9421.FromRequest(r)
	origin, err := v.locate(r, &message)
	if err != nil {
		return Identity{}, err
	}
	document, err := v.resolve(r.Context(), issuedTo, "")
	if err != nil {
		return Identity{}, err
	}
	return Identity{Profile: issuedTo, Origin: origin, Verified: v.cfg.Now(), Document: document}, nil
}

// report adds what the request claimed to an outcome, and tells the Observe hook and the Logger.
func (v *Verifier) report(r *http.Request, outcome *Outcome, x *verification) {
	claimed := x.Profile
	if claimed == "" && len(r.Header[headerAgent]) > 0 {
		claimed, _ = v.claimedProfile(r) // it stays empty if it cannot be read
	}
	outcome.ClaimedProfile = httpx.WithoutQuery(claimed)
	if x.Signature != nil {
		keyID := x.Signature.Input.Params().KeyID // which is ASCII
		outcome.ClaimedKeyID = keyID[:min(len(keyID), 200)]
	}
	if v.cfg.Observe != nil {
		restoreBody := httpx.Preserve(r)
		defer restoreBody()
		v.cfg.Observe(r, *outcome)
	}
	switch {
	case !outcome.Allowed:
		httpx.LogRefusal(v.cfg.Logger, "ucpsig: request refused", r, claimed, false, outcome.Err)
	case outcome.Err != nil && v.cfg.InsecureReportOnly:
		httpx.LogRefusal(v.cfg.Logger, "ucpsig: request would be refused", r, claimed, false, outcome.Err)
	}
}
