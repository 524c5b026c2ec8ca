package signature

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
)

// An attempt is one request on the wire, and what came of it.
type attempt struct {
	resp    *http.Response // nil if none came
	err     error
	message []byte // the response's body, or the JSON-RPC response in its stream
	answer  wire.Answer

	stream     *wire.Stream // set if the response is the streamed reply to an MCP call
	event      wire.Event   // the latest from it
	isUnderway bool         // that event is not yet the result
	isArriving bool         // the response has some other body that has not been read

	mayHaveRun bool // despite err
	inSession  bool
	cancel     func()
}

// An audience says who gets the events of a streamed reply that come before its result.
type audience int

const (
	forCaller audience = iota
	forNobody
)

var errAttemptTimeout = fmt.Errorf("no answer came in time: %w", context.DeadlineExceeded)

// try sends r once. It reads a finite response to its end, so that a connection that
// drops in the body is retried too.
func (c *call) try(r *http.Request, body []byte, events audience) *attempt {
	// This comes after the doubt is raised. So a caller who has seen the context end, and
	// then finds no doubt, knows that nothing will be sent.
	if err := context.Cause(c.request.Context()); err != nil {
		return &attempt{err: httpx.NotSent{Err: err}}
	}
	timeout := min(c.cfg.Timeout, time.Until(c.deadline))
	if timeout <= 0 {
		return &attempt{err: httpx.NotSent{Err: errAttemptTimeout}}
	}
	var progress sendProgress
	ctx, cancel := context.WithCancelCause(progress.trace(c.request.Context()))
	timer := time.AfterFunc(timeout, func() { cancel(errAttemptTimeout) })
	defer timer.Stop()

	sent := r.Clone(ctx)
	httpx.SetBodyOnce(sent, body)
	// A body that was read already is the signer's to report.
	sent.ContentLength = max(r.ContentLength, sent.ContentLength)
	httpx.ForbidResend(sent)
	a := &attempt{inSession: wire.InSession(r), cancel: func() { cancel(nil) }}
	a.resp, a.err = c.base.RoundTrip(sent) //nolint:bodyclose // CloseWith does
	if a.err != nil {
		a.resp = nil
		a.mayHaveRun = progress.mayHaveSent(a.err)
		return a
	}
	a.resp.Request = cmp.Or(a.resp.Request, sent)
	a.resp.Body = cmp.Or[io.ReadCloser](a.resp.Body, http.NoBody)
	httpx.CloseWith(ctx, a.resp.Body)

	a.stream = c.operation.OpenStream(a.resp)
	if a.stream == nil {
		a.readBody(c.operation)
		return a
	}
	a.isUnderway = true
	err := a.readEvent(c.operation)
	for events == forNobody && a.isUnderway && err == nil {
		err = a.readEvent(c.operation)
	}
	if httpx.IsEnd(err) {
		a.fail(errors.New("the reply ended before its result"))
	}
	return a
}

func (a *attempt) readBody(operation *wire.Call) {
	h := a.resp.Header
	isFinite := a.resp.ContentLength >= 0 || httpx.IsJSON(h) || operation.Effect == wire.Completes
	a.isArriving = httpx.IsEventStream(h) || !isFinite
	if !a.isArriving {
		var err error
		a.message, err = httpx.ReadBody(&a.resp.Body, a.resp.ContentLength, httpx.BodyLimit)
		a.isArriving = errors.Is(err, httpx.ErrTooLarge) // the caller reads the rest
		if err != nil && !a.isArriving {
			a.fail(err)
			return
		}
	}
	if operation.Effect == wire.Reads { // nothing depends on what a read says
		return
	}
	// Without a declared length, a body that was cut can seem to have ended.
	mayBeCut := !a.isArriving && a.resp.ContentLength < 0
	if mayBeCut && httpx.IsJSON(h) && isUnfinishedJSON(a.message) {
		a.fail(io.ErrUnexpectedEOF)
		return
	}
	a.answer = operation.Answer(a.resp.StatusCode, a.message)
}

func isUnfinishedJSON(data []byte) bool {
	err := json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage))
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// readEvent moves on to the stream's next event.
func (a *attempt) readEvent(operation *wire.Call) error {
	event, isResponse, err := a.stream.Next()
	if err != nil {
		if !httpx.IsEnd(err) {
			a.fail(err)
		}
		return err
	}
	a.event = event
	if isResponse {
		a.isUnderway = false
		a.message = event.Data
		a.answer = operation.Answer(a.resp.StatusCode, a.message)
	}
	return nil
}

// fail notes that the response could not be read to its end.
func (a *attempt) fail(err error) {
	a.err = err
	a.mayHaveRun = true
	a.isUnderway = false
}

func (a *attempt) close() {
	if a.cancel != nil {
		a.cancel()
	}
}

// sendProgress is how far net/http got with a request.
type sendProgress struct {
	dialled   atomic.Bool
	connected atomic.Bool
}

func (p *sendProgress) trace(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { p.dialled.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { p.connected.Store(true) },
	})
}

func (p *sendProgress) mayHaveSent(err error) bool {
	if _, unsent := errors.AsType[httpx.NotSent](err); unsent || errors.Is(err, netguard.ErrRefused) {
		return false
	}
	return p.connected.Load() || !p.dialled.Load() // a base that reports nothing may have sent it
}

// An ending says what an attempt's result means for the call.
type ending int

const (
	answered ending = iota // the business gave its answer to this attempt
	notDone                // nothing ran, and another attempt may get through
	lost                   // it may have run, and another attempt may get its answer
	unusable               // it may have run, and another attempt would get no better answer
	hopeless               // nothing ran, and no attempt would get through
)

func (a *attempt) classify() ending {
	if a.err == nil {
		return classifyStatus(a.resp.StatusCode, a.resp.Header)
	}
	// Nothing that an unverified response says can be trusted, not even "not done".
	if refused, unverified := errors.AsType[*ResponseError](a.err); unverified {
		if mayVerifyLater(refused.Err) || classifyStatus(refused.Status, refused.Header) != answered {
			return lost
		}
		return unusable
	}
	switch {
	case a.mayHaveRun && errors.Is(a.err, httpx.ErrTooLarge):
		return unusable
	case a.mayHaveRun:
		return lost
	case isTransient(a.err):
		return notDone
	}
	return hopeless
}

func classifyStatus(status int, h http.Header) ending {
	hasRun := h.Get(httpx.HeaderRan) != ""
	if isReplay(h) && !hasRun {
		return answered // whatever its status, it is the stored outcome
	}
	switch status {
	case http.StatusTooManyRequests:
		return notDone
	case http.StatusServiceUnavailable:
		if hasRun || h.Get("Retry-After") == "" {
			return lost
		}
		return notDone
	case http.StatusBadGateway, http.StatusGatewayTimeout, 520, 521, 522, 523, 524:
		return lost
	}
	return answered
}

func isReplay(h http.Header) bool { return strings.EqualFold(h.Get("Idempotent-Replayed"), "true") }

// mayVerifyLater reports a response whose body was cut short, or whose key could not be fetched.
func mayVerifyLater(failure *Error) bool {
	return failure != nil && (failure.Code == CodeInvalidRequest || errors.Is(failure, profile.ErrUnreachable))
}

// isTransient reports whether another attempt could get past an error that came before
// anything was sent.
func isTransient(err error) bool {
	if _, unsent := errors.AsType[httpx.NotSent](err); unsent {
		return errors.Is(err, profile.ErrUnreachable)
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return !badCertificate && !errors.Is(err, netguard.ErrRefused)
}

// status returns the response's status, even if it is unverified, or 0.
func (a *attempt) status() int {
	if refused, unverified := errors.AsType[*ResponseError](a.err); unverified {
		return refused.Status
	}
	if a.resp == nil {
		return 0
	}
	return a.resp.StatusCode
}

// header returns the response's header, even if it is unverified, or nil.
func (a *attempt) header() http.Header {
	if refused, unverified := errors.AsType[*ResponseError](a.err); unverified {
		return refused.Header
	}
	if a.resp == nil {
		return nil
	}
	return a.resp.Header
}

// failure words why an attempt is not the call's answer.
func (a *attempt) failure() error {
	if a.err != nil {
		return a.err
	}
	if a.answer.Code != "" {
		return fmt.Errorf("the last attempt was answered with status %d and the code %.100q", a.status(), a.answer.Code)
	}
	return fmt.Errorf("the last attempt was answered with status %d", a.status())
}

// isRedirect reports a response that http.Client follows.
func (a *attempt) isRedirect() bool {
	switch a.status() {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return a.header().Get("Location") != ""
	}
	return false
}

func (a *attempt) isNotKept() bool { return a.answer.Code == string(codeResponseNotKept) }

// isServerFailure reports an answer that does not say how far the business got.
func (a *attempt) isServerFailure() bool {
	return a.status() >= http.StatusInternalServerError || a.answer.IsInternalError
}

// isRefusalBeforeKey reports a refusal that says nothing about an earlier attempt, such
// as one that comes before a business looks at the key.
func (a *attempt) isRefusalBeforeKey() bool {
	if isReplay(a.header()) {
		return false
	}
	switch a.status() {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
		http.StatusMisdirectedRequest, http.StatusFailedDependency, http.StatusTooEarly:
		return true
	case http.StatusConflict: // other servers say so while the first attempt still runs
		return true
	case http.StatusNotFound:
		return a.inSession
	}
	switch Code(a.answer.Code) {
	case CodeDigestMismatch, CodeAlgorithmUnsupported, CodeInvalidProfileURL, CodeProfileMalformed,
		CodeVersionUnsupported, CodeSignatureMissing, CodeSignatureInvalid, CodeKeyNotFound,
		codeIdentityRequired, codeInsufficientScope:
		return true
	}
	return a.answer.AsksToRetry
}
