package wire

// This file smooths over two habits of MCP servers: streaming to a client that cannot
// read a stream, and ending a stream before its result.

import (
	"context"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// ServeAsAccepted runs next. If the client accepts JSON and no event stream, as
// Shopify's ucp-cli does and the official SDKs refuse, it gets a stream's result alone.
func (c *Call) ServeAsAccepted(w http.ResponseWriter, r *http.Request, next http.Handler, limit int64,
	account *httpx.Account,
) *Fault {
	accept := strings.Join(r.Header["Accept"], ", ")
	onlyJSON := strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/event-stream")
	if c.Binding != MCP || r.Method != http.MethodPost || !onlyJSON {
		next.ServeHTTP(w, r)
		return nil
	}
	r = r.Clone(r.Context())
	r.Header.Set("Accept", accept+", text/event-stream")
	held := holdReply(w.Header().Clone(), limit, account)
	next.ServeHTTP(held, r)
	if held.Status == 0 {
		return nil
	}
	if httpx.IsEventStream(held.Sent) || held.Overflow {
		response, _ := findResponse(held.Body)
		if response == nil {
			return &Fault{
				Code:    "response_not_kept",
				Message: "the call may have run, but its result is missing or too large; read the resource to learn it",
			}
		}
		held.Body = response[:len(response)-len("\n")]
		held.Sent.Set("Content-Type", "application/json")
		held.Sent.Del("Content-Length")
	}
	maps.Copy(w.Header(), held.Sent)
	w.WriteHeader(held.Status)
	_, _ = w.Write(held.Body) // fails only if the client has gone
	return nil
}

const (
	followFor  = 10 * time.Minute
	pollPeriod = 100 * time.Millisecond
)

// FollowToResult returns a handler that keeps the call's stream open until it has the
// result. A server may end the stream early and leave the client to poll for the rest,
// which would then never be stored. So the handler does the polling, and the client
// gets the rest on its first stream.
func (c *Call) FollowToResult(next http.Handler, limit int64) http.Handler {
	if c.Binding != MCP {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stream := httpx.NewRecorder(w, limit, httpx.Record, nil) // the guard's account has the same bytes
		next.ServeHTTP(stream, r)
		if stream.Status == 0 {
			return // the guard knows what silence means
		}
		stream.Send()
		ctx, cancel := context.WithTimeout(r.Context(), followFor)
		defer cancel()
		for httpx.IsEventStream(stream.Sent) && ctx.Err() == nil {
			_, lastID := findResponse(stream.Body)
			if lastID == "" {
				return
			}
			stream.Flush()
			time.Sleep(pollPeriod)
			poll := r.Clone(ctx)
			poll.Method = http.MethodGet
			poll.Header.Set(headerLastEvent, lastID)
			httpx.SetBody(poll, nil)
			rest := &continuation{stream: stream, from: lastID, header: http.Header{}}
			next.ServeHTTP(rest, poll)
			if rest.refused() {
				return
			}
		}
	})
}

// A continuation appends the answer to a poll to the stream that it resumes.
type continuation struct {
	stream    *httpx.Recorder
	header    http.Header
	status    int
	from      string // the event ID
	restarted bool   // the server ignored that ID
}

func (c *continuation) refused() bool {
	failed := c.status != 0 && c.status != http.StatusOK
	return c.restarted || failed || !httpx.IsEventStream(c.header)
}

func (c *continuation) Header() http.Header    { return c.header }
func (c *continuation) WriteHeader(status int) { c.status = status }
func (c *continuation) Flush()                 { c.stream.Flush() }

func (c *continuation) Write(p []byte) (int, error) {
	if _, id := findResponse(p); id == c.from {
		c.restarted = true
	}
	if c.refused() {
		return len(p), nil
	}
	return c.stream.Write(p)
}
