// Package refusal words, logs and sends the refusals of the packages above signature.
package refusal

import (
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// The codes that this module adds for keys and turns.
const (
	KeyMissing       signature.Code = "idempotency_key_missing"
	KeyInvalid       signature.Code = "idempotency_key_invalid"
	KeyConflict      signature.Code = "idempotency_conflict"
	InProgress       signature.Code = "request_in_progress"
	ResponseNotKept  signature.Code = "response_not_kept"
	AlreadyCompleted signature.Code = "already_completed"
	AlreadyCanceled  signature.Code = "already_canceled"
)

// NotFound is UCP's code for a resource that is unknown.
const NotFound signature.Code = "not_found"

// Body returns the refusal for an error from reading a body.
func Body(err error, limit int64) *signature.Error {
	code, message := httpx.Explain(err, limit)
	return signature.NewError(signature.Code(code), message, err)
}

// Malformed refuses a request that could be read otherwise by the handler than by us.
func Malformed(err error) *signature.Error {
	return signature.NewError(signature.CodeInvalidRequest,
		"the request is malformed, or could be read in two ways: "+err.Error(), nil)
}

// NotKept answers a request that has run, or may have. It is no 4xx, which would invite
// another try under a new key.
func NotKept(why string, detail error) *signature.Error {
	return signature.NewError(ResponseNotKept, why+"; read the resource to learn the result", detail)
}

// Rejecter returns reject, or the default if that is nil, with logging if there is a logger.
func Rejecter(reject signature.RejectFunc, logger *slog.Logger) signature.RejectFunc {
	return func(w http.ResponseWriter, r *http.Request, err *signature.Error) {
		id, isVerified := signature.IdentityFrom(r.Context())
		if !isVerified {
			id.Profile, _ = profile.ParseAgent(r.Header) // it stays empty if it cannot be read
		}
		httpx.LogRefusal(logger, "ucpsig: request refused", r, id.Profile, isVerified, err)
		done := httpx.HangUpOnUnreadBody(w, r, err)
		defer done()
		if reject == nil {
			err.ServeHTTP(w, r)
			return
		}
		reject(w, r, err)
	}
}
