package ap2

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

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

// VerifyMandate checks that a trusted platform signed the mandate, that it has
// not expired, that the business itself signed the checkout inside it, and that
// this checkout has the same id, currency, totals and line_items as p.Checkout.
// It allows 60 seconds for clocks that differ.
//
// It takes the form that [IssueMandate] makes, and the form of AP2's own SDK,
// which has the claims in a "delegate_payload" array.
func VerifyMandate(token string, p Purchase) (Mandate, error) {
	m, failure := verifyMandate(token, p)
	if failure != nil {
		return Mandate{}, failure
	}
	return m, nil
}

func verifyMandate(token string, p Purchase) (Mandate, *signature.Error) {
	switch {
	case token == "":
		return Mandate{}, refuse(CodeMandateRequired, "this checkout needs ap2.checkout_mandate")
	case !slices.ContainsFunc(p.Platform.Keys().Entries(), func(e jwk.Entry) bool { return usable(e.Key) }):
		return Mandate{}, refuse(CodeAgentMissingKey, "the platform's profile has no ES256 or ES384 key to check the mandate with")
	case !p.PlatformTrusted:
		return Mandate{}, refuse(CodeMandateInvalid, "this platform is not one that the business trusts to vouch for a buyer's consent")
	}
	if p.Now.IsZero() {
		p.Now = time.Now()
	}
	o, err := open(token, p.Platform)
	expired := false
	if err == nil {
		expired, err = o.expired(p.Now)
	}
	switch {
	case err != nil:
		return Mandate{}, signature.NewError(CodeMandateInvalid, "the mandate is not valid: "+err.Error(), err)
	case expired:
		return Mandate{}, refuse(CodeMandateExpired, "the mandate has expired; the time here is %d", p.Now.Unix())
	case o.checkoutJWT == "":
		return Mandate{}, refuse(CodeAuthorizationMissing, "the mandate does not disclose checkout_jwt")
	}
	j := splitJWS(o.checkoutJWT)
	if failure := checkAuthorization(j, p.Business); failure != nil {
		return Mandate{}, failure
	}
	data, _ := decode(j.payload) // on an error it is empty, which readCheckout refuses
	agreed, err := readCheckout(data)
	if err != nil {
		return Mandate{}, refuse(CodeAuthorizationInvalid, "the checkout in the mandate %v", err)
	}
	if err := o.checkScope(agreed, p); err != nil {
		return Mandate{}, refuse(CodeScopeMismatch, "%v", err)
	}
	disclosed, _ := json.Marshal(o.mandate) // it was decoded from JSON
	return Mandate{Token: token, KeyID: o.keyID, Checkout: agreed.payload, Claims: disclosed}, nil
}

// opened is a token whose signatures and hashes hold.
type opened struct {
	keyID, checkoutJWT string
	top, mandate       claims // the same, unless there is a delegate_payload
	binding            claims // nil without key binding
}

func open(token string, platform *profile.Document) (o opened, err error) {
	t, err := splitSDJWT(token)
	if err != nil {
		return o, err
	}
	if o.keyID, err = t.issued.verifyBy(platform); err != nil {
		return o, err
	}
	if o.top, err = t.reveal(); err != nil {
		return o, err
	}
	if o.binding, err = t.checkBinding(o.top); err != nil {
		return o, err
	}
	o.mandate = o.top
	if delegated, ok := o.top["delegate_payload"]; ok {
		list, _ := delegated.([]any)
		if len(list) != 1 {
			return o, errors.New("its delegate_payload must disclose exactly one mandate")
		}
		o.mandate, _ = list[0].(claims)
	}
	if o.mandate["vct"] != mandateKind {
		return o, fmt.Errorf("its vct is not %q", mandateKind)
	}
	inside := o.mandate["checkout_jwt"]
	o.checkoutJWT, _ = inside.(string)
	if inside != nil && (inside != o.checkoutJWT || o.mandate["checkout_hash"] != hash(o.checkoutJWT)) {
		return o, errors.New("its checkout_hash is not of its checkout_jwt")
	}
	return o, nil
}

// expired honours the times in every layer, and requires "exp" of the mandate itself.
func (o opened) expired(now time.Time) (expired bool, _ error) {
	if o.mandate["exp"] == nil {
		return false, errors.New("it has no exp")
	}
	seconds := float64(now.Unix())
	for _, layer := range [...]claims{o.top, o.mandate, o.binding} {
		end, ends := layer["exp"].(float64)
		start, starts := layer["nbf"].(float64)
		if !ends && layer["exp"] != nil || !starts && layer["nbf"] != nil {
			return false, errors.New("its exp or nbf is not a number")
		}
		if start-seconds > skewSeconds {
			return false, errors.New("its nbf is in the future")
		}
		expired = expired || ends && seconds-end > skewSeconds
	}
	return expired, nil
}

func (o opened) checkScope(agreed checkout, p Purchase) error {
	current, err := readCheckout(p.Checkout)
	if err != nil {
		return fmt.Errorf("the business's own copy of the checkout %w", err)
	}
	for _, name := range [...]string{"id", "currency", "totals", "line_items"} {
		if current.At(name) == nil && name != "currency" {
			return fmt.Errorf("the business's own copy of the checkout has no %q", name)
		}
		if !bytes.Equal(agreed.At(name), current.At(name)) {
			return fmt.Errorf("the mandate is for a checkout with different %q; get the checkout again and ask the buyer anew", name)
		}
	}
	ours, err := profile.NormalizeURL(p.BusinessURL)
	if err != nil {
		return errors.New("the business's own profile URL is not valid")
	}
	// A key binding must have both claims. The other layers are held to any that they have.
	for i, layer := range [...]claims{o.binding, o.top, o.mandate} {
		required := i == 0 && layer != nil
		if nonce, ok := layer["nonce"]; (ok || required) && nonce != current.Text("id") {
			return errors.New("the nonce of the mandate is not the checkout's id")
		}
		audience, _ := layer["aud"].(string)
		if theirs, _ := profile.NormalizeURL(audience); (layer["aud"] != nil || required) && theirs != ours {
			return errors.New("the aud of the mandate is not this business's profile URL")
		}
	}
	return nil
}
