package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func TestAP2WithTheOfficialMCPClientAndServer(t *testing.T) {
	const checkout = `{"id":"chk_1","status":"ready_for_complete","currency":"EUR","line_items":[],"totals":[{"type":"total","amount":4900}]}`
	for name, options := range map[string]*mcp.StreamableHTTPOptions{"JSON": {JSONResponse: true, Stateless: true}, "event stream": {}} {
		t.Run(name, func(t *testing.T) {
			agent, shop := signaturetest.NewParty(t, agentURL), signaturetest.NewParty(t, shopURL)
			var (
				runs       atomic.Int32
				talkedDown atomic.Bool
			)
			tools := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
			for _, tool := range []string{"get_checkout", "complete_checkout"} {
				mcp.AddTool(tools, &mcp.Tool{Name: tool}, func(context.Context, *mcp.CallToolRequest, map[string]any) (*mcp.CallToolResult, any, error) {
					runs.Add(1)
					return nil, json.RawMessage(checkout), nil
				})
			}
			m := Must(ap2.NewMerchant(ap2.MerchantConfig{
				ProfileURL: shopURL, Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
				Key:      func() *jwk.PrivateKey { return shop.Key },
				Profile:  func() *profile.Document { return publishedAlone(shop.Key) },
				Checkout: func(context.Context, string) ([]byte, error) { return []byte(checkout), nil },
				Trust:    func(context.Context, string) bool { return true },
				Negotiated: func(*http.Request) (_ string, _ *profile.Document, agreement profile.Agreement) {
					if !talkedDown.Load() {
						agreement.Capabilities = map[string]string{"dev.ucp.common.payment.ap2_mandate": "2026-08-25"}
					}
					return agentURL, publishedAlone(agent.Key), agreement
				},
			}))
			server := httptest.NewServer(m.SignCheckouts(ap2.MCP, m.CheckMandates(ap2.MCP,
				mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, options))))
			t.Cleanup(server.Close)
			client := &http.Client{Transport: Must(ap2.NewTransport(nil, ap2.TransportConfig{BusinessURL: shopURL, Profiles: signaturetest.Profiles(shop)}))}
			session := Must(mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(),
				&mcp.StreamableClientTransport{Endpoint: server.URL, HTTPClient: client, MaxRetries: -1}, nil))
			t.Cleanup(func() { _ = session.Close() })
			call := func(tool, mandate string) ([]byte, error) {
				result, err := session.CallTool(t.Context(), &mcp.CallToolParams{
					Name: tool, Arguments: json.RawMessage(`{"id":"chk_1","checkout":{"ap2":{"checkout_mandate":"` + mandate + `"}}}`),
				})
				if err != nil {
					return nil, err
				}
				return json.Marshal(result.StructuredContent)
			}

			mandate := Must(ap2.IssueMandate(t.Context(), agent.Key, ap2.Consent{Checkout: Must(call("get_checkout", "")), BusinessURL: shopURL}))
			Contains(t, string(Must(call("complete_checkout", ""))), "mandate_required")
			NoError(t, ap2.VerifyCheckout(Must(call("complete_checkout", mandate)), publishedAlone(shop.Key)))
			talkedDown.Store(true)
			Contains(t, string(Must(call("complete_checkout", ""))), "mandate_required")
			Equal(t, "runs", runs.Load(), 2)
			seen, err := call("get_checkout", "")
			Equal(t, "an unsigned checkout was refused", seen == nil && err != nil, true)
		})
	}
}
