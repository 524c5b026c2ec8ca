package capture

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// These limits stop variables that refer to themselves, or that multiply each other.
const (
	maxExpansion = 1 << 20 // in bytes, for the whole file
	maxDepth     = 16
)

// The syntax of the .http files of VS Code's REST Client and of JetBrains' IDEs.
var (
	editorLine    = regexp.MustCompile(`^(?:#|//|@[\w.-]+ *=|(?:[A-Z]+ +)?(?:https?://|\{\{)|[A-Z]+ +/\S*$)`)
	editorRequest = regexp.MustCompile(`^(?:([A-Z]+) +)?((?:https?://|/|\{\{|[\w.-]+[.:]\w).*?)(?: +HTTP/[\d.]+)?$`)
	comment       = regexp.MustCompile(`^\s*(?:#|//)`)
	reference     = regexp.MustCompile(`\{\{ *([\w$.-][^{}\n]*?) *\}\}`)
	continuation  = regexp.MustCompile(`^(?:\s*[?&]|\s+/)`)
	preScript     = regexp.MustCompile(`(?s)^< \{%.*?%\}`)
	blankLine     = regexp.MustCompile(`\n[ \t\r]*\n`)
	headSyntax    = regexp.MustCompile(`(?m)^\s*(?:#|//|[?&])|\{\{`)
)

// The lines that may stand anywhere in such a file, also below a body.
var (
	separator  = linePattern{mark: "###", pattern: regexp.MustCompile(`^###.*\n?`)}
	definition = linePattern{mark: "@", pattern: regexp.MustCompile(`^@[\w.-]+ *=.*`)}
	inclusion  = linePattern{mark: "<", pattern: regexp.MustCompile(`^<(?:@\w*)? +\S`)}
	postScript = linePattern{mark: ">", pattern: regexp.MustCompile(`^(?:> +(?:\{%|\S+\.js\s*$)|>>!? +\S|<> +\S)`)}
)

// isEditorFile tells a .http file from a raw request, when both start alike. raw
// is what the file holds if it is raw.
func isEditorFile(data []byte, raw []*Message) bool {
	first, _ := cutLine(opening(data))
	if !requestLine.Match(first) {
		return false
	}
	if len(raw) == 1 {
		m := raw[0]
		hasCountedBody := len(m.Body) > 0 && m.Header["Content-Length"] != nil
		switch {
		case reference.MatchString(m.Header.Get("Host") + m.Target):
			return true
		case m.fitsDigest(m.Body) || hasCountedBody:
			return false
		case m.hasDigest() && !strings.HasPrefix(m.Target, "/"): // a server gets only the path
			return true
		}
	}
	return hasEditorSyntax(data)
}

func hasEditorSyntax(data []byte) bool {
	if separator.occursIn(data) {
		return true
	}
	at := blankLine.FindIndex(data)
	if at == nil {
		return headSyntax.Match(data)
	}
	head := data[:at[0]]
	body := data[at[1]:]
	return headSyntax.Match(head) || inclusion.occursIn(body) || postScript.occursIn(body)
}

func readEditorFile(data []byte) ([]*Message, error) {
	vars := &variables{values: map[string]string{}, budget: maxExpansion}
	for _, at := range definition.findAll(data, maxMessages) {
		name, value, _ := strings.Cut(string(data[at.start:at.end]), "=")
		vars.values[strings.Trim(name, "@ ")] = strings.Trim(value, blanks)
	}
	blocks := splitBlocks(data)
	if len(blocks) > maxMessages {
		return nil, errTooMany
	}
	var messages []*Message
	for _, block := range blocks {
		found, err := readBlock(skipPreamble(block), vars)
		if err != nil {
			return nil, err
		}
		messages = append(messages, found...)
		if len(messages) > maxMessages {
			return nil, errTooMany
		}
	}
	return messages, nil
}

// splitBlocks returns what stands between the separators. It stops at one block too many.
func splitBlocks(data []byte) [][]byte {
	var blocks [][]byte
	start := 0
	for _, at := range separator.findAll(data, maxMessages) {
		blocks = append(blocks, data[start:at.start])
		start = at.end
	}
	return append(blocks, data[start:])
}

// skipPreamble drops the comments, definitions and scripts above a request.
func skipPreamble(text []byte) []byte {
	for {
		text = bytes.TrimLeft(text, blanks)
		if script := preScript.Find(text); script != nil {
			text = text[len(script):]
			continue
		}
		line, rest := cutLine(text)
		if !comment.Match(line) && !definition.occursIn(line) {
			return text
		}
		text = rest
	}
}

// readBlock reads what stands between two separators.
func readBlock(text []byte, vars *variables) ([]*Message, error) {
	first, rest := cutLine(text)
	switch {
	case len(text) == 0:
		return nil, nil
	case commandLine.Match(first):
		return readCommands(text)
	case statusLine.Match(first) || pseudoHeader.Match(first):
		return readRaw(text)
	}
	first = slices.Clip(first) // so that appending does not write to text
	var fields []byte
	for {
		var line []byte
		line, rest = cutLine(rest)
		if len(line) == 0 {
			break
		}
		switch {
		case comment.Match(line):
		case fields == nil && continuation.Match(line): // of a long URL
			first = append(first, bytes.TrimSpace(line)...)
		default:
			fields = appendLine(fields, bytes.TrimSpace(line))
		}
	}
	m, err := newEditorRequest(first, fields, rest, vars)
	return []*Message{m}, err
}

func newEditorRequest(first, fields, body []byte, vars *variables) (*Message, error) {
	match := editorRequest.FindSubmatch(first)
	if match == nil {
		return nil, errors.New(`a request in a .http file must start with a line like "POST https://shop.example/path"`)
	}
	if scripts := postScript.findAll(body, 1); len(scripts) > 0 {
		body = body[:scripts[0].start]
	}
	url := string(vars.expand(match[2], 0))
	fields = vars.expand(fields, 0)
	body = vars.expand(body, 0)
	if vars.budget < 0 {
		return nil, fmt.Errorf("its variables expand to more than %d bytes, or refer to themselves", maxExpansion)
	}
	header, _, err := parseFields(fields)
	if err != nil {
		return nil, err
	}
	m := &Message{Method: cmp.Or(string(match[1]), http.MethodGet), Header: header}
	m.setURL(strings.ReplaceAll(url, " ", "%20"))
	m.refusePlaceholders(url, reference, "a {{variable}} that the file does not define")
	m.setEditorBody(body)
	return m, nil
}

func (m *Message) setEditorBody(saved []byte) {
	trimmed := bytes.Trim(saved, blanks) // as both editors send it
	body, fits := m.chooseBody(trimmed, saved, withNewline(trimmed), dropLastComments(trimmed))
	m.Body = body
	if fits {
		return
	}
	switch {
	case inclusion.occursIn(saved):
		m.Lost = `it is in another file, named after "<", which is never opened`
	case reference.Match(saved):
		m.Lost = fmt.Sprintf("it has the variable %.60s, which the file does not define", reference.Find(saved))
	case len(trimmed) == 0:
		m.noteMissingBody("the request has no body in this .http file")
	default:
		m.Doubt = "an editor may have changed the line ends or the spacing in this .http file"
	}
}

func dropLastComments(body []byte) []byte {
	for {
		start := bytes.LastIndexByte(body, '\n') + 1
		if !comment.Match(body[start:]) {
			return body
		}
		body = bytes.TrimRight(body[:start], blanks)
	}
}

type variables struct {
	values map[string]string
	budget int // in bytes; negative once it is spent
}

// expand leaves the references that it cannot resolve as they are.
func (v *variables) expand(text []byte, depth int) []byte {
	return reference.ReplaceAllFunc(text, func(ref []byte) []byte {
		value, defined := v.values[string(bytes.Trim(ref, "{ }"))]
		if depth > maxDepth {
			v.budget = -1
		}
		v.budget -= len(value)
		if !defined || v.budget < 0 {
			return ref
		}
		return v.expand([]byte(value), depth+1)
	})
}
