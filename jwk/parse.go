package jwk

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jwx "github.com/lestrrat-go/jwx/v2/jwk"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const maxFile = 64 << 10

var (
	errRSA        = fmt.Errorf("%w: this is an RSA key; %s", ErrUnsupported, supported)
	errOffCurve   = errors.New("the key's point is not on its curve")
	errPublicOnly = errors.New("this is only a public key; signing needs the private key")
	errFileSize   = fmt.Errorf("a key file may have %d bytes at most", maxFile)
)

// ParsePrivate loads a private key from PEM (PKCS#8 or SEC1) or a private JWK,
// of 64 KiB at most. Line ends, indentation, a byte-order mark and other PEM
// blocks such as EC PARAMETERS do not matter. A JWK keeps its "kid".
func ParsePrivate(data []byte) (*PrivateKey, error) {
	return parseFile(data, parsePrivateJWK, parsePrivatePEM)
}

// ParsePublic loads a public key from a JWK or PEM ("PUBLIC KEY"). Given a
// private key, it fails with [ErrPrivate].
func ParsePublic(data []byte) (PublicKey, error) {
	return parseFile(data, parsePublicJWK, parsePublicPEM)
}

func parseFile[K *PrivateKey | PublicKey](data []byte, fromJWK, fromPEM func([]byte) (K, error)) (K, error) {
	var none K
	if len(data) > maxFile {
		return none, errFileSize
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	text := bytes.TrimSpace(data)
	if !bytes.HasPrefix(text, []byte("{")) {
		return fromPEM(text)
	}
	if line := jsonobj.BrokenLine(data); line > 0 {
		return none, fmt.Errorf("the JWK is not valid JSON, at line %d", line)
	}
	return fromJWK(text)
}

func parsePublicJWK(data []byte) (PublicKey, error) {
	object, err := jsonobj.Parse(data)
	if err != nil {
		return PublicKey{}, fmt.Errorf("the JWK is %w", err)
	}
	return publicFrom(object)
}

func publicFrom(object jsonobj.Object) (PublicKey, error) {
	for _, name := range []string{"d", "p", "q", "dp", "dq", "qi", "oth", "k"} {
		if value, err := object.Get(name); value != nil || err != nil {
			return PublicKey{}, fmt.Errorf("%w (%q), so others can sign with it; replace it", ErrPrivate, name)
		}
	}
	public, _, err := decodeJWK(object, "verify")
	return public, err
}

func parsePrivateJWK(data []byte) (*PrivateKey, error) {
	object, err := jsonobj.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("the JWK is %w", err)
	}
	switch {
	case object.At("keys") != nil:
		return nil, errors.New("this is a key set or a profile; give one private JWK")
	case object.At("ciphertext") != nil:
		return nil, errEncrypted
	case object.At("d") == nil && object.At("x") != nil:
		return nil, errPublicOnly
	}
	public, d, err := decodeJWK(object, "sign")
	if err != nil {
		return nil, err
	}
	var signer crypto.Signer
	switch s := public.suite; {
	case s.curve != nil && len(d) <= s.width:
		signer, err = ecdsa.ParseRawPrivateKey(s.curve, leftPad(d, s.width))
	case s.curve == nil && len(d) == ed25519.SeedSize:
		signer = ed25519.NewKeyFromSeed(d)
	}
	if signer == nil || err != nil {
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
	s, err := suiteFor(object, operation)
	if err != nil {
		return PublicKey{}, nil, err
	}
	// jwx gets the key material alone, as it fails on nulls and odd extras.
	var material jsonobj.Object
	for _, name := range []string{"kty", "crv", "x", "y", "d"} {
		material = material.With(name, object.At(name))
	}
	parsed, err := jwx.ParseKey(material.Bytes())
	if err != nil { // not wrapped: it may quote the key
		return PublicKey{}, nil, errors.New("a coordinate of the key is missing or is not base64url")
	}
	part := func(name string) []byte {
		value, _ := parsed.Get(name)
		b, _ := value.([]byte)
		return b
	}
	var key crypto.PublicKey = ed25519.PublicKey(part("x"))
	if s.curve != nil {
		point := slices.Concat([]byte{4}, leftPad(part("x"), s.width), leftPad(part("y"), s.width))
		if key, err = ecdsa.ParseUncompressedPublicKey(s.curve, point); err != nil {
			return PublicKey{}, nil, errOffCurve
		}
	}
	if public, err = newPublic(key); err != nil {
		return PublicKey{}, nil, err
	}
	if id := object.Text("kid"); id != "" {
		public.id = id
	}
	return public, part("d"), nil
}

// suiteFor checks every member but the key material.
func suiteFor(object jsonobj.Object, operation string) (*suite, error) {
	for _, name := range []string{"kty", "crv", "kid", "use", "alg"} {
		value, err := object.Get(name)
		if err != nil {
			return nil, fmt.Errorf("in the key, %w", err)
		}
		if _, ok := jsonobj.String(value); value != nil && !ok {
			return nil, fmt.Errorf("the key's %q is not a string", name)
		}
	}
	if use := object.Text("use"); use != "" && use != "sig" {
		return nil, fmt.Errorf(`%w: its "use" is not "sig"`, ErrNotForSigning)
	}
	if value, err := object.Get("key_ops"); value != nil || err != nil {
		var operations []string
		if json.Unmarshal(value, &operations) != nil || !slices.Contains(operations, operation) {
			return nil, fmt.Errorf(`%w: its "key_ops" do not include %q`, ErrNotForSigning, operation)
		}
	}
	kty, crv, alg := object.Text("kty"), object.Text("crv"), object.Text("alg")
	s := findSuite(func(s *suite) bool { return s.kty == kty && s.crv == crv })
	switch {
	case kty == "":
		return nil, errors.New(`the key has no "kty"`)
	case kty == "RSA":
		return nil, errRSA
	case s == nil:
		return nil, fmt.Errorf(`%w: its "kty" and "crv" must be exactly EC with P-256 or P-384, or OKP with Ed25519`, ErrUnsupported)
	// RFC 9864 gives EdDSA on this curve a second name.
	case alg != "" && alg != string(s.alg) && (s.alg != Ed25519 || alg != "Ed25519"):
		return nil, fmt.Errorf(`the key's "alg" does not fit its curve, which needs %s`, s.alg)
	}
	return s, nil
}

func leftPad(b []byte, width int) []byte {
	return append(make([]byte, max(width-len(b), 0), width), b...)
}
