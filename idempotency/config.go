// Package idempotency is UCP's defence against replays. A signature proves who
// made a request, but only its Idempotency-Key stops it from running twice.
//
// Mount [Guard.Middleware] inside the verifier's. The first request with a key
// runs, a repeat gets the stored response, and another payload gets 409.
// Replicas must share a [Store]: see packages sqlstore and redisstore.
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

// Our codes for this package's refusals.
const (
	CodeKeyMissing      signature.Code = "idempotency_key_missing" // 400
	CodeKeyInvalid      signature.Code = "idempotency_key_invalid" // 400
	CodeConflict        signature.Code = "idempotency_conflict"    // 409
	CodeResponseNotKept signature.Code = "response_not_kept"       // 500: the request did run
)

// ReplayedHeader is "true" on a response that came from the store.
const ReplayedHeader = "Idempotent-Replayed"

// Config configures a [Guard].
type Config struct {
	// Store is required, since memory behind a load balancer would protect nothing.
	Store Store

	// Exempt picks requests that need no key and are never stored, such as
	// catalog reads, which are POSTs.
	Exempt func(r *http.Request) bool

	// Scope narrows whose key it is, per buyer say, within the sender's profile and
	// our origin. For a request with no identity it is the only scope, and "" refuses
	// the request. It must return something that you authenticated.
	Scope func(r *http.Request) string

	Retention    time.Duration // of a key; default 48 hours, and at least 24
	Lease        time.Duration // how long a crashed holder blocks its key; default 30 s
	Wait         time.Duration // of a duplicate for a running request's result; default 2 s
	StoreTimeout time.Duration // of one call to the Store; default 5 s

	MaxKeyBytes      int   // default 255
	MaxBodyBytes     int64 // of a request; default 4 MiB
	MaxResponseBytes int64 // of a stored body; default 1 MiB. A larger one is sent, but only once

	// Fingerprint returns the bytes to compare in place of the body. Method, path
	// and query are always compared.
	Fingerprint func(r *http.Request, body []byte) []byte

	// NotDone picks further responses that mean "nothing happened" and free the
	// key. 429, and 503 with Retry-After, always do.
	NotDone func(r *http.Request, resp *Response) bool

	// Replay may adapt a stored response to r before it is sent. An error gives
	// CodeResponseNotKept.
	Replay func(r *http.Request, resp *Response) error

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
		config.Default("Config.MaxResponseBytes", &c.MaxResponseBytes, 1<<20),
	)
	switch {
	case err != nil:
		return err
	case c.Store == nil:
		return errors.New("Config.Store is required: sqlstore or redisstore for replicas, or NewMemoryStore for one process")
	case c.Retention < 24*time.Hour:
		return errors.New("Config.Retention must be at least 24 hours, as UCP requires")
	case c.Lease < 100*time.Millisecond || c.Lease > time.Hour:
		return errors.New("Config.Lease must be between 100 ms and an hour")
	}
	return nil
}
