package diagnose

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

var lf, crlf = []byte("\n"), []byte("\r\n")

func digestCause(h http.Header, body []byte) Cause {
	field := strings.Join(h["Content-Digest"], ", ")
	sum := sha256.Sum256(body)
	digits := hex.EncodeToString(sum[:])
	if strings.Contains(strings.ToLower(field), digits) || strings.Contains(field, base64.RawStdEncoding.EncodeToString([]byte(digits))) {
		return DigestHex
	}
	fits := func(bodies ...[]byte) bool {
		return slices.ContainsFunc(bodies, func(b []byte) bool { return digest.Check(field, b) == nil })
	}
	if fits(bytes.TrimSuffix(body, lf), bytes.TrimSuffix(body, crlf), bytes.TrimRight(body, "\r\n"), slices.Concat(body, lf), slices.Concat(body, crlf)) {
		return BodyTrailingNewline
	}
	unix := bytes.ReplaceAll(body, crlf, lf)
	if fits(unix, bytes.TrimSuffix(unix, lf), bytes.ReplaceAll(unix, lf, crlf)) {
		return BodyLineEnds
	}
	if json.Valid(body) && fits(layouts(body)...) {
		return BodyReserialized
	}
	if json.Valid(body) && slices.ContainsFunc(escapings(body), func(b []byte) bool { return fits(layouts(b)...) }) {
		return BodyEscaping
	}
	if fits(encodings(body)...) {
		return BodyEncoding
	}
	if reader, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		if plain, _ := io.ReadAll(io.LimitReader(reader, httpx.BodyLimit)); fits(plain) {
			return BodyCompressed
		}
	}
	return ""
}

// layouts returns valid JSON with the spacings that common encoders give it.
func layouts(text []byte) [][]byte {
	var compact bytes.Buffer
	_ = json.Compact(&compact, text)
	all := [][]byte{text, compact.Bytes(), slices.Concat(compact.Bytes(), lf), spaced(compact.Bytes())}
	// Indenting grows with the square of the depth, so only a small body is tried.
	if brackets := bytes.Count(text, []byte("[")) + bytes.Count(text, []byte("{")); brackets*compact.Len() < httpx.BodyLimit {
		for _, indent := range []string{"  ", "    "} {
			var indented bytes.Buffer
			_ = json.Indent(&indented, compact.Bytes(), "", indent)
			all = append(all, indented.Bytes(), slices.Concat(indented.Bytes(), lf))
		}
	}
	return all
}

// escapable matches each escape of JSON, and each character that some encoder escapes.
var escapable = regexp.MustCompile(`\\u[dD][89abAB]..\\u....|\\u....|\\.|[/<>&'=+]|[^\x00-\x7f]`)

// escapings returns valid JSON with its strings escaped as other encoders do it.
func escapings(text []byte) (all [][]byte) {
	for _, style := range []struct {
		slash, ascii bool   // whether / is escaped, and whether all beyond ASCII is
		also, format string // other characters that are, and in which form
	}{
		{},                          // JavaScript
		{true, true, "", `\u%04x`},  // PHP
		{slash: true},               // PHP with JSON_UNESCAPED_UNICODE, and Swift
		{false, true, "", `\u%04x`}, // Python, and PHP with JSON_UNESCAPED_SLASHES
		{false, false, "<>&\u2028\u2029", `\u%04x`},   // Go
		{false, false, "<>&'=\u2028\u2029", `\u%04x`}, // Gson
		{false, true, "<>&'+", `\u%04X`},              // .NET
	} {
		respelled := escapable.ReplaceAllFunc(text, func(match []byte) (out []byte) {
			s := string(match)
			if match[0] == '\\' {
				_ = json.Unmarshal(slices.Concat([]byte(`"`), match, []byte(`"`)), &s)
			}
			switch r, _ := utf8.DecodeRuneInString(s); {
			case r < ' ' || r == '"' || r == '\\':
				return match
			case r == '/' && style.slash:
				return []byte(`\/`)
			case r >= utf8.RuneSelf && style.ascii || strings.ContainsRune(style.also, r):
				for _, unit := range utf16.AppendRune(nil, r) {
					out = fmt.Appendf(out, style.format, unit)
				}
				return out
			}
			return []byte(s)
		})
		if !bytes.Equal(respelled, text) && !slices.ContainsFunc(all, func(b []byte) bool { return bytes.Equal(b, respelled) }) && json.Valid(respelled) {
			all = append(all, respelled)
		}
	}
	return all
}

// encodings returns the bytes that the same text has when one side takes it for
// UTF-8 and the other does not.
func encodings(body []byte) (all [][]byte) {
	for _, e := range []encoding.Encoding{
		charmap.ISO8859_1, charmap.Windows1252, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, convert := range []func([]byte) ([]byte, error){e.NewEncoder().Bytes, e.NewDecoder().Bytes} {
			if converted, err := convert(body); err == nil {
				all = append(all, converted)
			}
		}
	}
	// For a character that the encoding lacks, Java and .NET write "?", and Node.js its low byte.
	var ascii, latin1, low []byte
	for _, r := range string(body) {
		ascii, latin1 = append(ascii, narrow(r, 0x7f)), append(latin1, narrow(r, 0xff))
		for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
			low = append(low, byte(unit&0xff))
		}
	}
	return append(all, ascii, latin1, low)
}

func narrow(r, highest rune) byte {
	if r > highest {
		return '?'
	}
	return byte(r & 0xff)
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
