package integration

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	interopTarget = "/checkout-sessions/a%2Fb?x=1&y=%C3%A9"
	interopBody   = `{"name": "Zoë"}`
)

var requestFields = []string{"@method", "@authority", "@path", "@query", "ucp-agent", "idempotency-key", "content-digest", "content-type"}

// A peer is another implementation. Its server verifies a request, and echoes the
// body in a 201 that is bound to it. Its client signs one request, verifies the
// response, and returns the status and the body.
type peer interface {
	serve(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey) (origin string)
	call(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey, url string) (string, error)
}

func publishing(url string, key *jwk.PrivateKey) profile.Source {
	published := Must(profile.NewHandler(profile.HandlerConfig{Document: []byte(`{"ucp":{"version":"2026-08-25"}}`), Keys: []jwk.PublicKey{key.Public()}}))
	return profile.Static(map[string][]byte{url: published.Document().Raw()})
}

// impostor has another secret under the same kid. It shows that a check can fail.
func impostor(key *jwk.PrivateKey) *jwk.PrivateKey {
	return Must(Must(jwk.Generate(key.Public().Algorithm())).WithID(key.ID()))
}

func ourCall(cfg signature.SignerConfig, shop *jwk.PrivateKey, origin string) string {
	cfg.Profile = agentURL
	responses := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shopURL, Profiles: publishing(shopURL, shop)}))
	client := &http.Client{Transport: responses.Transport(Must(signature.NewSigner(cfg)).Transport(nil))}
	return answerOf(client.Post(origin+interopTarget, "application/json", strings.NewReader(interopBody)))
}

func ourServer(t *testing.T, shop, agent *jwk.PrivateKey) (origin string) {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{server.URL}, Profiles: publishing(agentURL, agent)}))
	responses := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{
		Signer: Must(signature.NewSigner(signature.SignerConfig{Key: shop, Profile: shopURL})), BindRequest: true, Verifier: verifier,
	}))
	mux.Handle("/", responses.Middleware(verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body)
	}))))
	return server.URL
}

func eachAlgorithm(t *testing.T, test func(t *testing.T, agent, shop *jwk.PrivateKey)) {
	for _, alg := range []jwk.Algorithm{jwk.ES256, jwk.ES384, jwk.Ed25519} {
		t.Run(string(alg), func(t *testing.T) { test(t, Must(jwk.Generate(alg)), Must(jwk.Generate(alg))) })
	}
}

func interoperate(t *testing.T, p peer) {
	eachAlgorithm(t, func(t *testing.T, agent, shop *jwk.PrivateKey) {
		theirs := p.serve(t, shop, agent.Public())
		Equal(t, "we call them", ourCall(signature.SignerConfig{Key: agent}, shop, theirs), "201 "+interopBody)
		Contains(t, ourCall(signature.SignerConfig{Key: impostor(agent)}, shop, theirs), "status 401")
		Contains(t, ourCall(signature.SignerConfig{Key: agent}, impostor(shop), theirs), "(status 201) failed verification: signature_invalid")

		ours := ourServer(t, shop, agent) + interopTarget
		answer, err := p.call(t, agent, shop.Public(), ours)
		NoError(t, err)
		Equal(t, "they call us", answer, "201 "+interopBody)
		answer, _ = p.call(t, impostor(agent), shop.Public(), ours)
		Contains(t, answer, `401 {"code":"signature_invalid"`)
		answer, err = p.call(t, agent, impostor(shop).Public(), ours)
		Equal(t, "they refuse an impostor's response", strings.HasPrefix(answer, "201") && err != nil, true)
	})
}
