package jwk

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"reflect"

	jwx "github.com/lestrrat-go/jwx/v2/jwk"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// A PrivateKey signs messages. It is immutable and safe for concurrent use.
//
// Printing, logging or JSON-encoding it shows only its algorithm and ID. Only
// [PrivateKey.ExportPEM] and [PrivateKey.ExportJWK] return the secret.
type PrivateKey struct {
	public PublicKey

	// The secret is behind a function, because fmt and debug printers follow
	// pointers in unexported fields without calling any method.
	signer func() crypto.Signer
}

// Generate makes a new key. Its ID is its thumbprint; see [PublicKey.Thumbprint].
func Generate(alg Algorithm) (*PrivateKey, error) {
	s := alg.suite()
	if s == nil {
		return nil, fmt.Errorf("%w %q; use jwk.ES256, jwk.ES384 or jwk.Ed25519", ErrUnsupported, alg)
	}
	var key crypto.Signer
	var err error
	if s.isECDSA() {
		key, err = ecdsa.GenerateKey(s.curve, rand.Reader)
	} else {
		_, key, err = ed25519.GenerateKey(rand.Reader)
	}
	if err != nil {
		return nil, err
	}
	return FromSigner(key)
}

// FromSigner wraps a key that may live elsewhere, such as in a key management
// service (KMS) or a hardware module. The signer must be safe for concurrent use
// and, as crypto.Signer requires, return ECDSA signatures in DER.
//
// A [ContextSigner] is called through SignContext. Otherwise a
// [crypto.MessageSigner] is given the whole message, and any other signer its hash.
func FromSigner(signer crypto.Signer) (*PrivateKey, error) {
	if isNil(signer) {
		return nil, errors.New("the crypto.Signer is nil")
	}
	if key, ok := signer.(*ed25519.PrivateKey); ok { // as x/crypto/ssh returns it
		signer = *key
	}
	if key, ok := signer.(ed25519.PrivateKey); ok && len(key) != ed25519.PrivateKeySize {
		return nil, fmt.Errorf("an Ed25519 private key has %d bytes, not %d", ed25519.PrivateKeySize, len(key))
	}
	public, err := newPublic(signer.Public())
	if err != nil {
		return nil, err
	}
	return &PrivateKey{public: public, signer: func() crypto.Signer { return signer }}, nil
}

// isNil reports whether signer is nil, or is a nil pointer.
func isNil(signer crypto.Signer) bool {
	if signer == nil {
		return true
	}
	v := reflect.ValueOf(signer)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

// WithID returns the same key under another ID, such as the "kid" under which it
// is already published. The ID is sent in a header, so it must be printable ASCII.
func (k *PrivateKey) WithID(id string) (*PrivateKey, error) {
	_, printable := sfv.Quote(id)
	if !printable || id == "" {
		return nil, errors.New("a kid must be printable ASCII, and not empty")
	}
	renamed := *k
	renamed.public.id = id
	return &renamed, nil
}

// Public returns the key's public half, which is the part to publish.
func (k *PrivateKey) Public() PublicKey {
	if k == nil {
		return PublicKey{}
	}
	return k.public
}

// ID returns the name by which signatures refer to the key, which a JWK calls
// "kid". It is the one that the key was given, or else its thumbprint.
func (k *PrivateKey) ID() string { return k.Public().id }

func (k *PrivateKey) checkExportable() error {
	if k.Public().suite == nil {
		return errNoKey
	}
	if !inMemory(k.signer()) {
		return errors.New("the key is held by an external crypto.Signer and cannot be exported")
	}
	return nil
}

// ExportPEM returns the secret key as unencrypted PKCS#8. PEM has no place for
// an ID, so the key will load under its thumbprint. To keep another ID, use
// [PrivateKey.ExportJWK]. Both fail for a key that an external signer holds.
func (k *PrivateKey) ExportPEM() ([]byte, error) {
	if err := k.checkExportable(); err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(k.signer())
	if err != nil {
		return nil, fmt.Errorf("encoding the key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// ExportJWK returns the secret key as a private JWK, with its ID.
func (k *PrivateKey) ExportJWK() ([]byte, error) {
	if err := k.checkExportable(); err != nil {
		return nil, err
	}
	wrapped, err := jwx.FromRaw(k.signer())
	if err != nil {
		return nil, fmt.Errorf("encoding the key: %w", err)
	}
	return k.public.encode(wrapped)
}

// String names the key without revealing it.
func (k PrivateKey) String() string {
	return fmt.Sprintf("jwk.PrivateKey(%s, kid %s)", k.public.Algorithm(), k.public.id)
}

// MarshalText returns [PrivateKey.String], for encoders and loggers.
func (k PrivateKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }
