package ap2

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// CheckMandates keeps a completion from next unless it has a valid mandate, or AP2
// was negotiated neither for the request nor for its checkout. A refusal is UCP's
// error envelope with status 200, and does not use up the idempotency key.
//
// Mount it inside the idempotency guard, so that the retry of a completed purchase
// is replayed even after its mandate has expired.
func (m *Merchant) CheckMandates(binding Binding, next http.Handler) http.Handler {
	return m.middleware(binding, next, func(x *exchange, next http.Handler) {
		failure := x.readOperation()
		if failure == nil && x.completes {
			failure = x.checkCompletion()
		}
		if failure != nil {
			x.turnAway(failure)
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

// outcome marks a refusal as the operation's own answer.
func outcome(failure *signature.Error) *signature.Error {
	failure.Status = http.StatusOK
	return failure
}

func (x *exchange) checkCompletion() *signature.Error {
	ctx := x.r.Context()
	data, err := x.cfg.Checkout(ctx, x.checkoutID)
	if err != nil {
		return signature.NewError(signature.CodeUnavailable, "the checkout could not be looked up, so nothing was run", err)
	}
	// An id that we read differently from the router ends here too.
	current, _ := jsonobj.Parse(trimBOM(data))
	if x.checkoutID == "" || current.Text("id") != x.checkoutID {
		return outcome(refuse("not_found", "there is no checkout with this id"))
	}
	if !x.cfg.RequireMandate && !Active(x.agreement.Capabilities) && !showsAP2(current) {
		if signed, failure := x.remembers(x.checkoutID); failure != nil || !signed {
			return failure
		}
	}
	token, failure := x.readMandate()
	if failure != nil {
		return failure
	}
	platformURL, err := profile.NormalizeURL(x.platformURL)
	p := Purchase{
		Checkout: data, BusinessURL: x.cfg.ProfileURL, Business: x.cfg.Profile(), Now: x.cfg.Now(),
		Platform: x.platform, PlatformTrusted: err == nil && x.cfg.Trust != nil && x.cfg.Trust(ctx, platformURL),
	}
	if p.PlatformTrusted && x.cfg.Profiles != nil {
		header, _ := splitJWS(token).readHeader() // verifyMandate reports a bad one
		if _, err := p.Platform.Keys().Find(header.KeyID); header.KeyID != "" && errors.Is(err, jwk.ErrNotFound) {
			if p.Platform, err = x.cfg.Profiles.Profile(ctx, platformURL, header.KeyID); err != nil {
				return signature.ProfileError(err)
			}
		}
	}
	mandate, failure := verifyMandate(token, p)
	if failure != nil {
		return outcome(failure)
	}
	x.r = x.r.WithContext(context.WithValue(ctx, mandateKey{}, mandate))
	return nil
}

// showsAP2 reports whether a checkout itself says that it was made under AP2.
func showsAP2(c jsonobj.Object) bool {
	capabilities := c.At("ucp", "capabilities") // an object or, in the first release, an array
	return c.At("ap2", "merchant_authorization") != nil ||
		slices.ContainsFunc(capabilityNames[:], func(name string) bool { return bytes.Contains(capabilities, jsonobj.Quote(name)) })
}

func (x *exchange) readMandate() (string, *signature.Error) {
	var read exact
	if x.binding == MCP { // the first releases have ap2 beside the checkout, not in it
		token := mandateIn(&read, read.object(x.arguments, "checkout"), x.arguments)
		return token, ambiguous(read.err)
	}
	data, failure := x.readBody()
	if failure != nil || len(data) == 0 {
		return "", failure
	}
	var body jsonobj.Object
	body, read.err = jsonobj.Parse(data)
	token := mandateIn(&read, body)
	return token, ambiguous(read.err)
}
