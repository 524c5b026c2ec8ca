package idempotency_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
)

func TestMemoryStoreContract(t *testing.T) {
	storetest.Run(t, idempotency.NewMemoryStore(idempotency.MemoryConfig{}))
}

// fill sends new keys as one signer until they are refused, and returns how many ran.
func fill(t *testing.T, s *shop, signer int) int {
	id := signature.Identity{Profile: fmt.Sprint("https://agent.example/", signer)}
	for n := 0; ; n++ {
		if w := s.do(call{id: &id, key: fmt.Sprint(n)}); w.Code != 200 {
			Equal(t, "status when full", w.Code, 503)
			return n
		}
	}
}

func TestFullMemoryStoreForgetsNoLiveKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 1 << 20})}, nil)
		s.do(call{})
		greedy := fill(t, s, 0)
		Equal(t, "another signer's share", fill(t, s, 1), greedy)
		for signer := 2; fill(t, s, signer) > 0; signer++ {
			Equal(t, "too many signers fit", signer > 4, false)
		}
		Equal(t, "the oldest key", s.answer(call{}), "200 run 1")
		time.Sleep(49 * time.Hour)
		Equal(t, "share after expiry", fill(t, s, 9), greedy)
	})
}

func TestMemoryStoreStaysWithinItsBytes(t *testing.T) {
	const limit = 8 << 20
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	s := newShop(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 4 * limit})}, nil)
	keys := fill(t, s, 0)
	if used := heap() - before; used > limit || used < limit/4 {
		t.Errorf("%d keys take %d bytes; want most of %d", keys, used, limit)
	}
	runtime.KeepAlive(s)
}

// memoryClaim has the sizes of the guard's claims.
func memoryClaim(owner string, retention time.Duration) idempotency.Claim {
	return idempotency.Claim{Key: rand.Text() + strings.Repeat("k", 38), Fingerprint: strings.Repeat("f", 64), Token: rand.Text(), Owner: owner, Lease: time.Minute, Retention: retention}
}

// stock stores responses of a size for one owner until it is refused.
func stock(t *testing.T, store idempotency.Store, owner string, size int) (kept int, refusal error) {
	for ; ; kept++ {
		c := memoryClaim(owner, 48*time.Hour)
		if _, err := store.Claim(t.Context(), c); err != nil {
			return kept, err
		}
		NoError(t, store.Complete(t.Context(), c, make([]byte, size)))
	}
}

// MemoryStore's comment and docs/running.md give these numbers.
func TestMemoryStoreCapacity(t *testing.T) {
	const headers = 100
	for body, want := range map[int]int{1 << 10: 38_000, 8 << 10: 5_900} {
		if got, _ := stock(t, idempotency.NewMemoryStore(idempotency.MemoryConfig{}), agent.Profile, headers+body); got < want || got > want*105/100 {
			t.Errorf("one sender has room for %d responses of %d bytes; want about %d", got, body, want)
		}
	}
}

func TestFullMemoryStoreNamesItsLimit(t *testing.T) {
	store := idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 60_000})
	var refusals []error
	for owner := range 5 {
		_, err := stock(t, store, fmt.Sprint(owner), 1000)
		Equal(t, "is ErrFull", errors.Is(err, idempotency.ErrFull), true)
		ErrorContains(t, err, "MemoryConfig.MaxBytes (60000 bytes)")
		ErrorContains(t, err, "sqlstore")
		refusals = append(refusals, err)
	}
	ErrorContains(t, refusals[0], "this sender's keys")
	ErrorContains(t, refusals[4], "all senders' keys")
}

func TestFullMemoryStoreStillMarksAKeyDone(t *testing.T) {
	store, c := idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 40_000}), memoryClaim("", time.Hour)
	Must(store.Claim(t.Context(), c))
	Equal(t, "a large response is refused", errors.Is(store.Complete(t.Context(), c, make([]byte, 10_000)), idempotency.ErrFull), true)
	_, err := stock(t, store, "", 0)
	Equal(t, "full", errors.Is(err, idempotency.ErrFull), true)
	NoError(t, store.Complete(t.Context(), c, make([]byte, 1000))) // from the last eighth
}

func TestMemoryStoreGetsAllItsRoomBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 100_000})
		fresh, _ := stock(t, store, "a", 0)
		time.Sleep(48 * time.Hour)
		var last idempotency.Claim
		for owner := range 50 {
			last = memoryClaim(fmt.Sprint(owner, strings.Repeat("/", 1000)), time.Hour+time.Duration(owner))
			Must(store.Claim(t.Context(), last))
		}
		beside, _ := stock(t, store, "a", 0)
		Equal(t, "senders' URLs take room", beside < fresh*3/4, true)
		time.Sleep(48 * time.Hour)
		last.Fingerprint = "another"
		Equal(t, "an expired key that is not yet purged", Must(store.Claim(t.Context(), last)).State, idempotency.Claimed)
		NoError(t, store.Release(t.Context(), last))
		again, _ := stock(t, store, "a", 0)
		Equal(t, "keys that fit", again, fresh)
	})
}

func TestMemoryStoreReportsATakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := idempotency.NewMemoryStore(idempotency.MemoryConfig{}), memoryClaim("", time.Hour)
		Must(store.Claim(t.Context(), c))
		time.Sleep(c.Lease)
		c.Token = "successor"
		Equal(t, "took over", Must(store.Claim(t.Context(), c)).TookOver, true)
	})
}
