package integration

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/digest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

const botTarget = "https://shop.example/checkout-sessions"

var botAgents = map[signature.WebBotAuthForm]string{
	signature.FormUCP:        `sig1="` + agentURL + `";type=jwks_uri`,
	signature.FormIETF:       `sig1="https://agent.example"`,
	signature.FormCloudflare: `"https://agent.example"`,
}

func botMessage(url string, h http.Header, body string) map[string]any {
	headers := map[string]string{}
	for name := range h {
		headers[strings.ToLower(name)] = h.Get(name)
	}
	return map[string]any{"method": "POST", "url": url, "headers": headers, "body": body}
}

func TestWebBotAuthLibraryVerifiesOurRequestsAndDirectory(t *testing.T) {
	ucpKey, botKey := Must(jwk.Generate(jwk.ES256)), Must(jwk.Generate(jwk.Ed25519))
	served := httptest.NewRecorder()
	Must(signature.NewDirectory(signature.DirectoryConfig{Origin: agentURL, Keys: []*jwk.PrivateKey{Must(jwk.Generate(jwk.Ed25519)), botKey}})).
		ServeHTTP(served, httptest.NewRequest("GET", signature.DirectoryPath, nil))
	verdict := func(cfg signature.SignerConfig, receivedAt, directoryAt string) string {
		r := Must(http.NewRequest("POST", botTarget, strings.NewReader("{}")))
		cfg.Profile = agentURL
		NoError(t, Must(signature.NewSigner(cfg)).SignRequest(r))
		return string(runNodeJob(t, "web-bot-auth.js", "web-bot-auth", map[string]any{
			"request": botMessage(receivedAt, r.Header, ""), "directory": botMessage(directoryAt, served.Header(), served.Body.String()),
		}))
	}
	for form := range botAgents {
		Equal(t, string(form)+" alone", verdict(signature.SignerConfig{Key: botKey, WebBotAuthForm: form}, botTarget, agentURL), "verified")
		Equal(t, string(form)+" beside ES256", verdict(signature.SignerConfig{Key: ucpKey, WebBotAuthKey: botKey, WebBotAuthForm: form}, botTarget, agentURL), "verified")
	}
	cfg := signature.SignerConfig{Key: ucpKey, WebBotAuthKey: botKey}
	Equal(t, "at another shop", verdict(cfg, "https://other.example/checkout-sessions", agentURL), "invalid signature")
	Equal(t, "with a mirrored directory", verdict(cfg, botTarget, "https://mirror.example/"), "invalid signature")
}

func TestWeVerifyTheWebBotAuthLibrarysRequests(t *testing.T) {
	key := Must(jwk.Generate(jwk.Ed25519))
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{"https://shop.example"}, Profiles: profile.Static(map[string][]byte{agentURL: publishedAlone(key).Raw()}),
	}))
	verify := func(agent string, components ...string) (signature.Identity, error) {
		r := httptest.NewRequest("POST", botTarget, strings.NewReader("{}"))
		r.Header = http.Header{
			"Signature-Agent": {agent}, "Ucp-Agent": {`profile="` + agentURL + `"`}, "Idempotency-Key": {"key-1"},
			"Content-Type": {"application/json"}, "Content-Digest": {digest.Make([]byte("{}"))},
		}
		var added map[string]string
		NoError(t, json.Unmarshal(runNodeJob(t, "web-bot-auth.js", "web-bot-auth", map[string]any{
			"request": botMessage(botTarget, r.Header, ""), "key": json.RawMessage(Must(key.ExportJWK())),
			"components": append(components, "@method", "@authority", "@path", "idempotency-key", "content-digest", "content-type"),
		}), &added))
		for name, value := range added {
			r.Header.Set(name, value)
		}
		return verifier.VerifyRequest(r)
	}
	for _, agent := range botAgents {
		Equal(t, agent, Must(verify(agent, "ucp-agent")).Profile, agentURL)
	}
	_, err := verify(botAgents[signature.FormCloudflare])
	ErrorContains(t, err, "must also cover ucp-agent")
}
