package signature_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func without(r *http.Request, names ...string) *http.Request {
	for _, name := range names {
		r.Header.Del(name)
	}
	return r
}

func unsign(r *http.Request) *http.Request { return without(r, "Signature", "Signature-Input") }

// tokenIsProfile takes a request's token for the URL of the platform that it was issued to.
func tokenIsProfile(r *http.Request) (signature.Credentials, error) {
	return signature.Credentials{Profile: r.Header.Get("Authorization")}, nil
}

func TestCredentials(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	var outcome signature.Outcome
	v := verifierFor(agent, signature.VerifierConfig{
		Observe: func(_ *http.Request, o signature.Outcome) { outcome = o },
		Credentials: func(r *http.Request) (signature.Credentials, error) {
			subject, platform, _ := strings.Cut(r.Header.Get("Authorization"), " ")
			return signature.Credentials{Profile: platform, Subject: subject}, map[string]error{
				"expired": errors.New("expired"), "outage": signature.NewError(signature.CodeUnavailable, "later", nil),
			}[subject]
		},
	})
	for _, test := range [][3]string{ // the token, and the answers with and without a signature
		{"", accepted, "401 signature_missing"},
		{"ann", accepted, "401 signature_missing"},
		{"ann " + agentURL, accepted, accepted},
		{"ann " + shopURL, "403 profile_not_trusted", "403 profile_not_trusted"},
		{"ann no-url", "403 profile_not_trusted", "403 profile_not_trusted"},
		{"expired " + agentURL, "401 unauthorized", "401 unauthorized"},
		{"outage", "503 unavailable", "503 unavailable"},
	} {
		for i, keyID := range []string{agent.Key.ID(), ""} {
			r := agent.NewRequest("POST", shop+"/", "{}", "Authorization", test[0])
			if keyID == "" {
				unsign(r)
			}
			Equal(t, test[0], answer(v, r), test[1+i])
			Equal(t, "claimed", outcome.ClaimedProfile+" "+outcome.ClaimedKeyID, agentURL+" "+keyID)
			if subject, _, _ := strings.Cut(test[0], " "); outcome.Allowed {
				Equal(t, "identity", outcome.Identity.Subject+" "+outcome.Identity.KeyID, subject+" "+keyID)
			}
		}
	}
	Equal(t, "no UCP-Agent", answer(v, without(unsign(agent.NewRequest("POST", shop+"/", "{}", "Authorization", "ann "+agentURL)), "UCP-Agent")), "400 invalid_profile_url")
}

func TestARefusedBearerTokenGetsAChallenge(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	v := verifierFor(agent, signature.VerifierConfig{Credentials: func(*http.Request) (signature.Credentials, error) {
		return signature.Credentials{}, errors.New("row 7 has expired")
	}})
	const invalid = `Bearer error="invalid_token"`
	for token, want := range map[string]string{"Bearer t": invalid, "bearer t": invalid, "Basic dDp0": "", "": ""} {
		post := func() *http.Request { return agent.NewRequest("POST", shop+"/", "{}", "Authorization", token) }
		for _, r := range []*http.Request{post(), unsign(post())} {
			w := httptest.NewRecorder()
			v.Middleware(nil).ServeHTTP(w, r)
			Equal(t, token, Answer(w.Code, w.Body.String()), "401 unauthorized")
			Equal(t, token+": challenge", w.Header().Get("WWW-Authenticate"), want)
			Equal(t, "the answer has the hook's detail", strings.Contains(w.Body.String(), "row 7"), false)
		}
	}
}

func TestCheckGivesItsBudgetBack(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	v := verifierFor(agent, signature.VerifierConfig{Budget: signature.NewBudget(4000)})
	for range 10 {
		Equal(t, "allowed", v.Check(agent.NewRequest("POST", shop+"/", strings.Repeat(" ", 500))).Allowed, true)
	}
}

func TestALoggedRefusalNamesTheCaller(t *testing.T) {
	const claimed = agentURL + "?secret"
	agent, forger := signaturetest.NewParty(t, claimed), signaturetest.NewParty(t, claimed)
	for want, r := range map[string]*http.Request{
		"WARN .* profile=" + agentURL + " verified=false error.code=key_not_found":     forger.NewRequest("GET", shop+"/?secret", ""),
		"WARN .* profile=" + agentURL + " verified=false error.code=signature_missing": unsign(agent.NewRequest("GET", shop+"/", "")),
		`WARN .* profile="" verified=false error.code=invalid_profile_url`:             without(agent.NewRequest("GET", shop+"/", ""), "UCP-Agent"),
	} {
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		answer(verifierFor(agent, signature.VerifierConfig{Logger: logger}), r)
		matches(t, log.String(), ".* level="+want+".*\n")
		Equal(t, "the log has a query", strings.Contains(log.String(), "secret"), false)
	}
}

func TestHooksLeaveTheBodyWhole(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for _, n := range []int64{1, 100} {
		var read string
		peek := func(r *http.Request) {
			read += string(Must(io.ReadAll(io.LimitReader(r.Body, n))))
			NoError(t, r.Body.Close())
			r.Body = io.NopCloser(strings.NewReader("replaced"))
		}
		v := verifierFor(agent, signature.VerifierConfig{
			Credentials: func(r *http.Request) (signature.Credentials, error) {
				peek(r)
				return signature.Credentials{Profile: agentURL}, nil
			},
			Observe: func(r *http.Request, _ signature.Outcome) { peek(r) },
		})
		once := Must(idempotency.New(idempotency.Config{
			Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Exempt: func(r *http.Request) bool { peek(r); return false },
		}))
		echo := v.Middleware(once.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { Must(io.Copy(w, r.Body)) })))
		for _, r := range []*http.Request{agent.NewRequest("POST", shop+"/", "{}"), unsign(agent.NewRequest("POST", shop+"/", "{}"))} {
			w := httptest.NewRecorder()
			echo.ServeHTTP(w, r)
			Equal(t, "the handler read", w.Body.String(), "{}")
		}
		Equal(t, "the hooks read", read, strings.Repeat("{}"[:min(n, 2)], 6))
	}
}

func TestABodyWithoutADigestIsLimitedToo(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	v := verifierFor(agent, signature.VerifierConfig{
		AllowAnonymous: true, Limits: signature.Limits{MaxBodyBytes: 4},
		Credentials: tokenIsProfile,
	})
	for token, caller := range map[string]string{"": "nobody", agentURL: agentURL + " at " + shop} {
		for declared, want := range map[int64]string{-1: caller + ": 1234", 5: "413 body_too_large"} {
			r := unsign(agent.NewRequest("POST", shop+"/", "12345", "Authorization", token))
			r.ContentLength = declared
			Equal(t, "answer", answer(v, r), want)
		}
	}
	r := agent.NewRequest("POST", shop+"/", "")
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader("12345")), -1
	Equal(t, "signed as if it had no body", answer(v, r), "413 body_too_large")
}

func TestAPolicyKeepsItsParents(t *testing.T) {
	agent, elsewhere := signaturetest.NewParty(t, agentURL), signaturetest.NewParty(t, "https://agent.example/profile.json")
	root := verifierFor(agent, signature.VerifierConfig{
		Profiles:    signaturetest.Profiles(agent, elsewhere),
		Credentials: tokenIsProfile,
	})
	post := func() *http.Request { return agent.NewRequest("POST", shop+"/", "{}") }
	for i, test := range []struct {
		policy        signature.Policy
		request       func() *http.Request
		before, after string
	}{
		{signature.Policy{Profiles: signaturetest.Profiles()}, post, accepted, "403 profile_not_trusted"},
		{
			signature.Policy{RequireBusiness: true}, func() *http.Request { return elsewhere.NewRequest("POST", shop+"/", "{}") },
			elsewhere.Profile + " at " + shop + ": {}", "400 invalid_profile_url",
		},
		{signature.Policy{AllowUncoveredAgent: true}, func() *http.Request {
			return signCovering(agent, post(), "@method @authority @path idempotency-key content-digest content-type")
		}, "401 signature_invalid", accepted},
		{signature.Policy{AllowAbsentAgent: true}, func() *http.Request {
			return without(unsign(agent.NewRequest("POST", shop+"/", "{}", "Authorization", agentURL)), "UCP-Agent")
		}, "400 invalid_profile_url", accepted},
	} {
		child := root.WithPolicy(test.policy)
		grandchild := child.WithPolicy(signature.Policy{})
		Equal(t, fmt.Sprint("policy ", i), answer(child, test.request()), test.after)
		Equal(t, fmt.Sprint("policy ", i, " under another"), answer(grandchild, test.request()), test.after)
		Equal(t, fmt.Sprint("without policy ", i), answer(root, test.request()), test.before)
	}
}

func TestASourceThatReturnsNothingAuthenticatesNobody(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	v := verifierFor(agent, signature.VerifierConfig{
		Profiles: sourceFunc(func(context.Context, string, string) (*profile.Document, error) { return nil, nil }),
		Credentials: func(*http.Request) (signature.Credentials, error) {
			return signature.Credentials{Profile: agentURL}, nil
		},
	})
	Equal(t, "signed", answer(v, agent.NewRequest("GET", shop+"/", "")), "424 profile_unreachable")
	Equal(t, "unsigned", answer(v, unsign(agent.NewRequest("GET", shop+"/", ""))), "424 profile_unreachable")
}
