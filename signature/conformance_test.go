package signature_test

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/digest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

var statuses = map[string]int{
	"signature_missing": 401, "signature_invalid": 401, "key_not_found": 401, "digest_mismatch": 400, "algorithm_unsupported": 400,
	"invalid_profile_url": 400, "profile_unreachable": 424, "profile_malformed": 422, "profile_not_trusted": 403,
	"invalid_request": 400, "body_too_large": 413, "unavailable": 503,
}

func caseVerifier(c Case) *signature.Verifier {
	return Must(signature.NewVerifier(signature.VerifierConfig{
		Origins: []string{c.Origin}, StrippedPrefix: c.StrippedPrefix, Profiles: profile.Static(c.Documents()), Now: c.Clock,
	}))
}

func checkCase(t *testing.T, c Case, id signature.Identity, err error) {
	t.Helper()
	Equal(t, "key", id.KeyID, c.Want.KeyID)
	if c.Want.Verified {
		NoError(t, err)
		return
	}
	failure, ok := errors.AsType[*signature.Error](err)
	if !ok || !slices.Contains(c.Want.Codes, string(failure.Code)) || failure.Status != statuses[string(failure.Code)] {
		t.Errorf("error = %v; want one of %v", err, c.Want.Codes)
	}
}

func TestRequestConformance(t *testing.T) {
	for _, c := range Cases(t, "request") {
		t.Run(c.Name, func(t *testing.T) {
			v, r := caseVerifier(c), Request(c.Message)
			id, err := v.VerifyRequest(r)
			checkCase(t, c, id, err)
			Equal(t, "body afterwards", Text(r.Body), Text(Request(c.Message).Body))

			ran, w := false, httptest.NewRecorder()
			v.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { ran = true })).ServeHTTP(w, Request(c.Message))
			if Equal(t, "the handler ran", ran, c.Want.Verified); !ran {
				Equal(t, "status", w.Code, statuses[Code(w.Body.String())])
			}
		})
	}
}

func TestResponseConformance(t *testing.T) {
	for _, c := range Cases(t, "response") {
		t.Run(c.Name, func(t *testing.T) {
			v := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: c.ProfileURL, Profiles: profile.Static(c.Documents()), Now: c.Clock}))
			if trace := v.Trace(t.Context(), Response(c.Message)); trace.Err != nil {
				checkCase(t, c, trace.Identity, trace.Err)
			} else {
				checkCase(t, c, trace.Identity, nil)
			}
		})
	}
}

// Whatever is accepted was signed for this shop, with this method and body.
func FuzzVerify(f *testing.F) {
	cases := Cases(f, "request")
	reference, v := cases[0], caseVerifier(cases[0])
	for _, c := range cases {
		f.Add(c.Message)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(raw)))
		if err != nil {
			return
		}
		report := diagnose.Request(v, r)
		if !report.Verified {
			if statuses[string(report.Code)] == 0 || report.Message == "" || report.Remedy == "" {
				t.Fatalf("refused with %+v", report)
			}
			return
		}
		Equal(t, "profile", report.Profile, reference.ProfileURL)
		Contains(t, report.SignatureBase, `"@method": `+r.Method+"\n")
		Contains(t, report.SignatureBase, `"@authority": shop.example`+"\n")
		if body := Must(io.ReadAll(r.Body)); len(body) > 0 {
			Contains(t, report.SignatureBase, digest.Make(body)[:50])
		}
	})
}
