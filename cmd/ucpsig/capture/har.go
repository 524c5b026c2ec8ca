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
	Method, URL       string
	Status            int
	Headers           []struct{ Name, Value string }
	PostData, Content struct{ Text, Encoding string }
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
		if json.Unmarshal(raw, &entry) != nil || entry.Request.Method == "" {
			return nil, fmt.Errorf("entry %d of the HAR file is not a request with its response", i+1)
		}
		request := &Message{Method: entry.Request.Method}
		request.fillFromHAR(entry.Request)
		messages = append(messages, request)
		if entry.Response.Status > 0 { // or else none came
			response := &Message{Status: entry.Response.Status, Request: request}
			response.fillFromHAR(entry.Response)
			messages = append(messages, response)
		}
	}
	return messages, nil
}

func (m *Message) fillFromHAR(h harMessage) {
	m.Header = http.Header{}
	var path string
	for _, field := range h.Headers {
		switch {
		case field.Name == ":authority" || strings.EqualFold(field.Name, "Host"):
			m.Header.Set("Host", field.Value)
		case field.Name == ":path":
			path = field.Value
		case !strings.HasPrefix(field.Name, ":"):
			for value := range strings.SplitSeq(field.Value, "\n") { // Chrome joins repeated headers so
				m.Header.Add(field.Name, strings.Trim(value, blanks))
			}
		}
	}
	content, member := h.Content, "content"
	if m.Status == 0 {
		m.setURL(h.URL)
		m.Target = cmp.Or(path, m.Target)
		content, member = h.PostData, "postData"
	}
	body := []byte(content.Text)
	if content.Encoding == "base64" {
		var err error
		if body, err = base64.StdEncoding.DecodeString(content.Text); err != nil {
			m.Err = errors.New("the HAR file says that its body is base64, and it is not")
		}
	}
	switch {
	case len(body) == 0 || m.bodyless(): // with a 304, browsers save the cached body
		m.lose(fmt.Sprintf("the HAR entry has no %s.text; export it again with its content", member))
	case m.setUnpacked(body):
	case content.Encoding == "" && strings.ContainsRune(content.Text, '\uFFFD') && !m.fits(body):
		m.Lost = "the HAR file stores it as text, and has replaced the bytes that were not UTF-8"
	default:
		m.Body = body
	}
}
