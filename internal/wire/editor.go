package wire

// An Editor sees each JSON message of a reply before the other side does, whether the
// reply is one body or an event stream. A business uses it to change what it sends, and
// a platform to check what it receives, so both look in exactly the same replies.

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/refusal"
)

// errUnreadable is wrapped when a reply is compressed in a way that hides its messages.
var errUnreadable = errors.New("the reply is compressed")

// An Editor edits the messages of one reply.
type Editor struct {
	// Edit returns the message to send instead, or nil to keep it.
	Edit func(status int, message []byte) ([]byte, error)

	// Strict looks at a body of any type, and fails on one that cannot be read. Otherwise
	// such a body passes, as a large catalog should.
	Strict bool

	Limit int64 // of a body, or of one event
}

func (e Editor) looksAt(h http.Header) bool {
	return e.Strict || httpx.IsJSON(h) || httpx.IsEventStream(h) || h.Get("Content-Type") == ""
}

// editBody is Edit for a whole body. What it returns is not compressed.
func (e Editor) editBody(status int, h http.Header, data []byte) ([]byte, error) {
	plain, err := httpx.Decoded(h, data, e.Limit)
	if err == nil {
		return e.Edit(status, plain)
	}
	if e.Strict {
		return nil, fmt.Errorf("%w, but %w", errUnreadable, err)
	}
	return nil, nil
}

func (e Editor) editEvent(status int, event Event) ([]byte, error) {
	if event.Data == nil {
		return event.Bytes(), nil
	}
	replaced, err := e.Edit(status, event.Data)
	if err != nil {
		return nil, err
	}
	if replaced != nil {
		event.Data = replaced
	}
	return event.Bytes(), nil
}

// Check lets Edit see each message of a response that has arrived, and returns its
// error as wrap words it. For an event stream, that error comes from reading the body,
// after the events before it.
func (e Editor) Check(resp *http.Response, wrap func(error) error) error {
	if !e.looksAt(resp.Header) {
		return nil
	}
	if httpx.IsEventStream(resp.Header) {
		return e.checkStream(resp, wrap)
	}
	data, err := httpx.ReadBody(&resp.Body, 0, e.Limit)
	if errors.Is(err, httpx.ErrTooLarge) && !e.Strict {
		return nil
	}
	if err != nil {
		return wrap(refusal.Body(err, e.Limit))
	}
	if _, err := e.editBody(resp.StatusCode, resp.Header, data); err != nil {
		return wrap(err)
	}
	return nil
}

func (e Editor) checkStream(resp *http.Response, wrap func(error) error) error {
	if httpx.ContentEncoding(resp.Header) != "" {
		return wrap(errUnreadable)
	}
	events := newEventReader(resp.Body, e.Limit)
	status := resp.StatusCode
	resp.ContentLength = -1
	resp.Header.Del("Content-Length")
	resp.Body = &pieceBody{close: resp.Body.Close, next: func() ([]byte, error) {
		event, err := events.next()
		if errors.Is(err, httpx.ErrTooLarge) {
			return nil, wrap(refusal.Body(err, e.Limit))
		}
		if err != nil {
			return nil, err
		}
		checked, err := e.editEvent(status, event)
		if err != nil {
			return nil, wrap(err)
		}
		return checked, nil
	}}
	return nil
}
