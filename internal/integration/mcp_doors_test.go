package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// toolArguments sends what a caller leaves unset as "".
type toolArguments struct {
	checkoutArguments
	Checkout *toolCheckout `json:"checkout,omitempty"`
}

type toolCheckout struct {
	AP2 struct {
		Mandate string `json:"checkout_mandate"`
	} `json:"ap2,omitzero"`
}

type toolResult struct {
	ID        string           `json:"id"`
	Currency  string           `json:"currency"`
	LineItems []string         `json:"line_items"`
	Totals    []map[string]int `json:"totals"`
	Receipt   string           `json:"receipt,omitempty"`
	Caller    string           `json:"caller,omitempty"`
	Keyed     bool             `json:"keyed,omitempty"`
}

func checkoutOf(id string) toolResult {
	return toolResult{ID: id, Currency: "USD", LineItems: []string{"tea"}, Totals: []map[string]int{{"amount": 500}}}
}

// A toolShop is the Go SDK's server behind Merchant.MCP.
type toolShop struct {
	chargeBook
	origin string
	first  func(*mcp.CallToolRequest) *mcp.CallToolResult // if set, it runs before the charge, and may answer instead
}

func newToolShop(mux *http.ServeMux, origin string, options *mcp.StreamableHTTPOptions, edit func(*ucpsig.MerchantConfig)) *toolShop {
	s, server := &toolShop{origin: origin}, mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	for _, name := range []string{"create_checkout", "complete_checkout"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(ctx context.Context, r *mcp.CallToolRequest, in toolArguments) (*mcp.CallToolResult, *toolResult, error) {
			if s.first != nil {
				if answer := s.first(r); answer != nil {
					return answer, nil, nil
				}
			}
			if token := r.Params.GetProgressToken(); token != nil {
				_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: 1}) // a JSON reply has no room for it
			}
			caller, _ := ucpsig.CallerFrom(ctx)
			out := checkoutOf(in.ID)
			_, out.Keyed = idempotency.KeyFrom(ctx)
			out.Receipt, out.Caller = s.charge(in.ID), caller.Identity.Profile+" "+caller.Subject+" "+caller.Capabilities[Checkout]
			return nil, &out, nil
		})
	}
	mux.Handle("/mcp", newDoorShop(mux, origin, edit).MCP(streamable(server, options)))
	return s
}

func serveToolShop(t *testing.T, options *mcp.StreamableHTTPOptions, edit func(*ucpsig.MerchantConfig)) *toolShop {
	mux, origin := serveMux(t)
	return newToolShop(mux, origin, options, edit)
}

func (s *toolShop) connect(t *testing.T, agent doorAgent, version string) *mcp.ClientSession {
	return s.connectWith(t, Must(agent.Discover(t.Context(), s.origin)).Client(), version, nil)
}

func (s *toolShop) connectWith(t *testing.T, client *http.Client, version string, options *mcp.ClientOptions) *mcp.ClientSession {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, options).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: s.origin + "/mcp", HTTPClient: client, DisableStandaloneSSE: version == ""},
		&mcp.ClientSessionOptions{ProtocolVersion: version})
	NoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func toolCall(name, id, key string) *mcp.CallToolParams {
	in := &toolArguments{}
	in.ID, in.Meta.Key = id, &key
	return &mcp.CallToolParams{Name: name, Arguments: in}
}

// callTool returns the result's JSON, or the error's text.
func callTool(ctx context.Context, session *mcp.ClientSession, params *mcp.CallToolParams) string {
	result, err := session.CallTool(ctx, params)
	if err != nil {
		return err.Error()
	}
	return string(Must(json.Marshal(result)))
}

func eachMCPServer(t *testing.T, test func(*testing.T, *mcp.StreamableHTTPOptions)) {
	for name, options := range map[string]*mcp.StreamableHTTPOptions{
		"JSON": {JSONResponse: true, Stateless: true}, "event stream": {Stateless: true},
	} {
		t.Run(name, func(t *testing.T) { test(t, options) })
	}
}

func TestTheSDKThroughBothDoors(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		shop, agent := serveToolShop(t, options, nil), newBuyingAgent(t)
		for _, version := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"} {
			session := shop.connect(t, agent, version)
			Equal(t, "version", session.InitializeResult().ProtocolVersion, version)
			Equal(t, "tools", len(Must(session.ListTools(t.Context(), nil)).Tools), 2)
			for _, tool := range []string{"create_checkout", "complete_checkout"} {
				id := tool + version
				for try, session := range []*mcp.ClientSession{session, session, shop.connect(t, agent, "")} {
					params := toolCall(tool, id, "key of "+id)
					params.SetProgressToken(fmt.Sprint("try ", try))
					got := callTool(t.Context(), session, params)
					Contains(t, got, id+"/1")
					Contains(t, got, agent.url+"  "+thisRelease)
				}
				Contains(t, callTool(t.Context(), session, toolCall(tool, "another", "key of "+id)), "was used with another")
				Contains(t, callTool(t.Context(), session, toolCall(tool, id, "")), id+"/2") // the client makes a new key
			}
		}
	})
}

func TestAnInputRequiredRoundTripRunsOnce(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		shop := serveToolShop(t, options, nil)
		shop.first = func(r *mcp.CallToolRequest) *mcp.CallToolResult {
			if r.Params.InputResponses != nil {
				return nil
			}
			return &mcp.CallToolResult{RequestState: "asked", InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Pay?"}}}
		}
		var asked atomic.Int32
		session := shop.connectWith(t, Must(newBuyingAgent(t).Discover(t.Context(), shop.origin)).Client(), "2026-07-28", &mcp.ClientOptions{
			ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				asked.Add(1)
				return &mcp.ElicitResult{Action: "accept"}, nil
			},
		})
		for range 2 { // the second time it starts over, without the answers
			Contains(t, callTool(t.Context(), session, toolCall("complete_checkout", "c", "k")), "c/1")
		}
		Equal(t, "questions", asked.Load(), 1)
		Equal(t, "charges", shop.count("c"), 1)
	})
}

// rawCall sends a payment as a client without the SDK would, and reads the reply.
func rawCall(client *http.Client, origin, rpcMeta string, header ...string) (*http.Response, string) {
	r := Must(http.NewRequest("POST", origin+"/mcp", strings.NewReader(fmt.Sprintf(
		`{"jsonrpc":"2.0","id":99,"method":"tools/call","params":{"_meta":{%s},"name":"complete_checkout","arguments":{"id":"c","meta":{"idempotency-key":"k"}}}}`, rpcMeta))))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json, text/event-stream")
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	resp := Must(client.Do(r))
	return resp, Text(resp.Body)
}

func TestAnUnsupportedMCPVersionLeavesTheKeyFree(t *testing.T) {
	shop, agent := serveToolShop(t, &mcp.StreamableHTTPOptions{Stateless: true}, nil), newBuyingAgent(t)
	resp, body := rawCall(Must(agent.Discover(t.Context(), shop.origin)).Client(), shop.origin,
		`"io.modelcontextprotocol/protocolVersion":"2099-01-01","io.modelcontextprotocol/clientCapabilities":{}`, "Mcp-Protocol-Version", "2099-01-01", "Mcp-Method", "tools/call", "Mcp-Name", "complete_checkout")
	Equal(t, "status", resp.StatusCode, http.StatusBadRequest)
	Contains(t, body, "-32022")
	Contains(t, callTool(t.Context(), shop.connect(t, agent, ""), toolCall("complete_checkout", "c", "k")), "c/1")
}

func TestABoundReplyVerifiesWithTheKeyOnlyInMeta(t *testing.T) {
	mux, origin := serveMux(t)
	shop := newToolShop(mux, origin, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}, func(cfg *ucpsig.MerchantConfig) {
		cfg.BindResponses, cfg.SignAllResponses, cfg.AllowAnonymous = true, true, true
		cfg.Profiles = profile.Static(map[string][]byte{agentURL: AgentProfile(thisRelease, "https://agent.example", Checkout)})
	})
	strict := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{
		Business: origin + profile.WellKnownPath, Profiles: Must(profile.NewResolver(profile.ResolverConfig{Network: onLoopback})),
	}))
	session := shop.connectWith(t, &http.Client{Transport: strict.Transport(nil)}, "", nil) // it sends no Idempotency-Key header
	params := toolCall("complete_checkout", "c", "k")
	params.Arguments.(*toolArguments).Meta.Agent.Profile = agentURL
	for range 2 {
		Contains(t, callTool(t.Context(), session, params), "c/1")
	}

	shop = serveToolShop(t, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}, func(cfg *ucpsig.MerchantConfig) { cfg.BindResponses = true })
	session = shop.connect(t, newBuyingAgent(t), "")
	for range 2 {
		Contains(t, callTool(signature.WithSignatureRequired(t.Context()), session, toolCall("complete_checkout", "c", "k")), "c/1")
	}
}

func TestAnUnknownOutcomeComesThroughTheSDK(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		t.Parallel()
		behind := http.NewServeMux()
		front, origin := serveMux(t)
		var cutAt atomic.Pointer[string] // each reply ends before this text
		front.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			at := cutAt.Load()
			if at == nil {
				behind.ServeHTTP(w, r)
				return
			}
			whole := httptest.NewRecorder()
			behind.ServeHTTP(whole, r)
			maps.Copy(w.Header(), whole.Header())
			start, _, _ := strings.Cut(whole.Body.String(), *at)
			_, _ = io.WriteString(w, start)
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		})
		shop := newToolShop(behind, origin, options, nil)
		session := shop.connect(t, newDoorAgent(t, thisRelease, ucpsig.RetryConfig{For: 2 * time.Second, ResendAfter: time.Millisecond}, Checkout), "")

		cutAt.Store(new("receipt"))
		_, err := session.CallTool(t.Context(), toolCall("complete_checkout", "c", ""))
		key := ErrorAs[*ucpsig.UnknownOutcomeError](t, err).Key
		if !options.JSONResponse { // once an event has been read, the SDK passes on only text
			params := toolCall("complete_checkout", "d", "the key of d")
			params.SetProgressToken("p")
			_, err = session.CallTool(t.Context(), params)
			Contains(t, ErrorAs[*jsonrpc.Error](t, err).Message, `may have run; to learn its outcome, send it again with Idempotency-Key "the key of d"`)
		}
		cutAt.Store(nil)
		Contains(t, callTool(signature.WithIdempotencyKey(t.Context(), key), session, toolCall("complete_checkout", "c", "")), "c/1")
		Equal(t, "charges", shop.count("c"), 1)
	})
}

func TestAPurchaseUnderAP2WithTypedTools(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		agent := newDoorAgent(t, thisRelease, ucpsig.RetryConfig{}, Checkout, Mandates)
		shop := serveToolShop(t, options, func(cfg *ucpsig.MerchantConfig) {
			cfg.Profile = ShopProfile(thisRelease, cfg.Origin, Checkout, Mandates)
			cfg.AP2.Checkout = func(_ context.Context, id string) ([]byte, error) { return json.Marshal(checkoutOf(id)) }
			cfg.AP2.Trust = func(_ context.Context, url string) bool { return url == agent.url }
		})
		business, session := Must(agent.Discover(t.Context(), shop.origin)), shop.connect(t, agent, "")
		mandateFor := func(id string) *toolCheckout {
			shown := Must(session.CallTool(t.Context(), toolCall("create_checkout", id, "")))
			c := new(toolCheckout)
			c.AP2.Mandate = Must(agent.IssueMandate(t.Context(), business, Must(json.Marshal(shown.StructuredContent))))
			return c
		}
		complete := func(c *toolCheckout) string {
			params := toolCall("complete_checkout", "c", "k")
			params.Arguments.(*toolArguments).Checkout = c
			return callTool(t.Context(), session, params)
		}
		mandate := mandateFor("c") // creating it is the first entry
		Contains(t, complete(nil), "mandate_required")
		Contains(t, complete(mandateFor("other")), "mandate_scope_mismatch")
		for range 2 {
			got := complete(mandate)
			Contains(t, got, "c/2")
			Contains(t, got, "merchant_authorization")
		}
		Equal(t, "runs", shop.count("c"), 2)
	})
}
