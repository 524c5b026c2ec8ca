package httpx

// When a reused HTTP/1 connection drops, net/http sends a request again by itself if that has
// an Idempotency-Key. A business that ignores keys then charges twice, and the caller sees no
// error. Before it sends anything again, net/http asks GetBody for a fresh body, so that is
// where it can be stopped. GetBody must go on working for the resends that do not depend on the
// key: after a redirect, after a write of which nothing left, and all those of HTTP/2.

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

var errNotResent = fmt.Errorf("the connection was lost before an answer came, "+
	"and the request was not sent again because it may have run: %w", io.EOF)

// CanRewind reports whether net/http is able to send r more than once.
func CanRewind(r *http.Request) bool {
	return r.GetBody != nil || r.Body == nil || r.Body == http.NoBody
}

// SetSignedBody is SetBody for a request that signing must not make net/http send more often.
// couldRewind is what CanRewind said of the request as its caller made it. A request with an
// empty body is protected only once it has been given to SetEmptyBody.
func SetSignedBody(r *http.Request, data []byte, couldRewind bool) {
	SetBody(r, data)
	switch {
	case !couldRewind:
		r.GetBody = nil
	case len(data) > 0 && Changes(r.Method):
		watch(r, data)
	}
}

// SetEmptyBody gives a request without a body an empty one, since net/http would not ask
// GetBody otherwise. On HTTP/1 the request looks as it did. On HTTP/2 it has no Content-Length,
// and ends with an empty DATA frame.
func SetEmptyBody(r *http.Request, couldRewind bool) {
	r.Body = NewBody(nil)
	if couldRewind {
		watch(r, nil)
	}
	r.TransferEncoding = []string{"identity"}
	if r.Method != http.MethodDelete {
		r.Header["content-length"] = []string{"0"} //nolint:staticcheck // net/http drops the canonical spelling
	}
}

// watch gives r a GetBody for data that refuses while r may have run.
func watch(r *http.Request, data []byte) {
	s := &sending{data: data}
	s.trace = httptrace.ClientTrace{
		GotConn:              s.gotConn,
		WroteHeaderField:     s.wroteHeaderField,
		WroteRequest:         s.wroteRequest,
		GotFirstResponseByte: s.gotAnswer,
	}
	*r = *r.WithContext(httptrace.WithClientTrace(r.Context(), &s.trace))
	r.GetBody = s.getBody
}

// A sending follows one request through net/http.
type sending struct {
	data  []byte
	trace httptrace.ClientTrace

	isReused   atomic.Bool // of its latest connection
	mayHaveRun atomic.Bool // it went out on a reused HTTP/1 connection, and has no answer
}

func (s *sending) gotConn(info httptrace.GotConnInfo) {
	s.isReused.Store(info.Reused)
	s.mayHaveRun.Store(false)
}

func (s *sending) wroteHeaderField(name string, _ []string) {
	if name == "Host" { // which only HTTP/1 writes
		s.mayHaveRun.Store(s.isReused.Load())
	}
}

// wroteRequest allows a resend after a failure in the header. After one in the body, net/http
// tries none.
func (s *sending) wroteRequest(info httptrace.WroteRequestInfo) {
	if info.Err != nil {
		s.mayHaveRun.Store(false)
	}
}

func (s *sending) gotAnswer() { s.mayHaveRun.Store(false) }

// getBody refuses only once, so that a caller who means to send the request again still can.
func (s *sending) getBody() (io.ReadCloser, error) {
	if s.mayHaveRun.Swap(false) {
		return nil, errNotResent
	}
	return NewBody(s.data), nil
}
