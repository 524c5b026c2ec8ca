package capture

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// startsJSON leaves out curl's "{ [5 bytes data]" and an editor's "{{variable}}".
var startsJSON = regexp.MustCompile(`^\{\s*(?:["}]|$)`)

// A harMessage has the members of a request and of a response in HAR 1.2.
type harMessage struct {
	Method   string
	URL      string
	Status   int
	Headers  []harHeader
	PostData harBody // of a request
	Content  harBody // of a response
}

type harHeader struct {
	Name  string
	Value string
}

type harBody struct {
	Text     string
	Encoding string
}

func readHAR(data []byte) ([]*Message, error) {
	var file struct {
		Log struct{ Entries []json.RawMessage }
	}
	if err := json.Unmarshal(data, &file); err != nil || file.Log.Entries == nil {
		if line := jsonobj.BrokenLine(data); line > 0 {
			return nil, fmt.Errorf("it is not valid JSON, at line %d", line)
		}
		return nil, ErrJSON
	}
	if len(file.Log.Entries) > maxMessages/2 {
		return nil, errTooMany
	}
	var messages []*Message
	for i, raw := range file.Log.Entries {
		var entry struct{ Request, Response harMessage }
		err := json.Unmarshal(raw, &entry)
		if err != nil || entry.Request.Method == "" {
			return nil, fmt.Errorf("entry %d of the HAR file is not a request with its response", i+1)
		}
		request := newHARRequest(entry.Request)
		messages = append(messages, request)
		if entry.Response.Status > 0 { // or else none came
			messages = append(messages, newHARResponse(entry.Response, request))
		}
	}
	return messages, nil
}

func newHARRequest(h harMessage) *Message {
	m := &Message{Method: h.Method, Header: h.header()}
	m.setURL(h.URL)
	m.Target = cmp.Or(h.pseudoPath(), m.Target)
	m.setHARBody(h.PostData, "postData")
	return m
}

func newHARResponse(h harMessage, request *Message) *Message {
	m := &Message{Status: h.Status, Header: h.header(), Request: request}
	m.setHARBody(h.Content, "content")
	return m
}

func (h harMessage) header() http.Header {
	header := http.Header{}
	for _, field := range h.Headers {
		switch {
		case field.Name == ":authority" || strings.EqualFold(field.Name, "Host"):
			header.Set("Host", field.Value)
		case !strings.HasPrefix(field.Name, ":"):
			for value := range strings.SplitSeq(field.Value, "\n") { // Chrome joins repeated headers so
				header.Add(field.Name, strings.Trim(value, blanks))
			}
		}
	}
	return header
}

// pseudoPath returns HTTP/2's ":path", which is the target exactly as it was sent, or "".
func (h harMessage) pseudoPath() string {
	path := ""
	for _, field := range h.Headers {
		if field.Name == ":path" {
			path = field.Value
		}
	}
	return path
}

func (b harBody) decode() ([]byte, error) {
	if b.Encoding == "base64" {
		return base64.StdEncoding.DecodeString(b.Text)
	}
	return []byte(b.Text), nil
}

// setHARBody takes the body that an entry stores under the name member.
func (m *Message) setHARBody(saved harBody, member string) {
	body, err := saved.decode()
	if err != nil {
		m.Err = errors.New("the HAR file says that its body is base64, and it is not")
	}
	hasReplacedBytes := saved.Encoding == "" && strings.ContainsRune(saved.Text, '\uFFFD')
	switch {
	case len(body) == 0 || m.forbidsBody(): // with a 304, browsers save the cached body
		m.noteMissingBody(fmt.Sprintf("the HAR entry has no %s.text; export it again with its content", member))
	case m.wasDecompressed(body):
		m.setDecompressedBody(body)
	case hasReplacedBytes && !m.fitsDigest(body):
		m.Lost = "the HAR file stores it as text, and has replaced the bytes that were not UTF-8"
	default:
		m.Body = body
	}
}
