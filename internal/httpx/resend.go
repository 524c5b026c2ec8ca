package httpx

// When a reused HTTP/1 connection drops, net/http sends a request again by itself if that has
// an Idempotency-Key. A business that ignores keys then charges twice, and the caller sees no
// error. Before it sends anything again, net/http asks GetBody for a fresh body, so that is
// where it can be stopped. GetBody itself must stay, for redirects, and for the requests that
// an HTTP/2 server has turned away unread.

import (
	"crypto/tls"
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

// SetBodyOnce is SetBody for a request that net/http must not send again on account of its
// Idempotency-Key. couldRewind is what CanRewind said of the request as its caller made it.
// An empty body must then be given to ShowEmptyBody before it is sent.
func SetBodyOnce(r *http.Request, data []byte, couldRewind bool) {
	var unanswered atomic.Bool
	trace := &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			secure, isTLS := info.Conn.(*tls.Conn)
			isHTTP2 := isTLS && secure.ConnectionState().NegotiatedProtocol == "h2"
			unanswered.Store(!couldRewind || (info.Reused && !isHTTP2))
		},
		GotFirstResponseByte: func() { unanswered.Store(false) },
	}
	*r = *r.WithContext(httptrace.WithClientTrace(r.Context(), trace))
	SetBody(r, data)
	r.GetBody = func() (io.ReadCloser, error) {
		if unanswered.Swap(false) {
			return nil, errNotResent
		}
		return NewBody(data), nil
	}
}

// ShowEmptyBody gives a request without a body an empty one, since net/http would not ask
// GetBody otherwise. On the wire the request looks as it did.
func ShowEmptyBody(r *http.Request) {
	if r.Body != http.NoBody {
		return
	}
	r.Body = NewBody(nil)
	r.TransferEncoding = []string{"identity"}
	r.Header["content-length"] = []string{"0"} //nolint:staticcheck // net/http drops the canonical spelling
}
