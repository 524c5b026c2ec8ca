package integration

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// A typedCheckout is what a merchant would write who has never heard of the signature.
type typedCheckout struct {
	ID        string           `json:"id"`
	Status    string           `json:"status"`
	Currency  string           `json:"currency"`
	LineItems []string         `json:"line_items"`
	Totals    []map[string]int `json:"totals"`
}

func newTypedCheckout(id, status string) typedCheckout {
	totals := []map[string]int{{"amount": 500}}
	return typedCheckout{ID: id, Status: status, Currency: "USD", LineItems: []string{"tea"}, Totals: totals}
}

// The other shapes in which a typed tool may return a checkout.
type (
	typedWrapper struct {
		Checkout *typedCheckout `json:"checkout"`
	}
	typedWithMandate struct {
		typedCheckout
		toolCheckout // its "ap2" has room for the mandate alone
	}
)

// addTypedTool adds a tool whose schemas the SDK infers.
func addTypedTool[Out any](server *mcp.Server, name string, run func(id string) Out) {
	handle := func(ctx context.Context, _ *mcp.CallToolRequest, in toolArguments) (*mcp.CallToolResult, Out, error) {
		caller, _ := ucpsig.CallerFrom(ctx)
		if caller.Capabilities[Checkout] == "" {
			var none Out
			return nil, none, errors.New(string(caller.Incompatible(Checkout)))
		}
		return nil, run(in.ID), nil
	}
	mcp.AddTool(server, &mcp.Tool{Name: name}, handle)
}

func serveTypedShop(t *testing.T, options *mcp.StreamableHTTPOptions, listTools []string) *toolShop {
	mux, origin := serveMux(t)
	shop := &toolShop{origin: origin}
	open := func(id string) typedCheckout { return newTypedCheckout(id, "ready_for_complete") }

	server := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1"}, nil)
	addTypedTool(server, "get_checkout", open)
	addTypedTool(server, "complete_checkout", func(id string) *typedCheckout {
		shop.charge(id)
		return new(newTypedCheckout(id, "completed"))
	})
	addTypedTool(server, "create_checkout", func(id string) typedWrapper {
		return typedWrapper{Checkout: new(open(id))}
	})
	addTypedTool(server, "update_checkout", func(id string) typedWithMandate {
		return typedWithMandate{typedCheckout: open(id)}
	})
	addTypedTool(server, "buy_again", open)
	for _, name := range listTools {
		addTypedTool(server, name, func(id string) []typedCheckout { return []typedCheckout{open(id)} })
	}
	// With "any" there is no output schema, so the envelope can be the structured result.
	mcp.AddTool(server, &mcp.Tool{Name: "get_cart"},
		func(ctx context.Context, _ *mcp.CallToolRequest, _ toolArguments) (*mcp.CallToolResult, any, error) {
			caller, _ := ucpsig.CallerFrom(ctx)
			return nil, caller.Incompatible("dev.ucp.shopping.cart"), nil
		})

	merchant := newDoorShop(mux, origin, func(cfg *ucpsig.MerchantConfig) {
		cfg.Profile = ShopProfile(thisRelease, origin, Checkout, Mandates)
		cfg.AllowAnonymous = true // the TypeScript client does not sign
		cfg.AP2.Trust = func(context.Context, string) bool { return true }
		cfg.AP2.Checkout = func(_ context.Context, id string) ([]byte, error) { return json.Marshal(open(id)) }
	})
	mux.Handle("/mcp", merchant.MCP(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server {
		return server
	}, options)))
	return shop
}

func typedCall(agent doorAgent, tool, mandate string) *mcp.CallToolParams {
	in := toolArguments{Checkout: &toolCheckout{}}
	in.ID = "c1"
	in.Meta.Agent.Profile = agent.url
	in.Meta.Key = new(rand.Text())
	in.Checkout.AP2.Mandate = mandate
	return &mcp.CallToolParams{Name: tool, Arguments: in}
}

// A typedClient makes calls in one session, after it has listed the tools.
type typedClient func(t *testing.T, shop *toolShop, agent doorAgent, calls ...*mcp.CallToolParams) []*mcp.CallToolResult

func goClient(t *testing.T, shop *toolShop, agent doorAgent, calls ...*mcp.CallToolParams) []*mcp.CallToolResult {
	session := shop.connect(t, agent, "")
	Must(session.ListTools(t.Context(), nil))
	var results []*mcp.CallToolResult
	for _, call := range calls {
		results = append(results, Must(session.CallTool(t.Context(), call)))
	}
	return results
}

// typeScriptClient negotiates in this mode, and must arrive at this version of MCP.
func typeScriptClient(mode, version string) typedClient {
	return func(t *testing.T, shop *toolShop, agent doorAgent, calls ...*mcp.CallToolParams) []*mcp.CallToolResult {
		if _, err := os.Stat("peer/node_modules/@modelcontextprotocol/client"); err != nil {
			missing(t, `@modelcontextprotocol/client (run "npm ci" in peer/)`)
		}
		job := map[string]any{"url": shop.origin + "/mcp", "profile": agent.url, "mode": mode, "calls": calls}
		cmd := Command("peer", nil, program(t, cmp.Or(os.Getenv("UCPSIG_NODE"), "node")), "mcp-client.js")
		cmd.Stdin = bytes.NewReader(Must(json.Marshal(job)))
		var out struct {
			Version string
			Results []*mcp.CallToolResult
		}
		NoError(t, json.Unmarshal([]byte(Run(t, cmd)), &out))
		Equal(t, "version", out.Version, version)
		return out.Results
	}
}

func TestTypedToolsUnderAP2(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		t.Run("Go", func(t *testing.T) { buyFromTypedTools(t, options, goClient, "list_open") })
		t.Run("TypeScript", func(t *testing.T) { buyFromTypedTools(t, options, typeScriptClient("auto", "2026-07-28"), "list_open") })
		// Before 2026-07-28 a result has to be an object.
		t.Run("TypeScript, legacy", func(t *testing.T) { buyFromTypedTools(t, options, typeScriptClient("legacy", "2025-11-25")) })
	})
}

func buyFromTypedTools(t *testing.T, options *mcp.StreamableHTTPOptions, client typedClient, listTools ...string) {
	shop := serveTypedShop(t, options, listTools)
	agent := newDoorAgent(t, thisRelease, ucpsig.RetryConfig{}, Checkout, Mandates)
	business := Must(agent.Discover(t.Context(), shop.origin))
	structured := func(result *mcp.CallToolResult) []byte { return Must(json.Marshal(result.StructuredContent)) }
	text := func(result *mcp.CallToolResult) string { return result.Content[0].(*mcp.TextContent).Text }

	first := client(t, shop, agent,
		typedCall(agent, "get_checkout", ""), typedCall(agent, "complete_checkout", ""), typedCall(agent, "get_cart", ""))
	if first[0].IsError {
		t.Fatal(text(first[0]))
	}
	Equal(t, "a refusal is an error", first[1].IsError, true)
	Contains(t, string(structured(first[1])), "mandate_required")
	Equal(t, "incompatibility is an error", first[2].IsError, true)
	Contains(t, string(structured(first[2])), "capabilities_incompatible")
	Equal(t, "charges before the mandate", shop.count("c1"), 0)

	mandate := Must(agent.IssueMandate(t.Context(), business, structured(first[0])))
	var calls []*mcp.CallToolParams
	for _, tool := range append(listTools, "create_checkout", "update_checkout", "buy_again") {
		calls = append(calls, typedCall(agent, tool, ""))
	}
	calls = append(calls, typedCall(agent, "complete_checkout", mandate))
	second := client(t, shop, agent, calls...)
	for _, result := range second {
		Contains(t, text(result), `"merchant_authorization"`)
	}
	NoError(t, ap2.VerifyCheckout(structured(second[len(second)-1]), business.Document))
	Equal(t, "charges", shop.count("c1"), 1)

	stranger := newDoorAgent(t, thisRelease, ucpsig.RetryConfig{}, Order)
	incompatible := client(t, shop, stranger, typedCall(stranger, "get_checkout", ""))[0]
	Equal(t, "a typed tool's incompatibility is an error", incompatible.IsError, true)
	Contains(t, text(incompatible), `"code":"capabilities_incompatible"`)
}
