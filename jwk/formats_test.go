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
	"os"
	"path/filepath"
	"strings"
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
	for _, test := range []struct{ file, reason string }{
		{"[" + private + "," + private + "]", "2 keys"},
		{"[]", "no keys"},
		{`{"keys":7}`, "no keys"},
		{"[{\n,", "line 2"},
		{`{"ciphertext":"x"}`, "encrypted"},
		{"\x30\x04\x30\x00\x04\x00", "encrypted"},
		{string(x509.MarshalPKCS1PrivateKey(rsaKey)), "RSA"},
		{"\x30\x05\x02\x01\x00\x30\x00", "damaged"},
		{"\x30\x05\x02\x01\x03\x30\x00", "unwrapped first"}, // PKCS#12
		{"\x30\x00", "unwrapped first"},
		{`{"kind":"Secret"}`, "unwrapped first"},
	} {
		_, err := jwk.ParsePrivate([]byte(test.file))
		ErrorContains(t, err, test.reason)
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

func TestPrivateKeysLoadAsPeopleSaveThem(t *testing.T) {
	raw := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	sec1 := block("EC PRIVATE KEY", Must(x509.MarshalECPrivateKey(raw)))
	files := map[string]*jwk.PrivateKey{
		sec1: Must(jwk.FromSigner(raw)),
		block("EC PARAMETERS", []byte{6, 8, 42, 134, 72, 206, 61, 3, 1, 7}) + sec1: Must(jwk.FromSigner(raw)),
	}
	for _, alg := range algorithms {
		key := Must(jwk.Generate(alg))
		named := Must(key.WithID("2026-12"))
		files[string(Must(key.ExportPEM()))], files[string(Must(named.ExportJWK()))] = key, named
	}
	for file, want := range files {
		wide := []byte{0xff, 0xfe}
		for _, b := range []byte(file) {
			wide = append(wide, b, 0)
		}
		for _, saved := range []string{
			file, strings.ReplaceAll(file, "\n", "\r\n"), "\ufeff" + file, "\n\n" + strings.TrimSpace(file),
			"  " + strings.ReplaceAll(file, "\n", " \n  "), string(wide),
		} {
			got, err := jwk.ParsePrivate([]byte(saved))
			NoError(t, err)
			Equal(t, "ID", got.ID(), want.ID())
			NoError(t, want.Public().Verify(nil, Must(got.Sign(t.Context(), nil))))
		}
	}
}

// These files were written by the first release, and must always open.
func TestStoredKeysOpen(t *testing.T) {
	paths := Must(filepath.Glob("testdata/*.key"))
	Equal(t, "files", len(paths), 6)
	for _, path := range paths {
		key := Must(jwk.ParsePrivate(Must(os.ReadFile(path))))
		want := Must(jwk.ParsePublic(Must(os.ReadFile(strings.TrimSuffix(path, ".key") + ".pub"))))
		Equal(t, path, key.ID(), want.ID())
		NoError(t, want.Verify(nil, Must(key.Sign(t.Context(), nil))))
	}
}

func TestWrongKeyFilesSayWhatTheyAre(t *testing.T) {
	key, other := Must(jwk.Generate(jwk.ES256)), Must(jwk.Generate(jwk.ES256))
	private, pemKey := Must(key.ExportJWK()), string(Must(key.ExportPEM()))
	rsaKey := Must(rsa.GenerateKey(rand.Reader, 2048))
	for _, test := range [][2]string{
		{block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey)), "RSA"},
		{block("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(rsaKey))), "RSA"},
		{`{"kty":"RSA","n":"AQAB","e":"AQAB","d":"AQAB"}`, "RSA"},
		{block("ENCRYPTED PRIVATE KEY", []byte("x")), "encrypted"},
		{"-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\neA==\n-----END EC PRIVATE KEY-----\n", "encrypted"},
		{block("PUBLIC KEY", Must(x509.MarshalPKIXPublicKey(key.Public().Crypto()))), "only a public key"},
		{string(Must(json.Marshal(key.Public()))), "only a public key"},
		{block("OPENSSH PRIVATE KEY", []byte("x")), "OpenSSH"},
		{block("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(Must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))))), "another curve"},
		{pemKey + pemKey, "found 2 keys"},
		{pemKey[:100], "no whole key"},
		{"\n", "empty"},
		{`{"keys":[]}`, "key set"},
		{edit(private, map[string]string{"d": `"` + member(Must(other.ExportJWK()), "d") + `"`}), "does not belong"},
		{edit(private, map[string]string{"d": `"AA"`}), "not a private key"},
		{edit(private, map[string]string{"alg": `"ES384"`}), "does not fit"},
		{edit(private, map[string]string{"kid": `"a\nb"`}), "printable"},
		{strings.Repeat(" ", 70_000) + pemKey, "at most"},
	} {
		_, err := jwk.ParsePrivate([]byte(test[0]))
		ErrorContains(t, err, test[1])
		if err != nil && strings.Contains(err.Error(), member(private, "d")) {
			t.Errorf("%v reveals the key", err)
		}
	}
}

func FuzzParseKeys(f *testing.F) {
	for _, path := range Must(filepath.Glob("testdata/*.*")) {
		f.Add(Must(os.ReadFile(path)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if key, err := jwk.ParsePrivate(data); err == nil {
			again := Must(jwk.ParsePrivate(Must(key.ExportJWK())))
			NoError(t, again.Public().Verify(data, Must(key.Sign(t.Context(), data))))
		}
		_, _ = jwk.ParsePublic(data)
		set, _ := jwk.ParseSet([]byte("["+string(data)+"]"), 4)
		for _, e := range set.Entries() {
			if e.Err == nil {
				Equal(t, "thumbprint", Must(jwk.ParsePublic(Must(json.Marshal(e.Key)))).Thumbprint(), e.Key.Thumbprint())
			}
			if e.Key.Verify(data, make([]byte, 64)) == nil {
				t.Fatal("a signature of zeros verified")
			}
		}
	})
}
