package profile

import (
	"errors"
	"hash/maphash"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxTicketGroups stops a host name with thousands of addresses.
const maxTicketGroups = 64

var (
	errNoSlot   = errors.New("this address has its share of the fetch slots")
	errNoBudget = errors.New("this address has had its share of the fetch budget")
)

// A limiter shares fetch slots, and a budget if it has one, among groups.
type limiter struct {
	seed     maphash.Seed
	patience time.Duration // for a group that gets no slots
	maxWait  time.Duration // for one that does

	mu     sync.Mutex // guards what follows and every ticket
	budget *budget
	free   int
	held   map[group]hold // only groups that hold a slot
	freed  chan struct{}  // closed and replaced when a slot is released
}

type hold struct {
	slots   int
	granted time.Time // of the latest
}

func newLimiter(cfg ResolverConfig, b *budget) *limiter {
	return &limiter{
		seed: maphash.MakeSeed(), patience: cfg.patience(), maxWait: cfg.Timeout,
		budget: b, free: cfg.MaxConcurrentFetches, held: map[group]hold{}, freed: make(chan struct{}),
	}
}

// A ticket is one fetch's way through a limiter. Its URL's groups are known from
// the start, and its address's groups join them when it dials.
type ticket struct {
	*limiter
	issued  time.Time
	groups  []group
	holding []group // those that its slot counts against; nil while it has no slot
	refusal error   // why it may not dial
}

// admit returns a ticket for a fetch of url, or nil if the budget does not allow one.
func (l *limiter) admit(url string) *ticket {
	groups := urlGroups(l.seed, url)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.budget.take(groups, 1) {
		return nil
	}
	return &ticket{limiter: l, issued: time.Now(), groups: groups}
}

// run calls fetch in a slot, and reports false if the fetch had to be given up.
// fetch asks mayDial before each connection, and reports whether it succeeded.
//
// A fetch whose address turns out to have its share of the slots gives its own
// slot back, waits as a member of that address's groups, and starts again.
func (t *ticket) run(fetch func(mayDial func(netip.AddrPort) error) bool) bool {
	for t.acquire() {
		succeeded := fetch(t.mayDial)
		refusal := t.release()
		if succeeded || refusal == nil {
			return true
		}
		if errors.Is(refusal, errNoBudget) {
			break
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.budget.refund()
	return false
}

// acquire waits for a slot for as long as the queue ahead of it keeps moving.
func (t *ticket) acquire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		left := t.maxWait - time.Since(t.issued)
		blocker, blocked := t.blocker(t.groups, t.free)
		if blocked {
			moved := t.issued
			if blocker.slots > 0 {
				moved = blocker.granted
			}
			left = min(left, t.patience-time.Since(moved))
		}
		if left <= 0 {
			return false
		}
		if !blocked {
			t.free--
			t.refusal = nil
			t.hold(t.groups)
			return true
		}
		freed := t.freed
		t.mu.Unlock()
		select {
		case <-freed:
		case <-time.After(left):
		}
		t.mu.Lock()
	}
}

// blocker reports whether a fetch must wait, and for which group if one has its share of the slots.
func (l *limiter) blocker(groups []group, free int) (hold, bool) {
	for _, g := range groups {
		if h := l.held[g]; h.slots > g.slots*free {
			return h, true
		}
	}
	return hold{}, free == 0
}

func (t *ticket) hold(groups []group) {
	for _, g := range groups {
		t.held[g] = hold{t.held[g].slots + 1, time.Now()}
	}
	t.holding = append(t.holding, groups...)
}

func (t *ticket) mayDial(addr netip.AddrPort) error {
	groups := siteGroups(t.seed, addressSite(addr.Addr()), strconv.Itoa(int(addr.Port())))
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.holding == nil || t.refusal != nil || len(t.groups) > maxTicketGroups { // a dial can outlive its fetch
		return errors.New("no more addresses are tried")
	}
	groups = slices.DeleteFunc(groups, func(g group) bool { return slices.Contains(t.groups, g) })
	t.groups = append(t.groups, groups...)
	if !t.budget.take(groups, 0) {
		t.refusal = errNoBudget
	} else if _, blocked := t.blocker(groups, t.free+1); blocked { // as if its own slot were still free
		t.refusal = errNoSlot
	} else {
		t.hold(groups)
	}
	return t.refusal
}

// release frees the ticket's slot, and returns why a dial was refused, if one was.
func (t *ticket) release() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.holding {
		if h := t.held[g]; h.slots > 1 {
			t.held[g] = hold{h.slots - 1, h.granted}
		} else {
			delete(t.held, g)
		}
	}
	t.holding = nil
	t.free++
	close(t.freed)
	t.freed = make(chan struct{})
	return t.refusal
}
