// Package ucpsig makes a Go server a Universal Commerce Protocol (UCP) merchant, or
// a Go program a UCP platform, which is the side that an AI agent runs on. Most programs
// need only this package, package jwk for their key, and a store from package sqlstore.
//
// A merchant makes a [Merchant], serves [Merchant.ProfileHandler], and wraps its API
// with [Merchant.REST] or [Merchant.MCP]. Each request is then authenticated, matched
// to a UCP version, kept from what other callers own, and run once. A checkout is paid once
// under any keys. [CallerFrom] tells the handler who sent the request.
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
	"time"

	"github.com/ucpsig/ucpsig/internal/purchase"
	"github.com/ucpsig/ucpsig/signature"
)

// Credentials are what a request's token, API key or client certificate stands for:
// the Profile URL of the platform that it was issued to, and the Subject, such as a
// buyer, for whom the platform acts. Either may be empty.
type Credentials = signature.Credentials

// An UnknownOutcomeError reports a request that may have run, and to which no
// trustworthy answer came. To learn the outcome, send the same request again under
// [signature.WithIdempotencyKey] with the error's Key.
//
// A completion that was held back also ends in it, unless the checkout is known to be unpaid:
// when another key's completion is in doubt, or the Store or a read of the checkout fails.
//
//	type UnknownOutcomeError struct {
//		Key string // the request's Idempotency-Key
//		Err error  // what went wrong last
//	}
type UnknownOutcomeError = purchase.UnknownOutcomeError

// An Outcome is what finally became of one request.
type Outcome struct {
	// Operation is as in [Caller], so it is safe as the label of a metric. It is empty
	// for a webhook, and for an MCP call that was refused before its body was read.
	Operation string

	Status   int  // 0 if an outgoing request got no answer, and 500 after a panic
	Replayed bool // whether the answer was the stored one of an earlier attempt
	Duration time.Duration

	// Failed reports an answer that is a 5xx, a JSON-RPC error or a tool's error result. Of this
	// library's own refusals only a 5xx counts, on MCP too. An outgoing request has also failed
	// if it ended in an error.
	Failed bool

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
