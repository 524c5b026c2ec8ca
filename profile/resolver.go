package profile

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/memo"
	"github.com/ucpsig/ucpsig/internal/netguard"
)

const (
	maxBackoff     = time.Minute
	approvedAtOnce = 128
)

// A Resolver is a [Source] that fetches profiles over https and caches them.
//
// Whoever sends a request chooses its profile URL, so the Resolver follows no
// redirect and dials no private or other special-use address. URLs that you have
// not approved share a fixed amount of memory and traffic, of which no one host,
// domain or address can take all.
//
// It is safe for concurrent use. It needs no closing, because it fetches only in
// answer to a lookup.
type Resolver struct {
	cfg       ResolverConfig
	transport http.RoundTripper
	pace      chan struct{} // holds one element for each approved fetch that has just begun
	normalize func(url string) (string, error)

	mu     sync.Mutex // guards what follows and every entry; never held over I/O
	cache  *cache
	forced *cooldown
}

// A flight is one fetch, shared by all who wait for it.
type flight struct {
	done chan struct{}
	lookup
}

// NewResolver returns a Resolver with an empty cache.
func NewResolver(cfg ResolverConfig) (*Resolver, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	cfg.Network.AllowPrefixes = slices.Clone(cfg.Network.AllowPrefixes)
	// Fetches of one profile are far apart, so idle connections would be dead weight.
	transport, err := netguard.Guard(cfg.Network).Transport(false)
	if err != nil {
		return nil, err
	}
	normalize := httpsURL
	if cfg.Network.AllowLoopback {
		normalize = NormalizeURL
	}
	return &Resolver{
		cfg: cfg, transport: transport, pace: make(chan struct{}, approvedAtOnce),
		normalize: memo.Func(normalize), cache: newCache(cfg), forced: newCooldown(time.Minute),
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
func (r *Resolver) Approved() Source { return approvedView{r} }

type approvedView struct{ resolver *Resolver }

func (v approvedView) Profile(ctx context.Context, url, keyID string) (*Document, error) {
	return v.resolver.resolve(ctx, url, keyID, true)
}

func (r *Resolver) resolve(ctx context.Context, url, keyID string, chosen bool) (*Document, error) {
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
	approved := trust == Approved || chosen
	for retried := false; ; retried = true {
		known, pending, joined := r.plan(url, keyID, approved)
		if pending == nil {
			return known.doc, known.err
		}
		select {
		case <-pending.done:
		case <-ctx.Done():
			return nil, &Error{Kind: ErrUnreachable, Message: "the request ended before its profile arrived", Err: context.Cause(ctx)}
		}
		switch {
		case approved && errors.Is(pending.err, ErrBusy): // it had joined a stranger's fetch
		case pending.doc == nil:
			return nil, pending.err
		case pending.doc.has(keyID):
			return pending.doc, nil
		case pending.err != nil: // the key may well be in the profile that we cannot get
			return nil, pending.err
		case !joined || retried:
			return pending.doc, nil
		}
		// Otherwise that fetch began before this lookup, and perhaps before the key was published.
	}
}

// Forget drops a profile from the cache at once, as when its owner reports a stolen key. The
// next lookup fetches it, and has no stale copy to fall back on.
func (r *Resolver) Forget(url string) {
	url, _ = NormalizeURL(url) // an invalid URL was never cached
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cache.drop(url)
}

func (d *Document) has(keyID string) bool {
	_, err := d.keys.Find(keyID)
	return keyID == "" || err == nil
}

// plan answers from the cache, or returns the fetch to wait for and whether it
// was under way already.
func (r *Resolver) plan(url, keyID string, approved bool) (known lookup, pending *flight, joined bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	e := r.cache.get(url, approved, now)
	busy := now.Sub(e.used) < r.cfg.Timeout
	e.used = now

	var (
		age      = now.Sub(e.fetched)
		fresh    = e.doc != nil && age < e.ttl
		stale    = e.doc != nil && e.err != nil && age < e.usable
		mayFetch = e.flight == nil && !now.Before(e.retryAt)
	)
	// During an outage, a signer in steady use gets the stale copy while a retry runs.
	// One that has been quiet waits for the retry, since its host may be back.
	if (fresh || stale && (busy || !mayFetch)) && e.doc.has(keyID) {
		if mayFetch && age >= e.ttl-e.ttl/5 {
			r.start(e)
		}
		return lookup{doc: e.doc}, nil, false
	}
	switch {
	case e.flight != nil:
		return lookup{}, e.flight, true
	case !mayFetch:
		return lookup{err: e.err}, nil, false
	case fresh && r.forced.active(originOf(url), now):
		if e.err != nil {
			return lookup{err: e.err}, nil, false
		}
		return lookup{doc: e.doc}, nil, false
	case !r.start(e):
		return lookup{err: r.errBusy()}, nil, false
	case fresh:
		r.forced.begin(originOf(url), now)
	}
	return lookup{}, e.flight, false
}

func originOf(url string) string {
	host := strings.Index(url, "//") + len("//")
	if end := strings.IndexAny(url[host:], "/?"); end >= 0 {
		return url[:host+end]
	}
	return url
}

func (r *Resolver) errBusy() *Error {
	e := fail(ErrBusy, "too many new profiles are being fetched; try again shortly")
	e.RetryAfter = max(time.Second, time.Duration(float64(time.Second)/r.cfg.FetchesPerSecond))
	return e
}

// start begins a fetch, unless the budget is spent. A URL takes no memory until then.
func (r *Resolver) start(e *entry) bool {
	var t *ticket
	if l := e.pool.limiter; l != nil {
		if t = l.admit(e.url); t == nil {
			return false
		}
	}
	f := &flight{done: make(chan struct{})}
	e.flight = f
	r.cache.put(e)
	go r.fly(e, f, t, e.version)
	return true
}

// fetchInTurn fetches a stranger's profile when its ticket allows. An approved
// profile has no ticket, and is never refused.
func (r *Resolver) fetchInTurn(t *ticket, url string, previous version) (next version, outage bool, failure *Error) {
	if t == nil {
		// Thousands of handshakes at once would all run out of time together. A
		// slow host gives its place up early, so that it holds nobody back for long.
		r.pace <- struct{}{}
		leave := sync.OnceFunc(func() { <-r.pace })
		defer leave()
		defer time.AfterFunc(r.cfg.patience(), leave).Stop()
		return r.fetch(r.transport, url, previous)
	}
	ran := t.run(func(mayDial func(netip.AddrPort) error) bool {
		next, outage, failure = r.fetch(netguard.Guard(r.cfg.Network).Gated(mayDial), url, previous)
		return failure == nil
	})
	if !ran {
		return version{}, false, r.errBusy()
	}
	return next, outage, failure
}

// fly runs under no caller's context, so that one who gives up fails nobody else.
func (r *Resolver) fly(e *entry, f *flight, t *ticket, previous version) {
	defer close(f.done)
	next, outage, err := r.fetchInTurn(t, e.url, previous)
	if err != nil && err.Err != nil {
		// The error is cached, so it must not pin a certificate chain or a long header.
		err.Err = fmt.Errorf("%.200q", err.Err.Error())
	}
	if err != nil && !err.Is(ErrBusy) && r.cfg.Logger != nil { // a flood must not fill the log
		r.cfg.Logger.Warn("ucpsig: profile fetch failed", "profile", httpx.WithoutQuery(e.url), "error", err.Error())
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	e.flight = nil
	switch {
	case err == nil:
		e.version, e.err, e.backoff = next, nil, 0
		f.doc = e.doc
	case err.Is(ErrBusy): // says nothing about the host
		f.err = err
	default:
		if !outage || now.Sub(e.fetched) >= e.usable {
			e.version = version{}
		}
		e.backoff = min(max(2*e.backoff, time.Second), maxBackoff)
		e.err, e.retryAt = err, now.Add(e.backoff)
		f.lookup = lookup{e.doc, err}
	}
	r.cache.update(e)
}
