package signature_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newParty returns a signer, and its profile pinned so that nothing is fetched.
func newParty(profileURL string) (*signature.Signer, profile.Source) {
	key := must(jwk.Generate(jwk.ES256))
	published := must(profile.NewHandler(profile.HandlerConfig{
		Document: []byte(`{"ucp": {"version": "2026-08-25"}}`),
		Keys:     []jwk.PublicKey{key.Public()},
	}))
	return must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: profileURL})),
		profile.Static(map[string][]byte{profileURL: published.Document().Raw()})
}

// An agent calls a merchant.
func Example() {
	signer, profiles := newParty("https://agent.example/.well-known/ucp")

	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()
	verifier := must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{server.URL}, Profiles: profiles}))
	mux.Handle("/", verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		_, _ = fmt.Fprint(w, "hello, ", id.Profile)
	})))

	client := &http.Client{Transport: signer.Transport(nil)}
	resp := must(client.Post(server.URL+"/checkout-sessions", "application/json", strings.NewReader(`{}`)))
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(string(must(io.ReadAll(resp.Body))))
	// Output: hello, https://agent.example/.well-known/ucp
}

func ExampleVerifier_VerifyRequest() {
	signer, profiles := newParty("https://agent.example/.well-known/ucp")
	verifier := must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{"https://shop.example"}, Profiles: profiles}))

	r := must(http.NewRequest(http.MethodGet, "https://shop.example/orders", nil))
	if err := signer.SignRequest(r); err != nil {
		panic(err)
	}
	r.URL.RawQuery = "buyer=someone-else"

	_, err := verifier.VerifyRequest(r)
	if refusal, ok := errors.AsType[*signature.Error](err); ok {
		fmt.Println(refusal.Status, refusal.Code, refusal.Uncovered)
	}
	// Output: 401 signature_invalid [@query]
}

// A shop signs its responses, and a platform checks that.
func ExampleResponseVerifier_Transport() {
	const business = "https://shop.example/.well-known/ucp"
	signer, profiles := newParty(business)

	responses := must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: signer}))
	server := httptest.NewServer(responses.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"status":"completed"}`)
	})))
	defer server.Close()

	verifier := must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: business, Profiles: profiles}))
	resp := must((&http.Client{Transport: verifier.Transport(nil)}).Get(server.URL))
	defer func() { _ = resp.Body.Close() }()
	id, _ := signature.IdentityFrom(resp.Request.Context())
	fmt.Println(id.Profile)
	// Output: https://shop.example/.well-known/ucp
}
