package purchase

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// An attempt is one request with the redirects that follow it, and what came of that.
type attempt struct {
	resp    *http.Response // nil if none came
	err     error
	message []byte // the response's body, or the JSON-RPC response in its stream
	answer  wire.Answer

	status int // of the response, even if it is unverified, or 0
	header http.Header

	isStream   bool // the response is the streamed reply to an MCP call
	isArriving bool // it has some other body that has not been read
	inSession  bool

	mayHaveArrived bool     // the latest request, despite err
	diverted       bool     // a redirect came that a business may send after it has acted
	strayed        bool     // one led to another origin
	abroad         bool     // or even to one that is not the business's
	home           *url.URL // the route of a completion to which a 307 or 308 has led within the origin

	cancel func()
}

// A purpose says whom an attempt is for.
type purpose int

const (
	forCaller purpose = iota
	forRecovery
)

var errAttemptTimeout = fmt.Errorf("no answer came in time: %w", context.DeadlineExceeded)

// exchange is try, for a server that may want a call's arguments repeated in headers.
func (c *call) exchange(m message, p purpose) *attempt {
	a := c.try(m, p)
	if m.operation.ListsTools() {
		c.Marks.Learn(a.message)
	}
	if !a.answer.LacksHeaders() || m.operation.Tool == "" {
		return a
	}
	const maxPages = 8
	var cursor string
	for range maxPages {
		request, body := m.operation.ListOfTools(m.request, cursor)
		page := c.try(message{request: request, body: body, operation: wire.MCP.Read(request, body, c.Site)}, forRecovery)
		page.close()
		cursor = c.Marks.Learn(page.message)
		if cursor == "" {
			break
		}
	}
	a.close()
	return c.try(m, p) // such a refusal comes before any tool runs
}

// try sends m once. It reads a finite response to its end, so that a connection that drops in
// the body counts as a lost answer too.
func (c *call) try(m message, p purpose) *attempt {
	// This comes after the doubt is raised. So a caller who has seen the context end, and
	// then finds no doubt, knows that nothing will be sent.
	if err := context.Cause(c.ctx); err != nil {
		return &attempt{err: httpx.NotSent{Err: err}}
	}
	timeout := time.Until(c.deadline)
	if timeout <= 0 {
		return &attempt{err: httpx.NotSent{Err: errAttemptTimeout}}
	}
	isPayment := c.known.completes && p == forCaller
	if !isPayment { // giving up on a slow charge would only put it in doubt
		timeout = min(timeout, c.Platform.limits.Timeout)
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	timer := time.AfterFunc(timeout, func() { cancel(errAttemptTimeout) })
	defer timer.Stop()
	if isPayment && c.known.standing == once.Mine {
		held := c.turn.Context()
		if held.Err() != nil {
			cancel(nil)
			return &attempt{err: httpx.NotSent{Err: context.Cause(held)}}
		}
		stop := context.AfterFunc(held, func() { cancel(context.Cause(held)) })
		defer stop()
	}

	a := &attempt{inSession: wire.InSession(m.request), cancel: func() { cancel(nil) }}
	c.follow(ctx, a, m)
	if a.err != nil {
		return a
	}
	if stream := m.operation.OpenStream(a.resp); stream != nil {
		c.readStream(ctx, a, m, stream, func(message []byte) error {
			if p != forCaller {
				return nil
			}
			if !isPayment { // the server may now be waiting for a person
				timer.Stop()
			}
			return c.relay.pass(a.resp, message)
		})
	} else {
		a.readBody(isPayment || p == forRecovery)
	}
	if a.err == nil {
		a.answer = m.operation.Answer(a.resp.StatusCode, a.relevant(m.operation, p))
	}
	return a
}

// relevant returns the response's message, unless nothing depends on what that says.
func (a *attempt) relevant(operation *wire.Call, p purpose) []byte {
	isPlainRead := operation.Effect == wire.Reads && operation.Binding == wire.REST && p == forCaller
	if isPlainRead {
		return nil
	}
	return a.message
}

// follow sends m and follows its redirects. They are followed here, and not by the caller's
// client, so that one call keeps its deadline, its key and its turn.
func (c *call) follow(ctx context.Context, a *attempt, m message) {
	r := m.request.Clone(ctx)
	httpx.SetBody(r, m.body)
	c.Marks.Mirror(m.operation, r.Header)
	hops := httpx.Transport(c.Attempts, func(base http.RoundTripper, r *http.Request) (*http.Response, error) {
		return c.hop(base, r, a, m)
	})
	resp, err := (&http.Client{Transport: hops}).Do(r) //nolint:bodyclose // the end of ctx does
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		a.err = wrapped.Err // the URL's query may be secret
		if unverified, ok := errors.AsType[*signature.ResponseError](err); ok {
			a.status = unverified.Status
			a.header = unverified.Header
		}
		return
	}
	a.resp = resp
	a.status = resp.StatusCode
	a.header = resp.Header
	arriving := resp.Body
	context.AfterFunc(ctx, func() { httpx.Close(arriving) })
}

// hop sends one request, and notes in a how far that got.
func (c *call) hop(base http.RoundTripper, r *http.Request, a *attempt, m message) (*http.Response, error) {
	a.mayHaveArrived = false
	if before := r.Response; before != nil {
		keepsRequest := before.StatusCode == http.StatusTemporaryRedirect || before.StatusCode == http.StatusPermanentRedirect
		a.diverted = a.diverted || !keepsRequest
		a.strayed = a.strayed || !httpx.SameOrigin(r.URL, m.request.URL)
		if !a.diverted && !a.strayed && wire.REST.Read(r, nil, c.Site).Effect == wire.Completes {
			a.home = r.URL
		}
	}
	body := m.body
	if r.ContentLength == 0 {
		body = nil
	}
	if err := c.addHeaders(r, a, body); err != nil {
		httpx.Close(r.Body)
		return nil, httpx.NotSent{Err: fmt.Errorf("the request was not sent: %w", err)}
	}
	if httpx.Changes(r.Method) { // only the call's loop may send it again
		r.Body = httpx.NewBody(body)
		r.GetBody = nil
	}

	var dialled, connected atomic.Bool
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { dialled.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	resp, err := base.RoundTrip(r)
	if err != nil {
		_, wasNotSent := errors.AsType[httpx.NotSent](err)
		failedToDial := dialled.Load() && !connected.Load() // a base that reports nothing may have sent it
		a.mayHaveArrived = !wasNotSent && !failedToDial && !errors.Is(err, netguard.ErrRefused)
		return nil, err
	}
	a.mayHaveArrived = true
	resp.Body = cmp.Or[io.ReadCloser](resp.Body, http.NoBody)
	if err := c.Checkouts.check(r.Context(), m.operation, resp); err != nil {
		httpx.Close(resp.Body)
		return nil, err
	}
	return resp, nil
}

// addHeaders adds the credentials, unless a redirect has led through another origin. It then
// also removes a token that a wrapper of the client has added.
func (c *call) addHeaders(r *http.Request, a *attempt, body []byte) error {
	a.abroad = a.abroad || !c.IsFor(r)
	if a.abroad {
		r.Header.Del("Authorization")
		r.Header.Del("Request-Id")
		return nil
	}
	if c.SignBody != nil && !a.strayed {
		value, err := c.SignBody(r.Context(), body)
		if err != nil {
			return fmt.Errorf("signing its body: %w", err)
		}
		r.Header.Set("Request-Signature", value)
	}
	if c.Credentials == nil {
		return nil
	}
	restoreBody := httpx.Preserve(r)
	defer restoreBody()
	if err := c.Credentials(r); err != nil {
		return fmt.Errorf("adding its credentials: %w", err)
	}
	return nil
}

// readBody reads a body that has an end in sight, and any body if mustEnd is set.
func (a *attempt) readBody(mustEnd bool) {
	h := a.resp.Header
	isFinite := !httpx.IsEventStream(h) && (a.resp.ContentLength >= 0 || httpx.IsJSON(h))
	if !isFinite && !mustEnd {
		a.isArriving = true
		return
	}
	message, err := httpx.ReadBody(&a.resp.Body, a.resp.ContentLength, httpx.BodyLimit)
	if errors.Is(err, httpx.ErrTooLarge) && !mustEnd {
		a.isArriving = true // the caller reads the rest
		return
	}
	a.message = message
	a.err = err
	// Without a declared length, a body that was cut can seem to have ended.
	mayBeCut := err == nil && a.resp.ContentLength < 0 && httpx.Changes(a.resp.Request.Method)
	if mayBeCut && httpx.IsJSON(h) && isUnfinishedJSON(message) {
		a.err = io.ErrUnexpectedEOF
	}
}

func isUnfinishedJSON(data []byte) bool {
	err := json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage))
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// readStream reads up to the call's response, and gives pass the messages before it. A server
// may end a stream early, and is then asked for the rest.
func (c *call) readStream(ctx context.Context, a *attempt, m message, stream *wire.Stream, pass func([]byte) error) {
	const pollPeriod = 100 * time.Millisecond
	a.isStream = true
	for {
		data, err := stream.Next()
		switch {
		case err == nil && wire.IsResponse(data):
			a.message = data
			return
		case err == nil:
			err = pass(data)
		case isUnverified(err), errors.Is(err, httpx.ErrTooLarge): // the rest would be no better
		case stream.LastID != "" && httpx.Sleep(ctx, max(stream.Retry, pollPeriod)) == nil:
			rest := new(attempt)
			c.follow(ctx, rest, message{request: wire.Resume(m.request, stream.LastID), operation: m.operation})
			if rest.err == nil && stream.ContinueWith(rest.resp) {
				err = nil
			}
		}
		if err != nil {
			a.err = err
			return
		}
	}
}

func (a *attempt) close() {
	if a.cancel != nil {
		a.cancel()
	}
}

// giveOwnID makes a read's response the answer to the completion. In an MCP session the read
// had another id, and the signature, which has been checked, does not fit the new one.
func (a *attempt) giveOwnID(completion *wire.Call) {
	if !a.inSession || !wire.IsResponse(a.message) {
		return
	}
	a.message = completion.WithOwnID(a.message)
	httpx.ForgetBytes(a.resp.Header)
	a.resp.Header.Del("Signature-Input")
	a.resp.Header.Del("Signature")
	a.resp.Body = httpx.NewBody(a.message)
	a.resp.ContentLength = int64(len(a.message))
}
