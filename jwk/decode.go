package jwk

// This file decodes one JWK, which may come from a stranger's profile.
//
// jwx does no more than decode the key material. It does not check that a point is on its
// curve, that "alg" fits the curve or that "d" belongs to the point, so all of that is
// checked here. Its errors are never passed on, because they may quote the key.

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jwx "github.com/lestrrat-go/jwx/v2/jwk"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// privateMembers are those that hold a secret, in a JWK of any type.
var privateMembers = []string{"d", "p", "q", "dp", "dq", "qi", "oth", "k"}

func decodePublic(object jsonobj.Object) (PublicKey, error) {
	for _, name := range privateMembers {
		value, err := object.Get(name)
		present := value != nil || err != nil // the error means that it is there twice
		if present {
			return PublicKey{}, fmt.Errorf("%w (%q), so others can sign with it; replace it", ErrPrivate, name)
		}
	}
	public, _, err := decodeJWK(object, "verify")
	return public, err
}

func decodePrivate(object jsonobj.Object) (*PrivateKey, error) {
	if object.At("ciphertext") != nil {
		return nil, errEncrypted
	}
	if object.At("d") == nil && object.At("x") != nil {
		return nil, errPublicOnly
	}
	public, d, err := decodeJWK(object, "sign")
	if err != nil {
		return nil, err
	}
	signer, ok := public.suite.privateKey(d)
	if !ok {
		return nil, errors.New(`the JWK's "d" is not a private key on its curve`)
	}
	key, err := FromSigner(signer)
	if err != nil {
		return nil, err
	}
	if key.public.thumbprint != public.thumbprint {
		return nil, errors.New(`the JWK's "d" does not belong to its public coordinates`)
	}
	return key.WithID(public.id)
}

// decodeJWK returns the key and its "d", if the key allows operation.
func decodeJWK(object jsonobj.Object, operation string) (public PublicKey, d []byte, err error) {
	if err := checkTextMembers(object); err != nil {
		return PublicKey{}, nil, err
	}
	if err := checkPurpose(object, operation); err != nil {
		return PublicKey{}, nil, err
	}
	s, err := suiteOf(object)
	if err != nil {
		return PublicKey{}, nil, err
	}
	m, err := decodeMaterial(object)
	if err != nil {
		return PublicKey{}, nil, err
	}
	key, err := s.publicKey(m.x, m.y)
	if err != nil {
		return PublicKey{}, nil, err
	}
	public, err = newPublic(key)
	if err != nil {
		return PublicKey{}, nil, err
	}
	if id := object.Text("kid"); id != "" {
		public.id = id
	}
	return public, m.d, nil
}

// checkTextMembers refuses members that are repeated or are no strings, which would read as absent.
func checkTextMembers(object jsonobj.Object) error {
	for _, name := range []string{"kty", "crv", "kid", "use", "alg"} {
		value, err := object.Get(name)
		if err != nil {
			return fmt.Errorf("in the key, %w", err)
		}
		if _, ok := jsonobj.String(value); value != nil && !ok {
			return fmt.Errorf("the key's %q is not a string", name)
		}
	}
	return nil
}

// checkPurpose refuses a key whose "use" or "key_ops" rules out operation.
func checkPurpose(object jsonobj.Object, operation string) error {
	if use := object.Text("use"); use != "" && use != "sig" {
		return fmt.Errorf(`%w: its "use" is not "sig"`, ErrNotForSigning)
	}
	if !keyOpsAllow(object, operation) {
		return fmt.Errorf(`%w: its "key_ops" do not include %q`, ErrNotForSigning, operation)
	}
	return nil
}

// keyOpsAllow reports whether "key_ops" is absent or lists operation. A malformed one allows nothing.
func keyOpsAllow(object jsonobj.Object, operation string) bool {
	value, err := object.Get("key_ops")
	if err != nil {
		return false
	}
	if value == nil {
		return true
	}
	var operations []string
	if err := json.Unmarshal(value, &operations); err != nil {
		return false
	}
	return slices.Contains(operations, operation)
}

// suiteOf returns the suite that a key's "kty" and "crv" name, if its "alg" agrees.
func suiteOf(object jsonobj.Object) (*suite, error) {
	kty := object.Text("kty")
	if kty == "" {
		return nil, errors.New(`the key has no "kty"`)
	}
	if kty == "RSA" {
		return nil, errRSA
	}
	crv := object.Text("crv")
	s := findSuite(func(s *suite) bool { return s.kty == kty && s.crv == crv })
	if s == nil {
		return nil, fmt.Errorf(`%w: its "kty" and "crv" must be exactly EC with P-256 or P-384, or OKP with Ed25519`,
			ErrUnsupported)
	}
	if !s.allowsAlg(object.Text("alg")) {
		return nil, fmt.Errorf(`the key's "alg" does not fit its curve, which needs %s`, s.alg)
	}
	return s, nil
}

// material is a JWK's coordinates and its secret. Those that it lacks are nil.
type material struct {
	x, y, d []byte
}

func decodeMaterial(object jsonobj.Object) (material, error) {
	// jwx gets no other members, because it fails on nulls and on odd extras.
	var bare jsonobj.Object
	for _, name := range []string{"kty", "crv", "x", "y", "d"} {
		bare = bare.With(name, object.At(name))
	}
	parsed, err := jwx.ParseKey(bare.Bytes())
	if err != nil {
		return material{}, errors.New("a coordinate of the key is missing or is not base64url")
	}
	member := func(name string) []byte {
		value, _ := parsed.Get(name)
		b, _ := value.([]byte)
		return b
	}
	return material{x: member("x"), y: member("y"), d: member("d")}, nil
}

// publicKey builds a key from its coordinates. An Ed25519 key is left for newPublic to check.
func (s *suite) publicKey(x, y []byte) (crypto.PublicKey, error) {
	if !s.isECDSA() {
		return ed25519.PublicKey(x), nil
	}
	const uncompressed = 4 // the first byte of such a point in SEC 1
	point := slices.Concat([]byte{uncompressed}, toWidth(x, s.width), toWidth(y, s.width))
	key, err := ecdsa.ParseUncompressedPublicKey(s.curve, point)
	if err != nil {
		return nil, errOffCurve
	}
	return key, nil
}

// privateKey builds a key from a JWK's "d", and reports false if d is no key on the curve.
func (s *suite) privateKey(d []byte) (crypto.Signer, bool) {
	if s.isECDSA() {
		key, err := ecdsa.ParseRawPrivateKey(s.curve, toWidth(d, s.width))
		return key, err == nil
	}
	if len(d) != ed25519.SeedSize {
		return nil, false
	}
	return ed25519.NewKeyFromSeed(d), true
}

// toWidth restores the leading zeros that a number lost, and drops the one that
// Java's BigInteger adds as a sign. Any other excess stays, to be refused.
func toWidth(b []byte, width int) []byte {
	if len(b) == width+1 && b[0] == 0 {
		return b[1:]
	}
	zeros := make([]byte, max(width-len(b), 0), width)
	return append(zeros, b...)
}
