package ap2

import (
	"context"
	"fmt"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	remembered   = 48 * time.Hour // a checkout lasts 6 hours unless it says otherwise
	storeTimeout = 5 * time.Second
)

// claim takes a checkout's key in the store. All claims for one purpose share a
// token, so replicas never wait for each other, and conflict with the other purpose.
func (x *exchange) claim(ctx context.Context, id, purpose string, retention time.Duration) (idempotency.Claim, idempotency.State, error) {
	c := idempotency.Claim{
		Key: once.Hash("ap2 checkout", x.cfg.ProfileURL, id), Fingerprint: purpose, Token: purpose,
		Owner: x.platformURL, Lease: storeTimeout, Retention: retention,
	}
	found, err := x.cfg.Store.Claim(ctx, c)
	return c, found.State, err
}

// remember records that a checkout was signed.
func (x *exchange) remember(id string) *signature.Error {
	ctx, cancel := context.WithTimeout(x.r.Context(), storeTimeout)
	defer cancel()
	c, state, err := x.claim(ctx, id, "signed", remembered)
	switch {
	case err != nil, state == idempotency.Done:
	case state == idempotency.Claimed:
		err = x.cfg.Store.Complete(ctx, c, []byte("signed"))
	default:
		err = fmt.Errorf("the checkout's key is in state %d, as while it is being completed", state)
	}
	return storeFailure(err)
}

// remembers reports whether a checkout was signed. A Store cannot be read without
// claiming, so it gives back the key that it takes.
func (x *exchange) remembers(id string) (bool, *signature.Error) {
	ctx, cancel := context.WithTimeout(x.r.Context(), storeTimeout)
	defer cancel()
	c, state, err := x.claim(ctx, id, "lookup", storeTimeout)
	if err != nil || state != idempotency.Claimed {
		return true, storeFailure(err)
	}
	_ = x.cfg.Store.Release(ctx, c) // or else it expires in a moment
	return false, nil
}

func storeFailure(err error) *signature.Error {
	if err == nil {
		return nil
	}
	return signature.NewError(signature.CodeUnavailable, "the record of signed checkouts is unavailable", err)
}
