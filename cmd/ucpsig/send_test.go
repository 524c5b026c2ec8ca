package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func TestSend(t *testing.T) {
	agent, mux := newParty(t), http.NewServeMux()
	server, network := serveTLS(t, mux)
	shop := signaturetest.NewParty(t, server.URL+profile.WellKnownPath)
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{server.URL}, Profiles: profile.Static(map[string][]byte{agentURL: []byte(read(agent.profile))}),
	}))
	echo := verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%s %s %q", r.Method, r.Header.Get("X-Note"), Text(r.Body))
	}))
	mux.Handle("/plain", echo)
	mux.Handle("/bound", Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: shop.Signer, BindRequest: true, Verifier: verifier})).Middleware(echo))
	mux.Handle(profile.WellKnownPath, Must(profile.NewHandler(profile.HandlerConfig{Document: shop.Document, Keys: []jwk.PublicKey{shop.Key.Public()}})))
	send := func(path string, flags ...string) result {
		return tool(t, "piped\r\n", slices.Concat([]string{"send", "--key", agent.key, "--profile-url", agentURL, server.URL + path}, network, flags)...)
	}

	Equal(t, "GET", send("/plain?q=a b").ok(t), `GET  ""`)
	Equal(t, "-d", send("/plain", "-d", "{}", "-H", "X-Note: hi").ok(t), `POST hi "{}"`)
	Equal(t, "-X", send("/plain", "-X", "PUT", "-d", "@-").ok(t), `PUT  "piped\r\n"`)
	send("/plain", "-H", "X-Note: a\r\nEvil: 1").fails(t, 2, "not one line")
	send("/plain", "--kid", "other").fails(t, 1, "key_not_found")
	send("/plain", "-d", "{}", "--verify-response", shop.Profile).fails(t, 1, "the request may have run (to retry, add -H 'Idempotency-Key: ")
	send("/plain", "--verify-response", server.URL+"/absent").fails(t, 1, "nothing was sent")

	request := filepath.Join(t.TempDir(), "request")
	r := send("/bound", "-i", "-d", "{}", "--save-request", request, "--verify-response", shop.Profile)
	Contains(t, r.stderr, "signed by "+shop.Profile)
	tool(t, r.ok(t), append([]string{"verify", "--profile-url", shop.Profile, "--request", request, "-"}, network...)...).ok(t)
	agent.verify(t, read(request)).ok(t)
}
