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
)

const maxFile = 16 << 20

// readBytes returns a file, or standard input for "-", unchanged.
func (c *cli) readBytes(name string) ([]byte, error) {
	if name == "-" {
		return c.readStdin()
	}
	file, err := os.Open(name) //nolint:gosec // the user names it
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return readLimited(file, name, info.Size())
}

func (c *cli) readStdin() ([]byte, error) {
	if c.stdin == nil {
		return nil, errors.New("only one file can be - (standard input)")
	}
	stdin := c.stdin
	c.stdin = nil
	return readLimited(stdin, "-", 0)
}

// readLimited reads all of source. size is how many bytes to make room for, or 0 if that is not known.
func readLimited(source io.Reader, name string, size int64) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, min(size, maxFile)+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(source, maxFile+1)); err != nil {
		return nil, err
	}
	if data.Len() > maxFile {
		return nil, fmt.Errorf("%s is larger than %d bytes", name, maxFile)
	}
	return data.Bytes(), nil
}

func (c *cli) readText(name string) ([]byte, error) {
	data, err := c.readBytes(name)
	return decodeText(data), err
}

// decodeText converts text that starts with a byte-order mark to UTF-8 without one. Other data is unchanged.
func decodeText(data []byte) []byte {
	text, _, _ := transform.Bytes(utf.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	return text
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
		line = strings.TrimSuffix(line, "\n")
		line = strings.TrimSuffix(line, "\r")
		text.WriteString(printable(line) + "\n")
	}
	return c.write([]byte(text.String()))
}

// formatJSON indents, and also escapes the controls that encoding/json lets through, such as C1.
func formatJSON(value any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return nil, err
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
	return out, nil
}

func (c *cli) writeJSON(value any) error {
	out, err := formatJSON(value)
	if err != nil {
		return err
	}
	return c.write(out)
}

// notef writes one line to standard error.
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
