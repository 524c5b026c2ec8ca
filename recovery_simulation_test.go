package ucpsig_test

// The simulation makes one purchase for each seed, with default settings, and compares what
// the platform reports with the shop's ledger. A seed fixes the shop, the faults and the buyer,
// but not the random part of the client's pauses. The promises are the texts given to require.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
)

var (
	simSeeds     = flag.Uint64("purchases", 700, "how many purchases TestSimulatedPurchases makes")
	simFirstSeed = flag.Uint64("first-purchase", 0, "the seed of the first one, to repeat a failure")
)

// The defaults of RetryConfig, for a completion.
const (
	simCallLimit   = 2 * time.Minute
	simResendAfter = time.Minute
)

func TestSimulatedPurchases(t *testing.T) {
	tally := map[string]int{}
	for i := range *simSeeds {
		synctest.Test(t, func(t *testing.T) { newSimPurchase(t, *simFirstSeed+i).run(tally) })
		if t.Failed() {
			return
		}
	}
	for _, what := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%7d %s", tally[what], what)
	}
}

type simDice struct{ *rand.Rand }

func (d simDice) oneIn(n int) bool { return d.IntN(n) == 0 }

func simPick[T any](d simDice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d simDice) style() simStyle {
	s := simStyle{
		kind:           simPick(d, simKeepsKeys, simIgnoresKeys, simRefusesSecond, simOurs),
		mcp:            d.oneIn(2),
		booking:        d.oneIn(4),
		cannotBeAsked:  d.oneIn(8),
		showsProgress:  d.oneIn(4),
		staysEscalated: d.oneIn(2),
		marksReplays:   d.oneIn(2),
		busyStatus:     simPick(d, http.StatusConflict, http.StatusUnprocessableEntity),
		declineStatus:  simPick(d, http.StatusOK, http.StatusPaymentRequired, http.StatusUnprocessableEntity),
		first:          simPick(d, "", "", "", "", simDeclines, simDeclines, simEscalates, simAccepts),
		work:           simPick[time.Duration](d, 0, 0, 2, 7, 25, 40, 59, 90, 119) * time.Second,
	}
	s.session = s.mcp && s.kind != simOurs && d.oneIn(2)
	s.streams = s.mcp && d.oneIn(2)
	if s.kind == simOurs && d.oneIn(8) {
		s.first = simPick(d, simCrashesUnsaved, simCrashesSaved)
	}
	if s.work > simResendAfter { // by then any status but ready_for_complete counts as the answer
		s.staysEscalated = false
	}
	if s.first == simCrashesUnsaved { // or going back to ready_for_complete would be its word that the payment failed
		s.showsProgress = false
	}
	if s.first == simAccepts { // it tells the platform to watch the checkout
		s.cannotBeAsked = false
		s.showsProgress = true
	}
	return s
}

func (d simDice) faults(most int, shop simStyle) (faults []simFault) {
	for range d.IntN(most + 1) {
		faults = append(faults, d.fault(shop))
	}
	return faults
}

func (d simDice) fault(shop simStyle) simFault {
	f := simFault{
		when:   simPick(d, "", "before", "before", "while", "while", "after", "after"),
		what:   simPick(d, "drop", "drop", "hang", "drip", "cut", "end early", "answer", "answer", "answer", "answer", "answer"),
		status: simPick(d, 302, 303, 400, 401, 403, 409, 429, 500, 502, 503, 503, 504, 504, 524),
		delay:  simPick(d, 20*time.Millisecond, 20*time.Millisecond, 10*time.Second, 30*time.Second),
		share:  d.Float64(),
	}
	switch {
	case f.when == "", f.status == 400 && shop.first == simCrashesUnsaved: // its checkout would bear a refusal out for ever
		return simFault{}
	case f.what != "answer":
		f.status = 0
	case f.status/100 == 4: // a gateway that refuses a request has not passed it on
		f.when = "before"
		f.delay = 0
	}
	return f
}

// A simPurchase is a buyer, who calls until the checkout is paid. Only the first calls are disturbed.
type simPurchase struct {
	*simWorld
	t    *testing.T
	seed uint64
	dice simDice

	isKilled, losesStore, isImpatient, callsTwice, changesKeys bool

	replicas  [2]*simProcess
	processes []*simProcess // that there have been
	keysMade  int

	mu       sync.Mutex
	keysUsed []string
	inDoubt  []string // keys, the one that has waited longest first
	story    []string
}

const simDisturbedCalls = 3

func newSimPurchase(t *testing.T, seed uint64) *simPurchase {
	d := simDice{Rand: rand.New(rand.NewPCG(seed, 9421))}
	style := d.style()
	p := &simPurchase{
		simWorld:    newSimWorld(t, style, d.faults(3, style)...),
		t:           t,
		seed:        seed,
		dice:        d,
		isKilled:    d.oneIn(3),
		losesStore:  d.oneIn(6),
		isImpatient: d.oneIn(4),
		callsTwice:  d.oneIn(4),
		changesKeys: d.oneIn(3),
	}
	p.requiresSignature = style.kind == simOurs && !style.streams && d.oneIn(3)
	p.failedDials.Store(simPick[int32](d, 0, 0, 0, 2))
	p.gateway.redirects = d.oneIn(10) && !p.requiresSignature // its redirect is not signed
	p.gateway.readFaults = d.faults(4, style)
	if d.oneIn(16) {
		p.gateway.spoiler = simPick(d, simFault{when: "after", what: "garble"}, simFault{when: "before", what: "answer", status: 400})
		p.gateway.spoilUntil = simPick(d, time.Time{}, time.Now().Add(100*time.Second), time.Now().Add(200*time.Second))
	}
	return p
}

func (p *simPurchase) require(holds bool, promise string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !holds {
		ledger := p.shop.books()
		p.t.Errorf("seed %d breaks the promise: %s\nshop: %+v\nfaults: %+v\nof reads: %+v %+v\nruns: %d, charges: %v\n%s",
			p.seed, promise, p.shop.simStyle, p.gateway.faults, p.gateway.readFaults, p.gateway.spoiler,
			ledger.runs, ledger.charges, strings.Join(p.story, "\n"))
	}
}

func (p *simPurchase) run(tally map[string]int) {
	key, verdict := p.buy()
	if verdict == simPaid && p.dice.oneIn(3) { // the agent has lost its own record of that
		again := p.call(0, simPick(p.dice, key, p.newKey()), 0)()
		p.require(again != simNotPaid && again != simChallenged, "a checkout that was paid is never reported as unpaid")
	}
	tally["calls"] += int(p.calls.Load())
	for _, process := range p.processes {
		if process.life.Err() != nil {
			tally["kills"]++
		}
		process.kill()
	}

	ledger := p.shop.books()
	if len(ledger.charges) > 1 {
		tally["charged twice: "+p.whyTwice()]++
		p.require(p.whyTwice() != "", "nothing is charged twice")
	}
	if p.isCalm() && p.whyTwice() == "" && (!p.shop.cannotBeAsked || p.shop.kind != simRefusesSecond) {
		p.require(len(ledger.challenges) <= 1, "a lost request for 3-D Secure begins no second payment")
	}
	if verdict != simPaid {
		verdict += ": " + p.whyUnknown()
		p.require(p.whyUnknown() != "", "the outcome is learnt once the faults have stopped")
	}
	tally["ended "+verdict]++
}

func (p *simPurchase) isCalm() bool {
	return !p.isKilled && !p.losesStore && !p.isImpatient && !p.callsTwice
}

// whyTwice returns why a second charge cannot be prevented at this shop, or "".
func (p *simPurchase) whyTwice() string {
	switch s := p.shop; {
	case s.kind != simIgnoresKeys:
		return ""
	case s.cannotBeAsked:
		return "the shop ignores keys, and cannot be asked"
	case !s.showsProgress && s.work > simResendAfter:
		return "the shop ignores keys, and shows the checkout open for longer than ResendAfter"
	}
	return ""
}

// whyUnknown returns why an outcome may never be learnt at this shop, or "".
func (p *simPurchase) whyUnknown() string {
	switch s := p.shop; {
	case p.gateway.spoiler.when != "" && p.gateway.spoilUntil.IsZero():
		return "no read can be understood"
	case s.first == simCrashesUnsaved:
		return "the shop charged, and crashed before it saved the order"
	case s.cannotBeAsked && (s.kind == simRefusesSecond || s.first == simDeclines || s.first == simCrashesSaved):
		return "the shop cannot be asked, and refuses the resend"
	}
	return ""
}

func (p *simPurchase) newKey() string {
	p.keysMade++
	return fmt.Sprint("key ", p.keysMade)
}

// buy tries the keys that are in doubt in turn, and goes on under a new one after a failure.
func (p *simPurchase) buy() (key, verdict string) {
	const maxCalls = 40
	var inVain int // undisturbed calls in a row that ended unknown
	for n := 0; n < maxCalls && verdict != simPaid; n++ {
		isDisturbed := n < simDisturbedCalls
		key = p.newKey()
		if len(p.inDoubt) > 0 && (!isDisturbed || !p.changesKeys) {
			key = p.inDoubt[0]
		}
		verdict = p.round(key, isDisturbed)
		if n == 0 {
			p.checkFirstCall(verdict)
		}
		if verdict == simChallenged || verdict == simPending { // after either, the buyer looks at the checkout
			p.shop.passChallenge()
		}
		inVain++
		if isDisturbed || verdict != simUnknown {
			inVain = 0
		}
		if inVain > len(p.inDoubt) && p.whyUnknown() != "" { // or hopeless purchases would take most of the time
			break
		}
		pause := time.Minute
		if isDisturbed {
			pause = simPick(p.dice, 0, time.Second, time.Minute)
		}
		time.Sleep(pause)
	}
	return key, verdict
}

// checkFirstCall is about a purchase in which nothing was lost.
func (p *simPurchase) checkFirstCall(verdict string) {
	var refusals int
	for _, f := range p.gateway.faults {
		if f.when == "" {
			break
		}
		if !f.addsNoDoubt() || p.requiresSignature || p.shop.work+f.delay > simResendAfter/2 {
			return
		}
		refusals++
	}
	if p.isCalm() && p.shop.first != simCrashesUnsaved && p.shop.first != simCrashesSaved {
		completions, reads := p.gateway.counts()
		p.require(completions == refusals+1 && reads == 0 && verdict != simUnknown, "an undisturbed purchase makes no extra request")
	}
}

// round makes one call, and perhaps another on the other replica meanwhile.
func (p *simPurchase) round(key string, isDisturbed bool) (verdict string) {
	d := p.dice
	replica := d.IntN(2)
	var patience time.Duration
	if isDisturbed {
		p.disturb(p.replica(replica))
		if p.isImpatient {
			patience = simPick(d, 5*time.Millisecond, 130*time.Millisecond, time.Second, 21*time.Second, 70*time.Second)
		}
	}
	first := p.call(replica, key, patience)
	if !isDisturbed || !p.callsTwice {
		return first()
	}
	if p.changesKeys {
		key = p.newKey()
	}
	second := p.call(1-replica, key, 0)
	delay := simPick(d, 0, 0, 15*time.Millisecond, 5*time.Second, 65*time.Second)
	other := make(chan string)
	time.AfterFunc(delay, func() { other <- second() })
	verdict = first()
	if <-other == simPaid {
		return simPaid
	}
	return verdict
}

// replica returns a process, which is started again if it was killed.
func (p *simPurchase) replica(i int) *simProcess {
	if p.replicas[i] == nil || p.replicas[i].life.Err() != nil {
		p.replicas[i] = p.start()
		p.processes = append(p.processes, p.replicas[i])
	}
	return p.replicas[i]
}

// disturb plans a kill or an outage, at any step or at a time. The first steps and the last are the most telling.
func (p *simPurchase) disturb(process *simProcess) {
	d := p.dice
	step := func() int32 { return process.steps.Load() + 1 + d.Int32N(simPick[int32](d, 12, 30, 150)) }
	switch {
	case p.isKilled && d.oneIn(4):
		time.AfterFunc(time.Duration(d.Int64N(int64(p.shop.work+time.Second))), process.kill)
	case p.isKilled:
		process.killAt.Store(step())
	}
	if p.losesStore {
		process.outageFor.Store(int64(simPick(d, 1, 3*time.Second, 15*time.Second, 100*time.Second)))
		process.outageAt.Store(step())
	}
}

// call returns a function that makes one call, and compares its verdict with the ledger. With
// little patience, it stops waiting in one of the ways that lose the call's error.
func (p *simPurchase) call(replica int, key string, patience time.Duration) func() (verdict string) {
	process := p.replica(replica)
	how := simPick(p.dice, "deadline", "Client.Timeout", "cancel")
	return func() string {
		ctx, cancel := context.WithCancel(process.life)
		defer cancel()
		client := process.business.Client()
		switch limit := patience + time.Microsecond; { // so that no answer comes at the same instant
		case patience == 0:
		case how == "deadline":
			ctx, cancel = context.WithTimeout(ctx, limit)
			defer cancel()
		case how == "Client.Timeout":
			client.Timeout = limit
		default:
			defer time.AfterFunc(limit, cancel).Stop()
		}
		began := time.Now()
		result := process.payWith(ctx, client, key)
		p.note(key, result, fmt.Sprintf("from %s on replica %d, with %s of %v", began.Format(simClock), replica, how, patience))
		p.require(time.Since(began) <= simCallLimit, "a call ends within Retry.For")
		p.compareWithLedger(result, key)
		return result.verdict
	}
}

const simClock = "4:05.000"

func (p *simPurchase) note(key string, result simResult, circumstances string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A process that died before it could tell the store an outcome has left a doubt that the buyer does not have.
	if p.losesStore && p.isKilled && strings.Contains(fmt.Sprint(result.err), "under another key") {
		for _, earlier := range p.keysUsed {
			if !slices.Contains(p.inDoubt, earlier) {
				p.inDoubt = append(p.inDoubt, earlier)
			}
		}
	}
	p.keysUsed = append(p.keysUsed, key)
	p.inDoubt = slices.DeleteFunc(p.inDoubt, func(other string) bool { return other == key })
	if result.verdict == simUnknown || result.verdict == simKilled {
		p.inDoubt = append(p.inDoubt, key)
	}
	p.story = append(p.story, fmt.Sprintf("%s, %s: %s at %s: %d %q %v",
		key, circumstances, result.verdict, time.Now().Format(simClock), result.status, result.body, result.err))
}

func (p *simPurchase) compareWithLedger(result simResult, key string) {
	ledger := p.shop.books()
	_, saysUnknown := errors.AsType[*ucpsig.UnknownOutcomeError](result.err)
	switch result.verdict {
	case simKilled:
		return
	case simUnknown:
		p.require(result.doubt.Key == key, "Track names the call's key")
		return
	case simPaid:
		p.require(len(ledger.charges) > 0, "what is reported as paid has been charged")
	case simPending:
		p.require(ledger.runs > 0, "what is reported as in progress has reached the shop")
	case simChallenged:
		p.require(len(ledger.challenges) > 0, "what is reported as waiting for the buyer has done so")
		fallthrough
	case simNotPaid:
		p.require(len(ledger.charges) == 0, "what is reported as unpaid has not been charged, and is not being charged")
	}
	p.require(!saysUnknown, "Track knows of every unknown outcome")
}
