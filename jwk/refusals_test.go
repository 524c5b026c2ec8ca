package jwk_test

import (
	"context"
	"crypto"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func errOf[T any](_ T, err error) error { return err }

func TestRefusals(t *testing.T) {
	key := Must(jwk.Generate(jwk.Ed25519))
	private := Must(key.ExportJWK())
	parse := func(file string) error { return errOf(jwk.ParsePrivate([]byte(file))) }
	parseSet := func(text string) error { return errOf(jwk.ParseSet([]byte(text), 4)) }
	// y = 3 is on the curve, and this spells it as 2^255 - 19 + 3.
	unreduced := ed25519.PublicKey("\xf0" + strings.Repeat("\xff", 30) + "\x7f")
	for _, test := range []struct {
		err    error
		reason string
	}{
		{errOf(jwk.Generate("RS256")), "unsupported"},
		{errOf(key.WithID("")), "not empty"},
		{errOf((*jwk.PrivateKey)(nil).ExportPEM()), "empty"},
		{errOf(jwk.PublicKey{}.MarshalJSON()), "empty"},
		{parse(edit(private, map[string]string{"d": `"AAAA"`})), "not a private key"},
		{parse(edit(private, map[string]string{"key_ops": `["sign",7]`})), "not meant"},
		{parse(block("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(Must(ecdh.X25519().GenerateKey(rand.Reader)))))), "cannot sign"},
		{errOf(jwk.ParsePublic([]byte(block("RSA PUBLIC KEY", []byte("x"))))), "RSA"},
		{errOf(jwk.ParsePublic(Must(x509.MarshalPKIXPublicKey(unreduced)))), "not on its curve"},
		{key.Public().Verify(nil, make([]byte, 10)), "has 10 bytes"},
		{key.Public().Verify(nil, []byte("\x30\x06\x02\x01\x01\x02\x01\x01")), "DER"},
		{parseSet(`{}`), "not a JSON array"},
		{parseSet(`[{"a"]`), "not a JSON array"},
		{parseSet(`[] []`), "not a JSON array"},
	} {
		ErrorContains(t, test.err, test.reason)
	}
}

func TestPublicKeyNamesAndJSON(t *testing.T) {
	public := Must(jwk.Generate(jwk.ES384)).Public()
	Equal(t, "name", public.Algorithm().HTTPName(), "ecdsa-p384-sha384")
	Equal(t, "the zero key's name", jwk.PublicKey{}.Algorithm().HTTPName(), "")
	var decoded jwk.PublicKey
	NoError(t, json.Unmarshal(Must(json.Marshal(public)), &decoded))
	ErrorContains(t, json.Unmarshal([]byte(`{}`), &decoded), `no "kty"`)
	Equal(t, "the key after a failed decoding", decoded.ID(), public.ID())
}

func TestOnlyStrictDERComesFromASigner(t *testing.T) {
	const one = "\x02\x01\x01"
	wide := "\x02\x21\x01" + strings.Repeat("\x00", 32)
	for _, der := range []string{
		"\x30\x06" + one + one + "x", "\x30\x07" + one + one + "x", "\x30\x03" + one, "\x30\x06\x02\x01\xff" + one,
		"\x30\x26" + one + wide, "\x30\x26" + wide + one,
	} {
		signer := kms{rawKeys()[2], func(context.Context, []byte, crypto.SignerOpts) ([]byte, error) { return []byte(der), nil }}
		ErrorContains(t, errOf(Must(jwk.FromSigner(signer)).Sign(t.Context(), nil)), "DER signature on P-256")
	}
}
