package signature_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func matches(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
		t.Errorf("%s\ndoes not match\n%s", got, pattern)
	}
}

func TestSignedShape(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	params := `\);created=\d+;keyid="` + agent.Key.ID() + `"`
	post := agent.NewRequest("POST", shop+"/a?b", "{}", "Signature-Agent", `"x"`).Header
	matches(t, post.Get("Signature-Input"), `sig1=\("@method" "@authority" "@path" "@query" "signature-agent" "ucp-agent" "idempotency-key" "content-digest" "content-type"`+params)
	matches(t, post.Get("Idempotency-Key"), `[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`)
	Equal(t, "Content-Type", post.Get("Content-Type"), "application/json")
	Equal(t, "UCP-Agent", post.Get("UCP-Agent"), `profile="`+agentURL+`"`)
	matches(t, agent.NewRequest("GET", shop+"/a?", "").Header.Get("Signature-Input"), `sig1=\("@method" "@authority" "@path" "ucp-agent"`+params)
}

func TestWebBotAuthShape(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	cfg := signature.SignerConfig{Key: agent.Key, Profile: agentURL, WebBotAuthForm: signature.FormUCP, Now: func() time.Time { return time.Unix(4e9, 0) }}
	agent.Signer = Must(signature.NewSigner(cfg))
	r := agent.NewRequest("GET", shop+"/", "")
	Equal(t, "Signature-Agent", r.Header.Get("Signature-Agent"), `sig1="`+agentURL+`";type=jwks_uri`)
	matches(t, r.Header.Get("Signature-Input"), `sig1=\("@method" "@authority" "@path" "signature-agent";key="sig1" "ucp-agent"\)`+
		`;created=4000000000;keyid="`+agent.Key.Public().Thumbprint()+`";expires=4000000300;nonce="[A-Za-z0-9]{86}";tag="web-bot-auth"`)
	Must(agent.Verifier(shop).VerifyRequest(r))
	ErrorContains(t, agent.Signer.SetKey(Must(agent.Key.WithID("named"))), "thumbprint")
}

func TestSignerConfigErrors(t *testing.T) {
	key := Must(jwk.Generate(jwk.Ed25519))
	for want, cfg := range map[string]signature.SignerConfig{
		"needs a Key": {Profile: agentURL},
		"https://":    {Key: key, Profile: "agent.example"},
		"header name": {Key: key, Profile: agentURL, Headers: []string{""}},
		"own headers": {Key: key, Profile: agentURL, Headers: []string{"signature"}},
	} {
		_, err := signature.NewSigner(cfg)
		ErrorContains(t, err, want)
	}
}

func TestSigningAgainKeepsTheKeyAndOtherSignatures(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	r := Must(http.NewRequest("POST", shop+"/", strings.NewReader("{}")))
	r.Header = http.Header{
		"idempotency-key": {"mine"}, "UCP-Agent": {`profile="` + agentURL + `", v=1`}, "Content-Digest": {"sha-256=:c3RhbGU=:"},
		"Signature-Input": {`cdn=();tag="cdn"`}, "Signature": {"cdn=:YQ==:"},
	}
	NoError(t, errors.Join(agent.Signer.SignRequest(r), agent.Signer.SignRequest(r)))
	Equal(t, "key", fmt.Sprint(r.Header.Values("Idempotency-Key"), len(r.Header)), "[mine] 6")
	Contains(t, r.Header.Get("UCP-Agent"), "v=1")
	matches(t, r.Header.Get("Signature"), `cdn=:YQ==:, sig1=:[^:]+:`)
	Equal(t, "GetBody", Text(Must(r.GetBody())), "{}")
	Equal(t, "answer", answer(agent.Verifier(shop), r), accepted)
	ErrorContains(t, agent.Signer.SignRequest(r), "read already")
}

func TestSigningMendsAHandBuiltRequest(t *testing.T) {
	signer := signaturetest.NewParty(t, agentURL).Signer
	ErrorContains(t, signer.SignRequest(&http.Request{}), "no URL")
	r := &http.Request{URL: Must(url.Parse(shop + "/sent")), Body: io.NopCloser(strings.NewReader(""))}
	NoError(t, signer.SignRequest(r))
	Equal(t, "an empty body", r.Body == http.NoBody && r.GetBody == nil, true)

	r.Header.Set("Content-Digest", "sha-256=:c3RhbGU=:")
	r.Header.Set("UCP-Agent", `profile="https://other.example/"`)
	NoError(t, signer.SignRequest(r))
	Equal(t, "stale headers", r.Header.Get("Content-Digest")+r.Header.Get("UCP-Agent"), `profile="`+agentURL+`"`)
}

func TestSignsTheOutgoingPathOfAForwardedRequest(t *testing.T) {
	agent, r := signaturetest.NewParty(t, agentURL), httptest.NewRequest("POST", shop+"/incoming", strings.NewReader("{}"))
	r.URL.Path = "/outgoing"
	NoError(t, agent.Signer.SignRequest(r))
	r.RequestURI = "/outgoing"
	Equal(t, "answer", answer(agent.Verifier(shop), r), accepted)
}

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error {
	c.closed++
	return nil
}

func noContent(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		_ = r.Body.Close()
	}
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
}

func TestTransportLeavesTheRequestAloneAndClosesItsBody(t *testing.T) {
	transport := signaturetest.NewParty(t, agentURL).Signer.Transport(RoundTripFunc(noContent))
	for source, fails := range map[io.Reader]bool{strings.NewReader("{}"): false, iotest.ErrReader(io.ErrClosedPipe): true} {
		body := &closeCounter{Reader: source}
		r := Must(http.NewRequest("POST", shop+"/?q=é", body))
		_, err := transport.RoundTrip(r)
		Equal(t, "failed", err != nil, fails)
		Equal(t, "closes", body.closed, 1)
		Equal(t, "the caller's request", fmt.Sprint(len(r.Header), r.Body == io.ReadCloser(body), r.ContentLength, " ", r.URL.RawQuery), "0 true 0 q=é")
	}
}

func TestRedirectsOffTheOriginAreNotSigned(t *testing.T) {
	var seen []string
	hop := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ours := 0
		for _, name := range []string{"Signature", "Signature-Input", "UCP-Agent", "Idempotency-Key", "Content-Digest"} {
			ours += len(r.Header.Values(name))
		}
		seen = append(seen, fmt.Sprint(ours, Text(r.Body)))
		if r.URL.RawQuery != "" {
			http.Redirect(w, r, r.URL.RawQuery, http.StatusTemporaryRedirect)
		}
	})
	home, away := httptest.NewServer(hop), httptest.NewServer(hop)
	defer home.Close()
	defer away.Close()
	r := Must(http.NewRequest("POST", home.URL+"/?"+home.URL+"/?"+away.URL+"/?"+home.URL+"/?"+home.URL, strings.NewReader("{}")))
	r.Header.Set("Idempotency-Key", "mine")
	Text(Must((&http.Client{Transport: signaturetest.NewParty(t, agentURL).Signer.Transport(nil)}).Do(r)).Body)
	Equal(t, "our headers at each hop", fmt.Sprint(seen), "[5{} 5{} 0{} 0{} 0{}]")
}

func TestKeyCanBeFixedAboveARetryLoop(t *testing.T) {
	keys := map[string]int{}
	signing := signaturetest.NewParty(t, agentURL).Signer.Transport(RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		keys[r.Header.Get("Idempotency-Key")]++
		return noContent(r)
	}))
	retrying := RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		Must(signing.RoundTrip(r))
		return signing.RoundTrip(r)
	})
	distinct := func(ctx context.Context, transport http.RoundTripper) int {
		clear(keys)
		Must(transport.RoundTrip(Must(http.NewRequestWithContext(ctx, "DELETE", shop, nil))))
		return len(keys)
	}
	Equal(t, "keys when not fixed", distinct(t.Context(), retrying), 2)
	distinct(signature.WithIdempotencyKey(t.Context(), "order-7"), retrying)
	Equal(t, "keys by context", fmt.Sprint(keys), "map[order-7:2]")
}

// A kms signs unless its context has ended or it is down.
type kms struct {
	*ecdsa.PrivateKey
	down bool
}

func (k *kms) SignContext(ctx context.Context, random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if k.down || ctx.Err() != nil {
		return nil, errors.Join(errors.New("kms unavailable"), ctx.Err())
	}
	return k.Sign(random, digest, opts)
}

// rekey makes key the one that p signs with and publishes.
func rekey(p *signaturetest.Party, key *jwk.PrivateKey) {
	p.Key, p.Signer = key, Must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: p.Profile}))
	p.SetDocument(string(p.Document))
}

func moveToKMS(p *signaturetest.Party) *kms {
	remote := &kms{PrivateKey: Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	rekey(p, Must(Must(jwk.FromSigner(remote)).WithID("published-long-ago")))
	return remote
}

func TestKMSKeyGetsTheRequestContextAndKeepsItsKid(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	moveToKMS(agent)
	id := Must(agent.Verifier(shop).VerifyRequest(agent.NewRequest("GET", shop, "")))
	Equal(t, "kid", id.KeyID, "published-long-ago")
	Equal(t, "document", string(id.Document.Raw()), string(agent.Document))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	ErrorContains(t, agent.Signer.SignRequest(Must(http.NewRequestWithContext(ctx, "GET", shop, nil))), "context canceled")
}

func TestKeySwapUnderLoad(t *testing.T) {
	keys := []*jwk.PrivateKey{Must(jwk.Generate(jwk.ES256)), Must(jwk.Generate(jwk.Ed25519))}
	published := Must(profile.NewHandler(profile.HandlerConfig{Document: []byte(`{"ucp":{"version":"1"}}`), Keys: []jwk.PublicKey{keys[0].Public(), keys[1].Public()}}))
	v := verifierFor(nil, signature.VerifierConfig{Profiles: profile.Static(map[string][]byte{agentURL: published.Document().Raw()})})
	signer := Must(signature.NewSigner(signature.SignerConfig{Key: keys[0], Profile: agentURL}))
	var all sync.WaitGroup
	for worker := range 4 {
		all.Go(func() {
			for i := range 100 {
				r := Must(http.NewRequest("POST", shop, strings.NewReader("{}")))
				Equal(t, "error", errors.Join(signer.SetKey(keys[(worker+i)%2]), signer.SignRequest(r)), nil)
				Equal(t, "answer", answer(v, r), accepted)
			}
		})
	}
	all.Wait()
}

func TestSignsWhatIsSentThroughAReverseProxyToAnIDNHost(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	backend := httptest.NewServer(agent.Verifier("https://Bücher.example").Middleware(http.NotFoundHandler()))
	defer backend.Close()
	w := httptest.NewRecorder()
	(&httputil.ReverseProxy{Transport: agent.Signer.Transport(nil), Rewrite: func(p *httputil.ProxyRequest) {
		p.SetURL(Must(url.Parse(backend.URL + "/added")))
		p.Out.Host = "bücher.example"
	}}).ServeHTTP(w, httptest.NewRequest("GET", "/path", nil))
	Equal(t, "status", w.Code, http.StatusNotFound)
}

func TestEachSignatureDescribesItsOwnRequest(t *testing.T) {
	now, key := time.Unix(1000, 0), Must(jwk.Generate(jwk.ES256))
	signer := Must(signature.NewSigner(signature.SignerConfig{Key: Must(key.WithID("a")), Profile: agentURL, Now: func() time.Time { return now }}))
	ends := func(target, want string, webhookID ...string) {
		t.Helper()
		r := Must(http.NewRequest("GET", "https://shop.example"+target, nil))
		r.Header["Webhook-Id"] = webhookID
		NoError(t, signer.SignRequest(r))
		Equal(t, "input", r.Header.Get("Signature-Input"), `sig1=("@method" "@authority" "@path" `+want)
	}
	ends("/", `"ucp-agent");created=1000;keyid="a"`)
	now = now.Add(999 * time.Millisecond)
	ends("/", `"ucp-agent");created=1000;keyid="a"`)
	ends("/?q", `"@query" "ucp-agent");created=1000;keyid="a"`)
	now = now.Add(time.Millisecond)
	ends("/?q", `"@query" "ucp-agent");created=1001;keyid="a"`)
	NoError(t, signer.SetKey(Must(key.WithID("b"))))
	ends("/?q", `"@query" "ucp-agent");created=1001;keyid="b"`)
	ends("/?q", `"@query" "ucp-agent" "webhook-id");created=1001;keyid="b"`, "e1")
	ends("/?q", `"@query" "ucp-agent");created=1001;keyid="b"`)
}
