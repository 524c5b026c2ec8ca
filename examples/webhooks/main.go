// Command webhooks is an agent's server that accepts events about order_1 from the one shop that
// it was placed with. To try it, start the shop that "ucpsig init merchant --program" writes, and
// in that shop's folder run:
//
//	ucpsig send --key merchant.pem --profile-url http://localhost:8080/.well-known/ucp \
//		-d '{"id":"order_1"}' http://localhost:8081/webhooks/orders
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

func main() {
	listen := flag.String("listen", "localhost:8081", "the loopback `address` to serve at")
	shop := flag.String("shop", "http://localhost:8080", "the `origin` of the shop that order_1 was placed with")
	flag.Parse()

	verifier, err := signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{"http://" + *listen},        // in production, such as "https://agent.example"
		Network: profile.Network{AllowLoopback: true}, // in production, leave this out
	})
	if err != nil {
		log.Fatal(err)
	}
	ownerOf := func(_ context.Context, c webhook.Claim) (profileURL string, err error) {
		if c.OrderID != "order_1" { // a real agent looks in its own records
			return "", webhook.ErrUnknownOrder
		}
		return *shop + "/.well-known/ucp", nil
	}
	receiver, err := webhook.NewReceiver(webhook.ReceiverConfig{Verifier: verifier, Owner: ownerOf})
	if err != nil {
		log.Fatal(err)
	}

	// Shops find this URL in your profile, as "ucpsig init platform" writes it.
	http.Handle("POST /webhooks/orders", receiver.Middleware(http.HandlerFunc(record)))
	server := &http.Server{Addr: *listen, ReadTimeout: 30 * time.Second}
	log.Fatal(server.ListenAndServe())
}

// record answers 202 by writing nothing. If it cannot save the event, it should answer 503.
func record(_ http.ResponseWriter, r *http.Request) {
	event, _ := webhook.EventFrom(r.Context())
	fmt.Printf("order %q is now %#q\n", event.OrderID, event.Body)
}
