// Package trace lets package diagnose see what a verifier saw, without a second
// verifier that could disagree with the first.
package trace

import (
	"context"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// A Step is a stage of verification. They run in this order.
type Step int

// The steps. Done follows the last.
const (
	Headers Step = iota
	Parties
	Syntax
	Coverage
	Time
	Base
	Encoding
	Profile
	Key
	Thumbprint
	Signature
	Digest
	Done
)

// A Trace is the signature that got furthest, and what was known by then.
type Trace struct {
	Step      Step // the one that failed
	Message   rfc9421.Message
	Profile   string
	Signature *rfc9421.Signature
	Document  *profile.Document
	Key       jwk.PublicKey
	Body      []byte
	Expired   bool
}

type key struct{}

// With asks a verifier that is given the returned context to fill in t.
func With(ctx context.Context, t *Trace) context.Context { return context.WithValue(ctx, key{}, t) }

// From returns the Trace to fill in, or nil.
func From(ctx context.Context) *Trace {
	t, _ := ctx.Value(key{}).(*Trace)
	return t
}
