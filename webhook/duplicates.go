package webhook

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/internal/claim"
	"github.com/ucpsig/ucpsig/signature"
)

// once runs next unless the event has been seen. The body is part of the key,
// since some senders reuse an ID for later updates.
func (rc *Receiver) once(w http.ResponseWriter, r *http.Request, next http.Handler, id signature.Identity, e Event) *signature.Error {
	sum := sha256.Sum256(e.Body)
	c := idempotency.Claim{
		Key: claim.Hash("webhook", id.Profile, id.Origin, e.ID, string(sum[:])), Fingerprint: "event", Token: rand.Text(),
		Owner: id.Profile, Lease: claim.Lease, Retention: rc.cfg.Retention,
	}
	asked := time.Now()
	ctx, cancel := claim.Detach(r.Context(), claim.StoreTimeout)
	record, err := rc.cfg.Store.Claim(ctx, c)
	cancel()
	switch {
	case err == nil && record.State == idempotency.Claimed:
		rc.run(w, r, next, c, asked)
		return nil
	case err == nil && record.State == idempotency.Done:
		w.Header().Set(idempotency.ReplayedHeader, "true")
		w.WriteHeader(http.StatusAccepted)
		return nil
	case err == nil && record.State == idempotency.Running:
		return signature.NewError(signature.CodeUnavailable, "another delivery of this event is being recorded; try again", nil)
	case err == nil:
		err = fmt.Errorf("the Store returned the unexpected state %d", record.State)
	}
	return signature.NewError(signature.CodeUnavailable, "the event could not be recorded; try again", err)
}

func (rc *Receiver) run(w http.ResponseWriter, r *http.Request, next http.Handler, c idempotency.Claim, asked time.Time) {
	held := capture.New(w, 64<<10, capture.Record)
	func() {
		ctx, stop := claim.Keep(r.Context(), asked, c.Lease, func(ctx context.Context) error { return rc.cfg.Store.Renew(ctx, c) })
		defer stop()
		recorded := false
		defer func() { rc.settle(ctx, c, recorded) }() // also after a panic
		next.ServeHTTP(held, r.WithContext(ctx))
		held.WriteHeader(http.StatusAccepted)
		recorded = held.Status/100 == 2
	}()
	held.Send()
}

// settle may fail: the event is then delivered again, which handlers must bear anyway.
func (rc *Receiver) settle(ctx context.Context, c idempotency.Claim, recorded bool) {
	ctx, cancel := claim.Detach(ctx, claim.StoreTimeout)
	defer cancel()
	var err error
	if recorded {
		err = rc.cfg.Store.Complete(ctx, c, nil)
	} else {
		err = rc.cfg.Store.Release(ctx, c)
	}
	if err != nil && rc.cfg.Logger != nil {
		rc.cfg.Logger.ErrorContext(ctx, "ucpsig: webhook outcome not recorded", "key", c.Key, "error", err)
	}
}
