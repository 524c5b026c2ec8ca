package profile

import (
	"net/http"
	"strings"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// TakeSlot takes one of the newcomers' fetch slots for good, and reports whether it got one.
func TakeSlot(r *Resolver) bool {
	return r.cache.newcomers.limiter.admit("https://slow.example").acquire()
}

// HangApprovedFetches makes the approved fetches under a path hang, without a connection.
func HangApprovedFetches(r *Resolver, path string) {
	next := r.transport
	r.transport = RoundTripFunc(func(request *http.Request) (*http.Response, error) {
		if !strings.HasPrefix(request.URL.Path, path) {
			return next.RoundTrip(request)
		}
		<-request.Context().Done()
		return nil, request.Context().Err()
	})
}
