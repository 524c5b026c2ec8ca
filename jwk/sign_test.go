package jwk_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

// wholeMessages refuses a hash, as crypto.MessageSigner allows.
type wholeMessages struct{ crypto.Signer }

func (wholeMessages) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) {
	return nil, errors.New("only whole messages")
}

func (w wholeMessages) SignMessage(random io.Reader, message []byte, opts crypto.SignerOpts) ([]byte, error) {
	return crypto.SignMessage(w.Signer, random, message, opts)
}

// hooked calls before, and then signs with no regard for any context.
type hooked struct {
	crypto.Signer
	before func(input []byte)
}

func (h hooked) Sign(random io.Reader, input []byte, opts crypto.SignerOpts) ([]byte, error) {
	h.before(input)
	return h.Signer.Sign(random, input, opts)
}

func rawKeys() []crypto.Signer {
	_, ed, _ := ed25519.GenerateKey(rand.Reader)
	return []crypto.Signer{ed, &ed, Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))}
}

func TestSignerOfWholeMessages(t *testing.T) {
	for _, raw := range rawKeys() {
		key := Must(jwk.FromSigner(wholeMessages{raw}))
		NoError(t, key.Public().Verify([]byte("m"), Must(key.Sign(t.Context(), []byte("m")))))
	}
}

func TestSlowSignerDoesNotOutlastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := hooked{rawKeys()[0], func(input []byte) {
			time.Sleep(time.Minute)
			Equal(t, "what the abandoned signer reads", string(input), "m")
		}}
		deaf := kms{slow, func(_ context.Context, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
			return slow.Sign(rand.Reader, digest, opts)
		}}
		for _, signer := range []crypto.Signer{slow, wholeMessages{slow}, deaf} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			began, message := time.Now(), []byte("m")
			_, err := Must(jwk.FromSigner(signer)).Sign(ctx, message)
			cancel()
			message[0] = 'x'
			Equal(t, "the deadline is the error", errors.Is(err, context.DeadlineExceeded), true)
			Equal(t, "time taken", time.Since(began), time.Second)
		}
		time.Sleep(time.Minute)
	})
}

func TestOnlyKeysInMemorySignUnderAnEndedContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		for _, raw := range rawKeys() {
			key := Must(jwk.FromSigner(raw))
			NoError(t, key.Public().Verify(nil, Must(key.Sign(ended, nil))))
			_, err := Must(jwk.FromSigner(hooked{raw, func([]byte) { t.Error("the external signer was called") }})).Sign(ended, nil)
			Equal(t, "cancelled", errors.Is(err, context.Canceled), true)
		}
	})
}

func TestSignerThatPanics(t *testing.T) {
	raw := rawKeys()[2]
	_, err := Must(jwk.FromSigner(hooked{raw, func([]byte) { panic("no session") }})).Sign(t.Context(), nil)
	ErrorContains(t, err, "panicked: no session")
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
