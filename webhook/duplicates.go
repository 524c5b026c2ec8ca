package webhook

import (
	"crypto/sha256"
	"net/http"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// once runs next unless the event has been seen. The body is part of the key,
// since some senders reuse an ID for later updates.
func (rc *Receiver) once(w http.ResponseWriter, r *http.Request, next http.Handler, id signature.Identity, e Event) *signature.Error {
	sum := sha256.Sum256(e.Body)
	a, found, err := rc.engine.Begin(r.Context(), once.Claim{
		Key: once.Hash("webhook", id.Profile, id.Origin, e.ID, string(sum[:])), Fingerprint: "event",
		Owner: id.Profile, Lease: once.Lease, Retention: rc.cfg.Retention,
	})
	switch {
	case a != nil:
		defer a.Release() // after a panic
		rec := httpx.NewRecorder(w, 64<<10, httpx.Record)
		next.ServeHTTP(rec, r.WithContext(a.Context))
		if rec.WriteHeader(http.StatusAccepted); rec.Status/100 == 2 {
			a.Complete(nil)
		}
		a.Release()
		rec.Send()
	case found.State == once.Done:
		w.Header().Set(idempotency.ReplayedHeader, "true")
		w.WriteHeader(http.StatusAccepted)
	case found.State == once.Running:
		return signature.NewError(signature.CodeUnavailable, "another delivery of this event is being recorded; try again", nil)
	default:
		return signature.NewError(signature.CodeUnavailable, "the event could not be recorded; try again", err)
	}
	return nil
}
