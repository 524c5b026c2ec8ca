package profile_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// loopbackDNS answers in memory. A name whose first label is "N-..." is at
// 127.0.0.N, "none-..." does not exist, and any other is at 127.0.0.1.
func loopbackDNS(t testing.TB) {
	system := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = system })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answerDNS(server)
		return client, nil
	}}
}

func answerDNS(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var m dnsmessage.Message
	query := make([]byte, 1024)
	if n, err := conn.Read(query); err != nil || m.Unpack(query[2:n]) != nil {
		return
	}
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	q := m.Questions[0]
	prefix, _, _ := strings.Cut(q.Name.String(), "-")
	last, _ := strconv.Atoi(prefix)
	if prefix == "none" {
		m.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
			Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, byte(max(last, 1))}},
		}}
	}
	answer := Must(m.Pack())
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
}

// A farm is plain http servers on several loopback addresses and ports. Paths
// under /flood are counted, and hang if the farm was made to.
type farm struct {
	ports   []int // all open on 127.0.0.1, and the first also on 127.0.0.2 to 9
	flooded atomic.Int64
}

func newFarm(t testing.TB, hang bool) *farm {
	loopbackDNS(t)
	f, over := &farm{}, t.Context()
	serve := func(address string) int {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Skipf("this system has no such loopback address: %v", err)
		}
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.URL.Path, "/flood") {
				f.flooded.Add(1)
				if hang {
					select {
					case <-over.Done():
					case <-r.Context().Done():
					}
				}
			}
			_, _ = io.WriteString(w, minimal)
		})}}
		server.Start()
		t.Cleanup(server.Close)
		return listener.Addr().(*net.TCPAddr).Port
	}
	for range 9 {
		f.ports = append(f.ports, serve("127.0.0.1:0"))
	}
	for n := 2; n <= 9; n++ {
		serve(fmt.Sprintf("127.0.0.%d:%d", n, f.ports[0]))
	}
	return f
}

// url fills in a pattern: # is i, * is a digit from 2 to 9, P is the first
// port, Q the second, and R any but the first.
func (f *farm) url(pattern, path string, i int) string {
	return "http://" + strings.NewReplacer("#", fmt.Sprint(i), "*", fmt.Sprint(2+i%8),
		"P", fmt.Sprint(f.ports[0]), "Q", fmt.Sprint(f.ports[1]), "R", fmt.Sprint(f.ports[1+i%8])).Replace(pattern) + fmt.Sprint(path, "/", i)
}

// floods lists each kind of flood, and the honest hosts closest to it.
var floods = []struct{ name, flood, honest string }{
	{"paths", "127.0.0.1:P", "127.0.0.1:Q localhost:P 127.0.0.2:P"},
	{"paths on a name", "localhost:P", "localhost:Q 127.0.0.1:P 127.0.0.2:P"},
	{"subdomains", "*-#.flood.localhost:P", "2-shop.localhost:P shop.localhost:P"},
	{"domains", "flood#.localhost:P", "127.0.0.1:Q 2-shop.localhost:P"},
	{"ports", "127.0.0.1:R", "127.0.0.2:P"},
}

func localResolver(cfg profile.ResolverConfig) *profile.Resolver {
	cfg.Network.AllowLoopback = true
	return Must(profile.NewResolver(cfg))
}

// atOnce looks n URLs up together, and returns how many of the lookups failed.
func atOnce(t testing.TB, source profile.Source, n int, url func(int) string) int64 {
	var failed atomic.Int64
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			if _, err := source.Profile(t.Context(), url(i), ""); err != nil {
				failed.Add(1)
			}
		})
	}
	all.Wait()
	return failed.Load()
}

func TestHangingFloodLeavesSlotsForOthers(t *testing.T) {
	for _, test := range floods {
		t.Run(test.name, func(t *testing.T) {
			var flood sync.WaitGroup
			f, r := newFarm(t, true), localResolver(profile.ResolverConfig{Timeout: time.Minute})
			for i := range 60 {
				flood.Go(func() { _, _ = r.Profile(context.Background(), f.url(test.flood, "/flood", i), "") })
			}
			t.Cleanup(flood.Wait) // while the farm and its DNS are still there
			Eventually(t, "the flood has its share", func() bool { return f.flooded.Load() > 16 })
			for honest := range strings.FieldsSeq(test.honest) {
				Equal(t, honest+" refused", atOnce(t, r, 20, func(i int) string { return f.url(honest, "/shop", i) }), 0)
			}
			if held := f.flooded.Load(); held > 26 {
				t.Errorf("the flood holds %d of 32 slots", held)
			}
		})
	}
}

func TestFastFloodLeavesBudgetForOthers(t *testing.T) {
	for _, test := range floods {
		t.Run(test.name, func(t *testing.T) {
			f, r := newFarm(t, false), localResolver(profile.ResolverConfig{FetchesPerSecond: 0.001})
			for i := range 250 {
				if _, err := r.Profile(t.Context(), f.url(test.flood, "/flood", i), ""); err != nil {
					is(t, err, profile.ErrBusy)
				}
			}
			if spent := f.flooded.Load(); spent < 160 || spent > 190 {
				t.Errorf("the flood spent %d of 200", spent)
			}
			for honest := range strings.FieldsSeq(test.honest) {
				Equal(t, honest+" refused", atOnce(t, r, 3, func(i int) string { return f.url(honest, "/shop", i) }), 0)
			}
		})
	}
}

// The flood asks for 25 times the budget, and the honest host for half of it.
func TestLighterHostWinsTheBudget(t *testing.T) {
	honest := newHost(t)
	inBubble(t, profile.ResolverConfig{FetchesPerSecond: 2, FetchBurst: 20}, func(t *testing.T, h *host, r *profile.Resolver) {
		for i := range 2000 { // over 40 s
			_ = find(r, fmt.Sprint(h.URL, "/", i), "a")
			if i%50 == 49 {
				NoError(t, find(r, fmt.Sprint(honest.URL, "/", i), "a"))
			}
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(time.Minute) // after which the flood is forgotten
		Equal(t, "refused", atOnce(t, r, 15, func(i int) string { return fmt.Sprint(h.URL, "/later/", i) }), 0)
	})
}

func TestInfiniteRateKeepsFetching(t *testing.T) {
	inBubble(t, profile.ResolverConfig{FetchesPerSecond: math.Inf(1)}, func(t *testing.T, h *host, r *profile.Resolver) {
		for i := range 4 {
			NoError(t, find(r, fmt.Sprint(h.URL, "/", i), "a"))
			time.Sleep(time.Duration(i) * time.Second) // the first two come at one instant
		}
	})
}

func TestBurstOfHealthyNeighboursGetsIn(t *testing.T) {
	f := newFarm(t, false)
	for _, test := range floods {
		r := localResolver(profile.ResolverConfig{Timeout: time.Minute})
		Equal(t, test.name+" refused", atOnce(t, r, 160, func(i int) string { return f.url(test.flood, "/shop", i) }), 0)
	}
}

// The bubble's clock stands still while a fetch is on the wire, so the hosts that hang do so in memory.
func TestApprovedLookupsAreNeverBusy(t *testing.T) {
	f := newFarm(t, false)
	synctest.Test(t, func(t *testing.T) {
		r := localResolver(profile.ResolverConfig{MaxConcurrentFetches: 1})
		profile.HangFetches(r, "/flood")
		Equal(t, "the only slot is taken", profile.TakeSlot(r), true)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		shop := func(i int) string { return f.url("127.0.0.*:P", "/shop", i) }
		for i := range 10 {
			_, _ = r.Profile(gone, shop(i), "") // the approved lookups join these fetches, which are given up
		}
		for i := range 128 {
			_, _ = r.Approved().Profile(gone, f.url("127.0.0.1:Q", "/flood", i), "")
		}
		synctest.Wait()
		began := time.Now()
		Equal(t, "refused", atOnce(t, r.Approved(), 1000, shop), 0)
		Equal(t, "time spent behind the hanging hosts", time.Since(began), time.Second)
		time.Sleep(5 * time.Second) // the hanging fetches run out of time
	})
}

func TestMissingHostIsAnInvalidURL(t *testing.T) {
	loopbackDNS(t)
	_, err := localResolver(profile.ResolverConfig{}).Profile(t.Context(), "https://none-"+strings.Repeat("a", 50)+strings.Repeat(".abcdefghi", 15)+".localhost", "")
	is(t, err, profile.ErrInvalidURL)
	if detail := ErrorAs[*profile.Error](t, err).Err.Error(); len(detail) > 202 {
		t.Errorf("the cached error keeps %d bytes of detail", len(detail))
	}
}

// BenchmarkNewcomers runs each kind of flood against a default Resolver for 12 s.
// Meanwhile nine newcomers a second try once each, from the hosts closest to it.
func BenchmarkNewcomers(b *testing.B) {
	for _, hang := range []bool{true, false} {
		for _, perSecond := range []time.Duration{15, 500} {
			for _, test := range floods {
				b.Run(fmt.Sprintf("hang=%t/rate=%d/%s", hang, perSecond, test.name), func(b *testing.B) {
					f, honest := newFarm(b, hang), strings.Fields(test.honest)
					for b.Loop() {
						r := localResolver(profile.ResolverConfig{})
						var all sync.WaitGroup
						var admitted atomic.Int64
						send := func(perSecond time.Duration, lookUp func(int)) {
							began := time.Now()
							for i := range 12 * perSecond {
								time.Sleep(time.Until(began.Add(i * time.Second / perSecond)))
								all.Go(func() { lookUp(int(i)) })
							}
						}
						all.Go(func() {
							send(perSecond, func(i int) { _, _ = r.Profile(b.Context(), f.url(test.flood, "/flood", i), "") })
						})
						send(9, func(i int) {
							if _, err := r.Profile(b.Context(), f.url(honest[i%len(honest)], "/shop", i), ""); err == nil {
								admitted.Add(1)
							} else if !errors.Is(err, profile.ErrBusy) {
								b.Error(err)
							}
						})
						all.Wait()
						b.ReportMetric(float64(admitted.Load())/(12*9)*100, "%-admitted")
					}
				})
			}
		}
	}
}
