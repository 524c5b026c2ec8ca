package jwk_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func TestDERAndKeySetsLoad(t *testing.T) {
	other := Must(json.Marshal(Must(jwk.Generate(jwk.ES256)).Public()))
	for _, raw := range rawKeys()[2:] {
		key := Must(jwk.FromSigner(raw))
		private, public := Must(key.ExportJWK()), Must(json.Marshal(key.Public()))
		pkcs8 := Must(x509.MarshalPKCS8PrivateKey(raw))
		for _, file := range [][]byte{
			pkcs8, append(pkcs8, '\n'), Must(x509.MarshalECPrivateKey(raw.(*ecdsa.PrivateKey))),
			fmt.Appendf(nil, `{"keys":[%s]}`, private), fmt.Appendf(nil, "[\n%s,%s]", other, private),
			append([]byte("[signing]\n"), Must(key.ExportPEM())...),
		} {
			Equal(t, "private", Must(jwk.ParsePrivate(file)).ID(), key.ID())
		}
		_, err := jwk.ParsePublic(pkcs8)
		Equal(t, "private DER as a public key", errors.Is(err, jwk.ErrPrivate), true)
		spki := Must(x509.MarshalPKIXPublicKey(raw.Public()))
		for _, file := range [][]byte{spki, []byte(block("PUBLIC KEY", spki)), fmt.Appendf(nil, `{"keys":[%s]}`, public), fmt.Appendf(nil, `[%s]`, public)} {
			Equal(t, "public", Must(jwk.ParsePublic(file)).ID(), key.ID())
			_, err := jwk.ParsePrivate(file)
			ErrorContains(t, err, "only a public key")
		}
	}
}

func TestFilesThatHoldNoOneKey(t *testing.T) {
	private := string(Must(Must(jwk.Generate(jwk.Ed25519)).ExportJWK()))
	rsaKey := Must(rsa.GenerateKey(rand.Reader, 1024))
	for _, test := range []struct {
		file, reason string
		unknown      bool
	}{
		{"[" + private + "," + private + "]", "2 keys", false},
		{"[]", "no keys", false},
		{`{"keys":7}`, "no keys", false},
		{"[{\n,", "line 2", false},
		{`{"ciphertext":"x"}`, "encrypted", false},
		{"\x30\x04\x30\x00\x04\x00", "encrypted", false},
		{string(x509.MarshalPKCS1PrivateKey(rsaKey)), "RSA", false},
		{"\x30\x05\x02\x01\x00\x30\x00", "damaged", false},
		{"\x30\x05\x02\x01\x03\x30\x00", "neither", true}, // PKCS#12
		{"\x30\x00", "neither", true},
		{`{"kind":"Secret"}`, `no "kty"`, true},
	} {
		_, err := jwk.ParsePrivate([]byte(test.file))
		ErrorContains(t, err, test.reason)
		Equal(t, test.reason+": the format is unknown", errors.Is(err, jwk.ErrFormat), test.unknown)
	}
}

func TestCoordinatesOfOtherLengths(t *testing.T) {
	var key *jwk.PrivateKey
	for n := byte(1); key == nil; n++ { // the first key whose x starts with a zero
		for m := range 256 {
			raw := Must(ecdsa.ParseRawPrivateKey(elliptic.P256(), append(make([]byte, 30), n, byte(m))))
			if Must(raw.PublicKey.Bytes())[1] == 0 {
				key = Must(jwk.FromSigner(raw))
			}
		}
	}
	private := Must(key.ExportJWK())
	respell := func(change func([]byte) []byte, names ...string) (*jwk.PrivateKey, error) {
		changes := map[string]string{"kid": ""}
		for _, name := range names {
			changes[name] = `"` + base64.RawURLEncoding.EncodeToString(change(Must(base64.RawURLEncoding.DecodeString(member(private, name))))) + `"`
		}
		return jwk.ParsePrivate([]byte(edit(private, changes)))
	}
	Equal(t, "with Java's sign byte", Must(respell(func(b []byte) []byte { return append([]byte{0}, b...) }, "x", "y", "d")).ID(), key.ID())
	Equal(t, "without a leading zero", Must(respell(func(b []byte) []byte { return b[1:] }, "x", "d")).ID(), key.ID())
	for name, reason := range map[string]string{"y": "not on its curve", "d": "not a private key"} {
		_, err := respell(func(b []byte) []byte { return append([]byte{1}, b...) }, name)
		ErrorContains(t, err, reason)
	}
}
