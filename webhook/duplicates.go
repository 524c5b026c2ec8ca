package webhook

import (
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
}

func newDedup(store idempotency.Store, retention time.Duration, logger *slog.Logger) (*dedup, error) {
	if err := config.Default("Retention", &retention, once.Retention); err != nil {
		return nil, err
	}
	if retention < time.Minute {
		return nil, errors.New("Retention must be at least a minute") //nolint:staticcheck // a field's name
	}
	if store == nil {
		store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	}
	return &dedup{once.New(store, once.Config{StoreTimeout: once.StoreTimeout, MaxUnsavedBytes: once.MaxUnsavedBytes, Logger: logger}), retention}, nil
}

// serve runs next unless an event with this key has been recorded. With no key it always does.
func (d *dedup) serve(w http.ResponseWriter, r *http.Request, next http.Handler, key, owner string) *signature.Error {
	if key == "" {
		return record(r.Context(), w, r, next, func(bool) {})
	}
	a, found, err := d.engine.Begin(r.Context(), once.Claim{Key: key, Fingerprint: "event", Owner: owner, Lease: once.Lease, Retention: d.retention})
	switch {
	case a != nil:
		defer a.Release() // after a panic
		return record(a.Context, w, r, next, func(recorded bool) {
			if recorded {
				a.Complete(nil)
			}
			a.Release()
		})
	case found.State == once.Done:
		w.Header().Set(idempotency.ReplayedHeader, "true")
		w.WriteHeader(http.StatusAccepted)
		return nil
	case found.State == once.Running:
		return signature.NewError(signature.CodeUnavailable, "another delivery of this event is being recorded; try again", nil)
	}
	return errNotRecorded(err)
}

// record runs next, and calls settle before the sender has its answer.
func record(ctx context.Context, w http.ResponseWriter, r *http.Request, next http.Handler, settle func(recorded bool)) *signature.Error {
	rec := httpx.NewRecorder(w, 64<<10, httpx.Record, nil)
	next.ServeHTTP(rec, r.WithContext(ctx))
	if stopped := rec.Stopped(ctx); stopped != nil {
		settle(false)
		return errNotRecorded(stopped)
	}
	rec.WriteHeader(http.StatusAccepted)
	settle(rec.Status/100 == 2)
	rec.Send()
	return nil
}

func errNotRecorded(cause error) *signature.Error {
	return signature.NewError(signature.CodeUnavailable, "the event could not be recorded; try again", cause)
}
