package jwk

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"io"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// A ContextSigner is a crypto.Signer whose calls can be cancelled and traced,
// as those to a KMS should be. It gets the context of the request being signed.
type ContextSigner interface {
	crypto.Signer
	SignContext(ctx context.Context, rand io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error)
}

// Sign returns the signature of message, in the form that HTTP Message Signatures
// (RFC 9421) send.
//
// A key in memory signs at once and ignores ctx. With an external signer, Sign
// returns ctx's error as soon as ctx ends, even if the signer is still working. That
// call goes on in the background, so give the signer a timeout of its own.
// An external signer's answer is also verified, so that a KMS alias that has
// moved to another key fails here and not at every recipient.
func (k *PrivateKey) Sign(ctx context.Context, message []byte) ([]byte, error) {
	if k.Public().suite == nil {
		return nil, errNoKey
	}
	s := k.public.suite
	isExternal := !inMemory(k.signer())
	var sig []byte
	var err error
	if isExternal {
		// The signer gets a copy, because it may still be reading after Sign has returned.
		sig, err = k.awaitSigner(ctx, slices.Clone(message))
	} else {
		sig, err = k.signer().Sign(rand.Reader, s.digest(message), s.hash)
	}
	if err != nil {
		return nil, fmt.Errorf("signing with key %q: %w", k.ID(), err)
	}
	if s.isECDSA() {
		var isDER bool
		sig, isDER = rawSignature(sig, s.width)
		if !isDER {
			return nil, fmt.Errorf("the crypto.Signer of key %q did not return an ASN.1 DER signature on %s",
				k.ID(), s.crv)
		}
	}
	if isExternal && k.public.Verify(message, sig) != nil {
		return nil, fmt.Errorf("the crypto.Signer of key %q returned a signature that its public key does not verify",
			k.ID())
	}
	return sig, nil
}

// awaitSigner waits for an external signer until ctx ends. Most signers take no
// context, so the call runs in a goroutine that is left to finish by itself.
func (k *PrivateKey) awaitSigner(ctx context.Context, message []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var answer []byte
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		answer, err = k.callSigner(ctx, message)
	}()
	select {
	case <-done:
		return answer, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// callSigner turns a panic into an error, because net/http's recovery does not reach its goroutine.
func (k *PrivateKey) callSigner(ctx context.Context, message []byte) (answer []byte, err error) {
	defer func() {
		p := recover()
		if p != nil {
			err = fmt.Errorf("the crypto.Signer panicked: %v", p)
		}
	}()
	s := k.public.suite
	signer := k.signer()
	if remote, ok := signer.(ContextSigner); ok {
		return remote.SignContext(ctx, rand.Reader, s.digest(message), s.hash)
	}
	return crypto.SignMessage(signer, rand.Reader, message, s.hash)
}

// rawSignature converts ASN.1 DER to r||s, each left-padded to width bytes.
func rawSignature(der []byte, width int) ([]byte, bool) {
	input := cryptobyte.String(der)
	var pair cryptobyte.String
	isOneSequence := input.ReadASN1(&pair, asn1.SEQUENCE) && input.Empty()
	if !isOneSequence {
		return nil, false
	}
	var r, s []byte
	isTwoIntegers := pair.ReadASN1Integer(&r) && pair.ReadASN1Integer(&s) && pair.Empty()
	if !isTwoIntegers || len(r) > width || len(s) > width {
		return nil, false
	}
	return append(toWidth(r, width), toWidth(s, width)...), true
}

func inMemory(signer crypto.Signer) bool {
	switch signer.(type) {
	case *ecdsa.PrivateKey, ed25519.PrivateKey:
		return true
	}
	return false
}
