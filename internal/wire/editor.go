package wire

// An Editor sees each JSON message of a reply before the other side does, whether the
// reply is one body or an event stream. A business uses it to change what it sends, and
// a platform to check what it receives, so both look in exactly the same replies.

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// ErrUnreadable is wrapped when a reply is compressed in a way that hides its messages.
var ErrUnreadable = errors.New("the reply is compressed")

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

// ContentEncoding returns a reply's encodings in lower case, or "" if it is not compressed.
func ContentEncoding(h http.Header) string {
	name := strings.ToLower(strings.Join(h.Values("Content-Encoding"), ", "))
	if name == "identity" {
		return ""
	}
	return name
}

// editBody is Edit for a whole body. What it returns is not compressed.
func (e Editor) editBody(status int, h http.Header, data []byte) ([]byte, error) {
	if ContentEncoding(h) == "" || len(data) == 0 {
		return e.Edit(status, data)
	}
	if plain, ok := gunzip(data, e.Limit); ok && ContentEncoding(h) == "gzip" {
		return e.Edit(status, plain)
	}
	if e.Strict {
		return nil, fmt.Errorf("%w, but is not gzip that unpacks to %d bytes at most", ErrUnreadable, e.Limit)
	}
	return nil, nil
}

func gunzip(data []byte, limit int64) ([]byte, bool) {
	unpacker, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, false
	}
	var source io.ReadCloser = unpacker
	plain, err := httpx.ReadBody(&source, 0, limit)
	return plain, err == nil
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
		return wrap(BodyFault(err, e.Limit))
	}
	if _, err := e.editBody(resp.StatusCode, resp.Header, data); err != nil {
		return wrap(err)
	}
	return nil
}

func (e Editor) checkStream(resp *http.Response, wrap func(error) error) error {
	if ContentEncoding(resp.Header) != "" {
		return wrap(ErrUnreadable)
	}
	events := newEventReader(resp.Body, e.Limit)
	status := resp.StatusCode
	setStream(resp, &pieceBody{close: resp.Body.Close, next: func() ([]byte, error) {
		event, err := events.next()
		if errors.Is(err, httpx.ErrTooLarge) {
			return nil, wrap(BodyFault(err, e.Limit))
		}
		if err != nil {
			return nil, err
		}
		checked, err := e.editEvent(status, event)
		if err != nil {
			return nil, wrap(err)
		}
		return checked, nil
	}})
	return nil
}

// setStream gives a response a body of unknown length.
func setStream(resp *http.Response, body io.ReadCloser) {
	resp.Body = body
	resp.ContentLength = -1
	resp.Header.Del("Content-Length")
}

// Serve runs next and edits its reply. It holds a body back even if next flushes it,
// and lets an event stream flow on as each event is complete. If editing fails, the
// refusal that fail returns is sent instead, in a stream as its last event.
func (e Editor) Serve(w http.ResponseWriter, r *http.Request, next http.Handler, b Binding,
	account *httpx.Account, fail func(error) http.Handler,
) {
	// Neither a part of a result nor a compressed stream could be edited.
	r = r.Clone(r.Context())
	r.Header.Del("Accept-Encoding")
	if e.Strict {
		r.Header.Del("Range")
	}
	editing := &editingWriter{
		Recorder: httpx.NewRecorder(w, e.Limit, httpx.Hold, account),
		editor:   e,
		lastEvent: func(err error) []byte {
			return Event{Data: rpcRefusal(r, fail(err)).Body}.Bytes()
		},
	}
	next.ServeHTTP(editing, r)
	if editing.Stopped(r.Context()) != nil {
		return // the handler gave up, and its silence must not become a 200
	}
	if err := editing.finish(); err != nil {
		w.Header().Set(httpx.HeaderRan, "true")
		b.Refuse(w, r, fail(err))
	}
}

type editingWriter struct {
	*httpx.Recorder
	editor    Editor
	lastEvent func(error) []byte

	events *scanner // set if the reply is an event stream
	err    error    // what ended that stream
}

func (w *editingWriter) WriteHeader(status int) {
	if w.Status != 0 || status < http.StatusOK {
		w.Recorder.WriteHeader(status)
		return
	}
	h := w.Header()
	if !httpx.IsEventStream(h) {
		w.Recorder.WriteHeader(status)
		if !w.editor.looksAt(h) {
			w.Send()
		}
		return
	}
	w.events = &scanner{limit: w.editor.Limit}
	compressed := ContentEncoding(h) != ""
	ForgetBytes(h)
	w.Recorder.WriteHeader(status)
	if compressed {
		w.relay(nil, ErrUnreadable)
	}
}

func (w *editingWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.err != nil {
		return 0, w.err
	}
	if w.events != nil {
		w.relay(w.events.feed(p))
		return len(p), nil
	}
	if !w.editor.Strict && int64(len(w.Body)+len(p)) > w.editor.Limit {
		w.Send()
	}
	return w.Recorder.Write(p)
}

// relay edits events and sends them on, up to the first failure.
func (w *editingWriter) relay(events []Event, scanErr error) {
	for _, event := range events {
		edited, err := w.editor.editEvent(w.Status, event)
		if err != nil {
			w.endStream(err)
			return
		}
		_, _ = w.Recorder.Write(edited) // fails only if the client has gone, which ends the request's context
	}
	if scanErr != nil {
		w.endStream(scanErr)
	}
}

func (w *editingWriter) endStream(err error) {
	w.err = err
	_, _ = w.Recorder.Write(w.lastEvent(err)) // as in relay
}

func (w *editingWriter) Flush() {
	w.WriteHeader(http.StatusOK)
	if w.Passed {
		w.Recorder.Flush()
	}
}

// finish sends what is still held. After an error, nothing has been sent.
func (w *editingWriter) finish() error {
	w.WriteHeader(http.StatusOK)
	if w.events != nil && w.err == nil {
		w.relay(w.events.end(), nil)
	}
	if w.Passed {
		w.Send()
		return nil
	}
	if w.Overflow {
		return fmt.Errorf("the response is larger than %d bytes: %w", w.editor.Limit, httpx.ErrTooLarge)
	}
	edited, err := w.editor.editBody(w.Status, w.Sent, w.Body)
	if err != nil {
		return err
	}
	if edited != nil {
		ForgetBytes(w.Sent)
		w.Sent.Set("Content-Length", strconv.Itoa(len(edited)))
		w.Body = edited
	}
	w.Send()
	return nil
}

// ForgetBytes removes the headers that describe a body which is about to change.
func ForgetBytes(h http.Header) {
	for _, name := range [...]string{"Content-Length", "Content-Encoding", "Etag", "Content-Digest", "Repr-Digest"} {
		h.Del(name)
	}
}
