package profile

// This file limits how many strangers' profiles are fetched at once, so that hosts which
// hang cannot keep everyone else waiting.
//
// A limiter has a fixed number of slots, and a fetch holds one while it runs. The slot
// counts against each of the fetch's groups (see group.go). A group has to wait while it
// holds too many slots for the number that are still free. It can thus use spare slots, but
// its share shrinks as other groups take theirs.
//
// A fetch goes through these steps, and its ticket records how far it has come:
//
//  1. admit charges the budget under the groups of the URL, and issues the ticket.
//  2. acquire waits for a slot. It gives up when the queue has stopped moving.
//  3. mayDial is asked about each address, which is known only after the DNS lookup. It adds
//     that address's groups to the ticket, and refuses if they have had their share.
//  4. release frees the slot. A fetch that was refused for lack of a slot goes back to
//     step 2, where it now waits as a member of the address's groups too.
//
// These must stay true:
//   - Each slot that acquire grants is released once, and no ticket holds one while it waits.
//   - limiter.held has only groups that hold a slot, so the number of slots bounds its size.
//   - No ticket waits beyond maxWait after it was issued.
//   - A fetch that is given up gets its token back.
//   - The lock is never held during a wait or a fetch.

import (
	"errors"
	"hash/maphash"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxTicketGroups limits the addresses that one fetch tries, since a host name can have thousands.
const maxTicketGroups = 64

var (
	errNoSlot          = errors.New("this address has its share of the fetch slots")
	errNoBudget        = errors.New("this address has had its share of the fetch budget")
	errNoMoreAddresses = errors.New("no more addresses are tried")
)

// A limiter shares fetch slots, and a budget if it has one, among groups.
type limiter struct {
	seed     maphash.Seed  // for the IDs of groups
	patience time.Duration // how long a ticket waits in a queue that does not move
	maxWait  time.Duration // how long it waits in one that does

	mu     sync.Mutex // guards what follows and every ticket
	budget *budget
	free   int
	held   map[group]holding
	freed  chan struct{} // closed and replaced when a slot is released
}

// A holding is the slots that count against one group.
type holding struct {
	slots       int
	lastGranted time.Time
}

func newLimiter(cfg ResolverConfig, b *budget) *limiter {
	return &limiter{
		seed:     maphash.MakeSeed(),
		patience: cfg.patience(),
		maxWait:  cfg.Timeout,
		budget:   b,
		free:     cfg.MaxConcurrentFetches,
		held:     map[group]holding{},
		freed:    make(chan struct{}),
	}
}

// A ticket is one fetch's way through a limiter.
type ticket struct {
	*limiter
	issued  time.Time
	groups  []group // of its URL, and of each address that it has asked to dial
	charged []group // those that its slot counts against; nil while it has no slot
	refusal error   // why it may not dial, or nil
}

// admit returns a ticket for a fetch of url, or nil if the budget does not allow one.
func (l *limiter) admit(url string) *ticket {
	groups := urlGroups(l.seed, url)
	l.mu.Lock()
	defer l.mu.Unlock()
	paid := l.budget.take(groups, 1)
	if !paid {
		return nil
	}
	return &ticket{limiter: l, issued: time.Now(), groups: groups}
}

// mustWait reports whether a fetch in these groups has to wait while this many slots are
// free. If that is because a group has its share, it also returns what the group holds.
func (l *limiter) mustWait(groups []group, free int) (blocker holding, wait bool) {
	for _, g := range groups {
		if h := l.held[g]; h.slots > g.slotsPerFree*free {
			return h, true
		}
	}
	return holding{}, free == 0
}

// run calls fetch in a slot, and reports false if the fetch had to be given up.
// fetch must ask mayDial before each connection, and report whether it succeeded.
func (t *ticket) run(fetch func(mayDial func(netip.AddrPort) error) bool) bool {
	for {
		acquired := t.acquire()
		if !acquired {
			break
		}
		succeeded := fetch(t.mayDial)
		refusal := t.release()
		if succeeded || refusal == nil {
			return true
		}
		if errors.Is(refusal, errNoBudget) {
			break // only a slot is worth waiting for
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.budget.refund()
	return false
}

// acquire waits for a slot, and reports whether it got one.
func (t *ticket) acquire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		left := t.maxWait - time.Since(t.issued)
		blocker, wait := t.mustWait(t.groups, t.free)
		if wait {
			left = min(left, t.patienceLeft(blocker))
		}
		if left <= 0 {
			return false
		}
		if !wait {
			t.free--
			t.refusal = nil
			t.charge(t.groups)
			return true
		}
		t.awaitRelease(left)
	}
}

// patienceLeft returns how much longer the queue may stand still. Behind a group that has
// its share, the queue last moved when that group got a slot. If no slot is free at all,
// blocker is zero and the time counts from when the ticket was issued.
func (t *ticket) patienceLeft(blocker holding) time.Duration {
	lastMoved := t.issued
	if blocker.slots > 0 {
		lastMoved = blocker.lastGranted
	}
	return t.patience - time.Since(lastMoved)
}

// awaitRelease returns when any slot is released, or after timeout. The caller holds the
// lock, which is given up during the wait.
func (l *limiter) awaitRelease(timeout time.Duration) {
	freed := l.freed
	l.mu.Unlock()
	defer l.mu.Lock()
	select {
	case <-freed:
	case <-time.After(timeout):
	}
}

// charge counts the ticket's slot against groups.
func (t *ticket) charge(groups []group) {
	for _, g := range groups {
		t.held[g] = holding{slots: t.held[g].slots + 1, lastGranted: time.Now()}
	}
	t.charged = append(t.charged, groups...)
}

// mayDial adds an address's groups to the ticket, and returns an error if they have had their share.
func (t *ticket) mayDial(addr netip.AddrPort) error {
	groups := siteGroups(t.seed, addressSite(addr.Addr()), strconv.Itoa(int(addr.Port())))
	t.mu.Lock()
	defer t.mu.Unlock()
	hasSlot := t.charged != nil // a dial can outlive its fetch
	if !hasSlot || t.refusal != nil || len(t.groups) > maxTicketGroups {
		return errNoMoreAddresses
	}
	added := slices.DeleteFunc(groups, func(g group) bool { return slices.Contains(t.groups, g) })
	t.groups = append(t.groups, added...)

	// The token is already paid, so this only checks the reserves and counts the request.
	withinBudget := t.budget.take(added, 0)
	if !withinBudget {
		t.refusal = errNoBudget
		return t.refusal
	}
	// The ticket's own slot counts as free, as it did when acquire checked the other groups.
	if _, wait := t.mustWait(added, t.free+1); wait {
		t.refusal = errNoSlot
		return t.refusal
	}
	t.charge(added)
	return nil
}

// release frees the ticket's slot, and returns why a dial was refused, if one was.
func (t *ticket) release() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.charged {
		h := t.held[g]
		h.slots--
		if h.slots > 0 {
			t.held[g] = h
		} else {
			delete(t.held, g)
		}
	}
	t.charged = nil
	t.free++
	close(t.freed)
	t.freed = make(chan struct{})
	return t.refusal
}
