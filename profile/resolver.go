package profile

// This file answers lookups. A lookup takes the Resolver's lock once to make a plan, which
// is either an answer from the cache (cache.go) or a fetch to wait for (flight.go). An entry
// has at most one fetch under way, and all lookups that need it wait for that one.

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
)

const (
	maxApprovedStarts = 128         // how many approved fetches may begin together
	unknownKeyPause   = time.Minute // between two fetches from one origin for a key that a profile lacks
)

// A Resolver is a [Source] that fetches profiles over https and caches them.
//
// Whoever sends a request chooses its profile URL, so the Resolver follows no
// redirect and dials no private or other special-use address. URLs that you have
// not approved share a fixed amount of memory and traffic, of which no one host,
// domain or address can take all.
//
// Lookups of one URL share a fetch, and each can give up without failing the others.
// A profile that is used in the last fifth of its time in the cache is refreshed in the
// background, with its ETag, so a busy signer never waits. After a failed fetch, the
// error is repeated without a new fetch for a second at first, and for up to a minute.
//
// A fetch counts against its host name, its registrable domain, and its address or IPv6 /64.
// Of the default 32 fetches at once, one host name and port can have 17. One domain or
// address can have 22 on one port, and 26 on all ports but 443 together. When they flood,
// these must leave up to a half, a third and a sixth of FetchBurst. The shares shrink as
// others use theirs, but a burst of about 170 new shops on one domain or address still gets in.
//
// It is safe for concurrent use. It needs no closing, because it fetches only in
// answer to a lookup.
type Resolver struct {
	cfg            ResolverConfig
	newTransport   func(context.Context, dialGate) http.RoundTripper // one for each fetch, since they are far apart
	approvedStarts chan struct{}                                     // holds one element for each approved fetch that has just begun

	mu    sync.Mutex // guards what follows and every entry; never held over I/O
	cache *cache

	// keyFetches has the origins that were lately asked for a missing key, and when. Each has
	// cost a fetch, so the limits on fetches also limit its size.
	keyFetches map[string]time.Time
}

// NewResolver returns a Resolver with an empty cache.
func NewResolver(cfg ResolverConfig) (*Resolver, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	cfg.Network.AllowPrefixes = slices.Clone(cfg.Network.AllowPrefixes)
	guard := netguard.Guard(cfg.Network)
	if err := guard.Validate(); err != nil {
		return nil, err
	}
	return &Resolver{
		cfg:            cfg,
		newTransport:   guard.ForRequest,
		approvedStarts: make(chan struct{}, maxApprovedStarts),
		cache:          newCache(cfg),
		keyFetches:     map[string]time.Time{},
	}, nil
}

// Profile implements [Source]. If the cached document lacks keyID it is fetched
// again, but at most once a minute for each origin.
func (r *Resolver) Profile(ctx context.Context, url, keyID string) (*Document, error) {
	return r.resolve(ctx, url, keyID, false)
}

// Approved returns a view of r for URLs that your own program chose, such as a
// business that it calls. It shares r's cache, and treats every URL as [Approved]
// unless the Trust function refuses it, so it never returns [ErrBusy]. Do not give
// it a URL from a request, unless your own records vouch for that URL.
//
// Approved fetches start 128 at a time. One that takes over a fifth of the Timeout
// lets the next begin.
func (r *Resolver) Approved() Source { return approvedView{resolver: r} }

type approvedView struct{ resolver *Resolver }

func (v approvedView) Profile(ctx context.Context, url, keyID string) (*Document, error) {
	return v.resolver.resolve(ctx, url, keyID, true)
}

// Forget drops a profile from the cache at once, as when its owner reports a stolen key. The
// next lookup fetches it, and has no stale copy to fall back on.
func (r *Resolver) Forget(url string) {
	url, _ = NormalizeURL(url) // an invalid URL was never cached
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cache.drop(url)
}

// normalize is NormalizeURL, but takes plain http only if the Network allows loopback.
func (r *Resolver) normalize(url string) (string, error) {
	r.mu.Lock()
	isCached := r.cache.has(url)
	r.mu.Unlock()
	if isCached { // so it has been through here before
		return url, nil
	}
	if r.cfg.Network.AllowLoopback {
		return NormalizeURL(url)
	}
	return normalizeHTTPS(url)
}

// resolve looks a profile up. ownChoice says that this program chose the URL, and not a request.
func (r *Resolver) resolve(ctx context.Context, url, keyID string, ownChoice bool) (*Document, error) {
	url, err := r.normalize(url)
	if err != nil {
		return nil, err
	}
	trust := Stranger
	if r.cfg.Trust != nil {
		trust = r.cfg.Trust(ctx, url)
	}
	if trust != Stranger && trust != Approved {
		return nil, errNotTrusted()
	}
	approved := trust == Approved || ownChoice

	for attempt := 1; ; attempt++ {
		p := r.planLookup(url, keyID, approved)
		if p.flight == nil {
			return p.answer.doc, p.answer.err
		}
		select {
		case <-p.flight.done:
		case <-ctx.Done():
			return nil, &Error{
				Kind:    ErrUnreachable,
				Message: "the request ended before its profile arrived",
				Err:     context.Cause(ctx),
			}
		}
		got := p.flight.result
		switch {
		case approved && errors.Is(got.err, ErrBusy):
			continue // it had joined a stranger's fetch, and may have one of its own
		case got.doc == nil:
			return nil, got.err
		case got.doc.hasKey(keyID):
			return got.doc, nil
		case got.err != nil:
			return nil, got.err // the key may well be in the profile that could not be fetched
		case p.joined && attempt == 1:
			continue // that fetch began before this lookup, and perhaps before the key was published
		default:
			return got.doc, nil
		}
	}
}

// A plan is what a lookup does next.
type plan struct {
	flight *flight // the fetch to wait for, or nil
	joined bool    // whether that fetch was under way before the lookup
	answer result  // what to return if there is no fetch to wait for
}

// planLookup answers from the cache if it can, and otherwise finds or starts a fetch.
func (r *Resolver) planLookup(url, keyID string, approved bool) plan {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	e := r.cache.get(url, approved, now)
	inSteadyUse := now.Sub(e.usedAt) < r.cfg.Timeout
	e.usedAt = now

	age := now.Sub(e.fetchedAt)
	fresh := e.doc != nil && age < e.freshFor
	inOutage := e.doc != nil && e.err != nil && age < e.usableFor
	mayFetch := e.flight == nil && !now.Before(e.retryAt)

	// During an outage, a signer in steady use gets the stale copy while a retry runs.
	// One that has been quiet waits for the retry, since its host may be back.
	serveStale := inOutage && (inSteadyUse || !mayFetch)
	if (fresh || serveStale) && e.doc.hasKey(keyID) {
		refreshDue := age >= e.freshFor-e.freshFor/5
		if mayFetch && refreshDue {
			r.startFetch(e) // if the budget is spent, a later lookup tries again
		}
		return plan{answer: result{doc: e.doc}}
	}

	if e.flight != nil {
		return plan{flight: e.flight, joined: true}
	}
	if !mayFetch {
		return plan{answer: result{err: e.err}} // the pause after a failure has not ended
	}
	if fresh {
		return r.planKeyFetch(e, now)
	}
	return r.planFetch(e)
}

// planKeyFetch is for a fresh profile that lacks the key. Any sender can make up a key ID,
// so each origin gets only one such fetch in unknownKeyPause.
func (r *Resolver) planKeyFetch(e *entry, now time.Time) plan {
	origin := httpx.OriginOf(e.url)
	if now.Sub(r.keyFetches[origin]) < unknownKeyPause {
		if e.err != nil {
			return plan{answer: result{err: e.err}}
		}
		return plan{answer: result{doc: e.doc}}
	}
	p := r.planFetch(e)
	if p.flight != nil {
		maps.DeleteFunc(r.keyFetches, func(_ string, at time.Time) bool { return now.Sub(at) >= unknownKeyPause })
		r.keyFetches[strings.Clone(origin)] = now // a copy, so that the rest of the URL is not kept
	}
	return p
}

// planFetch starts a fetch to wait for, or answers ErrBusy if the budget is spent.
func (r *Resolver) planFetch(e *entry) plan {
	started := r.startFetch(e)
	if !started {
		return plan{answer: result{err: r.errBusy()}}
	}
	return plan{flight: e.flight}
}

func (r *Resolver) errBusy() *Error {
	timePerToken := time.Duration(float64(time.Second) / r.cfg.FetchesPerSecond)
	return &Error{
		Kind:       ErrBusy,
		Message:    "too many new profiles are being fetched; try again shortly",
		RetryAfter: max(time.Second, timePerToken),
	}
}
