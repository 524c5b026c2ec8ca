package jwk

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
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

// The bytes with which DER starts a value of each type.
const integer, bitString, octetString, sequence = 0x02, 0x03, 0x04, 0x30

// derLabels tells the formats of keys apart by the types of their first two fields.
var derLabels = map[[2]byte]string{
	{integer, sequence}:     "PRIVATE KEY",
	{integer, octetString}:  "EC PRIVATE KEY",
	{integer, integer}:      "RSA PRIVATE KEY",
	{sequence, octetString}: "ENCRYPTED PRIVATE KEY",
	{sequence, bitString}:   "PUBLIC KEY",
}

// derBlock returns a DER key under the label that PEM would give it, or nil if data is no such key.
func derBlock(data []byte) *pem.Block {
	var fields struct{ First, Second asn1.RawValue }
	rest, err := asn1.Unmarshal(data, &fields)
	if err != nil {
		return nil
	}
	first := fields.First
	label := derLabels[[2]byte{first.FullBytes[0], fields.Second.FullBytes[0]}]
	hasOtherVersion := first.Tag == integer && (len(first.Bytes) != 1 || first.Bytes[0] > 1) // as PKCS#12 does
	if label == "" || hasOtherVersion {
		return nil
	}
	return &pem.Block{Type: label, Bytes: data[:len(data)-len(rest)]}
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
