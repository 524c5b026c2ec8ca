package profile_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// A host serves one profile at every path. It runs outside any synctest bubble,
// whose clock stands still while a fetch is on the wire.
type host struct {
	*httptest.Server
	*profile.Handler
	key                    *jwk.PrivateKey
	fetches, revalidations atomic.Int64
	status                 atomic.Int64 // answered if set; -1 drops the connection
	cacheControl           atomic.Pointer[string]
	gate                   sync.RWMutex // holds answers back while locked
}

func newHost(t testing.TB) *host {
	h := &host{key: newKey("a")}
	h.Handler = publish(minimal, h.key)
	h.Server = newServer(t, func(w http.ResponseWriter, r *http.Request) {
		h.fetches.Add(1)
		h.gate.RLock()
		defer h.gate.RUnlock()
		switch status := int(h.status.Load()); {
		case status < 0:
			panic(http.ErrAbortHandler)
		case status > 0:
			w.WriteHeader(status)
		case h.cacheControl.Load() != nil:
			w.Header().Set("Cache-Control", *h.cacheControl.Load())
			_, _ = w.Write(h.Document().Raw())
		default:
			if r.Header.Get("If-None-Match") != "" {
				h.revalidations.Add(1)
			}
			h.ServeHTTP(w, r)
		}
	})
	return h
}

// shut holds answers back until open is called, or the test ends.
func (h *host) shut(t testing.TB) (open func()) {
	h.gate.Lock()
	open = sync.OnceFunc(h.gate.Unlock)
	t.Cleanup(open)
	return open
}

func newServer(t testing.TB, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func newResolver(server *httptest.Server, cfg profile.ResolverConfig) *profile.Resolver {
	cfg.Network.AllowLoopback, cfg.Network.RootCAs = true, x509.NewCertPool()
	cfg.Network.RootCAs.AddCert(server.Certificate())
	return Must(profile.NewResolver(cfg))
}

// find returns the error of looking a key up, after any refresh has finished.
func find(r *profile.Resolver, url, kid string) error {
	doc, err := r.Profile(context.Background(), url, kid)
	synctest.Wait()
	if err == nil {
		_, err = doc.Keys().Find(kid)
	}
	return err
}

func inBubble(t *testing.T, cfg profile.ResolverConfig, test func(*testing.T, *host, *profile.Resolver)) {
	t.Helper()
	h := newHost(t)
	synctest.Test(t, func(t *testing.T) { test(t, h, newResolver(h.Server, cfg)) })
}

func TestCacheLifetime(t *testing.T) {
	for header, ttl := range map[string]time.Duration{
		"": time.Minute, "max-age=5": time.Minute, "no-store, max-age=200": time.Minute, "no-cache, max-age=200": time.Minute,
		"max-age=oops": time.Minute, "public, max-age=200": 200 * time.Second, "max-age=99999999999999": 5 * time.Minute,
	} {
		inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
			h.cacheControl.Store(&header)
			NoError(t, find(r, h.URL, "a"))
			NoError(t, h.SetKeys(nil))
			time.Sleep(ttl*4/5 - time.Second)
			NoError(t, find(r, h.URL, "a"))
			Equal(t, header+": fetches", h.fetches.Load(), 1)
			time.Sleep(ttl/5 + time.Second)
			is(t, find(r, h.URL, "a"), jwk.ErrNotFound)
		})
	}
}

func TestBusySignerNeverWaits(t *testing.T) {
	inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
		first := Must(r.Profile(t.Context(), h.URL, "a"))
		impatient, cancel := context.WithCancel(t.Context())
		cancel() // so that any wait is an error
		for second := range 1800 {
			if second == 1200 {
				Equal(t, "revalidations", h.revalidations.Load(), 5)
				h.status.Store(http.StatusBadGateway)
			}
			time.Sleep(time.Second)
			h.gate.Lock()
			doc, err := r.Profile(impatient, h.URL, "a")
			h.gate.Unlock()
			synctest.Wait()
			if doc != first {
				t.Fatalf("after %d s: %v", second, err)
			}
		}
	})
}

func TestRotationByTheRunbookFailsNoRequest(t *testing.T) {
	inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
		signer := Must(signature.NewSigner(signature.SignerConfig{Key: h.key, Profile: h.URL}))
		verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{"https://shop.example"}, Profiles: r}))
		traffic := func(d time.Duration, kid string) {
			for range d / (2 * time.Second) {
				_ = find(r, h.URL, "junk") // someone keeps using up the forced refresh
				request := Must(http.NewRequest("POST", "https://shop.example/", strings.NewReader("{}")))
				NoError(t, signer.SignRequest(request))
				Equal(t, "key", Must(verifier.VerifyRequest(request)).KeyID, kid)
				time.Sleep(2 * time.Second)
			}
		}
		next := newKey("b")
		traffic(90*time.Second, "a")
		NoError(t, h.SetKeys(public(h.key, next)))
		traffic(5*time.Minute, "a")
		NoError(t, signer.SetKey(next))
		traffic(5*time.Minute, "b")
		NoError(t, h.SetKeys(public(next)))
		traffic(5*time.Minute, "b")
		is(t, find(r, h.URL, "a"), jwk.ErrNotFound)
	})
}

func TestNewKeyWorksAfterOneForcedRefresh(t *testing.T) {
	inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
		NoError(t, find(r, h.URL, "a"))
		NoError(t, h.SetKeys(public(h.key, newKey("b"))))
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				_, err := Must(r.Profile(t.Context(), h.URL, "b")).Keys().Find("b")
				is(t, err, nil)
			})
		}
		all.Wait()
		Equal(t, "fetches", h.fetches.Load(), 2)
	})
}

func TestRandomKidsCostOneFetchAMinutePerOrigin(t *testing.T) {
	inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
		NoError(t, errors.Join(find(r, h.URL+"/0", "a"), find(r, h.URL+"/1", "a")))
		for i := range 10_000 { // over three minutes
			is(t, find(r, fmt.Sprint(h.URL, "/", i%2), fmt.Sprint("random-", i)), jwk.ErrNotFound)
			time.Sleep(18 * time.Millisecond)
		}
		Equal(t, "fetches", h.fetches.Load(), 2+3)
	})
}

func TestStaleProfileOutlivesOnlyAnOutage(t *testing.T) {
	for status, outage := range map[int64]bool{-1: true, 429: true, 500: true, 503: true, 200: false, 301: false, 403: false, 404: false, 408: false} {
		inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
			NoError(t, find(r, h.URL, "a"))
			h.status.Store(status)
			time.Sleep(5 * time.Minute)
			for range 600 {
				Equal(t, fmt.Sprint("usable after ", status), find(r, h.URL, "a") == nil, outage)
				time.Sleep(time.Second)
			}
			if find(r, h.URL, "a") == nil {
				t.Errorf("after %d the key outlived 15 minutes", status)
			}
			h.status.Store(500)
			if h.fetches.Load() > 20 {
				t.Errorf("%d fetches in 10 minutes of failure", h.fetches.Load())
			}
			time.Sleep(time.Minute)
			ErrorContains(t, find(r, h.URL, "a"), "answered 500")
			h.status.Store(0)
			ErrorContains(t, find(r, h.URL, "a"), "answered 500") // in backoff, with the real failure
			time.Sleep(time.Minute)
			NoError(t, find(r, h.URL, "a"))
		})
	}
}

func TestForget(t *testing.T) {
	inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
		NoError(t, find(r, h.URL, "a"))
		h.status.Store(500)
		r.Forget(strings.ToUpper(h.URL))
		is(t, find(r, h.URL, "a"), profile.ErrUnreachable)
	})
}

func TestWaitersShareOneFetchAndLeaveAlone(t *testing.T) {
	h := newHost(t)
	r := newResolver(h.Server, profile.ResolverConfig{Timeout: time.Minute})
	open := h.shut(t)
	ctx, cancel := context.WithCancel(t.Context())
	left := make(chan error)
	go func() {
		_, err := r.Profile(ctx, h.URL, "a")
		left <- err
	}()
	Eventually(t, "the fetch has begun", func() bool { return h.fetches.Load() == 1 })
	var started, done sync.WaitGroup
	for range 1000 {
		started.Add(1)
		done.Go(func() {
			started.Done()
			_, err := r.Profile(t.Context(), h.URL, "a")
			is(t, err, nil)
		})
	}
	started.Wait()
	cancel()
	is(t, <-left, context.Canceled)
	open()
	done.Wait()
	Equal(t, "fetches", h.fetches.Load(), 1)
}

func trustByPath(_ context.Context, url string) profile.Trust {
	switch {
	case strings.HasSuffix(url, "/approved"):
		return profile.Approved
	case strings.HasSuffix(url, "/refused"):
		return profile.Refused
	}
	return profile.Stranger
}

func TestFloodStarvesNeitherApprovedNorRegulars(t *testing.T) {
	cfg := profile.ResolverConfig{Trust: trustByPath, FetchesPerSecond: 0.25, FetchBurst: 10, CacheBytes: 1 << 20, MaxRegulars: 3}
	inBubble(t, cfg, func(t *testing.T, h *host, r *profile.Resolver) {
		// Large, so that a few fill the cache.
		h.Handler = publish(`{"ucp":{"version":"2026-08-25"},"x":"`+strings.Repeat("x", 60_000)+`"}`, h.key)
		is(t, find(r, h.URL+"/refused", "a"), profile.ErrNotTrusted)
		Equal(t, "fetches for a refused URL", h.fetches.Load(), 0)
		NoError(t, errors.Join(find(r, h.URL+"/steady", "a"), find(r, h.URL+"/steady", "a")))

		const seconds = 1200
		for i := range seconds * 5 {
			for range 2 { // twice, to look like a regular
				if err := find(r, fmt.Sprint(h.URL, "/flood/", i), "a"); err != nil {
					busy := ErrorAs[*profile.Error](t, err)
					is(t, err, profile.ErrBusy)
					Equal(t, "RetryAfter", busy.RetryAfter, 4*time.Second)
				}
			}
			if i%500 == 499 {
				NoError(t, errors.Join(find(r, h.URL+"/approved", "a"), find(r, h.URL+"/steady", "a")))
			}
			time.Sleep(time.Second / 5)
		}
		if got, budget := h.fetches.Load(), int64(10+seconds/4); got < budget || got > budget+10 { // 10 are the two signers'
			t.Errorf("%d fetches; the budget is %d", got, budget)
		}
		before := h.fetches.Load()
		time.Sleep(10 * time.Second)
		NoError(t, find(r, h.URL+"/flood/5500", "a"))
		Equal(t, "fetches of an evicted newcomer", h.fetches.Load()-before, 1)
	})
}

func TestConcurrentFetchesAreBounded(t *testing.T) {
	h := newHost(t)
	r := newResolver(h.Server, profile.ResolverConfig{Trust: trustByPath, MaxConcurrentFetches: 2, Timeout: time.Minute})
	open := h.shut(t)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range 10 {
		_, _ = r.Profile(gone, fmt.Sprint(h.URL, "/", i), "")
	}
	Eventually(t, "two fetches run", func() bool { return h.fetches.Load() >= 2 })
	_, _ = r.Profile(gone, h.URL+"/approved", "")
	Eventually(t, "the approved fetch runs", func() bool { return h.fetches.Load() >= 3 })
	Equal(t, "fetches under way", h.fetches.Load(), 3)
	open()
	Eventually(t, "the queue is served", func() bool { return h.fetches.Load() == 11 })
}

func TestRefusedURLIsNeverFetched(t *testing.T) {
	h := newHost(t)
	r := newResolver(h.Server, profile.ResolverConfig{Trust: trustByPath})
	for _, source := range []profile.Source{r, r.Approved()} {
		_, err := source.Profile(t.Context(), h.URL+"/refused", "")
		is(t, err, profile.ErrNotTrusted)
	}
	Equal(t, "fetches", h.fetches.Load(), 0)
}

// A sender must hear "try again" and not "no such key" while its new key cannot be fetched.
func TestUnknownKeyDuringAnOutageIsUnreachable(t *testing.T) {
	inBubble(t, profile.ResolverConfig{}, func(t *testing.T, h *host, r *profile.Resolver) {
		NoError(t, find(r, h.URL, "a"))
		h.status.Store(http.StatusBadGateway)
		is(t, find(r, h.URL, "b"), profile.ErrUnreachable)
		time.Sleep(10 * time.Second) // past the backoff, but within the minute
		is(t, find(r, h.URL, "b"), profile.ErrUnreachable)
		NoError(t, find(r, h.URL, "a"))
		Equal(t, "fetches", h.fetches.Load(), 2)
	})
}

func TestFirstFetchIsNotRepeatedForAnUnknownKey(t *testing.T) {
	inBubble(t, profile.ResolverConfig{FetchBurst: 1}, func(t *testing.T, h *host, r *profile.Resolver) {
		is(t, find(r, h.URL, "b"), jwk.ErrNotFound)
		is(t, find(r, h.URL+"/past-the-budget", "a"), profile.ErrBusy)
		Equal(t, "fetches", h.fetches.Load(), 1)
	})
}
