package ap2_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

func checking(base http.RoundTripper) *http.Client {
	return &http.Client{Transport: Must(ap2.NewTransport(base, ap2.TransportConfig{
		BusinessURL: shopURL, Profiles: profile.Static(map[string][]byte{shopURL: publish(shopKey).Raw()}), MaxBodyBytes: 100_000,
	}))}
}

func answering(status int, body io.Reader, headers ...string) RoundTripFunc {
	return func(*http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(body)}
		for i := 0; i < len(headers); i += 2 {
			resp.Header.Set(headers[i], headers[i+1])
		}
		return resp, nil
	}
}

// call makes a REST request for a path, or an MCP call of a tool. It returns what
// the caller could read, and "ok" or the code in a *signature.ResponseError.
func call(client *http.Client, target string, headers ...string) (seen, outcome string) {
	r := Must(http.NewRequest("GET", "https://shop.example/"+strings.TrimPrefix(target, "/"), nil))
	if !strings.HasPrefix(target, "/") {
		r = Must(http.NewRequest("POST", "https://shop.example/mcp", io.NopCloser(strings.NewReader(toolCall(target, "{}")))))
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	resp, err := client.Do(r)
	var data []byte
	if err == nil {
		data, err = io.ReadAll(resp.Body)
	}
	if _, ok := errors.AsType[*signature.ResponseError](err); err != nil && !ok {
		return string(data), err.Error()
	}
	return string(data), code(err)
}

func TestThePlatformSeesOnlySignedCheckouts(t *testing.T) {
	good, older, another := sign(teapots), sign(swap(teapots, "4900", "100")), sign(swap(teapots, "chk_1", "chk_2"))
	const envelope = `{"ucp":{"status":"error"},"status":"requires_escalation","messages":[{"code":"out_of_stock"}]}`
	for _, test := range [][3]string{
		{checkoutPath, good, "ok"},
		{checkoutPath, envelope, "ok"},
		{checkoutPath, teapots, missing},
		{checkoutPath, swap(good, "4900", "49"), invalid},
		{checkoutPath, "\ufeff " + teapots, missing},
		{checkoutPath, `{"ucp":{"status":"error"},"jsonrpc":"2.0","Totals":[]}`, missing},
		{checkoutPath, `{"status":"x","STATUS":"completed"}`, missing},
		{checkoutPath, `{"checkout":` + good + `,"totals":[]}`, missing},
		{checkoutPath, `{"checkout":` + good + `,"Checkout":{"continue_url":"x"}}`, invalid},
		{checkoutPath, teapots + "}", invalid},
		{checkoutPath, "[" + teapots + "]]", invalid},
		{checkoutPath, "[" + teapots + "," + good + "]", missing},
		{checkoutPath, "[" + strings.Repeat(good+",", 256) + good + "]", invalid},
		{checkoutPath, good + strings.Repeat(" ", 100_000), "body_too_large"},
		{"/catalog", cart + strings.Repeat(" ", 100_000), "ok"},
		{"/carts/1", cart, "ok"},
		{"/buy-now", teapots, missing},
		{"get_cart", toolResult(cart, cart), "ok"},
		{"get_checkout", toolResult(cart, ""), missing},
		{"get_checkout", toolResult(good, good), "ok"},
		{"get_checkout", toolResult(`{"checkout":`+good+`}`, "[ok] Two teapots"), "ok"},
		{"get_checkout", toolResult("["+good+","+another+"]", "["+good+","+another+"]"), "ok"},
		{"get_checkout", toolResult(envelope, envelope), "ok"},
		{"get_checkout", `{"jsonrpc":"2.0","id":7,"error":{"code":-32000}}`, "ok"},
		{"get_checkout", toolResult(good, teapots), missing},
		{"get_checkout", toolResult(good, older), invalid},
		{"get_checkout", toolResult(good, another), invalid},
		{"get_checkout", toolResult(good, teapots+"."), invalid},
		{"get_checkout", toolResult("null", `{"checkout":`+teapots+`}`), missing},
		{"get_checkout", `{"jsonrpc":"2.0","id":7,"result":` + teapots + `}`, missing},
		{"get_checkout", `{"result":{"content":[{"resource":{"text":"{\"totals\":[]}"}}]}}`, missing},
	} {
		target, body, want := test[0], test[1], test[2]
		for kind, sent := range map[string]string{"application/json": body, "text/event-stream": "data: " + body + "\n\n"} {
			seen, outcome := call(checking(answering(200, strings.NewReader(sent), "Content-Type", kind)), target)
			if kind == "text/event-stream" && target == "/catalog" { // an event has to fit, whatever it answers
				Equal(t, "a large event", outcome, "body_too_large")
				continue
			}
			Equal(t, fmt.Sprintf("%s %s %.200s", kind, target, body), outcome, want)
			if want != "ok" {
				sent = ""
			}
			Equal(t, "the caller saw what was due", seen == sent, true)
		}
	}
}

func TestHeadersCannotTurnTheCheckOff(t *testing.T) {
	outcome := func(target, body string, headers ...string) string {
		_, got := call(checking(answering(500, strings.NewReader(body), headers...)), target)
		return got
	}
	Equal(t, "as HTML", outcome(checkoutPath, teapots, "Content-Type", "text/html"), missing)
	Equal(t, "a page elsewhere", outcome("/page", teapots, "Content-Type", "text/html"), "ok")
	Equal(t, "packed", outcome(checkoutPath, gzipped(teapots), "Content-Encoding", "GZIP"), missing)
	Equal(t, "packed and signed", outcome(checkoutPath, gzipped(sign(teapots)), "Content-Encoding", "gzip"), "ok")
	Equal(t, "in another coding", outcome(checkoutPath, "?", "Content-Encoding", "br"), invalid)
	Equal(t, "a packed stream", outcome("get_checkout", "?", "Content-Encoding", "gzip", "Content-Type", "text/event-stream"), invalid)
	_, got := call(checking(answering(200, iotest.ErrReader(io.ErrUnexpectedEOF))), checkoutPath)
	Equal(t, "cut short", got, "invalid_request")
}

func TestStreamsHideNothingInTheirFraming(t *testing.T) {
	for stream, want := range map[string][2]string{
		": ping\r\rid: 1\rdata: 1\r\rdata: " + cart + "\r\r": {": ping\n\nid: 1\ndata: 1\n\n", missing},
		"\ufeffdata:" + cart:                            {"", missing},
		"data: {\r\ndata: \"totals\":[]}\r\n":           {"", missing},
		"\n\ufeffdata: " + cart + "\n data: 1\n" + cart: {"\n\n", "ok"},
	} {
		base := answering(200, iotest.OneByteReader(strings.NewReader(stream)), "Content-Type", "text/event-stream")
		seen, outcome := call(checking(base), "/mcp", "Last-Event-ID", "0")
		Equal(t, stream, [2]string{seen, outcome}, want)
	}
}

func TestOverARealConnection(t *testing.T) {
	more := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Equal(t, "Accept-Encoding", r.Header.Get("Accept-Encoding"), "gzip")
		switch r.URL.Path {
		case "/stream":
			replyWith(200, "data: 1\n\n", "Content-Type", "text/event-stream")(w, r)
			<-more
		case "/elsewhere":
			replyWith(200, gzipped(cart), "Content-Encoding", "gzip")(w, r)
		default:
			http.Redirect(w, r, "/elsewhere", http.StatusSeeOther)
		}
	}))
	defer server.Close()
	defer close(more)
	r := Must(http.NewRequest("POST", server.URL, strings.NewReader(toolCall("get_checkout", "{}"))))
	r.Header.Set("Accept-Encoding", "br")
	Equal(t, "after a redirect", code(second(checking(nil).Do(r))), missing)

	first := make([]byte, len("data: 1\n\n"))
	Must(io.ReadFull(Must(checking(nil).Get(server.URL+"/stream")).Body, first))
	Equal(t, "before the stream ends", string(first), "data: 1\n\n")
}

type sourceFunc func(url, keyID string) (*profile.Document, error)

func (f sourceFunc) Profile(_ context.Context, url, keyID string) (*profile.Document, error) {
	return f(url, keyID)
}

func TestTransportErrors(t *testing.T) {
	cfg := ap2.TransportConfig{BusinessURL: shopURL, Profiles: sourceFunc(func(url, keyID string) (*profile.Document, error) {
		Equal(t, "asked for", url+keyID, shopURL+shopKey.ID())
		return nil, profile.ErrUnreachable
	})}
	client := &http.Client{Transport: Must(ap2.NewTransport(answering(200, strings.NewReader(sign(teapots))), cfg))}
	_, outcome := call(client, checkoutPath)
	Equal(t, "without the profile", outcome, "profile_unreachable")
	ErrorContains(t, second(client.Post(shopURL, "", iotest.ErrReader(io.ErrClosedPipe))), "reading the request's body")
	_, outcome = call(checking(RoundTripFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrClosedPipe })), checkoutPath)
	Contains(t, outcome, "closed pipe")
	for want, cfg := range map[string]ap2.TransportConfig{
		"BusinessURL": {}, "Profiles": {BusinessURL: shopURL}, "negative": {BusinessURL: shopURL, Profiles: cfg.Profiles, MaxBodyBytes: -1},
	} {
		ErrorContains(t, second(ap2.NewTransport(nil, cfg)), want)
	}
}

// FuzzResponses holds the two sides together: whatever a handler writes, the
// platform accepts what the merchant makes of it.
func FuzzResponses(f *testing.F) {
	f.Add(toolResult(teapots, `{"checkout":{"id":"chk_1"}}`), false)
	f.Add("id: 1\r\ndata: "+toolResult("null", teapots)+"\n\n: bye", true)
	f.Fuzz(func(t *testing.T, body string, stream bool) {
		s, kind := newShop(), map[bool]string{false: "application/json", true: "text/event-stream"}[stream]
		s.reply = replyWith(200, body, "Content-Type", kind)
		w := s.do("POST", "/mcp", toolCall("get_checkout", "{}"))
		_, outcome := call(checking(answering(w.Code, w.Body, "Content-Type", w.Header().Get("Content-Type"))), "get_checkout")
		if len(body) < 5000 { // signatures could take a longer one past the client's limit
			Equal(t, "outcome", outcome, "ok")
		}
	})
}
