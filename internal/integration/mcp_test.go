package integration

import (
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/ucpsig/ucpsig/internal/fixture"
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

func TestAToolSeesItsOwnCallerAndKey(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		shop, agent := serveToolShop(t, options, nil), newBuyingAgent(t)
		_, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: shop.origin + "/mcp"}, nil)
		ErrorContains(t, err, "not signed")

		session := shop.connect(t, agent, "")
		params := toolCall("complete_checkout", "c", "k")
		params.Arguments.(*toolArguments).Meta.Agent.Profile = rivalURL
		Contains(t, callTool(t.Context(), session, params), "the profile in meta")
		Contains(t, callTool(t.Context(), session, toolCall("complete_checkout", "c", "k")), `"keyed":true`)
	})
}
