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
// returns ctx's error as soon as ctx ends, even if the signer is still working.
// An external signer's answer is also verified, so that a KMS alias that has
// moved to another key fails here and not at every recipient.
func (k *PrivateKey) Sign(ctx context.Context, message []byte) ([]byte, error) {
	s := k.Public().suite
	if s == nil {
		return nil, errNoKey
	}
	var (
		signer   = k.signer()
		external = !inMemory(signer)
		sig      []byte
		err      error
	)
	if external {
		sig, err = s.signExternally(ctx, signer, slices.Clone(message)) // the signer may outlive this call
	} else {
		sig, err = signer.Sign(rand.Reader, s.digest(message), s.hash)
	}
	if err != nil {
		return nil, fmt.Errorf("signing with key %q: %w", k.ID(), err)
	}
	if s.curve != nil {
		var ok bool
		if sig, ok = rawSignature(sig, s.width); !ok {
			return nil, fmt.Errorf("the crypto.Signer of key %q did not return an ASN.1 DER signature on %s", k.ID(), s.crv)
		}
	}
	if external && k.public.Verify(message, sig) != nil {
		return nil, fmt.Errorf("the crypto.Signer of key %q returned a signature that its public key does not verify", k.ID())
	}
	return sig, nil
}

// signExternally waits for signer until ctx ends. Most signers take no context,
// so the call runs in a goroutine that is left to finish by itself.
func (s *suite) signExternally(ctx context.Context, signer crypto.Signer, message []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var (
		sig  []byte
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		defer func() { // net/http's recovery does not reach this goroutine
			if p := recover(); p != nil {
				err = fmt.Errorf("the crypto.Signer panicked: %v", p)
			}
		}()
		if remote, ok := signer.(ContextSigner); ok {
			sig, err = remote.SignContext(ctx, rand.Reader, s.digest(message), s.hash)
		} else {
			sig, err = crypto.SignMessage(signer, rand.Reader, message, s.hash)
		}
	}()
	select {
	case <-done:
		return sig, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// rawSignature converts ASN.1 DER to r||s, each left-padded to width bytes.
func rawSignature(der []byte, width int) ([]byte, bool) {
	var (
		input = cryptobyte.String(der)
		pair  cryptobyte.String
		r, s  []byte
	)
	if !input.ReadASN1(&pair, asn1.SEQUENCE) || !input.Empty() ||
		!pair.ReadASN1Integer(&r) || !pair.ReadASN1Integer(&s) || !pair.Empty() ||
		len(r) > width || len(s) > width {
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
