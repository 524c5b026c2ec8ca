package signature_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ucpsig/ucpsig/digest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// overRealConnections runs a property against a server that reports the digest
// of the body that its handler read.
func overRealConnections(t *testing.T, property func(t *rapid.T, server *httptest.Server, signer *signature.Signer)) {
	SeedProperties(t)
	for major, alg := range map[int]jwk.Algorithm{1: jwk.ES256, 2: jwk.Ed25519} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			agent := signaturetest.NewParty(t, agentURL)
			rekey(agent, Must(jwk.Generate(alg)))
			server := httptest.NewUnstartedServer(nil)
			server.EnableHTTP2 = major == 2
			server.Config.Handler = agent.Verifier("https://" + server.Listener.Addr().String()).Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				Equal(t, "protocol", r.ProtoMajor, major)
				var status int
				if _, err := fmt.Sscan(r.Header.Get("Redirect"), &status); err == nil && r.URL.Path != "/moved/é" {
					http.Redirect(w, r, "/moved/%C3%A9?to=a%20b", status)
					return
				}
				w.Header().Set("Got", digest.Make([]byte(Text(r.Body))))
			}))
			server.StartTLS()
			defer server.Close()
			rapid.Check(t, func(t *rapid.T) { property(t, server, agent.Signer) })
		})
	}
}

func drawRequest(t *rapid.T, origin string, streamed bool) (*http.Request, []byte) {
	join := func(label string, pieces ...string) (text string) {
		for _, piece := range rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6).Draw(t, label) {
			text += piece
		}
		return text
	}
	target := join("path", "/a", "/", "//", "/..", "/.", "/%2f", "/%2F", "/%41", "/c|d", "/é", "/a b", "/;x=1", "/[1]", "/%25", "/*", "/:@", `/"`, "/+")
	target += join("query", "?", "?a=1", "?&", "?q=é", "?a b", "?%zz", "?x=%2f+", "?;", `?"|{}`, "?/..")
	body := make([]byte, rapid.SampledFrom([]int{0, 0, 1, 100, 4096, 4097, 70_000, 1<<20 + 1}).Draw(t, "size"))
	_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "content")}).Read(body)
	var reader io.Reader = bytes.NewReader(body)
	if streamed {
		reader = io.MultiReader(reader) // hides the length
	}
	method := rapid.SampledFrom([]string{"", "GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "post"}).Draw(t, "method")
	r := Must(http.NewRequest(method, origin+target, reader))
	for _, name := range []string{"Content-Type", "Idempotency-Key", "idempotency-key", "Webhook-Id"} {
		if rapid.Bool().Draw(t, name) {
			r.Header[name] = rapid.SliceOfN(rapid.StringMatching(`[a-z"][ -~]{0,8}[a-z;]`), 0, 2).Draw(t, "lines")
		}
	}
	if rapid.Bool().Draw(t, "padded") {
		r.Header.Set("Webhook-Timestamp", " 1\t")
	}
	return r, body
}

func TestWhateverIsSignedIsAccepted(t *testing.T) {
	overRealConnections(t, func(t *rapid.T, server *httptest.Server, signer *signature.Signer) {
		streamed := rapid.Bool().Draw(t, "streamed")
		r, body := drawRequest(t, server.URL, streamed)
		if !streamed { // net/http cannot send a stream twice
			redirect := rapid.SampledFrom([]string{"", "", "303", "307", "308"}).Draw(t, "redirect")
			if r.Header.Set("Redirect", redirect); redirect == "303" {
				body = nil
			}
		}
		resp := Must((&http.Client{Transport: signer.Transport(server.Client().Transport)}).Do(r))
		if text := Text(resp.Body); resp.StatusCode != http.StatusOK || resp.Header.Get("Got") != digest.Make(body) {
			t.Fatalf("%d %s", resp.StatusCode, text)
		}
	})
}

func TestChangingAnyCoveredPartIsRefused(t *testing.T) {
	setBody := func(r *http.Request, body []byte) {
		r.Body, r.GetBody, r.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, -1
	}
	changes := []func(r *http.Request, body []byte){
		func(r *http.Request, _ []byte) { r.Method = "TRACE" },
		func(r *http.Request, _ []byte) {
			r.URL = &url.URL{Scheme: "https", Host: r.URL.Host, Path: r.URL.Path + "/x", RawQuery: r.URL.RawQuery}
		},
		func(r *http.Request, _ []byte) { r.URL.RawQuery += "x" },
		func(r *http.Request, _ []byte) { r.Header.Add("Idempotency-Key", "x") },
		func(r *http.Request, _ []byte) { r.Header.Add("UCP-Agent", "x") },
		func(r *http.Request, _ []byte) { r.Header.Add("Signature-Agent", "x") },
		func(r *http.Request, _ []byte) { r.Header["Signature-Input"][0] += ";x" },
		func(r *http.Request, body []byte) { setBody(r, append(body, 0)) },
		func(r *http.Request, body []byte) {
			setBody(r, append(body, 0))
			r.Header.Set("Content-Digest", digest.Make(append(body, 0)))
		},
	}
	withBody := []func(r *http.Request, body []byte){
		func(r *http.Request, _ []byte) { r.Header.Add("Content-Type", "x") },
		func(r *http.Request, _ []byte) { r.Header.Del("Content-Digest") },
		func(r *http.Request, _ []byte) { setBody(r, nil) },
		func(r *http.Request, body []byte) {
			body[len(body)/2]++
			setBody(r, body)
		},
	}
	overRealConnections(t, func(t *rapid.T, server *httptest.Server, signer *signature.Signer) {
		r, body := drawRequest(t, server.URL, false)
		body = body[:min(len(body), 70_000)] // an early refusal can cut a larger upload short
		setBody(r, body)
		if err := signer.SignRequest(r); err != nil {
			t.Fatal(err)
		}
		possible := changes
		if len(body) > 0 {
			possible = slices.Concat(changes, withBody)
		}
		possible[rapid.IntRange(0, len(possible)-1).Draw(t, "change")](r, body)
		resp := Must(server.Client().Do(r))
		if text := Text(resp.Body); resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusBadRequest || resp.Header.Get("Got") != "" {
			t.Fatalf("%d %s", resp.StatusCode, text)
		}
	})
}
