package ap2

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// TransportConfig configures [NewTransport]. BusinessURL and Profiles are required.
type TransportConfig struct {
	// BusinessURL is the profile URL of the business that must sign each checkout.
	BusinessURL string

	// Profiles finds that profile. It is told each signature's kid, so that a cache
	// can refresh after the business has changed its key.
	Profiles profile.Source

	// MaxBodyBytes limits a response, or one event of a stream. The default is 4 MiB.
	MaxBodyBytes int64
}

// NewTransport returns a RoundTripper that sends through base, and verifies every
// checkout in a response before the caller sees it. A nil base is
// http.DefaultTransport. Use it for all REST and MCP calls to a business with
// which AP2 was negotiated, for nothing in a response can turn the check off.
//
// A checkout that fails gives a [*signature.ResponseError], because the request
// may have run. In an event stream that error comes from reading the body, after
// the events before it. Responses that hold no checkout, such as errors, pass.
func NewTransport(base http.RoundTripper, cfg TransportConfig) (http.RoundTripper, error) {
	var err error
	cfg.BusinessURL, err = profile.NormalizeURL(cfg.BusinessURL)
	if err != nil {
		return nil, fmt.Errorf("TransportConfig.BusinessURL: %w", err)
	}
	if cfg.Profiles == nil {
		return nil, errors.New("TransportConfig.Profiles is required; a profile.Resolver fetches and caches profiles")
	}
	if resolver, ok := cfg.Profiles.(*profile.Resolver); ok {
		cfg.Profiles = resolver.Approved() // the user chose this URL
	}
	if err := config.Default("TransportConfig.MaxBodyBytes", &cfg.MaxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	tasks, _ := lru.New[[sha256.Size]byte, struct{}](maxTasks) // the size is positive
	c := &checker{cfg: cfg, tasks: tasks}
	return httpx.Transport(base, c.send), nil
}

const maxTasks = 4096

// A checker verifies the checkouts that one business sends.
type checker struct {
	cfg TransportConfig

	// tasks has the hashed ids of the latest MCP tasks whose result is a checkout. In the
	// result of any other task, a checkout is told by its members.
	tasks *lru.Cache[[sha256.Size]byte, struct{}]
}

func (c *checker) send(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	body, err := httpx.ReadOutgoing(r)
	if err != nil {
		return nil, err
	}
	call := firstCall(r, body)
	ctx, _ := wire.Attach(r.Context(), call) // for the redirects that may follow
	r = r.WithContext(ctx)
	if r.Header.Get("Accept-Encoding") != "identity" {
		r.Header.Del("Accept-Encoding") // so that base asks only for what it will unpack
	}
	resp, err := base.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	resp.Request = cmp.Or(resp.Request, r)
	editor := wire.Editor{
		Strict: call.OnCheckout() || call.PollsTask(),
		Limit:  c.cfg.MaxBodyBytes,
		Edit:   func(status int, message []byte) ([]byte, error) { return nil, c.check(ctx, call, status, message) },
	}
	err = editor.Check(resp, func(err error) error {
		return &signature.ResponseError{Status: resp.StatusCode, Header: resp.Header, Err: failureOf(err)}
	})
	if err != nil {
		httpx.Close(resp.Body)
		return nil, err
	}
	return resp, nil
}

// firstCall goes by the first request, as a redirect could lead anywhere.
func firstCall(r *http.Request, body []byte) *wire.Call {
	if r.Response != nil && r.Response.Request != nil {
		if call := wire.From(r.Response.Request.Context()); call != nil {
			return call
		}
	}
	return wire.ReadOutgoing(r, body)
}

func (c *checker) check(ctx context.Context, call *wire.Call, status int, message []byte) error {
	task, err := call.TaskIn(message)
	if err != nil {
		return err
	}
	onCheckout := call.OnCheckout() && !task.IsNotification
	if task.ID != "" {
		key := sha256.Sum256([]byte(task.ID))
		if task.IsNew {
			c.tasks.Add(key, struct{}{})
		}
		onCheckout = onCheckout || c.tasks.Contains(key)
	}
	visit := func(checkout, structured []byte) ([]byte, error) {
		if failure := c.cfg.verify(ctx, checkout, structured); failure != nil {
			return nil, failure
		}
		return checkout, nil
	}
	_, err = finder{onCheckout: onCheckout, status: status, visit: visit}.replace(message)
	return err
}

func (cfg TransportConfig) verify(ctx context.Context, data, structured []byte) *signature.Error {
	c, j, failure := readSigned(data)
	if failure != nil {
		return failure
	}
	// An older checkout has a good signature too, and a model may be shown only the text.
	if structured != nil {
		first, _ := readCheckout(structured) // it has been verified
		if !bytes.Equal(first.payload(), c.payload()) {
			return refuse(CodeAuthorizationInvalid,
				"the checkout in the result's text is not the one in its structuredContent")
		}
	}
	header, _ := j.ReadHeader() // checkAuthorization reports a bad one
	business, err := cfg.Profiles.Profile(ctx, cfg.BusinessURL, header.KeyID)
	if err != nil {
		return signature.ProfileError(err)
	}
	return checkAuthorization(j, business)
}
