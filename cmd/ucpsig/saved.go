package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ucpsig/ucpsig/digest"
)

const maxHead = 1 << 20

var (
	requestLine = regexp.MustCompile(`^(\S+) +(\S+) +(?i:HTTP)/\d(?:\.\d)?$`)
	statusLine  = regexp.MustCompile(`^(?i:HTTP)/\d(?:\.\d)? +([1-9]\d\d)(?: |$)`)
)

// A saved message is a request or a response from a file. net/http's readers
// refuse much of what people save, such as "HTTP/2" or a body with no length.
type saved struct {
	method, target string // of a request
	status         int    // of a response
	header         http.Header
	trailer        http.Header
	body           []byte
	doubt          string // why the body's bytes may not be those that were sent
}

func (c *cli) readMessage(name string) (*saved, error) {
	data, err := c.readText(name)
	if err != nil {
		return nil, err
	}
	m, err := parseSaved(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return m, nil
}

func parseSaved(data []byte) (*saved, error) {
	for {
		m, rest, err := parseHead(bytes.TrimLeft(data, " \t\r\n"))
		if err != nil {
			return nil, err
		}
		if m.status/100 != 1 || isBlank(rest) {
			return m, m.setBody(rest)
		}
		data = rest // curl -i also saves a 100 Continue
	}
}

func isBlank(data []byte) bool { return len(bytes.Trim(data, " \t\r\n")) == 0 }

func cutLine(data []byte) (line, rest []byte) {
	line, rest, _ = bytes.Cut(data, []byte("\n"))
	return bytes.TrimRight(line, " \t\r"), rest
}

func parseHead(data []byte) (*saved, []byte, error) {
	m := new(saved)
	first, rest := cutLine(data)
	first = first[:min(len(first), maxHead)]
	if bytes.ContainsRune(first, '\r') {
		return nil, nil, errors.New("its lines end in CR alone; save it with LF or CRLF")
	}
	if match := statusLine.FindSubmatch(first); match != nil {
		m.status, _ = strconv.Atoi(string(match[1]))
	} else if match := requestLine.FindSubmatch(first); match != nil && httpguts.ValidHeaderFieldName(string(match[1])) {
		m.method, m.target = string(match[1]), string(match[2])
	} else {
		return nil, nil, fmt.Errorf(`the first line must be like "POST /path HTTP/1.1" or "HTTP/1.1 200 OK", and is %.60q`, first)
	}
	var err error
	m.header, rest, err = parseFields(rest)
	return m, rest, err
}

// parseFields reads up to a blank line or the end.
func parseFields(data []byte) (http.Header, []byte, error) {
	var block []byte
	line, rest := cutLine(data)
	for ; len(line) > 0; line, rest = cutLine(rest) {
		name, _, found := bytes.Cut(line, []byte(":"))
		if folded := len(block) > 0 && (line[0] == ' ' || line[0] == '\t'); !folded && (!found || !httpguts.ValidHeaderFieldName(string(name))) {
			return nil, nil, fmt.Errorf("%.60q is not a header line; a blank line must come before the body", line)
		}
		if block = append(append(block, line...), '\n'); len(block) > maxHead {
			return nil, nil, fmt.Errorf("the headers are longer than %d bytes", maxHead)
		}
	}
	header, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(append(block, '\n')), len(block)+1)).ReadMIMEHeader()
	return http.Header(header), rest, err
}

// setBody finds the body in what follows the headers. It drops only what framing
// shows to be no part of it.
func (m *saved) setBody(rest []byte) error {
	switch lengths := m.header["Content-Length"]; {
	case m.status == http.StatusNoContent || m.status == http.StatusNotModified:
		if !isBlank(rest) {
			return fmt.Errorf("a %d response has no body, yet text follows its headers", m.status)
		}
	case httpguts.HeaderValuesContainsToken(m.header["Transfer-Encoding"], "chunked"):
		return m.setChunked(rest)
	case len(lengths) > 0:
		return m.setCounted(rest, lengths)
	case isBlank(rest) && !m.fitsDigest(rest): // blank lines below a message with no body
	default:
		m.body = rest
		m.doubt = "with no Content-Length the body is the rest of the file, so an editor's final newline or line ends count as part of it"
	}
	return nil
}

func (m *saved) fitsDigest(body []byte) bool {
	return digest.Check(strings.Join(m.header["Content-Digest"], ", "), body) == nil
}

func (m *saved) setCounted(rest []byte, lengths []string) error {
	n, err := strconv.Atoi(lengths[0])
	switch {
	case err != nil || n < 0 || len(lengths) > 1:
		return errors.New("the Content-Length must be one number")
	case m.status != 0 && isBlank(rest) && len(rest) < n && m.header["Content-Digest"] == nil: // the answer to HEAD
		return nil
	case n > len(rest) || !isBlank(rest[n:]):
		return fmt.Errorf("the body's bytes are in doubt: Content-Length is %d, but %d bytes follow the headers; "+
			"its line ends or spacing may have changed, or it was cut short. Save it unchanged, or remove Content-Length to use them all", n, len(rest))
	case n < len(rest):
		m.doubt = fmt.Sprintf("%d blank bytes after Content-Length were left out; if the file's line ends were converted, so were the body's", len(rest)-n)
	}
	m.body = rest[:n]
	return nil
}

func (m *saved) setChunked(rest []byte) error {
	const broken = "the body's bytes are in doubt: %s; its line ends may have been converted, or it was cut short"
	for first := true; ; first = false {
		line, after := cutLine(rest)
		digits, _, _ := bytes.Cut(line, []byte(";"))
		size, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 31)
		switch {
		case err != nil && first:
			if m.body = rest; isBlank(rest) && !m.fitsDigest(rest) {
				m.body = nil
			}
			m.doubt = "the message says that it is chunked but has no chunks, as curl saves it, so the body is the rest of the file"
			return nil
		case err != nil || int(size) > len(after):
			return fmt.Errorf(broken, "a chunk is missing")
		case size == 0:
			if m.trailer, after, err = parseFields(after); err == nil && !isBlank(after) {
				err = fmt.Errorf(broken, "text follows the last chunk")
			}
			return err
		}
		m.body = append(m.body, after[:size]...)
		if line, rest = cutLine(after[size:]); len(line) > 0 {
			return fmt.Errorf(broken, "a chunk is longer than its size says")
		}
	}
}

func (m *saved) reader() io.ReadCloser { return io.NopCloser(bytes.NewReader(m.body)) }

// request returns the message as a server would have received it.
func (m *saved) request() (*http.Request, error) {
	if m.status != 0 {
		return nil, errors.New("this is a response, and a request is needed")
	}
	u, err := url.ParseRequestURI(m.target)
	if err != nil {
		return nil, errors.New("the request's target is not a valid path or URL")
	}
	if len(m.header["Host"]) > 1 {
		return nil, errors.New("the request has more than one Host header")
	}
	r := &http.Request{
		Method: m.method, URL: u, RequestURI: m.target, Host: u.Host, Header: m.header.Clone(), Trailer: m.trailer,
		Body: m.reader(), ContentLength: int64(len(m.body)),
	}
	if r.Host == "" {
		r.Host = m.header.Get("Host")
	}
	if !httpguts.ValidHostHeader(r.Host) {
		return nil, fmt.Errorf("the Host header %.60q is not a host as it is sent; give an international name in punycode", r.Host)
	}
	r.Header.Del("Host")
	return r, nil
}

func (m *saved) response() *http.Response {
	return &http.Response{StatusCode: m.status, Header: m.header, Trailer: m.trailer, Body: m.reader(), ContentLength: int64(len(m.body))}
}

// bytes writes the message as HTTP/1.1 with a Content-Length, so that no later
// reader has to guess where its body ends.
func (m *saved) bytes() []byte {
	var out bytes.Buffer
	if m.status != 0 {
		fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\n", m.status, http.StatusText(m.status))
	} else {
		fmt.Fprintf(&out, "%s %s HTTP/1.1\r\n", m.method, m.target)
	}
	header := m.header.Clone()
	header.Del("Transfer-Encoding")
	if len(m.body) > 0 {
		header.Set("Content-Length", strconv.Itoa(len(m.body)))
	}
	_ = header.Write(&out) // a Buffer does not fail
	out.WriteString("\r\n")
	out.Write(m.body)
	return out.Bytes()
}
