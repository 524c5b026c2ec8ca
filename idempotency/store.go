package idempotency

import (
	"context"
	"time"

	"github.com/ucpsig/ucpsig/internal/once"
)

// A Store remembers keys. Each method is atomic, safe for concurrent use, and
// judges time by the store's own clock. Package storetest checks a Store.
type Store interface {
	// Claim takes c.Key if it is unknown or its retention has passed, or if it is
	// unfinished with the same fingerprint and either a lapsed lease or the same
	// token. Otherwise it changes nothing and reports what it found.
	Claim(ctx context.Context, c Claim) (Record, error)

	// Renew restarts the lease and the retention. A lapsed lease can be renewed
	// as long as nobody has taken it over.
	Renew(ctx context.Context, c Claim) error

	// Complete stores the response and restarts the retention. Repeating it
	// succeeds and changes nothing.
	Complete(ctx context.Context, c Claim, response []byte) error

	// Release forgets an unfinished key.
	Release(ctx context.Context, c Claim) error
}

var (
	// ErrLeaseLost is returned by Renew, Complete and Release when the claim's
	// token no longer holds the key unfinished. It is also the cause of a
	// handler's context ending.
	ErrLeaseLost = once.ErrLost

	// ErrFull is returned by Claim or Complete when there is no room.
	ErrFull = once.ErrFull
)

// A Claim is one attempt to run a request. Its strings are printable ASCII, and
// but for Owner have 64 bytes at most.
type Claim struct {
	Key         string        // the scoped key
	Fingerprint string        // of the payload
	Token       string        // unique to this attempt
	Owner       string        // the sender's profile URL, for stores that ration space
	Lease       time.Duration // how long others wait, unless it is renewed
	Retention   time.Duration // how long the key is kept
}

// A State is what [Store.Claim] found.
type State int

// The states. The zero State is none of them, and is treated as a failure.
const (
	Claimed  State = iota + 1 // the caller holds the key now
	Running                   // another attempt holds it
	Done                      // it has a response
	Conflict                  // it was used with another fingerprint
)

// A Record is the answer to a [Claim].
type Record struct {
	State    State
	Response []byte // if Done

	// TookOver reports, with Claimed, that another attempt held the key and let its
	// lease lapse without finishing, so the request may have run already. It stays
	// true for every later claim, also one with the same token, until the key is
	// completed, released or expired. A store that cannot tell leaves it false.
	TookOver bool
}
