package idempotency

import "github.com/ucpsig/ucpsig/internal/once"

// A Store remembers idempotency keys and their responses, and whose turn it is at a checkout.
// An attempt to run a request first claims its key, and then holds it for a lease, which it
// renews until it completes or releases the key. A key is forgotten when its retention has passed.
//
//	type Store interface {
//		Claim(ctx context.Context, c Claim) (Record, error)
//		Renew(ctx context.Context, c Claim) error
//		Complete(ctx context.Context, c Claim, response []byte) error
//		Release(ctx context.Context, c Claim) error
//	}
//
// Claim gives c.Key to the caller if the key is unknown or forgotten. It also does so if the
// key is unfinished and has the same fingerprint, provided that its lease has run out or its
// token is the same. Otherwise it changes nothing, and reports what it found.
//
// Renew starts the lease and the retention again, with the lengths in c. A lease that has run
// out can still be renewed, as long as nobody has taken the key over.
//
// Complete stores the response and starts the retention again. Calling it a second time
// succeeds and changes nothing. Release forgets a key that has not been completed.
//
// Each method must be atomic and safe for concurrent use, and must judge time by the
// store's own clock. Package storetest checks that a Store does all this.
type Store = once.Store

var (
	// ErrLeaseLost is returned by Renew, Complete and Release when the key is gone,
	// belongs to another token or, except for Complete, is completed already. It is also
	// the cause of a handler's context when that ends because its lease has run out.
	ErrLeaseLost = once.ErrLost

	// ErrFull is returned by Claim or Complete when the store has no room.
	ErrFull = once.ErrFull
)

// A Claim is one attempt to run a request. Its strings are printable ASCII, and all
// except Owner have 64 bytes at most.
//
//	type Claim struct {
//		Key         string        // a hash of the Idempotency-Key and of whose key it is
//		Fingerprint string        // a hash of the request, which tells a retry from another use of the key
//		Token       string        // unique to this attempt
//		Owner       string        // the sender's profile URL, for stores that limit each sender's space
//		Lease       time.Duration // how long other attempts must wait, unless the claim is renewed
//		Retention   time.Duration // how long the key is kept
//	}
type Claim = once.Claim

// A State is what a Store's Claim method found.
type State = once.State

// The states. The zero State is none of them, and is treated as a failure.
const (
	Claimed  = once.Claimed  // the caller holds the key now
	Running  = once.Running  // another attempt holds it
	Done     = once.Done     // it has a response
	Conflict = once.Conflict // it was used with another fingerprint
)

// A Record is the answer to a [Claim].
//
//	type Record struct {
//		State    State
//		Response []byte // if Done
//		TookOver bool
//	}
//
// TookOver reports, with Claimed, that another attempt held the key and let its lease lapse
// without finishing, so the request may have run already. It stays true for every later claim,
// also one with the same token, until the key is completed, released or expired.
type Record = once.Record
