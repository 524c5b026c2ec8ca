// Package idempotency is UCP's defence against replays. A signature proves who
// made a request, but only its Idempotency-Key stops it from running twice.
//
// The first request with a key runs, the same request again gets the stored response,
// and another request under that key gets 409. Package ucpsig sets this up for you, and
// needs only a [Store]. Replicas must share one: see packages sqlstore and redisstore.
// To compose by hand, mount [Guard.Middleware] inside the verifier's middleware.
package idempotency

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

// ReplayedHeader is "true" on a response that came from the store.
const ReplayedHeader = httpx.HeaderReplayed

// Config configures a [Guard]. Only Store is required.
type Config struct {
	// Store remembers the keys. It has no default, because a store in memory behind
	// a load balancer would protect nothing.
	Store Store

	// Exempt picks requests that need no key and are never stored, such as
	// catalog reads, which are POSTs.
	Exempt func(r *http.Request) bool

	// Scope narrows whose key it is. A key already belongs to the sender's profile,
	// your origin and the identity's Subject. For a request with no identity, Scope
	// is the only owner, and returning "" refuses the request. Return only something
	// that you have authenticated.
	Scope func(r *http.Request) string

	// AllowSecondRun runs the retry of a request that was interrupted, as by a crash, and
	// [MayHaveRun] tells the handler. Set it only if the handler commits its effect with
	// sqlstore.Store.SaveAnswer, or under a unique constraint on [KeyFrom]. By default such a
	// retry is answered with response_not_kept.
	AllowSecondRun bool

	Retention      time.Duration // how long a key is kept; default 48 hours, and at least 24
	Lease          time.Duration // how long a crashed process blocks its key; default 30 s
	HandlerTimeout time.Duration // the deadline of a handler, which outlives its client; default 2 minutes

	MaxKeyBytes  int   // default 255
	MaxBodyBytes int64 // the limit on a request's body; default 4 MiB

	// Budget limits the bodies and responses of running requests. Default: one of its own.
	Budget *signature.Budget

	Reject signature.RejectFunc // default: UCP's REST error body
	Logger *slog.Logger         // is told of refusals and store failures
}
