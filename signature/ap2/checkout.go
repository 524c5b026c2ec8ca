package ap2

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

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
// repeated in an object, invalid Unicode, or an integer past 2^53-1. The error's
// Message then gives the member's place as a JSON pointer, such as "/totals/0/amount".
func SignCheckout(ctx context.Context, key *jwk.PrivateKey, checkoutJSON []byte) ([]byte, error) {
	c, err := readCheckout(checkoutJSON)
	if err != nil {
		return nil, cannotSign(CodeAuthorizationInvalid, "the checkout "+err.Error()+placeOf(err), nil)
	}
	written := c.Written.At("ap2")
	extension, err := jsonobj.Split(written)
	if err != nil && written != nil {
		return nil, cannotSign(CodeAuthorizationInvalid, `the checkout's "ap2" is not an object`, nil)
	}
	if !usable(key.Public()) {
		return nil, cannotSign(CodeAuthorizationMissing, errKeyType.Error(), nil)
	}
	authorization, err := jws.SignDetached(ctx, key, c.Without("ap2"))
	if err != nil {
		return nil, cannotSign(CodeAuthorizationMissing, keyFailed, err)
	}
	extension = extension.With("merchant_authorization", jsonobj.Quote(authorization))
	signed := c.Written.BytesWith("ap2", extension)

	const addedValues = 2 // at most: "ap2", and the signature in it
	mayBeOverLimit := len(signed) > canonical.MaxBytes || c.Values+addedValues > canonical.MaxValues
	if mayBeOverLimit {
		if _, err := canonical.Read(signed); err != nil {
			return nil, cannotSign(CodeAuthorizationInvalid, "with its signature, the checkout "+err.Error(), nil)
		}
	}
	return signed, nil
}

// placeOf says which member of a checkout cannot be signed, or returns "" if err is not
// about one. Buyers may choose names, so the pointer is cut short and quoted.
func placeOf(err error) string {
	const maxPointer = 200
	loss, ok := errors.AsType[*canonical.LossError](err)
	switch {
	case !ok:
		return ""
	case loss.Pointer == "":
		return " (at the top level)"
	case len(loss.Pointer) > maxPointer:
		return fmt.Sprintf(" (at %q...)", strings.ToValidUTF8(loss.Pointer[:maxPointer], ""))
	}
	return fmt.Sprintf(" (at %q)", loss.Pointer)
}

const keyFailed = "the key failed to sign"

// cannotSign is a failure on the signer's own side. It has no Retry-After,
// which would tell the idempotency guard that nothing was done.
func cannotSign(code signature.Code, message string, detail error) *signature.Error {
	err := signature.NewError(code, message, detail)
	err.Status = http.StatusInternalServerError
	return err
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

func readCheckout(data []byte) (canonical.Text, error) {
	text, err := canonical.Read(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return canonical.Text{}, err
	}
	if !text.IsObject() {
		return canonical.Text{}, errors.New("is not a JSON object")
	}
	return text, nil
}

// readSigned returns a checkout and its authorization, with the payload attached.
func readSigned(data []byte) (canonical.Text, jws.JWS, *signature.Error) {
	c, err := readCheckout(data)
	if err != nil {
		return c, jws.JWS{}, refuse(CodeAuthorizationInvalid, "the checkout %v", err)
	}
	value := c.Written.At("ap2", "merchant_authorization")
	if value == nil {
		return c, jws.JWS{}, refuse(CodeAuthorizationMissing, "the checkout has no ap2.merchant_authorization")
	}
	text, _ := jsonobj.String(value)
	j := jws.Split(text)
	if j.Payload != "" {
		return c, j, refuse(CodeAuthorizationInvalid,
			"ap2.merchant_authorization is not a detached JWS, of the form header..signature")
	}
	j.Payload = jws.Encode(c.Without("ap2"))
	return c, j, nil
}
