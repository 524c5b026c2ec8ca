package signature_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/digest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// agentHeaders gives each form's Signature-Agent and how it is covered, for the label L.
var agentHeaders = map[signature.WebBotAuthForm][2]string{
	signature.FormUCP:        {`L="` + agentURL + `";type=jwks_uri`, `"signature-agent";key="L"`},
	signature.FormIETF:       {`L="https://agent.example"`, `"signature-agent";key="L"`},
	signature.FormCloudflare: {`"https://agent.example"`, `"signature-agent"`},
}

// signedBy lists the labels of m's signatures that name key's thumbprint and verify with it.
func signedBy(m rfc9421.Message, key *jwk.PrivateKey) string {
	var labels []string
	for _, s := range Must(rfc9421.Parse(m.Header, rfc9421.Limits{})) {
		if s.Input.Params().KeyID == key.Public().Thumbprint() && key.Public().Verify(Must(m.Base(s.Input)), s.Value) == nil {
			labels = append(labels, s.Label)
		}
	}
	return strings.Join(labels, " ")
}

func TestOneSignatureInEachForm(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	rekey(agent, Must(jwk.Generate(jwk.Ed25519)))
	for form, want := range agentHeaders {
		agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, WebBotAuthForm: form}))
		r := agent.NewRequest("POST", shop+"/a", "{}")
		NoError(t, agent.Signer.SignRequest(r))
		ErrorContains(t, agent.Signer.SetWebBotAuthKey(agent.Key), "without a WebBotAuthKey")
		Equal(t, "Signature-Agent", r.Header.Get("Signature-Agent"), strings.ReplaceAll(want[0], "L", "sig1"))
		Contains(t, r.Header.Get("Signature-Input"), strings.ReplaceAll(want[1], "L", "sig1")+` "ucp-agent"`)
		Equal(t, "answer", answer(agent.Verifier(shop), r), accepted)
	}
}

func TestTwoSignaturesInEachForm(t *testing.T) {
	agent, cdn := signaturetest.NewParty(t, agentURL), Must(jwk.Generate(jwk.Ed25519))
	for form, want := range agentHeaders {
		agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, WebBotAuthKey: cdn, WebBotAuthForm: form}))
		r := agent.NewRequest("POST", shop+"/a?b", "{}")
		for range 2 { // the second time as a retry
			Equal(t, "Signature-Agent", r.Header.Get("Signature-Agent"), strings.ReplaceAll(want[0], "L", "sig1-bot"))
			matches(t, r.Header.Get("Signature-Input"), `sig1=\([^)]* "signature-agent" "ucp-agent"[^)]*\);created=\d+;keyid="[\w-]+", `+
				`sig1-bot=\("@method" "@authority" "@path" `+strings.ReplaceAll(want[1], "L", "sig1-bot")+`\);created=.*;expires=.*;nonce=.*;tag="web-bot-auth"`)
			Equal(t, "the CDN's", signedBy(rfc9421.FromRequest(r), cdn), "sig1-bot")
			Equal(t, "UCP's", Must(agent.Verifier(shop).VerifyRequest(r)).KeyID, agent.Key.ID())
			NoError(t, agent.Signer.SignRequest(r))
		}
	}
}

func TestSigningAgainKeepsAnotherSignersCoverOfSignatureAgent(t *testing.T) {
	cdn := Must(jwk.Generate(jwk.Ed25519))
	bot := func(form signature.WebBotAuthForm) *signature.Signer {
		return Must(signature.NewSigner(signature.SignerConfig{Key: cdn, Profile: agentURL, WebBotAuthForm: form}))
	}
	a, bare := bot(signature.FormIETF), bot(signature.FormCloudflare)
	r := Must(http.NewRequest("GET", shop, nil))
	const agents = `sig1="https://agent.example", b="https://other.example"`
	r.Header.Set("Signature-Agent", agents)
	NoError(t, a.SignRequest(r))
	Equal(t, "Signature-Agent", r.Header.Get("Signature-Agent"), agents)
	ErrorContains(t, bare.SignRequest(r), "another Signature-Agent")

	r = Must(http.NewRequest("GET", shop, nil))
	NoError(t, bare.SignRequest(r))
	ErrorContains(t, a.SignRequest(r), "not a dictionary")
}

func TestIdentityComesFromACoveredUCPAgentAlone(t *testing.T) {
	const otherURL = "https://other.example/.well-known/ucp"
	agent, other := signaturetest.NewParty(t, agentURL), signaturetest.NewParty(t, otherURL)
	rekey(agent, Must(jwk.Generate(jwk.Ed25519)))
	v := verifierFor(nil, signature.VerifierConfig{Profiles: signaturetest.Profiles(agent, other)})
	for form := range agentHeaders {
		// The CDN's signature is by a key of the profile, but does not cover UCP-Agent.
		cfg := signature.SignerConfig{Key: other.Key, Profile: agentURL, WebBotAuthKey: agent.Key, WebBotAuthForm: form}
		agent.Signer = Must(signature.NewSigner(cfg))
		r := agent.NewRequest("GET", shop, "")
		_, r.Header["Signature-Input"][0], _ = strings.Cut(r.Header.Get("Signature-Input"), ", ")
		Equal(t, "the CDN's", signedBy(rfc9421.FromRequest(r), agent.Key), "sig1-bot")
		_, err := v.VerifyRequest(r)
		ErrorContains(t, err, "must also cover ucp-agent")
		r.Header.Del("UCP-Agent")
		_, err = v.VerifyRequest(r)
		ErrorContains(t, err, "skipped as made for a CDN")
	}
	agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL}))
	r := agent.NewRequest("GET", shop, "", "Signature-Agent", `sig1="https://other.example"`)
	Equal(t, "identity", Must(v.VerifyRequest(r)).Profile, agentURL)
}

func TestWebBotAuthKeyDefaultsAndRotation(t *testing.T) {
	agent, old, next := signaturetest.NewParty(t, agentURL), Must(jwk.Generate(jwk.Ed25519)), Must(jwk.Generate(jwk.Ed25519))
	ErrorContains(t, agent.Signer.SetWebBotAuthKey(next), "without a WebBotAuthKey")
	agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, WebBotAuthKey: old}))
	NoError(t, agent.Signer.SetWebBotAuthKey(Must(next.WithID("named"))))
	ErrorContains(t, agent.Signer.SetWebBotAuthKey(nil), "needs a Key")
	nonces := map[string]bool{}
	for range 20 {
		r := agent.NewRequest("GET", shop, "")
		Equal(t, "Signature-Agent", r.Header.Get("Signature-Agent"), `"https://agent.example"`)
		Equal(t, "the new key's", signedBy(rfc9421.FromRequest(r), next), "sig1-bot")
		p := Must(rfc9421.Parse(r.Header, rfc9421.Limits{}))[1].Input.Params()
		Equal(t, "lifetime", p.Expires.Sub(p.Created), time.Minute)
		Equal(t, "bytes as base64url", len(Must(base64.RawURLEncoding.Strict().DecodeString(p.Nonce))), 64)
		Equal(t, "bytes as base64", len(Must(base64.RawStdEncoding.Strict().DecodeString(p.Nonce))), 64)
		nonces[p.Nonce] = true
	}
	Equal(t, "distinct nonces", len(nonces), 20)
}

func TestWebBotAuthConfigErrors(t *testing.T) {
	ed, ec := Must(jwk.Generate(jwk.Ed25519)), Must(jwk.Generate(jwk.ES256))
	for want, cfg := range map[string]signature.SignerConfig{
		"must be FormUCP":  {WebBotAuthForm: "akamai"},
		"needs an Ed25519": {WebBotAuthForm: signature.FormCloudflare},
		"as WebBotAuthKey": {WebBotAuthKey: ec},
		"thumbprint":       {WebBotAuthKey: Must(ed.WithID("named")), WebBotAuthForm: signature.FormUCP},
	} {
		cfg.Key, cfg.Profile = ec, agentURL
		_, err := signature.NewSigner(cfg)
		ErrorContains(t, err, want)
	}
}

func fetchDirectory(ctx context.Context, d *signature.Directory, method, host string) *http.Response {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, "https://"+host+signature.DirectoryPath, nil)
	d.ServeHTTP(w, r)
	resp := w.Result()
	resp.Request = r
	return resp
}

func TestDirectory(t *testing.T) { synctest.Test(t, testDirectory) }

func testDirectory(t *testing.T) {
	a, b := Must(Must(jwk.Generate(jwk.Ed25519)).WithID("named")), Must(jwk.Generate(jwk.ES256))
	d := Must(signature.NewDirectory(signature.DirectoryConfig{
		Origin: "https://Agent.example:443/.well-known/ucp", Keys: []*jwk.PrivateKey{a},
	}))
	resp := fetchDirectory(t.Context(), d, "GET", "agent.example")
	Equal(t, "type", resp.Header.Get("Content-Type"), "application/http-message-signatures-directory+json")
	Equal(t, "input", resp.Header.Get("Signature-Input"), `key1=("@authority";req "content-digest");created=946684740;keyid="`+
		a.Public().Thumbprint()+`";expires=946771140;tag="http-message-signatures-directory"`)
	Equal(t, "on a mirror", signedBy(rfc9421.FromResponse(fetchDirectory(t.Context(), d, "GET", "mirror.example")), a), "")
	Equal(t, "POST", fetchDirectory(t.Context(), d, "POST", "agent.example").StatusCode, 405)

	NoError(t, d.SetKeys(b, a))
	ErrorContains(t, d.SetKeys(), "at least one")
	ErrorContains(t, d.SetKeys(a, Must(a.WithID("again"))), "twice")
	ErrorContains(t, d.SetKeys(nil), "empty")
	resp = fetchDirectory(t.Context(), d, "GET", "agent.example")
	m, body := rfc9421.FromResponse(resp), []byte(Text(resp.Body))
	Equal(t, "signatures", signedBy(m, b)+" "+signedBy(m, a), "key1 key2")
	NoError(t, digest.Check(resp.Header.Get("Content-Digest"), body))
	var listed struct {
		Keys []struct{ Kid, Alg, D, Crv string }
	}
	NoError(t, json.Unmarshal(body, &listed))
	Equal(t, "keys", fmt.Sprint(listed.Keys), fmt.Sprintf("[{%s   P-256} {%s   Ed25519}]", b.ID(), a.Public().Thumbprint()))

	for want, cfg := range map[string]signature.DirectoryConfig{"https://": {Origin: "agent.example"}, "at least one": {Origin: agentURL}} {
		_, err := signature.NewDirectory(cfg)
		ErrorContains(t, err, want)
	}
}

func TestDirectoryRenewsHourlyAndOutlastsAKMSOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := signaturetest.NewParty(t, agentURL)
		remote, log := moveToKMS(agent), new(bytes.Buffer)
		d := Must(signature.NewDirectory(signature.DirectoryConfig{
			Origin: agentURL, Keys: []*jwk.PrivateKey{agent.Key}, Logger: slog.New(slog.NewTextHandler(log, nil)),
		}))
		gone, leave := context.WithCancel(t.Context())
		leave()
		after := func(wait time.Duration) string {
			time.Sleep(wait)
			resp := fetchDirectory(gone, d, "GET", "agent.example")
			return fmt.Sprint(resp.StatusCode, resp.Header["Signature"])
		}
		first := after(0)
		Contains(t, first, "200 [key1=")
		Equal(t, "within the hour", after(59*time.Minute), first)
		remote.down = true
		Equal(t, "in the outage", after(22*time.Hour), first)
		Equal(t, "at once again", after(time.Second), first)
		Equal(t, "attempts", strings.Count(log.String(), "kms unavailable"), 1)
		Equal(t, "too near expiry to be cached", after(56*time.Minute), "503 []")
		remote.down = false
		Contains(t, after(10*time.Second), "200 [key1=")
	})
}
