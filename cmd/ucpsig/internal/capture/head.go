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
	first, rest := cutLine(data)
	first = first[:min(len(first), maxHead)]
	if bytes.ContainsRune(first, '\r') {
		return nil, nil, errCR
	}
	if pseudoHeader.Match(first) {
		return parseListing(data)
	}
	m, err := parseFirstLine(string(first))
	if err != nil {
		return nil, nil, err
	}
	m.Header, rest, err = parseFields(rest)
	return m, rest, err
}

func parseFirstLine(line string) (*Message, error) {
	if status := parseStatus(line); status != 0 {
		return &Message{Status: status}, nil
	}
	if match := requestLine.FindStringSubmatch(line); match != nil {
		return &Message{Method: match[1], Target: match[2]}, nil
	}
	// The error does not quote the line, because this may be a key file that was given by mistake.
	return nil, errors.New(`the first line must be like "POST /path HTTP/1.1" or "HTTP/1.1 200 OK", ` +
		"or the file must be curl's output, a curl command, HAR, an HTTP/2 listing or a .http file")
}

// parseStatus returns 0 for a line that is no status line.
func parseStatus(line string) int {
	match := statusLine.FindStringSubmatch(line)
	if match == nil {
		return 0
	}
	status, _ := strconv.Atoi(match[1]) // the pattern allows only digits
	return status
}

// parseFields reads headers up to a blank line or the end, and returns what follows them.
func parseFields(data []byte) (http.Header, []byte, error) {
	var block []byte
	line, rest := cutLine(data)
	for n := 1; len(line) > 0; n++ {
		isFolded := n > 1 && (line[0] == ' ' || line[0] == '\t')
		if !isFolded && !isHeaderLine(line) {
			return nil, nil, fmt.Errorf(`line %d of the headers is not a header line, like "Name: value"; `+
				"a blank line must come before the body", n)
		}
		block = appendLine(block, line)
		if len(block) > maxHead {
			return nil, nil, fmt.Errorf("the headers are longer than %d bytes", maxHead)
		}
		line, rest = cutLine(rest)
	}
	block = append(block, '\n')
	reader := bufio.NewReaderSize(bytes.NewReader(block), len(block))
	header, err := textproto.NewReader(reader).ReadMIMEHeader()
	return http.Header(header), rest, err
}

func isHeaderLine(line []byte) bool {
	name, _, hasColon := bytes.Cut(line, []byte(":"))
	return hasColon && httpguts.ValidHeaderFieldName(string(name))
}

// parseListing reads HTTP/2's form of a head, in which pseudo-headers such as
// ":method" replace the first line.
func parseListing(data []byte) (*Message, []byte, error) {
	pseudo, fields, rest := splitListing(data)
	header, _, err := parseFields(fields)
	if err != nil {
		return nil, nil, err
	}
	if status := parseStatus("HTTP/2 " + pseudo["status"]); status != 0 {
		return &Message{Status: status, Header: header}, rest, nil
	}
	if pseudo["method"] == "" || pseudo["path"] == "" {
		return nil, nil, errors.New("an HTTP/2 listing needs :method and :path, or :status")
	}
	if pseudo["authority"] != "" {
		header.Set("Host", pseudo["authority"])
	}
	return &Message{Method: pseudo["method"], Target: pseudo["path"], Header: header}, rest, nil
}

// splitListing returns the pseudo-headers by name, the lines of the other headers, and what follows them.
func splitListing(data []byte) (pseudo map[string]string, fields, rest []byte) {
	pseudo = map[string]string{}
	line, rest := cutLine(data)
	// In a copy from a browser's panel, each value stands on the line below its name.
	valueIsBelow := len(pseudoHeader.FindSubmatch(line)[2]) == 0
	for len(line) > 0 && len(fields) <= maxHead {
		line = bytes.TrimSpace(line)
		if valueIsBelow {
			var value []byte
			value, rest = cutLine(rest)
			line = fmt.Appendf(nil, "%s: %s", bytes.TrimSuffix(line, []byte(":")), value)
		}
		if match := pseudoHeader.FindSubmatch(line); match != nil {
			pseudo[string(match[1])] = string(match[2])
		} else {
			fields = appendLine(fields, line)
		}
		line, rest = cutLine(rest)
	}
	return pseudo, fields, rest
}
