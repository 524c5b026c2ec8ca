package ucpsig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/owner"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// Anyone is the owner of what any caller may use, and the Owner of an anonymous [Caller].
const Anyone = "*"

// A Resource is something that a call names.
type Resource struct {
	Kind string // "checkout", "cart", "booking", "order" or "task"
	ID   string
}

// ownerOf returns Caller.Owner. Shops store it, so its form must never change.
func ownerOf(checked signature.Outcome) string {
	platform := cmp.Or(checked.Credentials.Profile, checked.Identity.Profile, Anyone)
	if buyer := checked.Identity.Subject; buyer != "" {
		return platform + " " + buyer
	}
	return platform
}

// checkOrderHasIdentity keeps orders from anonymous callers, whatever the policy and the owner.
func checkOrderHasIdentity(x *request) *signature.Error {
	namesOrder := slices.ContainsFunc(x.target.Named, func(r wire.Resource) bool { return r.Kind == wire.Order })
	if !namesOrder {
		return nil
	}
	return Policy{}.checkSender(x.checked)
}

// checkOwner refuses a call that names what is unknown or another's. The two look alike.
func (m *Merchant) checkOwner(x *request) *signature.Error {
	if m.cfg.Owner == nil {
		return nil
	}
	ctx := x.run.Context()
	for _, named := range x.target.Named {
		stored, err := m.cfg.Owner(ctx, Resource{Kind: named.Kind, ID: named.ID})
		if err != nil {
			return ownerUnknown(named.Kind, err)
		}
		if stored == "" {
			return x.notFound(named.Kind, nil)
		}
		if failure := m.checkOwns(ctx, x, named.Kind, stored); failure != nil {
			return failure
		}
	}
	return nil
}

var errAnothers = errors.New("it belongs to another platform or buyer")

// checkOwns compares the caller with the owner that the shop has stored.
func (m *Merchant) checkOwns(ctx context.Context, x *request, kind, stored string) *signature.Error {
	if stored == x.caller.Owner {
		return nil
	}
	id := x.checked.Identity
	platform, buyer, _ := strings.Cut(stored, " ")
	if buyer != "" && buyer != id.Subject {
		return x.notFound(kind, errAnothers)
	}
	if platform == Anyone {
		return nil
	}
	trusted, err := profile.NormalizeURL(platform)
	if err != nil {
		return x.notFound(kind, fmt.Errorf("MerchantConfig.Owner must return what Caller.Owner was, but its URL: %w", err))
	}
	if id.Profile == "" {
		return x.notFound(kind, errAnothers)
	}

	// A caller with a signature and a token has proved two URLs, which may be of two releases.
	urls := slices.Compact([]string{id.Profile, cmp.Or(x.checked.Credentials.Profile, id.Profile)})
	if slices.Contains(urls, trusted) {
		return nil
	}
	key, _ := id.Document.Keys().Find(id.KeyID) // it is zero if the request is not signed
	for _, url := range urls {
		isOwner, err := owner.Claimant{URL: url, Key: key}.Is(ctx, trusted, m.party.profiles)
		if isOwner {
			return nil
		}
		// Any other stranger would learn from a 503 that the thing exists.
		if err != nil && httpx.OriginOf(url) == httpx.OriginOf(trusted) {
			return ownerUnknown(kind, err)
		}
	}
	return x.notFound(kind, errAnothers)
}

func ownerUnknown(kind string, err error) *signature.Error {
	return signature.NewError(signature.CodeUnavailable,
		"the owner of the "+kind+" could not be looked up, so nothing was run; try again", err)
}

// isJanuary reports one of UCP's two releases of January 2026.
func isJanuary(version string) bool { return version < april8 }

// notFound is an error in January's releases and for MCP's own messages, and otherwise an outcome.
func (x *request) notFound(kind string, detail error) *signature.Error {
	err := signature.NewError(refusal.NotFound, "there is no "+kind+" with this id", detail)
	if isJanuary(x.caller.Version) || kind == wire.Task {
		return err
	}
	return asOutcome(err)
}
