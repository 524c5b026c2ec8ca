package idempotency_test

import (
	"fmt"
	"runtime"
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
	s := newShop(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: limit, MaxBytesPerSigner: limit})}, nil)
	keys := fill(t, s, 0)
	if used := heap() - before; used > limit || used < limit/4 {
		t.Errorf("%d keys take %d bytes; want most of %d", keys, used, limit)
	}
	runtime.KeepAlive(s)
}
