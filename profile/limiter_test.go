package profile

import (
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// These tests give the limiter names and addresses as values, and dial nothing.

func TestWhatSharesAGroup(t *testing.T) {
	seed := maphash.MakeSeed()
	for pair, want := range map[[2]string]int{
		{"a.shop.co.uk", "a.shop.co.uk."}:              2,
		{"a.shop.co.uk", "b.shop.co.uk"}:               1,
		{"a.co.uk", "b.co.uk"}:                         0,
		{"a.example:81", "a.example:82"}:               1,
		{"a.example:81", "a.example"}:                  0,
		{"192.0.2.1", "198.51.2.1"}:                    0,
		{"192.0.2.1", "[::ffff:192.0.2.1]"}:            1,
		{"192.0.2.1", "[64:ff9b::c000:201]"}:           1,
		{"[64:ff9b::c000:202]", "[64:ff9b::c000:201]"}: 0,
		{"[2001:db8::1]", "[2001:db8::ffff:1:2:3]"}:    1,
		{"[2001:db8::1]", "[2001:db8:0:1::1]"}:         0,
	} {
		a, b := urlGroups(seed, "https://"+pair[0]), urlGroups(seed, "https://"+pair[1])
		Equal(t, fmt.Sprint(pair), len(slices.DeleteFunc(a, func(g group) bool { return !slices.Contains(b, g) })), want)
	}
}

func defaultLimiter() *limiter {
	return Must(NewResolver(ResolverConfig{})).cache.newcomers.limiter
}

// pretend runs a fetch that dials address and then takes a while.
func pretend(l *limiter, url, address string, takes time.Duration) bool {
	t := l.admit(url)
	return t != nil && t.run(func(mayDial func(netip.AddrPort) error) bool {
		if mayDial(netip.MustParseAddrPort(address)) != nil {
			return false
		}
		time.Sleep(takes)
		return true
	})
}

func TestFetchesWaitOnlyWhileTheirQueueMoves(t *testing.T) {
	const hangs = 5 * time.Second
	for name, test := range map[string]struct {
		host, address string
		takes         time.Duration
		ran           int64
		lastRefusal   time.Duration
	}{
		"a hanging origin":   {"a.example/%d", "192.0.2.%d:443", hangs, 17, time.Second},
		"a hanging address":  {"a%d.example", "[2001:db8::%d]:443", hangs, 22, time.Second},
		"hanging everywhere": {"a%d.example", "192.0.2.%d:443", hangs, 32, time.Second},
		"a healthy address":  {"a%d.example", "[2001:db8::%d]:443", 600 * time.Millisecond, 150, 0},
		"a long, slow queue": {"a.example/%d", "192.0.2.%d:443", 900 * time.Millisecond, 6 * 17, 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			l, began := defaultLimiter(), time.Now()
			l.budget.rate = 1e-9
			var ran, lastRefusal atomic.Int64
			var all sync.WaitGroup
			for i := range 150 {
				all.Go(func() {
					if pretend(l, "https://"+fmt.Sprintf(test.host, i), fmt.Sprintf(test.address, i), test.takes) {
						ran.Add(1)
					} else {
						lastRefusal.Store(int64(time.Since(began)))
					}
				})
				synctest.Wait()
			}
			all.Wait()
			Equal(t, name+": fetches", ran.Load(), test.ran)
			Equal(t, name+": the last refusal", time.Duration(lastRefusal.Load()), test.lastRefusal)
			Equal(t, name+": tokens left", int64(l.budget.tokens), 200-test.ran)
			Equal(t, name+": free slots and groups holding any", [2]int{l.free, len(l.held)}, [2]int{32, 0})
		})
	}
}

func TestStalledGroupIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := defaultLimiter()
		var all sync.WaitGroup
		for range 17 {
			all.Go(func() { pretend(l, "https://a.example", "192.0.2.1:443", 5*time.Second) })
		}
		time.Sleep(2 * time.Second)
		asked := time.Now()
		Equal(t, "fetched", pretend(l, "https://a.example", "192.0.2.1:443", 0), false)
		Equal(t, "waited", time.Since(asked), 0)
		all.Wait()
	})
}

func TestFetchWithSeveralAddresses(t *testing.T) {
	l := defaultLimiter()
	crowded, spare := netip.MustParseAddrPort("192.0.2.1:443"), netip.MustParseAddrPort("192.0.2.2:443")
	var holders []*ticket
	for i := range 22 {
		holders = append(holders, l.admit(fmt.Sprintf("https://a%d.example", i)))
		Equal(t, "has a slot", holders[i].acquire() && holders[i].mayDial(crowded) == nil, true)
	}
	ran := l.admit("https://b.example").run(func(mayDial func(netip.AddrPort) error) bool {
		NoError(t, mayDial(spare))
		ErrorContains(t, mayDial(crowded), "share")
		ErrorContains(t, mayDial(crowded), "no more")
		return true
	})
	Equal(t, "a fetch that succeeded elsewhere counts", ran, true)
	NoError(t, holders[0].release())
	Equal(t, "slots held after one release", l.held[siteGroups(l.seed, addressSite(crowded.Addr()), "443")[0]].slots, 21)
}

func TestLimiterBookkeepingIsBounded(t *testing.T) {
	l := defaultLimiter()
	var late func(netip.AddrPort) error
	dialled := 0
	l.admit("https://a.example").run(func(mayDial func(netip.AddrPort) error) bool {
		for i := range 250 {
			if mayDial(netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}), 443)) == nil {
				dialled++
			}
		}
		return false
	})
	Equal(t, "addresses tried for one name", dialled, maxTicketGroups-1)
	l.admit("https://a.example").run(func(mayDial func(netip.AddrPort) error) bool { late = mayDial; return false })
	ErrorContains(t, late(netip.MustParseAddrPort("192.0.2.1:443")), "no more")
	Equal(t, "groups holding a slot", len(l.held), 0)

	l.budget = newBudget(1, 1e6)
	for i := range maxGroups {
		l.admit(fmt.Sprintf("https://a%d.example", i))
	}
	Equal(t, "groups remembered", l.budget.demands.Len(), maxGroups)
}
