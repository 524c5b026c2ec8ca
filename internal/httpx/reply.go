package httpx

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// HeaderKey is the header of an idempotency key.
const HeaderKey = "Idempotency-Key"

// HeaderRan marks an error of our own that came after the handler had run. Whatever
// its status, a guard further out must not take it for "not done".
const HeaderRan = "Idempotent-Ran"

// HeaderReplayed marks a response that came from the store.
const HeaderReplayed = "Idempotent-Replayed"

// IsReplay reports whether a response has that mark.
func IsReplay(h http.Header) bool { return strings.EqualFold(h.Get(HeaderReplayed), "true") }

// WriteJSON writes a body that no cache keeps and no browser takes for a page.
func WriteJSON(w http.ResponseWriter, status int, retryAfter time.Duration, data []byte) {
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	if retryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(wholeSeconds(retryAfter), 10))
	}
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // fails only if the client has gone
}

// wholeSeconds rounds up, so that a client never comes back too early.
func wholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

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

// HangUpOnUnreadBody prepares the refusal of r, which err explains. net/http would wait for
// the rest of the body, and hold on to its start meanwhile. Call done after the refusal.
func HangUpOnUnreadBody(w http.ResponseWriter, r *http.Request, err error) (done func()) {
	body, started := r.Body.(*partial)
	if r.ProtoMajor == 1 && (started || errors.Is(err, ErrOverBudget)) {
		w.Header().Set("Connection", "close")
	}
	return func() {
		if started {
			r.Body = body.source
		}
	}
}

// LogRefusal writes one line about a refusal, if there is a logger. Unless isVerified is set,
// the sender's profile URL is only a claim.
func LogRefusal(logger *slog.Logger, message string, r *http.Request, sender string, isVerified bool, err error) {
	if logger == nil {
		return
	}
	logger.WarnContext(r.Context(), message,
		"method", r.Method,
		"path", cmp.Or(r.URL, new(url.URL)).Path,
		"profile", WithoutQuery(sender),
		"verified", isVerified,
		"error", err,
	)
}

// ContentEncoding returns a message's encodings in lower case, or "" if it is not compressed.
func ContentEncoding(h http.Header) string {
	name := strings.ToLower(strings.Join(h.Values("Content-Encoding"), ", "))
	if name == "identity" {
		return ""
	}
	return name
}

// ForgetBytes removes the headers that describe a body which is about to change.
func ForgetBytes(h http.Header) {
	for _, name := range [...]string{"Content-Length", "Content-Encoding", "Etag", "Content-Digest", "Repr-Digest"} {
		h.Del(name)
	}
}

// SaysNotDone reports a response that asks for the same request again, later, elsewhere or
// with other credentials, and so says that nothing was done.
func SaysNotDone(status int, h http.Header) bool {
	if h.Get(HeaderRan) != "" {
		return false
	}
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized, http.StatusTooManyRequests:
		return true
	case http.StatusServiceUnavailable:
		return h.Get("Retry-After") != ""
	case http.StatusForbidden:
		return slices.ContainsFunc(h.Values("Www-Authenticate"), insufficientScope.MatchString)
	}
	return false
}

var insufficientScope = regexp.MustCompile(`(?i)\berror\s*=\s*"?insufficient_scope\b`)
