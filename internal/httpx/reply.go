package httpx

import (
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"
)

// HeaderKey is the header of an idempotency key.
const HeaderKey = "Idempotency-Key"

// HeaderRan marks an error of our own that came after the handler had run. Whatever
// its status, a guard further out must not take it for "not done".
const HeaderRan = "Idempotent-Ran"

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

// RetryAfter reads a Retry-After field in either of its forms. It returns 0 for any other value.
func RetryAfter(value string) time.Duration {
	seconds, err := strconv.ParseUint(value, 10, 32)
	if err == nil || errors.Is(err, strconv.ErrRange) { // seconds is then the largest that fits
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}

// ErrUnsigned is the detail in the refusal of a message that nobody tried to sign for us,
// as opposed to one with half a signature.
var ErrUnsigned = errors.New("unsigned")

// A Refusal is a *signature.Error, which this package cannot import.
type Refusal interface {
	error
	http.Handler
}

// Rejecter returns reject, or the default if that is nil, with logging if there is a logger.
func Rejecter[E Refusal](
	reject func(http.ResponseWriter, *http.Request, E), logger *slog.Logger,
) func(http.ResponseWriter, *http.Request, E) {
	return func(w http.ResponseWriter, r *http.Request, err E) {
		if logger != nil {
			logger.WarnContext(r.Context(), "ucpsig: request refused",
				"method", r.Method, "path", r.URL.Path, "error", err)
		}
		// net/http would wait for the rest of the body, and hold on to its start meanwhile.
		body, started := r.Body.(*partial)
		if started {
			defer func() { r.Body = body.source }()
		}
		if r.ProtoMajor == 1 && (started || errors.Is(err, ErrOverBudget)) {
			w.Header().Set("Connection", "close")
		}
		if reject == nil {
			err.ServeHTTP(w, r)
			return
		}
		reject(w, r, err)
	}
}
