// Command verify is a merchant's server that answers only signed requests, and tells each caller
// who it is. Run it, and then examples/sign. It needs no key and no profile of its own.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

func main() {
	listen := flag.String("listen", "localhost:8080", "the loopback `address` to serve at")
	flag.Parse()

	verifier, err := signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{"http://" + *listen},        // in production, such as "https://shop.example"
		Network: profile.Network{AllowLoopback: true}, // in production, leave this out
	})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/ucp/", verifier.Middleware(http.HandlerFunc(greet)))
	server := &http.Server{Addr: *listen, ReadTimeout: 30 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func greet(w http.ResponseWriter, r *http.Request) {
	caller, _ := signature.IdentityFrom(r.Context())
	w.Header().Set("Content-Type", "text/plain")
	_, _ = fmt.Fprintln(w, "hello,", caller.Profile)
}
