// Package ucpsig makes a Go server a Universal Commerce Protocol (UCP) merchant, or
// a Go program a UCP platform, which is the side that an AI agent runs on.
//
// A merchant makes a [Merchant], serves [Merchant.ProfileHandler], and wraps its API
// with [Merchant.REST] or [Merchant.MCP]. Each request is then authenticated, matched
// to a UCP version and run once, and [CallerFrom] tells the handler who sent it.
//
// A platform makes a [Platform], finds a shop with [Platform.Discover], and calls it
// with [Business.Client], which signs, retries safely and verifies. It receives order
// events through [Platform.Webhooks].
//
// Each side describes itself in a profile, a JSON document at an https URL that also
// holds its public keys. That URL is its identity. Keys come from package jwk.
//
// This package only assembles the others, through their exported names. If you
// outgrow it, copy the part that you need.
package ucpsig

import (
	"context"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/ucpsig/ucpsig/idempotency"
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
	Status   int  // 0 if an outgoing request got no answer, and 500 after a panic
	Replayed bool // whether the answer was the stored one of an earlier attempt
	Duration time.Duration

	// Code says why this library refused the request, or in report-only mode why it
	// would have. It is empty otherwise, also when your handler answered with an error.
	Code signature.Code
	Err  error // the same reason with the operator's detail, or an outgoing request's error

	// Profile and KeyID name the other party. Unless Verified is true they are only
	// what the message claimed, so anyone may have sent them.
	Profile, KeyID string
	Verified       bool

	Outgoing bool // whether this is a call that a Platform made
}

type outcomeKey struct{}

// outcomeOf returns the record that the layers under observed fill in.
func outcomeOf(r *http.Request) *Outcome {
	if o, ok := r.Context().Value(outcomeKey{}).(*Outcome); ok {
		return o
	}
	return new(Outcome)
}

func observed(observe func(*http.Request, Outcome), next http.Handler) http.Handler {
	if observe == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, o := time.Now(), &Outcome{Status: http.StatusInternalServerError}
		r = r.WithContext(context.WithValue(r.Context(), outcomeKey{}, o))
		defer func() {
			o.Replayed, o.Duration = w.Header().Get(idempotency.ReplayedHeader) != "", time.Since(began)
			observe(r, *o)
		}()
		o.Status = httpsnoop.CaptureMetrics(next, w, r).Code
	})
}

func noteSender(r *http.Request, checked signature.Outcome) {
	o := outcomeOf(r)
	o.Profile, o.KeyID, o.Verified = checked.ClaimedProfile, checked.ClaimedKeyID, checked.Identity.Profile != ""
}

func noteRefusal(r *http.Request, err *signature.Error) {
	o := outcomeOf(r)
	o.Code, o.Err = err.Code, err
}

func rejectREST(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	noteRefusal(r, err)
	err.ServeHTTP(w, r)
}
