package ucpsig_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// onBothBindings runs a test in a new world for REST and for MCP, and checks how often that shop ran a payment.
func onBothBindings(t *testing.T, style simStyle, faults []simFault, runs int, test func(*testing.T, *simWorld)) {
	for _, style.mcp = range []bool{false, true} {
		t.Run(fmt.Sprint("mcp=", style.mcp), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newSimWorld(t, style, faults...)
				test(t, w)
				time.Sleep(5 * time.Minute)
				Equal(t, "payments", w.shop.books().runs, runs)
			})
		})
	}
}

var gatewayTimeout = []simFault{{when: "while", what: "answer", status: http.StatusGatewayTimeout}}

func TestASlowChargeIsWaitedFor(t *testing.T) {
	onBothBindings(t, simStyle{kind: simIgnoresKeys, work: 25 * time.Second}, nil, 1, func(t *testing.T, w *simWorld) {
		Equal(t, "verdict", w.start().pay("k").verdict, simPaid)
		Equal(t, "completions and reads", fmt.Sprint(w.gateway.counts()), "1 0")
	})
}

func TestAChargeIsWatchedAfterAGatewayHasGivenUp(t *testing.T) {
	onBothBindings(t, simStyle{kind: simIgnoresKeys, work: 40 * time.Second}, gatewayTimeout, 1, func(t *testing.T, w *simWorld) {
		Equal(t, "verdict", w.start().pay("k").verdict, simPaid)
	})
}

func TestTheRefusalOfADuplicateIsNotTheOutcome(t *testing.T) {
	for _, status := range []int{http.StatusConflict, http.StatusUnprocessableEntity} {
		for _, work := range []time.Duration{40 * time.Second, 100 * time.Second} {
			onBothBindings(t, simStyle{kind: simKeepsKeys, busyStatus: status, work: work}, gatewayTimeout, 1, func(t *testing.T, w *simWorld) {
				Equal(t, "verdict", w.start().pay("k").verdict, simPaid)
			})
		}
	}
}

func TestAnAgentThatIsKilledAtAnyStepResumes(t *testing.T) {
	style := simStyle{kind: simIgnoresKeys, work: 7 * time.Second}
	for step, wasKilled := int32(1), true; wasKilled; step++ {
		onBothBindings(t, style, nil, 1, func(t *testing.T, w *simWorld) {
			first := w.start()
			first.killAt.Store(step)
			wasKilled = first.pay("k").verdict == simKilled
			Equal(t, fmt.Sprint("after a kill at step ", step), w.start().pay("k").verdict, simPaid)
		})
	}
}

func TestAnotherReplicaTakesUpTheDoubt(t *testing.T) {
	onBothBindings(t, simStyle{kind: simIgnoresKeys, work: 40 * time.Second}, gatewayTimeout, 1, func(t *testing.T, w *simWorld) {
		first := w.start()
		impatient := first.business.Client()
		impatient.Timeout = 5 * time.Second
		doubt := first.payWith(t.Context(), impatient, "k").doubt
		Equal(t, "under a new key", w.start().pay("new").verdict, simUnknown)
		Equal(t, "under the error's key", w.start().pay(doubt.Key).verdict, simPaid)
	})
}

func TestTwoReplicasAtOncePayOnce(t *testing.T) {
	for _, key := range []string{"k", "another"} {
		onBothBindings(t, simStyle{kind: simIgnoresKeys, work: 7 * time.Second}, nil, 1, func(t *testing.T, w *simWorld) {
			other := make(chan simResult)
			go func() { other <- w.start().pay(key) }()
			Equal(t, "one", w.start().pay("k").verdict, simPaid)
			Equal(t, "the other", (<-other).verdict, simPaid)
		})
	}
}

func TestARestartWaitsForOurOwnShopToFinish(t *testing.T) {
	onBothBindings(t, simStyle{kind: simOurs, work: 110 * time.Second}, nil, 1, func(t *testing.T, w *simWorld) {
		first := w.start()
		time.AfterFunc(time.Second, first.kill)
		first.pay("k")
		Equal(t, "verdict", w.start().pay("k").verdict, simPaid)
		completions, _ := w.gateway.counts()
		Equal(t, "completions, of which one found the first still running", completions, 2)
	})
}

func TestALostRequestFor3DSecureBeginsNoSecondPayment(t *testing.T) {
	lost := []simFault{{when: "after", what: "drop"}}
	onBothBindings(t, simStyle{kind: simIgnoresKeys, first: simEscalates}, lost, 1, func(t *testing.T, w *simWorld) {
		Equal(t, "verdict", w.start().pay("k").verdict, simChallenged)
	})
}

func TestAKillDuring3DSecureDoesNotKeepTheNextKeyOut(t *testing.T) {
	onBothBindings(t, simStyle{kind: simIgnoresKeys, first: simEscalates, work: 2 * time.Second}, nil, 2, func(t *testing.T, w *simWorld) {
		first, second := w.start(), w.start()
		time.AfterFunc(time.Second, first.kill)
		first.pay("k")
		Equal(t, "resumed", second.pay("k").verdict, simChallenged)
		w.shop.passChallenge()
		w.shop.status = ""
		Equal(t, "under a new key", second.pay("new").verdict, simPaid)
	})
}

func TestAReadThatCannotBeUnderstoodAllowsNothing(t *testing.T) {
	for _, spoiler := range []simFault{{when: "before", what: "answer", status: 400}, {when: "after", what: "garble"}} {
		onBothBindings(t, simStyle{kind: simIgnoresKeys}, gatewayTimeout, 1, func(t *testing.T, w *simWorld) {
			w.gateway.spoiler = spoiler
			Equal(t, "verdict", w.start().pay("k").verdict, simUnknown)
		})
	}
}

func TestNoCompletionIsSentWhileTheStoreFails(t *testing.T) {
	onBothBindings(t, simStyle{kind: simIgnoresKeys}, nil, 1, func(t *testing.T, w *simWorld) {
		p := w.start()
		p.outageEnd.Store(time.Now().Add(time.Second).UnixNano())
		result := p.pay("k")
		Equal(t, "verdict", result.verdict, simUnknown) // an earlier process may have paid
		Equal(t, "it has the store's error", errors.Is(result.err, errStoreDown), true)
		Equal(t, "completions and reads", fmt.Sprint(w.gateway.counts()), "0 0")
		time.Sleep(time.Second)
		Equal(t, "once the store is back", p.pay("k").verdict, simPaid)
	})
}
