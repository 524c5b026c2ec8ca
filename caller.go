package ucpsig

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
)

// A Caller is who sent a request to a [Merchant], and what was agreed with them.
type Caller struct {
	// Identity is the authenticated platform. Its Profile is empty for an anonymous
	// caller. Anyone can publish a profile, so you decide what each one may do.
	Identity signature.Identity

	Subject      string            // from MerchantConfig.Authenticate
	Version      string            // the UCP release that both sides use
	Capabilities map[string]string // the name and version of each capability that both sides have

	// Platform is the profile that the request named. For an anonymous caller it is
	// only a claim, which served to negotiate.
	Platform *profile.Document

	profileURL, continueURL string
	agreement               profile.Agreement
}

type callerKey struct{}

// CallerFrom returns the caller of a request that came through [Merchant.REST] or
// [Merchant.MCP], anonymous ones included. It reports false for any other context.
func CallerFrom(ctx context.Context) (Caller, bool) {
	c, ok := ctx.Value(callerKey{}).(Caller)
	return c, ok
}

// UCP returns the value of the "ucp" member of a response to an operation of this
// capability, such as "dev.ucp.shopping.checkout".
func (c Caller) UCP(capability string) json.RawMessage { return c.agreement.UCP(capability) }

// Incompatible returns the body of UCP's capabilities_incompatible answer. Send it with
// status 200, or as an MCP tool's structured result, when Capabilities lacks the capability.
func (c Caller) Incompatible(capability string) json.RawMessage {
	return c.agreement.Incompatible(capability, c.continueURL)
}

// negotiate puts the Caller in the context, or refuses the request.
func (m *Merchant) negotiate(next http.Handler, mcp bool) http.Handler {
	reject := rejectREST
	if mcp {
		reject = rejectMCP
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		c := Caller{Identity: id, Subject: id.Subject, Platform: id.Document, profileURL: id.Profile, continueURL: m.cfg.ContinueURL}
		c.agreement = profile.Agreement{Version: m.party.document().Version(), Business: m.party.document()} // if none is reached
		if err := m.agree(r, &c, mcp); err != nil && m.cfg.InsecureReportOnly {
			m.report(r, err)
		} else if err != nil {
			m.refused(r, err)
			reject(w, r, err)
			return
		}
		c.Version, c.Capabilities = c.agreement.Version, c.agreement.Capabilities
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
	})
}

func (m *Merchant) agree(r *http.Request, c *Caller, mcp bool) *signature.Error {
	if m.policy.RequireSignature && c.Identity.KeyID == "" {
		return signature.NewError(signature.CodeSignatureMissing, "this route needs a signature, whatever other credentials the request has", nil)
	}
	var err error
	if c.Platform == nil {
		switch call := mcpauth.CallFrom(r.Context()); {
		case !mcp || len(r.Header["Ucp-Agent"]) > 0:
			c.profileURL, err = profile.ParseAgent(r.Header)
		case call.Profile != "":
			c.profileURL, err = profile.NormalizeURL(call.Profile)
		case call.IsTool:
			return signature.NewError(signature.CodeInvalidProfileURL, `the call must name its platform's profile in meta["ucp-agent"].profile`, nil)
		default:
			return nil // MCP's own messages, such as initialize, have no meta
		}
		if err == nil {
			c.Platform, err = m.party.profiles.Profile(r.Context(), c.profileURL, "")
		}
	}
	if o := outcomeOf(r); o.Profile == "" {
		o.Profile, _, _ = strings.Cut(c.profileURL, "?")
	}
	var agreement profile.Agreement
	if err == nil {
		agreement, err = profile.Negotiate(r.Context(), m.party.document(), c.Platform, m.party)
		if err == nil && m.ap2 == nil && ap2.Active(agreement.Capabilities) {
			err = errors.New("an older profile offers AP2, and MerchantConfig.AP2 is not set")
		}
		if _, unsupported := errors.AsType[*profile.VersionError](err); err != nil && !unsupported {
			return signature.NewError(signature.CodeUnavailable, "this shop cannot use its own profile for your UCP version, so nothing was run", err)
		}
	}
	if err != nil {
		refusal := signature.ProfileError(err)
		refusal.ContinueURL = m.cfg.ContinueURL
		return refusal
	}
	c.agreement = agreement
	return nil
}
