package jwk

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"filippo.io/edwards25519"
	jwx "github.com/lestrrat-go/jwx/v2/jwk"
)

var (
	errNoKey        = errors.New("the key is empty; get one from Generate, FromSigner or a Parse function")
	errBadSignature = errors.New("the signature does not match the message and the key")
)

// A PublicKey verifies signatures. In JSON it is a JWK with "kid", "use" and "alg".
// It is immutable. The zero value holds no key, and refuses every signature.
type PublicKey struct {
	id         string
	thumbprint string
	suite      *suite
	key        crypto.PublicKey
}

// newPublic validates key before jwx sees it, since jwx does not.
func newPublic(key crypto.PublicKey) (PublicKey, error) {
	var s *suite
	switch k := key.(type) {
	case *ecdsa.PublicKey:
		s = findSuite(func(s *suite) bool { return s.isECDSA() && s.curve == k.Curve })
		if s == nil {
			return PublicKey{}, fmt.Errorf("%w: an EC key on another curve; %s", ErrUnsupported, useSupported)
		}
		if _, err := k.Bytes(); err != nil {
			return PublicKey{}, errOffCurve
		}
	case ed25519.PublicKey:
		if err := checkEd25519(k); err != nil {
			return PublicKey{}, err
		}
		s = Ed25519.suite()
		key = slices.Clone(k) // the caller may change its slice
	case *rsa.PublicKey:
		return PublicKey{}, errRSA
	default:
		return PublicKey{}, fmt.Errorf("%w %T; %s", ErrUnsupported, key, useSupported)
	}
	wrapped, err := jwx.FromRaw(key)
	if err != nil {
		return PublicKey{}, fmt.Errorf("encoding the key: %w", err)
	}
	sum, err := wrapped.Thumbprint(crypto.SHA256)
	if err != nil {
		return PublicKey{}, fmt.Errorf("taking the key's thumbprint: %w", err)
	}
	thumbprint := base64.RawURLEncoding.EncodeToString(sum)
	return PublicKey{id: thumbprint, thumbprint: thumbprint, suite: s, key: key}, nil
}

// ID returns the name by which signatures refer to the key. It is the "kid" that
// the key was loaded with, or else its thumbprint.
func (k PublicKey) ID() string { return k.id }

// Thumbprint returns a hash that identifies the key whatever its ID is. It is the
// SHA-256 thumbprint of RFC 7638, in unpadded base64url.
func (k PublicKey) Thumbprint() string { return k.thumbprint }

// Algorithm returns the one algorithm that the key is used with.
func (k PublicKey) Algorithm() Algorithm {
	if k.suite == nil {
		return ""
	}
	return k.suite.alg
}

// Crypto returns the *ecdsa.PublicKey or ed25519.PublicKey. Do not change it.
func (k PublicKey) Crypto() crypto.PublicKey { return k.key }

// Verify returns nil if sig is the key's signature of message. Anyone can turn a
// valid ECDSA signature into a second valid one, so do not use a signature's bytes
// to tell whether you have seen a message before.
func (k PublicKey) Verify(message, sig []byte) error {
	if k.suite == nil {
		return errNoKey
	}
	width := k.suite.width
	if len(sig) != 2*width {
		if _, isDER := rawSignature(sig, maxWidth); isDER {
			return errors.New("the signature is ASN.1 DER, not raw r||s")
		}
		return fmt.Errorf("the signature has %d bytes where %s needs %d", len(sig), k.suite.alg, 2*width)
	}
	valid := false
	switch key := k.key.(type) {
	case *ecdsa.PublicKey:
		r := new(big.Int).SetBytes(sig[:width])
		s := new(big.Int).SetBytes(sig[width:])
		valid = ecdsa.Verify(key, k.suite.digest(message), r, s)
	case ed25519.PublicKey:
		valid = ed25519.Verify(key, message, sig)
	}
	if !valid {
		return errBadSignature
	}
	return nil
}

// MarshalJSON encodes the key as a JWK.
func (k PublicKey) MarshalJSON() ([]byte, error) {
	if k.suite == nil {
		return nil, errNoKey
	}
	wrapped, err := jwx.FromRaw(k.key)
	if err != nil {
		return nil, fmt.Errorf("encoding the key: %w", err)
	}
	return k.encode(wrapped)
}

// UnmarshalJSON decodes one public JWK. It fails with [ErrPrivate] for a private one.
func (k *PublicKey) UnmarshalJSON(data []byte) error {
	entry := parseEntry(data)
	if entry.Err != nil {
		return entry.Err
	}
	*k = entry.Key
	return nil
}

// encode returns wrapped, which is this key or its private half, as a JWK with "kid", "use" and "alg".
func (k PublicKey) encode(wrapped jwx.Key) ([]byte, error) {
	err := errors.Join(
		wrapped.Set(jwx.KeyIDKey, k.id),
		wrapped.Set(jwx.KeyUsageKey, "sig"),
		wrapped.Set(jwx.AlgorithmKey, string(k.suite.alg)),
	)
	if err != nil {
		return nil, fmt.Errorf("encoding the key: %w", err)
	}
	return json.Marshal(wrapped)
}

// checkEd25519 refuses what crypto/ed25519 cannot report: a value that is no
// point, and a point of small order, for which anyone can forge a signature.
// An all-zero placeholder is such a point.
func checkEd25519(key ed25519.PublicKey) error {
	if len(key) != ed25519.PublicKeySize {
		return fmt.Errorf("an Ed25519 key has %d bytes, not %d", ed25519.PublicKeySize, len(key))
	}
	point, err := new(edwards25519.Point).SetBytes(key)
	if err != nil || !bytes.Equal(point.Bytes(), key) { // RFC 8032 allows one spelling of a point
		return errOffCurve
	}
	multiplied := new(edwards25519.Point).MultByCofactor(point)
	if multiplied.Equal(edwards25519.NewIdentityPoint()) == 1 {
		return errors.New("the key is a point of small order, for which anyone can sign")
	}
	return nil
}
