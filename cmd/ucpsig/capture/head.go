package capture

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"regexp"
	"strconv"

	"golang.org/x/net/http/httpguts"
)

var (
	requestLine  = regexp.MustCompile("^([\\w!$%&'*+.^`|~-]+) +(\\S+) +(?i:HTTP)/\\d(?:\\.\\d)?$")
	statusLine   = regexp.MustCompile(`^(?i:HTTP)/\d(?:\.\d)? +([1-9]\d\d)(?: |$)`)
	pseudoHeader = regexp.MustCompile(`^[ \t]*:(method|scheme|authority|path|status|protocol)\b:?[ \t]*(.*)$`)
)

func startsMessage(data []byte) bool {
	first, _ := cutLine(opening(data))
	return statusLine.Match(first) || requestLine.Match(first) || pseudoHeader.Match(first)
}

// parseHead reads a first line and headers, and returns what follows them.
func parseHead(data []byte) (*Message, []byte, error) {
	m := new(Message)
	first, rest := cutLine(data)
	first = first[:min(len(first), maxHead)]
	if bytes.ContainsRune(first, '\r') {
		return nil, nil, errCR
	}
	if pseudoHeader.Match(first) {
		return parseListing(data)
	}
	if match := statusLine.FindSubmatch(first); match != nil {
		m.Status, _ = strconv.Atoi(string(match[1]))
	} else if match := requestLine.FindSubmatch(first); match != nil {
		m.Method, m.Target = string(match[1]), string(match[2])
	} else { // not quoted, for this may be a key file given by mistake
		return nil, nil, errors.New(`the first line must be like "POST /path HTTP/1.1" or "HTTP/1.1 200 OK", ` +
			"or the file must be curl's output, a curl command, HAR, an HTTP/2 listing or a .http file")
	}
	var err error
	m.Header, rest, err = parseFields(rest)
	return m, rest, err
}

// parseFields reads up to a blank line or the end.
func parseFields(data []byte) (http.Header, []byte, error) {
	var block []byte
	line, rest := cutLine(data)
	for n := 1; len(line) > 0; n++ {
		name, _, found := bytes.Cut(line, []byte(":"))
		if folded := n > 1 && (line[0] == ' ' || line[0] == '\t'); !folded && (!found || !httpguts.ValidHeaderFieldName(string(name))) {
			return nil, nil, fmt.Errorf(`line %d of the headers is not a header line, like "Name: value"; a blank line must come before the body`, n)
		}
		if block = append(append(block, line...), '\n'); len(block) > maxHead {
			return nil, nil, fmt.Errorf("the headers are longer than %d bytes", maxHead)
		}
		line, rest = cutLine(rest)
	}
	header, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(append(block, '\n')), len(block)+1)).ReadMIMEHeader()
	return http.Header(header), rest, err
}

// parseListing reads HTTP/2's form of a head, in which pseudo-headers such as
// ":method" replace the first line. Copied from a browser's panel, each value
// stands on the line below its name.
func parseListing(data []byte) (*Message, []byte, error) {
	var (
		fields     []byte
		pseudo     = map[string]string{}
		line, rest = cutLine(data)
		twoLines   = len(pseudoHeader.FindSubmatch(line)[2]) == 0
	)
	for ; len(line) > 0 && len(fields) <= maxHead; line, rest = cutLine(rest) {
		if line = bytes.TrimSpace(line); twoLines {
			var value []byte
			value, rest = cutLine(rest)
			line = fmt.Appendf(nil, "%s: %s", bytes.TrimSuffix(line, []byte(":")), value)
		}
		if match := pseudoHeader.FindSubmatch(line); match != nil {
			pseudo[string(match[1])] = string(match[2])
		} else {
			fields = append(append(fields, line...), '\n')
		}
	}
	header, _, err := parseFields(fields)
	if err != nil {
		return nil, nil, err
	}
	m := &Message{Header: header}
	if status := statusLine.FindStringSubmatch("HTTP/2 " + pseudo["status"]); status != nil {
		m.Status, _ = strconv.Atoi(status[1])
		return m, rest, nil
	}
	if m.Method, m.Target = pseudo["method"], pseudo["path"]; m.Method == "" || m.Target == "" {
		return nil, nil, errors.New("an HTTP/2 listing needs :method and :path, or :status")
	}
	if pseudo["authority"] != "" {
		header.Set("Host", pseudo["authority"])
	}
	return m, rest, nil
}
