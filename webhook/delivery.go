package webhook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	maxAnswer = 8 << 10 // read, to find the code
	maxQuoted = 512     // kept
)

// An Attempt describes one try at delivering an event, for SenderConfig.Observe.
type Attempt struct {
	// URL is the destination without its query, which can hold a secret. It is
	// empty if the URL or the event was malformed.
	URL string

	EventID, OrderID, Tenant string // as in the [Event]

	Status   int // the answer's HTTP status, or 0 if no answer came
	Duration time.Duration
	Failure  *DeliveryError // nil if the event was delivered
}

// log leaves the answer's body out, since it may repeat the order.
func (a Attempt) log(ctx context.Context, logger *slog.Logger) {
	attrs := []any{"url", a.URL, "event", a.EventID, "order", a.OrderID, "tenant", a.Tenant, "status", a.Status, "duration", a.Duration}
	if f := a.Failure; f != nil {
		logger.WarnContext(ctx, "webhook not delivered", append(attrs, "code", f.Code, "error", f.Err, "retry", f.Retry, "retry_after", f.RetryAfter)...)
	} else {
		logger.InfoContext(ctx, "webhook delivered", attrs...)
	}
}

// A DeliveryError is a failed attempt to deliver an event. It is safe to log: where
// a receiver repeats the URL's query or a header from SenderConfig.HeadersFor, that
// text is replaced by "[...]".
type DeliveryError struct {
	Status int            // the answer's HTTP status, or 0 if no answer came
	Code   signature.Code // the answer's code, if its body was a UCP error
	Answer string         // the first 512 bytes of the answer's body
	Err    error          // why no answer came

	Retry      bool          // whether another attempt could succeed
	RetryAfter time.Duration // how long to wait before that attempt
}

// Error gives the answer's status and quotes its start, or says why no answer came.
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

func refused(status int, answer []byte, redact *strings.Replacer) *DeliveryError {
	object, _ := jsonobj.Parse(answer)
	code := signature.Code(object.Text("code"))
	if code != signature.CodeKeyNotFound { // which decides on a retry, whatever words the query has
		code = signature.Code(redact.Replace(string(code)))
	}
	text := redact.Replace(string(answer))
	return &DeliveryError{
		Status: status, Code: code,
		Answer: strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxQuoted)]), "\ufffd"),
	}
}

// unanswered redacts too, because net/http quotes a reply that it cannot parse.
func unanswered(err error, redact *strings.Replacer) *DeliveryError {
	if text := redact.Replace(err.Error()); text != err.Error() {
		err = errors.New(text)
	}
	return &DeliveryError{Err: err}
}

// redactor removes a query and extra headers, which may hold API keys, from a text
// that repeats them. It removes their runs of letters and digits too, which stay
// the same however the rest was escaped. A run under six bytes would match anywhere.
func redactor(query string, extra http.Header) *strings.Replacer {
	var values, pairs []string
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Trim(value, "=") == "" { // a bare token, perhaps padded
			value = pair
		} else {
			pairs = append(pairs, pair, name+"=[...]")
		}
		decoded, _ := url.QueryUnescape(value)
		values = append(values, value, decoded)
	}
	for _, lines := range extra {
		values = append(values, lines...)
	}
	for _, value := range values {
		runs := strings.FieldsFunc(value, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		for _, secret := range append([]string{strings.TrimSpace(value)}, runs...) {
			if len(secret) >= 6 {
				pairs = append(pairs, secret, "[...]")
			}
		}
	}
	return strings.NewReplacer(pairs...)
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
	wait = max(wait, httpx.RetryAfter(retryAfter))
	e.Retry, e.RetryAfter = true, min(wait, 24*time.Hour)
}
