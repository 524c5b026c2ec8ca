package ap2

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	mandateKind = "mandate.checkout.1"
	bindingType = "kb+jwt"
	skewSeconds = 60 // how far the issuer's clock may be from ours
)

// A Purchase is what a business knows when it is asked to complete a checkout.
type Purchase struct {
	// Checkout is the checkout as it stands, which is what would be charged for.
	// It need not be signed.
	Checkout []byte

	// BusinessURL and Business are the business's own profile URL and profile.
	BusinessURL string
	Business    *profile.Document

	// Platform is the profile of the platform that sent the mandate.
	Platform *profile.Document

	// PlatformTrusted says that the business takes this platform's word that the
	// buyer agreed. Anyone can publish a profile and sign a mandate, so every
	// mandate is refused without it.
	PlatformTrusted bool

	// MayHaveRun says that an earlier attempt at this very request was interrupted. Set it
	// to what idempotency.MayHaveRun reports in the handler, and to nothing else. That attempt
	// may have charged while the mandate was in date, and may be what finished the checkout,
	// so neither the mandate's expiry nor the checkout's status then counts against it.
	MayHaveRun bool

	// Now is the time to check the expiry against. The zero value means time.Now.
	Now time.Time
}

// A Mandate is a checkout mandate that passed [VerifyMandate].
type Mandate struct {
	Token    string          // the mandate as it was sent, which is the evidence to keep
	KeyID    string          // of the platform's key that signed it
	Checkout json.RawMessage // what the buyer agreed to, as the business signed it
	Claims   json.RawMessage // an object of the mandate's claims, the disclosed ones included
}

// VerifyMandate checks that a trusted platform signed the mandate, that it is in date,
// that the business itself signed the checkout inside it, and that the buyer thereby
// agreed to p.Checkout. The two must have the same id, currency, totals and line_items.
// Where p.Checkout has them, they must also have the same selected payment term,
// destination and fulfillment option, and for a booking the same property and stays. A
// checkout that is completed or canceled takes no mandate. Clocks may differ by 60 seconds.
// [Purchase.MayHaveRun] waives the expiry and the status, and nothing else.
//
// It takes the form that [IssueMandate] makes, and the form of AP2's own SDK,
// which has the claims in a "delegate_payload" array.
func VerifyMandate(token string, p Purchase) (Mandate, error) {
	m, err := VerifyEvidence(token, p)
	if err != nil {
		return Mandate{}, err
	}
	if p.BusinessURL == "" {
		return Mandate{}, errOwnURL()
	}
	if err := m.Matches(p); err != nil {
		return Mandate{}, err
	}
	return m, nil
}

// VerifyEvidence checks a mandate that was kept as evidence, and returns what the buyer
// agreed to. Set p.Now to the time of the purchase, and give the two profiles as they
// were then. It ignores p.Checkout, so alone it must never decide whether to charge. If
// p.BusinessURL is empty, the mandate may be addressed to any URL.
func VerifyEvidence(token string, p Purchase) (Mandate, error) {
	switch {
	case token == "":
		return Mandate{}, refuse(CodeMandateRequired, "this checkout needs ap2.checkout_mandate")
	case !slices.ContainsFunc(p.Platform.Keys().Entries(), func(e jwk.Entry) bool { return usable(e.Key) }):
		return Mandate{}, refuse(CodeAgentMissingKey,
			"the platform's profile has no ES256 or ES384 key to check the mandate with")
	case !p.PlatformTrusted:
		return Mandate{}, refuse(CodeMandateInvalid,
			"this platform is not one that the business trusts to vouch for a buyer's consent")
	}
	if p.Now.IsZero() {
		p.Now = time.Now()
	}
	o, err := open(token, p.Platform)
	if err != nil {
		return Mandate{}, invalidMandate(err)
	}
	expired, err := o.checkTimes(p.Now)
	switch {
	case err != nil:
		return Mandate{}, invalidMandate(err)
	case expired && !p.MayHaveRun:
		return Mandate{}, refuse(CodeMandateExpired, "the mandate has expired; the time here is %d", p.Now.Unix())
	case o.checkoutJWT == "":
		return Mandate{}, refuse(CodeAuthorizationMissing, "the mandate does not disclose checkout_jwt")
	}
	j := jws.Split(o.checkoutJWT)
	if failure := checkAuthorization(j, p.Business); failure != nil {
		return Mandate{}, failure
	}
	data, _ := jws.Decode(j.Payload) // on an error it is empty, which readCheckout refuses
	agreed, err := readCheckout(data)
	if err != nil {
		return Mandate{}, refuse(CodeAuthorizationInvalid, "the checkout in the mandate %v", err)
	}
	if !o.allClaim("nonce", func(nonce string) bool { return nonce == agreed.Written.Text("id") }) {
		return Mandate{}, refuse(CodeScopeMismatch, "the nonce of the mandate is not the checkout's id")
	}
	if p.BusinessURL != "" {
		if failure := o.checkAudience(p.BusinessURL); failure != nil {
			return Mandate{}, failure
		}
	}
	disclosed, _ := json.Marshal(o.mandate) // it was decoded from JSON
	return Mandate{Token: token, KeyID: o.keyID, Checkout: agreed.Without("ap2"), Claims: disclosed}, nil
}

func invalidMandate(err error) *signature.Error {
	return signature.NewError(CodeMandateInvalid, "the mandate is not valid: "+err.Error(), err)
}

// Matches is what [VerifyMandate] adds to [VerifyEvidence]: it compares a verified mandate with
// p.Checkout. Use the two if the checkout is not to be looked up for a mandate that is false.
func (m Mandate) Matches(p Purchase) error {
	current, err := readCheckout(p.Checkout)
	if err != nil {
		return refuse(CodeScopeMismatch, "the business's own copy of the checkout %v", err)
	}
	agreed, _ := jsonobj.Split(m.Checkout) // it is in canonical form
	if err := compareTerms(agreed, current.Members()); err != nil {
		return refuse(CodeScopeMismatch, "%v", err)
	}
	if agreed.Text("id") == "" {
		return refuse(CodeScopeMismatch, "%v", errChanged("id"))
	}
	if isFinished(current.Written) && !p.MayHaveRun {
		status := current.Written.Text("status")
		return refuse(CodeScopeMismatch, "the checkout is already %s, so it takes no mandate", status)
	}
	return nil
}

func errOwnURL() *signature.Error {
	return refuse(CodeScopeMismatch, "the business's own profile URL is not valid")
}

func (o opened) checkAudience(businessURL string) *signature.Error {
	ours, err := profile.NormalizeURL(businessURL)
	if err != nil {
		return errOwnURL()
	}
	isOurs := func(audience string) bool {
		theirs, _ := profile.NormalizeURL(audience)
		return theirs == ours
	}
	if !o.allClaim("aud", isOurs) {
		return refuse(CodeScopeMismatch, "the aud of the mandate is not this business's profile URL")
	}
	return nil
}
