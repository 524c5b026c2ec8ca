package ap2

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jsonobj/canonical"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

// A Consent says what a buyer agreed to. Checkout and BusinessURL are required.
type Consent struct {
	// Checkout is the signed checkout that the buyer saw, as the business sent it.
	// It must have passed [VerifyCheckout].
	Checkout []byte

	// BusinessURL is the profile URL of the business that the mandate is for.
	BusinessURL string

	// Holder signs the key binding, which ties the mandate to that business and
	// checkout. It may be a key of the buyer's. The default is the platform's key.
	Holder *jwk.PrivateKey

	// Claims are further facts to sign, each a JSON value. Each travels as a
	// disclosure, which is a part of the mandate that [Withhold] can remove.
	Claims map[string]json.RawMessage

	// Now is the time of issue. The zero value means time.Now.
	Now time.Time
}

// lifetime is how long a mandate can be used.
const lifetime = 10 * time.Minute

var reservedClaims = []string{
	"vct", "checkout_jwt", "checkout_hash", "iat", "exp", "nbf", "iss", "aud", "cnf",
	"delegate_payload", "_sd", "_sd_alg", "...",
}

// IssueMandate returns the value for ap2.checkout_mandate, signed with a key
// from the platform's profile. It is the platform's word that the buyer agreed
// to this checkout, so call it only when the buyer has. It lasts 10 minutes.
//
// Each call gives different bytes. A retry of the completion must send the same
// mandate again, or its idempotency key will conflict.
func IssueMandate(ctx context.Context, key *jwk.PrivateKey, c Consent) (string, error) {
	agreed, authorization, failure := readSigned(c.Checkout)
	if failure != nil {
		return "", failure
	}
	id := agreed.Written.Text("id")
	audience, err := profile.NormalizeURL(c.BusinessURL)
	holder := cmp.Or(c.Holder, key)
	switch {
	case err != nil:
		return "", cannotSign(CodeMandateInvalid, "Consent.BusinessURL must be the business's profile URL", err)
	case id == "":
		return "", cannotSign(CodeMandateInvalid, `the checkout has no "id"`, nil)
	case !usable(key.Public()) || !usable(holder.Public()):
		return "", cannotSign(CodeMandateInvalid, errKeyType.Error(), nil)
	}
	if c.Now.IsZero() {
		c.Now = time.Now()
	}
	checkoutJWT := authorization.String()
	payload := claims{
		"vct":           mandateKind,
		"checkout_jwt":  checkoutJWT,
		"checkout_hash": hash(checkoutJWT),
		"cnf":           claims{"jwk": holder.Public()},
		"iat":           c.Now.Unix(),
		"exp":           c.Now.Add(lifetime).Unix(),
	}
	var t sdJWT
	for _, name := range slices.Sorted(maps.Keys(c.Claims)) {
		value, err := canonical.Read(c.Claims[name])
		if err != nil || slices.Contains(reservedClaims, name) {
			message := fmt.Sprintf("the claim %s has a reserved name, or a value that cannot be signed",
				jsonobj.Quote(name))
			return "", cannotSign(CodeMandateInvalid, message, err)
		}
		t.disclose(payload, name, value.Bytes)
	}
	data, _ := json.Marshal(payload) // every value was checked above
	t.issued, err = jws.Sign(ctx, key, jws.Header{KeyID: key.ID(), Type: "dc+sd-jwt"}, data)
	if err != nil {
		return "", cannotSign(CodeMandateInvalid, keyFailed, err)
	}
	return t.bind(ctx, holder, claims{"iat": c.Now.Unix(), "aud": audience, "nonce": id})
}

// disclose adds a disclosure to t, and its hash to payload.
func (t *sdJWT) disclose(payload claims, name string, value json.RawMessage) {
	salt := jsonobj.Quote(rand.Text())
	data, _ := json.Marshal([]json.RawMessage{salt, jsonobj.Quote(name), value}) // each is valid JSON
	disclosure := jws.Encode(data)
	t.disclosures = append(t.disclosures, disclosure)

	hashes, _ := payload["_sd"].([]string)
	hashes = append(hashes, hash(disclosure))
	slices.Sort(hashes) // their order must not hint at the names
	payload["_sd"] = hashes
	payload["_sd_alg"] = "sha-256"
}

// bind signs the key binding. It reads the token back, so that one which no
// business could accept fails here.
func (t sdJWT) bind(ctx context.Context, holder *jwk.PrivateKey, binding claims) (string, error) {
	presented := t.presented()
	binding["sd_hash"] = hash(presented)
	data, _ := json.Marshal(binding) // it holds only JSON's own types
	signed, err := jws.Sign(ctx, holder, jws.Header{Type: bindingType}, data)
	if err != nil {
		return "", cannotSign(CodeMandateInvalid, keyFailed, err)
	}
	token := presented + signed
	if _, _, err := readBound(token); err != nil {
		return "", cannotSign(CodeMandateInvalid, "the mandate would not be valid: "+err.Error(), nil)
	}
	return token, nil
}

// readBound checks all of a token's form but its issuer's signature, and returns
// the claims of its key binding.
func readBound(token string) (sdJWT, claims, error) {
	t, err := splitSDJWT(token)
	if err != nil {
		return t, nil, err
	}
	top, err := t.reveal()
	if err != nil {
		return t, nil, err
	}
	binding, err := t.checkBinding(top)
	return t, binding, err
}

// Withhold returns a mandate from [IssueMandate] without the disclosures of the
// named claims, for a party that should not see them. The platform's signature
// still holds. The holder, which by default is the platform's key, signs the key
// binding again. It is an error to name a claim that is not a disclosure.
func Withhold(ctx context.Context, holder *jwk.PrivateKey, token string, names ...string) (string, error) {
	t, binding, err := readBound(token)
	if err != nil || binding == nil {
		return "", cannotSign(CodeMandateInvalid, "the mandate is not a valid one with a key binding", err)
	}
	for _, name := range names {
		at := slices.IndexFunc(t.disclosures, func(text string) bool {
			var d []any
			err := decodeInto(text, &d)
			return err == nil && len(d) == memberParts && d[1] == name
		})
		if at < 0 {
			message := fmt.Sprintf("the mandate has no disclosure named %s", jsonobj.Quote(name))
			return "", cannotSign(CodeMandateInvalid, message, nil)
		}
		t.disclosures = slices.Delete(t.disclosures, at, at+1)
	}
	return t.bind(ctx, holder, binding)
}
