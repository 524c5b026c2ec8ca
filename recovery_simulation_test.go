package ucpsig_test

// The simulation makes one purchase for each seed, and compares what the platform reports
// with the shop's ledger. A seed fixes the shop, the faults and the buyer, but not the
// random part of the client's pauses.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

var (
	simSeeds     = flag.Uint64("purchases", 1500, "how many purchases TestSimulatedPurchases makes")
	simFirstSeed = flag.Uint64("first-purchase", 0, "the seed of the first one, to repeat a failure")
)

func TestSimulatedPurchases(t *testing.T) {
	parties := newSimParties()
	tally := map[string]int{}
	for i := range *simSeeds {
		seed := *simFirstSeed + i
		synctest.Test(t, func(t *testing.T) { newSimPurchase(t, seed).run(parties, tally) })
		if t.Failed() {
			return
		}
	}
	t.Log(tally)
}

const (
	simShopOrigin  = "https://shop.example"
	simAgentOrigin = "https://agent.example"
)

// simParties has the keys and profiles of a platform and a shop that meet in memory.
type simParties struct {
	agent ucpsig.PlatformConfig
	shop  ucpsig.MerchantConfig
}

func newSimParties() simParties {
	var p simParties
	p.agent = ucpsig.PlatformConfig{
		Store:      idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
		ProfileURL: simAgentOrigin + profile.WellKnownPath,
		Profile:    AgentProfile(current, simAgentOrigin, Checkout),
		Keys:       []*jwk.PrivateKey{newKey()},
	}
	p.shop = ucpsig.MerchantConfig{
		Owner:   ownedByAnyone,
		Origin:  simShopOrigin,
		Profile: ShopProfile(current, simShopOrigin, Checkout),
		Keys:    []*jwk.PrivateKey{newKey()},
		Store:   idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
	}
	profiles := profile.Static(map[string][]byte{
		p.agent.ProfileURL:                    simPublished(Must(ucpsig.NewPlatform(p.agent)).ProfileHandler()),
		simShopOrigin + profile.WellKnownPath: simPublished(Must(ucpsig.NewMerchant(p.shop)).ProfileHandler()),
	})
	p.agent.Profiles = profiles
	p.shop.Profiles = profiles
	return p
}

func simPublished(h http.Handler) []byte {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest("GET", profile.WellKnownPath, nil))
	return w.Body.Bytes()
}

// protect puts a new Merchant before a shop.
func (p simParties) protect(shop http.Handler) http.Handler {
	p.shop.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	merchant := Must(ucpsig.NewMerchant(p.shop))
	mux := http.NewServeMux()
	mux.Handle("/ucp/", merchant.REST(shop))
	mux.Handle("/mcp", merchant.MCP(shop))
	return mux
}

// discover returns the shop as a new Platform finds it through a network.
func (p simParties) discover(network http.RoundTripper) *ucpsig.Business {
	p.agent.WrapTransport = func(http.RoundTripper) http.RoundTripper { return network }
	return Must(Must(ucpsig.NewPlatform(p.agent)).Discover(context.Background(), simShopOrigin))
}

func simPick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func simDrawStyle(random *rand.Rand) simStyle {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := simStyle{
		kind:          simPick(random, simKeepsKeys, simIgnoresKeys, simRefusesSecond, simOurs),
		mcp:           oneIn(2),
		booking:       oneIn(4),
		cannotBeAsked: oneIn(5),
		hidesProgress: oneIn(2),
		marksReplays:  oneIn(2),
		declines:      oneIn(5),
		work:          simPick(random, 0, 0, 2*time.Second, 12*time.Second, 30*time.Second),
	}
	s.session = s.mcp && oneIn(2)
	s.streams = s.mcp && oneIn(2)
	if s.hidesProgress { // the client waits 15 seconds for work that it cannot see
		s.work = min(s.work, 12*time.Second)
	}
	if s.kind == simOurs && !s.declines {
		s.crashes = simPick(random, "", "", "after charging", "after saving")
	}
	return s
}

func simDrawFault(random *rand.Rand, shop simStyle) simFault {
	f := simFault{
		when:   simPick(random, "", "before", "while", "after"),
		what:   simPick(random, "drop", "drop", "hang", "drip", "cut", "end early", "answer", "answer", "answer", "answer"),
		status: simPick(random, 302, 303, 307, 308, 401, 403, 409, 429, 500, 502, 503, 504, 524),
		share:  random.Float64(),
	}
	switch {
	case f.when == "":
		return simFault{}
	case f.what != "answer":
		f.status = 0
	case shop.crashes == "after charging": // its checkout looks open for ever, and would confirm any refusal
		f.status = 502
	case f.status == 307 || f.status == 308: // they ask for the request to be sent again
		f.when = "before"
	case f.when == "while" && f.status <= 500: // only a gateway's failure leaves the shop at work
		f.when = "after"
	}
	return f
}

// What a buyer can conclude from a call.
const (
	simPaid    = "paid"
	simPending = "pending"
	simNotPaid = "not paid"
	simUnknown = "unknown"
)

type simPurchase struct {
	t       *testing.T
	seed    uint64
	random  *rand.Rand
	shop    *simShop
	faults  []simFault
	gateway *simGateway
	client  *http.Client
	calls   int
	story   []string
}

func newSimPurchase(t *testing.T, seed uint64) *simPurchase {
	p := &simPurchase{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 9421))}
	p.shop = &simShop{simStyle: simDrawStyle(p.random), answers: map[string]simAnswer{}}
	for range p.random.IntN(7) {
		p.faults = append(p.faults, simDrawFault(p.random, p.shop.simStyle))
	}
	p.gateway = &simGateway{shop: p.shop, next: p.shop, lostKeys: map[string]bool{}}
	return p
}

func (p *simPurchase) require(holds bool, rule string) {
	if !holds {
		p.t.Errorf("seed %d: %s\nshop: %+v\nfaults: %+v\nledger: %+v\n%s",
			p.seed, rule, p.shop.simStyle, p.faults, p.shop.books(), strings.Join(p.story, "\n"))
	}
}

func (p *simPurchase) run(parties simParties, tally map[string]int) {
	shop := p.shop
	if shop.kind == simOurs {
		p.gateway.next = parties.protect(shop)
	}
	network, stop := simNetwork(p.gateway, simPick(p.random, 0, 0, 0, 2))
	business := parties.discover(network)
	p.client = business.Client()
	if shop.session {
		Text(Must(post(p.t.Context(), p.client, simShopOrigin+"/mcp", `{"id":0,"method":"initialize"}`)).Body)
	}
	if shop.kind == simOurs && !shop.streams && p.random.IntN(3) == 0 {
		p.story = append(p.story, "signatures are required")
		p.client = business.RequireSignature().Client()
	}
	p.gateway.mu.Lock()
	p.gateway.faults = p.faults
	p.gateway.mu.Unlock()

	verdict := p.buy()
	stop()
	ledger := shop.books()
	tally[verdict]++
	tally["calls"] += p.calls
	if ledger.charges > 1 {
		tally["charged twice"]++
		p.require(shop.kind == simIgnoresKeys && (shop.cannotBeAsked || ledger.hidItsWork), "it was charged twice")
	}
	p.require(verdict != simUnknown || p.isUnknowable(), "the outcome stayed unknown after the faults had stopped")
}

// isUnknowable reports a shop that refuses every resend and cannot show why.
func (p *simPurchase) isUnknowable() bool {
	s := p.shop
	if s.crashes == "after charging" {
		return true
	}
	// A key stands for one URL. If a redirect came only once, the retry asks for another.
	ranAtAnotherURL := s.kind == simOurs && slices.ContainsFunc(p.faults, func(f simFault) bool {
		return f.status == http.StatusTemporaryRedirect || f.status == http.StatusPermanentRedirect
	})
	if s.cannotBeAsked && ranAtAnotherURL && strings.Contains(p.story[len(p.story)-1], "idempotency_conflict") {
		return true
	}
	showsReplays := s.kind == simOurs || s.kind == simKeepsKeys && s.marksReplays
	return s.cannotBeAsked && (s.kind == simRefusesSecond || s.crashes != "" || s.declines && !showsReplays)
}

// buy calls again under the same key while the outcome is unknown, and under a new one if
// nothing was paid. It gives up after some calls without faults.
func (p *simPurchase) buy() (verdict string) {
	ctx, unknown := ucpsig.Track(p.t.Context())
	key := "first"
	usualPatience := simPick(p.random, time.Hour, time.Hour, 10*time.Second)
	for calmCalls := 0; calmCalls < 6; {
		patience := usualPatience
		if p.calls < 2 && p.random.IntN(3) == 0 {
			patience = simPick(p.random, 0, 10*time.Millisecond, 130*time.Millisecond, time.Second, 21*time.Second)
		}
		before, faultsLeft := p.gateway.state()
		if faultsLeft == 0 {
			calmCalls++
		}
		verdict = p.call(signature.WithIdempotencyKey(ctx, key), patience, unknown)
		after, _ := p.gateway.state()
		if p.calls == 1 && faultsLeft == 0 && p.shop.crashes == "" && p.shop.work < min(patience, 20*time.Second) {
			p.require(after-before <= 1, "an undisturbed call made an extra request")
		}
		if verdict == simUnknown {
			p.require(unknown().Key == key, "Track names another key")
			pause := simPick(p.random, 0, time.Second, time.Minute)
			if calmCalls == 4 { // the shop must have had time to finish before the buyer gives up
				pause = time.Minute
			}
			time.Sleep(pause)
			continue
		}
		p.compareWithLedger(verdict)
		if verdict != simNotPaid || p.shop.declines {
			break
		}
		key = fmt.Sprint("after call ", p.calls)
	}
	return verdict
}

func (p *simPurchase) compareWithLedger(verdict string) {
	switch verdict {
	case simPaid:
		p.require(p.shop.books().charges > 0, "it was reported as paid")
	case simPending:
		p.require(p.shop.books().runs > 0, "it was reported as accepted")
	case simNotPaid:
		time.Sleep(time.Minute) // for handlers to end
		p.require(p.shop.books().charges == 0, "it was reported as not paid")
	}
}

// call makes one call, and stops waiting for it in one of the ways that lose its error.
func (p *simPurchase) call(ctx context.Context, patience time.Duration, unknown func() *ucpsig.UnknownOutcomeError) string {
	p.calls++
	if patience > 0 {
		patience += time.Microsecond // so that no answer comes at the same instant
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client := *p.client
	how := simPick(p.random, "deadline", "Client.Timeout", "cancel")
	switch {
	case patience == 0:
		cancel()
	case how == "deadline":
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	case how == "Client.Timeout":
		client.Timeout = patience
	default:
		defer time.AfterFunc(patience, cancel).Stop()
	}
	began := time.Now()
	r := p.newRequest(ctx)
	ended := make(chan simResult, 1)
	go func() { ended <- simSend(&client, r) }()
	var result simResult
	select {
	case result = <-ended:
	case <-ctx.Done(): // as the MCP SDK does
	}
	verdict := p.judge(result, unknown())
	took := time.Since(began)
	p.story = append(p.story, fmt.Sprintf("%s of %v: %s after %v: %d %q %v",
		how, patience, verdict, took, result.status, result.body, result.err))
	p.require(took <= 45*time.Second || p.shop.streams && result.status == http.StatusOK, "the call outlasted Retry.For")
	return verdict
}

func (p *simPurchase) newRequest(ctx context.Context) *http.Request {
	path, noun := p.shop.names()
	if !p.shop.mcp {
		body := strings.NewReader(strings.Repeat("{}", int(p.seed%2)))
		return Must(http.NewRequestWithContext(ctx, "POST", simShopOrigin+path+"/complete", body))
	}
	body := strings.Replace(tool("complete_"+noun, ""), `"id":1`, fmt.Sprintf(`"id":%d`, p.calls), 1)
	r := Must(http.NewRequestWithContext(ctx, "POST", simShopOrigin+"/mcp", strings.NewReader(body)))
	r.Header.Set("Accept", "application/json, text/event-stream")
	if p.shop.session {
		r.Header.Set("Mcp-Session-Id", "s1")
	}
	return r
}

type simResult struct {
	status int
	body   string
	err    error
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

// judge concludes what a buyer would, who takes all but a checkout or a doubt for a failure.
func (p *simPurchase) judge(result simResult, doubt *ucpsig.UnknownOutcomeError) string {
	if doubt != nil {
		return simUnknown
	}
	_, saysUnknown := errors.AsType[*ucpsig.UnknownOutcomeError](result.err)
	p.require(!saysUnknown, "Track missed an unknown outcome")
	isOwnAnswer := !p.shop.mcp || strings.Contains(result.body, fmt.Sprintf(`"id":%d,`, p.calls))
	switch {
	case isOwnAnswer && strings.Contains(result.body, `"status":"completed"}`):
		return simPaid
	case isOwnAnswer && strings.Contains(result.body, `"status":"complete_in_progress"}`):
		return simPending
	}
	return simNotPaid
}
