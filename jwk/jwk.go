// Package jwk holds the keys that sign and verify UCP messages. It is named after
// the JSON Web Key (JWK), the form in which a party publishes its public keys.
//
// Get a [PrivateKey] from [ParsePrivate], [Generate] or [FromSigner], and give it
// to a merchant, a platform or a signer. Its [PrivateKey.Public] half goes in your
// profile, the JSON document that others fetch to verify your messages.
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
	// ErrFormat means that the data is not PEM, DER or a JWK. A key may still be
	// inside it, as in base64 or a PKCS#12 file.
	ErrFormat = errors.New("unknown key format")
)

const supported = "use EC P-256, EC P-384 or Ed25519"

type suite struct {
	alg      Algorithm
	httpName string
	kty, crv string
	width    int            // of a coordinate, and of half a signature
	curve    elliptic.Curve // nil for Ed25519
	hash     crypto.Hash
}

var suites = [...]*suite{
	{ES256, "ecdsa-p256-sha256", "EC", "P-256", 32, elliptic.P256(), crypto.SHA256},
	{ES384, "ecdsa-p384-sha384", "EC", "P-384", 48, elliptic.P384(), crypto.SHA384},
	{Ed25519, "ed25519", "OKP", "Ed25519", 32, nil, 0},
}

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
