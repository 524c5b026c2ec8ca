// Command sign is an agent that publishes its key in a profile, and makes one signed call.
// Start examples/verify first.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

const profileJSON = `{"ucp": {"version": "2026-08-25", "services": {}, "payment_handlers": {}}}`

func main() {
	shop := flag.String("shop", "http://localhost:8080", "the shop's `origin`")
	flag.Parse()

	// A real agent keeps one key, which jwk.ParsePrivate loads, and one https URL for its profile.
	key := must(jwk.Generate(jwk.ES256))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	profileURL := "http://" + listener.Addr().String() + "/.well-known/ucp"

	// The shop fetches the profile to find the key.
	published := must(profile.NewHandler(profile.HandlerConfig{Document: []byte(profileJSON), Keys: []jwk.PublicKey{key.Public()}}))
	http.Handle("GET /.well-known/ucp", published)
	server := &http.Server{ReadTimeout: 30 * time.Second}
	go func() { log.Fatal(server.Serve(listener)) }()

	signer := must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: profileURL}))
	client := &http.Client{Transport: signer.Transport(nil), Timeout: 30 * time.Second}
	resp, err := client.Post(*shop+"/ucp/checkout-sessions", "application/json", strings.NewReader("{}"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Printf("%d %q\n", resp.StatusCode, must(io.ReadAll(resp.Body)))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
