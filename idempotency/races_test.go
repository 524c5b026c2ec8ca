package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// A hooked store calls before ahead of each method, and fails if it does.
type hooked struct {
	idempotency.Store
	before func(method string) error
}

func (h hooked) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	if err := h.before("Claim"); err != nil {
		return idempotency.Record{}, err
	}
	return h.Store.Claim(ctx, c)
}

func (h hooked) Renew(ctx context.Context, c idempotency.Claim) error {
	if err := h.before("Renew"); err != nil {
		return err
	}
	return h.Store.Renew(ctx, c)
}

func (h hooked) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if err := h.before("Complete"); err != nil {
		return err
	}
	return h.Store.Complete(ctx, c, response)
}

func TestAnOutcomeOutwaitsAnotherReplicasClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFlaky()
		first := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
			store.down.Store(true)
			_, _ = io.WriteString(w, "paid")
		})
		first.do(call{})
		time.Sleep(time.Minute)
		other := newShop(idempotency.Config{Store: store.Store, AllowSecondRun: true}, func(w http.ResponseWriter, _ *http.Request) {
			store.down.Store(false)
			time.Sleep(5 * time.Second)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		other.do(call{})
		time.Sleep(2 * time.Second)
		Equal(t, "the retry", other.answer(call{}), "200 paid")
	})
}

func TestADelayedClaimDoesNotRunBesideALocalOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			claims  atomic.Int32
			store   = new(restarting).restart()
			delayed sync.WaitGroup
		)
		s := newShop(idempotency.Config{Store: hooked{store, func(method string) error {
			if method == "Claim" && claims.Add(1) == 1 {
				time.Sleep(2 * time.Second)
				store.restart() // it has lost the other claim
			}
			return nil
		}}}, func(http.ResponseWriter, *http.Request) { time.Sleep(3 * time.Second) })
		delayed.Go(func() { Equal(t, "the delayed one", s.answer(call{}), "503 unavailable") })
		time.Sleep(time.Second)
		s.do(call{})
		delayed.Wait()
		Equal(t, "runs", s.runs.Load(), 1)
	})
}

func TestAPanicInCompleteIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var completions atomic.Int32
		store := newFlaky()
		newShop(idempotency.Config{Store: hooked{store, func(method string) error {
			if method == "Complete" && completions.Add(1) == 1 {
				panic("a driver's bug")
			}
			return nil
		}}}, nil).do(call{})
		time.Sleep(time.Minute)
		other := newShop(idempotency.Config{Store: store}, nil)
		other.do(call{})
		Equal(t, "runs elsewhere", other.runs.Load(), 0)
	})
}

func TestClaimsInDoubtAreBounded(t *testing.T) {
	for failure, want := range map[error]int32{idempotency.ErrFull: 0, errDown: 4096} {
		synctest.Test(t, func(t *testing.T) {
			var probes atomic.Int32
			s := newShop(idempotency.Config{Store: hooked{newFlaky(), func(method string) error {
				if method == "Renew" {
					probes.Add(1)
				}
				return failure
			}}}, nil)
			for i := range 4200 {
				s.do(call{key: fmt.Sprint(i)})
			}
			for i := range 4200 { // a retry first asks about the claim that is in doubt
				s.do(call{key: fmt.Sprint(i)})
			}
			Equal(t, fmt.Sprint("claims in doubt after ", failure), probes.Load(), want)
		})
	}
}

func TestNothingIsRenewedAfterTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var renewals atomic.Int32
		newShop(idempotency.Config{Store: hooked{newFlaky(), func(method string) error {
			if method != "Renew" {
				return nil
			}
			renewals.Add(1)
			time.Sleep(time.Second) // the handler ends meanwhile
			return errDown
		}}}, func(http.ResponseWriter, *http.Request) { time.Sleep(8 * time.Second) }).do(call{})
		time.Sleep(time.Hour)
		Equal(t, "renewals", renewals.Load(), 1)
	})
}

func TestDamagedRecordsAndStrangeStatesRunNothing(t *testing.T) {
	for _, stored := range []string{"", "\x01\x64\x00", "\x01\xff\xff\x01\x00", "\x01\xc8\x01\x01\x02a"} {
		Equal(t, fmt.Sprintf("%q", stored), holding(stored).answer(call{}), "503 unavailable")
	}
	for _, state := range []idempotency.State{0, 5} {
		w := newShop(idempotency.Config{Store: &recorded{record: idempotency.Record{State: state}}}, nil).do(call{})
		Contains(t, w.Body.String(), "nothing was run")
	}
	_, keyed := idempotency.KeyFrom(t.Context())
	Equal(t, "a key outside the guard", keyed, false)
	_, err := idempotency.New(idempotency.Config{Store: newFlaky(), Lease: 2 * time.Hour})
	ErrorContains(t, err, "Config.Lease")
	s := newShop(idempotency.Config{}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusSwitchingProtocols) })
	s.do(call{})
	Equal(t, "after an upgrade", s.answer(call{}), "500 response_not_kept")
}
