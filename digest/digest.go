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
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// maxField bounds parsing. All registered algorithms together need 400 bytes.
const maxField = 8 << 10

// Make returns the field value for body: "sha-256=:<base64>:".
func Make(body []byte) string { return format(sha256.Sum256(body)) }

func format(sum [sha256.Size]byte) string {
	return "sha-256=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"
}

// Check returns nil if field has a sha-256 member that matches body. Other
// members are ignored. Join a field of several lines with ", ". One longer than
// 8 KiB is refused.
func Check(field string, body []byte) error {
	if len(field) > maxField {
		return fmt.Errorf("the Content-Digest is longer than %d bytes", maxField)
	}
	sum := sha256.Sum256(body)
	if field == format(sum) { // as nearly every sender writes it
		return nil
	}
	members, err := sfv.Dictionary([]string{field})
	if err != nil {
		return fmt.Errorf("the Content-Digest is not of the form sha-256=:<base64>: (%w)", err)
	}
	got, ok := sfv.Member[[]byte](members, "sha-256")
	switch {
	case !ok:
		return errors.New("the Content-Digest has no member sha-256=:<base64>:, with the colons")
	case len(got) != len(sum):
		return fmt.Errorf("the Content-Digest holds %d bytes where sha-256 has %d; "+
			"it must be the base64 of the raw hash, not hex", len(got), len(sum))
	case !bytes.Equal(got, sum[:]):
		return errors.New("the Content-Digest does not match the body")
	}
	return nil
}
