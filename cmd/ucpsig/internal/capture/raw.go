package capture

// A saved message cannot be trusted to be framed as it was on the wire. curl joins chunks,
// decompresses, and leaves out a redirect's body, and an editor adds newlines. So each
// message is read in two steps: find where the next one starts, and then find the body in
// what lies between. Only bytes that the framing or the digest rules out are dropped.

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"golang.org/x/net/http/httpguts"
)

const (
	statusAndHeader = `HTTP/\d(?:\.\d)? [1-9]\d\d[^\r\n]*\r?\n(?:[\w-]+:|\r?\n)`
	listingStart    = `:(?:method|status|authority)\b`
	protocol        = "HTTP/" // the first line of every message but a listing has it
	inDoubt         = "the body's bytes are in doubt: "
	headersOnly     = "the file holds only the headers, as curl -D saves them"
)

var (
	responseHead = regexp.MustCompile(`^` + statusAndHeader)
	requestHead  = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/\d(?:\.\d)?\r?(?m:$)`)
	listingHead  = regexp.MustCompile(`^` + listingStart)
	laterListing = regexp.MustCompile(`\n` + listingStart)
	// curl -i starts a response right after the last byte of the body before it.
	laterStatus = regexp.MustCompile(`HTTP/\d(?:\.\d)? [1-9]\d\d`)
	// The body of such a type holds HTTP messages itself.
	nestingType = regexp.MustCompile(`(?i)^(multipart/|message/|application/http)`)
)

// readRaw reads messages as they are on the wire, or as curl -i saves them.
func readRaw(data []byte) ([]*Message, error) {
	var messages []*Message
	var request *Message
	for len(messages) == 0 || len(data) > 0 {
		if len(messages) == maxMessages {
			return nil, errTooMany
		}
		m, rest, err := parseHead(data)
		if err != nil {
			return nil, err
		}
		if m.isRequest() {
			request = m
		} else {
			m.Request = request
		}
		end := m.findEnd(rest, len(messages) == 0)
		isListing := data[0] == ':'
		// The line ends after a listing, or between two messages, may be the file's own.
		mayBePadded := isListing || end < len(rest)
		unpadded := bytes.TrimRight(rest[:end], "\r\n")
		if mayBePadded && m.fitsDigest(unpadded) {
			m.Body = unpadded
		} else {
			m.Err = m.setRawBody(rest[:end])
		}
		if isListing && len(m.Body) == 0 {
			m.noteMissingBody("the HTTP/2 listing holds only the headers")
		}
		messages = append(messages, m)
		data = rest[end:]
	}
	return messages, nil
}

// findEnd returns where the next message starts in what follows m's headers.
func (m *Message) findEnd(rest []byte, isFirst bool) int {
	if nestingType.MatchString(m.Header.Get("Content-Type")) {
		return len(rest)
	}
	end, ok := m.findEndByLength(rest)
	if !ok {
		end = findHead(rest)
	}
	// Hashing the rest of the file for every message would take too long.
	if end < len(rest) && isFirst && m.fitsDigest(rest) {
		return len(rest)
	}
	return end
}

// findHead returns where the first message in data starts, or the length of data.
func findHead(data []byte) int {
	if listingHead.Match(data) {
		return 0
	}
	first := findFirstLine(data)
	if at := laterListing.FindIndex(data[:first]); at != nil {
		return at[0] + len("\n")
	}
	return first
}

// findFirstLine returns where the first request line or status line in data starts, or the length of data.
func findFirstLine(data []byte) int {
	for start, end := range linesWith(data, protocol) {
		if requestHead.Match(data[start:end]) {
			return start
		}
		at := laterStatus.FindIndex(data[start:end])
		if at != nil && responseHead.Match(data[start+at[0]:]) {
			return start + at[0]
		}
	}
	return len(data)
}

// findEndByLength believes Content-Length only if the file ends there or another message follows.
func (m *Message) findEndByLength(rest []byte) (end int, ok bool) {
	length, ok := m.contentLength()
	if !ok || length > len(rest) {
		return 0, false
	}
	if !m.isRequest() && startsMessage(rest) { // curl -L leaves out a redirect's body
		return 0, false
	}
	after := opening(rest[length:])
	padding := len(after) - len(bytes.TrimLeft(after, blanks))
	end = length + padding
	return end, end == len(rest) || startsMessage(rest[end:])
}

func (m *Message) contentLength() (length int, ok bool) {
	length, err := strconv.Atoi(m.Header.Get("Content-Length"))
	return length, err == nil && length >= 0
}

// setRawBody finds the body in what follows the headers.
func (m *Message) setRawBody(rest []byte) error {
	isAbsent := isBlank(rest) && !m.fitsDigest(rest)
	switch {
	case m.forbidsBody():
		if !isBlank(rest) {
			return fmt.Errorf("this %d response can have no body, yet text follows its headers", m.Status)
		}
	case isAbsent && !m.isRequest():
		if m.hasDigest() { // or else it may answer HEAD
			m.noteMissingBody(headersOnly)
		}
	case httpguts.HeaderValuesContainsToken(m.Header["Transfer-Encoding"], "chunked"):
		return m.setChunkedBody(rest)
	case m.wasDecompressed(rest):
		m.setDecompressedBody(rest)
	case len(m.Header["Content-Length"]) > 0:
		return m.setCountedBody(rest)
	case isAbsent:
		m.Doubt = "the file holds no body"
	default:
		m.Body = rest
		m.Doubt = "with no Content-Length the body is the rest of the file, " +
			"so an editor's final newline or line ends count as part of it"
	}
	return nil
}

func (m *Message) setCountedBody(rest []byte) error {
	length, ok := m.contentLength()
	switch {
	case !ok || len(m.Header["Content-Length"]) > 1:
		return errors.New("the Content-Length must be one number")
	case length > len(rest) && isBlank(rest):
		m.Lost = "the file ends after the headers"
		return nil
	case length > len(rest) || !isBlank(rest[length:]):
		return errors.New(inDoubt + describeWrongLength(length, len(rest)) +
			". Save it unchanged, or remove Content-Length to use them all")
	case length < len(rest):
		m.Doubt = fmt.Sprintf("%d blank bytes after Content-Length were left out; "+
			"if the file's line ends were converted, so were the body's", len(rest)-length)
	}
	m.Body = rest[:length]
	return nil
}

func describeWrongLength(declared, found int) string {
	return fmt.Sprintf("Content-Length is %d, but %d bytes follow the headers; "+
		"its line ends or spacing may have changed, or it was cut short", declared, found)
}

// setChunkedBody takes the body of a message that says that it is chunked, which curl saves without its chunks.
func (m *Message) setChunkedBody(rest []byte) error {
	_, _, hasChunk := cutChunkSize(rest)
	if hasChunk && !m.fitsDigest(rest) {
		return m.joinChunks(rest)
	}
	if m.wasDecompressed(rest) {
		m.setDecompressedBody(rest)
	} else if !isBlank(rest) || m.fitsDigest(rest) {
		m.Body = rest
	}
	m.Doubt = "the message says that it is chunked but has no chunks, as curl saves it, " +
		"so the body is the rest of the file"
	return nil
}

func (m *Message) joinChunks(rest []byte) error {
	for {
		size, chunk, ok := cutChunkSize(rest)
		if !ok || size > len(chunk) {
			return brokenChunks("a chunk is missing")
		}
		if size == 0 {
			return m.setTrailer(chunk)
		}
		m.Body = append(m.Body, chunk[:size]...)
		var excess []byte
		excess, rest = cutLine(chunk[size:])
		if len(excess) > 0 {
			return brokenChunks("a chunk is longer than its size says")
		}
	}
}

// cutChunkSize reads the line that starts a chunk, and returns what follows it.
func cutChunkSize(data []byte) (size int, rest []byte, ok bool) {
	line, rest := cutLine(data)
	digits, _, _ := bytes.Cut(line, []byte(";"))
	n, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 31)
	return int(n), rest, err == nil
}

func (m *Message) setTrailer(data []byte) error {
	trailer, rest, err := parseFields(data)
	if err != nil {
		return err
	}
	m.Trailer = trailer
	if !isBlank(rest) {
		return brokenChunks("text follows the last chunk")
	}
	return nil
}

func brokenChunks(how string) error {
	return errors.New(inDoubt + how + "; its line ends may have been converted, or it was cut short")
}
