package diagnose

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/digest"
)

func digestCause(field string, body []byte) Cause {
	sum := sha256.Sum256(body)
	digits := hex.EncodeToString(sum[:])
	if strings.Contains(strings.ToLower(field), digits) || strings.Contains(field, base64.RawStdEncoding.EncodeToString([]byte(digits))) {
		return DigestHex
	}
	fits := func(bodies ...[]byte) bool {
		return slices.ContainsFunc(bodies, func(b []byte) bool { return digest.Check(field, b) == nil })
	}
	lf, crlf := []byte("\n"), []byte("\r\n")
	if fits(bytes.TrimSuffix(body, lf), bytes.TrimSuffix(body, crlf), bytes.TrimRight(body, "\r\n"), slices.Concat(body, lf), slices.Concat(body, crlf)) {
		return BodyTrailingNewline
	}
	unix := bytes.ReplaceAll(body, crlf, lf)
	if fits(unix, bytes.TrimSuffix(unix, lf), bytes.ReplaceAll(unix, lf, crlf)) {
		return BodyLineEnds
	}
	var compact bytes.Buffer
	if json.Compact(&compact, body) == nil && fits(compact.Bytes(), slices.Concat(compact.Bytes(), lf), spaced(compact.Bytes())) {
		return BodyReserialized
	}
	return ""
}

// spaced writes compact JSON as Python's json.dumps does by default.
func spaced(compact []byte) []byte {
	var (
		out             []byte
		quoted, escaped bool
	)
	for _, c := range compact {
		out = append(out, c)
		switch {
		case escaped:
			escaped = false
		case c == '\\':
			escaped = true
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ',' || c == ':'):
			out = append(out, ' ')
		}
	}
	return out
}
