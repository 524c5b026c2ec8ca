// Command demo runs a platform and a merchant on loopback TLS, and narrates an anonymous
// search, a purchase with an AP2 mandate, a lost answer that is recovered, the order's
// webhook, and what is refused: a stranger, a second payment and forgeries. It exits non-zero
// if any step ends otherwise.
package main

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig/profile"
)

func main() {
	if err := narrate(context.Background(), os.Stdout); err != nil {
		log.Fatal("demo failed: ", err)
	}
}

func narrate(ctx context.Context, out io.Writer) error {
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	dir := must(os.MkdirTemp("", "ucpsig-demo"))
	defer func() { _ = os.RemoveAll(dir) }()

	s := &story{out: out, shopHost: newHost(ctx), agent: newPlatform(newHost(ctx)), stranger: newPlatform(newHost(ctx))}
	s.shop = newMerchant(ctx, s.shopHost, filepath.Join(dir, "shop.db"), s.agent.profileURL)
	s.rival = newMerchant(ctx, newHost(ctx), filepath.Join(dir, "rival.db"), "")
	s.business = must(s.agent.Discover(ctx, s.shop.Origin))
	delivered := make(chan error, 1)
	go func() { delivered <- s.shop.Outbox.Run(ctx) }()

	err := s.tell(ctx)
	stop()
	return errors.Join(err, <-delivered, s.shop.DB.Close(), s.rival.DB.Close())
}

// A host is a server whose network can drop a connection after the request has run.
type host struct {
	*httptest.Server
	http.ServeMux
	network    profile.Network // it reaches every host, since they share a certificate
	loseAnswer atomic.Bool
}

// newHost serves until ctx ends.
func newHost(ctx context.Context) *host {
	h := &host{network: profile.Network{AllowLoopback: true, RootCAs: x509.NewCertPool()}}
	h.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h.loseAnswer.Swap(false) {
			h.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		h.ServeHTTP(w, r)
	}))
	context.AfterFunc(ctx, h.Close)
	h.network.RootCAs.AddCert(h.Certificate())
	return h
}

// must is for what fails only if the demo itself is broken.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
