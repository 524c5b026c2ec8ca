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
)

var (
	errEncrypted = errors.New("the key is encrypted; decrypt it first (for PEM: openssl pkey -in FILE -out PLAIN)")
	errNoPEM     = errors.New("found neither a JWK, which starts with {, nor a complete PEM key with its BEGIN and END markers on lines of their own")
)

// pemBlocks returns the blocks whose type ends in one of suffixes.
func pemBlocks(text []byte, suffixes ...string) []*pem.Block {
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
		if slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(block.Type, s) }) {
			blocks = append(blocks, block)
		}
	}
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

func parsePrivatePEM(text []byte) (*PrivateKey, error) {
	blocks := pemBlocks(text, "PRIVATE KEY")
	if len(blocks) == 0 && len(pemBlocks(text, "PUBLIC KEY", "CERTIFICATE")) > 0 {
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
		return nil, fmt.Errorf("the PEM key is damaged or of another type (%s): %w", supported, err)
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("%w: a key-agreement key, which cannot sign; %s", ErrUnsupported, supported)
	}
	return FromSigner(signer)
}

func parsePublicPEM(text []byte) (PublicKey, error) {
	if len(pemBlocks(text, "PRIVATE KEY")) > 0 {
		return PublicKey{}, ErrPrivate
	}
	block, err := onlyBlock(pemBlocks(text, "PUBLIC KEY"))
	if err != nil {
		return PublicKey{}, err
	}
	if block.Type == "RSA PUBLIC KEY" {
		return PublicKey{}, errRSA
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return PublicKey{}, fmt.Errorf("the PEM key is damaged or of another type (%s): %w", supported, err)
	}
	return newPublic(key)
}
