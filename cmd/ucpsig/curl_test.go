package main

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// signingShop answers with a signed response, in the manner that the path names.
func signingShop(t *testing.T) (*httptest.Server, party) {
	shop := signaturetest.NewParty(t, "https://shop.example/.well-known/ucp")
	signer := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: shop.Signer}))
	zip := func(data []byte) []byte {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		Must(w.Write(data))
		NoError(t, w.Close())
		return out.Bytes()
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Must(io.Copy(io.Discard, r.Body))
		body, path := []byte("{\"note\":\"2 * 3 < 7\",\n\"to\":\"Zoé\"}\n"), r.URL.Path
		switch path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
			return
		case "/unsigned":
			Must(w.Write(body))
			return
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
		case "/long":
			body = fmt.Appendf(nil, `{"a":"%s"}`, strings.Repeat("0123 56789", 5000))
		case "/zipped-first":
			body = zip(body)
		}
		w.Header().Set("Content-Type", "application/json")
		NoError(t, signer.SignResponse(r, http.StatusOK, w.Header(), body))
		if strings.HasPrefix(path, "/zipped") {
			w.Header().Set("Content-Encoding", "gzip")
		}
		switch path {
		case "/zipped-later":
			body = zip(body)
		case "/changed":
			body[9] = '3'
		case "/chunked", "/long":
			w.Header().Del("Content-Length")
			NoError(t, http.NewResponseController(w).Flush())
		}
		Must(w.Write(body))
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, party{profile: file(t, string(shop.Document))}
}

// tunnel is a proxy that connects every CONNECT to one server.
func tunnel(t *testing.T, to string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		client, _, err := http.NewResponseController(w).Hijack()
		NoError(t, err)
		server := Must(net.Dial("tcp", to))
		Must(io.WriteString(client, "HTTP/1.1 200 Connection established\r\nProxy-Agent: test\r\n\r\n"))
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestOutputOfRealCurl(t *testing.T) {
	need(t, "curl")
	server, shop := signingShop(t)
	proxy, body := tunnel(t, server.Listener.Addr().String()), file(t, "")
	curl := func(flags string, args ...string) string {
		return Run(t, Command("", []string{"no_proxy=", "NO_PROXY=", "https_proxy=", "HTTPS_PROXY=", "all_proxy=", "ALL_PROXY="},
			"curl", slices.Concat([]string{"-qk"}, strings.Fields(flags), args)...))
	}
	for _, form := range []string{"-v --http1.1", "-v --http2", "-si --http1.1", "-i --http2", "-iv --trace-time", "-vN -#", "-sD - --http1.1"} {
		for path, flags := range map[string]string{
			"/": "-x " + proxy + " -d {} -H Expect:100-continue", "/moved": "-L", "/hints": "", "/chunked": "", "/long": "", "/zipped-later": "--compressed",
		} {
			saved := curl(form+" "+flags, server.URL+path)
			if r := shop.verify(t, saved); r.exit != 0 {
				t.Errorf("curl %s %s %s:\n%.3000q\n%s%s", form, flags, path, saved, r.stdout, r.stderr)
			}
		}
		shop.verify(t, curl(form, server.URL+"/changed")).fails(t, 1, "digest_mismatch")
		shop.verify(t, curl(form, server.URL+"/unsigned")).fails(t, 1, "signature_missing")
		shop.verify(t, curl(form+" --compressed", server.URL+"/zipped-first")).fails(t, 2, "already decoded")
	}
	shop.verify(t, curl("-si", server.URL+"/zipped-first")).ok(t)
	shop.verify(t, curl("-si --raw --http1.1", server.URL+"/long")).ok(t)
	shop.verify(t, curl("-si", server.URL+"/unsigned", server.URL+"/long")).ok(t)
	shop.verify(t, curl("-s --trace-ascii -", server.URL)).fails(t, 2, "the first line must be")
	for _, form := range []string{"-v", "-sD -"} {
		saved := curl(form+" -o "+body, server.URL)
		shop.verify(t, saved).fails(t, 2, "only the headers")
		shop.verify(t, saved, "--body", body).ok(t)
	}

	agent := newParty(t)
	signed := Request(agent.sign(t, "POST /?a=b HTTP/1.1\nHost: shop.example\n\n{}"))
	args := []string{server.URL + "/?a=b", "-d", "{}", "-H", "Host: shop.example"}
	for name := range signed.Header {
		args = append(args, "-H", name+": "+signed.Header.Get(name))
	}
	saved := curl("-v", args...)
	agent.verify(t, saved).fails(t, 2, "  1  a signed request, POST /\nucpsig:   2  a signed response, 200 to POST /\n")
	agent.verify(t, saved, "--message", "1").fails(t, 2, "the signature matches the headers, but")
	agent.verify(t, strings.ReplaceAll(saved, "a=b", "a=c"), "--message", "1").fails(t, 1, "signature_invalid")
	agent.verify(t, saved, "--message", "1", "--body", file(t, "{}")).ok(t)
	agent.verify(t, "me@host:~$ curl -v -d '{}' https://shop.example\n"+saved, "--message", "1").ok(t)
	shop.verify(t, saved, "--message", "2").ok(t)
	shop.verify(t, saved, "--message", "3").fails(t, 2, "from 1 to 2")
}
