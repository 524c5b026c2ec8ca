package signature_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const (
	agentURL = "https://agent.example/.well-known/ucp"
	shop     = "https://shop.example"
	shopURL  = shop + "/.well-known/ucp"
)

type sourceFunc func(ctx context.Context, url, keyID string) (*profile.Document, error)

func (f sourceFunc) Profile(ctx context.Context, url, keyID string) (*profile.Document, error) {
	return f(ctx, url, keyID)
}

func verifierFor(agent *signaturetest.Party, cfg signature.VerifierConfig) *signature.Verifier {
	if cfg.Origins == nil && cfg.OriginFor == nil {
		cfg.Origins = []string{shop}
	}
	if cfg.Profiles == nil {
		cfg.Profiles = signaturetest.Profiles(agent)
	}
	return Must(signature.NewVerifier(cfg))
}

// answer returns the status and code of a refusal, or what the handler was told.
func answer(v *signature.Verifier, r *http.Request) string {
	w := httptest.NewRecorder()
	v.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, ok := signature.IdentityFrom(r.Context())
		body, _ := io.ReadAll(r.Body)
		if ok {
			_, _ = fmt.Fprintf(w, "%s at %s: %s", id.Profile, id.Origin, body)
		} else {
			_, _ = fmt.Fprintf(w, "nobody: %s", body)
		}
	})).ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		return fmt.Sprint(w.Code, " ", Code(w.Body.String()))
	}
	return w.Body.String()
}

const accepted = agentURL + " at " + shop + ": {}"

func TestVerifierConfigErrors(t *testing.T) {
	one := []string{shop}
	for want, cfg := range map[string]signature.VerifierConfig{
		"set either":           {},
		"or OriginFor":         {Origins: one, OriginFor: func(*http.Request) (string, error) { return "", nil }},
		"set StrippedPrefix":   {Origins: []string{shop + "/ucp"}},
		"must start with http": {Origins: []string{"shop.example"}},
		"https://":             {Origins: []string{"http://shop.example"}},
		"one host":             {Origins: []string{"https://*.shop.example"}},
		"must be a path":       {Origins: one, StrippedPrefix: "ucp"},
		"only a scheme":        {Origins: []string{shop + "?a=b"}},
		"as it is on the wire": {Origins: one, StrippedPrefix: "/a b"},
		"two schemes":          {Origins: []string{"http://localhost:1", "https://localhost:1"}},
		"MaxBodyBytes is neg":  {Origins: one, Limits: signature.Limits{MaxBodyBytes: -1}},
	} {
		_, err := signature.NewVerifier(cfg)
		ErrorContains(t, err, want)
	}
}

func TestHostOnlySelectsAmongOurOrigins(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	origins := []string{shop, "https://b.example:8443"}
	several, forwarding := signature.VerifierConfig{Origins: origins}, signature.VerifierConfig{Origins: origins, AllowForwardedHost: true}
	tenants := signature.VerifierConfig{OriginFor: func(r *http.Request) (string, error) {
		if r.Host == "down.example" {
			return "", errors.New("database down")
		}
		return map[string]string{"shop.example": shop, "b.example": "https://b.example"}[r.Host], nil
	}}
	for i, test := range []struct {
		cfg                              signature.VerifierConfig
		signedFor, host, forwarded, want string
	}{
		{several, shop, "SHOP.example:443", "", accepted},
		{several, origins[1], "b.example:8443", "", agentURL + " at https://b.example:8443: {}"},
		{several, shop, "b.example:8443", "", "401 signature_invalid"},
		{several, "https://c.example", "c.example", "", "401 signature_invalid"},
		{several, shop, "internal", "shop.example", "401 signature_invalid"},
		{forwarding, shop, "internal", "shop.example, edge", accepted},
		{forwarding, "https://c.example", "shop.example", "c.example", "401 signature_invalid"},
		{tenants, shop, "shop.example", "", accepted},
		{tenants, shop, "b.example", "", "401 signature_invalid"},
		{tenants, "https://c.example", "c.example", "", "401 signature_invalid"},
		{tenants, shop, "down.example", "", "503 unavailable"},
	} {
		r := agent.NewRequest("POST", test.signedFor+"/", "{}", "X-Forwarded-Host", test.forwarded)
		r.Host = test.host
		Equal(t, fmt.Sprint("case ", i), answer(verifierFor(agent, test.cfg), r), test.want)
	}
}

func TestOtherAuthenticationAndModes(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	oauth := func(r *http.Request) (signature.Credentials, error) {
		switch r.Header.Get("Authorization") {
		case "":
			return signature.Credentials{}, nil
		case "agent":
			return signature.Credentials{Profile: "https://AGENT.example:443/.well-known/ucp"}, nil
		case "other":
			return signature.Credentials{Profile: "https://other.example/ucp"}, nil
		case "outage":
			return signature.Credentials{}, signature.NewError(signature.CodeUnavailable, "try later", nil)
		}
		return signature.Credentials{Profile: agentURL}, errors.New("expired token")
	}
	request := func(shape, token string) *http.Request {
		r := agent.NewRequest("POST", shop+"/", "{}", "Authorization", token)
		switch shape {
		case "unsigned":
			r.Header.Del("Signature-Input")
			fallthrough
		case "half":
			r.Header.Del("Signature")
		case "forged":
			r.Body = io.NopCloser(strings.NewReader("[]"))
		case "foreign":
			r.Header.Set("Signature-Input", `sig1=(bad);tag="cdn"`)
		}
		return r
	}
	hook := signature.VerifierConfig{Credentials: oauth}
	anonymous := signature.VerifierConfig{Credentials: oauth, AllowAnonymous: true}
	report := signature.VerifierConfig{InsecureReportOnly: true}
	for i, test := range []struct {
		cfg                signature.VerifierConfig
		shape, token, want string
	}{
		{hook, "signed", "agent", accepted},
		{hook, "signed", "expired", "401 unauthorized"},
		{hook, "unsigned", "agent", accepted},
		{hook, "foreign", "agent", accepted},
		{hook, "unsigned", "", "401 signature_missing"},
		{hook, "unsigned", "other", "403 profile_not_trusted"},
		{hook, "unsigned", "outage", "503 unavailable"},
		{hook, "forged", "agent", "400 digest_mismatch"},
		{hook, "half", "agent", "401 signature_missing"},
		{anonymous, "unsigned", "", "nobody: {}"},
		{anonymous, "unsigned", "expired", "401 unauthorized"},
		{anonymous, "forged", "", "400 digest_mismatch"},
		{report, "signed", "", accepted},
		{report, "unsigned", "", "nobody: {}"},
		{report, "forged", "", "nobody: []"},
		{signature.VerifierConfig{InsecureReportOnly: true, Limits: signature.Limits{MaxBodyBytes: 1}}, "signed", "", "nobody: {}"},
		{signature.VerifierConfig{AllowAnonymous: true, Limits: signature.Limits{MaxBodyBytes: 1}}, "unsigned", "", "413 body_too_large"},
	} {
		var outcomes []signature.Outcome
		test.cfg.Observe = func(_ *http.Request, o signature.Outcome) { outcomes = append(outcomes, o) }
		v := verifierFor(agent, test.cfg)
		Equal(t, fmt.Sprint("case ", i), answer(v, request(test.shape, test.token)), test.want)
		Equal(t, "outcomes", len(outcomes), 1)
		Equal(t, "allowed", outcomes[0].Allowed, strings.Contains(test.want, ": "))
		Equal(t, "has the profile", outcomes[0].Identity.Document != nil, test.want == accepted)
		Equal(t, "has an error", outcomes[0].Err != nil, test.want != accepted)

		r := request(test.shape, test.token)
		checked := v.Check(r)
		Equal(t, "Check allows", checked.Allowed, outcomes[0].Allowed)
		Equal(t, "Check's sender", checked.Identity.Profile, outcomes[0].Identity.Profile)
		Equal(t, "Check's error", fmt.Sprint(checked.Err), fmt.Sprint(outcomes[0].Err))
		Equal(t, "the body after Check", Text(r.Body), Text(request(test.shape, test.token).Body))
		Equal(t, "outcomes after Check", len(outcomes), 2)

		if _, err := v.VerifyRequest(request(test.shape, test.token)); err == nil && test.shape != "signed" {
			t.Errorf("case %d: VerifyRequest was not strict", i)
		}
	}
}

func TestHopelessRequestsCauseNoFetchAndNoRead(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	lookups := 0
	v := verifierFor(agent, signature.VerifierConfig{Profiles: sourceFunc(func(ctx context.Context, url, kid string) (*profile.Document, error) {
		lookups++
		return signaturetest.Profiles(agent).Profile(ctx, url, kid)
	})})
	var nine, many string
	for i := range 65 {
		many += fmt.Sprintf(` "x%d"`, i)
	}
	for i := range 8 {
		nine += fmt.Sprintf(", s%d=()", i)
	}
	good := agent.NewRequest("POST", shop+"/", "{}").Header
	input, long := good.Get("Signature-Input"), strings.Repeat(", a", 3000)
	for _, test := range [][3]string{
		{"Signature-Input", input + long, "Signature-Input is longer than 8192"},
		{"Signature", good.Get("Signature") + long, "Signature is longer than 8192"},
		{"Content-Digest", good.Get("Content-Digest") + long, "Content-Digest is longer than 8192"},
		{"UCP-Agent", good.Get("UCP-Agent") + long, "UCP-Agent is longer than 8192"},
		{"Signature-Input", input + nine, "more than 8 signatures"},
		{"Signature-Input", strings.Replace(input, ")", many+")", 1), "more than 64 components"},
		{"Signature-Input", `sig1=("@method" "@path";req "content-type";tr);keyid="k"`, "cover @authority, @path, ucp-agent, idempotency-key"},
		{"Signature-Input", input + `;tag=""`, "another application's tag"},
		{"Signature-Input", input + ";expires=1", "expired"},
		{"Signature-Input", "", "header is empty"},
		{"Signature-Input", input + `;keyid=""`, "no keyid"},
		{"Signature", "sig1=:MAYCAQECAQE=:", "DER"},
		{"Signature", "sig1=:a-b_:", "base64url"},
		{"Signature", "sig1=:" + strings.Repeat("A", 86) + ":", "does not match"}, // the only one that needs the key
	} {
		r, body := agent.NewRequest("POST", shop+"/", "{}"), &Endless{}
		r.Header.Set(test[0], test[1])
		r.Body, r.ContentLength = io.NopCloser(body), -1
		Equal(t, "lookups", lookups, 0)
		_, err := v.VerifyRequest(r)
		ErrorContains(t, err, test[2])
		Equal(t, "bytes read", body.N, 0)
	}
	Equal(t, "lookups", lookups, 1)
}

func TestBodyLimit(t *testing.T) {
	const limit = 4 << 20
	agent := signaturetest.NewParty(t, agentURL)
	v := agent.Verifier(shop)
	Must(v.VerifyRequest(agent.NewRequest("POST", shop+"/", strings.Repeat("x", limit))))
	for declared, read := range map[int64]int64{-1: limit + 1, limit + 1: 0, 1 << 60: 0} {
		r, body := agent.NewRequest("POST", shop+"/", "{}"), &Endless{}
		r.Body, r.ContentLength = io.NopCloser(body), declared
		Equal(t, "answer", answer(v, r), "413 body_too_large")
		Equal(t, "bytes read", body.N, read)
	}

	r := agent.NewRequest("POST", shop+"/", "{}")
	r.ContentLength = limit
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _ = v.VerifyRequest(r)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > limit/4 {
		t.Error("a declared length was allocated before the bytes came")
	}

	r = agent.NewRequest("POST", shop+"/", "")
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader("smuggled")), -1
	_, err := v.VerifyRequest(r)
	ErrorContains(t, err, "cover content-digest, content-type")
}

func TestTimes(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	now := time.Unix(1798200000, 0)
	for _, test := range []struct {
		age, maxAge time.Duration
		form        signature.WebBotAuthForm // FormUCP expires after 5 minutes
		want        string
	}{
		{6 * time.Minute, 0, signature.FormUCP, ""},
		{6*time.Minute + time.Second, 0, signature.FormUCP, "expired"},
		{-time.Hour, 0, "", ""},
		{time.Hour, time.Hour, "", ""},
		{time.Hour + time.Second, time.Hour, "", "more than 1h"},
		{-time.Minute, time.Hour, "", ""},
		{-time.Minute - time.Second, time.Hour, "", "the time is only"},
		{-1, time.Hour, "", "no created"},
	} {
		agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, WebBotAuthForm: test.form, Now: func() time.Time {
			if test.age == -1 {
				return time.Time{}
			}
			return now.Add(-test.age)
		}}))
		v := verifierFor(agent, signature.VerifierConfig{MaxAge: test.maxAge, Now: func() time.Time { return now }})
		if id, err := v.VerifyRequest(agent.NewRequest("GET", shop+"/", "")); test.want != "" {
			ErrorContains(t, err, test.want)
		} else {
			Equal(t, "age", id.Verified.Sub(id.Created), test.age)
		}
	}
}

func TestDiscoveryFailuresTellStrangersLittle(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	detail := errors.New("dial tcp 10.0.0.7")
	for failure, want := range map[error]string{
		detail: "424 profile_unreachable continue",
		fmt.Errorf("%w: %w", profile.ErrMalformed, detail):                                      "422 profile_malformed continue",
		&profile.Error{Kind: profile.ErrInvalidURL, Message: "no", Err: detail}:                 "400 invalid_profile_url continue",
		&profile.Error{Kind: profile.ErrNotTrusted, Message: "no", Err: detail}:                 "403 profile_not_trusted ",
		&profile.Error{Kind: profile.ErrBusy, RetryAfter: 2500 * time.Millisecond, Err: detail}: "503 unavailable 3",
	} {
		var logged bytes.Buffer
		v := verifierFor(agent, signature.VerifierConfig{
			ContinueURL: "continue", Logger: slog.New(slog.NewTextHandler(&logged, nil)),
			Profiles: sourceFunc(func(context.Context, string, string) (*profile.Document, error) { return nil, failure }),
		})
		w := agent.Do(v.Middleware(nil), "POST", shop+"/?token=secret", `"secret"`)
		got := fmt.Sprint(w.Code, " ", Code(w.Body.String()), " ", w.Header().Get("Retry-After"))
		if strings.Contains(w.Body.String(), `"continue_url":"continue"`) {
			got += "continue"
		}
		Equal(t, "answer", got, want)
		Equal(t, "the answer has the address", strings.Contains(w.Body.String(), "10.0.0.7"), false)
		Contains(t, logged.String(), "10.0.0.7")
		Equal(t, "the log has the query or body", strings.Contains(logged.String(), "secret"), false)
	}
}

func TestRejectAndCovers(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	teapot := func(w http.ResponseWriter, _ *http.Request, _ *signature.Error) { w.WriteHeader(http.StatusTeapot) }
	v := verifierFor(agent, signature.VerifierConfig{Reject: teapot})
	Equal(t, "unsigned", answer(v, unsign(agent.NewRequest("GET", shop+"/", ""))), "418 ")
	agent.Signer = Must(signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, Headers: []string{"request-id", "UCP-Agent"}}))
	id := Must(v.VerifyRequest(agent.NewRequest("GET", shop+"/", "", "Request-Id", "1", "Other", "2")))
	Equal(t, "covers", fmt.Sprint(id.Covers("Request-ID"), id.Covers("@path"), id.Covers("Other")), "true true false")
	for _, name := range []string{"a;bs", "@path", ""} {
		_, err := signature.NewSigner(signature.SignerConfig{Key: agent.Key, Profile: agentURL, Headers: []string{name}})
		ErrorContains(t, err, "not a header name")
	}
}

// signCovering replaces r's signature with one over other components, which a Signer would not choose.
func signCovering(p *signaturetest.Party, r *http.Request, identifiers string) *http.Request {
	var covered []rfc9421.Component
	for identifier := range strings.FieldsSeq(identifiers) {
		covered = append(covered, Must(rfc9421.ParseComponent(identifier)))
	}
	input, message := Must(rfc9421.NewInput(covered, rfc9421.Params{KeyID: p.Key.ID()})), rfc9421.FromRequest(r)
	Must(0, rfc9421.Attach(r.Header, "sig1", input, Must(p.Key.Sign(r.Context(), Must(message.Base(input))))))
	return r
}

func TestTheAlgParameterNeverChoosesTheAlgorithm(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for alg, want := range map[string]string{
		"hmac-sha256": "400 algorithm_unsupported", "ES256": "400 algorithm_unsupported", "": "400 algorithm_unsupported",
		"ed25519": "401 signature_invalid", "ecdsa-p384-sha384": "401 signature_invalid",
	} {
		r := agent.NewRequest("GET", shop+"/", "")
		r.Header["Signature-Input"][0] += `;alg="` + alg + `"`
		Equal(t, alg, answer(agent.Verifier(shop), r), want)
	}
}

func TestHalfASignatureIsNotAnonymous(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	v := verifierFor(agent, signature.VerifierConfig{AllowAnonymous: true})
	for name, want := range map[string]string{"Signature": "but no Signature", "Signature-Input": "but no Signature-Input"} {
		r := without(agent.NewRequest("GET", shop+"/", ""), name)
		Equal(t, "without "+name, answer(v, r), "401 signature_missing")
		ErrorContains(t, v.Trace(r).Err, want)
	}
}

func TestTheSignatureThatGotFurthestIsReported(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	r := agent.NewRequest("POST", shop+"/", "{}")
	r.Header.Set("Signature-Input", "a=(), "+r.Header.Get("Signature-Input")+", z=()")
	r.Body = io.NopCloser(strings.NewReader("[]"))
	Equal(t, "answer", answer(agent.Verifier(shop), r), "400 digest_mismatch")
}

func TestARawSignatureMayLookLikeDER(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for _, size := range []byte{64, 96} {
		integer := append([]byte{2, size/2 - 3}, bytes.Repeat([]byte{1}, int(size/2-3))...)
		r := agent.NewRequest("GET", shop+"/", "")
		input := Must(rfc9421.Parse(r.Header, rfc9421.Limits{}))[0].Input
		NoError(t, rfc9421.Attach(r.Header, "sig1", input, append(append([]byte{0x30, size - 2}, integer...), integer...)))
		Equal(t, "step", agent.Verifier(shop).Trace(r).Step, signature.StepSignature)
	}
}

func TestACoveredTrailerIsReadAfterTheBody(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	signed := agent.NewRequest("POST", shop+"/", "{}")
	signed.Trailer = http.Header{"Total": {"5"}}
	signCovering(agent, signed, "@method @authority @path ucp-agent idempotency-key content-digest content-type total;tr")
	var head strings.Builder
	NoError(t, signed.Header.Write(&head))
	for end, want := range map[string]string{"0\r\nTotal: 5\r\n\r\n": accepted, "0\r\nTotal: 6\r\n\r\n": "401 signature_invalid", "": "400 invalid_request"} {
		r := Request("POST / HTTP/1.1\r\nHost: shop.example\r\nTransfer-Encoding: chunked\r\nTrailer: Total\r\n" + head.String() + "\r\n2\r\n{}\r\n" + end)
		Equal(t, "answer", answer(agent.Verifier(shop), r), want)
	}
}

func TestABodyThatCannotBeRead(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for want, body := range map[string]io.ReadCloser{
		"400 invalid_request": io.NopCloser(io.MultiReader(strings.NewReader("{}"), iotest.ErrReader(io.ErrUnexpectedEOF))),
		"413 body_too_large":  http.MaxBytesReader(nil, io.NopCloser(strings.NewReader("{}")), 1),
	} {
		r := agent.NewRequest("POST", shop+"/", "{}")
		r.Body = body
		Equal(t, "answer", answer(agent.Verifier(shop), r), want)
	}
	r := agent.NewRequest("POST", shop+"/", "{}")
	r.ContentLength = 1 << 30
	Equal(t, "before any fetch", answer(verifierFor(agent, signature.VerifierConfig{Profiles: signaturetest.Profiles()}), r), "413 body_too_large")
}

func TestTheDefaultSourceFetchesNothingFromLoopback(t *testing.T) {
	host := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the profile was fetched") }))
	defer host.Close()
	v := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{shop}}))
	Equal(t, "answer", answer(v, signaturetest.NewParty(t, host.URL+"/ucp").NewRequest("GET", shop+"/", "")), "400 invalid_profile_url")
}

func TestTheErrorOnALaptopNamesTheSettingThatMendsIt(t *testing.T) {
	host := httptest.NewUnstartedServer(nil)
	agent := signaturetest.NewParty(t, "http://"+host.Listener.Addr().String()+"/ucp")
	host.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(agent.Document) })
	host.Start()
	defer host.Close()
	cfg := signature.VerifierConfig{Origins: []string{shop}}
	_, err := Must(signature.NewVerifier(cfg)).VerifyRequest(agent.NewRequest("GET", shop+"/", ""))
	ErrorContains(t, err, "Network.AllowLoopback")
	cfg.Network.AllowLoopback = true
	_, err = Must(signature.NewVerifier(cfg)).VerifyRequest(agent.NewRequest("GET", shop+"/", ""))
	NoError(t, err)

	call := func(network profile.Network) error {
		cfg := signature.ResponseVerifierConfig{Business: agent.Profile, Network: network, AllowUnsigned: true}
		_, err := (&http.Client{Transport: Must(signature.NewResponseVerifier(cfg)).Transport(nil)}).Get(host.URL)
		return err
	}
	ErrorContains(t, call(profile.Network{}), "Network.AllowLoopback")
	NoError(t, call(cfg.Network))
}
