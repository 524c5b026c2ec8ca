package profile

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/pquerna/cachecontrol/cacheobject"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
)

const maxETag = 256

// fetch gets url, or revalidates previous. outage reports a failure that says
// nothing about the profile, so that the last good one may be used for a while.
func (r *Resolver) fetch(url string, previous version) (next version, outage bool, failure *Error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return version{}, false, fail(ErrInvalidURL, "the profile URL is not a valid URL")
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "ucpsig")
	if previous.etag != "" {
		request.Header.Set("If-None-Match", previous.etag)
	}
	// Not through a Client, so redirects are never followed.
	resp, err := r.transport.RoundTrip(request) //nolint:bodyclose // httpx.Close does
	if err != nil {
		failure = networkError(err)
		return version{}, failure.Is(ErrUnreachable), failure
	}
	defer httpx.Close(resp.Body)

	switch status := resp.StatusCode; {
	case status == http.StatusNotModified && previous.etag != "":
		next = previous
	case status == http.StatusOK:
		data, err := httpx.ReadBody(&resp.Body, resp.ContentLength, r.cfg.MaxBytes)
		if errors.Is(err, httpx.ErrTooLarge) {
			return version{}, false, fail(ErrMalformed, "the profile is larger than %d bytes", r.cfg.MaxBytes)
		}
		if err != nil {
			return version{}, true, networkError(err)
		}
		if next.doc, failure = parse(data, r.cfg.MaxBytes, r.cfg.MaxKeys); failure != nil {
			return version{}, false, failure
		}
	case status/100 == 3:
		return version{}, false, fail(ErrUnreachable, "the profile URL answered %d, and redirects are not followed; name the final URL", status)
	default:
		return version{}, status == http.StatusTooManyRequests || status >= 500, fail(ErrUnreachable, "the profile URL answered %d", status)
	}
	next.fetched = began
	if etag := resp.Header.Get("ETag"); etag != "" && len(etag) <= maxETag {
		next.etag = etag
	}
	if lines := resp.Header["Cache-Control"]; len(lines) > 0 { // a 304 without it keeps the old lifetime
		next.ttl = maxAge(strings.Join(lines, ", "))
	}
	next.ttl = min(max(next.ttl, r.cfg.MinTTL), r.cfg.MaxTTL)
	return next, false, nil
}

func maxAge(cacheControl string) time.Duration {
	directives, err := cacheobject.ParseResponseCacheControl(cacheControl)
	if err != nil || directives.NoStore || directives.NoCachePresent {
		return 0
	}
	return time.Duration(directives.MaxAge) * time.Second
}

func networkError(err error) *Error {
	e := fail(ErrUnreachable, "the profile could not be fetched: the connection, its certificate or the time limit failed")
	// One message for both, or strangers could probe which internal names exist.
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound || errors.Is(err, netguard.ErrRefused) {
		e = fail(ErrInvalidURL, "the profile URL's host does not exist or has no public address")
	}
	// The error is cached, so it must not pin a certificate chain or a long header.
	e.Err = fmt.Errorf("%.200q", err.Error())
	return e
}
