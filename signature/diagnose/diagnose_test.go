package diagnose_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const agentURL, shop = "https://agent.example/.well-known/ucp", "https://shop.example"

func TestConformanceCauses(t *testing.T) {
	for _, c := range Cases(t, "request") {
		v := Must(signature.NewVerifier(signature.VerifierConfig{
			Origins: []string{c.Origin}, StrippedPrefix: c.StrippedPrefix, Profiles: profile.Static(c.Documents()), Now: c.Clock,
		}))
		report := diagnose.Request(v, Request(c.Message))
		Equal(t, c.Name+": verified", report.Verified, c.Want.Verified)
		if c.Want.Cause != "" {
			Equal(t, c.Name, string(report.Cause), c.Want.Cause)
		}
	}
}

type failingSource struct{}

func (failingSource) Profile(context.Context, string, string) (*profile.Document, error) {
	return nil, &profile.Error{Kind: profile.ErrUnreachable, Message: "it is down", Err: errors.New("connection refused")}
}

func TestFailuresThatAreNoKnownMistake(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	explain := func(profiles profile.Source) diagnose.Report {
		v := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{shop}, Profiles: profiles}))
		return diagnose.Request(v, agent.NewRequest("GET", shop, ""))
	}
	report := explain(failingSource{})
	Equal(t, "report", fmt.Sprint(report.Cause, report.Message, ": ", report.Detail), "it is down: connection refused")
	forEncryption := bytes.ReplaceAll(agent.Document, []byte(`"sig"`), []byte(`"enc"`))
	Equal(t, "a skipped key", explain(profile.Static(map[string][]byte{agentURL: forEncryption})).Cause, "")

	r := agent.NewRequest("GET", shop, "")
	r.Header.Set("Signature-Input", r.Header.Get("Signature-Input")+`;alg="ed25519"`)
	resign(t, agent, r, shop, "", "")
	Equal(t, "a wrong alg", diagnose.Request(agent.Verifier(shop), r).Cause, "")
}

// resign signs r over a base in which from is replaced by to.
func resign(t *testing.T, agent *signaturetest.Party, r *http.Request, origin, from, to string) {
	base := diagnose.Request(agent.Verifier(origin), r).SignatureBase
	mistaken := Must(agent.Key.Sign(t.Context(), []byte(strings.ReplaceAll(base, from, to))))
	NoError(t, rfc9421.Attach(r.Header, "sig1", Must(rfc9421.Parse(r.Header, rfc9421.Limits{}))[0].Input, mistaken))
}

func TestDefaultPortOfPlainHTTP(t *testing.T) {
	const origin = "http://localhost"
	agent := signaturetest.NewParty(t, agentURL)
	r := agent.NewRequest("GET", origin, "")
	resign(t, agent, r, origin, ": localhost", ": localhost:80")
	Equal(t, "cause", diagnose.Request(agent.Verifier(origin), r).Cause, diagnose.AuthorityDefaultPort)
}

// These are the mistakes that the conformance cases lack.
func TestSigningMistakes(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for _, test := range []struct {
		cause    diagnose.Cause
		old, new string
	}{
		{diagnose.BaseCRLF, "\n", "\r\n"},
		{diagnose.PathDecoded, "/a%2Fb%20%C3%A9", "/a/b é"},
		{diagnose.QueryWithoutMark, ": ?q", ": q"},
		{"", "POST", "PUT"},
	} {
		r := agent.NewRequest("POST", shop+"/a%2Fb%20%C3%A9?q", "{}")
		resign(t, agent, r, shop, test.old, test.new)
		report := diagnose.Request(agent.Verifier(shop), r)
		Equal(t, "report", fmt.Sprint(report.Verified, report.Code, report.Cause), fmt.Sprint(false, signature.CodeSignatureInvalid, test.cause))
		Equal(t, "last step", report.Steps[len(report.Steps)-1], diagnose.Step{Name: "the signature matches the base"})
	}
}

func TestBodyMistakesFromARejectHook(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for _, test := range []struct {
		cause        diagnose.Cause
		signed, sent string
	}{
		{diagnose.BodyTrailingNewline, "{}", "{}\n"},
		{diagnose.BodyTrailingNewline, "{}", "{}\r\n"},
		{diagnose.BodyTrailingNewline, "{}\n", "{}"},
		{diagnose.BodyLineEnds, "{\n}", "{\r\n}"},
		{diagnose.BodyReserialized, `{"a": "x,\":", "b": 1}`, `{"a":"x,\":","b":1}`},
		{"", "{}", "[]"},
	} {
		var (
			v        *signature.Verifier
			observed int
		)
		v = Must(signature.NewVerifier(signature.VerifierConfig{
			Origins: []string{shop}, Profiles: signaturetest.Profiles(agent),
			Observe: func(*http.Request, signature.Outcome) { observed++ },
			Reject: func(_ http.ResponseWriter, r *http.Request, _ *signature.Error) {
				Equal(t, "cause", diagnose.Request(v, r).Cause, test.cause)
				Equal(t, "body afterwards", Text(r.Body), test.sent)
			},
		}))
		r := agent.NewRequest("POST", shop, test.signed)
		r.Body = io.NopCloser(strings.NewReader(test.sent))
		v.Middleware(nil).ServeHTTP(httptest.NewRecorder(), r)
		Equal(t, "outcomes observed", observed, 1)
	}
}
