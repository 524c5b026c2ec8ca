package ucpsig

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/owner"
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
	// on REST too. For anything else it is empty, also if the request is only spelt like an operation.
	Operation string

	// Owner is what to store with each checkout, cart, booking, order or task that this caller
	// creates, for MerchantConfig.Owner to give back. It is the platform's profile URL, or
	// [Anyone] for an anonymous caller. With a buyer, a space and the Subject follow.
	Owner string

	Subject      string            // from MerchantConfig.Authenticate
	Version      string            // the UCP release that both sides use
	Capabilities map[string]string // the name and version of each capability that both sides have

	// Platform is the profile that the request named. For an anonymous caller it is
	// only a claim, which served to negotiate.
	Platform *profile.Document

	profileURL  string // of Platform
	continueURL string
	agreement   profile.Agreement
}

// CallerFrom returns the caller of a request that came through [Merchant.REST] or
// [Merchant.MCP], anonymous ones included. It reports false for any other context.
func CallerFrom(ctx context.Context) (Caller, bool) {
	caller, ok := ctx.Value(ctxkey.Caller).(Caller)
	return caller, ok
}

// UCP returns the value of the "ucp" member of a response to an operation of this
// capability, such as "dev.ucp.shopping.checkout".
func (c Caller) UCP(capability string) json.RawMessage { return c.agreement.UCP(capability) }

// Incompatible returns the body of UCP's capabilities_incompatible answer. Send it with
// status 200, or as an MCP tool's structured result, when Capabilities lacks the capability.
func (c Caller) Incompatible(capability string) json.RawMessage {
	return c.agreement.Incompatible(capability, c.continueURL)
}

// negotiate sets x.caller. After an error the caller has the shop's own version and no
// capabilities, which serves report-only mode.
func (m *Merchant) negotiate(x *request) *signature.Error {
	id := x.checked.Identity
	ours := m.party.document()
	c := &Caller{
		Identity:    id,
		Operation:   x.call.Operation,
		Owner:       ownerOf(x.checked),
		Subject:     id.Subject,
		Version:     ours.Version(),
		Platform:    id.Document,
		profileURL:  id.Profile,
		continueURL: m.cfg.ContinueURL,
		agreement:   profile.Agreement{Version: ours.Version(), Business: ours},
	}
	x.caller = c

	named, failure := m.namedProfile(x)
	if named == "" {
		return failure
	}
	x.outcome.Profile = cmp.Or(x.outcome.Profile, httpx.WithoutQuery(named))
	if named != id.Profile {
		document, err := m.party.profiles.Profile(x.r.Context(), named, "")
		if err != nil {
			return m.profileError(err)
		}
		c.Platform = document
		c.profileURL = named
	}

	agreement, err := profile.Negotiate(x.r.Context(), ours, c.Platform, m.party)
	if _, unsupported := errors.AsType[*profile.VersionError](err); unsupported {
		return m.profileError(err)
	}
	if err == nil && m.cfg.AP2.Checkout == nil && ap2.Active(agreement.Capabilities) {
		err = errors.New("an older profile offers AP2, and MerchantConfig.AP2 is not set")
	}
	if err != nil {
		return signature.NewError(signature.CodeUnavailable,
			"this shop cannot use its own profile for your UCP version, so nothing was run", err)
	}
	c.agreement = agreement
	c.Version = agreement.Version
	c.Capabilities = agreement.Capabilities
	return nil
}

// namedProfile returns the URL of the profile to negotiate with. For MCP's own messages, such
// as initialize, there may be none.
func (m *Merchant) namedProfile(x *request) (string, *signature.Error) {
	id := x.checked.Identity
	url := id.Profile
	var err error
	switch {
	case id.KeyID != "": // the verifier has read UCP-Agent
	case x.call.Binding == wire.REST || namesAgent(x.r):
		url, err = profile.ParseAgent(x.r.Header)
	case x.call.Profile != "":
		url, err = profile.NormalizeURL(x.call.Profile)
	case url != "": // the token stands in
	case x.call.IsToolsCall():
		return "", signature.NewError(signature.CodeInvalidProfileURL,
			`the call must name its platform's profile in meta["ucp-agent"].profile`, nil)
	case x.call.Operation != "":
		return "", signature.NewError(signature.CodeInvalidProfileURL,
			"the call must name its platform's profile in _meta.ucp.profile", nil)
	}
	if err != nil {
		return "", m.profileError(err)
	}
	return url, nil
}

func namesAgent(r *http.Request) bool { return len(r.Header["Ucp-Agent"]) > 0 }

// checkMeta refuses an MCP call that names another platform or key than its request does.
func (m *Merchant) checkMeta(x *request) *signature.Error {
	sender := x.checked.Identity.Profile
	if x.call.Profile == "" || (sender == "" && !namesAgent(x.r)) {
		return x.call.CheckKey(x.r.Header)
	}
	inMeta, err := profile.NormalizeURL(x.call.Profile)
	var agrees bool
	switch {
	case err != nil:
	case namesAgent(x.r):
		inHeader, _ := profile.ParseAgent(x.r.Header) // a broken one agrees with nothing
		agrees = inMeta == inHeader
	default:
		agrees, err = owner.Claimant{URL: inMeta}.Is(x.r.Context(), sender, m.party.profiles)
	}
	if !agrees {
		return signature.NewError(signature.CodeProfileNotTrusted,
			"the profile in meta is not the one that UCP-Agent or the credentials name", err)
	}
	return x.call.CheckKey(x.r.Header)
}

func (m *Merchant) profileError(err error) *signature.Error {
	failure := signature.ProfileError(err)
	failure.ContinueURL = m.cfg.ContinueURL
	return failure
}
