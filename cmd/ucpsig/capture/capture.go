// Package capture finds HTTP messages in the files that people save: raw HTTP,
// curl's output, a copied curl command, HAR, an HTTP/2 listing and an editor's
// .http file. It reads only the bytes that it is given. It runs no command and
// opens no file that they name.
//
// The package is part of the ucpsig command, and is not meant to be imported.
package capture

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

// MaxSize is the largest file that [Read] takes, in bytes.
const MaxSize = 16 << 20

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
	ErrJSON = errors.New(`it is JSON, but neither a HAR file, which has "log.entries", nor an HTTP message with its headers`)
)

// A Message is a request or a response. net/http's readers refuse much of what
// people save, such as "HTTP/2" or a body with no length.
type Message struct {
	Method, Target  string // of a request
	Status          int    // of a response
	Header, Trailer http.Header
	Body            []byte
	Request         *Message // the one that a response answers, if the file has it

	Doubt string // why Body may not be the bytes that were sent
	Lost  string // why the file does not hold the body that was sent
	Err   error  // why the message cannot be used at all
}

// foreign lists the formats that are named but not read.
var foreign = []struct {
	mark   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`(?m)^(\S+ )?=> Send header, \d+ bytes`), "curl's --trace output, which breaks up the signed bytes; save the output of curl -v or curl -i"},
	{regexp.MustCompile(`(?i)\bInvoke-(WebRequest|RestMethod)\b`), `a PowerShell command; use the browser's "Copy as cURL (bash)", or save a HAR file`},
	{regexp.MustCompile(`^(await )?fetch\(`), `a call of JavaScript's fetch; use the browser's "Copy as cURL (bash)", or save a HAR file`},
	{regexp.MustCompile(`(?m)^\[ *[\d.]+\] (send|recv) \w+ frame`), "nghttp's log of frames; save the output of curl -v or curl -i"},
}

// Read returns the messages in a file, in order, and at least one. It leaves out
// interim responses such as 100 Continue, and a proxy's CONNECT.
func Read(data []byte) ([]*Message, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it is larger than %d bytes", MaxSize)
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // its decoders replace, and never fail
	data = bytes.TrimLeft(data, blanks)
	messages, err := read(data)
	if err != nil {
		for _, format := range foreign {
			if format.mark.Match(opening(data)) {
				return nil, errors.New("it is " + format.advice)
			}
		}
		return nil, err
	}
	if len(messages) == 0 {
		return nil, errNone
	}
	last := messages[len(messages)-1]
	messages = slices.DeleteFunc(messages, func(m *Message) bool {
		return m.Status/100 == 1 || m.Method == http.MethodConnect || m.answers(http.MethodConnect)
	})
	if len(messages) == 0 {
		messages = append(messages, last)
	}
	return messages, nil
}

func read(data []byte) ([]*Message, error) {
	first, _ := cutLine(opening(data))
	switch {
	case len(data) == 0:
		return nil, errors.New("it is empty")
	case bytes.ContainsRune(first, '\r') && !bytes.ContainsRune(data, '\n') && !json.Valid(data):
		return nil, errCR
	case startsMessage(data):
		messages, err := readRaw(data)
		if isEditorFile(data, messages) {
			return readEditorFile(data)
		}
		return messages, err
	case !json.Valid(data) && verboseLine.Match(opening(data)):
		return readVerbose(data)
	case startsJSON.Match(first):
		return readHAR(data)
	case commandLine.Match(first) || meterTitle.Match(first):
		quiet := meter.ReplaceAll(data, nil)
		if at := responseHead.FindIndex(quiet); at != nil { // curl -i, below its command or its progress meter
			return readRaw(quiet[at[0]:])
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

func cutLine(data []byte) (line, rest []byte) {
	line, rest, _ = bytes.Cut(data, []byte("\n"))
	return bytes.TrimRight(line, " \t\r"), rest
}

func (m *Message) answers(method string) bool { return m.Request != nil && m.Request.Method == method }

func (m *Message) bodyless() bool {
	return m.Status != 0 && (!httpx.BodyAllowed(m.Status) || m.answers(http.MethodHead) || m.answers(http.MethodConnect))
}

func (m *Message) hasDigest() bool { return m.Header["Content-Digest"] != nil }

func (m *Message) fits(body []byte) bool {
	return m.hasDigest() && digest.Check(strings.Join(m.Header["Content-Digest"], ", "), body) == nil
}

// choose sets the body where a format leaves its extent open. The signer's digest
// settles that, and choose reports whether it did. If not, the first reading stands.
func (m *Message) choose(readings ...[]byte) bool {
	i := slices.IndexFunc(readings, m.fits)
	m.Body = readings[max(i, 0)]
	return i >= 0
}

// lose records why there is no body, if the headers show that one was sent.
func (m *Message) lose(why string) {
	length := m.Header.Get("Content-Length")
	if length != "0" && !m.bodyless() && !m.fits(nil) && (length != "" || m.hasDigest() || m.Header["Transfer-Encoding"] != nil) {
		m.Lost = why
	}
}

// setUnpacked takes body if it is text although the headers say that it is
// compressed, and reports whether it did.
func (m *Message) setUnpacked(body []byte) bool {
	coding := m.Header.Get("Content-Encoding")
	if coding == "" || strings.EqualFold(coding, "identity") || isBlank(body) || !utf8.Valid(body) {
		return false
	}
	if !m.choose(body, bytes.TrimRight(body, "\r\n")) && m.hasDigest() {
		m.Lost = fmt.Sprintf("it was sent compressed (%.20q), and the file holds it already decoded; save it with curl -i and without --compressed", coding)
	}
	return true
}

var absoluteURL = regexp.MustCompile(`^(?:(?i:https?)://)?(?:[^/?#]*@)?([^/?#]*)([^#]*)`)

// setURL sets the target and Host as a client would, and keeps the target's
// bytes, which net/url would encode again.
func (m *Message) setURL(url string) {
	parts := absoluteURL.FindStringSubmatch(url)
	if m.Target = parts[2]; !strings.HasPrefix(m.Target, "/") {
		m.Target = "/" + m.Target
	}
	if m.Header["Host"] == nil && parts[1] != "" {
		m.Header.Set("Host", httpx.WireHost(parts[1]))
	}
}

// refuseUnknown sets Err if the URL, or a header that is signed, holds a
// placeholder for a value that the file does not have.
func (m *Message) refuseUnknown(url string, placeholder *regexp.Regexp, what string) {
	covered := strings.Join(m.Header["Signature-Input"], " ")
	where := ""
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		if slices.ContainsFunc(m.Header[name], placeholder.MatchString) && (covered == "" || len(covered) > 8<<10 ||
			name == "Host" || strings.HasPrefix(name, "Signature") || strings.Contains(covered, `"`+strings.ToLower(name)+`"`)) {
			where = fmt.Sprintf("%.60s header", name)
		}
	}
	if placeholder.MatchString(url) {
		where = "URL"
	}
	if where != "" {
		m.Err = fmt.Errorf("the file does not hold the bytes that were sent: its %s has %s; put the value in its place", where, what)
	}
}
