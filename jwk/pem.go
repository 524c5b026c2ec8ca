package jwk

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

var (
	errEncrypted = errors.New("the key is encrypted; decrypt it first (for PEM: openssl pkey -in FILE -out PLAIN)")
	errNoPEM     = fmt.Errorf("%w: found neither a JWK, nor DER, nor a complete PEM key with its BEGIN and END markers on lines of their own "+
		`(if a key is wrapped in something else, the command "ucpsig keys FILE" says how to take it out)`, ErrFormat)
)

func pemBlocks(text []byte) []*pem.Block {
	// A key pasted from YAML or a terminal is indented, which encoding/pem refuses.
	var rest []byte
	for line := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
		rest = append(append(rest, bytes.TrimSpace(line)...), '\n')
	}
	var blocks []*pem.Block
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return blocks
		}
		blocks = append(blocks, block)
	}
}

// derBlock returns a DER key under the label that PEM would give it, or nil if
// data is no such key. The formats differ in their first two elements.
func derBlock(data []byte) *pem.Block {
	var der, fields, first cryptobyte.String
	var tag asn1.Tag
	if input := cryptobyte.String(data); !input.ReadASN1Element(&der, asn1.SEQUENCE) {
		return nil
	}
	block := &pem.Block{Bytes: der}
	if !der.ReadASN1(&fields, asn1.SEQUENCE) || !fields.ReadAnyASN1(&first, &tag) {
		return nil
	}
	switch versioned := tag == asn1.INTEGER && len(first) == 1 && first[0] <= 1; {
	case versioned && fields.PeekASN1Tag(asn1.SEQUENCE):
		block.Type = "PRIVATE KEY"
	case versioned && fields.PeekASN1Tag(asn1.OCTET_STRING):
		block.Type = "EC PRIVATE KEY"
	case versioned && fields.PeekASN1Tag(asn1.INTEGER):
		block.Type = "RSA PRIVATE KEY"
	case tag == asn1.SEQUENCE && fields.PeekASN1Tag(asn1.OCTET_STRING):
		block.Type = "ENCRYPTED PRIVATE KEY"
	case tag == asn1.SEQUENCE && fields.PeekASN1Tag(asn1.BIT_STRING):
		block.Type = "PUBLIC KEY"
	default:
		return nil
	}
	return block
}

// ofType returns the blocks whose type ends in suffix.
func ofType(blocks []*pem.Block, suffix string) []*pem.Block {
	return slices.DeleteFunc(slices.Clone(blocks), func(b *pem.Block) bool { return !strings.HasSuffix(b.Type, suffix) })
}

func onlyBlock(blocks []*pem.Block) (*pem.Block, error) {
	switch len(blocks) {
	case 0:
		return nil, errNoPEM
	case 1:
		return blocks[0], nil
	default:
		return nil, fmt.Errorf("found %d keys; keep one to a file", len(blocks))
	}
}

func parsePrivateBlocks(all []*pem.Block) (*PrivateKey, error) {
	blocks := ofType(all, "PRIVATE KEY")
	if len(blocks) == 0 && len(ofType(all, "PUBLIC KEY"))+len(ofType(all, "CERTIFICATE")) > 0 {
		return nil, errPublicOnly
	}
	block, err := onlyBlock(blocks)
	if err != nil {
		return nil, err
	}
	var key crypto.PrivateKey
	switch {
	case block.Type == "RSA PRIVATE KEY":
		return nil, errRSA
	case block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
		return nil, errEncrypted
	case block.Type == "OPENSSH PRIVATE KEY":
		return nil, errors.New("this is an OpenSSH key; use PKCS#8, SEC1 or a JWK")
	case block.Type == "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	if err != nil {
		return nil, fmt.Errorf("the key is damaged or of another type (%s): %w", supported, err)
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("%w: a key-agreement key, which cannot sign; %s", ErrUnsupported, supported)
	}
	return FromSigner(signer)
}

func parsePublicBlocks(all []*pem.Block) (PublicKey, error) {
	if len(ofType(all, "PRIVATE KEY")) > 0 {
		return PublicKey{}, ErrPrivate
	}
	block, err := onlyBlock(ofType(all, "PUBLIC KEY"))
	if err != nil {
		return PublicKey{}, err
	}
	if block.Type == "RSA PUBLIC KEY" {
		return PublicKey{}, errRSA
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return PublicKey{}, fmt.Errorf("the key is damaged or of another type (%s): %w", supported, err)
	}
	return newPublic(key)
}
