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
	maxAnswer = 8 << 10 // how much of an answer is read, to find its code
	maxQuoted = 512     // how much of it is kept in the error
)

// An Attempt describes one try at delivering an event, for SenderConfig.Observe.
type Attempt struct {
	// URL is the destination without its query, which can hold a secret. It is
	// empty if the URL or the event was malformed.
	URL string

	// These are as in the [Event].
	EventID string
	OrderID string
	Tenant  string

	Status   int // the answer's HTTP status, or 0 if no answer came
	Duration time.Duration
	Failure  *DeliveryError // nil if the event was delivered
}

// log leaves the answer's body out, since it may repeat the order.
func (a Attempt) log(ctx context.Context, logger *slog.Logger) {
	attrs := []any{
		"url", a.URL,
		"event", a.EventID,
		"order", a.OrderID,
		"tenant", a.Tenant,
		"status", a.Status,
		"duration", a.Duration,
	}
	f := a.Failure
	if f == nil {
		logger.InfoContext(ctx, "webhook delivered", attrs...)
		return
	}
	attrs = append(attrs, "code", f.Code, "error", f.Err, "retry", f.Retry, "retry_after", f.RetryAfter)
	logger.WarnContext(ctx, "webhook not delivered", attrs...)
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

// refusalError describes an answer that was not 2xx.
func refusalError(status int, answer []byte, redact *strings.Replacer) *DeliveryError {
	object, _ := jsonobj.Parse(answer) // an answer that is not JSON has no code
	code := signature.Code(object.Text("code"))
	// This code decides on a retry, so it must survive a query that has the same words.
	if code != signature.CodeKeyNotFound {
		code = signature.Code(redact.Replace(string(code)))
	}
	text := redact.Replace(string(answer))
	text = strings.TrimSpace(text[:min(len(text), maxQuoted)])
	return &DeliveryError{Status: status, Code: code, Answer: strings.ToValidUTF8(text, "\ufffd")}
}

// noAnswerError describes an attempt that got no answer. It redacts too, because net/http
// quotes a reply that it cannot parse.
func noAnswerError(err error, redact *strings.Replacer) *DeliveryError {
	if text := redact.Replace(err.Error()); text != err.Error() {
		err = errors.New(text)
	}
	return &DeliveryError{Err: err}
}

// redactor removes a query and extra headers, which may hold API keys, from a text
// that repeats them. It removes their runs of letters and digits too, because those stay
// the same however the rest was escaped.
func redactor(query string, extra http.Header) *strings.Replacer {
	const minSecret = 6 // anything shorter would match all over the text
	var values []string
	var replacements []string // old and new in turn
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		isBareToken := strings.Trim(value, "=") == "" // perhaps with base64's padding
		if isBareToken {
			value = pair
		} else {
			replacements = append(replacements, pair, name+"=[...]")
		}
		decoded, _ := url.QueryUnescape(value)
		values = append(values, value, decoded)
	}
	for _, lines := range extra {
		values = append(values, lines...)
	}
	for _, value := range values {
		runs := strings.FieldsFunc(value, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		secrets := append([]string{strings.TrimSpace(value)}, runs...)
		for _, secret := range secrets {
			if len(secret) >= minSecret {
				replacements = append(replacements, secret, "[...]")
			}
		}
	}
	return strings.NewReplacer(replacements...)
}

// isTransient reports whether the answer is worth retrying at any time.
func (e *DeliveryError) isTransient() bool {
	switch e.Status {
	case http.StatusRequestTimeout, http.StatusFailedDependency, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return e.Status >= 500
}

// mayBeTooSoon reports whether the answer may only mean that the receiver has not yet
// recorded the order, or seen a new key.
func (e *DeliveryError) mayBeTooSoon() bool {
	isUnknownKey := e.Status == http.StatusUnauthorized && e.Code == signature.CodeKeyNotFound
	return isUnknownKey || e.Status == http.StatusForbidden
}

// scheduleRetry sets a wait of up to half the event's age, and of an hour at most. That is
// exponential backoff with no count of attempts to store. The receiver's Retry-After header
// can lengthen the wait to a day.
func (e *DeliveryError) scheduleRetry(age time.Duration, retryAfter string) {
	wait := min(max(age/2, time.Second), time.Hour)
	wait -= rand.N(wait / 2) //nolint:gosec // jitter
	wait = max(wait, httpx.RetryAfter(retryAfter))
	e.Retry = true
	e.RetryAfter = min(wait, 24*time.Hour)
}
