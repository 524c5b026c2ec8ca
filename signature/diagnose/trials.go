package diagnose

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"math/big"
	"strings"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// findCause returns the mistake behind a failure. Where the signer used another
// value than the verifier, detail says which.
func findCause(t *signature.Trace, host string) (cause Cause, detail string) {
	if t.Step != signature.StepSignature {
		return stepCause(t), ""
	}
	base, _ := t.Message.Base(t.Signature.Input) // the verifier has built it
	if t.Key.Verify(base, t.Signature.Value) == nil {
		return "", "" // it failed on its alg parameter
	}
	found := tryBases(t, base, host)
	if found.cause != "" {
		return found.cause, found.detail
	}
	return signatureCause(t, base), ""
}

// stepCause names the mistake behind a failure at any step but the signature's own.
func stepCause(t *signature.Trace) Cause {
	switch {
	case t.Step == signature.StepHeaders && isBase64URL(t):
		return Base64URL
	case t.Step == signature.StepCoverage:
		return Coverage
	case t.Step == signature.StepTime && t.Expired:
		return Expired
	case t.Step == signature.StepEncoding:
		return DERSignature
	case t.Step == signature.StepKey:
		return keyCause(t)
	case t.Step == signature.StepThumbprint:
		return KIDNotThumbprint
	case t.Step == signature.StepDigest && t.Err.Code == signature.CodeDigestMismatch:
		return digestCause(t.Message.Header, t.Body)
	}
	return ""
}

// isBase64URL reports whether only the alphabet keeps Signature from parsing.
func isBase64URL(t *signature.Trace) bool {
	field := strings.Join(t.Message.Header["Signature"], ", ")
	parts := strings.Split(field, ":")
	for i := 1; i < len(parts); i += 2 { // the odd parts are between colons
		parts[i] = strings.NewReplacer("-", "+", "_", "/").Replace(parts[i])
	}
	mended := strings.Join(parts, ":")
	_, err := rfc9421.Parse(map[string][]string{"Signature": {mended}}, rfc9421.Limits{})
	return err == nil && mended != field
}

// keyCause says why the profile has no usable key with the signature's ID.
func keyCause(t *signature.Trace) Cause {
	id := t.Signature.Input.Params().KeyID
	_, err := t.Document.Keys().Find(id)
	switch {
	case errors.Is(err, jwk.ErrPrivate):
		return PrivateKeyPublished
	case !errors.Is(err, jwk.ErrNotFound):
		return ""
	}
	top, _ := jsonobj.Parse(t.Document.Raw())
	isListedAt := func(path ...string) bool {
		set, _ := jwk.ParseSet(top.At(path...), 64)
		_, err := set.Find(id)
		return !errors.Is(err, jwk.ErrNotFound)
	}
	switch {
	case isListedAt("signing_keys"):
		return KeyOnlyInSigningKeys
	case isListedAt("ucp", "keys") || isListedAt("ucp", "signing_keys"):
		return KeysMisplaced
	}
	return UnknownKID
}

// signatureCause looks for a mistake in how the right base was signed.
func signatureCause(t *signature.Trace, base []byte) Cause {
	sig := t.Signature.Value
	for _, other := range t.Document.Keys().Entries() {
		if other.Key.Verify(base, sig) == nil {
			return OtherPublishedKey
		}
	}
	size := 64
	if t.Key.Algorithm() == jwk.ES384 {
		size = 96
	}
	if len(sig) != size {
		return SignatureLength
	}
	if key, ok := t.Key.Crypto().(*ecdsa.PublicKey); ok && fitsAnyHash(key, base, sig) {
		return WrongHash
	}
	return ""
}

// fitsAnyHash reports whether the raw signature sig is valid over some SHA-2 hash of base.
func fitsAnyHash(key *ecdsa.PublicKey, base, sig []byte) bool {
	r := new(big.Int).SetBytes(sig[:len(sig)/2])
	s := new(big.Int).SetBytes(sig[len(sig)/2:])
	sum256 := sha256.Sum256(base)
	sum384 := sha512.Sum384(base)
	sum512 := sha512.Sum512(base)
	for _, sum := range [][]byte{sum256[:], sum384[:], sum512[:]} {
		if ecdsa.Verify(key, sum, r, s) {
			return true
		}
	}
	return false
}
