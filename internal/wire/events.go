package wire

// This file is the one scanner of server-sent events. Events are written afresh from
// what it understood, without the lines that the standard says to ignore. So no
// client's parser can find data in a stream that the code here has not seen.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// An Event is one server-sent event, or one comment line.
type Event struct {
	Data []byte // its data lines, each ended by a line feed

	id         string
	fields     []byte // its other lines, each ended by a line feed
	isComment  bool   // it is sent on its own, since its job is to keep a stream open
	unfinished bool   // the stream ended before its blank line
}

// Bytes returns the event as it goes in a stream.
func (e Event) Bytes() []byte {
	out := bytes.Clone(e.fields)
	if e.isComment {
		return out
	}
	data := bytes.ReplaceAll(e.Data, []byte("\r"), nil) // in JSON it can only be spacing
	for line := range bytes.Lines(data) {
		out = append(out, "data: "...)
		out = append(out, bytes.TrimSuffix(line, []byte("\n"))...)
		out = append(out, '\n')
	}
	return append(out, '\n')
}

// A scanner splits a stream into events as its bytes arrive.
type scanner struct {
	limit   int64 // of one event
	line    []byte
	event   Event
	started bool // past the place of a byte-order mark
	afterCR bool // a line feed would belong to the same line end
}

// feed returns the events that p completes.
func (s *scanner) feed(p []byte) (events []Event, _ error) {
	for len(p) > 0 {
		if s.afterCR {
			p = bytes.TrimPrefix(p, []byte("\n"))
			s.afterCR = false
			continue
		}
		end := lineEnd(p)
		if int64(len(s.event.fields)+len(s.event.Data)+len(s.line)+end) > s.limit {
			return events, fmt.Errorf("an event is larger than %d bytes: %w", s.limit, httpx.ErrTooLarge)
		}
		s.line = append(s.line, p[:end]...)
		if end == len(p) {
			break
		}
		s.afterCR = p[end] == '\r'
		p = p[end+1:]
		events = s.endLine(events)
	}
	return events, nil
}

// lineEnd returns the place of p's first line break, or len(p). It looks in pieces, so that
// a stream with only one kind of break is not searched to its end for the other at each line.
func lineEnd(p []byte) int {
	at := 0
	for piece := range slices.Chunk(p, 512) {
		line, _, _ := bytes.Cut(piece, []byte("\n"))
		line, _, _ = bytes.Cut(line, []byte("\r"))
		at += len(line)
		if len(line) < len(piece) {
			break
		}
	}
	return at
}

func (s *scanner) endLine(events []Event) []Event {
	line := s.line
	if !s.started {
		line = bytes.TrimPrefix(line, []byte("\ufeff"))
	}
	s.started = true
	s.line = s.line[:0]
	if len(line) == 0 {
		events = append(events, s.event)
		s.event = Event{}
		return events
	}
	name, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(name) {
	case "":
		events = append(events, Event{fields: appendLine(nil, line), isComment: true})
	case "data":
		s.event.Data = appendLine(s.event.Data, value)
	case "id":
		s.event.id = string(value)
		s.event.fields = appendLine(s.event.fields, line)
	case "event", "retry":
		s.event.fields = appendLine(s.event.fields, line)
	}
	return events
}

func appendLine(to, line []byte) []byte { return append(append(to, line...), '\n') }

// end returns a last event that lacks its blank line, which some clients accept.
func (s *scanner) end() (events []Event) {
	if len(s.line) == 0 && s.event.Data == nil && s.event.fields == nil {
		return nil
	}
	if len(s.line) > 0 {
		events = s.endLine(events)
	}
	s.event.unfinished = true
	events = append(events, s.event)
	s.event = Event{}
	return events
}

// An eventReader reads the events of a body.
type eventReader struct {
	source  io.Reader
	scanner scanner
	buffer  []byte
	ready   []Event
	err     error
}

func newEventReader(source io.Reader, limit int64) *eventReader {
	return &eventReader{source: source, scanner: scanner{limit: limit}, buffer: make([]byte, 4<<10)}
}

// next returns the next event, or io.EOF after the last.
func (r *eventReader) next() (Event, error) {
	for len(r.ready) == 0 && r.err == nil {
		n, readErr := r.source.Read(r.buffer)
		r.ready, r.err = r.scanner.feed(r.buffer[:n])
		if r.err == nil {
			r.err = readErr
		}
		if httpx.IsEnd(r.err) {
			r.ready = append(r.ready, r.scanner.end()...)
		}
	}
	if len(r.ready) == 0 {
		return Event{}, r.err
	}
	event := r.ready[0]
	r.ready = r.ready[1:]
	return event, nil
}

// findResponse returns the JSON-RPC response in a whole stream, or nil.
func findResponse(stream []byte) []byte {
	s := scanner{limit: httpx.Unlimited}
	events, _ := s.feed(stream) // there is no limit to pass
	for _, event := range append(events, s.end()...) {
		if IsResponse(event.Data) {
			return event.Data
		}
	}
	return nil
}

// A pieceBody is a response body that is produced piece by piece.
type pieceBody struct {
	next  func() ([]byte, error) // with an error it may return a last piece
	close func() error

	ready []byte
	err   error
}

func (b *pieceBody) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		b.ready, b.err = b.next()
	}
	if len(b.ready) == 0 {
		return 0, b.err
	}
	n := copy(p, b.ready)
	b.ready = b.ready[n:]
	return n, nil
}

func (b *pieceBody) Close() error { return b.close() }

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
