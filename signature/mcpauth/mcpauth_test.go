package mcpauth_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const agentURL, endpoint = "https://agent.example/.well-known/ucp", "https://shop.example/mcp"

func Example() {
	agent := signaturetest.NewParty(new(testing.T), "https://agent.example/.well-known/ucp")
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()
	guard, err := mcpauth.New(mcpauth.Config{
		Verifier:    agent.Verifier(server.URL),
		Idempotency: idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})},
	})
	if err != nil {
		panic(err)
	}
	mux.Handle("/mcp", guard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("charged")
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":{}}`)
	})))

	client := &http.Client{Transport: mcpauth.Transport(agent.Signer, nil)}
	for id := 1; id <= 2; id++ {
		resp, err := client.Post(server.URL+"/mcp", "application/json", strings.NewReader(fmt.Sprintf(
			`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"complete_checkout","arguments":{"meta":{"idempotency-key":"k"}}}}`, id)))
		if err != nil {
			panic(err)
		}
		body, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		fmt.Println(string(body))
	}
	// Output:
	// charged
	// {"jsonrpc":"2.0","id":1,"result":{}}
	// {"jsonrpc":"2.0","id":2,"result":{}}
}

func call(id, tool, meta string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":%q,"arguments":{"meta":{%s}}},"id":%s}`, tool, meta, id)
}

func guarded(agent *signaturetest.Party, store idempotency.MemoryConfig, handler http.HandlerFunc) http.Handler {
	return Must(mcpauth.New(mcpauth.Config{
		Verifier: agent.Verifier("https://shop.example"), Idempotency: idempotency.Config{Store: idempotency.NewMemoryStore(store)},
		NeedsKey: func(operation string) bool { return operation == "refund" },
	})).Middleware(handler)
}

func summary(w *httptest.ResponseRecorder) string {
	var answer struct {
		JSONRPC string
		ID      json.RawMessage
		Error   struct {
			Code int
			Data struct {
				Code       string
				RetryAfter int `json:"retry_after"`
			}
		}
	}
	_ = json.Unmarshal(w.Body.Bytes(), &answer)
	return fmt.Sprintf("%d %s %s %v", w.Code, answer.JSONRPC, answer.ID, answer.Error)
}

func TestRefusalsAreJSONRPCErrors(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	h := guarded(agent, idempotency.MemoryConfig{MaxBytes: 1}, func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
	const invalid = "400 2.0 7 {-32600 {invalid_request 0}}"
	pay := call("7", "complete_checkout", "")
	for _, test := range []struct{ body, remove, want string }{
		{call(`"a<"`, "get_cart", ""), "Signature", `401 2.0 "a\u003c" {-32000 {signature_missing 0}}`},
		{call("9007199254740993", "get_cart", ""), "UCP-Agent", "400 2.0 9007199254740993 {-32001 {invalid_profile_url 0}}"},
		{call("{}", "get_cart", ""), "Signature", "401 2.0 null {-32000 {signature_missing 0}}"},
		{call("7", "get_cart", `"ucp-agent":{"profile":"https://other.example/"}`), "", "403 2.0 7 {-32000 {profile_not_trusted 0}}"},
		{call("7", "get_cart", `"ucp-agent":{"profile":""}`), "", invalid},
		{call("7", "get_cart", `"idempotency-key":"not the header's"`), "", "400 2.0 7 {-32600 {idempotency_key_invalid 0}}"},
		{call("7", "get_cart", `"ucp-agent":{},"UCP-Agent":{}`), "", invalid},
		{call("7", "get_cart", `"ucp-agent":"https://other.example/"`), "", invalid},
		{strings.Replace(pay, `"arguments"`, `"Name":"get_cart","arguments"`, 1), "", invalid},
		{strings.Replace(pay, `"params"`, `"method":"ping","params"`, 1), "", invalid},
		{pay + pay, "", invalid},
		{"[" + pay + "]", "", "400 2.0 null {-32600 {invalid_request 0}}"},
		{pay, "", "503 2.0 7 {-32000 {unavailable 173400}}"}, // until a key would expire,
	} {
		r, w := agent.NewRequest("POST", endpoint, test.body), httptest.NewRecorder()
		r.Header.Del(test.remove)
		h.ServeHTTP(w, r)
		Equal(t, test.body, summary(w), test.want)
	}
}

func TestTheOperationDecidesWhatRunsOnce(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	for tool, runs := range map[string]int{"complete_checkout": 1, "cancel_checkout": 1, "cancel_cart": 1, "refund": 1, "create_checkout": 1} {
		ran := 0
		h := guarded(agent, idempotency.MemoryConfig{}, func(w http.ResponseWriter, _ *http.Request) {
			ran++
			w.Header().Set("Content-Length", "36")
			_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":{}}`)
		})
		meta := `"idempotency-key":"k","ucp-agent":{"profile":"https://AGENT.example/.well-known/ucp"}`
		agent.Do(h, "POST", endpoint, call("1", tool, meta), "Idempotency-Key", "k")
		retry := agent.Do(h, "POST", endpoint, call(`"second"`, tool, meta), "Idempotency-Key", "k")
		other := agent.Do(h, "POST", endpoint, call("3", tool, meta+`,"x":1`), "Idempotency-Key", "k")
		if Equal(t, tool+" runs", ran, runs); runs == 1 {
			Equal(t, "retry", retry.Body.String()+retry.Header().Get("Content-Length"), `{"jsonrpc":"2.0","id":"second","result":{}}`)
			Equal(t, "another payload", summary(other), "409 2.0 3 {-32000 {idempotency_conflict 0}}")
		}
	}
}

func TestRetriesOfStreamsAndExpiredSessions(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	const progress = "id: 1\ndata: {\"id\":1,\"method\":\"ping\"}\n\n"
	for stream, want := range map[string]string{
		progress + "id: 2\r\ndata: {\"id\":1,\r\ndata:\"result\":{}}\r\n\r\n": "data: {\"id\":2,\"result\":{}}\n\n",
		progress: "response_not_kept",
	} {
		h := guarded(agent, idempotency.MemoryConfig{}, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mcp-Session-Id") == "expired" {
				http.NotFound(w, r)
				return
			}
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, stream)
		})
		try := func(id, session string) string {
			return agent.Do(h, "POST", endpoint, call(id, "cancel_cart", ""), "Idempotency-Key", "k", "Mcp-Session-Id", session).Body.String()
		}
		Contains(t, try("0", "expired"), "404")
		Equal(t, "first", try("1", "new"), stream)
		Contains(t, try("2", "new"), want)
	}
}

// What gets through, and any event stream stored for it, is read as encoding/json reads it.
func FuzzCall(f *testing.F) {
	f.Add(call("1", "complete_checkout", `"idempotency-key":"k","ucp-agent":{"profile":"`+agentURL+`"}`), "data: {\"id\":1}\n\n")
	f.Add(`{"method":"cancel_cart","params":[],"id":null}`, "data:\r\n")
	f.Fuzz(func(t *testing.T, body, stream string) {
		agent := signaturetest.NewParty(t, agentURL)
		var message struct {
			Method string
			Params struct{ Name string }
		}
		_ = json.Unmarshal([]byte(body), &message)
		ran := 0
		h := guarded(agent, idempotency.MemoryConfig{}, func(w http.ResponseWriter, _ *http.Request) {
			ran++
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, stream)
		})
		for range 2 {
			r, w := Must(http.NewRequest("POST", endpoint, strings.NewReader(body))), httptest.NewRecorder()
			r.Header.Set("Idempotency-Key", "k")
			NoError(t, agent.Signer.SignRequest(r))
			if h.ServeHTTP(w, r); w.Code != http.StatusOK && !json.Valid(w.Body.Bytes()) {
				t.Fatalf("refused with %q", w.Body)
			}
		}
		if ran > 1 && message.Method == "tools/call" && message.Params.Name == "complete_checkout" {
			t.Fatal("a checkout was completed twice")
		}
	})
}
