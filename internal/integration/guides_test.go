package integration

// These tests add the merchant guide's settings to the shop that "ucpsig init" writes, and run it.

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// startGuidesShop returns a function that calls the shop's checkouts, and gives the status and
// the body. The shop has the first snippet of one section of the guide, and the further code.
func startGuidesShop(t *testing.T, section, further string) func(via http.RoundTripper, method, path string, header http.Header) string {
	dir, address := t.TempDir(), FreeAddress()
	Run(t, Command(Root(), nil, "go", "run", "./cmd/ucpsig", "init", "merchant", "--program", "--dir", dir, address))
	settings := filepath.Join(dir, "main.go")
	const start = "shop := must(ucpsig.NewMerchant("
	snippet := Blocks(Section(t, "docs/merchant.md", section), "go")[0]
	source := strings.Replace(string(Must(os.ReadFile(settings))), start, further+snippet+start, 1)
	NoError(t, os.WriteFile(settings, []byte(source), 0o600))
	Run(t, Command(Root(), nil, "go", append([]string{"build", "-o", filepath.Join(dir, "shop")}, Must(filepath.Glob(dir+"/*.go"))...)...))
	Start(t, Command(dir, nil, "./shop"))
	Listening(t, address)
	return func(via http.RoundTripper, method, path string, header http.Header) string {
		r := Must(http.NewRequest(method, "http://"+address+"/ucp/checkout-sessions"+path, strings.NewReader("{}")))
		r.Header = header
		resp := Must(via.RoundTrip(r))
		return fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("WWW-Authenticate"), " ", Text(resp.Body))
	}
}

func TestTheMerchantGuideServesASignatureATokenOrBoth(t *testing.T) {
	newAgent := func() (*signaturetest.Party, string) {
		mux, origin := serveMux(t)
		agent := signaturetest.NewParty(t, origin+profile.WellKnownPath)
		agent.SetDocument(string(AgentProfile(thisRelease, origin, Checkout)))
		mux.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(agent.Document) })
		return agent, origin + profile.WellKnownPath
	}
	agent, agentURL := newAgent()
	rival, _ := newAgent()
	call := startGuidesShop(t, "Tokens", fmt.Sprintf(`lookUpToken := func(_ context.Context, token string) (string, string, error) {
		if token == "Bearer expired" {
			return "", "", errors.New("expired")
		}
		return %q, token[len("Bearer "):], nil
	}
	`, agentURL))
	signed, unsigned := agent.Signer.Transport(nil), http.DefaultTransport
	as := func(buyer string) http.Header { return http.Header{"Authorization": {"Bearer " + buyer}} }
	named := func(h http.Header) http.Header {
		h.Set("UCP-Agent", fmt.Sprintf("profile=%q", agentURL))
		return h
	}
	anns := "/" + regexp.MustCompile(`checkout_\w+`).FindString(call(signed, "POST", "", as("ann")))

	Contains(t, call(signed, "POST", "", http.Header{}), "201 ")
	Contains(t, call(signed, "GET", anns, as("ann")), `"status":"incomplete"`)
	Contains(t, call(unsigned, "GET", anns, named(as("ann"))), `"status":"incomplete"`)
	Contains(t, call(signed, "GET", anns, as("bob")), "not_found")
	Contains(t, call(signed, "GET", anns, http.Header{}), "not_found")
	Contains(t, call(rival.Signer.Transport(nil), "GET", anns, as("ann")), "403 ")
	Contains(t, call(unsigned, "GET", anns, named(as("expired"))), `401 Bearer error="invalid_token"`)
	Contains(t, call(unsigned, "GET", anns, named(http.Header{})), "signature_missing")
}

func TestTheMerchantGuideServesACallerWithTheSampleClientsHeaders(t *testing.T) {
	call := startGuidesShop(t, "Callers that do not sign", "")
	created := call(http.DefaultTransport, "POST", "", http.Header{
		"Ucp-Agent":         {`profile="https://agent.example/profile"`},
		"Request-Signature": {"test"},
		"Idempotency-Key":   {"5d0c3a1e-8a1b-4c55-9d52-0b6f2f6f7a10"},
	})
	Contains(t, created, `201  {"ucp":{"version":"2026-01-11"`)
}
