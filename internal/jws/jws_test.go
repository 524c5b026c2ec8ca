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
