package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// SenderConfig configures a [Sender]. One of Signer and SignerFor is required.
type SenderConfig struct {
	// Signer's profile URL must have the path /.well-known/ucp, or platforms refuse it.
	Signer *signature.Signer

	// SignerFor picks the Signer for each attempt, for a host of many shops; see
	// Event.Tenant. Its errors are retried.
	SignerFor func(ctx context.Context, e Event) (*signature.Signer, error)

	// Network says where webhook URLs may lead, since strangers choose them.
	Network profile.Network

	Timeout time.Duration // of one attempt; default 10 s

	// RetryFor is how long Send keeps trying. Default 1 hour.
	RetryFor time.Duration

	// Grace is how long 403 and key_not_found are retried too: the event can
	// overtake the platform's record of the order, or a key rotation. Default 15 minutes.
	Grace time.Duration
}

// A Sender delivers a merchant's order events. It is safe for concurrent use.
type Sender struct {
	cfg       SenderConfig
	transport http.RoundTripper
}

// NewSender returns a Sender.
func NewSender(cfg SenderConfig) (*Sender, error) {
	if (cfg.Signer == nil) == (cfg.SignerFor == nil) {
		return nil, errors.New("set either SenderConfig.Signer or SignerFor")
	}
	transport, err := cfg.Network.Transport()
	err = errors.Join(err,
		config.Default("SenderConfig.Timeout", &cfg.Timeout, 10*time.Second),
		config.Default("SenderConfig.RetryFor", &cfg.RetryFor, time.Hour),
		config.Default("SenderConfig.Grace", &cfg.Grace, 15*time.Minute),
	)
	if err != nil {
		return nil, err
	}
	if cfg.SignerFor == nil {
		cfg.SignerFor = func(context.Context, Event) (*signature.Signer, error) { return cfg.Signer, nil }
	}
	return &Sender{cfg, transport}, nil
}

// Send delivers e to url, and retries until that succeeds or cannot, ctx ends or
// RetryFor has passed. Its error is the last attempt's [*DeliveryError].
//
// It blocks all that time, and a crash loses the event. To survive one, keep
// events in a job queue and call [Sender.Attempt].
func (s *Sender) Send(ctx context.Context, url string, e Event) error {
	began := time.Now()
	for {
		failure := s.attempt(ctx, url, e, began)
		if failure == nil {
			return nil
		}
		if !failure.Retry || time.Since(began)+failure.RetryAfter > s.cfg.RetryFor {
			return failure
		}
		select {
		case <-time.After(failure.RetryAfter):
		case <-ctx.Done():
			if !errors.Is(failure.Err, ctx.Err()) {
				failure.Err = errors.Join(failure.Err, ctx.Err())
			}
			return failure
		}
	}
}

// Attempt tries once to deliver e to url, with a fresh signature. Its error is a
// [*DeliveryError], which says whether and when to try again.
func (s *Sender) Attempt(ctx context.Context, url string, e Event) error {
	if failure := s.attempt(ctx, url, e, cmp.Or(e.Queued, e.Time)); failure != nil {
		return failure
	}
	return nil
}

func (s *Sender) attempt(ctx context.Context, url string, e Event, began time.Time) *DeliveryError {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	request, err := newRequest(ctx, url, e)
	if err != nil {
		return &DeliveryError{Err: err}
	}
	signer, err := s.cfg.SignerFor(ctx, e)
	if err == nil && signer == nil {
		return &DeliveryError{Err: errors.New("SignerFor returned no Signer")}
	}
	var resp *http.Response
	if err == nil {
		// Not through a Client, so redirects are never followed.
		resp, err = signer.Transport(s.transport).RoundTrip(request) //nolint:bodyclose // httpx.Close does
	}
	if err != nil {
		failure := &DeliveryError{Err: err}
		if !errors.Is(err, netguard.ErrRefused) {
			failure.schedule(time.Since(began), "")
		}
		return failure
	}
	defer httpx.Close(resp.Body)
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswer)) // the status decides
	if resp.StatusCode/100 == 2 {
		return nil
	}
	failure := refused(resp.StatusCode, answer, request.URL.RawQuery)
	if age := time.Since(began); failure.passing() || age < s.cfg.Grace && failure.early() {
		failure.schedule(age, resp.Header.Get("Retry-After"))
	}
	return failure
}

func newRequest(ctx context.Context, url string, e Event) (*http.Request, error) {
	switch {
	case url == "":
		return nil, errors.New("there is no webhook URL; the platform's profile may name none")
	case !validID(e.ID):
		return nil, errors.New("the event's ID must be 1 to 255 printable ASCII characters; NewEvent makes one")
	case e.Time.Unix() < 0:
		return nil, errors.New("the event has no Time; NewEvent sets one")
	case len(e.Body) == 0:
		return nil, errors.New("the event has no Body")
	}
	u, err := httpx.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("the webhook URL %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, u.String(), bytes.NewReader(e.Body))
	if err != nil {
		return nil, errors.New("the webhook URL is not a valid URL") // err would quote the query
	}
	request.Header.Set("User-Agent", "ucpsig")
	request.Header.Set("Idempotency-Key", e.ID)
	request.Header.Set(headerID, e.ID)
	request.Header.Set(headerTime, strconv.FormatInt(e.Time.Unix(), 10))
	return request, nil
}
