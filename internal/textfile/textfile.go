// Package textfile turns a saved file into UTF-8 text.
package textfile

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode follows and drops a byte-order mark. Without one, data is unchanged.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	return text
}
