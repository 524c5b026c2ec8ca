package signature

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/profile"
)

// RetryConfig configures a [RetryTransport]. The zero value is ready to use.
type RetryConfig struct {
	// For limits a call with all its attempts, as the request's context also does.
	// Default 45 seconds. It does not limit the reading of a stream.
	For time.Duration

	// Timeout limits one attempt. Default 20 seconds.
	Timeout time.Duration
}

// RetryTransport returns a RoundTripper that sends each request through base until
// it has an answer. Put the transports of a [Signer] and a [ResponseVerifier] in base.
//
// It sets Request-Id and Idempotency-Key where they are unset, and every attempt has
// the same ones and the same body. It retries network errors, 429, 502, 503 and 504,
// and the 520 to 524 that Cloudflare sends for the same faults, with backoff, and honours
// Retry-After. If a request that changes something may have run and no trustworthy
// answer came, the error is an [*UnknownOutcomeError].
func RetryTransport(base http.RoundTripper, cfg RetryConfig) (http.RoundTripper, error) {
	err := errors.Join(config.Default("RetryConfig.For", &cfg.For, 45*time.Second), config.Default("RetryConfig.Timeout", &cfg.Timeout, 20*time.Second))
	if err != nil {
		return nil, err
	}
	return httpx.Transport(base, cfg.send), nil
}

func (cfg RetryConfig) send(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	c := newCall(r)
	data, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited)
	if err != nil {
		httpx.Close(r.Body)
		return nil, fmt.Errorf("the request was not sent: reading its body: %w", err)
	}
	if r.Header.Get("Request-Id") == "" && !leftOrigin(r) {
		r.Header.Set("Request-Id", uuid.NewString())
	}
	giveUp := time.Now().Add(cfg.For)
	if deadline, ok := r.Context().Deadline(); ok && deadline.Before(giveUp) {
		giveUp = deadline
	}
	pauses := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, MaxInterval: 4 * time.Second, Multiplier: 1.6, RandomizationFactor: 0.5}
	keyless := leftOrigin(r) && httpx.Changes(r.Method) // another origin is not told the key, so it would run each attempt
	for {
		resp, err := c.attempt(base, r, data, min(cfg.Timeout, time.Until(giveUp)))
		wait, again := c.judge(resp, err)
		if wait = max(wait, pauses.NextBackOff()); !again || keyless || wait >= time.Until(giveUp) || r.Context().Err() != nil {
			return c.conclude(resp, err, again)
		}
		select {
		case <-time.After(wait):
		case <-r.Context().Done():
			err = errors.Join(err, context.Cause(r.Context()))
		}
		if resp != nil {
			httpx.Close(resp.Body)
		}
		if r.Context().Err() != nil {
			return c.conclude(nil, cmp.Or(err, r.Context().Err()), again)
		}
	}
}

var errAttemptTimeout = fmt.Errorf("no answer came in time: %w", context.DeadlineExceeded)

// attempt sends r once. It reads a finite response to its end, so that a connection
// that drops in the body is retried too.
func (c *call) attempt(base http.RoundTripper, r *http.Request, data []byte, timeout time.Duration) (*http.Response, error) {
	if r.Context().Err() != nil {
		return nil, context.Cause(r.Context())
	}
	var dialled, connected atomic.Bool
	ctx, cancel := context.WithCancelCause(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { dialled.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	defer time.AfterFunc(timeout, func() { cancel(errAttemptTimeout) }).Stop()
	try := r.Clone(ctx)
	httpx.SetBody(try, data)
	try.ContentLength = max(r.ContentLength, try.ContentLength) // a body that was read already is the signer's to report
	resp, err := base.RoundTrip(try)
	if err == nil && resp.Body != nil && !httpx.IsEventStream(resp.Header) && (resp.ContentLength >= 0 || httpx.IsJSON(resp.Header)) {
		if _, err = httpx.ReadBody(&resp.Body, resp.ContentLength, httpx.BodyLimit); errors.Is(err, httpx.ErrTooLarge) {
			err = nil // the caller reads the rest
		} else if err != nil {
			httpx.Close(resp.Body)
		} else {
			cancel(nil)
			return resp, nil
		}
	}
	if err == nil {
		resp.Body = &stream{cmp.Or[io.ReadCloser](resp.Body, http.NoBody), c.key, cancel}
		return resp, nil
	}
	cancel(nil)
	// A base that reports nothing to the trace may have sent it.
	if _, unsent := errors.AsType[notSent](err); !unsent && !errors.Is(err, netguard.ErrRefused) && (connected.Load() || !dialled.Load()) {
		_, answered := errors.AsType[*ResponseError](err) // judge looks at its status
		c.inDoubt = c.inDoubt || !answered
	}
	return nil, err
}

// transient reports whether another attempt could get past err.
func transient(err error) bool {
	if _, unsent := errors.AsType[notSent](err); unsent {
		return errors.Is(err, profile.ErrUnreachable)
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return !badCertificate && !errors.Is(err, netguard.ErrRefused)
}

// A stream is a response body that is still arriving.
type stream struct {
	io.ReadCloser
	key    string
	cancel context.CancelCauseFunc
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if err != nil && err != io.EOF && s.key != "" {
		err = &UnknownOutcomeError{s.key, err}
	}
	return n, err
}

func (s *stream) Close() error {
	defer s.cancel(nil)
	return s.ReadCloser.Close()
}
