package profile

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
)

// maxETag is the length of the longest ETag that is cached.
const maxETag = 256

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
	// There is no http.Client here, so redirects are never followed.
	resp, err := transport.RoundTrip(request)
	if err != nil {
		return nil, networkError(err)
	}
	return resp, nil
}

func (r *Resolver) readBody(resp *http.Response) ([]byte, *Error) {
	data, err := httpx.ReadBody(&resp.Body, resp.ContentLength, r.cfg.MaxBytes)
	if errors.Is(err, httpx.ErrTooLarge) {
		return nil, fail(ErrMalformed, "the profile is larger than %d bytes", r.cfg.MaxBytes)
	}
	if err != nil {
		return nil, networkError(err)
	}
	return data, nil
}

// A fetchResult is a new snapshot, or the reason why there is none.
type fetchResult struct {
	snapshot snapshot
	err      *Error
	outage   bool // whether err says nothing about the profile, so that the last good one may stand in
}

// A dialGate returns an error for an address that a fetch may not dial now.
type dialGate = func(netip.AddrPort) error

// fetch gets url, or revalidates previous.
func (r *Resolver) fetch(url string, previous snapshot, mayDial dialGate) fetchResult {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.Timeout)
	defer cancel()
	resp, err := send(ctx, r.newTransport(ctx, mayDial), url, previous.etag) //nolint:bodyclose // httpx.Close does
	if err != nil {
		return fetchResult{err: err, outage: err.Is(ErrUnreachable)}
	}
	defer httpx.Close(resp.Body)

	var next snapshot
	status := resp.StatusCode
	switch {
	case status == http.StatusNotModified && previous.etag != "":
		next = previous // with its own ETag, since a 304 must not relabel our copy
	case status == http.StatusOK:
		next, err = r.readSnapshot(resp, url)
		if err != nil {
			return fetchResult{err: err, outage: err.Is(ErrUnreachable)}
		}
	case status/100 == 3:
		return fetchResult{err: redirectError(resp)}
	default:
		return fetchResult{
			err:    fail(ErrUnreachable, "the profile URL answered %d", status),
			outage: status == http.StatusTooManyRequests || status >= 500,
		}
	}
	next.renew(resp.Header, began, &r.cfg)
	return fetchResult{snapshot: next}
}

// readSnapshot reads the document and the ETag of a 200 answer from url.
func (r *Resolver) readSnapshot(resp *http.Response, url string) (snapshot, *Error) {
	data, err := r.readBody(resp)
	if err != nil {
		return snapshot{}, err
	}
	doc, err := parse(data, r.cfg.MaxBytes, r.cfg.MaxKeys)
	if err != nil {
		return snapshot{}, err
	}
	doc.resolvePaths(url)
	s := snapshot{doc: doc}
	if etag := resp.Header.Get("ETag"); len(etag) <= maxETag {
		s.etag = etag
	}
	return s, nil
}

// redirectError tells only the operator where the redirect leads, because that is fetched content.
func redirectError(resp *http.Response) *Error {
	e := fail(ErrUnreachable, "the profile URL answered %d, and redirects are not followed; name the final URL",
		resp.StatusCode)
	if to, err := resp.Location(); err == nil {
		e.Err = fmt.Errorf("it redirects to %s", httpx.WithoutQuery(to.Redacted())) // shortenDetail cuts and quotes it
	}
	return e
}

func networkError(err error) *Error {
	dnsErr, isDNS := errors.AsType[*net.DNSError](err)
	noSuchHost := isDNS && dnsErr.IsNotFound
	// These two share a message, or strangers could probe which internal names exist.
	if noSuchHost || errors.Is(err, netguard.ErrRefused) {
		return &Error{
			Kind:    ErrInvalidURL,
			Message: "the profile URL's host does not exist or has no public address",
			Err:     err,
		}
	}
	return &Error{
		Kind:    ErrUnreachable,
		Message: "the profile could not be fetched: the connection, its certificate or the time limit failed",
		Err:     err,
	}
}
