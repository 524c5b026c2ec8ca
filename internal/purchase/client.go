// Package purchase sends a platform's calls to one business. It retries them, and finds out
// what became of a completion whose answer was lost, so that a checkout is paid once.
//
// A call is one loop with one deadline, in call.go. decide.go says what it does next, and
// attempt.go makes each request. Doubt about a completion is not kept here but in the platform's
// store, as the checkout's turn, so that it outlasts the process and binds every replica.
package purchase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
)

// An UnknownOutcomeError is ucpsig.UnknownOutcomeError, which documents it.
type UnknownOutcomeError struct {
	Key string
	Err error
}

// Error includes the key, because http.Client's Timeout keeps only an error's text.
func (e *UnknownOutcomeError) Error() string {
	return fmt.Sprintf("the request may have run; to learn its outcome, send it again with Idempotency-Key %q: %v",
		e.Key, e.Err)
}

// Unwrap returns Err.
func (e *UnknownOutcomeError) Unwrap() error { return e.Err }

// Limits has the fields of ucpsig.RetryConfig.
type Limits struct {
	For         time.Duration
	Timeout     time.Duration
	ResendAfter time.Duration
	Attempts    int
}

// A Platform is what the calls to all businesses share.
type Platform struct {
	limits        Limits
	forCompletion time.Duration
	turns         *once.Engine
}

// NewPlatform returns a Platform. Its errors start with the name of the field to mend.
func NewPlatform(store once.Store, limits Limits, logger *slog.Logger) (*Platform, error) {
	if store == nil {
		return nil, once.ErrNoStore
	}
	forCompletion := cmp.Or(limits.For, 2*time.Minute)
	err := errors.Join(
		config.Default("Retry.For", &limits.For, 45*time.Second),
		config.Default("Retry.Timeout", &limits.Timeout, 20*time.Second),
		config.Default("Retry.ResendAfter", &limits.ResendAfter, time.Minute),
		config.Default("Retry.Attempts", &limits.Attempts, 0),
	)
	if err != nil {
		return nil, err
	}
	turns := once.New(store, forCompletion+once.Lease, nil, logger) // a call ends by itself before that time
	return &Platform{limits: limits, forCompletion: forCompletion, turns: turns}, nil
}

// A Client calls one business. Copies of it share what it has learnt.
type Client struct {
	Platform  *Platform
	Business  string   // its profile URL
	Identity  string   // the profile URL under which the platform calls it
	Origins   []string // of its profile and endpoints
	MCPRoutes []string // from RouteOf
	Site      wire.Site
	Marks     *wire.Marks

	Attempts  http.RoundTripper // signs and sends one request, and verifies its response
	Checkouts *Checker          // nil unless AP2 was negotiated

	// SignBody returns the Request-Signature of a body. It is nil unless the business wants one.
	SignBody func(ctx context.Context, body []byte) (string, error)

	Credentials func(*http.Request) error // may be nil
}

// OriginOf returns the origin of a URL in its normal form, or "".
func OriginOf(scheme, host string) string {
	u, err := httpx.ParseURL(scheme + "://" + host)
	if err != nil {
		return ""
	}
	return u.String()
}

// RouteOf returns what the URLs of one endpoint have in common.
func RouteOf(u *url.URL) string { return OriginOf(u.Scheme, u.Host) + strings.TrimSuffix(u.Path, "/") }

// IsFor reports whether both r's URL and its Host name one of the business's origins.
func (c *Client) IsFor(r *http.Request) bool {
	dialled := OriginOf(r.URL.Scheme, r.URL.Host)
	if r.Host != "" && r.Host != r.URL.Host && OriginOf(r.URL.Scheme, r.Host) != dialled {
		return false
	}
	return r.URL.User == nil && slices.Contains(c.Origins, dialled)
}

// A Result is how a call has ended.
type Result struct {
	Response  *http.Response
	Err       error
	Operation string
	Failed    bool // as in wire.Answer
}

// Call sends r, for which IsFor must be true, and closes its body. It may change r.
func (c *Client) Call(r *http.Request) Result {
	body, err := httpx.ReadOutgoing(r)
	if err != nil {
		return Result{Err: err}
	}
	if r.ContentLength > 0 && r.ContentLength != int64(len(body)) {
		const problem = "the request was not sent: ContentLength is %d but the body has %d bytes; was it read already?"
		return Result{Err: fmt.Errorf(problem, r.ContentLength, len(body))}
	}
	r.Header.Set("Accept-Encoding", "identity") // or a proxy may compress what was signed
	if r.Header.Get("Request-Id") == "" {
		r.Header.Set("Request-Id", uuid.NewString())
	}
	var operation *wire.Call
	if slices.Contains(c.MCPRoutes, RouteOf(r.URL)) {
		body = wire.FillMeta(r, body, c.Identity)
		operation = wire.MCP.Read(r, body, c.Site)
	} else {
		operation = wire.Guess(r, body, c.Site) // it may be MCP, at a URL that the profile does not name
	}
	if operation.Key != "" { // the business goes by the key in an MCP call
		r.Header.Set(httpx.HeaderKey, operation.Key)
	}
	if httpx.Changes(r.Method) {
		httpx.EnsureKey(r)
	}
	result := c.newCall(message{request: r, body: body, operation: operation}).start()
	result.Operation = operation.Operation
	return result
}
