package ucpsig_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

func underID(id, body string) string { return strings.Replace(body, `"id":1`, `"id":`+id, 1) }

// withParams adds members, each with its comma, to the params of a tool's call.
func withParams(body, members string) string {
	return strings.Replace(body, `"name"`, members+`"name"`, 1)
}

// rpcSummary gives the status and id of a JSON-RPC error, its code and UCP's, and any retry_after.
func rpcSummary(resp *http.Response) string {
	var message struct {
		ID    json.RawMessage
		Error struct {
			Code int
			Data struct {
				Code       string
				RetryAfter json.Number `json:"retry_after"`
			}
		}
	}
	Must(0, json.Unmarshal([]byte(Text(resp.Body)), &message))
	e := message.Error
	return strings.TrimSpace(fmt.Sprintf("%d %s %d %s %s", resp.StatusCode, message.ID, e.Code, e.Data.Code, e.Data.RetryAfter))
}

func TestAServerThatOpensSessionsIsRefused(t *testing.T) {
	a := newAgent(t, nil)
	for _, kind := range []string{asJSON, asEvents} {
		var log strings.Builder
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
		s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			w.Header().Set("Request-Id", "r1")
			next.ServeHTTP(w, r)
		})
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Mcp-Session-Id", "s1")
			framed(200, kind, `{"id":1,"result":{}}`)(w, r)
		}
		resp := a.send(s, method("initialize"))
		Equal(t, "session", resp.Header.Get("Mcp-Session-Id"), "")
		Equal(t, "outer middleware's header", resp.Header.Get("Request-Id"), "r1")
		Equal(t, "refusal", rpcSummary(resp), "500 1 -32000 sessions_not_served")
		Equal(t, "Failed", s.observed(t, 1)[0].Failed, true)
		Contains(t, log.String(), "Stateless")
		Contains(t, Text(a.send(s, method("initialize")).Body), "Stateless")
	}
}

func TestASessionHeaderPassesInNeitherDirection(t *testing.T) {
	a, s := newAgent(t, nil), newShop(t, nil)
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		if r.Method == "POST" { // a tool has run by now, so its answer must not be lost
			w.Header().Set("Mcp-Session-Id", "s2")
		}
		_, _ = fmt.Fprint(w, r.Header["Mcp-Session-Id"])
	}
	paying := onMCP(tool("complete_checkout", ""))
	for _, c := range []call{paying, paying, {method: "GET", path: "/mcp"}, {method: "DELETE", path: "/mcp"}} {
		c.header = []string{"mcp-session-id", "s1"}
		resp := a.send(s, c)
		Equal(t, "the client's", resp.Header.Get("Mcp-Session-Id"), "")
		Equal(t, "the handler's", answer(resp, nil), "200 []")
	}
}

func TestRefusalsAreJSONRPCErrors(t *testing.T) {
	s := newTill(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 1})
	})
	const invalid = "400 1 -32600 invalid_request"
	reading, paying := tool("get_cart", ""), tool("complete_checkout", "")
	for _, test := range []struct{ body, without, want string }{
		{body: underID(`"a<"`, reading), without: "Signature", want: `401 "a\u003c" -32000 signature_missing`},
		{body: underID("{}", reading), without: "Signature", want: "401 null -32000 signature_missing"},
		{body: underID("9007199254740993", reading), without: "UCP-Agent", want: "400 9007199254740993 -32001 invalid_profile_url"},
		{body: tool("get_cart", `"ucp-agent":{"profile":"https://other.example/"}`), want: "403 1 -32000 profile_not_trusted"},
		{body: tool("get_cart", `"idempotency-key":"not the header's"`), want: "400 1 -32600 idempotency_key_invalid"},
		{body: tool("get_cart", `"ucp-agent":{"profile":""}`), want: invalid},
		{body: tool("get_cart", `"ucp-agent":{},"UCP-Agent":{}`), want: invalid},
		{body: tool("get_cart", `"ucp-agent":"https://other.example/"`), want: invalid},
		{body: withParams(paying, `"Name":"get_cart",`), want: invalid},
		{body: strings.Replace(paying, `"params"`, `"method":"ping","params"`, 1), want: invalid},
		{body: paying + paying, want: invalid},
		{body: "[" + paying + "]", want: "400 null -32600 invalid_request"},
		{body: "{", want: "400 null -32600 invalid_request"},
		{body: paying, want: "503 1 -32000 unavailable 60"}, // until a key would expire
	} {
		r := s.request(test.body)
		r.Header.Del(test.without)
		Equal(t, test.body, rpcSummary(s.serve(r, mustNotRun(t))), test.want)
	}
}

func TestAToolsResultIsReplayedUnderTheRetrysID(t *testing.T) {
	const meta = `"idempotency-key":"k","ucp-agent":{"profile":"https://AGENT.example/.well-known/ucp"}`
	for _, name := range []string{"complete_checkout", "cancel_checkout", "cancel_cart", "create_checkout", "refund"} {
		s := newTill(t, nil)
		s.ask(tool(name, meta), replying(200, `{"id":1,"result":{}}`, "Content-Length", "20"))
		retry := s.serve(s.request(underID(`"second"`, tool(name, meta))), mustNotRun(t))
		Equal(t, name, Text(retry.Body)+retry.Header.Get("Content-Length"), `{"id":"second","result":{}}`)
		other := s.serve(s.request(tool(name, meta+`,"x":1`)), mustNotRun(t))
		Equal(t, "another payload", rpcSummary(other), "409 1 -32000 idempotency_conflict")
	}
}

func TestWhatAReplayMakesOfAStoredReply(t *testing.T) {
	const progress = "id: 1\ndata: {\"id\":1,\"method\":\"ping\"}\n\n"
	const result = "id: 2\r\ndata: {\"id\":1,\r\ndata:\"result\":{}}\r\n\r\n"
	for _, test := range []struct{ body, name, value, want string }{
		{body: progress + result, name: "Content-Type", value: asEvents, want: "200 event: message\ndata: {\"id\":2,\"result\":{}}\n\n"},
		{body: progress, name: "Content-Type", value: asEvents, want: "500 response_not_kept"},
		{body: "packed", name: "Content-Encoding", value: "gzip", want: "500 response_not_kept"},
	} {
		s := newTill(t, nil)
		Equal(t, "first", s.ask(tool("create_checkout", ""), replying(200, test.body, test.name, test.value)), "200 "+test.body)
		Equal(t, "retry", s.ask(underID("2", tool("create_checkout", "")), mustNotRun(t)), test.want)
	}
}

func TestOnlyAnErrorFromBeforeAnyToolFreesTheKey(t *testing.T) {
	failure := func(code string) string { return `{"jsonrpc":"2.0","id":1,"error":{"code":` + code + `}}` }
	for _, test := range []struct {
		status     int
		kind, body string
		runs       int
	}{
		{status: 400, kind: asJSON, body: failure("-32602"), runs: 1},
		{status: 400, kind: asJSON, body: failure("-32020"), runs: 2},
		{status: 400, kind: asJSON, body: failure("-32022"), runs: 2},
		{status: 404, kind: asJSON, body: failure("-32601"), runs: 2},
		{status: 415, kind: "text/plain", body: "unsupported", runs: 2},
		{status: 401, kind: asJSON, body: failure("-32000"), runs: 2},
		{status: 409, kind: asJSON, body: failure("-32000"), runs: 1},
		{status: 200, kind: asJSON, body: failure("-32022"), runs: 1},
		{status: 500, kind: asJSON, body: failure("-32022"), runs: 1},
	} {
		s := newTill(t, nil)
		runs := 0
		for range 2 {
			resp := s.serve(s.request(tool("complete_checkout", "")), func(w http.ResponseWriter, r *http.Request) {
				runs++
				framed(test.status, test.kind, test.body)(w, r)
			})
			Equal(t, "status", resp.StatusCode, test.status)
		}
		Equal(t, fmt.Sprint("runs after ", test.status, test.body), runs, test.runs)
	}
}

func TestRoundsOfOneCallChargeOnce(t *testing.T) {
	const yes = `"inputResponses":{"ok":true},`
	round := func(members string) string { return withParams(tool("complete_checkout", ""), members) }
	for _, kind := range []string{asJSON, asEvents} {
		s := newTill(t, nil)
		asks := framed(200, kind, `{"id":1,"result":{"resultType":"input_required"}}`)
		Contains(t, s.ask(round(`"_meta":{"progressToken":1},`), asks), "input_required")
		Contains(t, s.ask(round(yes+`"requestState":"a",`), framed(200, kind, `{"id":1,"result":{"paid":true}}`)), "paid")
		for _, members := range []string{yes + `"requestState":"b","_meta":{"progressToken":2},`, ""} {
			replay := s.serve(s.request(underID("7", round(members))), mustNotRun(t))
			Contains(t, Text(replay.Body), `{"id":7,"result":{"paid":true}}`)
			Equal(t, "the stored hash of the answers", replay.Header.Get("Ucpsig-Answers"), "")
		}
		const conflict = "409 idempotency_conflict"
		Equal(t, "other answers", s.ask(round(`"inputResponses":{"ok":false},`), mustNotRun(t)), conflict)
		Equal(t, "a notification", s.ask(strings.Replace(round(""), `"id":1,`, "", 1), mustNotRun(t)), conflict)
	}
}

func TestAClientThatTakesOnlyJSONGetsAStreamsResult(t *testing.T) {
	const progress, result = "data: {\"method\":\"notifications/progress\"}\n\n", `{"id":1,"result":{}}`
	a, s := newAgent(t, nil), newShop(t, nil)
	reading := call{path: "/mcp", body: tool("get_cart", ""), header: []string{"Accept", asJSON}}
	for stream, want := range map[string]string{
		progress + "data: " + result + "\n\n": "200 " + result,
		progress:                              "500 response_not_kept",
		"data: " + strings.Repeat(" ", 5<<20) + result: "500 response_not_kept",
	} {
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			Contains(t, r.Header.Get("Accept"), asEvents)
			replying(200, stream, "Content-Type", asEvents)(w, r)
		}
		resp := a.send(s, reading)
		Equal(t, "type", resp.Header.Get("Content-Type"), asJSON)
		Equal(t, "answer", answer(resp, nil), want)
	}
}

func TestABoundReplyVerifiesWhenTheKeyWasOnlyInMeta(t *testing.T) {
	a := newAgent(t, nil)
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.AllowAnonymous = true
		cfg.BindResponses = true
	})
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Idempotency-Key"))
	}
	resp := a.send(s, call{unsigned: true, path: "/mcp", body: tool("complete_checkout", `"idempotency-key":"m"`), header: noKey})
	profiles := Must(profile.NewResolver(profile.ResolverConfig{Network: loopback}))
	verifier := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: s.profileURL(), Profiles: profiles}))
	Contains(t, resp.Header.Get("Signature-Input"), `"@path";req`)
	Equal(t, "refusal", verifier.Trace(t.Context(), resp).Err, nil)
	Equal(t, "the handler's key", Text(resp.Body), "m")
}

// Whatever encoding/json reads as a completion runs once at most, whatever stream it answers with.
func FuzzMCPCall(f *testing.F) {
	f.Add(tool("complete_checkout", `"idempotency-key":"k"`), "data: {\"id\":1}\n\n")
	f.Add(`{"method":"cancel_cart","params":[],"id":null}`, "data:\r\n")
	f.Fuzz(func(t *testing.T, body, stream string) {
		var message struct {
			Method string
			Params struct{ Name string }
		}
		_ = json.Unmarshal([]byte(body), &message)
		s := newTill(t, nil)
		runs := 0
		for range 2 {
			resp := s.serve(s.request(body+" "), func(w http.ResponseWriter, r *http.Request) {
				runs++
				replying(200, stream, "Content-Type", asEvents)(w, r)
			})
			if refusal := Text(resp.Body); resp.StatusCode != 200 && !json.Valid([]byte(refusal)) {
				t.Fatalf("refused with %q", refusal)
			}
		}
		asksAgain := strings.Contains(stream, "result") || strings.Contains(stream, "error")
		if runs > 1 && !asksAgain && message.Method == "tools/call" && message.Params.Name == "complete_checkout" {
			t.Fatal("a checkout was completed twice")
		}
	})
}
