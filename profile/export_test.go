package profile

import (
	"context"
	"net/http"
	"strings"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// TakeSlot takes one of the newcomers' fetch slots for good, and reports whether it got one.
func TakeSlot(r *Resolver) bool {
	return r.cache.newcomers.limiter.admit("https://slow.example").acquire()
}

// HangFetches makes the fetches under a path hang, without a connection.
func HangFetches(r *Resolver, path string) {
	next := r.newTransport
	r.newTransport = func(ctx context.Context, mayDial dialGate) http.RoundTripper {
		return RoundTripFunc(func(request *http.Request) (*http.Response, error) {
			if !strings.HasPrefix(request.URL.Path, path) {
				return next(ctx, mayDial).RoundTrip(request)
			}
			<-ctx.Done()
			return nil, ctx.Err()
		})
	}
}
