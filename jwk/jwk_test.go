package jwk_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

var algorithms = []jwk.Algorithm{jwk.ES256, jwk.ES384, jwk.Ed25519}

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// edit returns a JWK with some members replaced by JSON text, or removed by "".
func edit(key []byte, changes map[string]string) string {
	members := map[string]json.RawMessage{}
	_ = json.Unmarshal(key, &members)
	for name, value := range changes {
		members[name] = json.RawMessage(value)
	}
	maps.DeleteFunc(members, func(_ string, value json.RawMessage) bool { return len(value) == 0 })
	return string(Must(json.Marshal(members)))
}

func member(key []byte, name string) string {
	var members map[string]string
	_ = json.Unmarshal(key, &members)
	return members[name]
}

func TestSignaturesAreRawAndFixedWidth(t *testing.T) {
	for alg, size := range map[jwk.Algorithm]int{jwk.ES256: 64, jwk.ES384: 96, jwk.Ed25519: 64} {
		key := Must(jwk.Generate(alg))
		for i := range 600 { // one ECDSA signature in 128 has a short r or s
			message := fmt.Append(nil, i)
			sig := Must(key.Sign(t.Context(), message))
			Equal(t, "length", len(sig), size)
			if i < 5 || sig[0] == 0 || sig[size/2] == 0 {
				NoError(t, key.Public().Verify(message, sig))
				ErrorContains(t, key.Public().Verify([]byte("other"), sig), "does not match")
			}
		}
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
		{pemKey[:100], "complete PEM key"},
		{"", "neither"},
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

func TestPrivateKeysRevealNothing(t *testing.T) {
	ec := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	_, ed, _ := ed25519.GenerateKey(rand.Reader)
	for _, test := range []struct {
		signer crypto.Signer
		secret []byte
	}{{ec, Must(ec.Bytes())}, {ed, ed.Seed()}} {
		key := Must(jwk.FromSigner(test.signer))
		holder := struct {
			Key    *jwk.PrivateKey
			hidden *jwk.PrivateKey
			copied jwk.PrivateKey
		}{key, key, *key}
		var out bytes.Buffer
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d", "%x", "%q"} {
			fmt.Fprintf(&out, verb+verb+verb, key, *key, holder)
		}
		out.Write(Must(json.Marshal(holder)))
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "key", key, "holder", holder)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "key", key, "holder", holder)
		Contains(t, out.String(), key.ID())
		for _, form := range []string{
			hex.EncodeToString(test.secret), base64.RawURLEncoding.EncodeToString(test.secret),
			strings.Trim(fmt.Sprintf("%d", test.secret), "[]"), new(big.Int).SetBytes(test.secret).String(),
		} {
			if strings.Contains(out.String(), form) {
				t.Errorf("the output has the secret as %s", form)
			}
		}
	}
}

type kms struct {
	crypto.Signer
	sign func(ctx context.Context, digest []byte, opts crypto.SignerOpts) ([]byte, error)
}

func (k kms) SignContext(ctx context.Context, _ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.sign(ctx, digest, opts)
}

func TestExternalSigners(t *testing.T) {
	raw, moved := Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)), Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	using := func(with *ecdsa.PrivateKey) *jwk.PrivateKey {
		return Must(jwk.FromSigner(kms{raw, func(ctx context.Context, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
			if with == nil {
				return make([]byte, 96), ctx.Err()
			}
			return with.Sign(rand.Reader, digest, opts)
		}}))
	}
	NoError(t, using(raw).Public().Verify([]byte("m"), Must(using(raw).Sign(t.Context(), []byte("m")))))

	_, err := using(moved).Sign(t.Context(), nil)
	ErrorContains(t, err, "does not verify")
	_, err = using(nil).Sign(t.Context(), nil)
	ErrorContains(t, err, "DER")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = using(nil).Sign(cancelled, nil)
	Equal(t, "the context reaches the signer", errors.Is(err, context.Canceled), true)
	_, err = using(raw).ExportPEM()
	ErrorContains(t, err, "cannot be exported")

	for _, signer := range []crypto.Signer{nil, (*ecdsa.PrivateKey)(nil), ed25519.PrivateKey{1}, &ecdsa.PrivateKey{}} {
		if _, err := jwk.FromSigner(signer); err == nil {
			t.Errorf("FromSigner took %T", signer)
		}
	}
	_, err = new(jwk.PrivateKey).Sign(t.Context(), nil)
	ErrorContains(t, err, "empty")
	ErrorContains(t, jwk.PublicKey{}.Verify(nil, nil), "empty")
}

func TestThumbprintVectors(t *testing.T) {
	for _, v := range Vectors[struct {
		Name, Thumbprint string
		JWK              json.RawMessage
	}](t, "thumbprints.json") {
		key, err := jwk.ParsePublic(v.JWK)
		if v.Name == "rsa" {
			Equal(t, "RSA is unsupported", errors.Is(err, jwk.ErrUnsupported), true)
			continue
		}
		NoError(t, err)
		Equal(t, v.Name, key.Thumbprint(), v.Thumbprint)
	}
}

func TestSetSkipsBadKeysAndKeepsTheReason(t *testing.T) {
	good := Must(json.Marshal(Must(Must(jwk.Generate(jwk.ES256)).WithID("good")).Public()))
	Equal(t, "use", member(good, "use"), "sig")
	Equal(t, "alg", member(good, "alg"), "ES256")
	okp := func(x string) map[string]string {
		return map[string]string{"kty": `"OKP"`, "crv": `"Ed25519"`, "alg": "", "y": "", "x": `"` + base64.RawURLEncoding.EncodeToString(Must(hex.DecodeString(x))) + `"`}
	}
	zeros := strings.Repeat("00", 31)
	for _, test := range []struct {
		changes map[string]string
		reason  string
	}{
		{map[string]string{"use": "null", "alg": "null", "d": "null", "key_ops": "null", "x5c": "7"}, ""},
		{map[string]string{"x": `"` + member(good, "x") + `="`}, ""},
		{map[string]string{"use": `"enc"`}, "not meant"},
		{map[string]string{"key_ops": `["sign"]`}, "not meant"},
		{map[string]string{"key_ops": `"verify"`}, "not meant"},
		{map[string]string{"qi": `""`}, "private"},
		{map[string]string{"crv": `"P-521"`}, "unsupported"},
		{map[string]string{"kty": "", "KTY": `"EC"`}, `no "kty"`},
		{map[string]string{"y": `"` + member(good, "x") + `"`}, "not on its curve"},
		{map[string]string{"x": `"AAAA` + member(good, "x") + `"`}, "not on its curve"},
		{map[string]string{"y": ""}, "missing"},
		{map[string]string{"alg": "1"}, "not a string"},
		{okp(zeros), "32 bytes"},
		{okp("02" + zeros), "not on its curve"},
		{okp("00" + zeros), "small order"},
		{okp("01" + zeros), "small order"},
		{okp("ec" + strings.Repeat("ff", 30) + "7f"), "small order"},
		{okp("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"), "small order"},
		{okp("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc85"), "small order"},
	} {
		test.changes["kid"] = `"odd"`
		set := Must(jwk.ParseSet(fmt.Appendf(nil, `[7, %s, %s]`, edit(good, test.changes), good), 3))
		Must(set.Find("good"))
		if _, err := set.Find("odd"); test.reason == "" {
			NoError(t, err)
		} else {
			ErrorContains(t, err, test.reason)
		}
		_, err := set.Find("Good")
		Equal(t, "a kid in another case", err, jwk.ErrNotFound)
	}
	_, err := jwk.ParseSet([]byte(`[{},{},{} and never valid`), 2)
	ErrorContains(t, err, "more than 2 keys")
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
