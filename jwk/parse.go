package jwk

// This file tells the formats of key files apart. pem.go reads PEM and DER, and decode.go reads a JWK.

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const maxFile = 64 << 10

// startsJSON does not match an INI file's "[section]", below which there may be PEM.
var startsJSON = regexp.MustCompile(`^(\{|\[\s*[{\]])`)

var (
	errRSA        = fmt.Errorf("%w: this is an RSA key; %s", ErrUnsupported, useSupported)
	errOffCurve   = errors.New("the key's point is not on its curve")
	errPublicOnly = errors.New("this is only a public key; signing needs the private key")
	errFileSize   = fmt.Errorf("a key file may have %d bytes at most", maxFile)

	errUnknownForm = errors.New("found no whole key in a form that loads, which is PEM or DER (PKCS#8 or SEC1), " +
		`a JWK or a key set. A key in base64, on one line with \n for its line ends, or inside a .env file, ` +
		"a Kubernetes Secret, other JSON or text, PKCS#12, a Java keystore, a certificate or an OpenSSH file " +
		"must be unwrapped first; ucpsig's docs/keys.md has the commands")
)

// ParsePrivate loads a private key from a file's contents, of 64 KiB at most.
// The key may be PKCS#8 or SEC1, in PEM or DER, or a private JWK. Line ends,
// indentation, a byte-order mark and other PEM blocks such as EC PARAMETERS do not
// matter. An RSA, encrypted or public-only key gets an error that says which it is.
//
// A JWK may stand in a key set or a JSON array, if no other key there is private. It
// keeps its "kid". A coordinate may have the extra zero byte of Java's BigInteger.
func ParsePrivate(data []byte) (*PrivateKey, error) {
	file, err := readKeyFile(data)
	if err != nil {
		return nil, err
	}
	if file.json == nil {
		return parsePrivateBlocks(file.blocks)
	}
	key, err := pickJWK(file.json, "d")
	if err != nil {
		return nil, err
	}
	return decodePrivate(key)
}

// ParsePublic loads a public key from PEM ("PUBLIC KEY"), DER or a JWK, which
// may be the only key of a key set or a JSON array. For several keys, use
// [ParseSet]. Given a private key, it fails with [ErrPrivate].
func ParsePublic(data []byte) (PublicKey, error) {
	file, err := readKeyFile(data)
	if err != nil {
		return PublicKey{}, err
	}
	if file.json == nil {
		return parsePublicBlocks(file.blocks)
	}
	key, err := pickJWK(file.json, "kty")
	if err != nil {
		return PublicKey{}, err
	}
	return decodePublic(key)
}

// A keyFile is either valid JSON, or the PEM blocks that were found, which may be none.
type keyFile struct {
	json   []byte
	blocks []*pem.Block // DER counts as one block
}

func readKeyFile(data []byte) (keyFile, error) {
	if len(data) > maxFile {
		return keyFile{}, errFileSize
	}
	if block := derBlock(data); block != nil {
		return keyFile{blocks: []*pem.Block{block}}, nil
	}
	// These decoders replace what they cannot read, and never fail.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	text := bytes.TrimSpace(data)
	if len(text) == 0 {
		return keyFile{}, errors.New("the key file is empty")
	}
	if !startsJSON.Match(text) {
		return keyFile{blocks: pemBlocks(text)}, nil
	}
	if line := jsonobj.BrokenLine(data); line > 0 {
		return keyFile{}, fmt.Errorf("the JWK is not valid JSON, at line %d", line)
	}
	return keyFile{json: text}, nil
}

// pickJWK returns text if it is a JWK. Of a key set or an array, it returns the one key that has member.
func pickJWK(text []byte, member string) (jsonobj.Object, error) {
	object, err := jsonobj.Parse(text)
	if err != nil {
		return pickFromArray(text, member)
	}
	if keys := object.At("keys"); keys != nil {
		return pickFromArray(keys, member)
	}
	isJWK := slices.ContainsFunc(object, func(m jsonobj.Member) bool {
		return m.Name == "kty" || m.Name == "ciphertext" // the second marks an encrypted one
	})
	if !isJWK {
		return nil, errUnknownForm
	}
	return object, nil
}

func pickFromArray(array []byte, member string) (jsonobj.Object, error) {
	all := jsonobj.Elements(array)
	if len(all) == 0 {
		return nil, errors.New("the key set has no keys")
	}
	var fitting []jsonobj.Object
	for _, key := range all {
		object, _ := jsonobj.Parse(key) // what is no object has no members
		if object.At(member) != nil {
			fitting = append(fitting, object)
		}
	}
	switch len(fitting) {
	case 0:
		first, _ := jsonobj.Parse(all[0])
		return first, nil // decoding it will say why it does not fit
	case 1:
		return fitting[0], nil
	default:
		return nil, fmt.Errorf("the key set has %d keys to choose from; keep one to a file", len(fitting))
	}
}
