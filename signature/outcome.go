package signature

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/profile"
)

// An UnknownOutcomeError reports a request that may have run, and to which no
// trustworthy answer came. To learn the outcome, send the same request again under
// [WithIdempotencyKey] with Key, within a day. A new key could pay twice.
type UnknownOutcomeError struct {
	Key string // the request's Idempotency-Key
	Err error  // what went wrong last
}

// Error includes the key, because http.Client's Timeout keeps only an error's text.
func (e *UnknownOutcomeError) Error() string {
	return fmt.Sprintf("the request may have run; to learn its outcome, send it again with Idempotency-Key %q: %v", e.Key, e.Err)
}

// Unwrap returns Err.
func (e *UnknownOutcomeError) Unwrap() error { return e.Err }

// notSent marks an error of ours that came before any byte left.
type notSent struct{ error }

func (e notSent) Unwrap() error { return e.error }

// A call is what is known about a request over all its attempts.
type call struct {
	key       string // empty if the request changes nothing
	inSession bool
	inDoubt   bool // an attempt may have run without our learning its outcome
}

// newCall gives r its key.
func newCall(r *http.Request) *call {
	canonicalize(r.Header, nil)
	ensureIdempotencyKey(r)
	c := &call{inSession: r.Header.Get("Mcp-Session-Id") != ""}
	if httpx.Changes(r.Method) {
		c.key = r.Header.Get(headerKey)
	}
	// A redirect may be how the business reports what it did.
	for hop := r; hop.Response != nil && hop.Response.Request != nil; {
		if hop = hop.Response.Request; httpx.Changes(hop.Method) {
			c.key, c.inDoubt = cmp.Or(hop.Header.Get(headerKey), c.key), true
		}
	}
	if httpx.Changes(r.Method) && c.key != "" {
		r.Header.Set(headerKey, c.key)
	}
	return c
}

// judge takes note of an attempt, and says whether and when to make another.
func (c *call) judge(resp *http.Response, err error) (wait time.Duration, again bool) {
	refused, unverified := errors.AsType[*ResponseError](err)
	switch {
	case unverified:
		// Nothing that it says can be trusted, not even "not done".
		c.inDoubt, resp = true, &http.Response{StatusCode: refused.Status, Header: refused.Header}
		if e := refused.Err; e != nil && (e.Code == CodeInvalidRequest || errors.Is(e, profile.ErrUnreachable)) {
			return 0, true // its body was cut short, or its key could not be fetched
		}
	case err != nil:
		return 0, transient(err)
	}
	h := resp.Header
	if h.Get("Idempotent-Replayed") != "" && h.Get(httpx.HeaderRan) == "" {
		return 0, false // whatever its status, it is the stored outcome
	}
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
	case http.StatusServiceUnavailable:
		c.inDoubt = c.inDoubt || h.Get("Retry-After") == "" || h.Get(httpx.HeaderRan) != ""
	case http.StatusBadGateway, http.StatusGatewayTimeout, 520, 521, 522, 523, 524:
		c.inDoubt = true
	default:
		return 0, false
	}
	return httpx.RetryAfter(h.Get("Retry-After")), true
}

// conclude returns the last attempt's result, unless it would hide a doubt.
func (c *call) conclude(resp *http.Response, err error, unanswered bool) (*http.Response, error) {
	if c.key == "" || !c.inDoubt || err == nil && !unanswered && !c.turnedAway(resp) {
		return resp, err
	}
	if err == nil {
		httpx.Close(resp.Body)
		err = fmt.Errorf("the last attempt was answered with status %d", resp.StatusCode)
	}
	return nil, &UnknownOutcomeError{c.key, err}
}

// turnedAway reports a refusal that says nothing about an earlier attempt, such as
// one that comes before a business looks at the key.
func (c *call) turnedAway(resp *http.Response) bool {
	if resp.StatusCode/100 != 4 || resp.Header.Get("Idempotent-Replayed") != "" {
		return false
	}
	switch resp.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
		http.StatusMisdirectedRequest, http.StatusFailedDependency, http.StatusTooEarly:
		return true
	case http.StatusConflict: // other servers say so while the first attempt still runs
		return true
	case http.StatusNotFound:
		return c.inSession
	}
	data, _ := io.ReadAll(httpx.Reread(resp.Body, 0)) // one that was not buffered is no error body of UCP's
	answer, _ := jsonobj.Parse(data)
	inRPC, _ := jsonobj.String(answer.At("error", "data", "code"))
	switch Code(cmp.Or(answer.Text("code"), inRPC)) {
	case CodeDigestMismatch, CodeAlgorithmUnsupported, CodeInvalidProfileURL, CodeProfileMalformed, CodeVersionUnsupported:
		return true
	}
	return false
}
