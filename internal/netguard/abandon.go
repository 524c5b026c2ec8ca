package netguard

import (
	"context"
	"net"
	"net/http"
)

// net/http lets a dial and its handshake run on after the request has failed,
// for the sake of later requests. A host that stalls could so hold more
// connections than the resolver's limit allows, so we end them with the request.

type requestKey struct{}

func roundTrip(t *http.Transport, r *http.Request) (*http.Response, error) {
	if !t.DisableKeepAlives {
		return t.RoundTrip(r) // another request may be using the connection
	}
	return t.RoundTrip(r.WithContext(context.WithValue(r.Context(), requestKey{}, r.Context())))
}

func whileWanted(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		request, ok := ctx.Value(requestKey{}).(context.Context)
		if !ok {
			return dial(ctx, network, address)
		}
		conn, err := dial(request, network, address)
		if err == nil {
			context.AfterFunc(request, func() { _ = conn.Close() })
		}
		return conn, err
	}
}
