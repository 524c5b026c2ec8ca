package ucpsig_test

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	mcpURL           = shopOrigin + "/mcp"
	streamedProgress = "event: message\ndata: {\"method\":\"notifications/progress\"}\n\n"
	streamedResult   = "event: message\ndata: {\"id\":1,\"result\":{}}\n\n"
)

func clientBehind(network RoundTripFunc) *http.Client {
	return businessBehind(network, idempotency.NewMemoryStore(idempotency.MemoryConfig{})).Client()
}

func TestAStreamThatEndsEarlyIsResumedOrSentAgain(t *testing.T) {
	type reply struct {
		body, kind string
		status     int // or -1 for no answer
		end        error
	}
	const unknown = "unknown outcome"
	cut, whole, progress := io.ErrUnexpectedEOF, reply{body: streamedResult}, reply{body: streamedProgress}
	for name, c := range map[string]struct {
		replies  []reply // the last one repeats
		requests string  // or "" for many
		want     string
	}{
		"whole":            {[]reply{{body: streamedProgress + streamedResult}}, "POST", streamedProgress + streamedResult},
		"in an event":      {[]reply{{body: streamedProgress + streamedResult[:30], end: cut}, whole}, "POST POST", streamedProgress + streamedResult},
		"ended by a proxy": {[]reply{progress, whole}, "POST POST", streamedProgress + streamedResult},
		"after the result": {[]reply{{body: streamedResult, end: cut}}, "POST", streamedResult},
		"no last line":     {[]reply{{body: strings.TrimSpace(streamedResult)}}, "POST", streamedResult},
		"to be resumed":    {[]reply{{body: "id: 7\n\n"}, {}, {body: "id: 8\n" + streamedProgress}, whole}, "POST GET7 GET7 GET8", streamedProgress + streamedResult},
		"cut with an ID":   {[]reply{{body: "id: 7\n\n", end: cut}, whole}, "POST GET7", streamedResult},
		"not resumable":    {[]reply{{body: "id: 7\n\n"}, {status: 405}, whole}, "POST GET7 POST", streamedResult},
		"then JSON":        {[]reply{progress, {body: `{"id":1,"result":{}}`, kind: "application/json"}}, "POST POST", streamedProgress + streamedResult},
		"then refused":     {[]reply{{end: cut}, {body: `{"id":1,"error":{}}`, kind: "application/json", status: 401}}, "POST POST", unknown},
		"then a page":      {[]reply{progress, {body: "<p>", kind: "text/html"}}, "POST POST", unknown},
		"then not found":   {[]reply{progress, {status: 404, kind: "text/plain"}}, "POST POST", unknown},
		"then no answer":   {[]reply{{end: cut}, {status: -1}}, "", unknown},
		"always":           {[]reply{{end: cut}}, "", unknown},
		"too large":        {[]reply{{body: "id: 7\n\n" + strings.Repeat("x", 5<<20)}}, "POST", unknown},
		"unverified":       {[]reply{{body: "id: 7\n\n", end: &signature.ResponseError{Err: signature.NewError(signature.CodeSignatureInvalid, "", nil)}}}, "POST", unknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			var requests []string
			var first string
			client := clientBehind(func(r *http.Request) (*http.Response, error) {
				next := c.replies[min(len(requests), len(c.replies)-1)]
				requests = append(requests, r.Method+r.Header.Get("Last-Event-Id"))
				if r.Method == http.MethodPost {
					sent := r.Header.Get("Idempotency-Key") + Text(r.Body)
					first = cmp.Or(first, sent)
					Equal(t, name+": the call", sent, first)
				}
				if next.status < 0 {
					return nil, io.EOF
				}
				return &http.Response{
					StatusCode: cmp.Or(next.status, 200), ContentLength: -1, Request: r,
					Header: http.Header{"Content-Type": {cmp.Or(next.kind, "text/event-stream")}},
					Body:   io.NopCloser(io.MultiReader(strings.NewReader(next.body), iotest.ErrReader(cmp.Or(next.end, io.EOF)))),
				}, nil
			})
			ctx, doubt := ucpsig.Track(t.Context())
			got := simSend(client, Must(http.NewRequestWithContext(ctx, "POST", mcpURL, strings.NewReader(tool("create_checkout", `"idempotency-key":"k"`)))))
			if got.err != nil {
				Equal(t, name+": key", ErrorAs[*ucpsig.UnknownOutcomeError](t, got.err).Key, "k")
				got.body = unknown
			}
			Equal(t, name, got.body, c.want)
			Equal(t, name+": Track has a doubt", doubt() != nil, c.want == unknown)
			if c.requests != "" {
				Equal(t, name+": requests", strings.Join(requests, " "), c.requests)
			}
		})
	}
}

// serveInMemory returns a client whose requests all reach h, through net/http and in a bubble.
func serveInMemory(t *testing.T, h http.HandlerFunc) *http.Client {
	w := newSimWorld(t, simStyle{})
	w.gateway.next = h
	return w.start().business.Client()
}

func TestACompletionIsResumedWhenTheServerSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests []string
		client := serveInMemory(t, func(w http.ResponseWriter, r *http.Request) {
			requests = append(requests, r.Method+" "+r.Header.Get("Mcp-Session-Id")+" "+time.Now().Format("05"))
			w.Header().Set("Content-Type", "text/event-stream")
			if r.Header.Get("Last-Event-Id") == "7" {
				simFlush(w, streamedResult)
				return
			}
			simFlush(w, "id: 7\nretry: 30000\ndata:\n\n")
		})
		r := Must(http.NewRequest("POST", mcpURL, strings.NewReader(tool("complete_checkout", ""))))
		r.Header.Set("Mcp-Session-Id", "s1")
		Equal(t, "reply", Text(Must(client.Do(r)).Body), streamedResult)
		Equal(t, "requests", strings.Join(requests, ", "), "POST s1 00, GET s1 30")
	})
}

func TestAServerCanAskSomethingBeforeItsResult(t *testing.T) {
	for name, thinking := range map[string]time.Duration{"create_checkout": time.Hour, "complete_checkout": 100 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const question, consent = `data: {"id":"q","method":"elicitation/create"}`, `{"jsonrpc":"2.0","id":"q","result":{}}`
			answered := make(chan struct{})
			client := serveInMemory(t, func(w http.ResponseWriter, r *http.Request) {
				if Text(r.Body) == consent {
					close(answered)
					w.WriteHeader(http.StatusAccepted)
					return
				}
				w.Header().Set("Content-Type", "text/event-stream")
				simFlush(w, question+"\n\n")
				<-answered
				simFlush(w, streamedResult)
			})
			resp := Must(post(t.Context(), client, mcpURL, tool(name, "")))
			events := bufio.NewReader(resp.Body)
			Contains(t, Must(events.ReadString('}')), question)
			time.Sleep(thinking)
			Equal(t, name+": the consent", answer(post(t.Context(), client, mcpURL, consent)), "202 ")
			Equal(t, name+": the rest", string(Must(io.ReadAll(events))), "\n\n"+streamedResult)
			NoError(t, resp.Body.Close())
		})
	}
}

func TestInASessionTheReadHasItsOwnID(t *testing.T) {
	for _, streams := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			style := simStyle{kind: simIgnoresKeys, mcp: true, session: true, streams: streams, showsProgress: true, work: 5 * time.Minute}
			w := newSimWorld(t, style, simFault{when: "while", what: "drop", delay: time.Second})
			Equal(t, "verdict, under the completion's id", w.start().pay("k").verdict, simPending)
			Equal(t, "completions and reads", fmt.Sprint(w.gateway.counts()), "1 1")
		})
	}
}

func TestAShopWhoseSchemaDemandsAKeyForAReadGetsAFreshOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys []string
		client := serveInMemory(t, func(w http.ResponseWriter, r *http.Request) {
			body, key := Text(r.Body), r.Header.Get("Idempotency-Key")
			Equal(t, "the key has been used", slices.Contains(keys, key), false)
			keys = append(keys, key)
			switch {
			case strings.Contains(body, "complete_checkout"):
				w.WriteHeader(http.StatusBadGateway)
			case strings.Contains(body, key):
				showCheckout(w, r)
			default:
				simFlush(w, `{"id":1,"result":{"isError":true,"content":[{"text":"validating arguments"}]}}`)
			}
		})
		Contains(t, answer(post(t.Context(), client, mcpURL, tool("complete_checkout", ""))), `"completed"`)
		Equal(t, "requests", len(keys), 3)
	})
}

func TestMetaIsFilledIn(t *testing.T) {
	var key string
	client := clientBehind(func(r *http.Request) (*http.Response, error) {
		key = r.Header.Get("Idempotency-Key")
		return &http.Response{StatusCode: http.StatusOK, ContentLength: r.ContentLength, Body: r.Body, Request: r}, nil
	})
	const (
		ours         = `"profile":"` + agentOrigin + `/.well-known/ucp"`
		named, fixed = `"ucp-agent":{` + ours + `}`, `,"idempotency-key":"fixed"`
		blank, null  = `"ucp-agent":{"profile":""},"idempotency-key":""`, `"ucp-agent":null,"idempotency-key":null`
	)
	for _, c := range []struct{ given, want, key string }{
		{tool("create_cart", `"x":1.0`), tool("create_cart", `"x":1.0,`+named+fixed), "fixed"},
		{tool("create_cart", blank), tool("create_cart", named+fixed), "fixed"},
		{tool("create_cart", null), tool("create_cart", named+fixed), "fixed"},
		{tool("create_cart", `"idempotency-key":"k","ucp-agent":{"v":1}`), tool("create_cart", `"idempotency-key":"k","ucp-agent":{"v":1,`+ours+`}`), "k"},
		{tool("get_cart", ""), tool("get_cart", named), "fixed"},
		{tool("get_cart", blank), tool("get_cart", named), "fixed"},
		{tool("get_cart", null), tool("get_cart", named), "fixed"},
		{tool("get_cart", `"ucp-agent":{"profile":"mine"}`), tool("get_cart", `"ucp-agent":{"profile":"mine"}`), "fixed"},
		{`{"id":1, "method":"initialize"}`, `{"id":1, "method":"initialize"}`, "fixed"},
	} {
		Equal(t, "sent", Text(Must(post(signature.WithIdempotencyKey(t.Context(), "fixed"), client, mcpURL, c.given)).Body), c.want)
		Equal(t, c.given+": Idempotency-Key", key, c.key)
	}
}

// A markingShop wants some arguments repeated in headers, and checks that as the official Go SDK does.
type markingShop struct{ requests []string }

const markedSchema = `{"properties":{
	"id":{"type":"string","x-mcp-header":"Checkout"},
	"count":{"type":"integer","x-mcp-header":"Count"},
	"meta":{"properties":{"idempotency-key":{"type":"string","x-mcp-header":"Key"}}}}}`

func (s *markingShop) RoundTrip(r *http.Request) (*http.Response, error) {
	var call struct {
		Method string
		Params struct {
			Name, Cursor string
			Arguments    struct {
				ID    string
				Count json.Number
				Meta  struct {
					Key string `json:"idempotency-key"`
				}
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		return nil, err
	}
	arguments := call.Params.Arguments
	mirrors := func(header, value string) bool {
		got := r.Header.Values(header)
		isPlain := len(got) == 1 && got[0] == value && strconv.QuoteToASCII(value) == `"`+strings.TrimSpace(value)+`"`
		isEncoded := len(got) == 1 && got[0] == "=?base64?"+base64.StdEncoding.EncodeToString([]byte(value))+"?="
		return (value == "" && got == nil) || isPlain || isEncoded
	}
	what := cmp.Or(call.Params.Name, call.Method)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	switch {
	case !mirrors("Mcp-Method", call.Method), !mirrors("Mcp-Name", call.Params.Name), !mirrors("Mcp-Param-Checkout", arguments.ID),
		!mirrors("Mcp-Param-Count", arguments.Count.String()), !mirrors("Mcp-Param-Key", arguments.Meta.Key):
		what = "mismatch"
		w.WriteHeader(http.StatusBadRequest)
		simFlush(w, `{"id":1,"error":{"code":-32020,"message":"header mismatch"}}`)
	case what == "tools/list" && call.Params.Cursor == "":
		simFlush(w, `{"id":1,"result":{"tools":[{"name":"complete_checkout","inputSchema":`+markedSchema+`}],"nextCursor":"2"}}`)
	case what == "tools/list":
		simFlush(w, `{"id":1,"result":{"tools":[{"name":"get_checkout","inputSchema":`+markedSchema+`}]}}`)
	case what == "complete_checkout":
		w.WriteHeader(http.StatusBadGateway)
	default:
		showCheckout(w, r)
	}
	s.requests = append(s.requests, what)
	resp := w.Result()
	resp.Request = r
	return resp, nil
}

func TestMarkedArgumentsAreRepeatedInHeaders(t *testing.T) {
	for _, c := range []struct {
		pagesListed     int // by the user's own MCP client
		arguments, want string
	}{
		{2, `"id":"c1","count":2`, "tools/list tools/list complete_checkout get_checkout"},
		{2, `"id":" é","count":null`, "tools/list tools/list complete_checkout get_checkout"},
		{1, `"id":"c1"`, "tools/list complete_checkout mismatch tools/list tools/list get_checkout"},
		{0, `"id":"c1"`, "mismatch tools/list tools/list complete_checkout get_checkout"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := new(markingShop)
			client := clientBehind(s.RoundTrip)
			send := func(body string, header http.Header) string {
				r := Must(http.NewRequest("POST", mcpURL, strings.NewReader(body)))
				r.Header = header
				return answer(client.Do(r))
			}
			for _, cursor := range []string{"", "2"}[:c.pagesListed] {
				send(`{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"`+cursor+`"}}`, http.Header{"Mcp-Method": {"tools/list"}})
			}
			body := strings.Replace(tool("complete_checkout", ""), `"id":"c1"`, c.arguments, 1)
			header := http.Header{"Mcp-Method": {"tools/call"}, "Mcp-Name": {"complete_checkout"}, "Mcp-Param-Checkout": {"c1"}}
			Contains(t, send(body, header), `"completed"`)
			Equal(t, c.arguments, strings.Join(s.requests, " "), c.want)
		})
	}
}
