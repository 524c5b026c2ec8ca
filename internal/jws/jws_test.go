package jws_test

import (
	"encoding/base64"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/jwk"
)

func b64(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

func TestSignDetached(t *testing.T) {
	const payload = `{"id": "order_1"}`
	for name, algorithm := range map[string]jwk.Algorithm{"ES256": jwk.ES256, "ES384": jwk.ES384, "EdDSA": jwk.Ed25519} {
		key := Must(jwk.Generate(algorithm))
		detached := Must(jws.SignDetached(t.Context(), key, []byte(payload)))
		header, signature, _ := strings.Cut(detached, "..")
		Equal(t, "header", header, b64(`{"alg":"`+name+`","kid":"`+key.ID()+`"}`))
		NoError(t, key.Public().Verify([]byte(header+"."+b64(payload)), Must(base64.RawURLEncoding.DecodeString(signature))))
	}
	if detached, err := jws.SignDetached(t.Context(), nil, []byte(payload)); err == nil {
		t.Errorf("without a key, got %q", detached)
	}
}

func TestVerify(t *testing.T) {
	key := Must(jwk.Generate(jwk.Ed25519))
	compact := Must(jws.Sign(t.Context(), key, jws.Header{Type: "JWT"}, []byte("{}")))
	verify := func(compact string, key *jwk.PrivateKey) error {
		j := jws.Split(compact)
		header := Must(j.ReadHeader())
		Equal(t, "header", header, jws.Header{Algorithm: jwk.Ed25519, Type: "JWT"})
		return j.Verify(key.Public(), header)
	}
	NoError(t, verify(compact, key))
	ErrorContains(t, verify(compact, Must(jwk.Generate(jwk.ES256))), "alg is not ES256")
	ErrorContains(t, verify(strings.Replace(compact, ".e30.", ".W10.", 1), key), "signature")
	for _, tail := range []string{"==", "\n", "\r\n\r\n", ".AA"} {
		ErrorContains(t, verify(compact+tail, key), "not unpadded base64url")
	}
}

func TestKeyID(t *testing.T) {
	header := b64(`{"alg":"ES256","kid":"k1"}`)
	for _, compact := range []string{header + ".e30.AA", header + "..AA", header + ".e30.AA~WyJzIiwxXQ~e30.e30.AA"} {
		Equal(t, compact, jws.KeyID(compact), "k1")
	}
	for _, unreadable := range []string{
		"", "!", header + "=", b64(`[]`), b64(`{"KID":"k1"}`), b64(`{"kid":1}`), b64(`{"kid":"k1","kid":"k1"}`),
		b64(`{"kid":"k1","crit":[]}`), b64(`{"kid":"k1","x":"` + strings.Repeat("x", 16<<10) + `"}`),
	} {
		Equal(t, "an unreadable header", jws.KeyID(unreadable+"..AA"), "")
	}
}
