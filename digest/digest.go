// Package digest makes and checks the Content-Digest field of RFC 9530.
//
// Most programs need none of it, because the signers and verifiers in package
// signature make and check the field themselves. To do that by hand, use [Make] and
// [Check], which use SHA-256 as UCP does.
//
// A digest is a hash of the body exactly as it is sent. Compute it after any
// compression, and do not parse and re-encode the body first.
package digest

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// ErrMismatch is wrapped by the error for a digest that is well formed but does
// not match the body.
var ErrMismatch = errors.New("does not match the body")

// maxField bounds parsing. All registered algorithms together need 400 bytes.
const maxField = 8 << 10

// Make returns the field value for body: "sha-256=:<base64>:".
func Make(body []byte) string {
	sum := sha256.Sum256(body)
	return format("sha-256", sum[:])
}

// Check returns nil if field has a sha-256 member that matches body. Other
// members are ignored. Join a field of several lines with ", ". One longer than
// 8 KiB is refused.
func Check(field string, body []byte) error {
	sum := sha256.Sum256(body)
	return check(field, "sha-256", sum[:])
}

// MakeSHA512 is [Make] for RFC 9530's other algorithm, which UCP does not use.
func MakeSHA512(body []byte) string {
	sum := sha512.Sum512(body)
	return format("sha-512", sum[:])
}

// CheckSHA512 is [Check] for the sha-512 member.
func CheckSHA512(field string, body []byte) error {
	sum := sha512.Sum512(body)
	return check(field, "sha-512", sum[:])
}

func format(algorithm string, sum []byte) string {
	return algorithm + "=:" + base64.StdEncoding.EncodeToString(sum) + ":"
}

func check(field, algorithm string, sum []byte) error {
	if len(field) > maxField {
		return fmt.Errorf("the Content-Digest is longer than %d bytes", maxField)
	}
	members, err := sfv.Dictionary([]string{field})
	if err != nil {
		return fmt.Errorf("the Content-Digest is not of the form %s=:<base64>: (%w)", algorithm, err)
	}
	got, ok := sfv.Member[[]byte](members, algorithm)
	switch {
	case !ok:
		return fmt.Errorf("the Content-Digest has no member %s=:<base64>:, with the colons", algorithm)
	case len(got) != len(sum):
		return fmt.Errorf("the Content-Digest holds %d bytes where %s has %d; "+
			"it must be the base64 of the raw hash, not hex", len(got), algorithm, len(sum))
	case !bytes.Equal(got, sum):
		return fmt.Errorf("the Content-Digest %w", ErrMismatch)
	}
	return nil
}
