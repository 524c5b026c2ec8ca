package integration

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	soakPhase = 10 * time.Second // before the outage, and after it
	soakLease = 3 * time.Second  // the outage lasts two

	// Honest requests have these headers, so that the shop can count them.
	soakOrder, soakSender = "Soak-Order", "Soak-Sender"
)

// BenchmarkSoak sends honest traffic beside two floods, and kills and restarts the store.
// It fails if an order runs twice.
func BenchmarkSoak(b *testing.B) {
	b.Run("PostgreSQL", func(b *testing.B) {
		postgres := startPostgres(b)
		runSoak(b, postgres, postgresStore(b, postgres.url))
	})
	b.Run("Redis", func(b *testing.B) {
		redis := startRedis(b)
		runSoak(b, redis, redisStore(redisClient(redis.url)))
	})
}

type soak struct {
	b       *testing.B
	ctx     context.Context // ends the traffic
	traffic sync.WaitGroup
	shopURL string
	outage  atomic.Bool

	mu      sync.Mutex
	servers []*httptest.Server
	runs    map[string]int
	counts  map[string]int
}

func runSoak(b *testing.B, database *server, store idempotency.Store) {
	for b.Loop() {
		goroutines := runtime.NumGoroutine()
		ctx, stop := context.WithCancel(b.Context())
		s := &soak{b: b, ctx: ctx, runs: map[string]int{}, counts: map[string]int{}}
		s.openShop(store)
		regular := s.newPlatform()
		for range 16 {
			s.every(100*time.Millisecond, func() { s.buy(regular, "regular") })
		}
		s.every(500*time.Millisecond, func() { s.traffic.Go(func() { s.buy(s.newPlatform(), "newcomer") }) })
		s.stallBodies()
		s.nameHangingProfiles()
		var peak uint64
		s.every(100*time.Millisecond, func() {
			live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			metrics.Read(live)
			peak = max(peak, live[0].Value.Uint64())
		})

		time.Sleep(soakPhase)
		s.outage.Store(true)
		database.stop()
		time.Sleep(2 * soakLease)
		database.start()
		time.Sleep(2 * time.Second) // for the store's client to notice
		s.outage.Store(false)
		time.Sleep(soakPhase)

		stop()
		s.traffic.Wait()
		for _, server := range s.servers {
			server.Close()
		}
		for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > goroutines && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
		}
		s.report(peak, max(runtime.NumGoroutine()-goroutines, 0))
	}
}

func (s *soak) report(peak uint64, goroutines int) {
	doubles := 0
	for _, runs := range s.runs {
		doubles += runs - 1
	}
	fmt.Println()
	for _, what := range slices.Sorted(maps.Keys(s.counts)) {
		fmt.Printf("%7d  %s\n", s.counts[what], what)
	}
	s.b.ReportMetric(0, "ns/op")
	s.b.ReportMetric(float64(len(s.runs)), "orders")
	s.b.ReportMetric(float64(doubles), "double-runs")
	s.b.ReportMetric(float64(s.counts["honest requests refused apart from the outage"]), "refused-apart")
	s.b.ReportMetric(float64(s.counts["honest requests refused during the outage"]), "refused-during")
	s.b.ReportMetric(float64(peak>>20), "peak-heap-MiB")
	s.b.ReportMetric(float64(goroutines), "goroutines-left")
	if doubles > 0 || len(s.runs) == 0 {
		s.b.Errorf("%d orders ran, with %d double runs", len(s.runs), doubles)
	}
}

func (s *soak) count(in map[string]int, what ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in[fmt.Sprint(what...)]++
}

func (s *soak) every(pause time.Duration, f func()) {
	s.traffic.Go(func() {
		for tick := time.Tick(pause); s.ctx.Err() == nil; <-tick {
			f()
		}
	})
}

func (s *soak) newSite() (*http.ServeMux, string) {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers = append(s.servers, server)
	return mux, server.URL
}

func (s *soak) openShop(store idempotency.Store) {
	mux, url := s.newSite()
	shop := Must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin: url, Profile: ShopProfile(thisRelease, url, Checkout), Keys: []*jwk.PrivateKey{Must(jwk.Generate(jwk.ES256))},
		Store: store, Owner: ownedByAnyone, Lease: soakLease, Network: profile.Network{AllowLoopback: true}, Observe: s.observe,
		AllowSecondRun: true, // or a refusal would hide a double run
	}))
	mux.Handle("GET "+profile.WellKnownPath, shop.ProfileHandler())
	mux.Handle("POST /ucp/", shop.REST(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.count(s.runs, r.Header.Get(soakOrder))
		time.Sleep(100 * time.Millisecond) // so that some are running when the store dies
		answerKibibyte(w, r)
	})))
	mux.HandleFunc("GET /ucp/", http.NotFound) // so that only a replay tells an outcome
	s.shopURL = url
}

func (s *soak) observe(r *http.Request, o ucpsig.Outcome) {
	when := "apart from the outage"
	if s.outage.Load() {
		when = "during the outage"
	}
	if r.Header.Get(soakOrder) != "" && o.Status != http.StatusOK {
		s.count(s.counts, "honest requests refused ", when)
	}
	s.count(s.counts, r.Header.Get(soakSender), ", ", when, ": ", o.Status, " ", o.Code)
}

type soakPlatform struct {
	*ucpsig.Platform
	profileURL string
	key        *jwk.PrivateKey
}

func (s *soak) newPlatform() soakPlatform {
	mux, url := s.newSite()
	p := soakPlatform{profileURL: url + profile.WellKnownPath, key: Must(jwk.Generate(jwk.ES256))}
	p.Platform = Must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL: p.profileURL, Profile: AgentProfile(thisRelease, url, Checkout), Keys: []*jwk.PrivateKey{p.key},
		Store: memoryStore(), Network: onLoopback, Retry: ucpsig.RetryConfig{ResendAfter: time.Second},
	}))
	mux.Handle("GET "+profile.WellKnownPath, p.ProfileHandler())
	return p
}

// buy places an order, and then sends it again as if the answer had been lost.
func (s *soak) buy(p soakPlatform, sender string) {
	order, client := rand.Text(), Must(p.Discover(s.b.Context(), s.shopURL)).Client()
	for range 2 {
		r := Must(http.NewRequestWithContext(signature.WithIdempotencyKey(s.b.Context(), order), "POST", s.shopURL+fmt.Sprintf(withTurn, order), bytes.NewReader(kibibyte)))
		r.Header = http.Header{"Content-Type": {"application/json"}, soakOrder: {order}, soakSender: {sender}}
		if answer := answerOf(client.Do(r)); answer != "200 "+string(kibibyte) {
			s.count(s.counts, "honest calls that failed after all retries: ", answer)
		}
	}
}

func (s *soak) floodRequest(profileURL string, key *jwk.PrivateKey, sender string, body []byte) *http.Request {
	r := Must(http.NewRequestWithContext(s.ctx, "POST", s.shopURL+fmt.Sprintf(withTurn, "flood"), bytes.NewReader(body)))
	r.Header = http.Header{"Content-Type": {"application/json"}, soakSender: {sender}}
	return Must(r, Must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: profileURL})).SignRequest(r))
}

// stallBodies reuses one valid signature on 150 connections, which each send 1 MiB of
// a 4 MiB body and then wait. One that is refused starts again.
func (s *soak) stallBodies() {
	stranger := s.newPlatform()
	var wire bytes.Buffer
	r := s.floodRequest(stranger.profileURL, stranger.key, "stalled body", make([]byte, 4<<20))
	NoError(s.b, r.Write(&wire))
	for range 150 {
		s.every(2*time.Second, func() {
			conn := Must(net.Dial("tcp", r.URL.Host))
			defer func() { _ = conn.Close() }()
			defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
			_, _ = conn.Write(wire.Bytes()[:1<<20]) // the shop may hang up
			_, _ = conn.Read(make([]byte, 1))
		})
	}
}

// nameHangingProfiles sends 15 requests a second whose profiles, all on one host, never arrive.
func (s *soak) nameHangingProfiles() {
	mux, url := s.newSite()
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	key, client := Must(jwk.Generate(jwk.ES256)), &http.Transport{DisableKeepAlives: true}
	s.every(time.Second/15, func() {
		s.traffic.Go(func() {
			if resp, err := client.RoundTrip(s.floodRequest(url+"/"+rand.Text()+profile.WellKnownPath, key, "hanging profile", kibibyte)); err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
			}
		})
	})
}
