package profile

// This file limits how often strangers' profiles are fetched.
//
// The budget is one token bucket for all strangers, and a fetch costs one token. A plain
// bucket would let one flood spend every token, so the budget also counts how often each
// group (see group.go) has asked lately. The higher that count, the more tokens the group
// has to leave in the bucket. That amount is the group's reserve.
//
// These must stay true:
//   - Spending never takes the bucket below zero, however many groups there are.
//   - A reserve only grows with demand, so of two like groups the lighter is served first.
//   - A refusal counts only against the group with the largest reserve. Otherwise one
//     flooding host would raise the reserve of the domain that it shares with others.
//   - At most maxGroups counts are kept.

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxGroups is how many groups' demands are remembered. A flood keeps its own groups
// recently used, so it is the quiet ones that are forgotten.
const maxGroups = 4096

// A budget is guarded by its limiter's lock. A nil budget allows everything.
type budget struct {
	rate     float64 // tokens added each second
	burst    float64 // the most tokens that the bucket holds
	tokens   float64
	filledAt time.Time
	demands  *simplelru.LRU[group, demand]
}

// A demand is the count of a group's recent requests, as it stood at one time.
type demand struct {
	count float64
	at    time.Time
}

func newBudget(rate float64, burst int) *budget {
	demands, _ := simplelru.NewLRU[group, demand](maxGroups, nil) // fails only for a size below 1
	return &budget{
		rate:     min(rate, math.MaxFloat64), // no time at an infinite rate would earn NaN tokens
		burst:    float64(burst),
		tokens:   float64(burst),
		filledAt: time.Now(),
		demands:  demands,
	}
}

// take spends cost tokens and reports true, if what is then left covers each group's reserve.
func (b *budget) take(groups []group, cost float64) bool {
	if b == nil {
		return true
	}
	now := time.Now()
	b.refill(now)
	reserve, greediest := b.largestReserve(groups, now)
	affordable := b.tokens-cost >= math.Floor(reserve)
	if !affordable {
		if reserve > 0 {
			b.countRequest(greediest, now)
		}
		return false
	}
	b.tokens -= cost
	for _, g := range groups {
		b.countRequest(g, now)
	}
	return true
}

// refund returns the token of a fetch that never reached its host.
func (b *budget) refund() {
	if b != nil {
		b.tokens++
	}
}

func (b *budget) refill(now time.Time) {
	earned := now.Sub(b.filledAt).Seconds() * b.rate
	b.tokens = min(b.tokens+earned, b.burst)
	b.filledAt = now
}

// largestReserve returns the largest of the groups' reserves and, unless that is zero, its group.
func (b *budget) largestReserve(groups []group, now time.Time) (largest float64, greediest group) {
	for _, g := range groups {
		// The reserve nears the group's maximum but never reaches it, so that
		// even of two floods the lighter one has the smaller reserve.
		count := b.recentRequests(g, now)
		reserve := g.maxReserve * b.burst * count / (count + 2*b.burst)
		if reserve > largest {
			largest = reserve
			greediest = g
		}
	}
	return largest, greediest
}

// recentRequests returns a group's count, which fades over the time that the bucket takes to fill.
func (b *budget) recentRequests(g group, now time.Time) float64 {
	last, _ := b.demands.Peek(g)
	return last.count * math.Exp(-now.Sub(last.at).Seconds()*b.rate/b.burst)
}

func (b *budget) countRequest(g group, now time.Time) {
	b.demands.Add(g, demand{count: b.recentRequests(g, now) + 1, at: now})
}
