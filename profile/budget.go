package profile

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxGroups bounds the bookkeeping. A flood keeps its own groups recently used,
// so it is the quiet ones that are forgotten.
const maxGroups = 4096

// A budget is a token bucket whose last tokens are kept for the groups that have
// asked for least. A nil budget allows everything. Its limiter's lock guards it.
type budget struct {
	rate, burst, tokens float64
	filled              time.Time
	demands             *simplelru.LRU[group, demand]
}

// A demand counts a group's recent requests. It fades over the time that the
// bucket takes to fill.
type demand struct {
	count float64
	at    time.Time
}

func newBudget(rate float64, burst int) *budget {
	demands, _ := simplelru.NewLRU[group, demand](maxGroups, nil) // fails only for a size below 1
	return &budget{rate: rate, burst: float64(burst), tokens: float64(burst), filled: time.Now(), demands: demands}
}

// take spends cost tokens, if what is then left covers each group's reserve.
func (b *budget) take(groups []group, cost float64) bool {
	if b == nil {
		return true
	}
	now := time.Now()
	b.tokens, b.filled = min(b.tokens+now.Sub(b.filled).Seconds()*b.rate, b.burst), now
	var reserve float64
	var greediest []group
	for i, g := range groups {
		// This rises with demand without end, so of two groups the lighter is served first.
		count := b.demand(g, now)
		if r := g.reserve * b.burst * count / (count + 2*b.burst); r > reserve {
			reserve, greediest = r, groups[i:i+1]
		}
	}
	allowed := b.tokens-cost >= math.Floor(reserve)
	if allowed {
		b.tokens -= cost
	} else {
		groups = greediest // a refusal is not held against its neighbours
	}
	for _, g := range groups {
		b.demands.Add(g, demand{b.demand(g, now) + 1, now})
	}
	return allowed
}

func (b *budget) demand(g group, now time.Time) float64 {
	d, _ := b.demands.Peek(g)
	return d.count * math.Exp(-now.Sub(d.at).Seconds()*b.rate/b.burst)
}

// refund returns the token of a fetch that never reached its host.
func (b *budget) refund() {
	if b != nil {
		b.tokens++
	}
}
