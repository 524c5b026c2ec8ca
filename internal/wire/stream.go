package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A Stream is the streamed reply to one MCP call, as a client reads it. It yields whole
// messages only, so that when it is cut, another reply to the same call can continue it.
type Stream struct {
	// LastID is the ID from which the server can be asked for the rest, or "".
	LastID string

	// Retry is how long the server wants its client to wait before it asks.
	Retry time.Duration

	events *eventReader
}

// OpenStream returns the Stream in a response to c, or nil if the response is none.
func (c *Call) OpenStream(resp *http.Response) *Stream {
	if !isPlainStream(resp) || !c.ExpectsResponse() {
		return nil
	}
	return &Stream{events: newEventReader(resp.Body, httpx.BodyLimit)}
}

// ContinueWith goes on in the response to a request from Resume, if that is a stream too.
func (s *Stream) ContinueWith(resp *http.Response) bool {
	s.events = newEventReader(resp.Body, httpx.BodyLimit)
	return isPlainStream(resp)
}

func isPlainStream(resp *http.Response) bool {
	return resp.StatusCode == http.StatusOK && httpx.IsEventStream(resp.Header) && httpx.ContentEncoding(resp.Header) == ""
}

var retryField = regexp.MustCompile(`(?m)^retry: ?(\d{1,9})$`)

// Next returns the next message. It is not to be called after the call's response.
func (s *Stream) Next() ([]byte, error) {
	for {
		event, err := s.events.next()
		if httpx.IsEnd(err) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errNoResult, err)
		}
		if event.unfinished && !json.Valid(event.Data) {
			continue
		}
		if event.id != "" {
			s.LastID = event.id
		}
		if found := retryField.FindSubmatch(event.fields); found != nil {
			s.Retry, _ = time.ParseDuration(string(found[1]) + "ms") // it has only a few digits
		}
		if len(bytes.TrimSpace(event.Data)) > 0 {
			return event.Data, nil
		}
	}
}

// MessageEvent returns a JSON-RPC message as it goes in a stream.
func MessageEvent(message []byte) []byte {
	return Event{fields: []byte("event: message\n"), Data: message}.Bytes()
}

// ErrorEvent returns the event that ends the reply to c with err. MCP clients drop an error
// that comes from reading a body.
func (c *Call) ErrorEvent(err error) []byte {
	return MessageEvent(rpcError(c.id, rpcServerError, err.Error(), nil))
}
