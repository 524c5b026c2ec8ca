package httpx

import (
	"log/slog"
	"net/http"
	"strconv"
	"time"
)

// WriteJSON writes a body that no cache keeps and no browser takes for a page.
func WriteJSON(w http.ResponseWriter, status int, retryAfter time.Duration, data []byte) {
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

// A Refusal is a *signature.Error, which this package cannot import.
type Refusal interface {
	error
	http.Handler
}

// Rejecter returns reject, or the default if that is nil, with logging if there is a logger.
func Rejecter[E Refusal](reject func(http.ResponseWriter, *http.Request, E), logger *slog.Logger) func(http.ResponseWriter, *http.Request, E) {
	return func(w http.ResponseWriter, r *http.Request, err E) {
		if logger != nil {
			logger.WarnContext(r.Context(), "ucpsig: request refused", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		if reject == nil {
			err.ServeHTTP(w, r)
			return
		}
		reject(w, r, err)
	}
}
