package webhook

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// A dedup drops deliveries of events that have been recorded.
type dedup struct {
	engine    *once.Engine
	retention time.Duration
	logger    *slog.Logger
}

func newDedup(store idempotency.Store, retention time.Duration, logger *slog.Logger) (*dedup, error) {
	if err := config.Default("Retention", &retention, once.Retention); err != nil {
		return nil, err
	}
	if retention < time.Minute {
		return nil, errors.New("Retention must be at least a minute") //nolint:staticcheck // a field's name
	}
	if store == nil {
		store = newRecentEvents()
	}
	engine := once.New(store, once.WorkTimeout, nil, logger)
	return &dedup{engine: engine, retention: retention, logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}, nil
}

// serve runs next unless an event with this key has been recorded. With no key it always does.
func (d *dedup) serve(
	w http.ResponseWriter, r *http.Request, next http.Handler, key, owner string,
) *signature.Error {
	if key == "" {
		return serveUnremembered(w, r, next)
	}

	ctx, cancel := once.Detach(r.Context(), once.WorkTimeout)
	defer cancel()
	attempt, found, err := d.engine.Try(ctx, once.Claim{
		Key:         key,
		Fingerprint: "event",
		Owner:       owner,
		Lease:       once.Lease,
		Retention:   d.retention,
	})
	isFull := errors.Is(err, once.ErrFull) || errors.Is(err, once.ErrBacklog)
	switch {
	case attempt != nil:
		return serveFirst(attempt, w, r, next)
	case isFull: // a duplicate is allowed, and a lost event is not
		d.logger.WarnContext(ctx, "ucpsig: event not remembered, so a duplicate of it will not be dropped", "error", err)
		return serveUnremembered(w, r, next)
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

func serveUnremembered(w http.ResponseWriter, r *http.Request, next http.Handler) *signature.Error {
	answer, err := runHandler(r.Context(), w, r, next)
	if err != nil {
		return err
	}
	answer.Send()
	return nil
}

// serveFirst runs next for the delivery that holds the event's key. The event counts as seen
// only if next answers 2xx.
func serveFirst(attempt *once.Attempt, w http.ResponseWriter, r *http.Request, next http.Handler) *signature.Error {
	defer attempt.Release() // if next stops or panics
	answer, err := runHandler(attempt.Context, w, r, next)
	if err != nil {
		return err
	}
	// The key is settled before the sender has its answer, so that a retry sees the result.
	if answer.Status/100 == 2 {
		attempt.Complete(nil)
	}
	attempt.Release()
	answer.Send()
	return nil
}

// runHandler runs next under ctx, and returns its answer for the caller to send.
func runHandler(
	ctx context.Context, w http.ResponseWriter, r *http.Request, next http.Handler,
) (*httpx.Recorder, *signature.Error) {
	answer := httpx.NewRecorder(w, 64<<10, httpx.Record, nil)
	next.ServeHTTP(answer, r.WithContext(ctx))
	if err := answer.Stopped(ctx); err != nil {
		return nil, errNotRecorded(err)
	}
	answer.WriteHeader(http.StatusAccepted) // in case next wrote nothing
	return answer, nil
}

func errNotRecorded(cause error) *signature.Error {
	return signature.NewError(signature.CodeUnavailable, "the event could not be recorded; try again", cause)
}
