// Package ucpsig makes a Go server a Universal Commerce Protocol (UCP) merchant, or
// a Go program a UCP platform, which is the side that an AI agent runs on. Most programs
// need only this package, package jwk for their key, and a store from package sqlstore.
//
// A merchant makes a [Merchant], serves [Merchant.ProfileHandler], and wraps its API
// with [Merchant.REST] or [Merchant.MCP]. Each request is then authenticated, matched
// to a UCP version and run once, and [CallerFrom] tells the handler who sent it.
//
// A platform makes a [Platform], finds a shop with [Platform.Discover], and calls it
// with [Business.Client], which signs, retries safely and verifies. [Track] tells it
// whether a call that failed may have run. It receives order events through
// [Platform.Webhooks].
//
// Each side describes itself in a profile, a JSON document at an https URL that also
// holds its public keys. That URL is its identity.
//
// If all you need is to sign or verify messages, packages signature and webhook do
// that alone, with no store.
package ucpsig

import (
	"context"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// Credentials are what a request's token, API key or client certificate stands for:
// the Profile URL of the platform that it was issued to, and the Subject, such as a
// buyer, for whom the platform acts. Either may be empty.
type Credentials = signature.Credentials

// An UnknownOutcomeError reports a request that may have run, and to which no
// trustworthy answer came. To learn the outcome, send the same request again under
// [signature.WithIdempotencyKey] with the error's Key. A new key could pay twice.
type UnknownOutcomeError = signature.UnknownOutcomeError

// An Outcome is what finally became of one request.
type Outcome struct {
	// Operation is as in [Caller], so it is safe as the label of a metric. It is empty
	// for a webhook, and for an MCP call that was refused before its body was read.
	Operation string

	Status   int  // 0 if an outgoing request got no answer, and 500 after a panic
	Replayed bool // whether the answer was the stored one of an earlier attempt
	Duration time.Duration

	// Code says why this library refused the request, or in report-only mode why it
	// would have. It is empty otherwise, also when your handler answered with an error.
	Code signature.Code
	Err  error // the same reason with the operator's detail, or an outgoing request's error

	// Profile and KeyID name the other party. Unless Verified is true they are only
	// what the message claimed, so anyone may have sent them.
	Profile  string
	KeyID    string
	Verified bool

	Outgoing bool // whether this is a call that a Platform made
}

// A visit is what the steps of a handler have learnt about one request. An MCP server
// keeps a request's context for a whole session, so a visit holds no request or body.
type visit struct {
	binding wire.Binding
	outcome Outcome
	checked signature.Outcome // the verifier's decision
	policy  Policy
	caller  *Caller // nil until the request has been negotiated
}

type visitKey struct{}

// visitOf returns the visit that observing has put in a request's context.
func visitOf(r *http.Request) *visit {
	if v, ok := r.Context().Value(visitKey{}).(*visit); ok {
		return v
	}
	return new(visit)
}

// observing returns the first step of a handler. It starts a visit, and tells observe how it ended.
func observing(binding wire.Binding, observe func(*http.Request, Outcome)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			v := &visit{binding: binding}
			r = r.WithContext(context.WithValue(r.Context(), visitKey{}, v))
			if observe == nil {
				next.ServeHTTP(w, r)
				return
			}
			began := time.Now()
			v.outcome.Status = http.StatusInternalServerError // if next panics
			defer func() {
				v.outcome.Replayed = w.Header().Get(idempotency.ReplayedHeader) != ""
				v.outcome.Duration = time.Since(began)
				observe(r, v.outcome)
			}()
			v.outcome.Status = httpsnoop.CaptureMetrics(next, w, r).Code
		})
	}
}

// noteSender is the verifier's Observe hook.
func noteSender(r *http.Request, checked signature.Outcome) {
	v := visitOf(r)
	v.checked = checked
	v.outcome.Profile = checked.ClaimedProfile
	v.outcome.KeyID = checked.ClaimedKeyID
	v.outcome.Verified = checked.Identity.Profile != ""
}

func (v *visit) noteRefusal(err *signature.Error) {
	v.outcome.Code = err.Code
	v.outcome.Err = err
}

func sendRefusal(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	v := visitOf(r)
	v.noteRefusal(err)
	v.binding.Refuse(w, r, err)
}
