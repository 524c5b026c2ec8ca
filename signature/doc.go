// Package signature signs and verifies Universal Commerce Protocol (UCP) messages.
//
// Most programs should start with package [github.com/ucpsig/ucpsig], whose Merchant
// and Platform assemble this package, replay protection and version negotiation in
// the right order. Use this package directly to compose the layers yourself.
//
// Each party publishes a profile, a JSON document at an https URL that holds its
// public keys. That URL is the party's identity. A request names the URL in its
// UCP-Agent header, and carries an RFC 9421 signature made with one of those keys.
// The parts of a message that a signature protects are said to be covered by it.
//
// A client signs by wrapping its transport with [Signer.Transport]. A server verifies
// by wrapping its handler with [Verifier.Middleware], and learns who is calling from
// [IdentityFrom]. [Signer.SignRequest] and [Verifier.VerifyRequest] do the same for
// one request. [ResponseSigner] and [ResponseVerifier] do it for responses. Every
// refusal is an [*Error].
//
// A signature does not stop someone from sending a captured request again. On every
// route that changes something, put package idempotency inside the verifier.
package signature
