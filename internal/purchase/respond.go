package purchase

// This file hands a call's result to the caller. An MCP server may stream messages before its
// result, and may wait for the client to answer one. So the caller gets its response with the
// first such message, and the call goes on behind that response's body.

import (
	"context"
	"io"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
)

// start runs the call until there is something to give to the caller.
func (c *call) start() Result {
	if !c.operation.ExpectsResponse() {
		return c.respond(c.run())
	}
	c.relay = &relay{call: c, results: make(chan Result, 1)}
	go func() {
		final := c.run()
		if c.relay.events == nil {
			c.relay.results <- c.respond(final)
			return
		}
		c.relay.finish(final)
	}()
	return <-c.relay.results
}

func (c *call) respond(a *attempt) Result {
	switch {
	case a.err != nil:
		c.stop()
		return Result{Err: a.err}
	case a.isArriving:
		a.resp.Body = &arrivingBody{ReadCloser: a.resp.Body, call: c}
	case a.isStream:
		c.stop()
		setStream(a.resp, httpx.NewBody(wire.MessageEvent(a.message)))
	default:
		c.stop()
	}
	return Result{Response: a.resp, Failed: a.answer.Failed}
}

func setStream(resp *http.Response, body io.ReadCloser) {
	resp.Body = body
	resp.ContentLength = -1
	resp.Header.Del("Content-Length")
}

// A relay is the stream that the caller reads, from whichever attempt has its messages.
type relay struct {
	call    *call
	results chan Result
	events  *io.PipeWriter // nil until the caller has its response
}

// pass gives the caller a message that has come in resp.
func (r *relay) pass(resp *http.Response, message []byte) error {
	if r.events == nil {
		reader, writer := io.Pipe()
		r.events = writer
		context.AfterFunc(r.call.ctx, func() { writer.CloseWithError(context.Cause(r.call.ctx)) })
		own := *resp // the attempt goes on reading its own
		own.Header = resp.Header.Clone()
		setStream(&own, &relayBody{PipeReader: reader, stop: r.call.stop})
		r.results <- Result{Response: &own}
	}
	_, err := r.events.Write(wire.MessageEvent(message))
	return err
}

// finish ends the stream with the call's result.
func (r *relay) finish(final *attempt) {
	c := r.call
	defer c.stop()
	err := final.err
	if err == nil && !wire.IsResponse(final.message) { // it cannot go in the stream
		err = c.notHandedOver(final.failure())
	}
	if err != nil {
		_, _ = r.events.Write(c.operation.ErrorEvent(err)) // fails only if the caller has gone
		r.events.CloseWithError(err)
		return
	}
	if _, err := r.events.Write(wire.MessageEvent(final.message)); err != nil {
		_ = c.notHandedOver(err)
	}
	r.events.CloseWithError(nil)
}

// notHandedOver puts a call back in doubt when its answer has failed to reach the caller.
func (c *call) notHandedOver(err error) error {
	if c.key == "" {
		return err
	}
	c.doubt.raise(err)
	return &UnknownOutcomeError{Key: c.key, Err: err}
}

type relayBody struct {
	*io.PipeReader
	stop func()
}

func (b *relayBody) Close() error {
	defer b.stop()
	return b.PipeReader.Close()
}

// An arrivingBody is a response body that is too long, or too open-ended, to wait for.
type arrivingBody struct {
	io.ReadCloser
	call *call
}

func (b *arrivingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == nil || httpx.IsEnd(err) {
		return n, err
	}
	return n, b.call.notHandedOver(err)
}

func (b *arrivingBody) Close() error {
	defer b.call.stop()
	return b.ReadCloser.Close()
}
