package diagnose

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"math/big"
	"slices"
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
	if found := tryBases(t, base, host); found.cause != "" {
		return found.cause, found.detail
	}
	return signatureCause(t, base), ""
}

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
	for i := 1; i < len(parts); i += 2 {
		parts[i] = strings.NewReplacer("-", "+", "_", "/").Replace(parts[i])
	}
	mended := strings.Join(parts, ":")
	_, err := rfc9421.Parse(map[string][]string{"Signature": {mended}}, rfc9421.Limits{})
	return err == nil && mended != field
}

func keyCause(t *signature.Trace) Cause {
	id := t.Signature.Input.Params().KeyID
	switch _, err := t.Document.Keys().Find(id); {
	case errors.Is(err, jwk.ErrPrivate):
		return PrivateKeyPublished
	case !errors.Is(err, jwk.ErrNotFound):
		return ""
	}
	top, _ := jsonobj.Parse(t.Document.Raw())
	lists := func(path ...string) bool {
		set, _ := jwk.ParseSet(top.At(path...), 64)
		_, err := set.Find(id)
		return !errors.Is(err, jwk.ErrNotFound)
	}
	switch {
	case lists("signing_keys"):
		return KeyOnlyInSigningKeys
	case lists("ucp", "keys") || lists("ucp", "signing_keys"):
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
	if key, ok := t.Key.Crypto().(*ecdsa.PublicKey); ok {
		r, s := new(big.Int).SetBytes(sig[:size/2]), new(big.Int).SetBytes(sig[size/2:])
		sum256, sum384, sum512 := sha256.Sum256(base), sha512.Sum384(base), sha512.Sum512(base)
		if slices.ContainsFunc([][]byte{sum256[:], sum384[:], sum512[:]}, func(sum []byte) bool { return ecdsa.Verify(key, sum, r, s) }) {
			return WrongHash
		}
	}
	return ""
}
