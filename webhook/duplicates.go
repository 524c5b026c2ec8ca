package webhook

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// A dedup drops deliveries of events that have been recorded.
type dedup struct {
	engine *once.Engine
	logger *slog.Logger
}

func newDedup(store idempotency.Store, logger *slog.Logger) *dedup {
	if store == nil {
		store = newRecentEvents()
	}
	logger = cmp.Or(logger, slog.New(slog.DiscardHandler))
	return &dedup{engine: once.New(store, once.WorkTimeout, nil, logger), logger: logger}
}

// serve runs next unless an event with this key has been recorded. With no key it always does.
func (d *dedup) serve(
	w http.ResponseWriter, r *http.Request, next http.Handler, key, owner string,
) *signature.Error {
	if key == "" {
		return record(w, r, next, nil)
	}

	ctx, cancel := once.Detach(r.Context(), once.WorkTimeout)
	defer cancel()
	attempt, found, err := d.engine.Try(ctx, once.Claim{
		Key:         key,
		Fingerprint: "event",
		Owner:       owner,
		Lease:       once.Lease,
		Retention:   once.Retention,
	})
	isFull := errors.Is(err, once.ErrFull) || errors.Is(err, once.ErrBacklog)
	switch {
	case attempt != nil:
		defer attempt.Release() // if next stops or panics
		return record(w, r.WithContext(attempt.Context), next, attempt)
	case isFull: // a duplicate is allowed, and a lost event is not
		d.logger.WarnContext(ctx, "ucpsig: event not remembered, so a duplicate of it will not be dropped", "error", err)
		return record(w, r, next, nil)
	case found.State == once.Done:
		w.Header().Set(idempotency.ReplayedHeader, "true")
		w.WriteHeader(http.StatusAccepted)
		return nil
	case found.State == once.Running:
		const message = "another delivery of this event is being recorded; try again"
		return signature.NewError(signature.CodeUnavailable, message, nil)
	}
	return errNotRecorded(err)
}

// record runs next. attempt holds the event's key, or is nil if the event is not to be remembered.
// The event counts as seen only if next answers 2xx.
func record(w http.ResponseWriter, r *http.Request, next http.Handler, attempt *once.Attempt) *signature.Error {
	answer := httpx.NewRecorder(w, 64<<10, httpx.Record, nil)
	next.ServeHTTP(answer, r)
	if err := answer.Stopped(r.Context()); err != nil {
		return errNotRecorded(err)
	}
	answer.WriteHeader(http.StatusAccepted) // in case next wrote nothing

	// The key is settled before the sender has its answer, so that a retry sees the result.
	if attempt != nil {
		if answer.Status/100 == 2 {
			attempt.Complete(nil)
		}
		attempt.Release()
	}
	answer.Send()
	return nil
}

func errNotRecorded(cause error) *signature.Error {
	return signature.NewError(signature.CodeUnavailable, "the event could not be recorded; try again", cause)
}
