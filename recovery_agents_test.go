package ucpsig_test

// This file has an agent's processes, with default settings, and the store and the network that
// they share. All of it is in memory, for testing/synctest.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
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

// simParties has the keys and profiles of a platform and a shop that know each other.
var simParties = sync.OnceValues(func() (ucpsig.PlatformConfig, ucpsig.MerchantConfig) {
	agent := ucpsig.PlatformConfig{
		ProfileURL: agentOrigin + profile.WellKnownPath,
		Profile:    AgentProfile(current, agentOrigin, Checkout),
		Keys:       []*jwk.PrivateKey{Must(jwk.Generate(jwk.Ed25519))}, // it signs fastest
		Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
	}
	shop := ucpsig.MerchantConfig{
		Origin:  shopOrigin,
		Profile: ShopProfile(current, shopOrigin, Checkout),
		Keys:    []*jwk.PrivateKey{newKey()},
		Store:   agent.Store,
		Owner:   ownedByAnyone,
	}
	published := func(h http.Handler) []byte {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest("GET", profile.WellKnownPath, nil))
		return w.Body.Bytes()
	}
	agent.Profiles = profile.Static(map[string][]byte{
		agent.ProfileURL:                   published(Must(ucpsig.NewPlatform(agent)).ProfileHandler()),
		shopOrigin + profile.WellKnownPath: published(Must(ucpsig.NewMerchant(shop)).ProfileHandler()),
	})
	shop.Profiles = agent.Profiles
	return agent, shop
})

// businessBehind returns the shop as a new Platform finds it, whose requests all go to network.
func businessBehind(network http.RoundTripper, store idempotency.Store) *ucpsig.Business {
	cfg, _ := simParties()
	cfg.Store = store
	cfg.WrapTransport = func(http.RoundTripper) http.RoundTripper { return network }
	return Must(Must(ucpsig.NewPlatform(cfg)).Discover(context.Background(), shopOrigin))
}

// A simWorld is one checkout at one shop, and what an agent's processes share.
type simWorld struct {
	shop    *simShop
	gateway *simGateway
	network http.RoundTripper
	store   idempotency.Store

	failedDials       atomic.Int32 // that are still to come
	requiresSignature bool
	calls             atomic.Int32
}

// newSimWorld must be called in a bubble.
func newSimWorld(t *testing.T, style simStyle, faults ...simFault) *simWorld {
	w := &simWorld{
		shop:  &simShop{simStyle: style, answers: map[string]simAnswer{}},
		store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
	}
	w.gateway = &simGateway{style: style, next: w.shop, faults: faults}
	if style.kind == simOurs {
		_, cfg := simParties()
		cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
		merchant := Must(ucpsig.NewMerchant(cfg))
		w.gateway.next = merchant.REST(w.shop)
		if style.mcp {
			w.gateway.next = merchant.MCP(w.shop)
		}
	}

	listener := make(simListener)
	go func() { _ = http.Serve(listener, w.gateway) }()
	transport := &http.Transport{DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
		if w.failedDials.Add(-1) >= 0 {
			return nil, errors.New("connection refused")
		}
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}
	w.network = transport
	t.Cleanup(func() {
		time.Sleep(10 * time.Minute) // for handlers to end
		transport.CloseIdleConnections()
		close(listener) // a connection that is still open now fails the test as a deadlock
	})
	return w
}

// simListener is the far end of a network in memory.
type simListener chan net.Conn

func (l simListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l simListener) Close() error { return nil }

func (l simListener) Accept() (net.Conn, error) {
	conn, ok := <-l
	if !ok {
		return nil, net.ErrClosed
	}
	return conn, nil
}

// A simProcess is one run of the agent's program. It stands between its Platform and the world,
// which it no longer reaches once it is killed. It takes a step before and after each call of the
// store and each request.
type simProcess struct {
	world    *simWorld
	business *ucpsig.Business
	life     context.Context
	kill     func()

	steps     atomic.Int32
	killAt    atomic.Int32 // a step, or 0
	outageAt  atomic.Int32 // the step from which it cannot reach the store for a time, or 0
	outageFor atomic.Int64 // in nanoseconds
	outageEnd atomic.Int64
}

func (w *simWorld) start() *simProcess {
	p := &simProcess{world: w}
	p.life, p.kill = context.WithCancel(context.Background())
	p.business = businessBehind(p, p)
	if w.requiresSignature {
		p.business = p.business.RequireSignature()
	}
	return p
}

func (p *simProcess) step() (isAlive bool) {
	switch p.steps.Add(1) {
	case p.killAt.Load():
		p.kill()
	case p.outageAt.Load():
		p.outageEnd.Store(time.Now().UnixNano() + p.outageFor.Load())
	}
	return p.life.Err() == nil
}

func (p *simProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	if !p.step() {
		return nil, p.life.Err()
	}
	defer p.step()
	return p.world.network.RoundTrip(r)
}

var errStoreDown = errors.New("the store is down")

func (p *simProcess) useStore(call func() error) error {
	reach := func() error {
		switch {
		case !p.step():
			return idempotency.ErrLeaseLost // so that what is left of the process soon gives up
		case time.Now().UnixNano() < p.outageEnd.Load():
			return errStoreDown
		}
		return nil
	}
	if err := reach(); err != nil {
		return err
	}
	err := call()
	return errors.Join(err, reach())
}

func (p *simProcess) Claim(ctx context.Context, c idempotency.Claim) (found idempotency.Record, _ error) {
	err := p.useStore(func() (err error) {
		found, err = p.world.store.Claim(ctx, c)
		return err
	})
	return found, err
}

func (p *simProcess) Renew(ctx context.Context, c idempotency.Claim) error {
	return p.useStore(func() error { return p.world.store.Renew(ctx, c) })
}

func (p *simProcess) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return p.useStore(func() error { return p.world.store.Complete(ctx, c, response) })
}

func (p *simProcess) Release(ctx context.Context, c idempotency.Claim) error {
	return p.useStore(func() error { return p.world.store.Release(ctx, c) })
}

// What a buyer can conclude from a call.
const (
	simPaid       = "paid"
	simPending    = "pending"
	simChallenged = "challenged"
	simNotPaid    = "not paid"
	simUnknown    = "unknown"
	simKilled     = "killed"
)

type simResult struct {
	verdict string
	status  int
	body    string
	err     error
	doubt   *ucpsig.UnknownOutcomeError // what Track says
}

// pay completes the checkout under a key.
func (p *simProcess) pay(key string) simResult { return p.payWith(p.life, p.business.Client(), key) }

// payWith concludes what a buyer would, who takes all but a checkout or a doubt for a failure.
// Like the MCP SDK, it stops waiting when ctx ends.
func (p *simProcess) payWith(ctx context.Context, client *http.Client, key string) (result simResult) {
	ctx, unknown := ucpsig.Track(signature.WithIdempotencyKey(ctx, key))
	id := p.world.calls.Add(1)
	ended := make(chan simResult, 1)
	go func() { ended <- simSend(client, p.world.completion(ctx, id)) }()
	select {
	case result = <-ended:
	case <-ctx.Done():
	}
	result.doubt = unknown()
	shows := func(status string) bool {
		isOwnAnswer := !p.world.shop.mcp || strings.Contains(result.body, fmt.Sprintf(`"id":%d,`, id))
		return isOwnAnswer && strings.Contains(result.body, `"status":"`+status+`"}`)
	}
	switch {
	case p.life.Err() != nil:
		result.verdict = simKilled
	case result.doubt != nil:
		result.verdict = simUnknown
	case shows("completed"):
		result.verdict = simPaid
	case shows("complete_in_progress"):
		result.verdict = simPending
	case shows("requires_escalation"):
		result.verdict = simChallenged
	default:
		result.verdict = simNotPaid
	}
	return result
}

func (w *simWorld) completion(ctx context.Context, id int32) *http.Request {
	path, noun := w.shop.names()
	if !w.shop.mcp {
		return Must(http.NewRequestWithContext(ctx, "POST", shopOrigin+path+"/complete", strings.NewReader("{}")))
	}
	body := strings.Replace(tool("complete_"+noun, ""), `"id":1`, fmt.Sprintf(`"id":%d`, id), 1)
	r := Must(http.NewRequestWithContext(ctx, "POST", shopOrigin+"/mcp", strings.NewReader(body)))
	r.Header.Set("Accept", "application/json, text/event-stream")
	if w.shop.session {
		r.Header.Set("Mcp-Session-Id", "s1")
	}
	return r
}

func simSend(client *http.Client, r *http.Request) simResult {
	resp, err := client.Do(r)
	if err != nil {
		return simResult{err: err}
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return simResult{status: resp.StatusCode, body: string(body), err: err}
}
