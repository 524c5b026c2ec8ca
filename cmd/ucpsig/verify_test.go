package main

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

type verdict struct {
	Verified                      bool
	Code, Cause, Message, Profile string
	Remedy                        string
	KeyID                         string `json:"key_id"`
	Base                          string `json:"signature_base"`
}

func (p party) verify(t testing.TB, message string, flags ...string) result {
	return tool(t, message, append([]string{"verify", "--json", "--profile", p.profile, "-"}, flags...)...)
}

func TestConformance(t *testing.T) {
	for _, c := range append(Cases(t, "request"), Cases(t, "response")...) {
		t.Run(c.Name, func(t *testing.T) {
			flags := []string{"--origin", c.Origin, "--stripped-prefix", c.StrippedPrefix, "--at", fmt.Sprint(c.Now)}
			if c.Kind == "response" {
				flags = append(flags, "--profile-url", c.ProfileURL)
			}
			p := party{profile: file(t, c.Profile)}
			r := p.verify(t, c.Message, flags...)
			got := decode[verdict](t, r)
			Equal(t, "verified", got.Verified, c.Want.Verified)
			Equal(t, "exit", r.exit, map[bool]int{true: 0, false: 1}[c.Want.Verified])
			if c.Want.Verified {
				Equal(t, "signer", got.Profile+" "+got.KeyID, c.ProfileURL+" "+c.Want.KeyID)
			} else if !slices.Contains(c.Want.Codes, got.Code) || got.Message == "" || got.Remedy == "" {
				t.Errorf("got %+v; want one of %s, with a message and a remedy", got, c.Want.Codes)
			}
			if c.Want.Cause != "" {
				Equal(t, "cause", got.Cause, c.Want.Cause)
			}
			if c.Want.Base != "" {
				Equal(t, "base", got.Base, c.Want.Base)
			}
			head, body, _ := strings.Cut(c.Message, "\r\n\r\n")
			resaved := bom + "\n\n" + strings.ReplaceAll(strings.Replace(head, "HTTP/1.1", "HTTP/2", 1), "\r\n", "\n") + "\n\n" + body
			Equal(t, "saved by an editor", p.verify(t, resaved, flags...), r)
		})
	}
}

var contentLength = regexp.MustCompile(`Content-Length: \d+\r\n`)

func TestSavedMessages(t *testing.T) {
	const body = "{\n  \"é\": 1\n}"
	p := newParty(t)
	for _, first := range []string{"POST /pay?a=b HTTP/1.1\nHost: shop.example", "HTTP/1.1 201 Created"} {
		clean := p.sign(t, first+"\n\n"+body)
		head, _, _ := strings.Cut(clean, "\r\n\r\n")
		uncounted := contentLength.ReplaceAllString(clean, "")
		chunkedHead := contentLength.ReplaceAllString(head, "Transfer-Encoding: chunked\r\n") + "\r\n\r\n"
		chunked := fmt.Sprintf("%s2;x=y\r\n%s\r\n%X\r\n%s\r\n0\r\n\r\n", chunkedHead, body[:2], len(body)-2, body[2:])
		want := p.verify(t, clean)
		want.ok(t)
		for name, message := range map[string]string{
			"LF":                   strings.ReplaceAll(clean, "\r\n", "\n"),
			"byte-order mark":      bom + clean,
			"blank lines above":    "\r\n \n" + clean,
			"HTTP/2":               strings.Replace(clean, "HTTP/1.1", "HTTP/2", 1),
			"lower-case names":     strings.Replace(clean, "Signature-Input:", "signature-input:", 1),
			"trailing spaces":      strings.ReplaceAll(clean, "\r\n", " \r\n"),
			"no Content-Length":    uncounted,
			"final newline":        clean + "\n",
			"final CRLFs":          clean + "\r\n\r\n",
			"chunked":              chunked,
			"chunked with LF":      strings.ReplaceAll(chunked, "\r\n", "\n"),
			"dechunked by curl":    chunkedHead + body,
			"after a 100 response": "HTTP/1.1 100 Continue\r\n\r\n" + clean,
		} {
			Equal(t, name, p.verify(t, message), want)
		}
		for name, message := range map[string]string{
			"newline and no length": uncounted + "\n",
			"body turned to CRLF":   head + "\r\n\r\n" + strings.ReplaceAll(body, "\n", "\r\n"),
			"CRLF and no length":    strings.Replace(uncounted, body, strings.ReplaceAll(body, "\n", "\r\n"), 1),
			"cut short":             clean[:len(clean)-1],
			"text after the body":   clean + "x",
			"last chunk missing":    strings.TrimSuffix(chunked, "0\r\n\r\n"),
		} {
			r := p.verify(t, message)
			Equal(t, name+" is accepted", r.exit == 0, false)
			Contains(t, r.stdout+r.stderr, "bytes are in doubt")
		}
	}
	p.verify(t, "HTTP/1.1 200 OK\rSignature: x\r\r").fails(t, 2, "CR alone")
	get := p.sign(t, "GET /orders/1 HTTP/1.1\nHost: shop.example")
	for _, message := range []string{strings.TrimSpace(get), get + "\n\n"} {
		Equal(t, "no body", p.verify(t, message).ok(t), p.verify(t, get).ok(t))
	}
}

func TestReportShowsStepsBaseCauseAndRemedy(t *testing.T) {
	p := newParty(t)
	signed := p.sign(t, "GET /a HTTP/1.1\nHost: other.example\n")
	r := tool(t, signed, "verify", "--profile", p.profile, "--origin", "https://shop.example", "-")
	for _, part := range []string{
		"ok    the profile has the key", "FAIL  the signature matches the base", `  "@authority": shop.example`,
		"Cause:   other_authority", "Remedy:  If that host is yours",
	} {
		r.fails(t, 1, part)
	}
	p.verify(t, signed, "--profile-url", "https://else.example/ucp").fails(t, 1, "profile_not_trusted")
	p.verify(t, signed, "--origin", "shop.example").fails(t, 2, "--origin must start with https://")
	tool(t, "HTTP/1.1 200 OK\n", "verify", "-").fails(t, 2, "--profile-url")
}

func TestSignOptions(t *testing.T) {
	p := newParty(t, "--alg", "ed25519")
	signed := p.sign(t, "GET /a%2fb|c HTTP/1.1\nHost: Shop.Example:443\n", "--web-bot-auth", "--at", "1000")
	Contains(t, p.verify(t, signed, "--at", "1000").ok(t), `\"@path\": /a%2fb|c\n`)
	Contains(t, p.sign(t, signed, "--at", "01000"), ";created=1000;")
	Equal(t, "cause today", decode[verdict](t, p.verify(t, signed)).Cause, "expired")
	tool(t, "GET / HTTP/1.1\n", "sign", "--key", p.key, "--profile-url", agentURL, "-").fails(t, 2, "no Host")
}

var zeroPaddedPort = regexp.MustCompile(`\nHost: \S*:0`)

// FuzzSavedMessage checks that whatever the tool can sign, it can then verify.
func FuzzSavedMessage(f *testing.F) {
	for _, seed := range []string{
		"POST /p?q HTTP/2\nHost: a.example\n\n{}", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}\n",
		"GET / HTTP/1.1\nHost: a#b\n", "PUT https://a.example/x HTTP/1.1\nTransfer-Encoding: chunked\n\n2\n{}\n0\n\n",
	} {
		f.Add(seed)
	}
	p := newParty(f)
	f.Fuzz(func(t *testing.T, message string) {
		Equal(t, "an unsigned message verifies", p.verify(t, message).exit == 0, false)
		signed := tool(t, message, "sign", "--key", p.key, "--profile-url", agentURL, "-")
		if signed.exit != 0 || len(message) > 2000 || strings.Contains(strings.ToLower(message), "event-stream") {
			return // past a verifier's limits, or a stream, which it never accepts
		}
		if zeroPaddedPort.MatchString(signed.stdout) {
			return // an origin drops the zeros, and "@authority" keeps them, so this is rightly another authority
		}
		if r := p.verify(t, signed.stdout); r.exit != 0 && !strings.Contains(r.stderr, "give --origin") {
			t.Errorf("%q\n%s%s", signed.stdout, r.stdout, r.stderr)
		}
	})
}

func TestErrorsNameFlagsAndLeaveTheUsersTextAlone(t *testing.T) {
	p := newParty(t, "--kid", "StrippedPrefix")
	signed := p.sign(t, "GET /a HTTP/1.1\nHost: shop.example\n")
	newParty(t).verify(t, signed).fails(t, 1, `none with kid \"StrippedPrefix\"`)
	p.verify(t, signed, "--stripped-prefix", "ucp").fails(t, 2, "--stripped-prefix must be a path")
	p.verify(t, signed, "--origin", "https://shop.example/ucp").fails(t, 2, "--origin must be only")
	tool(t, signed, "sign", "--key", p.key, "--profile-url", "agent.example", "-").fails(t, 2, "--profile-url: ")
	tool(t, signed, "sign", "--key", p.key, "--profile-url", agentURL, "--web-bot-auth", "-").fails(t, 2, "with --web-bot-auth")
	for _, url := range []string{"http://localhost:1/p", "https://localhost:1/p"} {
		tool(t, p.sign(t, signed, "--profile-url", url), "verify", "-").fails(t, 1, "pass --allow-loopback")
	}
}

func TestBoundResponseTakesItsRequestFromTheCapture(t *testing.T) {
	const request = "GET /orders/1 HTTP/1.1\nHost: shop.example\n\n"
	shop := signaturetest.NewParty(t, "https://shop.example/.well-known/ucp")
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{"https://shop.example"}}))
	response := &capture.Message{Status: 200, Header: http.Header{}, Body: []byte("{}")}
	signer := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: shop.Signer, BindRequest: true, Verifier: verifier}))
	NoError(t, signer.SignResponse(Request(request), response.Status, response.Header, response.Body))
	p := party{profile: file(t, string(shop.Document))}
	p.verify(t, request+string(formatMessage(response))).ok(t)
	p.verify(t, strings.Replace(request, "/1 ", "/2 ", 1)+string(formatMessage(response))).fails(t, 1, "signature_invalid")
}

func TestALostBodyIsNeverTakenForNone(t *testing.T) {
	p := newParty(t)
	bodiless := p.sign(t, "POST /a HTTP/1.1\nHost: shop.example\n")
	lost := strings.Replace(bodiless, "\r\n", "\r\nContent-Length: 2\r\n", 1)
	p.verify(t, lost).fails(t, 1, "must also cover content-digest")
	tool(t, lost, "sign", "--key", p.key, "--profile-url", agentURL, "-").fails(t, 2, "--body FILE")
	p.verify(t, p.sign(t, lost, "--body", file(t, "{}"))).ok(t)
}
