package jwk

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"

	jwx "github.com/lestrrat-go/jwx/v2/jwk"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const maxFile = 64 << 10

// startsJSON leaves out an INI file's "[section]", below which PEM may stand.
var startsJSON = regexp.MustCompile(`^(\{|\[\s*[{\]])`)

var (
	errRSA        = fmt.Errorf("%w: this is an RSA key; %s", ErrUnsupported, supported)
	errOffCurve   = errors.New("the key's point is not on its curve")
	errPublicOnly = errors.New("this is only a public key; signing needs the private key")
	errFileSize   = fmt.Errorf("a key file may have %d bytes at most", maxFile)
)

// ParsePrivate loads a private key from a file's contents, of 64 KiB at most.
// The key may be PKCS#8 or SEC1, in PEM or DER, or a private JWK. The JWK may
// stand in a key set or a JSON array, if no other key there is private. It keeps
// its "kid". Line ends, indentation, a byte-order mark and other PEM blocks such
// as EC PARAMETERS do not matter.
func ParsePrivate(data []byte) (*PrivateKey, error) {
	return parseFile(data, "d", parsePrivateJWK, parsePrivateBlocks)
}

// ParsePublic loads a public key from PEM ("PUBLIC KEY"), DER or a JWK, which
// may be the only key of a key set or a JSON array. For several keys, use
// [ParseSet]. Given a private key, it fails with [ErrPrivate].
func ParsePublic(data []byte) (PublicKey, error) {
	return parseFile(data, "kty", parsePublicJWK, parsePublicBlocks)
}

// parseFile reads any of the formats. Of a key set, it takes the key that has member.
func parseFile[K *PrivateKey | PublicKey](data []byte, member string, fromJWK func([]byte) (K, error), fromBlocks func([]*pem.Block) (K, error)) (K, error) {
	var none K
	if len(data) > maxFile {
		return none, errFileSize
	}
	if block := derBlock(data); block != nil {
		return fromBlocks([]*pem.Block{block})
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	text := bytes.TrimSpace(data)
	if !startsJSON.Match(text) {
		return fromBlocks(pemBlocks(text))
	}
	if line := jsonobj.BrokenLine(data); line > 0 {
		return none, fmt.Errorf("the JWK is not valid JSON, at line %d", line)
	}
	text, err := onlyJWK(text, member)
	if err != nil {
		return none, err
	}
	return fromJWK(text)
}

// onlyJWK takes a JWK out of the key set or array that it may stand in.
func onlyJWK(text []byte, member string) ([]byte, error) {
	list := text
	if object, err := jsonobj.Parse(text); err == nil {
		if list = object.At("keys"); list == nil {
			if !slices.ContainsFunc(object, func(m jsonobj.Member) bool { return m.Name == "kty" || m.Name == "ciphertext" }) {
				return nil, fmt.Errorf(`%w: the JSON has no "kty", as a JWK has, and no "keys", as a key set has`, ErrFormat)
			}
			return text, nil
		}
	}
	var all []json.RawMessage
	if json.Unmarshal(list, &all) != nil || len(all) == 0 {
		return nil, errors.New("the key set has no keys")
	}
	fitting := slices.DeleteFunc(slices.Clone(all), func(key json.RawMessage) bool {
		object, _ := jsonobj.Parse(key)
		return object.At(member) == nil
	})
	if len(fitting) > 1 {
		return nil, fmt.Errorf("the key set has %d keys to choose from; keep one to a file", len(fitting))
	}
	return append(fitting, all[0])[0], nil // if none fits, the first one's error says why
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
	case s.curve != nil:
		signer, err = ecdsa.ParseRawPrivateKey(s.curve, toWidth(d, s.width))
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
		point := slices.Concat([]byte{4}, toWidth(part("x"), s.width), toWidth(part("y"), s.width))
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

// toWidth restores the leading zeros that a number lost, and drops the one that
// Java's BigInteger adds as a sign. Any other excess stays, to be refused.
func toWidth(b []byte, width int) []byte {
	if len(b) == width+1 && b[0] == 0 {
		return b[1:]
	}
	return append(make([]byte, max(width-len(b), 0), width), b...)
}
