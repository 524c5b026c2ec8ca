// Package ecsig converts ECDSA signatures between the ASN.1 DER of
// crypto.Signer and the fixed-width r||s of RFC 9421.
package ecsig

import (
	"bytes"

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

// AppendDER appends r||s, of 96 bytes at most, as DER. ecdsa.Verify would do the
// same, by way of big integers and a dozen allocations.
//
//nolint:gosec // every length is below 128, so one byte holds it
func AppendDER(der, raw []byte) []byte {
	start := len(der)
	der = append(der, byte(asn1.SEQUENCE), 0)
	for _, n := range [...][]byte{raw[:len(raw)/2], raw[len(raw)/2:]} {
		if n = bytes.TrimLeft(n, "\x00"); len(n) == 0 || n[0] >= 0x80 {
			der = append(der, byte(asn1.INTEGER), byte(len(n)+1), 0)
		} else {
			der = append(der, byte(asn1.INTEGER), byte(len(n)))
		}
		der = append(der, n...)
	}
	der[start+1] = byte(len(der) - start - 2)
	return der
}
