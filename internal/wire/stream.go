package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A Stream is the streamed reply to one MCP call, as a client reads it. It yields whole
// events only, so that when it is cut, another reply to the same call can continue it.
type Stream struct {
	events   *eventReader
	answered bool
	mayEnd   bool // the server can be polled for the rest, or does not speak JSON-RPC
}

// OpenStream returns the Stream in a response to c, or nil if the response is none.
func (c *Call) OpenStream(resp *http.Response) *Stream {
	streams := resp.StatusCode == http.StatusOK && httpx.IsEventStream(resp.Header)
	if !streams || !c.ExpectsResponse() || ContentEncoding(resp.Header) != "" {
		return nil
	}
	return &Stream{events: newEventReader(resp.Body, httpx.BodyLimit)}
}

// Next returns the next event that is more than a sign of life, and whether it is the
// call's response. Its error is io.EOF only if the stream ended as it should.
func (s *Stream) Next() (_ Event, isResponse bool, _ error) {
	for {
		event, err := s.events.next()
		if err != nil {
			return Event{}, false, s.explain(err)
		}
		isEmpty := event.isComment || (event.Data == nil && event.fields == nil)
		isCut := event.unfinished && !json.Valid(event.Data)
		if isEmpty || isCut {
			continue
		}
		fields, _ := responseMembers.Read(event.Data)
		isRequest := fields.Get("method") != nil
		isResponse = !s.answered && !isRequest && fields.Get("id") != nil
		s.answered = s.answered || isResponse
		canBeResumed := event.id != ""
		hasContent := !isRequest && len(bytes.TrimSpace(event.Data)) > 0
		s.mayEnd = s.mayEnd || canBeResumed || hasContent
		return event, isResponse, nil
	}
}

func (s *Stream) explain(err error) error {
	if s.answered || (httpx.IsEnd(err) && s.mayEnd) {
		return io.EOF
	}
	if httpx.IsEnd(err) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the reply ended before its result: %w", err)
}

// StreamOf returns a Stream whose only event is a JSON-RPC response.
func StreamOf(response []byte) *Stream {
	var compact bytes.Buffer
	_ = json.Compact(&compact, response) // it is valid JSON
	event := Event{Data: compact.Bytes()}.Bytes()
	return &Stream{events: newEventReader(bytes.NewReader(event), httpx.Unlimited)}
}

// A continuedBody is the body that Continue makes.
type continuedBody struct{ pieceBody }

// Continue gives resp a body that yields first, and then the events from next. MCP clients
// drop an error from a body, so a failure of next is also sent as a JSON-RPC error.
func (c *Call) Continue(resp *http.Response, first []byte, next func() ([]byte, error), stop func()) {
	body := &continuedBody{pieceBody{ready: first}}
	body.next = func() ([]byte, error) {
		event, err := next()
		if err != nil && !httpx.IsEnd(err) {
			event = Event{Data: rpcError(c.id, rpcServerError, err.Error(), nil)}.Bytes()
		}
		return event, err
	}
	body.close = func() error {
		stop()
		return nil
	}
	setStream(resp, body)
}

// IsContinued reports a response whose stream already recovers from being cut.
func IsContinued(resp *http.Response) bool {
	_, ok := resp.Body.(*continuedBody)
	return ok
}
