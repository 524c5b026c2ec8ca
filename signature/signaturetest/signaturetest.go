// Package signaturetest is a ready-made signing party for your tests, as
// httptest is for servers. It uses no network:
//
//	agent := signaturetest.NewParty(t, "https://agent.example/.well-known/ucp")
//	shop := agent.Verifier("https://shop.example").Middleware(api)
//	response := agent.Do(shop, "POST", "https://shop.example/checkout-sessions", `{}`)
//
// If your code builds its own verifier, give it [Profiles]. For a party that negotiates
// every capability of your shop, give it the shop's profile:
//
//	agent.SetDocument(string(shopProfile))
package signaturetest

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// A Party is a platform (an agent) or a business (a merchant) with a new ES256 key.
// Its methods fail the test on an error, so call them from the test's goroutine.
type Party struct {
	Profile string // its profile URL
	Key     *jwk.PrivateKey
	Signer  *signature.Signer

	// Document is its profile's JSON, with the key in it.
	Document []byte

	t testing.TB
}

// NewParty returns a Party whose profile is at an https URL that need not exist.
// The profile is valid for either role, and lists no service or capability.
func NewParty(t testing.TB, profileURL string) *Party {
	t.Helper()
	key, err := jwk.Generate(jwk.ES256)
	failOnError(t, err)
	signer, err := signature.NewSigner(signature.SignerConfig{Key: key, Profile: profileURL})
	failOnError(t, err)
	p := &Party{Profile: profileURL, Key: key, Signer: signer, t: t}
	p.SetDocument(`{"ucp":{"version":"2026-08-25","services":{},"payment_handlers":{}}}`)
	return p
}

// SetDocument makes profileJSON the party's profile, with its key put in. Use it
// to give handlers capabilities or a webhook URL, before calling [Profiles] or making a
// verifier. Given a shop's own profile, the party has that shop's release and all its
// capabilities, AP2 included.
func (p *Party) SetDocument(profileJSON string) {
	p.t.Helper()
	published, err := profile.NewHandler(profile.HandlerConfig{
		Document: []byte(profileJSON),
		Keys:     []jwk.PublicKey{p.Key.Public()},
	})
	failOnError(p.t, err)
	p.Document = published.Document().Raw()
}

// Profiles returns a source that knows these parties and no others.
func Profiles(parties ...*Party) profile.Source {
	documents := map[string][]byte{}
	for _, p := range parties {
		documents[p.Profile] = p.Document
	}
	return profile.Static(documents)
}

// Verifier returns a verifier for origin that knows this party.
func (p *Party) Verifier(origin string) *signature.Verifier {
	p.t.Helper()
	v, err := signature.NewVerifier(signature.VerifierConfig{Origins: []string{origin}, Profiles: Profiles(p)})
	failOnError(p.t, err)
	return v
}

// NewRequest returns a signed request as a server would receive it. url is
// absolute, and headers are names and values in turn.
func (p *Party) NewRequest(method, url, body string, headers ...string) *http.Request {
	p.t.Helper()
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	failOnError(p.t, err)
	if r.URL.Host == "" || len(headers)%2 != 0 {
		p.t.Fatal("signaturetest: a request needs an absolute URL, and a value for each header name")
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	err = p.Signer.SignRequest(r)
	failOnError(p.t, err)

	// A server's request has only the path and the query in its URL.
	target := r.URL.RequestURI()
	received := httptest.NewRequest(r.Method, r.URL.Scheme+"://"+r.URL.Host+target, strings.NewReader(body))
	received.Header = r.Header
	received.RequestURI = target
	received.URL.Scheme = ""
	received.URL.Host = ""
	return received
}

// Do serves [Party.NewRequest] with h, and returns what h answered.
func (p *Party) Do(h http.Handler, method, url, body string, headers ...string) *httptest.ResponseRecorder {
	p.t.Helper()
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, p.NewRequest(method, url, body, headers...))
	return recorder
}

func failOnError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("signaturetest: %v", err)
	}
}
