// Package jwk holds the keys that sign and verify UCP messages.
//
// Most programs need only [ParsePrivate], to load a key file, or [FromSigner], for a
// key in a key management service. Give the [PrivateKey] to a merchant, a platform or
// a signer. [Generate] makes a new one.
//
// A key's [PrivateKey.Public] half goes in your profile, the JSON document that others
// fetch to verify your messages. There it has the form of a JSON Web Key (JWK), after
// which this package is named.
//
// Each key works with exactly one algorithm, so a message cannot choose how it is
// verified. An ECDSA signature is its two numbers, r and then s, as raw bytes of a
// fixed length, and never ASN.1 DER.
package jwk

import (
	"crypto"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
)

// An Algorithm is a kind of key and the way that it signs. Its value is the "alg"
// member of the key's JWK.
type Algorithm string

// The algorithms that UCP uses. Every verifier supports ES256.
const (
	ES256   Algorithm = "ES256" // ECDSA on P-256 with SHA-256
	ES384   Algorithm = "ES384" // ECDSA on P-384 with SHA-384
	Ed25519 Algorithm = "EdDSA"
)

// An error about a key wraps one of these where it applies. No error quotes a key.
var (
	// ErrNotFound means that a [Set] has no key with the ID that was asked for.
	ErrNotFound = errors.New("no key has this kid")
	// ErrUnsupported means that the key is of a type that UCP does not use, such as RSA.
	ErrUnsupported = errors.New("unsupported key type")
	// ErrNotForSigning means that the key's "use" or "key_ops" rules out signatures.
	ErrNotForSigning = errors.New("the key is not meant for signatures")
	// ErrPrivate means that a private key was found where a public one belongs.
	ErrPrivate = errors.New("the key has private members")
)

// useSupported ends the errors about keys of other types.
const useSupported = "use EC P-256, EC P-384 or Ed25519"

// A suite is everything that differs between the algorithms.
type suite struct {
	alg      Algorithm
	httpName string
	kty      string         // the JWK's key type
	crv      string         // the JWK's name for the curve
	width    int            // the bytes in a coordinate, and in half a signature
	curve    elliptic.Curve // nil for Ed25519
	hash     crypto.Hash    // zero for Ed25519
}

var suites = [...]*suite{
	{
		alg:      ES256,
		httpName: "ecdsa-p256-sha256",
		kty:      "EC",
		crv:      "P-256",
		width:    32,
		curve:    elliptic.P256(),
		hash:     crypto.SHA256,
	},
	{
		alg:      ES384,
		httpName: "ecdsa-p384-sha384",
		kty:      "EC",
		crv:      "P-384",
		width:    48,
		curve:    elliptic.P384(),
		hash:     crypto.SHA384,
	},
	{
		alg:      Ed25519,
		httpName: "ed25519",
		kty:      "OKP",
		crv:      "Ed25519",
		width:    32,
	},
}

// maxWidth is the width of the widest suite.
const maxWidth = 48

// findSuite returns the first suite that matches, or nil.
func findSuite(match func(*suite) bool) *suite {
	for _, s := range suites {
		if match(s) {
			return s
		}
	}
	return nil
}

func (a Algorithm) suite() *suite { return findSuite(func(s *suite) bool { return s.alg == a }) }

// HTTPName returns the algorithm's name in HTTP Message Signatures (RFC 9421), such
// as "ecdsa-p256-sha256". It returns "" for an unknown algorithm.
func (a Algorithm) HTTPName() string {
	if s := a.suite(); s != nil {
		return s.httpName
	}
	return ""
}

func (s *suite) isECDSA() bool { return s.curve != nil }

// allowsAlg reports whether a JWK of this suite may have this "alg", which is "" if absent.
func (s *suite) allowsAlg(alg string) bool {
	if alg == "" || alg == string(s.alg) {
		return true
	}
	return s.alg == Ed25519 && alg == "Ed25519" // RFC 9864 gives EdDSA on this curve a second name
}

// digest returns what the curve signs: a hash, or for Ed25519 the message.
func (s *suite) digest(message []byte) []byte {
	switch s.hash {
	case crypto.SHA256:
		sum := sha256.Sum256(message)
		return sum[:]
	case crypto.SHA384:
		sum := sha512.Sum384(message)
		return sum[:]
	default:
		return message
	}
}
