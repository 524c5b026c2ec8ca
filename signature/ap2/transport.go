package ap2

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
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
	if cfg.BusinessURL, err = profile.NormalizeURL(cfg.BusinessURL); err != nil {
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
	return httpx.Transport(base, cfg.send), nil
}

func (cfg TransportConfig) send(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	data, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited)
	if err != nil {
		httpx.Close(r.Body)
		return nil, fmt.Errorf("reading the request's body: %w", err)
	}
	if len(data) > 0 {
		r.GetBody = func() (io.ReadCloser, error) { return httpx.NewBody(data), nil }
	}
	if r.Header.Get("Accept-Encoding") != "identity" {
		r.Header.Del("Accept-Encoding") // so that base asks only for what it will unpack
	}
	f := &finder{onCheckout: asksForCheckout(r), visit: func(checkout, structured []byte) ([]byte, *signature.Error) {
		return checkout, cfg.verify(r.Context(), checkout, structured)
	}}
	resp, err := base.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	resp.Request, f.status = cmp.Or(resp.Request, r), resp.StatusCode
	if failure := cfg.check(f, resp); failure != nil {
		httpx.Close(resp.Body)
		return nil, responseError(resp, failure)
	}
	return resp, nil
}

// asksForCheckout goes by the first request, as a redirect could lead anywhere.
func asksForCheckout(r *http.Request) bool {
	for r.Response != nil && r.Response.Request != nil {
		r = r.Response.Request
	}
	var data []byte
	if r.GetBody != nil {
		body, _ := r.GetBody() // the copy that send made
		data, _ = httpx.ReadBody(&body, 0, httpx.Unlimited)
	}
	rest, _ := restOperation(r)
	mcp, _ := mcpOperation(r, data)
	return rest.onCheckout || mcp.onCheckout
}

func (cfg TransportConfig) check(f *finder, resp *http.Response) *signature.Error {
	switch {
	case !f.inspects(resp.Header):
		return nil
	case !httpx.IsEventStream(resp.Header):
	case encoding(resp.Header) != "":
		return refuse(CodeAuthorizationInvalid, "the event stream is compressed")
	default:
		resp.Header.Del("Content-Length")
		resp.ContentLength = -1
		resp.Body = &verifiedStream{ReadCloser: resp.Body, resp: resp, events: eventFilter{limit: cfg.MaxBodyBytes, edit: func(data []byte) ([]byte, *signature.Error) {
			_, failure := f.message(data)
			return nil, failure
		}}}
		return nil
	}
	data, err := httpx.ReadBody(&resp.Body, 0, cfg.MaxBodyBytes)
	switch {
	case errors.Is(err, httpx.ErrTooLarge) && !f.onCheckout: // such as a large catalog
		return nil
	case err != nil:
		return httpx.BodyRefusal(signature.NewError, err, cfg.MaxBodyBytes)
	}
	_, failure := f.body(resp.Header, data, cfg.MaxBodyBytes)
	return failure
}

func (cfg TransportConfig) verify(ctx context.Context, data, structured []byte) *signature.Error {
	c, j, failure := readSigned(data)
	if failure != nil {
		return failure
	}
	// An older checkout has a good signature too, and a model may be shown only the text.
	if structured != nil {
		if first, _ := readCheckout(structured); !bytes.Equal(first.payload, c.payload) {
			return refuse(CodeAuthorizationInvalid, "the checkout in the result's text is not the one in its structuredContent")
		}
	}
	header, _ := j.readHeader() // checkAuthorization reports a bad one
	business, err := cfg.Profiles.Profile(ctx, cfg.BusinessURL, header.KeyID)
	if err != nil {
		return signature.ProfileError(err)
	}
	return checkAuthorization(j, business)
}

func responseError(resp *http.Response, failure *signature.Error) error {
	return &signature.ResponseError{Status: resp.StatusCode, Header: resp.Header, Err: failure}
}

// A verifiedStream yields events up to the first that fails.
type verifiedStream struct {
	io.ReadCloser
	resp   *http.Response
	events eventFilter
	ready  []byte
	err    error
}

func (s *verifiedStream) Read(p []byte) (int, error) {
	for len(s.ready) == 0 && s.err == nil && len(p) > 0 {
		var (
			n       int
			failure *signature.Error
		)
		n, s.err = s.ReadCloser.Read(p)
		if s.ready, failure = s.events.feed(p[:n]); failure == nil && errors.Is(s.err, io.EOF) {
			var last []byte
			last, failure = s.events.end()
			s.ready = append(s.ready, last...)
		}
		if failure != nil {
			s.err = responseError(s.resp, failure)
		}
	}
	if len(s.ready) == 0 {
		return 0, s.err
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}
