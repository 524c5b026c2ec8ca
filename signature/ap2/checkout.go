package ap2

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jsonobj/canonical"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// SignCheckout returns the checkout with the business's signature in
// ap2.merchant_authorization, in place of any earlier one. Every other member
// keeps its place and its value as written. The signature covers all of them
// except those inside the top-level "ap2".
//
// It refuses JSON that the signature could not pin to one meaning: a name
// repeated in an object, invalid Unicode, or an integer past 2^53-1.
func SignCheckout(ctx context.Context, key *jwk.PrivateKey, checkoutJSON []byte) ([]byte, error) {
	signed, failure := signCheckout(ctx, key, checkoutJSON)
	if failure != nil {
		return nil, failure
	}
	return signed, nil
}

func signCheckout(ctx context.Context, key *jwk.PrivateKey, checkoutJSON []byte) ([]byte, *signature.Error) {
	c, err := readCheckout(checkoutJSON)
	if err != nil {
		return nil, cannotSign(CodeAuthorizationInvalid, "the checkout "+err.Error(), nil)
	}
	written, _ := jsonobj.Parse(trimBOM(checkoutJSON)) // readCheckout has parsed it
	extension, err := jsonobj.Parse(written.At("ap2"))
	if err != nil && written.At("ap2") != nil {
		return nil, cannotSign(CodeAuthorizationInvalid, `the checkout's "ap2" is not an object`, nil)
	}
	j, err := signJWS(ctx, key, jws.Header{KeyID: key.ID()}, c.payload)
	if err != nil {
		return nil, signingFailed(CodeAuthorizationMissing, err)
	}
	j.Payload = "" // the checkout itself carries it
	extension = extension.With("merchant_authorization", jsonobj.Quote(j.String()))
	signed := written.With("ap2", extension.Bytes()).Bytes()
	if err := canonical.CheckLimits(signed); err != nil {
		return nil, cannotSign(CodeAuthorizationInvalid, "with its signature, the checkout "+err.Error(), nil)
	}
	return signed, nil
}

// cannotSign is a failure on the signer's own side. It has no Retry-After,
// which would tell the idempotency guard that nothing was done.
func cannotSign(code signature.Code, message string, detail error) *signature.Error {
	err := signature.NewError(code, message, detail)
	err.Status = http.StatusInternalServerError
	return err
}

func signingFailed(code signature.Code, err error) *signature.Error {
	if errors.Is(err, errKeyType) {
		return cannotSign(code, err.Error(), nil)
	}
	return cannotSign(code, "the key failed to sign", err)
}

// VerifyCheckout returns nil if a key in the business's profile signed the
// checkout. Give it the bytes as they arrived, because decoding and encoding
// them again can hide a repeated name or round a number.
//
// The error has the code [CodeAuthorizationMissing] or [CodeAuthorizationInvalid].
// If the profile has no key with the signature's kid, it wraps [jwk.ErrNotFound].
func VerifyCheckout(checkoutJSON []byte, business *profile.Document) error {
	_, j, failure := readSigned(checkoutJSON)
	if failure != nil {
		return failure
	}
	if failure := checkAuthorization(j, business); failure != nil {
		return failure
	}
	return nil
}

func checkAuthorization(j jws.JWS, business *profile.Document) *signature.Error {
	if _, err := verifyBy(j, business); err != nil {
		return signature.NewError(CodeAuthorizationInvalid,
			"the business's signature on the checkout fails: "+err.Error(), err)
	}
	return nil
}

// A checkout is one in canonical form, so that equal values have equal bytes.
type checkout struct {
	jsonobj.Object
	payload []byte // what is signed: all but "ap2"
}

func trimBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

func readCheckout(data []byte) (checkout, error) {
	text, err := canonical.Form(trimBOM(data))
	if err != nil {
		return checkout{}, err
	}
	members, err := jsonobj.Parse(text)
	if err != nil {
		return checkout{}, errors.New("is not a JSON object")
	}
	// Cutting a member out of canonical text leaves canonical text.
	var kept [][]byte
	start := len("{")
	for _, m := range members {
		end := canonical.StringEnd(text, start) + len(":") + len(m.Value)
		if m.Name != "ap2" {
			kept = append(kept, text[start:end])
		}
		start = end + len(",")
	}
	payload := slices.Concat([]byte("{"), bytes.Join(kept, []byte(",")), []byte("}"))
	return checkout{Object: members, payload: payload}, nil
}

// readSigned returns a checkout and its authorization, with the payload attached.
func readSigned(data []byte) (checkout, jws.JWS, *signature.Error) {
	c, err := readCheckout(data)
	if err != nil {
		return c, jws.JWS{}, refuse(CodeAuthorizationInvalid, "the checkout %v", err)
	}
	value := c.At("ap2", "merchant_authorization")
	if value == nil {
		return c, jws.JWS{}, refuse(CodeAuthorizationMissing, "the checkout has no ap2.merchant_authorization")
	}
	text, _ := jsonobj.String(value)
	j := jws.Split(text)
	if j.Payload != "" {
		return c, j, refuse(CodeAuthorizationInvalid,
			"ap2.merchant_authorization is not a detached JWS, of the form header..signature")
	}
	j.Payload = jws.Encode(c.payload)
	return c, j, nil
}
