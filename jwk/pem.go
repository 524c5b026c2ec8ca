package jwk

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

var errEncrypted = errors.New("the key is encrypted; decrypt it first (for PEM: openssl pkey -in FILE -out PLAIN)")

func errDamaged(err error) error {
	return fmt.Errorf("the key is damaged or of another type (%s): %w", useSupported, err)
}

func pemBlocks(text []byte) []*pem.Block {
	// A key pasted from YAML or a terminal is indented, which encoding/pem refuses.
	text = trimLines(text)
	var blocks []*pem.Block
	for {
		block, rest := pem.Decode(text)
		if block == nil {
			return blocks
		}
		blocks = append(blocks, block)
		text = rest
	}
}

// trimLines removes the space around each line, and ends each with \n.
func trimLines(text []byte) []byte {
	isLineEnd := func(r rune) bool { return r == '\r' || r == '\n' }
	var trimmed []byte
	for line := range bytes.FieldsFuncSeq(text, isLineEnd) {
		trimmed = append(trimmed, bytes.TrimSpace(line)...)
		trimmed = append(trimmed, '\n')
	}
	return trimmed
}

// derBlock returns a DER key under the label that PEM would give it, or nil if data is no such key.
func derBlock(data []byte) *pem.Block {
	input := cryptobyte.String(data)
	var der cryptobyte.String
	if !input.ReadASN1Element(&der, asn1.SEQUENCE) {
		return nil
	}
	label := derLabel(der)
	if label == "" {
		return nil
	}
	return &pem.Block{Type: label, Bytes: der}
}

// derLabel tells the formats apart by their first two fields. It returns "" for an unknown one.
func derLabel(der cryptobyte.String) string {
	var fields cryptobyte.String
	if !der.ReadASN1(&fields, asn1.SEQUENCE) {
		return ""
	}
	var first cryptobyte.String
	var firstTag asn1.Tag
	if !fields.ReadAnyASN1(&first, &firstTag) {
		return ""
	}
	startsWithVersion := firstTag == asn1.INTEGER && len(first) == 1 && first[0] <= 1
	startsWithAlgorithm := firstTag == asn1.SEQUENCE
	switch {
	case startsWithVersion && fields.PeekASN1Tag(asn1.SEQUENCE):
		return "PRIVATE KEY"
	case startsWithVersion && fields.PeekASN1Tag(asn1.OCTET_STRING):
		return "EC PRIVATE KEY"
	case startsWithVersion && fields.PeekASN1Tag(asn1.INTEGER):
		return "RSA PRIVATE KEY"
	case startsWithAlgorithm && fields.PeekASN1Tag(asn1.OCTET_STRING):
		return "ENCRYPTED PRIVATE KEY"
	case startsWithAlgorithm && fields.PeekASN1Tag(asn1.BIT_STRING):
		return "PUBLIC KEY"
	}
	return ""
}

// ofType returns the blocks whose type ends in suffix.
func ofType(blocks []*pem.Block, suffix string) []*pem.Block {
	var found []*pem.Block
	for _, block := range blocks {
		if strings.HasSuffix(block.Type, suffix) {
			found = append(found, block)
		}
	}
	return found
}

func onlyBlock(blocks []*pem.Block) (*pem.Block, error) {
	switch len(blocks) {
	case 0:
		return nil, errUnknownForm
	case 1:
		return blocks[0], nil
	default:
		return nil, fmt.Errorf("found %d keys; keep one to a file", len(blocks))
	}
}

func parsePrivateBlocks(all []*pem.Block) (*PrivateKey, error) {
	blocks := ofType(all, "PRIVATE KEY")
	hasPublic := len(ofType(all, "PUBLIC KEY")) > 0 || len(ofType(all, "CERTIFICATE")) > 0
	if len(blocks) == 0 && hasPublic {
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
		return nil, errUnknownForm
	case block.Type == "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	if err != nil {
		return nil, errDamaged(err)
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("%w: a key-agreement key, which cannot sign; %s", ErrUnsupported, useSupported)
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
		return PublicKey{}, errDamaged(err)
	}
	return newPublic(key)
}
