// Package signature signs and verifies Universal Commerce Protocol (UCP) messages.
//
// Most callers need one of two things:
//
//   - A client makes a [Signer] with [NewSigner], and wraps its transport with
//     [Signer.Transport].
//   - A server makes a [Verifier] with [NewVerifier], wraps its handler with
//     [Verifier.Middleware], and learns who is calling from [IdentityFrom].
//
// Every refusal is an [*Error]. [Signer.SignRequest] and [Verifier.VerifyRequest] handle
// a single request, and [ResponseSigner] and [ResponseVerifier] handle responses.
//
// Each party publishes a profile, a JSON document at an https URL that holds its
// public keys. That URL is the party's identity. A request names the URL in its
// UCP-Agent header, and carries an RFC 9421 signature made with one of those keys.
// The parts of a message that a signature protects are said to be covered by it.
//
// A signature does not stop someone from sending a captured request again. On every
// route that changes something, put package idempotency inside the verifier. Or use
// package [github.com/ucpsig/ucpsig], whose Merchant and Platform assemble signatures,
// replay protection and version negotiation in the right order.
package signature
