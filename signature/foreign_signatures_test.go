package signature_test

import (
	"net/http"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// withCDNSignature adds a signature whose key only a CDN knows, as a browsing agent's proxy does.
func withCDNSignature(r *http.Request) *http.Request {
	r.Header.Add("Signature-Input", `cdn=("@authority");created=1;expires=2;keyid="edge";tag="web-bot-auth"`)
	r.Header.Add("Signature", "cdn=:AAAA:")
	return r
}

func withJanuarySignature(r *http.Request) *http.Request {
	r.Header.Set("Request-Signature", "eyJhbGciOiJFUzI1NiJ9..AAAA")
	return r
}

func TestSignaturesForOthersLeaveARequestUnsigned(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	tokens := verifierFor(agent, signature.VerifierConfig{Credentials: tokenIsProfile})
	open := verifierFor(agent, signature.VerifierConfig{AllowAnonymous: true})
	signed := func(headers ...string) *http.Request { return agent.NewRequest("POST", shop+"/", "{}", headers...) }
	for _, test := range []struct {
		add     func(*http.Request) *http.Request
		refusal string
		says    string
	}{
		{add: withCDNSignature, refusal: "401 signature_invalid", says: "skipped as made for a CDN"},
		{add: withJanuarySignature, refusal: "401 signature_missing", says: "only a Request-Signature header"},
	} {
		Equal(t, "with a token", answer(tokens, test.add(unsign(signed("Authorization", agentURL)))), accepted)
		Equal(t, "with no token", answer(tokens, test.add(unsign(signed()))), test.refusal)
		Equal(t, "anonymous", answer(open, test.add(unsign(signed()))), "nobody: {}")
		Equal(t, "beside a good signature", answer(tokens, test.add(signed())), accepted)

		moved := test.add(signed("Authorization", agentURL))
		moved.RequestURI = "/other"
		Equal(t, "beside a bad signature", answer(tokens, moved), "401 signature_invalid")

		_, err := tokens.VerifyRequest(test.add(unsign(signed("Authorization", agentURL))))
		ErrorContains(t, err, test.says)
	}
}

func TestAWebBotAuthSignatureThatCoversTheAgentMustHold(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, WebBotAuthForm: signature.FormUCP}))
	r := agent.NewRequest("POST", shop+"/", "{}")
	r.RequestURI = "/other"
	Equal(t, "answer", answer(verifierFor(agent, signature.VerifierConfig{AllowAnonymous: true}), r), "401 signature_invalid")
}
