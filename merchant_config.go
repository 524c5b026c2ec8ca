package ucpsig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// MerchantConfig configures a [Merchant]. Origin, Profile, Keys and Store are required,
// and so is Owner for most shops.
type MerchantConfig struct {
	// Origin is where platforms reach you, such as "https://shop.example". Signatures
	// are checked against it, whatever Host a proxy passes on.
	Origin string

	// Profile is your profile's JSON. Its keys are replaced by Keys.
	Profile []byte

	// Keys are all published, and the first one signs.
	Keys []*jwk.PrivateKey

	// Store remembers idempotency keys and their responses. Replicas must share it,
	// and so may any number of shops. See packages sqlstore and redisstore.
	Store idempotency.Store

	// Owner says whose a checkout, cart, booking, order or MCP task is, and nobody else's call
	// then reaches your handler. Store [Caller.Owner] with each one that you create, and return
	// it here, or "" if there is none with exactly this ID. An error gives 503.
	//
	// It is required if Profile offers any of the first four. A shop that checks in its own
	// handlers returns [Anyone]. For other rules, such as a buyer's orders from all platforms,
	// get the caller with [CallerFrom] and return its own Owner.
	Owner func(ctx context.Context, r Resource) (string, error)

	// MirrorSigningKeys also publishes the keys where verifiers on UCP 2026-04-08 look for
	// them. That happens by itself if the profile names such a version.
	MirrorSigningKeys bool

	// Releases lists the older UCP releases that your code also speaks, such as "2026-04-08".
	// A profile for each is derived from Profile, and ProfileHandler serves it at the main
	// profile's path, a slash and the release. One in OlderProfiles wins over a derived one.
	Releases []string

	// OlderProfiles are the profiles that the "supported_versions" of Profile names.
	// ProfileHandler serves each at its URL's path. One that is left out is fetched.
	OlderProfiles [][]byte

	// Authenticate checks a request's token, API key or client certificate, and is
	// called for signed requests too. It returns the zero value if there is none. An
	// error refuses the request: with 401, or as it is if it is a *signature.Error.
	Authenticate func(r *http.Request) (Credentials, error)

	// Admit is where a shop blocks callers or limits their rate. It is asked about every
	// request whose caller has passed the other checks, replays included, and before the key
	// is looked at, so its refusal uses up no key. An error refuses the request, also in
	// report-only mode: with 403, or as it is if it is a *signature.Error.
	Admit func(r *http.Request, caller Caller) error

	// Policies adds rules for single operations, on REST and MCP alike. A key is an
	// operation's MCP name, such as "search_catalog". If any operation is open to anonymous
	// callers, so are the MCP messages that a client needs to connect, such as initialize.
	Policies map[string]Policy

	// AllowAnonymous serves callers who neither sign nor have credentials for their
	// profile. They have no identity. A signature that fails is still refused.
	AllowAnonymous bool

	// AllowSecondRun runs the retry of a request that was interrupted, as by a crash.
	// Set it only if the handler commits its effect with sqlstore.Store.SaveAnswer, or under
	// a unique constraint on idempotency.KeyFrom, and gives that key to its payment processor.
	// By default such a retry is answered with response_not_kept.
	AllowSecondRun bool

	// InsecureReportOnly is for roll-outs. It lets through what would be refused for its
	// signature, credentials, version or lack of a key, and tells Observe the code.
	// A request with a key still runs once, Owner is still asked, an order still needs an
	// identity, and an AP2 mandate is still required.
	InsecureReportOnly bool

	// SignAllResponses signs every response that is not a stream. By default only the
	// responses that tell the outcome of a completion are signed.
	SignAllResponses bool

	// BindResponses makes a response's signature cover its request too, so that it fits
	// no other. Some deployed agents reject such signatures.
	BindResponses bool

	// AP2 is required if Profile offers the AP2 mandate capability.
	AP2 AP2Config

	// Observe is told each request's final outcome, once. It must not block.
	Observe func(r *http.Request, outcome Outcome)

	// Logger is told of refusals and of failures of the Store and the keys.
	Logger *slog.Logger

	// Network says where the URLs of profiles and webhooks may lead. By default that is
	// https on public addresses. On a laptop, set its AllowLoopback.
	Network profile.Network

	// Profiles finds platforms' profiles. Default: a *profile.Resolver under Network.
	// A host of many shops gives all of them the same one.
	Profiles profile.Source

	// Budget limits the bodies that are held in memory. Default: 256 MiB for this shop.
	// A host of many shops gives all of them the same one.
	Budget *signature.Budget

	// Webhooks configures [Merchant.Sender]. Leave its Signer, SignerFor and Network unset.
	Webhooks webhook.SenderConfig

	// MaxAge refuses older signatures, and those with no time. By default a signature may be as
	// old as Retention on a request that runs once, and an hour old on any other, such as a read.
	MaxAge time.Duration

	// HandlerTimeout is the deadline of a handler that holds a key or a checkout's turn, whose
	// context does not end when the client leaves. The default is 2 minutes.
	HandlerTimeout time.Duration

	ContinueURL    string           // a page where a buyer can go on without the agent, sent with some errors
	StrippedPrefix string           // the start of the path that a proxy in front removes
	Retention      time.Duration    // how long a key is kept; default 48 hours
	Lease          time.Duration    // how long a crashed replica blocks a key; default 30 seconds
	Limits         signature.Limits // on a request's headers and body
}

// AP2Config is what a [Merchant] needs for AP2, the extension in which a shop signs each
// checkout and the platform proves with a mandate that the buyer agreed to it.
type AP2Config struct {
	// Checkout returns the JSON of the checkout or booking session with this id as it stands,
	// or nil if there is none. It needs at least the id, currency, totals and line_items.
	// Whatever it has of status, payment and fulfillment is checked too.
	Checkout func(ctx context.Context, id string) ([]byte, error)

	// Trust reports whether you take the word of the platform at this profile URL that
	// the buyer agreed. By default you take nobody's, so every mandate is refused.
	Trust func(ctx context.Context, platformURL string) bool

	// RequireMandate also asks a mandate of platforms that did not negotiate AP2.
	RequireMandate bool
}

// validate checks cfg against the shop's own profiles. Its errors start with a field's name.
//
//nolint:staticcheck // see above
func (cfg *MerchantConfig) validate(shop *party) error {
	if cfg.Webhooks.Signer != nil || cfg.Webhooks.SignerFor != nil {
		return errors.New("Webhooks signs with Keys; leave its Signer and SignerFor unset")
	}
	if err := validatePolicies(cfg.Policies); err != nil {
		return fmt.Errorf("Policies: %w", err)
	}
	if err := cfg.AP2.validate(shop); err != nil {
		return fmt.Errorf("AP2: %w", err)
	}
	for _, document := range shop.documents() {
		if cfg.Owner == nil && slices.ContainsFunc(wire.OwnedCapabilities(), document.Lists) {
			return errors.New(ownerRequired)
		}
	}
	return nil
}

const ownerRequired = `Owner is required, or any caller could read, change and pay for what another has made. ` +
	`Store Caller.Owner with each checkout, cart, booking and order, and give it back:

	Owner: func(ctx context.Context, r ucpsig.Resource) (string, error) {
		return storedOwner(ctx, r.Kind, r.ID) // "" if there is no such thing
	},

A shop that checks in its own handlers returns ucpsig.Anyone`

func (cfg AP2Config) validate(shop *party) error {
	if cfg.Checkout == nil {
		if shop.offersAP2() || cfg.Trust != nil || cfg.RequireMandate {
			return errors.New("mandates are checked against the checkout as it stands, " +
				"so set Checkout, or take AP2 out of the profile")
		}
		return nil
	}
	hasAllProfiles := len(shop.document().SupportedVersions()) == len(shop.older)
	if hasAllProfiles && !shop.offersAP2() {
		return errors.New("no platform could negotiate it; list dev.ucp.common.payment.ap2_mandate " +
			"in the profile, with the profile's version and a schema on ucp.dev")
	}
	return nil
}
