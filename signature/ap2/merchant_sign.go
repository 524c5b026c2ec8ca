package ap2

import (
	"net/http"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

// SignCheckouts signs every checkout in next's responses to requests for which
// AP2 was negotiated. On MCP, a checkout in the result's text becomes a copy of
// the signed one. An event stream flows on as each event is complete.
//
// Mount it outside the idempotency guard, so that a replay is signed with the
// current key, and inside any response signer or compression. A signed response
// loses the handler's ETag and digests, which described other bytes.
//
// A checkout is never sent unsigned. If signing fails, the answer is a 503 without
// Retry-After, or in a stream a JSON-RPC error. The guard has the outcome by then,
// so a retry with the same idempotency key gets it.
func (m *Merchant) SignCheckouts(binding Binding, next http.Handler) http.Handler {
	return m.middleware(binding, next, (*exchange).signCheckouts)
}

func (x *exchange) signCheckouts(next http.Handler) {
	if !Active(x.agreement.Capabilities) {
		next.ServeHTTP(x.w, x.r)
		return
	}
	failure := x.readOperation()
	if failure == nil && x.onCheckout && !usable(x.cfg.Key().Public()) {
		failure = cannotSign(CodeAuthorizationMissing, "the request was not run, because "+errKeyType.Error(), nil)
	}
	if failure != nil {
		x.turnAway(failure)
		return
	}
	// Neither a part of a checkout nor a compressed stream could be signed.
	x.r.Header = x.r.Header.Clone()
	x.r.Header.Del("Accept-Encoding")
	if x.onCheckout {
		x.r.Header.Del("Range")
	}
	w := &signingWriter{
		Recorder: httpx.NewRecorder(x.w, x.cfg.MaxBodyBytes, httpx.Hold, x.account),
		x:        x, finder: finder{onCheckout: x.onCheckout, visit: x.sign},
	}
	next.ServeHTTP(w, x.r)
	w.finish()
}

func (x *exchange) sign(data, structured []byte) ([]byte, *signature.Error) {
	if structured != nil {
		return structured, nil
	}
	signed, failure := signCheckout(x.r.Context(), x.cfg.Key(), data)
	if failure != nil {
		return nil, failure
	}
	c, _ := jsonobj.Parse(signed)
	if status := c.Text("status"); status == "completed" || status == "canceled" {
		return signed, nil // it is past completing, and its outcome need not wait on the store
	}
	return signed, x.remember(c.Text("id"))
}

// notSigned words a failure that came after the handler ran. With Retry-After, it
// would tell the caller that nothing was done.
func notSigned(cause *signature.Error) *signature.Error {
	failure := signature.NewError(signature.CodeUnavailable,
		"the request ran, but its checkout could not be signed ("+cause.Message+"); retry with the same idempotency key", cause.Err)
	failure.RetryAfter = 0
	return failure
}

// A signingWriter holds back what might be a checkout, even if the handler flushes it.
type signingWriter struct {
	*httpx.Recorder
	x       *exchange
	finder  finder
	events  *eventFilter // set if the response is an event stream
	failure *signature.Error
}

func (w *signingWriter) WriteHeader(status int) {
	if w.Status != 0 || status < http.StatusOK {
		w.Recorder.WriteHeader(status)
		return
	}
	h := w.Header()
	if w.finder.status = status; httpx.IsEventStream(h) {
		w.events = &eventFilter{limit: w.x.cfg.MaxBodyBytes, edit: w.finder.message}
		compressed := encoding(h) != ""
		forgetBytes(h)
		if w.Recorder.WriteHeader(status); compressed {
			w.relay(nil, refuse(CodeAuthorizationMissing, "the handler compressed its event stream"))
		}
		return
	}
	if w.Recorder.WriteHeader(status); !w.finder.inspects(h) {
		w.Send()
	}
}

func (w *signingWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.events == nil {
		if !w.finder.onCheckout && int64(len(w.Body)+len(p)) > w.x.cfg.MaxBodyBytes {
			w.Send() // such as a large catalog
		}
		return w.Recorder.Write(p)
	}
	if w.failure != nil {
		return 0, w.failure
	}
	w.relay(w.events.feed(p))
	return len(p), nil
}

// relay sends events on. After a failure, an error is the stream's last event.
func (w *signingWriter) relay(events []byte, failure *signature.Error) {
	if failure != nil {
		w.failure = notSigned(failure)
		w.x.cfg.OnRefusal(w.x.r, w.failure)
		events = append(append(append(events, "data: "...), w.x.rpcError(w.failure)...), "\n\n"...)
	}
	_, _ = w.Recorder.Write(events) // fails only if the client has gone, which ends the request's context
}

func (w *signingWriter) Flush() {
	if w.WriteHeader(http.StatusOK); w.Passed {
		w.Recorder.Flush()
	}
}

func (w *signingWriter) finish() {
	if w.Stopped(w.x.r.Context()) != nil {
		return // the handler gave up, and its silence must not become a 200
	}
	w.WriteHeader(http.StatusOK)
	var (
		signed  []byte
		failure *signature.Error
	)
	switch {
	case w.events != nil && w.failure == nil:
		w.relay(w.events.end())
	case w.Passed:
	case w.Overflow:
		failure = refuse(signature.CodeBodyTooLarge, "the response is larger than %d bytes", w.x.cfg.MaxBodyBytes)
	default:
		signed, failure = w.finder.body(w.Sent, w.Body, w.x.cfg.MaxBodyBytes)
	}
	if failure != nil {
		w.x.w.Header().Set(httpx.HeaderRan, "true")
		w.x.answer(notSigned(failure))
		return
	}
	if signed != nil {
		forgetBytes(w.Sent)
		w.Sent.Set("Content-Length", strconv.Itoa(len(signed)))
		w.Body = signed
	}
	w.Send()
}

// forgetBytes removes the headers that describe a body which is about to change.
func forgetBytes(h http.Header) {
	for _, name := range [...]string{"Content-Length", "Content-Encoding", "Etag", "Content-Digest", "Repr-Digest"} {
		h.Del(name)
	}
}
