// Package idempotency is UCP's defence against replays. A signature proves who
// made a request, but only its Idempotency-Key stops it from running twice.
//
// The first request with a key runs, the same request again gets the stored response,
// and another request under that key gets 409. Package ucpsig sets this up for you, and
// needs only a [Store]. Replicas must share one: see packages sqlstore and redisstore.
// To compose by hand, mount [Guard.Middleware] inside the verifier's middleware.
package idempotency

import (
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// The codes of this package's refusals, with their HTTP status. UCP defines none for them.
const (
	CodeKeyMissing      signature.Code = "idempotency_key_missing" // 400
	CodeKeyInvalid      signature.Code = "idempotency_key_invalid" // 400
	CodeConflict        signature.Code = "idempotency_conflict"    // 409
	CodeResponseNotKept signature.Code = "response_not_kept"       // 500: the request ran, or may have
)

// ReplayedHeader is "true" on a response that came from the store.
const ReplayedHeader = "Idempotent-Replayed"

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

	// RefuseSecondRun answers CodeResponseNotKept to the retry of a request that was
	// interrupted, as by a crash, and may have had its effect. By default the retry
	// runs, and [MayHaveRun] tells the handler. It needs a Store that sets
	// Record.TookOver, as all of this module's do.
	RefuseSecondRun bool

	Retention    time.Duration // how long a key is kept; default 48 hours, and at least 24
	Lease        time.Duration // how long a crashed process blocks its key; default 30 s
	Wait         time.Duration // how long a duplicate waits for a running request's result; default 2 s
	StoreTimeout time.Duration // the limit on one call to the Store; default 5 s

	MaxKeyBytes      int   // default 255
	MaxBodyBytes     int64 // the limit on a request's body; default 4 MiB
	MaxResponseBytes int64 // the limit on a stored body; default 1 MiB. A larger one is sent, but only once

	// MaxUnsavedBytes limits the responses that are held in memory, and replayed from
	// there, while the Store cannot record them. Past it, only the fact that a request
	// ran is held. Default 32 MiB.
	MaxUnsavedBytes int64

	// Budget limits the bodies and responses of running requests. Default: one of its own.
	Budget *signature.Budget

	// Fingerprint returns the bytes to compare in place of the body, of which it gets
	// a copy. Method, path and query are always compared.
	Fingerprint func(r *http.Request, body []byte) []byte

	// NotDone picks further responses that mean "nothing happened" and free the key,
	// as 429 and a 503 with Retry-After always do. It gets the copy that would be stored.
	NotDone func(r *http.Request, resp *Response) bool

	// Replay may adapt a stored response to r before it is sent. An error is answered
	// with CodeResponseNotKept, unless it is a *signature.Error with CodeConflict.
	Replay func(r *http.Request, resp *Response) error

	// InsecureReportOnly is for roll-outs. If it is set, a request that has no usable
	// key, or nobody to own one, is reported to it and then runs unprotected.
	// Requests with a key are still run once.
	InsecureReportOnly func(r *http.Request, err *signature.Error)

	Reject signature.RejectFunc // default: UCP's REST error body
	Logger *slog.Logger         // is told of refusals and store failures
}

func (c *Config) setDefaults() error {
	err := errors.Join(
		config.Default("Config.Retention", &c.Retention, once.Retention),
		config.Default("Config.Lease", &c.Lease, once.Lease),
		config.Default("Config.Wait", &c.Wait, 2*time.Second),
		config.Default("Config.StoreTimeout", &c.StoreTimeout, once.StoreTimeout),
		config.Default("Config.MaxKeyBytes", &c.MaxKeyBytes, 255),
		config.Default("Config.MaxBodyBytes", &c.MaxBodyBytes, httpx.BodyLimit),
		config.Default("Config.MaxResponseBytes", &c.MaxResponseBytes, httpx.StoredLimit),
		config.Default("Config.MaxUnsavedBytes", &c.MaxUnsavedBytes, once.MaxUnsavedBytes),
	)
	switch {
	case err != nil:
		return err
	case c.Store == nil:
		return errors.New("Config.Store is required: " +
			"sqlstore or redisstore for replicas, or NewMemoryStore for one process")
	case c.Retention < 24*time.Hour:
		return errors.New("Config.Retention must be at least 24 hours, as UCP requires")
	case c.Lease < 100*time.Millisecond || c.Lease > time.Hour:
		return errors.New("Config.Lease must be between 100 ms and an hour")
	}
	return nil
}
