package wire

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

// ErrSession reports an MCP server that has opened a session.
var ErrSession = errors.New("the MCP server opened a session")

var errNoResult = errors.New("the reply ended before its result")

// An Outlet is the ResponseWriter through which every reply leaves a shop, whether it comes
// from the handler, from the store or from a refusal. It holds a body back if that is to be
// edited or signed, and lets an event stream flow on as each event is complete.
type Outlet struct {
	*httpx.Recorder

	// These are set before anything is written.
	Call   *Call
	Editor Editor // its Edit is nil if there is nothing to change
	Holds  bool   // the body is to be signed

	dst      http.ResponseWriter
	request  http.Header
	limit    int64
	account  *httpx.Account
	fail     func(error)
	events   *scanner // set if the reply is an event stream that has to be read
	collects bool     // the client gets only the response from that stream
	ended    bool     // a refusal has replaced or ended the reply
}

// NewOutlet returns an Outlet for the reply to r. fail is told why a reply cannot be sent as
// it is, and must call Refuse.
func NewOutlet(w http.ResponseWriter, r *http.Request, limit int64, account *httpx.Account, fail func(error)) *Outlet {
	return &Outlet{
		Recorder: httpx.NewRecorder(w, limit, httpx.Hold, account),
		dst:      w,
		request:  r.Header,
		limit:    limit,
		account:  account,
		fail:     fail,
	}
}

// discard forgets what is held. The headers that outer middleware has set stay.
func (o *Outlet) discard() { o.Recorder = httpx.NewRecorder(o.dst, o.limit, httpx.Hold, o.account) }

func (o *Outlet) edits() bool { return o.Editor.Edit != nil && o.Editor.looksAt(o.Sent) }

// WriteHeader implements http.ResponseWriter.
func (o *Outlet) WriteHeader(status int) {
	if o.ended {
		return
	}
	if o.Status != 0 || status < http.StatusOK {
		o.Recorder.WriteHeader(status)
		return
	}
	h := o.Header()
	if o.Call.Binding == MCP && o.Call.Tool == "" && h.Get(headerSession) != "" {
		o.discard()
		o.fail(ErrSession)
		return
	}
	h.Del(headerSession)

	isStream := httpx.IsEventStream(h)
	isCompressed := httpx.ContentEncoding(h) != ""
	o.collects = isStream && o.Call.acceptsOnlyJSON(o.request)
	if o.collects || (isStream && o.Editor.Edit != nil) {
		o.events = &scanner{limit: o.limit}
		httpx.ForgetBytes(h)
	}
	if o.collects {
		h.Set("Content-Type", "application/json")
	}
	o.Recorder.WriteHeader(status)
	switch {
	case o.events != nil && isCompressed:
		o.fail(errUnreadable)
	case !o.Holds && !o.collects && !o.edits():
		o.Send()
	}
}

// Write implements http.ResponseWriter.
func (o *Outlet) Write(p []byte) (int, error) {
	o.WriteHeader(http.StatusOK)
	if o.ended {
		return 0, http.ErrAbortHandler
	}
	if o.events != nil {
		o.relay(o.events.feed(p))
		return len(p), nil
	}
	mustHold := o.Holds || o.Editor.Strict
	if !mustHold && int64(len(o.Body)+len(p)) > o.limit {
		o.Send()
	}
	return o.Recorder.Write(p)
}

// relay passes events on, up to the first failure.
func (o *Outlet) relay(events []Event, scanErr error) {
	for _, event := range events {
		if err := o.relayOne(event); err != nil {
			o.fail(err)
			return
		}
	}
	if scanErr != nil {
		o.fail(scanErr)
	}
}

func (o *Outlet) relayOne(event Event) error {
	if o.collects {
		if o.Body == nil && IsResponse(event.Data) {
			_, _ = o.Recorder.Write(bytes.TrimSuffix(event.Data, []byte("\n"))) // it is only held
		}
		return nil
	}
	edited, err := o.Editor.editEvent(o.Status, event)
	if err != nil {
		return err
	}
	_, _ = o.Recorder.Write(edited) // fails only if the client has gone
	return nil
}

// Flush holds back a body that is to be edited, even if that looks like a stream.
func (o *Outlet) Flush() {
	o.WriteHeader(http.StatusOK)
	if o.Passed || !o.edits() {
		o.Recorder.Flush()
	}
}

// Finish edits a reply that has been written to its end. Unless it has Passed, it is then
// ready to be signed, and to be sent with Send.
func (o *Outlet) Finish() {
	o.WriteHeader(http.StatusOK)
	if o.events != nil && !o.ended {
		o.relay(o.events.end(), nil)
	}
	if o.Passed || o.ended {
		return
	}
	if err := o.editBody(); err != nil {
		o.fail(err)
	}
}

func (o *Outlet) editBody() error {
	switch {
	case o.Overflow:
		return fmt.Errorf("the response is larger than %d bytes: %w", o.limit, httpx.ErrTooLarge)
	case o.collects && o.Body == nil:
		return errNoResult
	case !o.edits():
		return nil
	}
	edited, err := o.Editor.editBody(o.Status, o.Sent, o.Body)
	if edited != nil && err == nil {
		httpx.ForgetBytes(o.Sent)
		o.Sent.Set("Content-Length", strconv.Itoa(len(edited)))
		o.Body = edited
	}
	return err
}

// Refuse sends err in place of whatever is still held. In a stream it is the last event.
// If envelope is not nil, that is sent instead, as the operation's own answer.
func (o *Outlet) Refuse(err *signature.Error, envelope []byte) {
	o.ended = true
	if o.Passed {
		if httpx.IsEventStream(o.Sent) {
			_, _ = o.Recorder.Write(Event{Data: o.Call.rpcRefusal(o.dst, err).Body}.Bytes()) // as in relayOne
			o.Recorder.Flush()
		}
		return
	}
	if o.Status != 0 {
		o.discard()
		o.Header().Set(httpx.HeaderRan, "true")
	}
	if envelope != nil {
		httpx.WriteJSON(o.Recorder, http.StatusOK, 0, o.Call.Result(http.StatusBadRequest, envelope).Body)
		return
	}
	o.Call.Refuse(o.Recorder, err)
}
