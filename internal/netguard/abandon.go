package netguard

// This file ends a connection when its request ends.
//
// net/http lets a dial and its handshake run on after the request has failed, for the sake
// of later requests. A host that stalls could thus hold more connections than the resolver
// allows. The context that a dialer gets has the request's values but not its cancellation,
// so roundTrip passes the request's context along as a value, and endWithRequest uses it.

import (
	"context"
	"net"
	"net/http"
)

type requestContextKey struct{}

func roundTrip(t *http.Transport, r *http.Request) (*http.Response, error) {
	if !t.DisableKeepAlives {
		return t.RoundTrip(r) // another request may be using the connection
	}
	ctx := context.WithValue(r.Context(), requestContextKey{}, r.Context())
	return t.RoundTrip(r.WithContext(ctx))
}

// endWithRequest returns a dialer whose dials and connections end with their request, if
// roundTrip has passed its context along.
func endWithRequest(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		requestCtx, ok := ctx.Value(requestContextKey{}).(context.Context)
		if !ok {
			return dial(ctx, network, address)
		}
		conn, err := dial(requestCtx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(requestCtx, func() { _ = conn.Close() })
		return conn, nil
	}
}
