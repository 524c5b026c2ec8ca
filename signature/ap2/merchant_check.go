package ap2

// A completion needs a mandate if the shop requires one of everybody, if AP2 was
// negotiated for the request, or if the checkout was ever signed. In the first two
// cases the mandate is checked before the checkout is looked up, so that a caller
// without a valid one cannot learn which checkouts exist.

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// CheckMandates keeps a completion from next unless it has a valid mandate, or AP2
// was negotiated neither for the request nor for its checkout. A refusal is UCP's
// error envelope with status 200, and does not use up the idempotency key.
//
// Mount it inside the idempotency guard, so that the retry of a completed purchase
// is replayed even after its mandate has expired. If [idempotency.MayHaveRun], the
// buyer may have been charged. The mandate's expiry and the checkout's status then do
// not count, and any other refusal is sent as response_not_kept.
func (m *Merchant) CheckMandates(binding Binding, next http.Handler) http.Handler {
	return m.middleware(binding, next, func(x *exchange, next http.Handler) {
		failure := x.readCall()
		if failure == nil && x.call.Effect == wire.Completes {
			failure = x.checkCompletion()
		}
		if failure != nil {
			x.refuseUnrun(failure)
			return
		}
		next.ServeHTTP(x.w, x.r)
	})
}

type mandateKey struct{}

// MandateFrom returns the mandate that [Merchant.CheckMandates] verified for a request.
// The checkout can change between that check and the charge, so charge the totals
// in Mandate.Checkout, or compare them with your own inside your transaction.
// In a stateful MCP session a tool does not get its own request's context, so
// there it reports false.
func MandateFrom(ctx context.Context) (Mandate, bool) {
	m, ok := ctx.Value(mandateKey{}).(Mandate)
	return m, ok
}

// asOutcome marks a refusal as the operation's own answer.
func asOutcome(failure *signature.Error) *signature.Error {
	failure.Status = http.StatusOK
	return failure
}

func notFound() *signature.Error {
	return asOutcome(refuse("not_found", "there is no checkout with this id"))
}

func (x *exchange) checkCompletion() *signature.Error {
	id, err := x.call.ResourceID()
	if err != nil {
		return ambiguous(err)
	}
	needed, failure := x.needsMandate(id)
	if failure != nil || !needed {
		return failure
	}
	mandate, failure := x.readMandate(id)
	if failure != nil {
		return failure
	}
	current, failure := x.lookUp(id)
	if failure != nil {
		return failure
	}
	if current == nil {
		return notFound()
	}
	if failure := mandate.checkAgainst(Purchase{Checkout: current, MayHaveRun: idempotency.MayHaveRun(x.r.Context())}); failure != nil {
		return asOutcome(failure)
	}
	x.r = x.r.WithContext(context.WithValue(x.r.Context(), mandateKey{}, mandate.Mandate))
	return nil
}

func (x *exchange) needsMandate(id string) (bool, *signature.Error) {
	if x.cfg.RequireMandate || (x.negotiated && x.call.MayBeUCPCompletion()) {
		return true, nil
	}
	current, failure := x.lookUp(id)
	switch {
	case failure != nil:
		return false, failure
	case current == nil && x.call.MayBeUCPCompletion():
		return false, notFound() // an id that we read differently from the router ends here too
	case current == nil:
		return false, nil // the shop's own operation completes something else
	case x.negotiated || showsAP2(current):
		return true, nil
	}
	signed, err := x.isMarked(signedCheckout, id)
	if err != nil {
		return false, failureOf(err)
	}
	return signed, nil
}

// lookUp returns the checkout with this id as it stands, or nil. It asks the shop once.
func (x *exchange) lookUp(id string) ([]byte, *signature.Error) {
	if x.checkout != nil || id == "" {
		return x.checkout, nil
	}
	data, err := x.cfg.Checkout(x.r.Context(), id)
	if err != nil {
		return nil, signature.NewError(signature.CodeUnavailable,
			"the checkout could not be looked up, so nothing was run", err)
	}
	if len(data) == 0 || string(data) == "null" {
		return nil, nil
	}
	current, _ := jsonobj.Parse(trimBOM(data))
	if current.Text("id") != id {
		return nil, notFound() // the shop takes this spelling for a checkout whose mark we would miss
	}
	x.checkout = data
	return data, nil
}

// showsAP2 reports whether a checkout itself says that it was made under AP2.
func showsAP2(checkoutJSON []byte) bool {
	c, _ := jsonobj.Split(trimBOM(checkoutJSON))
	capabilities := c.At("ucp", "capabilities") // an object or, in the first release, an array
	isListed := func(name string) bool { return bytes.Contains(capabilities, jsonobj.Quote(name)) }
	return c.At("ap2", "merchant_authorization") != nil || slices.ContainsFunc(capabilityNames[:], isListed)
}

// readMandate returns the request's mandate if that is genuine, and is for this id.
func (x *exchange) readMandate(id string) (genuine, *signature.Error) {
	body, failure := x.readBody()
	if failure != nil {
		return genuine{}, failure
	}
	token, err := x.call.Mandate(body)
	if err != nil {
		return genuine{}, ambiguous(err)
	}
	p, failure := x.purchase(token)
	if failure != nil {
		return genuine{}, failure
	}
	p.MayHaveRun = idempotency.MayHaveRun(x.r.Context())
	mandate, failure := authenticate(token, p)
	if failure == nil {
		failure = mandate.checkAddress(id, p.BusinessURL)
	}
	if failure != nil {
		return genuine{}, asOutcome(failure)
	}
	return mandate, nil
}

// purchase gathers the two parties. It asks for a trusted platform's profile again if
// the mandate names a key that the negotiated one lacks.
func (x *exchange) purchase(token string) (Purchase, *signature.Error) {
	ctx := x.r.Context()
	p := Purchase{BusinessURL: x.cfg.ProfileURL, Business: x.cfg.Profile(), Platform: x.platform, Now: x.cfg.Now()}
	platformURL, err := profile.NormalizeURL(x.platformURL)
	if err == nil && x.cfg.Trust != nil {
		p.PlatformTrusted = x.cfg.Trust(ctx, platformURL)
	}
	if !p.PlatformTrusted || x.cfg.Profiles == nil {
		return p, nil
	}
	header, _ := jws.Split(token).ReadHeader() // authenticate reports a bad one
	_, err = p.Platform.Keys().Find(header.KeyID)
	keyMayBeNew := header.KeyID != "" && errors.Is(err, jwk.ErrNotFound)
	if !keyMayBeNew {
		return p, nil
	}
	p.Platform, err = x.cfg.Profiles.Profile(ctx, platformURL, header.KeyID)
	if err != nil {
		return p, signature.ProfileError(err)
	}
	return p, nil
}
