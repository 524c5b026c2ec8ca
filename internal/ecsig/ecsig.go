// Package ecsig converts ECDSA signatures between the ASN.1 DER of
// crypto.Signer and the fixed-width r||s of RFC 9421.
package ecsig

import (
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// Raw returns r||s, each left-padded to width bytes.
func Raw(der []byte, width int) ([]byte, bool) {
	var (
		input = cryptobyte.String(der)
		pair  cryptobyte.String
		r, s  []byte
	)
	if !input.ReadASN1(&pair, asn1.SEQUENCE) || !input.Empty() ||
		!pair.ReadASN1Integer(&r) || !pair.ReadASN1Integer(&s) || !pair.Empty() ||
		len(r) > width || len(s) > width {
		return nil, false
	}
	raw := make([]byte, 2*width)
	copy(raw[width-len(r):], r)
	copy(raw[2*width-len(s):], s)
	return raw, true
}

// IsDER reports whether sig is DER and cannot be a raw signature, which might
// look like DER by chance.
func IsDER(sig []byte) bool {
	if len(sig) == 64 || len(sig) == 96 {
		return false
	}
	_, ok := Raw(sig, 48)
	return ok
}
