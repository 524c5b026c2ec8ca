package ap2

import (
	"context"
	"errors"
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
// token and conflict with the other purpose. It returns Claimed or the state that
// settles the matter, and waits out any other, which comes from a passing lookup.
func (x *exchange) claim(ctx context.Context, id, purpose string, retention time.Duration, settled idempotency.State) (idempotency.Claim, bool, error) {
	c := idempotency.Claim{
		Key: once.Hash("ap2 checkout", x.cfg.ProfileURL, id), Fingerprint: purpose, Token: purpose,
		Owner: x.platformURL, Lease: storeTimeout, Retention: retention,
	}
	for attempt := range 8 {
		time.Sleep(time.Duration(attempt) * 10 * time.Millisecond)
		found, err := x.cfg.Store.Claim(ctx, c)
		if err != nil || found.State == idempotency.Claimed || found.State == settled {
			return c, err == nil && found.State == idempotency.Claimed, err
		}
	}
	return c, false, errors.New("other requests keep holding the checkout's key")
}

// remember records that a checkout was signed.
func (x *exchange) remember(id string) *signature.Error {
	ctx, cancel := context.WithTimeout(x.r.Context(), storeTimeout)
	defer cancel()
	c, claimed, err := x.claim(ctx, id, "signed", remembered, idempotency.Done)
	if claimed {
		err = x.cfg.Store.Complete(ctx, c, []byte("signed"))
	}
	return storeFailure(err)
}

// remembers reports whether a checkout was signed. A Store cannot be read without
// claiming, so it gives back the key that it takes.
func (x *exchange) remembers(id string) (bool, *signature.Error) {
	ctx, cancel := context.WithTimeout(x.r.Context(), storeTimeout)
	defer cancel()
	c, claimed, err := x.claim(ctx, id, "lookup", storeTimeout, idempotency.Conflict)
	if claimed {
		_ = x.cfg.Store.Release(ctx, c) // or else it expires in a moment
	}
	return !claimed, storeFailure(err)
}

func storeFailure(err error) *signature.Error {
	if err == nil {
		return nil
	}
	return signature.NewError(signature.CodeUnavailable, "the record of signed checkouts is unavailable", err)
}
