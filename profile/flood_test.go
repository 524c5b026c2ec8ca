package profile_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// BenchmarkFlood asks a default Resolver for a million distinct URLs, each twice,
// that serve profiles near the size limit. It takes 100 s, so that the approved
// platform and the steady stranger both need refreshing during the flood.
func BenchmarkFlood(b *testing.B) {
	const urls, workers, duration = 1_000_000, 50, 100 * time.Second
	floodHost, signers := newHost(b), newHost(b)
	floodHost.Handler = publish(`{"ucp":{"version":"2026-08-25"},"x":"`+strings.Repeat("x", 250_000)+`"}`, floodHost.key)
	signers.cacheControl.Store(new("max-age=60"))
	for b.Loop() {
		r := newResolver(signers.Server, profile.ResolverConfig{Trust: trustByPath})
		Must(r.Profile(b.Context(), signers.URL+"/steady", "a"))
		Must(r.Profile(b.Context(), signers.URL+"/steady", "a"))
		floodHost.fetches.Store(0)
		var (
			began         = time.Now()
			flood         sync.WaitGroup
			asked         atomic.Int64
			peak, lookups uint64
		)
		for range workers {
			flood.Go(func() {
				for i := asked.Add(1); i <= urls; i = asked.Add(1) {
					time.Sleep(time.Until(began.Add(duration / urls * time.Duration(i))))
					for range 2 {
						_, _ = r.Profile(b.Context(), fmt.Sprint(floodHost.URL, "/", i), "a")
					}
				}
			})
		}
		for ; asked.Load() < urls; time.Sleep(10 * time.Millisecond) {
			for _, path := range []string{"/approved", "/steady"} {
				if _, err := r.Profile(b.Context(), signers.URL+path, "a"); err != nil {
					b.Errorf("%s: %v", path, err)
				}
				lookups++
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			peak = max(peak, memory.HeapAlloc)
		}
		flood.Wait()
		budget := 200 + 20*time.Since(began).Seconds()
		if fetches := float64(floodHost.fetches.Load()); peak > 64<<20 || fetches > budget {
			b.Errorf("peak heap %d bytes; %.0f fetches of %.0f allowed", peak, fetches, budget)
		}
		b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
		b.ReportMetric(float64(floodHost.fetches.Load()), "flood-fetches")
		b.ReportMetric(budget, "budget")
		b.ReportMetric(float64(lookups), "signer-lookups")
		b.ReportMetric(float64(signers.fetches.Load()), "signer-fetches")
	}
}
