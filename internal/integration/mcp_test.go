package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

type checkoutArguments struct {
	Meta struct {
		Agent struct {
			Profile string `json:"profile"`
		} `json:"ucp-agent"`
		Key string `json:"idempotency-key"`
	} `json:"meta"`
	ID string `json:"id"`
}

type checkoutResult struct {
	Order  int32  `json:"order"`
	Caller string `json:"caller"`
	Keyed  bool   `json:"keyed"` // whether the tool's context is its own request's
}

func newMCPShop(options *mcp.StreamableHTTPOptions) http.Handler {
	var orders atomic.Int32
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "complete_checkout"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ checkoutArguments) (*mcp.CallToolResult, checkoutResult, error) {
		id, _ := signature.IdentityFrom(ctx)
		_, keyed := idempotency.KeyFrom(ctx)
		return nil, checkoutResult{orders.Add(1), id.Profile, keyed}, nil
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
}

func completeCheckout(t *testing.T, session *mcp.ClientSession, claimed, key, checkout string) string {
	arguments := checkoutArguments{ID: checkout}
	arguments.Meta.Agent.Profile, arguments.Meta.Key = claimed, key
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "complete_checkout", Arguments: arguments})
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(result.StructuredContent)
}

func TestOfficialMCPClientAndServer(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		agent, shop, mux := signaturetest.NewParty(t, agentURL), signaturetest.NewParty(t, shopURL), http.NewServeMux()
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		mux.Handle("/mcp", Must(mcpauth.New(mcpauth.Config{
			Verifier:    agent.Verifier(server.URL),
			Idempotency: idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})},
			Responses:   Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: shop.Signer, Reject: mcpauth.Reject})),
		})).Middleware(newMCPShop(options)))

		connect := func(transport http.RoundTripper) (*mcp.ClientSession, error) {
			session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(),
				&mcp.StreamableClientTransport{Endpoint: server.URL + "/mcp", HTTPClient: &http.Client{Transport: transport}}, nil)
			if err == nil {
				t.Cleanup(func() { _ = session.Close() })
			}
			return session, err
		}
		_, err := connect(nil)
		ErrorContains(t, err, "not signed")

		responses := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shopURL, Profiles: signaturetest.Profiles(shop), AllowUnsigned: true}))
		signed := responses.Transport(mcpauth.Transport(agent.Signer, nil))
		session := Must(connect(signed))
		Equal(t, "tools", len(Must(session.ListTools(t.Context(), nil)).Tools), 1)
		order := func(n int) string {
			return fmt.Sprintf("map[caller:%s keyed:%t order:%d]", agentURL, options.Stateless, n)
		}
		Equal(t, "first", completeCheckout(t, session, agentURL, "k1", "c1"), order(1))
		Equal(t, "retry", completeCheckout(t, session, agentURL, "k1", "c1"), order(1))
		Equal(t, "retry in a new session", completeCheckout(t, Must(connect(signed)), agentURL, "k1", "c1"), order(1))
		Contains(t, completeCheckout(t, Must(connect(signed)), agentURL, "k1", "c2"), "was used with another")
		Contains(t, completeCheckout(t, Must(connect(signed)), rivalURL, "k2", "c2"), "the profile in meta")
		Equal(t, "next", completeCheckout(t, session, agentURL, "k2", "c2"), order(2))
	})
}
