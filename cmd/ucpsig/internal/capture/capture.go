// Package capture finds HTTP messages in the files that people save: raw HTTP, curl's output,
// a copied curl command, HAR, an HTTP/2 listing and an editor's .http file. It reads only the
// bytes that it is given. It runs no command and opens no file that they name.
package capture

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxHead     = 1 << 20
	maxMessages = 10_000
	blanks      = " \t\r\n"
)

var (
	errTooMany = fmt.Errorf("it holds more than %d messages; save fewer", maxMessages)
	errCR      = errors.New("its lines end in CR alone; save it with LF or CRLF")
	errNone    = errors.New("it holds no HTTP request or response")

	// ErrJSON is the error for a JSON file that is no HAR, and so may be a body alone.
	ErrJSON = errors.New(`it is JSON, but neither a HAR file, which has "log.entries", ` +
		"nor an HTTP message with its headers")
)

// Read returns the messages in a file, in order, and at least one. It leaves out
// interim responses such as 100 Continue, and a proxy's CONNECT.
func Read(data []byte) ([]*Message, error) {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	data = bytes.TrimLeft(data, blanks)
	messages, err := readAnyFormat(data)
	if err != nil {
		return nil, err
	}
	if len(messages) == 0 {
		return nil, errNone
	}
	last := messages[len(messages)-1]
	messages = slices.DeleteFunc(messages, isInterimOrTunnel)
	if len(messages) == 0 {
		return []*Message{last}, nil
	}
	return messages, nil
}

func isInterimOrTunnel(m *Message) bool {
	return m.Status/100 == 1 || m.Method == http.MethodConnect || m.answers(http.MethodConnect)
}

func readAnyFormat(data []byte) ([]*Message, error) {
	first, _ := cutLine(opening(data))
	hasOnlyCR := bytes.ContainsRune(first, '\r') && !bytes.ContainsRune(data, '\n')
	switch {
	case len(data) == 0:
		return nil, errors.New("it is empty")
	case hasOnlyCR && !json.Valid(data):
		return nil, errCR
	case startsMessage(data):
		messages, err := readRaw(data)
		if isEditorFile(data, messages) {
			return readEditorFile(data)
		}
		return messages, err
	case verboseLine.occursIn(opening(data)) && !json.Valid(data):
		return readVerbose(data)
	case startsJSON.Match(first):
		return readHAR(data)
	case commandLine.Match(first) || meterTitle.Match(first):
		// The output of curl -i may stand below its command or its progress meter.
		quiet := withoutMeter(data)
		for start := range linesWith(quiet, protocol) {
			if responseHead.Match(quiet[start:]) {
				return readRaw(quiet[start:])
			}
		}
		return readCommands(data)
	case editorLine.Match(first):
		return readEditorFile(data)
	}
	return readRaw(data)
}

// opening returns as much of a file as is searched for the marks of a format.
func opening(data []byte) []byte { return data[:min(len(data), 64<<10)] }

func isBlank(data []byte) bool { return len(bytes.TrimLeft(data, blanks)) == 0 }

// cutLine returns the first line without the blanks at its end, and the other lines.
func cutLine(data []byte) (line, rest []byte) {
	line, rest, _ = bytes.Cut(data, []byte("\n"))
	return bytes.TrimRight(line, " \t\r"), rest
}

func appendLine(text, line []byte) []byte {
	text = append(text, line...)
	return append(text, '\n')
}

// withNewline returns a copy, so that the file's own bytes are never written to.
func withNewline(text []byte) []byte { return slices.Concat(text, []byte("\n")) }
