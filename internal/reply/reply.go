// Package reply writes error bodies.
package reply

import (
	"net/http"
	"strconv"
	"time"
)

// JSON writes a body that no cache keeps and no browser takes for a page.
func JSON(w http.ResponseWriter, status int, retryAfter time.Duration, data []byte) {
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	if retryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(Seconds(retryAfter), 10))
	}
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // fails only if the client has gone
}

// Seconds rounds up, so that a client never comes back too early.
func Seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
