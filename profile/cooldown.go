package profile

import (
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A cooldown remembers for a period the origins whose profile was fetched again because
// it lacked a key. Each origin in it has cost a fetch, so the limits on fetches also
// limit its size. The Resolver's lock guards it.
type cooldown struct {
	period time.Duration
	began  *simplelru.LRU[string, time.Time] // by origin
}

func newCooldown(period time.Duration) *cooldown {
	return &cooldown{period: period, began: newLRU[time.Time]()}
}

func (c *cooldown) active(origin string, now time.Time) bool {
	began, ok := c.began.Peek(origin)
	return ok && now.Sub(began) < c.period
}

func (c *cooldown) begin(origin string, now time.Time) {
	c.dropExpired(now)
	c.began.Add(strings.Clone(origin), now) // a copy, so that the rest of the URL is not kept
}

func (c *cooldown) dropExpired(now time.Time) {
	for {
		oldest, _, ok := c.began.GetOldest()
		if !ok || c.active(oldest, now) {
			return
		}
		c.began.RemoveOldest()
	}
}
