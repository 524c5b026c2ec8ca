package jwk_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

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
