package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/profile"
)

func serve(address, agentProfile string) error {
	// The verifier refuses an http origin that is not on loopback.
	shop, err := newMerchant("http://"+address, "", profile.Network{AllowLoopback: true})
	if err != nil {
		return err
	}
	if agentProfile != "" {
		shop.mux.HandleFunc("GET /agent.json", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "public, max-age=60")
			http.ServeFile(w, r, agentProfile)
		})
	}
	fmt.Printf("The demo merchant takes POST %s/ucp/checkout-sessions\n", shop.origin)
	return (&http.Server{Addr: address, Handler: shop.mux, ReadHeaderTimeout: 5 * time.Second}).ListenAndServe()
}
