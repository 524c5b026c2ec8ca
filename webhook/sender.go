package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// SenderConfig configures a [Sender]. One of Signer and SignerFor is required.
type SenderConfig struct {
	// Signer signs every delivery. Its profile URL must have the path
	// /.well-known/ucp, or platforms refuse the event.
	Signer *signature.Signer

	// SignerFor picks the Signer for each attempt by Event.Tenant, for a host of many
	// shops. If it returns an error, the attempt is made again later.
	SignerFor func(ctx context.Context, e Event) (*signature.Signer, error)

	// HeadersFor returns extra headers for a destination, such as the API key that
	// Google wants. It is called for each attempt, and its result is never stored or
	// logged. Platforms choose their own webhook URLs, so compare the whole of
	// to.Host before you return a secret. If it returns an error, or a header that
	// belongs to the event or its signature, the attempt is made again later.
	HeadersFor func(ctx context.Context, to *url.URL, e Event) (http.Header, error)

	// Network says which addresses webhook URLs may lead to. By default these are
	// public addresses over https, because the URLs come from other people.
	Network profile.Network

	// Timeout limits one attempt. The default is 10 seconds.
	Timeout time.Duration

	// RetryFor is how long after its call Send keeps trying. The default is 1 hour. The
	// outbox has a setting of its own.
	RetryFor time.Duration

	// Observe is called after every attempt, from many goroutines at once.
	Observe func(ctx context.Context, a Attempt)

	// Logger gets one record for every attempt: at level Info if the event was
	// delivered, and otherwise at Warn. By default nothing is logged.
	Logger *slog.Logger
}

// A Sender delivers a merchant's order events. It is safe for concurrent use.
//
// It retries after a network error and after the statuses 408, 424, 425, 429 and 5xx. For the first
// 15 minutes it also retries 403 and key_not_found, except at Google, since an event can arrive
// before the platform has recorded the order or seen a new key. It never follows a redirect.
type Sender struct {
	cfg       SenderConfig
	profile   string
	transport http.RoundTripper
	turns     orderTurns
}

// NewSender returns a Sender, or an error that says what is wrong with cfg.
func NewSender(cfg SenderConfig) (*Sender, error) {
	if (cfg.Signer == nil) == (cfg.SignerFor == nil) {
		return nil, errors.New("set either SenderConfig.Signer or SignerFor")
	}
	transport, err := cfg.Network.Transport()
	err = errors.Join(err,
		config.Default("SenderConfig.Timeout", &cfg.Timeout, 10*time.Second),
		config.Default("SenderConfig.RetryFor", &cfg.RetryFor, time.Hour),
	)
	if err != nil {
		return nil, err
	}
	s := &Sender{cfg: cfg, transport: transport}
	if cfg.SignerFor != nil {
		return s, nil
	}
	s.cfg.SignerFor = func(context.Context, Event) (*signature.Signer, error) { return cfg.Signer, nil }
	s.profile = cfg.Signer.Profile()
	return s, nil
}

// Profile returns the profile URL of the shop that s signs as, or "" if SenderConfig.SignerFor
// chooses the shop. A queue that several shops share must store it with each event, and give
// the event only to a Sender with the same Profile.
func (s *Sender) Profile() string { return s.profile }

// Send delivers e to url. It retries until the event is accepted, a retry cannot
// help, ctx ends or RetryFor has passed. Its error is the last attempt's
// [*DeliveryError].
//
// Events with the same Tenant, URL and order go in the order of their calls to this
// Sender: a call makes its first attempt only when the earlier ones have returned.
//
// Send blocks all that time, and a crash loses the event. Package outbox keeps
// events in your database instead.
func (s *Sender) Send(ctx context.Context, url string, e Event) error {
	called := time.Now()
	turn, leave := s.turns.join(orderOf(url, e))
	defer leave()
	select {
	case <-turn:
	case <-ctx.Done():
		return &DeliveryError{Err: ctx.Err(), Retry: true}
	}

	began := time.Now()
	for {
		failure := s.attempt(ctx, url, e, began)
		if failure == nil {
			return nil
		}
		isOutOfTime := time.Since(called)+failure.RetryAfter > s.cfg.RetryFor
		if !failure.Retry || isOutOfTime {
			return failure
		}
		select {
		case <-time.After(failure.RetryAfter):
		case <-ctx.Done():
			ended := *failure // the observer may have kept the original
			if !errors.Is(ended.Err, ctx.Err()) {
				ended.Err = errors.Join(ended.Err, ctx.Err())
			}
			return &ended
		}
	}
}

// Attempt tries once to deliver e to url, with a fresh signature. Its error is a
// [*DeliveryError], which says whether and when to try again.
func (s *Sender) Attempt(ctx context.Context, url string, e Event) error {
	began := cmp.Or(e.Queued, e.Time)
	if err := s.attempt(ctx, url, e, began); err != nil {
		return err
	}
	return nil
}

// Check returns an error if e can never be delivered to url, so that it can be refused
// before it is queued. It makes no request and looks up no name.
//
// The error is a [*DeliveryError] only if the URL is empty, malformed or plainly not allowed
// by the Network. The platform chose that URL, so a shop may take the order without a webhook.
// Any other error is the shop's own mistake: the event lacks an ID or a Time, or its Body is
// not a JSON object that names one order.
func (s *Sender) Check(url string, e Event) error {
	to, err := parseWebhookURL(url)
	if err != nil {
		return &DeliveryError{Err: err}
	}
	if err := s.checkHost(to); err != nil {
		return &DeliveryError{Err: err}
	}
	if err := checkEvent(e); err != nil {
		return err
	}
	_, _, err = readOrder(e.Body)
	return err
}

func (s *Sender) checkHost(to *url.URL) error {
	if addr, err := netip.ParseAddr(to.Hostname()); err == nil {
		return s.cfg.Network.CheckAddr(addr)
	}
	if to.Scheme == "http" && !s.cfg.Network.AllowLoopback {
		return fmt.Errorf("%w: plain http needs Network.AllowLoopback", netguard.ErrRefused)
	}
	return nil
}

// attempt makes one attempt and reports it. began is when delivery of e began.
func (s *Sender) attempt(ctx context.Context, url string, e Event, began time.Time) *DeliveryError {
	start := time.Now()
	a := Attempt{EventID: e.ID, OrderID: e.OrderID, Tenant: e.Tenant}
	to, err := parseWebhookURL(url)
	if err := cmp.Or(err, checkEvent(e)); err != nil {
		a.Failure = &DeliveryError{Err: err}
	} else {
		a.URL = to.Scheme + "://" + to.Host + to.EscapedPath()
		a.Status, a.Failure = s.post(ctx, to, e, began)
	}
	a.Duration = time.Since(start)
	if s.cfg.Logger != nil {
		a.log(ctx, s.cfg.Logger)
	}
	if s.cfg.Observe != nil {
		s.cfg.Observe(ctx, a)
	}
	return a.Failure
}

// post sends e, and decides whether a failure is worth another attempt. status is 0 if no
// answer came.
func (s *Sender) post(ctx context.Context, to *url.URL, e Event, began time.Time) (status int, _ *DeliveryError) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	var extra http.Header
	noAnswer := func(err error) *DeliveryError {
		failure := noAnswerError(err, redactor(to.RawQuery, extra))
		if !errors.Is(err, netguard.ErrRefused) {
			failure.scheduleRetry(time.Since(began), "")
		}
		return failure
	}

	signer, err := s.cfg.SignerFor(ctx, e)
	if err != nil {
		return 0, noAnswer(err)
	}
	if signer == nil {
		return 0, &DeliveryError{Err: errors.New("SignerFor returned no Signer")}
	}
	if s.cfg.HeadersFor != nil {
		extra, err = s.cfg.HeadersFor(ctx, new(*to), e) // a copy, which the hook may change
		if err != nil {
			return 0, noAnswer(err)
		}
	}
	request, err := newRequest(ctx, to, e, extra)
	if err != nil {
		return 0, noAnswer(err)
	}
	// There is no http.Client here, so redirects are never followed.
	resp, err := signer.Transport(s.transport).RoundTrip(request) //nolint:bodyclose // httpx.Close does
	if err != nil {
		return 0, noAnswer(err)
	}
	defer httpx.Close(resp.Body)
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswer)) // the status decides
	if resp.StatusCode/100 == 2 {
		return resp.StatusCode, nil
	}

	failure := refusalError(resp.StatusCode, answer, redactor(to.RawQuery, extra))
	age := time.Since(began)
	isInGrace := failure.mayBeTooSoon() && age < 15*time.Minute && !isGoogle(to)
	if failure.isTransient() || isInGrace {
		failure.scheduleRetry(age, resp.Header.Get("Retry-After"))
	}
	return resp.StatusCode, failure
}

func parseWebhookURL(url string) (*url.URL, error) {
	if url == "" {
		return nil, errors.New("there is no webhook URL; the platform's profile may name none")
	}
	to, err := httpx.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("the webhook URL %w", err)
	}
	return to, nil
}

func checkEvent(e Event) error {
	switch {
	case !isValidID(e.ID):
		return errors.New("the event's ID must be 1 to 255 printable ASCII characters; NewEvent makes one")
	case e.Time.Unix() < 0:
		return errors.New("the event has no Time; NewEvent sets one")
	case len(e.Body) == 0:
		return errors.New("the event has no Body")
	}
	return nil
}

// ownHeaders belong to the event or its signature, so HeadersFor may not set them.
var ownHeaders = []string{
	headerID, headerTime, httpx.HeaderKey, "Ucp-Agent", "Signature", "Signature-Input", "Signature-Agent",
	"Content-Digest", "Content-Encoding", "Content-Length", "Transfer-Encoding", "Host",
}

func newRequest(ctx context.Context, to *url.URL, e Event, extra http.Header) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.String(), bytes.NewReader(e.Body))
	if err != nil {
		return nil, errors.New("the webhook URL is not a valid URL") // err would quote the query
	}
	for name, values := range extra {
		if slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)) {
			return nil, fmt.Errorf("HeadersFor must not set %s, which belongs to the event or its signature", name)
		}
		for _, value := range values {
			request.Header.Add(name, strings.TrimSpace(value)) // a key read from a file ends in a line break
		}
	}
	request.Header.Set("User-Agent", cmp.Or(request.UserAgent(), "ucpsig"))
	request.Header.Set(httpx.HeaderKey, e.ID)
	request.Header.Set(headerID, e.ID)
	request.Header.Set(headerTime, timestamp(to, e.Time))
	return request, nil
}

func timestamp(to *url.URL, t time.Time) string {
	if isGoogle(to) {
		return t.UTC().Format(time.RFC3339)
	}
	return strconv.FormatInt(t.Unix(), 10)
}

// isGoogle reports whether to is Google's receiver. Its guide departs from UCP: it shows
// Webhook-Timestamp in RFC 3339, and asks that a refused request is not sent again.
func isGoogle(to *url.URL) bool { return to.Host == "shoppingdataintegration.googleapis.com" }
