package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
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
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

type checkoutArguments struct {
	Meta struct {
		Agent struct {
			Profile string `json:"profile"`
		} `json:"ucp-agent"`
		Key *string `json:"idempotency-key,omitempty"`
	} `json:"meta"`
	ID string `json:"id"`
}

// serveCompletion serves a shop whose only tool is run.
func serveCompletion(t *testing.T, options *mcp.StreamableHTTPOptions, edit func(*ucpsig.MerchantConfig),
	run func(context.Context) (*mcp.CallToolResult, error),
) *toolShop {
	mux, origin := serveMux(t)
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	server.AddTool(&mcp.Tool{Name: "complete_checkout", InputSchema: json.RawMessage(`{"type":"object"}`)},
		func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return run(ctx) })
	mux.Handle("/mcp", newDoorShop(mux, origin, edit).MCP(streamable(server, options)))
	return &toolShop{origin: origin}
}

func streamable(server *mcp.Server, options *mcp.StreamableHTTPOptions) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
}

// signingOnly returns a client that signs, and neither retries nor reads. The shop has to know its buyer.
func signingOnly(t *testing.T) (*http.Client, profile.Source) {
	buyer := newBuyer(t, agentURL, Checkout)
	return &http.Client{Transport: buyer.Signer.Transport(nil)}, signaturetest.Profiles(buyer)
}

// eachMCPVersion runs test with each kind of server, on the last version with sessions and the first without.
func eachMCPVersion(t *testing.T, test func(t *testing.T, options *mcp.StreamableHTTPOptions, version string)) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		for _, version := range []string{"2025-11-25", "2026-07-28"} {
			t.Run(version, func(t *testing.T) { test(t, options, version) })
		}
	})
}

// rawCallIn pays for checkout "c" under key "k" in a version of MCP.
func rawCallIn(version string, client *http.Client, origin string) (*http.Response, string) {
	header := []string{"Idempotency-Key", "k", "Mcp-Protocol-Version", version}
	if version < "2026-07-28" {
		return rawCall(client, origin, "", header...)
	}
	meta := `"io.modelcontextprotocol/protocolVersion":"` + version + `","io.modelcontextprotocol/clientCapabilities":{}`
	return rawCall(client, origin, meta, append(header, "Mcp-Method", "tools/call", "Mcp-Name", "complete_checkout")...)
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

func TestAStatefulServerIsRefusedBeforeAnyToolRuns(t *testing.T) {
	for name, options := range map[string]*mcp.StreamableHTTPOptions{"the default": nil, "JSON": {JSONResponse: true}} {
		for version, refusal := range map[string]string{
			"2025-03-26": "invalid during session initialization",
			"2025-11-25": "invalid during session initialization",
			"2026-07-28": "-32022",
		} {
			t.Run(name+", "+version, func(t *testing.T) {
				client, profiles := signingOnly(t)
				codes := make(chan signature.Code, 10)
				shop := serveToolShop(t, options, func(cfg *ucpsig.MerchantConfig) {
					cfg.Profiles = profiles
					cfg.Observe = func(_ *http.Request, o ucpsig.Outcome) {
						if o.Code != "" {
							codes <- o.Code
						}
					}
				})
				_, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(),
					&mcp.StreamableClientTransport{Endpoint: shop.origin + "/mcp", HTTPClient: client},
					&mcp.ClientSessionOptions{ProtocolVersion: version})
				if err == nil {
					t.Fatal("a session was opened")
				}
				Equal(t, "the shop's reason", <-codes, "sessions_not_served")

				resp, body := rawCallIn(version, client, shop.origin) // with no initialize
				Contains(t, body, refusal)
				Equal(t, "the session", resp.Header.Get("Mcp-Session-Id"), "")
				Equal(t, "charges", shop.count("c"), 0)
			})
		}
	}
}

func TestAToolThatActsAndReturnsInvalidParamsRunsOnce(t *testing.T) {
	eachMCPVersion(t, func(t *testing.T, options *mcp.StreamableHTTPOptions, version string) {
		var runs atomic.Int32
		client, profiles := signingOnly(t)
		shop := serveCompletion(t, options, func(cfg *ucpsig.MerchantConfig) { cfg.Profiles = profiles },
			func(context.Context) (*mcp.CallToolResult, error) {
				runs.Add(1)
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "the address is wrong"}
			})
		for range 2 {
			_, body := rawCallIn(version, client, shop.origin)
			Contains(t, body, "the address is wrong")
		}
		Equal(t, "runs", runs.Load(), 1)
	})
}

func TestOutcomeFailedOnBothSidesOfTheSDK(t *testing.T) {
	eachMCPVersion(t, func(t *testing.T, options *mcp.StreamableHTTPOptions, version string) {
		for name, c := range map[string]struct {
			result *mcp.CallToolResult
			err    error
			failed bool
		}{
			"a result":         {result: &mcp.CallToolResult{}},
			"an error result":  {result: &mcp.CallToolResult{IsError: true}, failed: true},
			"a JSON-RPC error": {err: &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "no"}, failed: true},
		} {
			outcomes := make(chan ucpsig.Outcome, 2)
			observe := func(_ *http.Request, o ucpsig.Outcome) {
				if o.Operation == "complete_checkout" {
					outcomes <- o
				}
			}
			shop := serveCompletion(t, options, func(cfg *ucpsig.MerchantConfig) { cfg.Observe = observe },
				func(context.Context) (*mcp.CallToolResult, error) { return c.result, c.err })
			agent := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Observe = observe })
			for _, isReplay := range []bool{false, true} {
				callTool(t.Context(), shop.connect(t, agent, version), toolCall("complete_checkout", "c", "k"))
				for _, o := range []ucpsig.Outcome{<-outcomes, <-outcomes} {
					what := fmt.Sprintf("%s, outgoing %t: ", name, o.Outgoing)
					Equal(t, what+"Failed", o.Failed, c.failed)
					Equal(t, what+"Replayed", o.Replayed, isReplay)
				}
			}
		}
	})
}

// The SDK hides the end of a request's context from its tool, unless it is told otherwise.
func TestAToolsContextEndsAtHandlerTimeoutOnlyIfTheSDKPassesItOn(t *testing.T) {
	eachMCPVersion(t, func(t *testing.T, options *mcp.StreamableHTTPOptions, version string) {
		for _, propagates := range []bool{false, true} {
			options := *options
			options.PropagateRequestCancellation = propagates
			requests := make(chan context.Context, 2)
			options.OnRequestSummary = func(ctx context.Context, _ mcp.StreamableHTTPRequestSummary) { requests <- ctx }
			client, profiles := signingOnly(t)
			hasEnded := make(chan bool, 2)
			shop := serveCompletion(t, &options, func(cfg *ucpsig.MerchantConfig) {
				cfg.Profiles = profiles
				cfg.HandlerTimeout = 300 * time.Millisecond
			}, func(ctx context.Context) (*mcp.CallToolResult, error) {
				<-(<-requests).Done()
				if _, hasDeadline := ctx.Deadline(); hasDeadline {
					<-ctx.Done()
				}
				hasEnded <- ctx.Err() != nil
				return &mcp.CallToolResult{}, nil
			})
			rawCallIn(version, client, shop.origin)
			retry, _ := rawCallIn(version, client, shop.origin)
			Equal(t, "the retry is a replay", retry.Header.Get(idempotency.ReplayedHeader), "true")
			Equal(t, "the tool's context ended", <-hasEnded, propagates && version == "2026-07-28")
		}
	})
}
