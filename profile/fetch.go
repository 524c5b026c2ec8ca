package profile

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
)

const maxETag = 256

// Fetch requests a profile as a lookup does, with the same headers, address guard
// and limits on time and size, and returns the response whatever its status. The
// body is already in memory. Errors wrap one of this package's Err values.
//
// It is for tools that inspect a profile's hosting. It bypasses the cache, the
// fetch budget and the Trust function, so never give it a URL from a request.
func (r *Resolver) Fetch(ctx context.Context, url string) (*http.Response, error) {
	url, err := r.normalize(url)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.cfg.Timeout)
	defer cancel()
	resp, failure := send(ctx, r.transport, url, "")
	if failure != nil {
		return nil, failure
	}
	defer httpx.Close(resp.Body)
	data, failure := r.read(resp)
	if failure != nil && resp.StatusCode == http.StatusOK { // a lookup judges any other answer by its status
		return nil, failure
	}
	resp.Body = httpx.NewBody(data)
	return resp, nil
}

func send(ctx context.Context, transport http.RoundTripper, url, etag string) (*http.Response, *Error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, fail(ErrInvalidURL, "the profile URL is not a valid URL")
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "ucpsig")
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	// Not through a Client, so redirects are never followed.
	resp, err := transport.RoundTrip(request)
	if err != nil {
		return nil, networkError(err)
	}
	return resp, nil
}

func (r *Resolver) read(resp *http.Response) ([]byte, *Error) {
	data, err := httpx.ReadBody(&resp.Body, resp.ContentLength, r.cfg.MaxBytes)
	if errors.Is(err, httpx.ErrTooLarge) {
		return nil, fail(ErrMalformed, "the profile is larger than %d bytes", r.cfg.MaxBytes)
	}
	if err != nil {
		return nil, networkError(err)
	}
	return data, nil
}

// fetch gets url, or revalidates previous. outage reports a failure that says
// nothing about the profile, so that the last good one may be used for a while.
func (r *Resolver) fetch(transport http.RoundTripper, url string, previous version) (next version, outage bool, failure *Error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.Timeout)
	defer cancel()
	resp, failure := send(ctx, transport, url, previous.etag) //nolint:bodyclose // httpx.Close does
	if failure != nil {
		return version{}, failure.Is(ErrUnreachable), failure
	}
	defer httpx.Close(resp.Body)

	switch status := resp.StatusCode; {
	case status == http.StatusNotModified && previous.etag != "":
		next = previous
	case status == http.StatusOK:
		data, failure := r.read(resp)
		if failure != nil {
			return version{}, failure.Is(ErrUnreachable), failure
		}
		next.doc, failure = parse(data, r.cfg.MaxBytes, r.cfg.MaxKeys)
		if failure != nil {
			return version{}, false, failure
		}
		next.doc.resolvePaths(url)
		// Only a 200 sets it: a 304 with another ETag must not relabel our copy.
		if etag := resp.Header.Get("ETag"); len(etag) <= maxETag {
			next.etag = etag
		}
	case status/100 == 3:
		return version{}, false, redirectError(resp)
	default:
		return version{}, status == http.StatusTooManyRequests || status >= 500, fail(ErrUnreachable, "the profile URL answered %d", status)
	}
	next.renew(resp.Header, began, &r.cfg)
	return next, false, nil
}

// redirectError tells only the operator where the redirect leads, because that is fetched content.
func redirectError(resp *http.Response) *Error {
	e := fail(ErrUnreachable, "the profile URL answered %d, and redirects are not followed; name the final URL",
		resp.StatusCode)
	if to, err := resp.Location(); err == nil {
		e.Err = fmt.Errorf("it redirects to %s", httpx.WithoutQuery(to.Redacted())) // fly cuts and quotes it
	}
	return e
}

func networkError(err error) *Error {
	e := fail(ErrUnreachable, "the profile could not be fetched: the connection, its certificate or the time limit failed")
	// One message for both, or strangers could probe which internal names exist.
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound || errors.Is(err, netguard.ErrRefused) {
		e = fail(ErrInvalidURL, "the profile URL's host does not exist or has no public address")
	}
	e.Err = err
	return e
}
