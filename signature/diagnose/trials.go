package diagnose

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"math/big"
	"net/url"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

func findCause(t *signature.Trace, failure *signature.Error, hosts []string) Cause {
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
	case t.Step == signature.StepSignature:
		return signatureCause(t, hosts)
	case t.Step == signature.StepDigest && failure.Code == signature.CodeDigestMismatch:
		return digestCause(strings.Join(t.Message.Header["Content-Digest"], ", "), t.Body)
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

func signatureCause(t *signature.Trace, hosts []string) Cause {
	sig := t.Signature.Value
	base, _ := t.Message.Base(t.Signature.Input) // the verifier has built it
	if t.Key.Verify(base, sig) == nil {
		return "" // it failed on its alg parameter
	}
	for _, trial := range baseTrials(t, base, hosts) {
		if !bytes.Equal(trial.base, base) && t.Key.Verify(trial.base, sig) == nil {
			return trial.cause
		}
	}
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

type trial struct {
	cause Cause
	base  []byte
}

// baseTrials returns the bases that a mistaken signer would have built.
func baseTrials(t *signature.Trace, base []byte, hosts []string) []trial {
	crlf := bytes.ReplaceAll(base, []byte("\n"), []byte("\r\n"))
	trials := []trial{
		{BaseTrailingNewline, slices.Concat(base, []byte("\n"))},
		{BaseCRLF, crlf},
		{BaseCRLF, slices.Concat(crlf, []byte("\r\n"))},
	}
	m := &t.Message
	if m.Status != 0 {
		return trials
	}
	path, query := m.PathAndQuery()
	port := ":443"
	if m.Scheme == "http" {
		port = ":80"
	}
	trials = append(trials,
		trial{AuthorityDefaultPort, withValue(base, "@authority", httpx.Authority(m.Scheme, m.Authority)+port)},
		trial{QueryWithoutMark, withValue(base, "@query", strings.TrimPrefix(query, "?"))},
	)
	if decoded, err := url.PathUnescape(path); err == nil {
		trials = append(trials, trial{PathDecoded, withValue(base, "@path", decoded)})
	}
	for _, host := range hosts {
		other := *m
		other.Authority = host
		if otherBase, err := other.Base(t.Signature.Input); err == nil {
			trials = append(trials, trial{OtherAuthority, otherBase})
		}
	}
	return trials
}

// withValue returns base with another value on the line of one component.
func withValue(base []byte, name, value string) []byte {
	prefix := `"` + name + `": `
	var out []byte
	for line := range bytes.Lines(base) {
		if bytes.HasPrefix(line, []byte(prefix)) {
			line = []byte(prefix + value + "\n")
		}
		out = append(out, line...)
	}
	return out
}
