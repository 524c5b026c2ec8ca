package signature

// This file is the one loop that sends a platform's call. attempt.go makes each request,
// and recover.go has the further rules for a completion. What must stay true:
//
//   - A call that changes something ends in the business's answer, in a result that
//     means that nothing ran, or in an UnknownOutcomeError.
//   - Once an attempt may have run, no later refusal is passed on as the outcome unless
//     it speaks for that attempt too.
//   - Every request is sent by this loop, before one deadline. That holds across
//     redirects, and after a streamed reply is cut.
//   - The call is listed as in doubt from before it is sent until its outcome is handed
//     over, because whatever wraps the client may return first, or drop our error.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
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
	return fmt.Sprintf("the request may have run; to learn its outcome, send it again with Idempotency-Key %q: %v",
		e.Key, e.Err)
}

// Unwrap returns Err.
func (e *UnknownOutcomeError) Unwrap() error { return e.Err }

// RetryConfig configures a [RetryTransport]. The zero value is ready to use.
type RetryConfig struct {
	// For limits a call with all its attempts and redirects, as the request's context also
	// does. Default 45 seconds. Once a stream has yielded an event, For does not limit
	// reading it, but nothing is sent again after For has passed.
	For time.Duration

	// Timeout limits one attempt. Default 20 seconds.
	Timeout time.Duration

	// Attempts is how often a request is sent at most. Zero leaves that to For. A read that
	// recovers a completion is a request of its own.
	Attempts int
}

// RetryTransport returns a RoundTripper that sends each request through base until
// it has an answer. Put the transports of a [Signer] and a [ResponseVerifier] in base.
//
// It sets Request-Id and Idempotency-Key where they are unset, and every attempt has
// the same ones and the same body. It retries network errors, MCP replies that are cut
// before their result, 429, 502, 503 and 504, and the 520 to 524 that Cloudflare sends for
// the same faults, with backoff, and honours Retry-After. If a request that changes
// something may have run and no trustworthy answer came, the error is an
// [*UnknownOutcomeError].
//
// A completion whose outcome is in doubt is not simply sent again, since some businesses
// would charge again. Its checkout is read first. If that is completed, canceled or being
// completed, the response to the read is returned as the completion's.
func RetryTransport(base http.RoundTripper, cfg RetryConfig) (http.RoundTripper, error) {
	err := errors.Join(
		config.Default("RetryConfig.For", &cfg.For, 45*time.Second),
		config.Default("RetryConfig.Timeout", &cfg.Timeout, 20*time.Second),
		config.Default("RetryConfig.Attempts", &cfg.Attempts, 0),
	)
	if err != nil {
		return nil, err
	}
	return httpx.Transport(base, cfg.roundTrip), nil
}

// An errand is what a call keeps across redirects, each of which enters the transport anew.
type errand struct {
	operation  *wire.Call
	completion *http.Request // the latest from which the read of its checkout can be made
	key        string        // empty if the call changes nothing
	doubt      *once.Holder
	deadline   time.Time

	inDoubt      bool // an attempt may have run without our learning its outcome
	mayBeRunning bool // and it may not even have ended
}

type errandKey struct{}

// A call is one request of an errand, with all its attempts.
type call struct {
	*errand
	cfg     RetryConfig
	base    http.RoundTripper
	request *http.Request
	body    []byte
	pauses  backoff.ExponentialBackOff
	sent    int
	last    *attempt // whose stream the caller is reading
	notKept *attempt // the latest answer of response_not_kept
}

func (cfg RetryConfig) roundTrip(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	body, err := httpx.ReadOutgoing(r)
	if err != nil {
		return nil, err
	}
	canonicalize(r.Header, nil)
	ensureIdempotencyKey(r)
	if r.Header.Get("Request-Id") == "" && !leftOrigin(r) {
		r.Header.Set("Request-Id", uuid.NewString())
	}
	e := cfg.errandOf(r, body)
	ctx, stop := context.WithCancel(context.WithValue(r.Context(), errandKey{}, e))
	c := &call{
		errand:  e,
		cfg:     cfg,
		base:    base,
		request: r.WithContext(ctx),
		body:    body,
		pauses: backoff.ExponentialBackOff{
			InitialInterval:     100 * time.Millisecond,
			MaxInterval:         4 * time.Second,
			Multiplier:          1.6,
			RandomizationFactor: 0.5,
		},
	}
	first := c.start()
	last := c.finish(first)
	return c.respond(last, stop)
}

// errandOf returns the errand that a redirect continues, or else a new one.
func (cfg RetryConfig) errandOf(r *http.Request, body []byte) *errand {
	if r.Response != nil && r.Response.Request != nil {
		if e, ok := r.Response.Request.Context().Value(errandKey{}).(*errand); ok {
			e.followRedirect(r)
			return e
		}
	}
	e := &errand{operation: wire.ReadOutgoing(r, body), deadline: time.Now().Add(cfg.For)}
	if deadline, ok := r.Context().Deadline(); ok && deadline.Before(e.deadline) {
		e.deadline = deadline
	}
	if e.operation.Effect == wire.Reads || !httpx.Changes(r.Method) {
		return e
	}
	if e.operation.Effect == wire.Completes {
		e.completion = r
	}
	if e.operation.Key != "" { // the business goes by the key in an MCP call
		r.Header.Set(headerKey, e.operation.Key)
	}
	e.key = r.Header.Get(headerKey)
	target := originOf(r) + r.URL.Path + " " + e.operation.Tool
	e.doubt, e.inDoubt = once.Hold(r.Context(), once.Doubt{Target: target, Key: e.key})
	e.mayBeRunning = e.inDoubt
	return e
}

func (e *errand) followRedirect(r *http.Request) {
	if e.key == "" {
		return
	}
	e.inDoubt = true // the business may have acted before it redirected
	if !httpx.Changes(r.Method) {
		return
	}
	r.Header.Set(headerKey, e.key)
	if e.completion == nil || leftOrigin(r) {
		return
	}
	if e.operation.ReadOfCheckout(r) != nil {
		e.completion = r
	}
}

var errNoAnswerYet = errors.New("no answer has come")

// start makes the first attempt. If an earlier call left this completion in doubt, it
// sends nothing, so that the checkout is read first.
func (c *call) start() *attempt {
	if c.inDoubt && c.completion != nil && c.request.Response == nil {
		c.doubt.Raise(errNoAnswerYet)
		return &attempt{err: errNoAnswerYet}
	}
	return c.send()
}

func (c *call) send() *attempt {
	c.sent++
	c.doubt.Raise(errNoAnswerYet)
	return c.try(c.request, c.body, forCaller)
}

// finish goes on from an attempt until the call has ended, or a streamed reply is under
// way. In that case it is called again when that reply has its result, or is cut.
func (c *call) finish(a *attempt) *attempt {
	for !a.isUnderway {
		final := c.decide(a)
		if final != nil {
			return final
		}
		a.close()
		a = c.send()
	}
	return a
}

// decide takes note of an attempt, and returns the call's result. If the request is to be
// sent again, it waits until that is due and returns nil.
func (c *call) decide(a *attempt) *attempt {
	end := a.classify()
	if end == lost {
		c.mayBeRunning = true
		c.doubt.ForgetRefusals()
	}
	saysItRan := a.isNotKept() || a.header().Get(httpx.HeaderRan) != ""
	if end == lost || end == unusable || saysItRan {
		c.inDoubt = true
	}
	if !c.inDoubt && end != answered {
		c.doubt.Clear()
	}
	if c.completion != nil && c.needsRecovery(a, end) {
		return c.recover(a, end)
	}
	mayHideEarlierRun := c.inDoubt && a.isRefusalBeforeKey()
	if end == answered && !mayHideEarlierRun {
		return c.accept(a)
	}
	if end == lost || end == notDone {
		mayResend := c.waitToResend(a)
		if mayResend {
			return nil
		}
	}
	return c.giveUp(a)
}

// waitToResend reports, after a pause, whether the request may be sent again.
func (c *call) waitToResend(a *attempt) bool {
	if c.sent == 0 {
		return true
	}
	// Another origin is not told the key, so it would run each attempt.
	if leftOrigin(c.request) && httpx.Changes(c.request.Method) {
		return false
	}
	return c.waitAfter(a, c.sent)
}

// waitAfter pauses after a request has been sent some times, and reports whether there
// is room for another.
func (c *call) waitAfter(a *attempt, sent int) bool {
	if c.cfg.Attempts > 0 && sent >= c.cfg.Attempts {
		return false
	}
	asked := httpx.RetryAfter(a.header().Get("Retry-After"))
	return c.pause(max(asked, c.pauses.NextBackOff()))
}

// pause waits, and reports whether the call may go on. It does not wait in vain.
func (c *call) pause(wait time.Duration) bool {
	if wait >= time.Until(c.deadline) {
		return false
	}
	err := httpx.Sleep(c.request.Context(), wait)
	return err == nil
}

// accept makes the answer in a the call's outcome.
func (c *call) accept(a *attempt) *attempt {
	if a.isRedirect() || a.isNotKept() {
		return c.passOn(a)
	}
	// A caller whose context has ended may have stopped waiting, and never see it.
	if c.request.Context().Err() == nil {
		c.doubt.Clear()
	}
	return a
}

// passOn ends the call with an answer that does not tell the outcome, so the doubt stays listed.
func (c *call) passOn(a *attempt) *attempt {
	c.doubt.Explain(a.failure())
	return a
}

// giveUp ends the call with its last attempt's result, unless that would hide a doubt.
func (c *call) giveUp(a *attempt) *attempt {
	isUnknown := c.key != "" && c.inDoubt
	stopped := context.Cause(c.request.Context())
	if !isUnknown && a.err == nil && stopped == nil {
		return a
	}
	a.close()
	err := a.failure()
	if stopped != nil && !errors.Is(err, stopped) {
		err = errors.Join(err, stopped)
	}
	if !isUnknown {
		return &attempt{err: err}
	}
	c.doubt.Explain(err)
	return &attempt{err: &UnknownOutcomeError{Key: c.key, Err: err}}
}

// respond hands a result to the caller. stop ends whatever the call still has open.
func (c *call) respond(a *attempt, stop func()) (*http.Response, error) {
	switch {
	case a.err != nil:
		stop()
		return nil, a.err
	case a.stream != nil:
		c.last = a
		resp := *a.resp // the attempt keeps its own body, to close it
		c.operation.Continue(&resp, a.event.Bytes(), c.nextEvent, stop)
		return &resp, nil
	case a.isArriving:
		a.resp.Body = &arrivingBody{ReadCloser: a.resp.Body, errand: c.errand, stop: stop}
	default:
		stop()
	}
	return a.resp, nil
}

// nextEvent returns the next event of the caller's stream, from whichever attempt has it.
func (c *call) nextEvent() ([]byte, error) {
	a := c.last
	if a.stream == nil {
		return nil, io.EOF
	}
	wasUnderway := a.isUnderway
	if err := a.readEvent(c.operation); httpx.IsEnd(err) {
		return nil, io.EOF
	}
	if a.isUnderway || !wasUnderway {
		return a.event.Bytes(), nil
	}
	a = c.finish(a)
	c.last = a
	switch {
	case a.err != nil:
		return nil, a.err
	case a.stream != nil:
		return a.event.Bytes(), nil
	case wire.IsResponse(a.message):
		return wire.Event{Data: a.message}.Bytes(), nil
	}
	c.doubt.Raise(errNoAnswerYet) // an answer that is not JSON-RPC cannot go in the stream
	return nil, c.giveUp(&attempt{err: a.failure()}).err
}

// An arrivingBody is a response body that is too long, or too open-ended, to wait for.
type arrivingBody struct {
	io.ReadCloser
	errand *errand
	stop   func()
}

func (b *arrivingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == nil || httpx.IsEnd(err) || b.errand.key == "" {
		return n, err
	}
	b.errand.doubt.Raise(err)
	return n, &UnknownOutcomeError{Key: b.errand.key, Err: err}
}

func (b *arrivingBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}
