package signature_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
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
	cfg.SignerFor = func(r *http.Request) (*signature.Signer, error) {
		if r.URL.Path == "/unsigned" {
			return nil, nil
		}
		return x.business.Signer, nil
	}
	x.server.Config.Handler = cfg.Verifier.Middleware(Must(signature.NewResponseSigner(cfg)).Middleware(handler))
	x.server.EnableHTTP2 = http2
	x.server.StartTLS()
	t.Cleanup(x.server.Close)
	return x
}

func (x *exchange) verifier(cfg signature.ResponseVerifierConfig) *signature.ResponseVerifier {
	cfg.Business, cfg.Profiles = shopURL, signaturetest.Profiles(x.agent, x.business)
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
		strict := signature.ResponseVerifierConfig{RequireBinding: true}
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
		_, err := x.verifier(strict).VerifyResponse(t.Context(), Must((&http.Client{Transport: x.agent.Signer.Transport(x.server.Client().Transport)}).Get(x.server.URL+"/gzip")), shopURL)
		ErrorContains(t, err, "Accept-Encoding")
	}
}

func TestBindingStopsASwappedResponse(t *testing.T) {
	for _, bind := range []bool{false, true} {
		x := newExchange(t, false, signature.ResponseSignerConfig{BindRequest: bind}, http.NotFoundHandler())
		resp := Must(x.client(signature.ResponseVerifierConfig{}).Post(x.server.URL+"/a?q", "", nil))
		_, err := x.verifier(signature.ResponseVerifierConfig{RequireBinding: true}).VerifyResponse(t.Context(), resp, shopURL)
		if bind {
			NoError(t, err)
		} else {
			ErrorContains(t, err, "cover @method;req, @authority;req, @path;req, @query;req, idempotency-key;req")
		}
		resp.Request.Header.Set("Idempotency-Key", "another")
		_, err = x.verifier(signature.ResponseVerifierConfig{}).VerifyResponse(t.Context(), resp, shopURL)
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
		_, err := x.client(signature.ResponseVerifierConfig{}).Do(Must(http.NewRequestWithContext(signature.WithBusiness(t.Context(), business), "POST", x.server.URL, nil)))
		return err
	}
	ErrorContains(t, expect("https://unknown.example/.well-known/ucp"), "not sent")
	Equal(t, "runs", ran, 0)
	err := expect(agentURL)
	ErrorContains(t, err, "may have run")
	late := ErrorAs[*signature.ResponseError](t, err)
	Equal(t, "error", fmt.Sprint(late.Status, " ", late.Err.Code, " ", ran), "200 key_not_found 1")
	_, err = (&http.Client{Transport: Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{})).Transport(RoundTripFunc(noContent))}).Get(shop)
	ErrorContains(t, err, "WithBusiness")
}

func TestNamedBusinessesAreOutsideTheStrangersBudget(t *testing.T) {
	business := signaturetest.NewParty(t, shopURL)
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(business.Document) }))
	defer host.Close()
	resolver := Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}, FetchBurst: 1, FetchesPerSecond: 0.001}))
	transport := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Profiles: resolver, AllowUnsigned: true})).Transport(RoundTripFunc(noContent))
	for i := range 20 {
		Must(transport.RoundTrip(Must(http.NewRequestWithContext(signature.WithBusiness(t.Context(), fmt.Sprint(host.URL, "/", i)), "GET", shop, nil))))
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
	remote := moveToKMS(x.business)
	pay := func(query string) (*http.Response, error) {
		return x.client(signature.ResponseVerifierConfig{}).Do(Must(http.NewRequestWithContext(signature.WithIdempotencyKey(t.Context(), "k"+query), "POST", x.server.URL+"/?"+query, nil)))
	}
	unavailable := func(_ *http.Response, err error) {
		late := ErrorAs[*signature.ResponseError](t, err)
		Equal(t, "answer", fmt.Sprint(late.Status, " ", late.Header.Get("Retry-After"), late.Header.Get("Location")), "503 1")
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
	for _, target := range []string{"/?text/event-stream", "/?application/x-ndjson", "/unsigned?application/json"} {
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
