package mcpauth

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	maxResends  = 7
	resendPause = 40 * time.Millisecond // times the number of the resend
)

// A reply is the streamed answer to a tool call. It yields whole events only, so that
// when the stream is cut, the answer to the same call sent again can continue it.
type reply struct {
	base   http.RoundTripper
	call   *http.Request
	id     json.RawMessage
	cancel context.CancelFunc

	source  io.LimitedReader
	lines   *bufio.Reader
	resends int

	answered bool
	mayEnd   bool // the server can be polled for the rest, or does not speak JSON-RPC
	ready    []byte
	err      error
}

// sendCall returns once the reply has its first event. Up to then a failure is the
// request's own error, which MCP clients pass on; they drop an error from a body.
func sendCall(base http.RoundTripper, r *http.Request, id json.RawMessage) (*http.Response, error) {
	resp, err := base.RoundTrip(r)
	if err != nil || id == nil || resp.StatusCode != http.StatusOK || !httpx.IsEventStream(resp.Header) || resp.Header.Get("Content-Encoding") != "" {
		return resp, err
	}
	ctx, cancel := context.WithCancel(r.Context())
	s := &reply{base: base, call: r.WithContext(ctx), id: id, cancel: cancel}
	s.open(resp.Body)
	if s.ready, s.err = s.next(); s.err != nil && s.err != io.EOF { //nolint:errorlint // a failure may wrap EOF
		cancel()
		return nil, s.err
	}
	resp.Header.Del("Content-Length")
	resp.Body, resp.ContentLength = s, -1
	return resp, nil
}

func (s *reply) open(body io.ReadCloser) {
	context.AfterFunc(s.call.Context(), func() { httpx.Close(body) })
	s.source.R, s.lines = body, bufio.NewReader(&s.source)
}

func (s *reply) Close() error {
	s.cancel()
	return nil
}

func (s *reply) Read(p []byte) (int, error) {
	if len(s.ready) == 0 && s.err == nil {
		if s.ready, s.err = s.next(); s.err != nil && s.err != io.EOF { //nolint:errorlint // a failure may wrap EOF
			// This is the only way left to tell an MCP client the key.
			s.ready = fmt.Appendf(nil, `data: {"jsonrpc":"2.0","id":%s,"error":{"code":-32000,"message":%s}}`+"\n\n", s.id, jsonobj.Quote(s.err.Error()))
		}
	}
	if len(s.ready) == 0 {
		return 0, s.err
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}

// next returns an event or an error.
func (s *reply) next() ([]byte, error) {
	for {
		event, err := s.readEvent()
		switch {
		case err == nil:
			return event, nil
		case s.answered, err == io.EOF && s.mayEnd: //nolint:errorlint // a failure may wrap EOF
			return nil, io.EOF
		}
		if err = s.resend(err); err == nil {
			continue
		}
		if unknown, ok := errors.AsType[*signature.UnknownOutcomeError](err); ok {
			err = unknown.Err
		}
		if key := s.call.Header.Get("Idempotency-Key"); key != "" {
			err = &signature.UnknownOutcomeError{Key: key, Err: err}
		}
		return nil, err
	}
}

func (s *reply) readEvent() ([]byte, error) {
	var event, data []byte
	s.source.N = httpx.BodyLimit
	for {
		line, err := s.lines.ReadBytes('\n')
		if rest, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(data, rest...)
		}
		switch event = append(event, line...); {
		case err != nil && s.source.N == 0:
			return nil, fmt.Errorf("an event is over %d bytes: %w", httpx.BodyLimit, httpx.ErrTooLarge)
		case err == io.EOF && json.Valid(data): // it only lacks its blank line
			event = append(event, "\n\n"...)
		case err != nil:
			return nil, err
		case len(bytes.TrimRight(line, "\r\n")) > 0:
			continue
		}
		message, _ := jsonobj.Parse(data)
		result, lastID := scan(event)
		s.answered = s.answered || result != nil
		s.mayEnd = s.mayEnd || lastID != "" || len(bytes.TrimSpace(data)) > 0 && message.At("method") == nil
		return event, nil
	}
}

// resend replaces a stream that ended with cause. Only a 200 can continue it, since
// a refusal says nothing of what the first call did.
func (s *reply) resend(cause error) error {
	_, unverified := errors.AsType[*signature.ResponseError](cause)
	if s.resends++; s.resends > maxResends || unverified || errors.Is(cause, httpx.ErrTooLarge) {
		return fmt.Errorf("the reply ended before its result: %w", cause)
	}
	ctx := s.call.Context()
	select {
	case <-time.After(time.Duration(s.resends) * resendPause):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	again := s.call.Clone(ctx)
	again.Body, _ = again.GetBody()      // it is in memory
	resp, err := s.base.RoundTrip(again) //nolint:bodyclose // open or httpx.Close does
	if err != nil {
		return err
	}
	if s.mayEnd = false; resp.StatusCode == http.StatusOK && httpx.IsEventStream(resp.Header) {
		s.open(resp.Body)
		return nil
	}
	data, _ := httpx.ReadBody(&resp.Body, resp.ContentLength, httpx.BodyLimit) // without it there is no result
	httpx.Close(resp.Body)
	if resp.StatusCode != http.StatusOK || response(data) == nil {
		return fmt.Errorf("the reply ended before its result, and the call sent again got status %d and no result", resp.StatusCode)
	}
	event := bytes.NewBufferString("data: ")
	_ = json.Compact(event, data) // response has parsed it
	s.open(io.NopCloser(event))
	return nil
}
