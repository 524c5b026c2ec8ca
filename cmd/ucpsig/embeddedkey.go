package main

// This file finds a key inside other text, such as a .env file or a Kubernetes Secret. Each
// decoder does its work twice: in Go, to see whether a key comes out, and as the shell filter
// that the user is told to run. The two must give the same key.

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ucpsig/ucpsig/jwk"
)

var (
	escapedCR   = regexp.MustCompile(`\\+r`)
	escapedLF   = regexp.MustCompile(`\\+n`)
	notBase64   = regexp.MustCompile(`[^A-Za-z0-9+/]`)
	pemSpan     = regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]+ KEY-----.*?-----END [A-Z ]+ KEY-----)`)
	pemInside   = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]+ KEY-----(.*?)-----END`)
	jwkSpan     = regexp.MustCompile(`(\{[^{}]*"kty[^{}]*\})`)
	base64Lines = regexp.MustCompile(`((?:[\w+/-]{60,}[ \t]*\r?\n[ \t]*)*[\w+/-]+={0,2})`)
	base64Word  = regexp.MustCompile(`([\w+/-]{40,}={0,2})`)
)

// embeddings are the ways to write a key inside other text. A span's first group is what is decoded.
var embeddings = []struct {
	span   *regexp.Regexp
	decode func(text []byte) decoding
}{
	{span: pemSpan, decode: decodeEscapedPEM},
	{span: pemInside, decode: decodeJoinedPEM},
	{span: jwkSpan, decode: decodeEscapedJWK},
	{span: base64Word, decode: decodeBase64},
	{span: base64Lines, decode: decodeBase64},
}

// A decoding is what a piece of text turns into, which may or may not be a key.
type decoding struct {
	data   []byte
	form   string // how the text was written, for the user
	filter string // the end of a shell pipeline that decodes it
}

// An embeddedKey lies in its file from start to end.
type embeddedKey struct {
	decoding
	start, end int
}

// findEmbeddedKey returns the first private key in a file, or else the first key of any kind.
func findEmbeddedKey(file []byte) (first embeddedKey, found bool) {
	for _, way := range embeddings {
		for _, at := range way.span.FindAllSubmatchIndex(file, -1) {
			candidate := embeddedKey{start: at[2], end: at[3]}
			candidate.decoding = way.decode(file[candidate.start:candidate.end])
			if isPrivateKey(candidate.data) {
				return candidate, true
			}
			// PEM that was encoded again is worth decoding even if it needs a second conversion.
			revealsPEM := way.span != pemSpan && pemSpan.Match(candidate.data)
			if !found && (revealsPEM || isAnyKey(candidate.data)) {
				first = candidate
				found = true
			}
		}
	}
	return first, found
}

func isPrivateKey(data []byte) bool {
	_, err := jwk.ParsePrivate(data)
	return err == nil || isPKCS12(data)
}

func isAnyKey(data []byte) bool {
	_, err := publicHalf(data)
	return err == nil || errors.Is(err, jwk.ErrUnsupported)
}

// replaceEscapedLineEnds replaces each literal \n or \r\n, however many backslashes it has.
func replaceEscapedLineEnds(text []byte, with string) []byte {
	text = escapedCR.ReplaceAll(text, nil)
	return escapedLF.ReplaceAll(text, []byte(with))
}

func decodeEscapedPEM(text []byte) decoding {
	if !escapedLF.Match(text) {
		return decoding{data: text, form: "PEM"}
	}
	return decoding{
		data:   replaceEscapedLineEnds(text, "\n"),
		form:   `PEM on one line, with a literal \n for each line end`,
		filter: ` | awk '{gsub(/\\+r/, ""); gsub(/\\+n/, "\n"); print}'`,
	}
}

func decodeJoinedPEM(text []byte) decoding {
	return decoding{
		data:   decodeBase64(replaceEscapedLineEnds(text, "")).data,
		form:   "PEM whose lines were joined or quoted",
		filter: ` | sed 's/\\[rn]//g' | tr -cd 'A-Za-z0-9+/=' | base64 -d`,
	}
}

func decodeEscapedJWK(text []byte) decoding {
	if !bytes.Contains(text, []byte(`\"kty`)) {
		return decoding{data: text, form: "a JWK"}
	}
	return decoding{
		data:   bytes.ReplaceAll(replaceEscapedLineEnds(text, ""), []byte(`\`), nil),
		form:   "a JWK with escaped quotes",
		filter: ` | sed 's/\\[rn]//g' | tr -d '\\'`,
	}
}

// decodeBase64 takes either alphabet, with or without padding.
func decodeBase64(text []byte) decoding {
	digits := strings.NewReplacer("-", "+", "_", "/").Replace(string(text))
	digits = notBase64.ReplaceAllString(digits, "")
	data, _ := base64.RawStdEncoding.DecodeString(digits) // the caller passes over what is no key

	filter := ""
	if bytes.ContainsAny(text, "-_") {
		filter = ` | tr '_-' '/+'`
	}
	filter += ` | tr -d ' \t\r\n'`
	lacksPadding := len(digits)%4 != 0 && !bytes.HasSuffix(text, []byte("="))
	if lacksPadding {
		filter += fmt.Sprintf(` | sed 's/$/%s/'`, strings.Repeat("=", 4-len(digits)%4))
	}
	return decoding{data: data, form: "encoded in base64", filter: filter + " | base64 -d"}
}

var (
	secretKind = regexp.MustCompile(`\bkind"?: *"?Secret\b`)
	assignment = regexp.MustCompile(`^(?:\x{feff})?\s*(?:export +)?[\w.]+ *= *["']?$`)
)

// describeSurroundings says what kind of text holds the key that starts at an offset, or returns "".
func describeSurroundings(file []byte, start int) string {
	before := file[:start]
	line := 1 + bytes.Count(before, []byte("\n"))
	startOfLine := before[bytes.LastIndexByte(before, '\n')+1:]
	followsText := len(bytes.Trim(before, "\ufeff \t\r\n\"'")) > 0
	isPEMFile := bytes.HasPrefix(bytes.TrimSpace(before), []byte("-----"))
	switch {
	case secretKind.Match(file):
		return fmt.Sprintf(", in a Kubernetes Secret (line %d)", line)
	case assignment.Match(startOfLine):
		return fmt.Sprintf(", as a variable's value in a .env file (line %d)", line)
	case followsText && !isPEMFile:
		return fmt.Sprintf(", inside other text such as JSON or YAML (line %d)", line)
	}
	return ""
}
