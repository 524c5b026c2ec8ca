package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/profile"
)

// serve runs the merchant until ctx ends.
func serve(ctx context.Context, address, agentProfile string) (err error) {
	// The verifier refuses an http origin that is not on loopback.
	shop, err := newMerchant(ctx, "http://"+address, "", profile.Network{AllowLoopback: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.close()) }()
	if agentProfile != "" {
		shop.mux.HandleFunc("GET /agent.json", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "public, max-age=60")
			http.ServeFile(w, r, agentProfile)
		})
	}
	fmt.Printf("The demo merchant takes POST %s/ucp/checkout-sessions\n", shop.Origin)

	server := &http.Server{Addr: address, Handler: shop.mux, ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	return server.Shutdown(grace)
}
