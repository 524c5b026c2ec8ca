package main

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// metrics turns the library's hooks into OpenTelemetry metrics, and serves them to
// Prometheus. Profiles, key IDs and URLs are not used as labels: anyone can make up new
// ones, and each would add a time series.
type metrics struct {
	http.Handler
	meter              metric.Meter
	requests, attempts metric.Float64Histogram
}

func newMetrics() *metrics {
	meter := sdk.NewMeterProvider(sdk.WithReader(must(prometheus.New()))).Meter("cluster")
	seconds := metric.WithUnit("s")
	buckets := metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
	return &metrics{
		Handler:  promhttp.Handler(),
		meter:    meter,
		requests: must(meter.Float64Histogram("ucp.request.duration", seconds, buckets)),
		attempts: must(meter.Float64Histogram("ucp.webhook.attempt.duration", seconds, buckets)),
	}
}

func (m *metrics) request(r *http.Request, o ucpsig.Outcome) {
	m.requests.Record(r.Context(), o.Duration.Seconds(), metric.WithAttributes(
		attribute.Int("status", o.Status), attribute.String("code", string(o.Code)),
		attribute.Bool("replayed", o.Replayed), attribute.Bool("verified", o.Verified),
	))
}

func (m *metrics) attempt(ctx context.Context, a webhook.Attempt) {
	m.attempts.Record(ctx, a.Duration.Seconds(), metric.WithAttributes(attribute.Int("status", a.Status)))
}

// watch reads the outbox's backlog at each scrape.
func (m *metrics) watch(box *outbox.Outbox) {
	waiting := must(m.meter.Int64ObservableGauge("ucp.outbox.waiting"))
	failed := must(m.meter.Int64ObservableGauge("ucp.outbox.failed"))
	oldest := must(m.meter.Float64ObservableGauge("ucp.outbox.oldest", metric.WithUnit("s")))
	must(m.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		backlog, err := box.Backlog(ctx)
		if err == nil {
			o.ObserveInt64(waiting, int64(backlog.Events))
			o.ObserveInt64(failed, int64(backlog.Failed))
			o.ObserveFloat64(oldest, backlog.Oldest.Seconds())
		}
		return err
	}, waiting, failed, oldest))
}
