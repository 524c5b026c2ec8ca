package jwk_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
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
