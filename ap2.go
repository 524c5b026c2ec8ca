package ucpsig

// This file has a Merchant's two steps for AP2. A completion needs a mandate if the shop
// requires one of everybody, if AP2 was negotiated for the request, or if the checkout was ever
// signed. In the first two cases the mandate is checked before the checkout is looked up, so that
// a caller without a valid one cannot learn which checkouts exist.

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// The kinds of thing that the store remembers as made under AP2. These words are stored.
const (
	signedCheckout = "ap2 checkout"
	signedTask     = "ap2 task" // an MCP task whose result is a checkout
)

// markKey is stored, so it must never change.
func (m *Merchant) markKey(kind, id string) string { return once.Hash(kind, m.party.url, id) }

// checkMandate sets x.mandate for a completion that needs one.
func (m *Merchant) checkMandate(x *request) *signature.Error {
	if m.cfg.AP2.Checkout == nil || x.call.Effect != wire.Completes {
		return nil
	}
	isAlwaysNeeded := m.cfg.AP2.RequireMandate || (ap2.Active(x.caller.Capabilities) && x.call.MayBeUCPCompletion())
	var current []byte
	if !isAlwaysNeeded {
		var failure *signature.Error
		current, failure = m.checkoutUnderAP2(x)
		if current == nil {
			return failure
		}
	}

	token, err := x.call.Mandate(x.body)
	if err != nil {
		return refusal.Malformed(err)
	}
	purchase, failure := m.purchase(x, token)
	if failure != nil {
		return failure
	}
	mandate, err := ap2.VerifyEvidence(token, purchase)
	if failure, refused := errors.AsType[*signature.Error](err); refused {
		return asOutcome(failure)
	}
	if agreed, _ := jsonobj.Split(mandate.Checkout); agreed.Text("id") != x.target.Checkout.ID {
		return asOutcome(signature.NewError(ap2.CodeScopeMismatch, `the mandate is for a checkout with another "id"`, nil))
	}

	if current == nil {
		current, failure = m.lookUpCheckout(x)
	}
	if current == nil {
		return cmp.Or(failure, x.notFound(x.checkoutKind(), nil))
	}
	purchase.Checkout = current
	if failure, refused := errors.AsType[*signature.Error](mandate.Matches(purchase)); refused {
		return asOutcome(failure)
	}
	x.mandate = mandate
	return nil
}

func (x *request) checkoutKind() string { return cmp.Or(x.target.Checkout.Kind, wire.Checkout) }

// lookUpCheckout returns the checkout as it stands, or nil if there is none.
func (m *Merchant) lookUpCheckout(x *request) ([]byte, *signature.Error) {
	if x.target.Checkout.ID == "" {
		return nil, nil
	}
	data, err := m.cfg.AP2.Checkout(x.run.Context(), x.target.Checkout.ID)
	if err != nil {
		return nil, signature.NewError(signature.CodeUnavailable,
			"the checkout could not be looked up, so nothing was run", err)
	}
	if len(data) == 0 || string(data) == "null" {
		return nil, nil
	}
	return data, nil
}

// checkoutUnderAP2 returns the checkout as it stands if it needs a mandate, and otherwise nil.
func (m *Merchant) checkoutUnderAP2(x *request) ([]byte, *signature.Error) {
	current, failure := m.lookUpCheckout(x)
	members, _ := jsonobj.Parse(bytes.TrimPrefix(current, []byte("\ufeff")))
	switch {
	case failure != nil:
		return nil, failure
	case current == nil && !x.call.MayBeUCPCompletion(): // the shop's own operation completes something else
		return nil, nil
	case current == nil, members.Text("id") != x.target.Checkout.ID: // or its mark is under another spelling
		return nil, x.notFound(x.checkoutKind(), nil)
	case ap2.Active(x.caller.Capabilities) || showsAP2(members):
		return current, nil
	}
	signed, err := m.underAP2.Has(x, m.markKey(signedCheckout, x.target.Checkout.ID), x.caller.profileURL)
	if err != nil {
		return nil, signature.NewError(signature.CodeUnavailable, "the record of signed checkouts is unavailable", err)
	}
	if !signed {
		return nil, nil
	}
	return current, nil
}

// showsAP2 reports whether a checkout itself says that it was made under AP2.
func showsAP2(checkout jsonobj.Object) bool {
	capabilities := checkout.At("ucp", "capabilities") // an object or, in the first release, an array
	return checkout.At("ap2", "merchant_authorization") != nil || bytes.Contains(capabilities, []byte(`.ap2_mandate"`))
}

// purchase gathers the two parties. A trusted platform's profile is asked for by the mandate's
// key, so that one from before a rotation is refreshed.
func (m *Merchant) purchase(x *request, token string) (ap2.Purchase, *signature.Error) {
	ctx := x.run.Context()
	platformURL := x.caller.profileURL
	p := ap2.Purchase{
		BusinessURL:     m.party.url,
		Business:        m.party.document(),
		Platform:        x.caller.Platform,
		PlatformTrusted: platformURL != "" && m.cfg.AP2.Trust != nil && m.cfg.AP2.Trust(ctx, platformURL),
		MayHaveRun:      x.run.IsResumed(),
	}
	keyID := jws.KeyID(token)
	if _, err := p.Platform.Keys().Find(keyID); err == nil || keyID == "" || !p.PlatformTrusted {
		return p, nil
	}
	var err error
	p.Platform, err = m.party.profiles.Profile(ctx, platformURL, keyID)
	if err != nil {
		return p, signature.ProfileError(err)
	}
	return p, nil
}

// checkoutSigner returns the Editor that signs each checkout in the reply, so that none is
// sent unsigned. MCP's own messages need name no profile, and so negotiate nothing.
func (m *Merchant) checkoutSigner(x *request) wire.Editor {
	negotiated := ap2.Active(x.caller.Capabilities)
	switch {
	case m.cfg.AP2.Checkout == nil:
		return wire.Editor{}
	case x.call.ListsTools():
		return wire.Editor{Edit: func(_ int, message []byte) ([]byte, error) { return wire.DeclareAP2(message), nil }}
	case !negotiated && !x.call.PollsTask() && !x.call.Listens():
		return wire.Editor{}
	}
	edit := func(status int, text []byte) ([]byte, error) {
		message := wire.ReadMessage(text)
		onCheckout, err := m.isOnCheckout(x, negotiated, message)
		if err != nil || (!onCheckout && !negotiated) {
			return nil, err
		}
		sign := func(c wire.Found) ([]byte, error) { return m.signCheckout(x, c) }
		return wire.Finder{OnCheckout: onCheckout, Status: status, Visit: sign}.Replace(message)
	}
	return wire.Editor{Edit: edit, Strict: (negotiated && x.call.OnCheckout()) || x.call.PollsTask()}
}

// isOnCheckout reports whether a message answers an operation on a checkout under AP2,
// at once or through a task. It marks a new task, so that every replica can tell later.
func (m *Merchant) isOnCheckout(x *request, negotiated bool, message wire.Message) (bool, error) {
	task, err := x.call.TaskIn(message)
	if err != nil {
		return false, err
	}
	onCheckout := negotiated && x.call.OnCheckout() && !task.IsNotification
	switch {
	case task.IsNew && negotiated:
		err = m.underAP2.Add(x, m.markKey(signedTask, task.ID), x.caller.profileURL)
	case task.HasResult:
		onCheckout, err = m.underAP2.Has(x, m.markKey(signedTask, task.ID), x.caller.profileURL)
	}
	if err != nil {
		return false, notSignedYet("its checkout", err)
	}
	return onCheckout, nil
}

func (m *Merchant) signCheckout(x *request, c wire.Found) ([]byte, error) {
	if c.Original != nil {
		return c.Original, nil
	}
	signed, err := ap2.SignCheckout(x, m.party.key.Load(), c.JSON)
	if unfit, ok := errors.AsType[*signature.Error](err); ok && unfit.Code == ap2.CodeAuthorizationInvalid {
		return nil, &signature.Error{
			Code:    refusal.ResponseNotKept,
			Status:  http.StatusInternalServerError,
			Message: "the request has run, but its answer cannot be signed until the shop mends it: " + unfit.Message,
		}
	}
	isFinal := wire.Answer{Status: c.Members.Text("status")}.IsFinal() // then its outcome need not wait on the store
	if err == nil && !isFinal {
		err = m.underAP2.Add(x, m.markKey(signedCheckout, c.Members.Text("id")), x.caller.profileURL)
	}
	if err != nil {
		return nil, notSignedYet("its checkout", err)
	}
	return signed, nil
}
