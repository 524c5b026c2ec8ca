package capture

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
	inDoubt         = "the body's bytes are in doubt: "
	headersOnly     = "the file holds only the headers, as curl -D saves them"
)

var (
	responseHead = regexp.MustCompile(`(?m)^` + statusAndHeader)
	// curl -i starts a response right after the last byte of the body before it.
	nextHead = regexp.MustCompile(`(?m)` + statusAndHeader + `|^[A-Z]+ \S+ HTTP/\d(?:\.\d)?\r?$|^:(?:method|status|authority)\b`)
	// The body of such a type holds HTTP messages itself.
	nesting = regexp.MustCompile(`(?i)^(multipart/|message/|application/http)`)
)

// readRaw reads messages as they are on the wire, or as curl -i saves them.
func readRaw(data []byte) (messages []*Message, err error) {
	var request *Message
	for len(messages) == 0 || len(data) > 0 {
		if len(messages) == maxMessages {
			return nil, errTooMany
		}
		m, rest, err := parseHead(data)
		if err != nil {
			return nil, err
		}
		if m.Status == 0 {
			request = m
		} else {
			m.Request = request
		}
		end, listing := m.end(rest, len(messages) == 0), data[0] == ':'
		if (listing || end < len(rest)) && m.fits(bytes.TrimRight(rest[:end], "\r\n")) {
			m.Body = bytes.TrimRight(rest[:end], "\r\n") // the line ends are the file's own
		} else {
			m.Err = m.setBody(rest[:end])
		}
		if listing && len(m.Body) == 0 {
			m.lose("the HTTP/2 listing holds only the headers")
		}
		messages, data = append(messages, m), rest[end:]
	}
	return messages, nil
}

// end returns where the next message starts in what follows m's headers.
func (m *Message) end(rest []byte, first bool) int {
	if nesting.MatchString(m.Header.Get("Content-Type")) || first && m.fits(rest) {
		return len(rest)
	}
	// curl -L leaves out a redirect's body, so a response's length counts only if it fits.
	n, err := strconv.Atoi(m.Header.Get("Content-Length"))
	if err == nil && n >= 0 && n <= len(rest) && (m.Status == 0 || !startsMessage(rest)) {
		gap := opening(rest[n:])
		if n += len(gap) - len(bytes.TrimLeft(gap, blanks)); n == len(rest) || startsMessage(rest[n:]) {
			return n
		}
	}
	if at := nextHead.FindIndex(rest); at != nil {
		return at[0]
	}
	return len(rest)
}

// setBody finds the body in what follows the headers. It drops only what framing
// shows to be no part of it.
func (m *Message) setBody(rest []byte) error {
	switch lengths := m.Header["Content-Length"]; {
	case m.bodyless():
		if !isBlank(rest) {
			return fmt.Errorf("this %d response can have no body, yet text follows its headers", m.Status)
		}
	case m.Status != 0 && isBlank(rest) && !m.fits(rest):
		if m.hasDigest() { // or else it may answer HEAD
			m.lose(headersOnly)
		}
	case httpguts.HeaderValuesContainsToken(m.Header["Transfer-Encoding"], "chunked"):
		return m.setChunked(rest)
	case m.setUnpacked(rest):
	case len(lengths) > 0:
		return m.setCounted(rest, lengths)
	case isBlank(rest) && !m.fits(rest): // blank lines below a message with no body
		m.Doubt = "the file holds no body"
	default:
		m.Body = rest
		m.Doubt = "with no Content-Length the body is the rest of the file, so an editor's final newline or line ends count as part of it"
	}
	return nil
}

func (m *Message) setCounted(rest []byte, lengths []string) error {
	n, err := strconv.Atoi(lengths[0])
	switch {
	case err != nil || n < 0 || len(lengths) > 1:
		return errors.New("the Content-Length must be one number")
	case n > len(rest) && isBlank(rest):
		m.Lost = "the file ends after the headers"
		return nil
	case n > len(rest) || !isBlank(rest[n:]):
		return errors.New(inDoubt + misfit(n, len(rest)) + ". Save it unchanged, or remove Content-Length to use them all")
	case n < len(rest):
		m.Doubt = fmt.Sprintf("%d blank bytes after Content-Length were left out; if the file's line ends were converted, so were the body's", len(rest)-n)
	}
	m.Body = rest[:n]
	return nil
}

func misfit(declared, found int) string {
	return fmt.Sprintf("Content-Length is %d, but %d bytes follow the headers; its line ends or spacing may have changed, or it was cut short", declared, found)
}

func (m *Message) setChunked(rest []byte) error {
	const broken = inDoubt + "%s; its line ends may have been converted, or it was cut short"
	for first := true; ; first = false {
		line, after := cutLine(rest)
		digits, _, _ := bytes.Cut(line, []byte(";"))
		size, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 31)
		switch {
		case first && (err != nil || m.fits(rest)):
			if !m.setUnpacked(rest) && (!isBlank(rest) || m.fits(rest)) {
				m.Body = rest
			}
			m.Doubt = "the message says that it is chunked but has no chunks, as curl saves it, so the body is the rest of the file"
			return nil
		case err != nil || int(size) > len(after):
			return fmt.Errorf(broken, "a chunk is missing")
		case size == 0:
			if m.Trailer, after, err = parseFields(after); err == nil && !isBlank(after) {
				err = fmt.Errorf(broken, "text follows the last chunk")
			}
			return err
		}
		m.Body = append(m.Body, after[:size]...)
		if line, rest = cutLine(after[size:]); len(line) > 0 {
			return fmt.Errorf(broken, "a chunk is longer than its size says")
		}
	}
}
