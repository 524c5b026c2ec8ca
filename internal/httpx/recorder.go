package httpx

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
)

// A Recorder holds a handler's response back, up to a limit, so that it can be
// signed or stored before the client sees it. It lets streams through.
//
// It always has Flush and Hijack. A wrapper that only mirrors the interfaces of
// the writer below would let http.ResponseController reach past it.
type Recorder struct {
	Status   int         // 0 until the handler writes
	Sent     http.Header // as it stood at that moment
	Body     []byte
	Overflow bool // Body is incomplete, and was dropped
	Passed   bool // the response is on its way to the client already

	dst     http.ResponseWriter
	live    http.Header
	limit   int64
	mode    Mode
	account *Account
	closed  bool
}

// A Mode says what a Recorder is for.
type Mode int

const (
	// Hold discards a response past the limit, and does not record streams.
	Hold Mode = iota
	// Record passes such a response on. It records streams, also when the client has gone.
	Record
)

// NewRecorder returns a Recorder whose header starts as a copy of dst's. What it
// holds is charged to account, which may be nil.
func NewRecorder(dst http.ResponseWriter, limit int64, mode Mode, account *Account) *Recorder {
	return &Recorder{dst: dst, live: dst.Header().Clone(), limit: limit, mode: mode, account: account}
}

// Header implements http.ResponseWriter.
func (w *Recorder) Header() http.Header { return w.live }

// WriteHeader implements http.ResponseWriter.
func (w *Recorder) WriteHeader(status int) {
	if w.Status != 0 || w.closed {
		return
	}
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as net/http does, and before it is stored
	}
	if isInterim(status) {
		outer := w.dst.Header().Clone()
		replace(w.dst.Header(), w.live)
		w.dst.WriteHeader(status)
		replace(w.dst.Header(), outer)
		return
	}
	w.Status = status
	w.Sent = w.live.Clone()
	if IsEventStream(w.Sent) || status == http.StatusSwitchingProtocols {
		w.pass()
	}
}

// isInterim reports a status that another response will follow.
func isInterim(status int) bool { return status/100 == 1 && status != http.StatusSwitchingProtocols }

// Write implements http.ResponseWriter.
func (w *Recorder) Write(p []byte) (int, error) {
	if w.closed {
		return 0, io.ErrClosedPipe
	}
	w.WriteHeader(http.StatusOK)
	if len(p) > 0 && !BodyAllowed(w.Status) {
		return 0, http.ErrBodyNotAllowed
	}
	if w.Passed && w.mode == Hold {
		return w.dst.Write(p)
	}
	if !w.Overflow && int64(len(w.Body)+len(p)) > w.limit {
		if w.mode == Record {
			w.pass()
		}
		w.Overflow = true
		w.Body = nil
	}
	if !w.Overflow {
		w.Body = append(w.Body, p...)
		w.account.Charge(int64(len(p)))
	}
	if w.Passed {
		n, err := w.dst.Write(p)
		if w.Overflow { // until then the handler must go on, so that its response can be stored
			return n, err
		}
	}
	return len(p), nil
}

// Flush makes the response a stream, unless it is one JSON document or has a
// declared length: proxies and compressors flush those too.
func (w *Recorder) Flush() {
	if w.closed {
		return
	}
	w.WriteHeader(http.StatusOK)
	isOneDocument := IsJSON(w.Sent) || w.Sent.Get("Content-Length") != ""
	canStream := !isOneDocument && !w.Overflow && BodyAllowed(w.Status)
	if !w.Passed && !canStream {
		return
	}
	w.pass()
	_ = http.NewResponseController(w.dst).Flush() // http.Flusher has no way to report it
}

// Hijack implements http.Hijacker. What follows cannot be recorded.
func (w *Recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.dst).Hijack()
	if err == nil {
		w.Passed = true
		w.Overflow = true
		w.Status = http.StatusSwitchingProtocols
	}
	return conn, rw, err
}

// Unwrap serves http.ResponseController.
func (w *Recorder) Unwrap() http.ResponseWriter { return w.dst }

func (w *Recorder) pass() {
	if w.Passed {
		return
	}
	w.Passed = true
	replace(w.dst.Header(), w.Sent)
	w.dst.WriteHeader(w.Status)
	if len(w.Body) > 0 {
		_, _ = w.dst.Write(w.Body) // fails only if the client has gone
	}
}

// Close drops whatever is written from now on. A router such as echo handles errors only
// after its middleware has returned, and then still writes here.
func (w *Recorder) Close() { w.closed = true }

// Stopped returns why ctx ended, if the handler returned after that without
// writing. Its silence then means "gave up", and must not become a success.
func (w *Recorder) Stopped(ctx context.Context) error {
	if w.Status != 0 {
		return nil
	}
	return context.Cause(ctx)
}

// Send passes on what is still held, and the trailers.
func (w *Recorder) Send() {
	w.WriteHeader(http.StatusOK)
	w.pass()
	for name, values := range w.live {
		if strings.HasPrefix(name, http.TrailerPrefix) || w.Sent["Trailer"] != nil {
			w.dst.Header()[name] = values
		}
	}
}

func replace(dst, src http.Header) {
	clear(dst)
	maps.Copy(dst, src)
}

// BodyAllowed reports whether a response with this status can have a body.
func BodyAllowed(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

func mediaType(h http.Header) string {
	name, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// IsEventStream reports whether h announces server-sent events.
func IsEventStream(h http.Header) bool { return mediaType(h) == "text/event-stream" }

// IsJSON reports whether h announces one JSON document.
func IsJSON(h http.Header) bool {
	name := mediaType(h)
	return name == "application/json" || strings.HasSuffix(name, "+json")
}
