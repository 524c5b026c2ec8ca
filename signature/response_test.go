package signature_test

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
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

// An exchange is an agent and a business that sign in both directions.
type exchange struct {
	agent, business *signaturetest.Party
	server          *httptest.Server
}

func newExchange(t *testing.T, http2 bool, cfg signature.ResponseSignerConfig, handler http.Handler) *exchange {
	x := &exchange{signaturetest.NewParty(t, agentURL), signaturetest.NewParty(t, shopURL), httptest.NewUnstartedServer(nil)}
	cfg.Verifier = x.agent.Verifier("https://" + x.server.Listener.Addr().String())
	cfg.Signer = x.business.Signer
	x.server.Config.Handler = cfg.Verifier.Middleware(Must(signature.NewResponseSigner(cfg)).Middleware(handler))
	x.server.EnableHTTP2 = http2
	x.server.StartTLS()
	t.Cleanup(x.server.Close)
	return x
}

func (x *exchange) verifier(cfg signature.ResponseVerifierConfig) *signature.ResponseVerifier {
	cfg.Business, cfg.Profiles = cmp.Or(cfg.Business, shopURL), signaturetest.Profiles(x.agent, x.business)
	return Must(signature.NewResponseVerifier(cfg))
}

func (x *exchange) client(cfg signature.ResponseVerifierConfig) *http.Client {
	return &http.Client{Transport: x.verifier(cfg).Transport(x.agent.Signer.Transport(x.server.Client().Transport))}
}

func TestResponsesOfEveryShapeVerify(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body io.Writer = w
		switch r.URL.Path {
		case "/empty":
			return
		case "/204":
			w.WriteHeader(http.StatusNoContent)
		case "/304":
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusNotModified)
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
			w.Header().Set("Content-Type", "too/late")
		case "/flushed":
			w.Header().Set("Content-Type", "application/json")
			_ = http.NewResponseController(w).Flush()
		case "/trailer":
			w.Header().Set("Trailer", "After")
			defer w.Header().Set("After", "end")
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			defer func() { _ = packed.Close() }()
			body = packed
		}
		_, _ = io.WriteString(body, "<p>hi")
	})
	for _, http2 := range []bool{false, true} {
		x := newExchange(t, http2, signature.ResponseSignerConfig{BindRequest: true}, handler)
		strict := signature.ResponseVerifierConfig{}
		verifierBelow := &http.Client{Transport: x.agent.Signer.Transport(x.verifier(strict).Transport(x.server.Client().Transport))}
		for request, want := range map[string]string{
			"POST /?q=1": "200 text/html <p>hi", "HEAD /": "200 text/html ", "GET /empty": "200  ", "PUT /204": "204  ", "GET /304": "304 ",
			"GET /hints": "201 text/html <p>hi", "GET /flushed": "200 application/json <p>hi", "GET /trailer": "200 text/html <p>hiend",
			"GET /gzip": "200 application/octet-stream <p>hi",
		} {
			for _, client := range []*http.Client{x.client(strict), verifierBelow} {
				method, path, _ := strings.Cut(request, " ")
				resp := Must(client.Do(Must(http.NewRequest(method, x.server.URL+path, nil))))
				kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
				Contains(t, fmt.Sprint(resp.StatusCode, " ", kind, " ", Text(resp.Body), resp.Trailer.Get("After")), want)
				id, _ := signature.IdentityFrom(resp.Request.Context())
				Equal(t, request+" signer", id.Profile, shopURL)
			}
		}
		err := x.verifier(strict).Trace(t.Context(), Must((&http.Client{Transport: x.agent.Signer.Transport(x.server.Client().Transport)}).Get(x.server.URL+"/gzip"))).Err
		ErrorContains(t, err, "Accept-Encoding")
	}
}

func TestBindingStopsASwappedResponse(t *testing.T) {
	for _, bind := range []bool{false, true} {
		x := newExchange(t, false, signature.ResponseSignerConfig{BindRequest: bind}, http.NotFoundHandler())
		resp := Must(x.client(signature.ResponseVerifierConfig{}).Post(x.server.URL+"/a?q", "", nil))
		const binding = `"@method";req "@authority";req "@path";req "@query";req "idempotency-key";req`
		Equal(t, "is bound", strings.Contains(resp.Header.Get("Signature-Input"), binding), bind)
		resp.Request.Header.Set("Idempotency-Key", "another")
		err := x.verifier(signature.ResponseVerifierConfig{}).Trace(t.Context(), resp).Err
		Equal(t, "fits another request", err == nil, !bind)
	}
}

func TestTheCallerNamesTheBusiness(t *testing.T) {
	ran := 0
	x := newExchange(t, false, signature.ResponseSignerConfig{}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		ran++
		w.Header().Set("UCP-Agent", `profile="`+shopURL+`"`)
	}))
	expect := func(business string) error {
		_, err := x.client(signature.ResponseVerifierConfig{Business: business}).Post(x.server.URL, "", nil)
		return err
	}
	ErrorContains(t, expect("https://unknown.example/.well-known/ucp"), "not sent")
	Equal(t, "runs", ran, 0)
	err := expect(agentURL)
	ErrorContains(t, err, "may have run")
	late := ErrorAs[*signature.ResponseError](t, err)
	Equal(t, "error", fmt.Sprint(late.Status, " ", late.Err.Code, " ", ran), "200 key_not_found 1")
	_, err = signature.NewResponseVerifier(signature.ResponseVerifierConfig{})
	ErrorContains(t, err, "ResponseVerifierConfig.Business")
}

func TestNamedBusinessesAreOutsideTheStrangersBudget(t *testing.T) {
	business := signaturetest.NewParty(t, shopURL)
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(business.Document) }))
	defer host.Close()
	resolver := Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}, FetchBurst: 1, FetchesPerSecond: 0.001}))
	for i := range 20 {
		cfg := signature.ResponseVerifierConfig{Business: fmt.Sprint(host.URL, "/", i), Profiles: resolver, AllowUnsigned: true}
		transport := Must(signature.NewResponseVerifier(cfg)).Transport(RoundTripFunc(noContent))
		Must(transport.RoundTrip(Must(http.NewRequest("GET", shop, nil))))
	}
}

func TestUnsignableResponseIs503AndItsRetryAReplay(t *testing.T) {
	ran := 0
	once := Must(idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})}))
	x := newExchange(t, false, signature.ResponseSignerConfig{MaxBodyBytes: 4}, once.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ran++
		w.Header().Set("Location", "/order")
		_, _ = io.WriteString(w, "paid"+r.URL.RawQuery)
	})))
	signer := x.business.Signer
	remote := moveToKMS(x.business)
	NoError(t, signer.SetKey(x.business.Key))
	pay := func(query string) (*http.Response, error) {
		return x.client(signature.ResponseVerifierConfig{}).Do(Must(http.NewRequestWithContext(signature.WithIdempotencyKey(t.Context(), "k"+query), "POST", x.server.URL+"/?"+query, nil)))
	}
	unavailable := func(_ *http.Response, err error) {
		late := ErrorAs[*signature.ResponseError](t, err)
		Equal(t, "answer", fmt.Sprint(late.Status, " ", late.Header.Get("Retry-After"), late.Header.Get("Location"), late.Header.Get("Idempotent-Ran")), "503 true")
	}
	remote.down = true
	unavailable(pay(""))
	remote.down = false
	Equal(t, "the retry", Text(Must(pay("")).Body), "paid")
	Equal(t, "runs", ran, 1)
	_, err := pay("too-large")
	late := ErrorAs[*signature.ResponseError](t, err)
	Equal(t, "too large", Answer(late.Status, string(late.Body))+late.Header.Get("Retry-After"), "500 response_not_kept")
	Equal(t, "it advises a retry", strings.Contains(string(late.Body), "retry"), false)
}

func TestStreamsPassUnsignedAndUnbuffered(t *testing.T) {
	x := newExchange(t, true, signature.ResponseSignerConfig{}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.URL.RawQuery)
		_, _ = io.WriteString(w, "first\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	for _, target := range []string{"/?text/event-stream", "/?application/x-ndjson"} {
		resp := Must(x.client(signature.ResponseVerifierConfig{AllowUnsigned: true}).Get(x.server.URL + target))
		Equal(t, "first line", Must(bufio.NewReader(resp.Body).ReadString('\n')), "first\n")
		_, identified := signature.IdentityFrom(resp.Request.Context())
		Equal(t, "identified", identified, false)
		NoError(t, resp.Body.Close())
		_, err := x.client(signature.ResponseVerifierConfig{}).Get(x.server.URL + target)
		ErrorContains(t, err, "signature_missing")
	}
}

func TestUnsignedRefusalKeepsItsReason(t *testing.T) {
	x := newExchange(t, false, signature.ResponseSignerConfig{}, http.NotFoundHandler())
	x.agent = signaturetest.NewParty(t, agentURL) // with a key that the business has not seen
	_, err := x.client(signature.ResponseVerifierConfig{}).Get(x.server.URL)
	refusal := ErrorAs[*signature.ResponseError](t, err)
	Equal(t, "answer", fmt.Sprint(refusal.Status, " ", Code(string(refusal.Body))), "401 key_not_found")
}

func TestUnpackedResponsesAreLimited(t *testing.T) {
	x := newExchange(t, false, signature.ResponseSignerConfig{}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		_, _ = io.CopyN(packed, &Endless{}, 5<<20)
		_ = packed.Close()
	}))
	n, err := io.Copy(io.Discard, Must(x.client(signature.ResponseVerifierConfig{}).Get(x.server.URL)).Body)
	Equal(t, "bytes", n, 4<<20)
	ErrorContains(t, err, "too large")
}

// signedReply returns what a response signer makes of handler's answer to r.
func signedReply(cfg signature.ResponseSignerConfig, r *http.Request, handler http.HandlerFunc) *http.Response {
	w := httptest.NewRecorder()
	Must(signature.NewResponseSigner(cfg)).Middleware(handler).ServeHTTP(w, r)
	return w.Result()
}

func gzipped(text string) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	Must(io.WriteString(w, text))
	Must(0, w.Close())
	return packed.Bytes()
}

func TestResponsesThatAProxyChanged(t *testing.T) {
	business := signaturetest.NewParty(t, shopURL)
	v := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{
		Business: shopURL, Profiles: signaturetest.Profiles(business), AllowUnsigned: true, Limits: signature.Limits{MaxBodyBytes: 100},
	}))
	for i, test := range []struct {
		header []string // names and values; an empty value removes the header
		body   []byte
		want   string
	}{
		{nil, []byte("paid"), "paid by " + shopURL},
		{[]string{"Signature", "", "Signature-Input", ""}, []byte("free"), "free by "},
		{nil, []byte("free"), "digest_mismatch"},
		{[]string{"Content-Type", "text/html"}, []byte("paid"), "signature_invalid"},
		{[]string{"Content-Type", "text/event-stream"}, []byte("paid"), "event stream"},
		{[]string{"Signature", ""}, []byte("paid"), "signature_missing"},
		{[]string{"Signature-Input", ""}, []byte("paid"), "signature_missing"},
		{[]string{"Content-Encoding", "gzip"}, gzipped("paid"), "paid by " + shopURL},
		{[]string{"Content-Encoding", "gzip"}, gzipped("free"), "digest_mismatch"},
		{[]string{"Content-Encoding", "gzip"}, gzipped(strings.Repeat("x", 9000)), "digest_mismatch"},
		{[]string{"Content-Encoding", "gzip"}, []byte("not gzip at all"), "digest_mismatch"},
	} {
		transport := v.Transport(RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp := signedReply(signature.ResponseSignerConfig{Signer: business.Signer}, r, func(w http.ResponseWriter, _ *http.Request) { Must(io.WriteString(w, "paid")) })
			for j := 0; j < len(test.header); j += 2 {
				if resp.Header.Set(test.header[j], test.header[j+1]); test.header[j+1] == "" {
					resp.Header.Del(test.header[j])
				}
			}
			resp.Body = io.NopCloser(bytes.NewReader(test.body))
			return resp, nil
		}))
		for _, accept := range []string{"", "identity", "gzip"} {
			r := Must(http.NewRequest("GET", shop, nil))
			r.Header.Set("Accept-Encoding", accept)
			resp, err := transport.RoundTrip(r)
			if !strings.Contains(test.want, " by ") {
				ErrorContains(t, err, test.want)
				continue
			}
			NoError(t, err)
			id, _ := signature.IdentityFrom(resp.Request.Context())
			Equal(t, fmt.Sprint("case ", i), Text(resp.Body)+" by "+id.Profile+resp.Header.Get("Content-Encoding"), test.want)
			_, err = transport.RoundTrip(r.WithContext(signature.WithSignatureRequired(t.Context())))
			Equal(t, "passes when a signature is required", err == nil, id.Profile != "")
		}
	}
}

func TestNoTransform(t *testing.T) {
	business := signaturetest.NewParty(t, shopURL)
	for _, test := range []struct {
		on        bool
		own, want string
	}{{false, "private", "private"}, {true, "", "no-transform"}, {true, "private", "private, no-transform"}, {true, "no-transform", "no-transform"}} {
		resp := signedReply(signature.ResponseSignerConfig{Signer: business.Signer, NoTransform: test.on}, httptest.NewRequest("GET", "/", nil),
			func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Cache-Control", test.own) })
		Equal(t, "Cache-Control", strings.Join(resp.Header["Cache-Control"], "|"), test.want)
	}
}

func TestAHandlerThatGaveUpIsNoSignedSuccess(t *testing.T) {
	var logged bytes.Buffer
	cfg := signature.ResponseSignerConfig{Signer: signaturetest.NewParty(t, shopURL).Signer, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
	ctx, cancel := context.WithCancel(t.Context())
	r := httptest.NewRequestWithContext(ctx, "POST", "/", nil)
	resp := signedReply(cfg, r, func(http.ResponseWriter, *http.Request) { cancel() })
	Equal(t, "silent", Answer(resp.StatusCode, Text(resp.Body))+" "+resp.Header.Get("Idempotent-Ran")+resp.Header.Get("Signature"), "500 response_not_kept true")
	Contains(t, logged.String(), "context canceled")
	resp = signedReply(cfg, r, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) })
	Equal(t, "one that answered", fmt.Sprint(resp.StatusCode, len(resp.Header["Signature"])), "201 1")
}

func TestResponseSignerMisuse(t *testing.T) {
	business, r := signaturetest.NewParty(t, shopURL), httptest.NewRequest("GET", "/", nil)
	for want, cfg := range map[string]signature.ResponseSignerConfig{
		"Signer is required": {}, "needs Verifier": {Signer: business.Signer, BindRequest: true}, "negative": {Signer: business.Signer, MaxBodyBytes: -1},
	} {
		_, err := signature.NewResponseSigner(cfg)
		ErrorContains(t, err, want)
	}
	signer := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: business.Signer}))
	for status, header := range map[int]http.Header{0: {}, 1000: {}, 200: nil} {
		ErrorContains(t, signer.SignResponse(r, status, header, nil), "a valid status and a header")
	}
}

func TestResponseVerifierMisuse(t *testing.T) {
	_, err := signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: "shop.example"})
	ErrorContains(t, err, "Business")
	business := signaturetest.NewParty(t, shopURL)
	resp := signedReply(signature.ResponseSignerConfig{Signer: business.Signer}, httptest.NewRequest("GET", "/", nil), http.NotFound)
	resp.ContentLength = 1 << 30
	v := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shopURL, Profiles: signaturetest.Profiles(business)}))
	ErrorContains(t, v.Trace(t.Context(), resp).Err, "body_too_large")
}

func TestAStreamIsNotSignedWhenItEnds(t *testing.T) {
	business := signaturetest.NewParty(t, shopURL)
	moveToKMS(business).down = true
	resp := signedReply(signature.ResponseSignerConfig{Signer: business.Signer}, httptest.NewRequest("GET", "/", nil), func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		Must(io.WriteString(w, "event"))
	})
	Equal(t, "body", Text(resp.Body), "event")
}
