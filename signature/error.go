package signature

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
)

// A Code names the reason for a refusal. It is sent as the "code" member of an error
// body.
type Code string

// The codes that UCP defines, with their usual status.
const (
	CodeSignatureMissing     Code = "signature_missing"     // 401
	CodeSignatureInvalid     Code = "signature_invalid"     // 401
	CodeKeyNotFound          Code = "key_not_found"         // 401
	CodeDigestMismatch       Code = "digest_mismatch"       // 400
	CodeAlgorithmUnsupported Code = "algorithm_unsupported" // 400
	CodeInvalidProfileURL    Code = "invalid_profile_url"   // 400
	CodeProfileUnreachable   Code = "profile_unreachable"   // 424
	CodeProfileMalformed     Code = "profile_malformed"     // 422
	CodeProfileNotTrusted    Code = "profile_not_trusted"   // 403
	CodeVersionUnsupported   Code = "version_unsupported"   // 422
)

// The codes that this library adds, for failures to which UCP gives none.
const (
	CodeInvalidRequest Code = "invalid_request" // 400
	CodeUnauthorized   Code = "unauthorized"    // 401: a token or API key was not accepted
	CodeBodyTooLarge   Code = "body_too_large"  // 413
	CodeUnavailable    Code = "unavailable"     // 503, with Retry-After
)

const codeResponseNotKept Code = "response_not_kept"

// The codes of UCP's identity linking.
const (
	codeIdentityRequired  Code = "identity_required"  // 401
	codeInsufficientScope Code = "insufficient_scope" // 403
)

// status returns the usual HTTP status of c. It also knows the codes that the packages
// above this one declare.
func (c Code) status() int {
	switch c {
	case CodeDigestMismatch, CodeAlgorithmUnsupported, CodeInvalidProfileURL, CodeInvalidRequest,
		"idempotency_key_missing", "idempotency_key_invalid":
		return http.StatusBadRequest
	case CodeProfileUnreachable:
		return http.StatusFailedDependency
	case CodeProfileMalformed, CodeVersionUnsupported:
		return http.StatusUnprocessableEntity
	case CodeProfileNotTrusted, codeInsufficientScope, "order_not_owned":
		return http.StatusForbidden
	case "not_found":
		return http.StatusNotFound
	case "idempotency_conflict", "already_completed", "already_canceled":
		return http.StatusConflict
	case codeResponseNotKept:
		return http.StatusInternalServerError
	case CodeBodyTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeUnavailable, "request_in_progress":
		return http.StatusServiceUnavailable
	default:
		return http.StatusUnauthorized
	}
}

// An Error says why a message was refused. It encodes to JSON as UCP's error body, and
// it is an http.Handler that sends that body. Every field but Err is safe to show to the
// sender.
type Error struct {
	Code        Code   `json:"code"`
	Message     string `json:"content"`                // a sentence that names the cause
	ContinueURL string `json:"continue_url,omitempty"` // where a buyer can go on, if a profile could not be used

	// Challenge is sent as the WWW-Authenticate header. UCP's identity linking needs one
	// with the codes "identity_required" (401) and "insufficient_scope" (403).
	Challenge string `json:"-"`

	Status     int           `json:"-"` // the HTTP status; zero means the usual one of Code
	RetryAfter time.Duration `json:"-"` // sent as the Retry-After header
	Uncovered  []string      `json:"-"` // the required components that a signature left out
	Err        error         `json:"-"` // the operator's detail, such as a dial error
}

// A RejectFunc writes the answer to a refused request. The default one calls
// [Error.ServeHTTP].
type RejectFunc func(w http.ResponseWriter, r *http.Request, err *Error)

func (reject RejectFunc) send(w http.ResponseWriter, r *http.Request, err *Error) {
	done := httpx.HangUpOnUnreadBody(w, r, err)
	defer done()
	if reject == nil {
		err.ServeHTTP(w, r)
		return
	}
	reject(w, r, err)
}

// NewError returns an Error with the usual status of code, for hooks and middleware that
// refuse requests themselves. A code that has no status of its own gets 401. The sender
// sees message, which is cut to 600 characters. detail is only for the operator, and may
// be nil.
func NewError(code Code, message string, detail error) *Error {
	const maxMessage = 600 // it may quote the sender
	if len(message) > maxMessage {
		message = fmt.Sprintf("%.*s...", maxMessage, message)
	}
	e := &Error{Code: code, Status: code.status(), Message: message, Err: detail}
	if e.Status == http.StatusServiceUnavailable {
		e.RetryAfter = time.Second
	}
	return e
}

func refuse(code Code, format string, args ...any) *Error {
	return NewError(code, fmt.Sprintf(format, args...), nil)
}

// Error returns the code and the message, without the operator's detail.
func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Unwrap returns the operator's detail.
func (e *Error) Unwrap() error { return e.Err }

// LogValue logs the error with the operator's detail.
func (e *Error) LogValue() slog.Value {
	if e == nil {
		return slog.GroupValue()
	}
	attrs := []slog.Attr{slog.String("code", string(e.Code)), slog.String("message", e.Message)}
	if e.Err != nil {
		attrs = append(attrs, slog.String("detail", e.Err.Error()))
	}
	return slog.GroupValue(attrs...)
}

// ServeHTTP answers with the error's status and JSON body, and with Retry-After and
// WWW-Authenticate if RetryAfter and Challenge are set.
func (e *Error) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	type message struct {
		Type     string `json:"type"`
		Code     Code   `json:"code"`
		Content  string `json:"content"`
		Severity string `json:"severity"`
	}
	body := struct {
		*Error
		Messages []message `json:"messages,omitempty"`
	}{Error: e}
	// UCP puts the codes of identity linking in a list of messages.
	if e.Code == codeIdentityRequired || e.Code == codeInsufficientScope {
		body.Messages = []message{{Type: "error", Code: e.Code, Content: e.Message, Severity: "requires_buyer_review"}}
	}
	if e.Challenge != "" {
		w.Header().Set("WWW-Authenticate", e.Challenge)
	}
	data, _ := json.Marshal(body) // strings always encode
	httpx.WriteJSON(w, cmp.Or(e.Status, e.Code.status()), e.RetryAfter, data)
}

// ProfileError returns the refusal for an error from a [profile.Source] or from
// [profile.Negotiate], with a message that is safe to send.
func ProfileError(err error) *Error {
	if version, ok := errors.AsType[*profile.VersionError](err); ok {
		return NewError(CodeVersionUnsupported, version.Error(), err)
	}
	var e *Error
	switch {
	case errors.Is(err, profile.ErrNotTrusted):
		e = NewError(CodeProfileNotTrusted, "this profile is not accepted here", err)
	case errors.Is(err, profile.ErrInvalidURL):
		e = NewError(CodeInvalidProfileURL, "the profile URL is not valid", err)
	case errors.Is(err, profile.ErrMalformed):
		e = NewError(CodeProfileMalformed, "the profile is malformed", err)
	case errors.Is(err, profile.ErrBusy):
		e = NewError(CodeUnavailable, "the profile cannot be looked up now", err)
	default:
		e = NewError(CodeProfileUnreachable, "the profile could not be fetched", err)
	}
	if known, ok := errors.AsType[*profile.Error](err); ok {
		e.Message = known.Message
		e.RetryAfter = max(e.RetryAfter, known.RetryAfter)
	}
	return e
}

func bodyError(err error, limit int64) *Error {
	code, message := httpx.Explain(err, limit)
	return NewError(Code(code), message, err)
}
