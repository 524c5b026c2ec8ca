// Package ctxkey lists everything that this module ever puts in a context. All other data
// travels in arguments and results.
package ctxkey

// A Key names one value.
type Key int

// A handler finds these in its request's context. Behind a Merchant, the one record of
// the request answers for the first four.
const (
	Identity Key = iota // a signature.Identity
	Caller              // a ucpsig.Caller
	Run                 // a *replay.Run
	Mandate             // an ap2.Mandate
	Event               // a webhook.Event
	Outcome             // the *ucpsig.Outcome of a webhook
)

// A program that sends requests sets these.
const (
	IdempotencyKey    Key = iota + Outcome + 1 // a string
	SignatureRequired                          // true
	Tracker                                    // a *purchase.Tracker
)

// StoreCall is a *once.StoreCall. It travels in a context because a user's Store may stand
// between the engine and the store that reads it.
const StoreCall = Tracker + 1
