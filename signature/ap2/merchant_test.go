package ap2_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const (
	checkoutPath = "/ucp/checkout-sessions/chk_1"
	completePath = checkoutPath + "/complete"
	plainURL     = "https://plain.example/.well-known/ucp" // a platform without AP2
	cart         = `{"id":"cart_1","line_items":[],"totals":[]}`
)

// A shop is a Merchant around an idempotency guard around a handler that counts its runs.
type shop struct {
	cfg      ap2.MerchantConfig
	key      *jwk.PrivateKey
	checkout string
	now      time.Time
	reply    http.HandlerFunc
	caller   string // the platform that requests name
	version  string
	runs     int
	refusals []string
}

func newShop() *shop {
	s := &shop{key: shopKey, checkout: teapots, now: time.Now(), caller: agentURL, version: "2026-08-25"}
	s.reply = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.checkout) }
	s.cfg = ap2.MerchantConfig{
		ProfileURL: shopURL, Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		Key:       func() *jwk.PrivateKey { return s.key },
		Profile:   func() *profile.Document { return publish(s.key) },
		Trust:     func(_ context.Context, url string) bool { return url == agentURL },
		Now:       func() time.Time { return s.now },
		OnRefusal: func(_ *http.Request, err *signature.Error) { s.refusals = append(s.refusals, string(err.Code)) },
		Checkout: func(_ context.Context, id string) ([]byte, error) {
			if !strings.Contains(s.checkout, `"id":"`+id+`"`) {
				return nil, nil
			}
			return []byte(s.checkout), nil
		},
		Negotiated: func(*http.Request) (string, *profile.Document, profile.Agreement) {
			switch s.caller {
			case "":
				return "", nil, profile.Agreement{}
			case plainURL:
				return plainURL, publish(agentKey), profile.Agreement{Version: s.version}
			}
			return s.caller, publish(agentKey), profile.Agreement{Version: s.version, Capabilities: map[string]string{"dev.ucp.shopping.ap2_mandate": s.version}}
		},
	}
	return s
}

func (s *shop) handler(binding ap2.Binding) http.Handler {
	m := Must(ap2.NewMerchant(s.cfg))
	guard := Must(idempotency.New(idempotency.Config{Store: s.cfg.Store, Exempt: func(r *http.Request) bool { return r.Header.Get("Idempotency-Key") == "" }}))
	return m.SignCheckouts(binding, guard.Middleware(m.CheckMandates(binding, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs++
		s.reply(w, r)
	}))))
}

// do sends a request to the MCP endpoint if path is /mcp, and otherwise to the REST one.
func (s *shop) do(method, path, body string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	s.handler(path == "/mcp").ServeHTTP(w, r.WithContext(signature.WithIdentity(r.Context(), signature.Identity{Profile: agentURL})))
	return w
}

var codeMember = regexp.MustCompile(`"code":"(\w+)"`)

// result gives a response's status, and its code, or whether it has a signature.
func result(w *httptest.ResponseRecorder) string {
	if match := codeMember.FindStringSubmatch(w.Body.String()); match != nil {
		return fmt.Sprint(w.Code, " ", match[1])
	}
	return fmt.Sprint(w.Code, " signed ", strings.Contains(w.Body.String(), "merchant_authorization"))
}

func withMandate(token string) string { return `{"ap2":{"checkout_mandate":"` + token + `"}}` }

func toolCall(name, arguments string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"` + name + `","arguments":` + arguments + `}}`
}

func toolResult(structured, text string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":7,"result":{"structuredContent":%s,"content":[{"type":"text","text":%s}]}}`, structured, Must(json.Marshal(text)))
}

func replyWith(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		for _, part := range []string{body[:len(body)/2], body[len(body)/2:]} {
			_, _ = io.WriteString(w, part)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	Must(io.WriteString(w, text))
	_ = w.Close()
	return packed.String()
}

func TestAPurchaseWithAMandate(t *testing.T) {
	s := newShop()
	token := mandateFor(s.do("GET", checkoutPath, "").Body.String())
	complete := func(body string) *httptest.ResponseRecorder {
		return s.do("POST", completePath, body, "Idempotency-Key", "k")
	}
	s.runs, s.reply = 0, func(w http.ResponseWriter, r *http.Request) {
		m, _ := ap2.MandateFrom(r.Context())
		Equal(t, "the handler's mandate", withMandate(m.Token), Text(r.Body))
		_, _ = io.WriteString(w, swap(s.checkout, "ready_for_complete", "completed"))
	}
	Equal(t, "the envelope", strings.TrimSpace(complete(`{}`).Body.String()), `{"ucp":{"version":"2026-08-25","status":"error","capabilities":{}},"messages":[`+
		`{"code":"mandate_required","content":"this checkout needs ap2.checkout_mandate","severity":"unrecoverable","type":"error"}]}`)
	s.checkout = swap(teapots, "4900", "5900")
	Equal(t, "a changed total", result(complete(withMandate(token))), "200 "+mismatch)
	s.checkout = teapots
	NoError(t, verify(complete(withMandate(token)).Body.String()))

	s.now, s.key = s.now.Add(time.Hour), otherKey
	NoError(t, ap2.VerifyCheckout(complete(withMandate(token)).Body.Bytes(), publish(otherKey)))
	Equal(t, "under a new key", result(s.do("POST", completePath, withMandate(token), "Idempotency-Key", "k2")), "200 mandate_expired")
	Equal(t, "runs and refusals", fmt.Sprint(s.runs, s.refusals), "1 [mandate_required mandate_scope_mismatch mandate_expired]")
}

func TestNoSpellingOfACompletionGetsPast(t *testing.T) {
	s := newShop()
	for want, paths := range map[string][]string{
		"200 mandate_required": {
			completePath + "/", completePath + "?a=b", completePath + ".json", completePath + ";v=1", "/checkout-sessions/chk_1/complete",
			"/ucp/Checkout-Sessions/chk_1/COMPLETE", "//ucp//checkout-sessions//chk_1//complete", "/ucp/checkout%2Dsessions/chk%5F1/%63omplete",
			checkoutPath + "%2Fcomplete", "/a/../checkout-sessions;v=1/chk_1/complete",
		},
		"400 invalid_request": {completePath + "/.", completePath + "%20", completePath + "/more", checkoutPath + "%5Ccomplete"},
	} {
		for _, path := range paths {
			for _, method := range []string{"POST", "GET"} { // a route may name no method
				Equal(t, path, result(s.do(method, path, "")), want)
			}
		}
	}
	for _, path := range []string{checkoutPath + "/./complete", checkoutPath + "/complete/../../chk_2/complete", "/checkout-sessions/teapot/complete"} {
		Equal(t, path, result(s.do("POST", path, "")), "200 mandate_required")
		Equal(t, path+" with chk_1's mandate", result(s.do("POST", path, withMandate(mandateFor(sign(teapots))))), "200 "+mismatch)
		s.caller = plainURL
		Equal(t, path+" without AP2", result(s.do("POST", path, "")), "200 not_found")
		s.caller = agentURL
	}
	w := httptest.NewRecorder()
	http.StripPrefix("/ucp/checkout-sessions", s.handler(ap2.REST)).ServeHTTP(w, httptest.NewRequest("POST", completePath, nil))
	Equal(t, "behind StripPrefix", result(w), "200 mandate_required")
	Equal(t, "runs", s.runs, 0)
	Equal(t, "an id that starts alike", result(s.do("POST", "/checkout-sessions/complete-1/cancel", "")), "200 signed true")
}

func TestHowTheMandateIsRead(t *testing.T) {
	good := withMandate(mandateFor(sign(teapots)))
	call := func(arguments string) string { return toolCall("complete_checkout", arguments) }
	const passes, ambiguous = "200 signed true", "400 invalid_request"
	for _, test := range [][3]string{
		{completePath, swap(good, "ap2", `\u0061p2`), passes},
		{completePath, swap(good, "{", `{"AP2":{},`), ambiguous},
		{completePath, swap(good, `{"checkout`, `{"checkout_mandate":"","checkout`), ambiguous},
		{completePath, good + good, ambiguous},
		{completePath, `{"ap2":{"checkout_mandate":5}}`, "200 " + badMandate},
		{completePath, withMandate(""), "200 mandate_required"},
		{completePath, good + strings.Repeat(" ", 8000), "413 body_too_large"},
		{"/mcp", call(`{"id":"chk_1","checkout":` + good + `}`), passes},
		{"/mcp", call(swap(good, "{", `{"id":"chk_1",`)), passes},
		{"/mcp", call(`{"id":"chk_1","checkout":{}}`), "200 mandate_required"},
		{"/mcp", `{"jsonrpc":"2.0","id":7,"method":"Complete_Checkout ","params":{"id":"chk_1"}}`, "200 mandate_required"},
		{"/mcp", call(`{"checkout":` + good + `}`), "200 " + mismatch},
		{"/mcp", call(`{"id":"chk_1","ID":"chk_2","checkout":` + good + `}`), ambiguous},
		{"/mcp", call(`{"id":"chk_1","checkout":` + swap(good, "{", `{"id":"chk_2",`) + `}`), ambiguous},
		{"/mcp", call(`{"id":"chk_1","checkout":` + swap(good, "{", `{"ap2":{},`) + `}`), ambiguous},
		{"/mcp", swap(toolCall("get_checkout", `{}`), `"name"`, `"Name":"complete_checkout","name"`), ambiguous},
		{"/mcp", "[" + call(`{"id":"chk_1"}`) + "]", ambiguous},
		{"/mcp", call(`{"id":"chk_1"}`) + strings.Repeat(" ", 8000), "413 body_too_large"},
	} {
		s := newShop()
		s.cfg.MaxBodyBytes = 8000
		Equal(t, fmt.Sprintf("%.150s", test[1]), result(s.do("POST", test[0], test[1])), test[2])
		Equal(t, "ran", s.runs == 1, test[2] == passes)
	}
}

func TestRefusalsOnMCPAndInJanuary(t *testing.T) {
	s := newShop()
	s.version = "2026-01-23"
	envelope := strings.TrimSpace(s.do("POST", completePath, "").Body.String())
	Contains(t, envelope, `"status":"requires_escalation","messages":[{"code":"mandate_required",`)
	Contains(t, envelope, `"message":"this checkout needs`)
	asError := swap(swap(toolResult(envelope, envelope), `"result":{`, `"result":{"resultType":"complete",`), `"}]}}`, `"}],"isError":true}}`)
	Equal(t, "on MCP", strings.TrimSpace(s.do("POST", "/mcp", toolCall("complete_checkout", `{"id":"chk_1"}`)).Body.String()), asError)
	Contains(t, s.do("POST", "/mcp", "{").Body.String(), `{"jsonrpc":"2.0","id":null,"error":{"code":-32600,`)

	s.cfg.Checkout = func(context.Context, string) ([]byte, error) { return nil, errors.New("secret") }
	w := s.do("POST", "/mcp", toolCall("complete_checkout", `{"id":"chk_1","checkout":`+withMandate(mandateFor(sign(teapots)))+`}`))
	Equal(t, "a failed lookup", fmt.Sprint(result(w), w.Header()["Retry-After"], strings.Contains(w.Body.String(), "secret")), "503 unavailable[1] false")
	Contains(t, w.Body.String(), `"id":7,"error":{"code":-32000,`)
}

func TestAMerchantCannotBeTalkedDown(t *testing.T) {
	for name, madeUnderAP2 := range map[string]func(*shop){
		"it was signed":  func(s *shop) { s.caller = agentURL; s.do("GET", checkoutPath, "") },
		"it has a stamp": func(s *shop) { s.checkout = sign(teapots) },
		"it says so": func(s *shop) {
			s.checkout = swap(teapots, "{", `{"ucp":{"capabilities":{"dev.ucp.common.payment.ap2_mandate":[]}},`)
		},
		"it did, in 01-11": func(s *shop) {
			s.checkout = swap(teapots, "{", `{"ucp":{"capabilities":[{"name":"dev.ucp.shopping.ap2_mandate"}]},`)
		},
		"all need one": func(s *shop) { s.cfg.RequireMandate = true },
	} {
		for _, caller := range []string{plainURL, ""} {
			s := newShop()
			s.caller = caller
			Equal(t, "without AP2", result(s.do("POST", completePath, "not even JSON")), "200 signed false")
			madeUnderAP2(s)
			s.caller = caller
			w := s.do("POST", completePath, "{}")
			Equal(t, name, result(w), "200 mandate_required")
			Contains(t, w.Body.String(), `"version":"2026-08-25"`)
		}
	}
}

func TestOnlyTrustedPlatformsVouch(t *testing.T) {
	s, body := newShop(), withMandate(mandateFor(sign(teapots)))
	s.caller = "https://AGENT.example:443/.well-known/ucp"
	Equal(t, "in another spelling", result(s.do("POST", completePath, body)), "200 signed true")
	s.caller = "https://stranger.example/.well-known/ucp"
	Contains(t, s.do("POST", completePath, body).Body.String(), "trusts to vouch")
	s.caller, s.cfg.Trust = agentURL, nil
	Contains(t, s.do("POST", completePath, body).Body.String(), "trusts to vouch")
}

func TestAPlatformsNewKeyIsFetched(t *testing.T) {
	s := newShop()
	body := withMandate(Must(ap2.IssueMandate(t.Context(), otherKey, ap2.Consent{Checkout: []byte(sign(teapots)), BusinessURL: shopURL})))
	Equal(t, "without Profiles", result(s.do("POST", completePath, body)), "200 "+badMandate)
	s.cfg.Profiles = profile.Static(nil)
	Equal(t, "when the fetch fails", result(s.do("POST", completePath, body)), "403 profile_not_trusted")
	s.cfg.Profiles = profile.Static(map[string][]byte{agentURL: publish(otherKey).Raw()})
	Equal(t, "with Profiles", result(s.do("POST", completePath, body)), "200 signed true")
}

// A brokenStore answers every claim alike.
type brokenStore struct {
	idempotency.Store
	state idempotency.State
	err   error
}

func (b brokenStore) Claim(context.Context, idempotency.Claim) (idempotency.Record, error) {
	return idempotency.Record{State: b.state}, b.err
}

func TestAFailingStoreFailsClosed(t *testing.T) {
	s := newShop()
	for _, store := range []brokenStore{{state: idempotency.Conflict}, {state: idempotency.Claimed, err: io.ErrClosedPipe}} {
		s.cfg.Store = store
		Equal(t, "signing", result(s.do("GET", checkoutPath, "")), "503 unavailable")
	}
	for _, status := range []string{"completed", "canceled"} {
		s.checkout = swap(teapots, "ready_for_complete", status)
		Equal(t, status, result(s.do("GET", checkoutPath, "")), "200 signed true")
	}
	s.caller = plainURL
	Equal(t, "completing without AP2", result(s.do("POST", completePath, "")), "503 unavailable")
}

func TestAKMSFailureLosesNoOutcome(t *testing.T) {
	s := newShop()
	var remote *kms
	remote, s.key = newKMS()
	body := withMandate(mandateFor(s.do("GET", checkoutPath, "").Body.String()))
	remote.down.Store(true)
	w := s.do("POST", completePath, body, "Idempotency-Key", "k")
	Equal(t, "in the outage", fmt.Sprint(result(w), w.Header()["Retry-After"]), "503 unavailable[]")
	remote.down.Store(false)
	Equal(t, "after it", result(s.do("POST", completePath, body, "Idempotency-Key", "k")), "200 signed true")
	Equal(t, "runs", s.runs, 2)

	h := s.handler(ap2.REST)
	s.key, w = edKey, httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest("GET", checkoutPath, nil))
	Equal(t, "after a change to Ed25519", fmt.Sprint(result(w), " ", s.runs), "500 "+missing+" 2")
}

func TestSignedResponseHeaders(t *testing.T) {
	s := newShop()
	packed := gzipped(teapots)
	s.reply = func(w http.ResponseWriter, r *http.Request) {
		Equal(t, "what the handler is asked for", r.Header.Get("Accept-Encoding")+r.Header.Get("Range"), "")
		replyWith(201, packed, "Content-Encoding", "gzip", "Content-Length", fmt.Sprint(len(packed)), "ETag", `"1"`, "Content-Digest", "x", "Location", "/a")(w, r)
	}
	w := s.do("POST", "/checkout-sessions", "", "Accept-Encoding", "br", "Range", "bytes=1-")
	NoError(t, verify(w.Body.String()))
	Equal(t, "header", fmt.Sprint(w.Code, w.Header()), fmt.Sprintf("201 map[Content-Length:[%d] Location:[/a]]", w.Body.Len()))
}

func TestWhichResponsesAreSigned(t *testing.T) {
	const signed, kept, fails = "signed", "kept", "503 unavailable"
	large := swap(teapots, "{", "{"+strings.Repeat(" ", 2000))
	for _, test := range []struct {
		path             string
		status           int
		body, name, with string
		want             string
	}{
		{checkoutPath, 200, `{"checkout":` + teapots + `}`, "Content-Type", "text/plain", signed},
		{checkoutPath, 200, `[1,` + teapots + `]`, "Content-Encoding", "identity", signed},
		{checkoutPath, 409, teapots, "A", "", signed},
		{checkoutPath, 200, `{"id":"chk_1"}`, "A", "", signed},
		{checkoutPath, 404, `{"id":"request_1"}`, "A", "", kept},
		{checkoutPath, 200, `[ {"state":"completed"} ]`, "A", "", kept},
		{checkoutPath, 304, "", "Content-Encoding", "gzip", kept},
		{checkoutPath, 400, `{"result":"{"}`, "A", "", kept},
		{checkoutPath, 502, `<html>`, "A", "", kept},
		{checkoutPath, 200, teapots + "x", "A", "", fails},
		{checkoutPath, 200, swap(teapots, "4900", "9007199254740993"), "A", "", fails},
		{checkoutPath, 200, large, "A", "", fails},
		{checkoutPath, 200, gzipped(large), "Content-Encoding", "gzip", fails},
		{checkoutPath, 200, gzipped(teapots), "Content-Encoding", "br", fails},
		{"/buy-now", 200, teapots, "A", "", signed},
		{"/carts", 200, cart, "Content-Type", "application/json", kept},
		{"/orders", 200, swap(teapots, "{", `{"checkout_id":"c",`), "A", "", kept},
		{"/catalog", 200, large, "Content-Type", "application/json", kept},
		{"/catalog", 200, "{", "A", "", kept},
		{"/notes.txt", 200, teapots, "Content-Type", "text/plain", kept},
	} {
		s := newShop()
		s.cfg.MaxBodyBytes, s.reply = 2000, replyWith(test.status, test.body, test.name, test.with)
		w := s.do("GET", test.path, "")
		got := result(w)
		switch {
		case w.Code == test.status && w.Body.String() == test.body:
			got = kept
		case got == fmt.Sprint(test.status, " signed true"):
			got = signed
		}
		Equal(t, fmt.Sprintf("%s %.60q", test.path, test.body), got, test.want)
	}
}

func TestMCPResultsAreSignedOnceAndCopied(t *testing.T) {
	s := newShop()
	var remote *kms
	remote, s.key = newKMS()
	s.reply = replyWith(200, toolResult(teapots, `{"checkout":{"id":"chk_1"}}`), "Content-Type", "application/json")
	body := s.do("POST", "/mcp", toolCall("get_checkout", "{}")).Body.Bytes()
	var reply struct {
		Result struct {
			StructuredContent json.RawMessage
			Content           []struct{ Text string }
		}
	}
	NoError(t, json.Unmarshal(body, &reply))
	NoError(t, ap2.VerifyCheckout(reply.Result.StructuredContent, publish(s.key)))
	Equal(t, "text", reply.Result.Content[0].Text, `{"checkout":`+string(reply.Result.StructuredContent)+`}`)
	Equal(t, "signatures made", remote.calls.Load(), 1)
}

func TestEventsFlowOnAsTheyAreSigned(t *testing.T) {
	s, w := newShop(), httptest.NewRecorder()
	s.reply = func(stream http.ResponseWriter, _ *http.Request) {
		stream.Header().Set("Content-Type", "text/event-stream")
		stream.Header().Set("Content-Length", "5")
		_, _ = io.WriteString(stream, ": hello\r\n\r\nid: 1\ndata: {\"method\":\ndata:\"progress\"}\n\n")
		stream.(http.Flusher).Flush()
		Equal(t, "sent so far", fmt.Sprint(w.Flushed, w.Body), "true : hello\n\nid: 1\ndata: {\"method\":\ndata: \"progress\"}\n\n")
		w.Body.Reset()
		Must(io.Copy(stream, iotest.OneByteReader(strings.NewReader(`data: {"result":`+swap(teapots, "[", "[\ndata: ")+"}"))))
	}
	s.handler(ap2.MCP).ServeHTTP(w, httptest.NewRequest("POST", "/mcp", strings.NewReader(toolCall("get_checkout", "{}"))))
	NoError(t, verify(strings.TrimSuffix(strings.TrimPrefix(strings.ReplaceAll(w.Body.String(), "data: ", ""), `{"result":`), "}\n\n")))
	Equal(t, "Content-Length", w.Header().Get("Content-Length"), "")
}

func TestAStreamThatCannotBeSignedEndsInAnError(t *testing.T) {
	event := "data: " + toolResult(teapots, "") + "\n\n"
	for reason, reply := range map[string]http.HandlerFunc{
		"repeats a name": replyWith(200, swap(event, `"status"`, `"id"`)+event+event, "Content-Type", "text/event-stream"),
		"larger than":    replyWith(200, "data: "+strings.Repeat(" ", 2000)+event, "Content-Type", "text/event-stream"),
		"compressed":     replyWith(200, gzipped(event), "Content-Type", "text/event-stream", "Content-Encoding", "gzip"),
	} {
		s := newShop()
		s.cfg.MaxBodyBytes, s.reply = 2000, reply
		body := s.do("POST", "/mcp", toolCall("get_checkout", "{}")).Body.String()
		Contains(t, body, `data: {"jsonrpc":"2.0","id":7,"error":{"code":-32000,"message":"the request ran`)
		Contains(t, body, reason)
		Equal(t, "events and refusals", fmt.Sprint(strings.Count(body, "data: "), s.refusals), "1 [unavailable]")
	}
}

func TestEarlyHintsAndAHandlerThatGaveUp(t *testing.T) {
	s := newShop()
	s.reply = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		w.WriteHeader(http.StatusConflict)
		_, _ = io.WriteString(w, teapots)
	}
	server := httptest.NewServer(s.handler(ap2.REST))
	defer server.Close()
	NoError(t, verify(Text(Must(server.Client().Get(server.URL+"/buy-now")).Body)))

	s.reply = func(http.ResponseWriter, *http.Request) {}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	w := &httptest.ResponseRecorder{}
	s.handler(ap2.REST).ServeHTTP(w, httptest.NewRequestWithContext(ctx, "GET", checkoutPath, nil))
	Equal(t, "status written", w.Code, 0)
}

func TestMerchantConfig(t *testing.T) {
	for want, fault := range map[string]func(*ap2.MerchantConfig){
		"ProfileURL":     func(c *ap2.MerchantConfig) { c.ProfileURL = "" },
		"needs Key":      func(c *ap2.MerchantConfig) { c.Key = nil },
		"Profile,":       func(c *ap2.MerchantConfig) { c.Profile = nil },
		"Negotiated":     func(c *ap2.MerchantConfig) { c.Negotiated = nil },
		"Checkout":       func(c *ap2.MerchantConfig) { c.Checkout = nil },
		"and Store":      func(c *ap2.MerchantConfig) { c.Store = nil },
		"ES256 or ES384": func(c *ap2.MerchantConfig) { c.Key = func() *jwk.PrivateKey { return edKey } },
		"negative":       func(c *ap2.MerchantConfig) { c.MaxBodyBytes = -1 },
	} {
		cfg := newShop().cfg
		fault(&cfg)
		ErrorContains(t, second(ap2.NewMerchant(cfg)), want)
	}
	s := newShop()
	s.cfg.OnRefusal, s.cfg.Now = nil, nil
	Equal(t, "with the defaults", result(s.do("POST", completePath, "")), "200 mandate_required")
}
