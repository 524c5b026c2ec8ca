// Package signature signs and verifies Universal Commerce Protocol messages.
//
// An agent wraps its HTTP client with [Signer.Transport]. A merchant wraps its
// handler with [Verifier.Middleware], and learns who is calling from
// [IdentityFrom]. Under those are the plain calls [Signer.SignRequest] and
// [Verifier.VerifyRequest]. A refusal is an [*Error].
//
// A signature does not stop a replay. Put package idempotency inside the
// verifier on every route that changes something.
//
// For the way back, see [ResponseSigner] and [ResponseVerifier].
package signature
