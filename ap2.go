package ucpsig

// This file has a Merchant's two steps for AP2. A completion needs a mandate if the shop
// requires one of everybody, if AP2 was negotiated for the request, or if the checkout was ever
// signed. In the first two cases a caller without a valid mandate gets the same refusal whether
// or not the checkout exists.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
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
	current, failure := m.lookUpCheckout(x)
	if failure != nil {
		return failure
	}
	needed, failure := m.needsMandate(x, current)
	if failure != nil || !needed {
		return failure
	}
	token, err := x.call.Mandate(x.body)
	if err != nil {
		return refusal.Malformed(err)
	}
	purchase, failure := m.purchase(x, token)
	if failure != nil {
		return failure
	}
	if current.members.Text("id") == x.target.Checkout.ID { // another spelling is answered as if unknown
		purchase.Checkout = current.data
	}
	mandate, err := verifyMandate(token, purchase, x.target.Checkout.ID)
	if failure, refused := errors.AsType[*signature.Error](err); refused {
		return asOutcome(failure)
	}
	if purchase.Checkout == nil {
		return x.notFound(x.checkoutKind(), nil)
	}
	x.mandate = mandate
	return nil
}

func (x *request) checkoutKind() string { return cmp.Or(x.target.Checkout.Kind, wire.Checkout) }

// verifyMandate gives a mandate for another checkout one refusal, whether or not this one exists.
func verifyMandate(token string, p ap2.Purchase, id string) (ap2.Mandate, error) {
	if p.Checkout != nil {
		return ap2.VerifyMandate(token, p)
	}
	mandate, err := ap2.VerifyEvidence(token, p)
	agreed, _ := jsonobj.Split(mandate.Checkout)
	if err == nil && id != "" && agreed.Text("id") == id {
		return mandate, nil
	}
	p.Checkout = fmt.Appendf(nil, `{"id":%s,"totals":[],"line_items":[]}`, jsonobj.Quote(id))
	return ap2.VerifyMandate(token, p)
}

// A shopCheckout is a checkout as it stands. It is zero if there is none.
type shopCheckout struct {
	data    []byte
	members jsonobj.Object
}

func (m *Merchant) lookUpCheckout(x *request) (shopCheckout, *signature.Error) {
	id := x.target.Checkout.ID
	if id == "" {
		return shopCheckout{}, nil
	}
	data, err := m.cfg.AP2.Checkout(x.run.Context(), id)
	if err != nil {
		return shopCheckout{}, signature.NewError(signature.CodeUnavailable,
			"the checkout could not be looked up, so nothing was run", err)
	}
	if len(data) == 0 || string(data) == "null" {
		return shopCheckout{}, nil
	}
	members, _ := jsonobj.Parse(bytes.TrimPrefix(data, []byte("\ufeff")))
	return shopCheckout{data: data, members: members}, nil
}

func (m *Merchant) needsMandate(x *request, current shopCheckout) (bool, *signature.Error) {
	negotiated := ap2.Active(x.caller.Capabilities)
	isUCP := x.call.MayBeUCPCompletion()
	switch {
	case m.cfg.AP2.RequireMandate || (negotiated && isUCP):
		return true, nil
	case current.data == nil && isUCP: // an id that we read differently from the router ends here too
		return false, x.notFound(x.checkoutKind(), nil)
	case current.data == nil: // the shop's own operation completes something else
		return false, nil
	case current.members.Text("id") != x.target.Checkout.ID: // its mark is under another spelling
		return false, x.notFound(x.checkoutKind(), nil)
	case negotiated || showsAP2(current.members):
		return true, nil
	}
	signed, err := m.underAP2.Has(x, m.markKey(signedCheckout, x.target.Checkout.ID), x.caller.profileURL)
	if err != nil {
		return false, signature.NewError(signature.CodeUnavailable, "the record of signed checkouts is unavailable", err)
	}
	return signed, nil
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
