package integration

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// talkedDown serves each profile without its capabilities of AP2, once it is on.
type talkedDown struct {
	profile.Source
	on atomic.Bool
}

func (s *talkedDown) Profile(ctx context.Context, url, keyID string) (*profile.Document, error) {
	document, err := s.Source.Profile(ctx, url, keyID)
	if err != nil || !s.on.Load() {
		return document, err
	}
	var edited struct {
		UCP  json.RawMessage `json:"ucp"`
		Keys json.RawMessage `json:"keys"`
	}
	Must(0, json.Unmarshal(document.Raw(), &edited))
	Must(0, json.Unmarshal(AgentProfile(thisRelease, "https://agent.example", Checkout), &struct{ UCP *json.RawMessage }{&edited.UCP}))
	return profile.Parse(Must(json.Marshal(edited)))
}

func TestAP2CannotBeTalkedDownThroughTheSDK(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		profiles := &talkedDown{Source: Must(profile.NewResolver(profile.ResolverConfig{Network: onLoopback}))}
		shop := serveToolShop(t, options, func(cfg *ucpsig.MerchantConfig) {
			offerAP2(cfg)
			cfg.Profiles = profiles
		})
		session := shop.connect(t, newDoorAgent(t, thisRelease, ucpsig.RetryConfig{}, Checkout, Mandates), "")
		Contains(t, callTool(t.Context(), session, toolCall("create_checkout", "c", "")), "merchant_authorization")

		profiles.on.Store(true)
		Contains(t, callTool(t.Context(), session, toolCall("complete_checkout", "c", "")), "mandate_required")
		Equal(t, "runs", shop.count("c"), 1)
		Contains(t, callTool(t.Context(), session, toolCall("create_checkout", "d", "")), "merchant_authorization_missing")
	})
}

// offerAP2 makes a shop take every platform's mandates.
func offerAP2(cfg *ucpsig.MerchantConfig) {
	cfg.Profile = ShopProfile(thisRelease, cfg.Origin, Checkout, Mandates)
	cfg.AP2.Checkout = func(_ context.Context, id string) ([]byte, error) { return json.Marshal(checkoutOf(id)) }
	cfg.AP2.Trust = func(context.Context, string) bool { return true }
}
