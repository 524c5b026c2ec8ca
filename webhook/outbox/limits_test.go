package outbox

// These limits take too long, or too many attempts, to reach through Run.

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestJobEndsBeforeALeaseThatIsNotRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t.Context(), []eventRow{{id: 1}}, time.Now())
		time.Sleep(10 * time.Second)
		renewed := time.Now()
		time.Sleep(3 * time.Second) // the database is slow to answer
		j.trustFrom(renewed)
		<-j.ctx.Done()
		Equal(t, "time from the renewal", time.Since(renewed), leaseFor-2*time.Second)
	})
}

func takeAll(s *slots, receiver string) int {
	for s.hasRoom(receiver) {
		s.take(receiver)
	}
	return s.byReceiver[receiver]
}

func TestGreedyReceiversLeaveSlotsForOthers(t *testing.T) {
	SeedProperties(t)
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.IntRange(1, 8).Draw(t, "hosts")
		s := newSlots()
		for i := range rapid.IntRange(1, 2000).Draw(t, "receivers") {
			got := takeAll(s, fmt.Sprint(i%hosts, "_", i))
			if got < 1 || got > maxSlotsPerReceiver {
				t.Fatalf("receiver %d got %d slots", i, got)
			}
			if i == 0 && got < workers {
				t.Fatalf("a lone receiver got %d slots, which is fewer than its workers", got)
			}
		}
	})
}

func TestSlotsAreLimitedAcrossHosts(t *testing.T) {
	s := newSlots()
	got := 0
	for host := range 10_000 {
		got += takeAll(s, fmt.Sprint(host, "_path"))
	}
	Equal(t, "slots", got, 8192)
}
