// Package profile publishes, finds, checks and negotiates UCP profiles.
//
// Most programs need little of it, because ucpsig.NewMerchant and ucpsig.NewPlatform
// do all of that. They may need a [Network], to reach other parties on a laptop or
// through a proxy, and [NewResolver], to approve partners or to share one cache.
//
// A profile is the JSON document in which a business (a merchant) or a platform
// (an agent) lists its UCP release, its capabilities and its public keys. The URL
// of that document is the party's identity when it signs.
//
// To publish yours by hand, check it with [Validate] and mount a [Handler] at
// [WellKnownPath]. Other parties' profiles come from a [Source]: by default a
// [Resolver], which fetches and caches them safely, or [Static] for tests and
// pinned partners. [Negotiate] works out what two profiles have in common.
package profile

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Source finds profiles. It must be safe for concurrent use.
type Source interface {
	// Profile returns the document at url. keyID names the key that the caller
	// is about to look for, or is "". If a cached document lacks that key, the
	// Source may fetch it again, but it returns the document even without the key.
	//
	// An error should wrap one of this package's Err values. Any other counts as
	// ErrUnreachable. Only an *Error's Message is shown to the request's sender.
	Profile(ctx context.Context, url, keyID string) (*Document, error)
}

// The kinds of failure, for errors.Is.
var (
	ErrInvalidURL  = errors.New("invalid profile URL") // also no such host, or a refused address
	ErrUnreachable = errors.New("profile unreachable")
	ErrMalformed   = errors.New("profile malformed")
	ErrNotTrusted  = errors.New("profile not trusted")
	ErrBusy        = errors.New("too many profile fetches") // our own limit, not the host's fault
)

// An Error says why a profile could not be found or used.
type Error struct {
	Kind error // one of this package's Err values
	// Message is safe to send to whoever named the URL. It has no addresses, dial
	// errors or fetched content.
	Message    string
	RetryAfter time.Duration // set with ErrBusy
	Err        error         // the detail for the operator, if any
}

// Error returns the message and the operator's detail.
func (e *Error) Error() string {
	if e.Err == nil {
		return e.Message
	}
	return e.Message + ": " + e.Err.Error()
}

// Is reports whether target is the error's Kind, for errors.Is.
func (e *Error) Is(target error) bool { return target == e.Kind }

// Unwrap returns the detail.
func (e *Error) Unwrap() error { return e.Err }

func fail(kind error, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func errNotTrusted() error {
	return fail(ErrNotTrusted, "this profile is not one that is accepted here")
}

// A result is the answer to a lookup.
type result struct {
	doc *Document
	err error
}
