package webhook

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	maxAnswer = 8 << 10 // read, to find the code
	maxQuoted = 512     // kept
)

// A DeliveryError is a failed attempt to deliver an event.
type DeliveryError struct {
	Status int            // 0 if no answer came
	Code   signature.Code // of the answer, if it was a UCP error body
	Answer string         // the start of the answer's body
	Err    error          // why no answer came

	Retry      bool          // whether another attempt could succeed
	RetryAfter time.Duration // how long to wait for it
}

// Error gives the status and the start of the answer, quoted, or else the cause.
func (e *DeliveryError) Error() string {
	if e.Status == 0 {
		return fmt.Sprintf("webhook not delivered: %v", e.Err)
	}
	text := fmt.Sprintf("webhook refused with status %d: %q", e.Status, e.Answer)
	if e.Status/100 == 3 {
		text += " (redirects are not followed)"
	}
	if e.Err != nil {
		text += "; then " + e.Err.Error()
	}
	return text
}

// Unwrap returns Err.
func (e *DeliveryError) Unwrap() error { return e.Err }

func refused(status int, answer []byte, query string) *DeliveryError {
	object, _ := jsonobj.Parse(answer)
	text := redact(string(answer), query)
	return &DeliveryError{
		Status: status, Code: signature.Code(object.Text("code")),
		Answer: strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxQuoted)]), "\ufffd"),
	}
}

// redact removes the query, which may hold an API key, from an answer that
// echoes the URL. Very short values are no secret, and would match anywhere.
func redact(answer, query string) string {
	for pair := range strings.SplitSeq(query, "&") {
		value := pair[strings.IndexByte(pair, '=')+1:]
		decoded, _ := url.QueryUnescape(value)
		for _, secret := range []string{value, decoded} {
			if len(secret) >= 6 {
				answer = strings.ReplaceAll(answer, secret, "[...]")
			}
		}
	}
	return answer
}

// passing reports an answer that is worth retrying at any time.
func (e *DeliveryError) passing() bool {
	switch e.Status {
	case http.StatusRequestTimeout, http.StatusFailedDependency, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return e.Status >= 500
}

// early reports an answer that may only mean that the event came too soon.
func (e *DeliveryError) early() bool {
	return e.Status == http.StatusForbidden || e.Status == http.StatusUnauthorized && e.Code == signature.CodeKeyNotFound
}

// schedule waits about half the event's age, from a second up to an hour. That is
// exponential backoff with no count of attempts to store.
func (e *DeliveryError) schedule(age time.Duration, retryAfter string) {
	wait := min(max(age/2, time.Second), time.Hour)
	wait -= rand.N(wait / 2) //nolint:gosec // jitter
	if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil || seconds > 0 {
		wait = max(wait, time.Duration(seconds)*time.Second)
	} else if date, err := http.ParseTime(retryAfter); err == nil {
		wait = max(wait, time.Until(date))
	}
	e.Retry, e.RetryAfter = true, min(wait, 24*time.Hour)
}
