package signature

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// Middleware runs next only for authenticated requests, with the [Identity] in
// the context. Mount it before anything that reads or unpacks the body.
func (v *Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		outcome := v.admit(w, r)
		outcome.Allowed = outcome.Allowed || v.cfg.InsecureReportOnly
		v.observe(r, outcome)
		if !outcome.Allowed {
			v.cfg.Reject(w, r, outcome.Err)
			return
		}
		next.ServeHTTP(w, r.WithContext(WithIdentity(r.Context(), outcome.Identity)))
	})
}

func (v *Verifier) admit(w http.ResponseWriter, r *http.Request) Outcome {
	id, t := v.verify(r)
	err := t.Err
	if err == nil || !errors.Is(err, errUnsigned) {
		return Outcome{Identity: id, Err: err, Allowed: err == nil}
	}
	outcome := Outcome{Err: err, Allowed: v.cfg.AllowAnonymous}
	if v.cfg.Authenticate != nil {
		if id, err := v.vouch(r); err != nil || id.Profile != "" {
			outcome = Outcome{Identity: id, Err: err, Allowed: err == nil}
		}
	}
	// No digest made us read this body, but the limit holds all the same.
	if limit := v.checker.limits.MaxBodyBytes; outcome.Allowed && !v.cfg.InsecureReportOnly && r.Body != nil && r.Body != http.NoBody {
		if r.ContentLength > limit {
			return Outcome{Err: bodyError(httpx.ErrTooLarge, limit)}
		}
		r.Body = http.MaxBytesReader(w, r.Body, limit)
	}
	return outcome
}

// vouch asks the Authenticate hook. It returns neither an identity nor an error
// if the request has no credentials.
func (v *Verifier) vouch(r *http.Request) (Identity, *Error) {
	entitled, hookErr := v.cfg.Authenticate(r)
	if own, ok := errors.AsType[*Error](hookErr); ok && own != nil {
		return Identity{}, own
	}
	if hookErr != nil {
		return Identity{}, NewError(CodeSignatureMissing, "the request is not signed, and its other credentials were not accepted", hookErr)
	}
	if entitled == "" {
		return Identity{}, nil
	}
	message := rfc9421.FromRequest(r)
	origin, err := v.locator.locate(r, &message)
	if err != nil {
		return Identity{}, err
	}
	claimed, err := v.claimedProfile(r)
	if err != nil {
		return Identity{}, v.withContinueURL(err)
	}
	if entitled, urlErr := profile.NormalizeURL(entitled); entitled != claimed {
		return Identity{}, NewError(CodeProfileNotTrusted, "these credentials are not entitled to the profile in UCP-Agent", urlErr)
	}
	doc, err := v.checker.resolve(r.Context(), claimed, "")
	if err != nil {
		return Identity{}, v.withContinueURL(err)
	}
	return Identity{Profile: claimed, Origin: origin, Verified: v.checker.now(), Document: doc}, nil
}

func (v *Verifier) observe(r *http.Request, outcome Outcome) {
	if v.cfg.Observe != nil {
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
