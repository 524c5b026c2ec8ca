package mcpauth

import (
	"bytes"
	"context"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const (
	followFor  = 10 * time.Minute
	pollPeriod = 100 * time.Millisecond
)

// scan returns the JSON-RPC response in an event stream, or else the ID to resume it from.
func scan(stream []byte) (result jsonobj.Object, lastID string) {
	var data []byte
	for line := range bytes.Lines(stream) {
		line = bytes.TrimRight(line, "\r\n")
		if rest, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(append(data, rest...), ' ')
		} else if rest, ok := bytes.CutPrefix(line, []byte("id:")); ok {
			lastID = string(bytes.TrimPrefix(rest, []byte(" ")))
		} else if len(line) == 0 {
			if result = response(data); result != nil {
				return result, ""
			}
			data = data[:0]
		}
	}
	return nil, lastID
}

// follow keeps a call's stream open until it has the result. A server may end the
// stream early and leave the client to poll for the rest, which would then never be
// stored. So we do the polling, and the client gets the rest on its first stream.
func follow(next http.Handler, limit int64) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rec := httpx.NewRecorder(w, limit, httpx.Record, nil) // the guard's account has the same bytes
		if next.ServeHTTP(rec, r); rec.Status == 0 {
			return // the guard knows what silence means
		}
		rec.Send()
		ctx, cancel := context.WithTimeout(r.Context(), followFor)
		defer cancel()
		for httpx.IsEventStream(rec.Sent) && ctx.Err() == nil {
			_, lastID := scan(rec.Body)
			if lastID == "" {
				return
			}
			rec.Flush()
			time.Sleep(pollPeriod)
			poll := r.Clone(ctx)
			poll.Method, poll.Body, poll.ContentLength = http.MethodGet, http.NoBody, 0
			poll.Header.Set("Last-Event-ID", lastID)
			rest := &continuation{stream: rec, from: lastID, header: http.Header{}}
			if next.ServeHTTP(rest, poll); rest.refused() {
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
	restarted bool   // the server ignored it
}

func (c *continuation) refused() bool {
	return c.restarted || c.status != 0 && c.status != http.StatusOK || !httpx.IsEventStream(c.header)
}

func (c *continuation) Header() http.Header    { return c.header }
func (c *continuation) WriteHeader(status int) { c.status = status }
func (c *continuation) Flush()                 { c.stream.Flush() }

func (c *continuation) Write(p []byte) (int, error) {
	if _, id := scan(p); id == c.from {
		c.restarted = true
	}
	if c.refused() {
		return len(p), nil
	}
	return c.stream.Write(p)
}
