// Package jwk holds the keys that sign and verify UCP messages.
//
// Get a [PrivateKey] from [ParsePrivate], [Generate] or [FromSigner], and
// publish its [PrivateKey.Public] half in a profile. The key decides the
// algorithm, and ECDSA signatures are raw r||s, never DER.
package jwk

import (
	"crypto"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
)

// An Algorithm is a kind of key, named by its JWK "alg".
type Algorithm string

// The algorithms that UCP uses. Every verifier supports ES256.
const (
	ES256   Algorithm = "ES256" // ECDSA on P-256 with SHA-256
	ES384   Algorithm = "ES384" // ECDSA on P-384 with SHA-384
	Ed25519 Algorithm = "EdDSA"
)

// Errors about keys wrap one of these where it applies. They never quote a key.
var (
	ErrNotFound      = errors.New("no key has this kid")
	ErrUnsupported   = errors.New("unsupported key type")
	ErrNotForSigning = errors.New("the key is not meant for signatures")
	ErrPrivate       = errors.New("the key has private members")
	ErrFormat        = errors.New("unknown key format")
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

// HTTPName returns the name that RFC 9421 uses, such as "ecdsa-p256-sha256",
// or "" for an unknown algorithm.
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
