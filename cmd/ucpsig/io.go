package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/capture"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/profile"
)

const maxFile = capture.MaxSize

// readBytes returns a file, or standard input for "-", unchanged.
func (c *cli) readBytes(name string) ([]byte, error) {
	source := c.stdin
	if name != "-" {
		file, err := os.Open(name) //nolint:gosec // the user names it
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	} else if c.stdin = nil; source == nil {
		return nil, errors.New("only one file can be - (standard input)")
	}
	return readLimited(source, name)
}

func readLimited(source io.Reader, name string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(source, maxFile+1))
	if err == nil && len(data) > maxFile {
		err = fmt.Errorf("%s is larger than %d bytes", name, maxFile)
	}
	return data, err
}

func (c *cli) readText(name string) ([]byte, error) {
	data, err := c.readBytes(name)
	return decodeText(data), err
}

// decodeText follows and drops a byte-order mark. Without one, data is unchanged.
func decodeText(data []byte) []byte {
	text, _, _ := transform.Bytes(utf.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	return text
}

// parseProfile adds the detail that a verifier keeps from strangers.
func parseProfile(data []byte) (*profile.Document, error) {
	doc, err := profile.Parse(data)
	if err != nil && len(data) <= httpx.ProfileLimit {
		if line := jsonobj.BrokenLine(decodeText(data)); line > 0 {
			err = &profile.Error{Kind: profile.ErrMalformed, Message: fmt.Sprintf("the profile is not valid JSON, at line %d", line)}
		}
	}
	return doc, err
}

func (c *cli) write(data []byte) error {
	_, err := c.stdout.Write(data)
	return err
}

// writeMessage prints a message or body: exactly to a file or pipe, where its
// bytes are signed, and escaped on a terminal.
func (c *cli) writeMessage(data []byte) error {
	if !c.terminal || len(data) == 0 {
		return c.write(data)
	}
	var text strings.Builder
	for line := range strings.Lines(string(data)) {
		text.WriteString(printable(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")) + "\n")
	}
	return c.write([]byte(text.String()))
}

// writeJSON also escapes the controls that encoding/json lets through, such as C1.
func (c *cli) writeJSON(value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	var out []byte
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return c.write(out)
}

func (c *cli) notef(format string, args ...any) {
	_, _ = io.WriteString(c.stderr, "ucpsig: "+printable(fmt.Sprintf(format, args...))+"\n")
}

// printable escapes what could move the cursor or disguise one line of text.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s { // invalid bytes become U+FFFD
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
