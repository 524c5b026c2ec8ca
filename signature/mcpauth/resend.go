package mcpauth

// This file serves programs that use MetaTransport without a RetryTransport below it.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	maxResends  = 7
	resendPause = 40 * time.Millisecond // times the number of the resend
)

// A resender gets the events of a tool call's reply, and sends the call again if
// the reply is cut.
type resender struct {
	base    http.RoundTripper
	request *http.Request
	call    *wire.Call
	stream  *wire.Stream
	resends int
}

func continueIfCut(base http.RoundTripper, r *http.Request, call *wire.Call, resp *http.Response) (*http.Response, error) {
	stream := call.OpenStream(resp)
	if stream == nil || call.Tool == "" || wire.IsContinued(resp) {
		return resp, nil
	}
	ctx, cancel := context.WithCancel(r.Context())
	httpx.CloseWith(ctx, resp.Body)
	s := &resender{base: base, request: r.WithContext(ctx), call: call, stream: stream}

	// Until there is an event, a failure can be the request's own error.
	first, err := s.next()
	if err != nil && !httpx.IsEnd(err) {
		cancel()
		return nil, err
	}
	call.Continue(resp, first, s.next, cancel)
	return resp, nil
}

func (s *resender) next() ([]byte, error) {
	for {
		event, _, err := s.stream.Next()
		if err == nil {
			return event.Bytes(), nil
		}
		if httpx.IsEnd(err) {
			return nil, io.EOF
		}
		if err := s.resend(err); err != nil {
			return nil, s.unknownOutcome(err)
		}
	}
}

func (s *resender) unknownOutcome(err error) error {
	key := s.request.Header.Get(httpx.HeaderKey)
	if key == "" {
		return err
	}
	if unknown, ok := errors.AsType[*signature.UnknownOutcomeError](err); ok {
		err = unknown.Err
	}
	return &signature.UnknownOutcomeError{Key: key, Err: err}
}

// resend replaces a stream that ended with cause. Only a 200 can continue it, since
// a refusal says nothing of what the first call did.
func (s *resender) resend(cause error) error {
	s.resends++
	_, unverified := errors.AsType[*signature.ResponseError](cause)
	if s.resends > maxResends || unverified || errors.Is(cause, httpx.ErrTooLarge) {
		return cause
	}
	ctx := s.request.Context()
	if err := httpx.Sleep(ctx, time.Duration(s.resends)*resendPause); err != nil {
		return err
	}
	again := s.request.Clone(ctx)
	again.Body, _ = again.GetBody()      // it is in memory
	resp, err := s.base.RoundTrip(again) //nolint:bodyclose // CloseWith does
	if err != nil {
		return err
	}
	httpx.CloseWith(ctx, resp.Body)
	s.stream = s.call.OpenStream(resp)
	if s.stream != nil {
		return nil
	}
	data, _ := httpx.ReadBody(&resp.Body, resp.ContentLength, httpx.BodyLimit) // without it there is no result
	if resp.StatusCode != http.StatusOK || !wire.IsResponse(data) {
		return fmt.Errorf("%w, and the call sent again got status %d and no result", cause, resp.StatusCode)
	}
	s.stream = wire.StreamOf(data)
	return nil
}
