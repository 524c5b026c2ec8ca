package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// serveForeignProfile starts a shop that has no keys, and so far only its profile.
func serveForeignProfile(t *testing.T) (*http.ServeMux, string) {
	mux, origin := serveMux(t)
	mux.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(ShopProfile(thisRelease, origin, Checkout))
	})
	return mux, origin
}

// serveForeignShop serves the SDK with nothing of ours in front. It ignores keys, and the answer
// to its first charge is lost. marks is how its schemas end for the id, the profile and the key.
func serveForeignShop(t *testing.T, options *mcp.StreamableHTTPOptions, marks [3]string) *toolShop {
	mux, origin := serveForeignProfile(t)
	shop := &toolShop{origin: origin}
	schema := json.RawMessage(fmt.Sprintf(`{"type":"object","required":["id","meta"],"properties":{
		"id":{"type":"string"%s},
		"meta":{"type":"object","properties":{
			"ucp-agent":{"type":"object","properties":{"profile":{"type":"string"%s}}},
			"idempotency-key":{"type":"string"%s}}}}}`, marks[0], marks[1], marks[2]))
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	for _, name := range []string{"get_checkout", "complete_checkout"} {
		mcp.AddTool(server, &mcp.Tool{Name: name, InputSchema: schema},
			func(_ context.Context, r *mcp.CallToolRequest, in checkoutArguments) (*mcp.CallToolResult, any, error) {
				if name == "complete_checkout" {
					if shop.first != nil {
						shop.first(r)
					}
					shop.charge(in.ID)
				}
				var order string
				if shop.count(in.ID) > 0 {
					order = "shown by " + name
				}
				return nil, json.RawMessage(checkoutJSON(in.ID, order)), nil
			})
	}
	tools := streamable(server, options)
	var hasLost atomic.Bool
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(peek(r), "complete_checkout") && !hasLost.Swap(true) {
			tools.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		tools.ServeHTTP(w, r)
	})
	return shop
}

func TestAPlatformBuysFromAnSDKShopThatIsNotBuiltOnUs(t *testing.T) {
	mirrored := [3]string{`,"x-mcp-header":"Id"`, `,"x-mcp-header":"Agent"`, `,"x-mcp-header":"Key"`}
	for name, c := range map[string]struct {
		options *mcp.StreamableHTTPOptions
		marks   [3]string
		version string
	}{
		"sessions":              {version: "2025-11-25"},
		"sessions, JSON":        {version: "2025-11-25", options: &mcp.StreamableHTTPOptions{JSONResponse: true}},
		"a header for the id":   {version: "2026-07-28", options: &mcp.StreamableHTTPOptions{Stateless: true}, marks: [3]string{mirrored[0]}},
		"headers for meta, too": {version: "2026-07-28", options: &mcp.StreamableHTTPOptions{Stateless: true}, marks: mirrored},
	} {
		for kind, key := range map[string]*string{"no key": nil, "an empty key": new(""), "its own key": new("k")} {
			t.Run(name+", "+kind, func(t *testing.T) {
				shop := serveForeignShop(t, c.options, c.marks)
				session := shop.connect(t, newDoorAgent(t, thisRelease, ucpsig.RetryConfig{For: 30 * time.Second}, Checkout), c.version)
				Must(session.ListTools(t.Context(), nil)) // which tells the SDK what to mirror
				buy := func(id string) string {
					in := checkoutArguments{ID: id}
					in.Meta.Key = key
					return callTool(t.Context(), session, &mcp.CallToolParams{Name: "complete_checkout", Arguments: in})
				}
				Contains(t, buy("thé"), "shown by get_checkout")
				Equal(t, "charges", shop.count("thé"), 1)
				Contains(t, buy("next"), "shown by complete_checkout")
			})
		}
	}
}

func TestAStreamThatTheToolClosesStillGivesItsOrder(t *testing.T) {
	shop := serveForeignShop(t, &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)}, [3]string{})
	shop.first = func(r *mcp.CallToolRequest) *mcp.CallToolResult {
		r.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: 10 * time.Millisecond})
		time.Sleep(50 * time.Millisecond) // so that the checkout is still shown open
		return nil
	}
	session := shop.connect(t, newDoorAgent(t, thisRelease, ucpsig.RetryConfig{For: 30 * time.Second}, Checkout), "2025-11-25")
	for _, id := range []string{"lost", "next"} {
		for range 2 {
			Contains(t, callTool(t.Context(), session, toolCall("complete_checkout", id, "key of "+id)), "shown by")
		}
		Equal(t, "charges", shop.count(id), 1)
	}
}
