package ucpsig

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// A Caller is who sent a request to a [Merchant], and what was agreed with them.
type Caller struct {
	// Identity is the authenticated platform. Its Profile is empty for an anonymous
	// caller. Anyone can publish a profile, so you decide what each one may do.
	Identity signature.Identity

	// Operation is what the request asks for, by its MCP name such as "complete_checkout",
	// on REST too. A tool of your own that is in MerchantConfig.Policies has its key there.
	// For anything else it is empty, also if the request is only spelt like an operation.
	Operation string

	Subject      string            // from MerchantConfig.Authenticate
	Version      string            // the UCP release that both sides use
	Capabilities map[string]string // the name and version of each capability that both sides have

	// Platform is the profile that the request named. For an anonymous caller it is
	// only a claim, which served to negotiate.
	Platform *profile.Document

	profileURL  string
	continueURL string
	agreement   profile.Agreement
}

// CallerFrom returns the caller of a request that came through [Merchant.REST] or
// [Merchant.MCP], anonymous ones included. It reports false for any other context.
func CallerFrom(ctx context.Context) (Caller, bool) {
	v, ok := ctx.Value(visitKey{}).(*visit)
	if !ok || v.caller == nil {
		return Caller{}, false
	}
	return *v.caller, true
}

// UCP returns the value of the "ucp" member of a response to an operation of this
// capability, such as "dev.ucp.shopping.checkout".
func (c Caller) UCP(capability string) json.RawMessage { return c.agreement.UCP(capability) }

// Incompatible returns the body of UCP's capabilities_incompatible answer. Send it with
// status 200, or as an MCP tool's structured result, when Capabilities lacks the capability.
func (c Caller) Incompatible(capability string) json.RawMessage {
	return c.agreement.Incompatible(capability, c.continueURL)
}

// negotiate returns the caller. With an error, the caller has the shop's own version
// and no capabilities, which serves report-only mode.
func (m *Merchant) negotiate(r *http.Request, id signature.Identity, call *wire.Call) (Caller, *signature.Error) {
	ours := m.party.document()
	v := visitOf(r)
	c := Caller{
		Identity:    id,
		Operation:   v.outcome.Operation,
		Subject:     id.Subject,
		Version:     ours.Version(),
		Platform:    id.Document,
		profileURL:  id.Profile,
		continueURL: m.cfg.ContinueURL,
		agreement:   profile.Agreement{Version: ours.Version(), Business: ours},
	}
	if c.Platform == nil {
		url, failure := m.claimedProfile(r, call)
		if url == "" {
			return c, failure
		}
		c.profileURL = url
		v.outcome.Profile = httpx.WithoutQuery(url)
		var err error
		c.Platform, err = m.party.profiles.Profile(r.Context(), url, "")
		if err != nil {
			return c, m.profileError(err)
		}
	}
	if v.outcome.Profile == "" { // a token stood in for UCP-Agent
		v.outcome.Profile = httpx.WithoutQuery(c.profileURL)
	}
	agreement, err := profile.Negotiate(r.Context(), ours, c.Platform, m.party)
	if _, unsupported := errors.AsType[*profile.VersionError](err); unsupported {
		return c, m.profileError(err)
	}
	if err == nil && m.ap2 == nil && ap2.Active(agreement.Capabilities) {
		err = errors.New("an older profile offers AP2, and MerchantConfig.AP2 is not set")
	}
	if err != nil {
		return c, signature.NewError(signature.CodeUnavailable,
			"this shop cannot use its own profile for your UCP version, so nothing was run", err)
	}
	c.agreement = agreement
	c.Version = agreement.Version
	c.Capabilities = agreement.Capabilities
	return c, nil
}

// claimedProfile returns the profile URL that a caller without an identity names. For
// MCP's own messages, such as initialize, there may be none.
func (m *Merchant) claimedProfile(r *http.Request, call *wire.Call) (string, *signature.Error) {
	var (
		url string
		err error
	)
	switch {
	case call.Binding == wire.REST || len(r.Header["Ucp-Agent"]) > 0:
		url, err = profile.ParseAgent(r.Header)
	case call.Profile != "":
		url, err = profile.NormalizeURL(call.Profile)
	case call.IsToolsCall():
		return "", signature.NewError(signature.CodeInvalidProfileURL,
			`the call must name its platform's profile in meta["ucp-agent"].profile`, nil)
	case call.Operation != "":
		return "", signature.NewError(signature.CodeInvalidProfileURL,
			"the call must name its platform's profile in _meta.ucp.profile", nil)
	}
	if err != nil {
		return "", m.profileError(err)
	}
	return url, nil
}

func (m *Merchant) profileError(err error) *signature.Error {
	refusal := signature.ProfileError(err)
	refusal.ContinueURL = m.cfg.ContinueURL
	return refusal
}
