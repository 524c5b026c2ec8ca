package diagnose

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

var (
	lf   = []byte("\n")
	crlf = []byte("\r\n")
)

// digestCause looks for the change to a body that keeps it from matching its digest.
func digestCause(h http.Header, body []byte) Cause {
	field := strings.Join(h["Content-Digest"], ", ")
	fits := func(candidate []byte) bool { return digest.Check(field, candidate) == nil }
	fitsInSomeLayout := func(text []byte) bool { return slices.ContainsFunc(layouts(text), fits) }
	isJSON := json.Valid(body)
	switch {
	case hasHexDigest(field, body):
		return DigestHex
	case slices.ContainsFunc(finalNewlines(body), fits):
		return BodyTrailingNewline
	case slices.ContainsFunc(lineEnds(body), fits):
		return BodyLineEnds
	case isJSON && fitsInSomeLayout(body):
		return BodyReserialized
	case isJSON && slices.ContainsFunc(escapings(body), fitsInSomeLayout):
		return BodyEscaping
	case slices.ContainsFunc(encodings(body), fits):
		return BodyEncoding
	}
	if plain, err := httpx.Gunzip(body, httpx.BodyLimit); err == nil && fits(plain) {
		return BodyCompressed
	}
	return ""
}

// hasHexDigest reports whether field has the body's SHA-256 in hex, or that hex in base64.
func hasHexDigest(field string, body []byte) bool {
	sum := sha256.Sum256(body)
	digits := hex.EncodeToString(sum[:])
	encoded := base64.RawStdEncoding.EncodeToString([]byte(digits))
	return strings.Contains(strings.ToLower(field), digits) || strings.Contains(field, encoded)
}

// finalNewlines returns body with a newline removed from its end, or added to it.
func finalNewlines(body []byte) [][]byte {
	return [][]byte{
		bytes.TrimSuffix(body, lf),
		bytes.TrimSuffix(body, crlf),
		bytes.TrimRight(body, "\r\n"),
		slices.Concat(body, lf),
		slices.Concat(body, crlf),
	}
}

// lineEnds returns body with the line ends of Unix and of Windows.
func lineEnds(body []byte) [][]byte {
	unix := bytes.ReplaceAll(body, crlf, lf)
	return [][]byte{unix, bytes.TrimSuffix(unix, lf), bytes.ReplaceAll(unix, lf, crlf)}
}

// layouts returns valid JSON with the spacings that common encoders give it.
func layouts(text []byte) [][]byte {
	compact := layOut(text)
	spaced := layOut(text, jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true)) // Python's default
	all := [][]byte{text, compact, slices.Concat(compact, lf), spaced}

	// Indenting grows with the square of the depth, so only a small body is tried.
	brackets := bytes.Count(text, []byte("[")) + bytes.Count(text, []byte("{"))
	if brackets*len(compact) >= httpx.BodyLimit {
		return all
	}
	for _, indent := range []string{"  ", "    "} {
		indented := layOut(text, jsontext.WithIndent(indent), jsontext.SpaceAfterColon(true))
		all = append(all, indented, slices.Concat(indented, lf))
	}
	return all
}

// layOut changes only the spacing of valid JSON.
func layOut(text []byte, spacing ...jsontext.Options) []byte {
	value := jsontext.Value(text).Clone()
	_ = value.Compact(spacing...) // it takes repeated names and bad Unicode, as json.Valid does
	return value
}

// An escapeStyle is one JSON encoder's choice of which characters to escape.
type escapeStyle struct {
	slash    bool   // whether / is escaped
	nonASCII bool   // whether every character beyond ASCII is
	also     string // other characters that are
	upperHex bool
}

var escapeStyles = []escapeStyle{
	{},                            // JavaScript
	{slash: true, nonASCII: true}, // PHP
	{slash: true},                 // PHP with JSON_UNESCAPED_UNICODE, and Swift
	{nonASCII: true},              // Python, and PHP with JSON_UNESCAPED_SLASHES
	{also: "<>&\u2028\u2029"},     // Go
	{also: "<>&'=\u2028\u2029"},   // Gson
	{nonASCII: true, also: "<>&'+", upperHex: true}, // .NET
}

// escapable matches each escape of JSON, and each character that some encoder escapes.
var escapable = regexp.MustCompile(`\\u[dD][89abAB]..\\u....|\\u....|\\.|[/<>&'=+]|[^\x00-\x7f]`)

// escapings returns valid JSON with its strings escaped as other encoders do it.
func escapings(text []byte) [][]byte {
	var all [][]byte
	for _, style := range escapeStyles {
		respelled := escapable.ReplaceAllFunc(text, style.respell)
		isSame := func(other []byte) bool { return bytes.Equal(other, respelled) }
		isNew := !isSame(text) && !slices.ContainsFunc(all, isSame)
		if isNew && json.Valid(respelled) {
			all = append(all, respelled)
		}
	}
	return all
}

// respell writes one match of escapable in this style.
func (style escapeStyle) respell(match []byte) []byte {
	character := string(match)
	if match[0] == '\\' {
		_ = json.Unmarshal([]byte(`"`+character+`"`), &character) // if it fails, the escape stays
	}
	r, _ := utf8.DecodeRuneInString(character)
	switch {
	case r < ' ' || r == '"' || r == '\\': // every encoder escapes these
		return match
	case r == '/' && style.slash:
		return []byte(`\/`)
	case r >= utf8.RuneSelf && style.nonASCII, strings.ContainsRune(style.also, r):
		return style.unicodeEscape(r)
	}
	return []byte(character)
}

func (style escapeStyle) unicodeEscape(r rune) []byte {
	format := `\u%04x`
	if style.upperHex {
		format = `\u%04X`
	}
	var out []byte
	for _, unit := range utf16.AppendRune(nil, r) {
		out = fmt.Appendf(out, format, unit)
	}
	return out
}

var otherEncodings = []encoding.Encoding{
	charmap.ISO8859_1,
	charmap.Windows1252,
	unicode.UTF8BOM,
	unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

// encodings returns the bytes that the same text has when one side takes it for
// UTF-8 and the other does not.
func encodings(body []byte) [][]byte {
	var all [][]byte
	for _, e := range otherEncodings {
		if encoded, err := e.NewEncoder().Bytes(body); err == nil {
			all = append(all, encoded)
		}
		if decoded, err := e.NewDecoder().Bytes(body); err == nil {
			all = append(all, decoded)
		}
	}
	// For a character that the encoding lacks, Java and .NET write "?", and Node.js its low byte.
	var ascii, latin1, lowBytes []byte
	for _, r := range string(body) {
		ascii = append(ascii, narrow(r, 0x7f))
		latin1 = append(latin1, narrow(r, 0xff))
		for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
			lowBytes = append(lowBytes, byte(unit&0xff))
		}
	}
	return append(all, ascii, latin1, lowBytes)
}

// narrow returns r as one byte, or "?" if it is above highest.
func narrow(r, highest rune) byte {
	if r > highest {
		return '?'
	}
	return byte(r & 0xff)
}
