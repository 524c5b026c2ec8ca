package idempotency_test

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
)

// A model is two replicas on one store, on a fake clock, with everything going wrong at random.
type model struct {
	t        *testing.T
	store    idempotency.Store
	refuse   bool // AllowSecondRun is not set
	replicas [2]atomic.Pointer[replica]
	calm     atomic.Bool
	late     sync.WaitGroup

	mu       sync.Mutex
	dice     *rand.Rand
	charges  map[string][]*replica
	receipts map[string]*replica // of the handlers that finished, by what they wrote
}

func (m *model) roll(n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.dice.IntN(n)
}

func (m *model) chance(n int) bool { return !m.calm.Load() && m.roll(n) == 0 }

func (m *model) upTo(d time.Duration) time.Duration {
	return time.Duration(m.roll(1000)) * d / 1000
}

type replica struct {
	http.Handler
	*model
	ed25519.PrivateKey
	cutOff, dead atomic.Bool
	signsInside  bool
}

// reach makes a store call that may fail before or after it lands, or land late.
func (r *replica) reach(call func() error) error {
	switch {
	case r.dead.Load() || r.cutOff.Load() || r.chance(12):
	case r.chance(12):
		_ = call()
	case r.chance(12):
		r.late.Go(func() {
			time.Sleep(r.upTo(10 * time.Second))
			_ = call()
		})
	default:
		return call()
	}
	return errDown
}

func (r *replica) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	found := make(chan idempotency.Record, 1)
	if err := r.reach(func() error {
		record, err := r.store.Claim(ctx, c)
		found <- record
		return err
	}); err != nil {
		return idempotency.Record{}, err
	}
	return <-found, nil
}

func (r *replica) Renew(ctx context.Context, c idempotency.Claim) error {
	return r.reach(func() error { return r.store.Renew(ctx, c) })
}

func (r *replica) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return r.reach(func() error { return r.store.Complete(ctx, c, response) })
}

func (r *replica) Release(ctx context.Context, c idempotency.Claim) error {
	return r.reach(func() error { return r.store.Release(ctx, c) })
}

// Sign makes the replica a KMS that sometimes fails.
func (r *replica) Sign(random io.Reader, message []byte, opts crypto.SignerOpts) ([]byte, error) {
	if r.chance(5) {
		return nil, errDown
	}
	return r.PrivateKey.Sign(random, message, opts)
}

func (m *model) start(slot int) {
	r := &replica{model: m, PrivateKey: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	guard := Must(idempotency.New(idempotency.Config{Store: r, AllowSecondRun: !m.refuse})).Middleware
	signer := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{
		Signer: Must(signature.NewSigner(signature.SignerConfig{Key: Must(jwk.FromSigner(r)), Profile: agent.Profile})), MaxBodyBytes: 500,
	})).Middleware
	switch r.Handler = http.HandlerFunc(r.charge); m.roll(3) {
	case 0:
		r.Handler = guard(r.Handler)
	case 1:
		r.Handler = signer(guard(r.Handler))
	default:
		r.Handler, r.signsInside = guard(signer(r.Handler)), true
	}
	if old := m.replicas[slot].Swap(r); old != nil {
		old.dead.Store(true)
	}
}

func (r *replica) charge(w http.ResponseWriter, request *http.Request) {
	ctx, key := request.Context(), request.Header.Get("Idempotency-Key")
	work := func() (stopped bool) {
		if r.chance(3) {
			select {
			case <-time.After(r.upTo(50 * time.Second)):
			case <-ctx.Done():
			}
		}
		return ctx.Err() != nil || r.dead.Load()
	}
	switch {
	case r.chance(8):
		w.WriteHeader(http.StatusTooManyRequests)
		return
	case work():
		return
	}
	r.mu.Lock()
	for _, earlier := range r.charges[key] {
		// The one case that docs/replay.md allows here: another process lost its lease.
		if r.refuse || earlier == r {
			r.t.Errorf("key %s was charged twice", key)
		}
	}
	if len(r.charges[key]) > 0 && !idempotency.MayHaveRun(ctx) {
		r.t.Errorf("key %s was charged again, and the handler was not warned", key)
	}
	r.charges[key] = append(r.charges[key], r)
	receipt := fmt.Sprint("paid ", key, " #", len(r.charges[key]))
	r.mu.Unlock()
	switch {
	case r.chance(8):
		panic(http.ErrAbortHandler)
	case work():
		return
	case r.chance(8):
		receipt += strings.Repeat(" ", 500)
	}
	r.mu.Lock()
	r.receipts[receipt] = r
	r.mu.Unlock()
	_, _ = io.WriteString(w, receipt)
}

func (m *model) send(slot int, key string) string {
	defer func() {
		if p := recover(); p != nil {
			Equal(m.t, "panic", fmt.Sprint(p), http.ErrAbortHandler.Error())
		}
	}()
	ctx, hangUp := context.WithCancel(signature.WithIdentity(context.Background(), agent))
	defer hangUp()
	if m.chance(4) {
		time.AfterFunc(m.upTo(5*time.Second), hangUp)
	}
	if m.chance(4) {
		ctx, hangUp = context.WithTimeout(ctx, m.upTo(20*time.Second))
		defer hangUp()
	}
	r, w, to := httptest.NewRequestWithContext(ctx, "POST", "/pay", nil), httptest.NewRecorder(), m.replicas[slot].Load()
	r.Header.Set("Idempotency-Key", key)
	to.ServeHTTP(w, r)
	m.mu.Lock()
	defer m.mu.Unlock()
	if body := w.Body.String(); w.Code/100 == 2 && !to.dead.Load() && (m.receipts[body] == nil || !strings.HasPrefix(body, "paid "+key+" ")) {
		m.t.Errorf("key %s was told of a success that did not happen: %d %q", key, w.Code, body)
	}
	return w.Body.String()
}

func TestModelOfTheEngine(t *testing.T) {
	var charged, recovered int
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			m := &model{
				t: t, store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), refuse: seed%2 == 0,
				dice: rand.New(rand.NewPCG(seed, 9421)), charges: map[string][]*replica{}, receipts: map[string]*replica{},
			}
			m.start(0)
			m.start(1)
			var clients sync.WaitGroup
			for step := range 60 {
				time.Sleep(m.upTo(8 * time.Second))
				slot, key := m.roll(2), fmt.Sprint(step/6+m.roll(3))
				switch r := m.replicas[slot].Load(); {
				case m.chance(40):
					m.start(slot)
				case m.chance(10):
					r.cutOff.Store(true)
					time.AfterFunc(m.upTo(80*time.Second), func() { r.cutOff.Store(false) })
				default:
					clients.Go(func() { m.send(slot, key) })
				}
			}
			clients.Wait()
			m.calm.Store(true)
			time.Sleep(2 * time.Minute)
			// An answer that a live process had, and could keep, is never lost.
			for receipt, r := range m.receipts {
				if key := strings.Fields(receipt)[1]; m.refuse && !r.dead.Load() && !r.signsInside && len(receipt) < 500 {
					Equal(t, "the last retry", m.send(m.roll(2), key), receipt)
					recovered++
				}
			}
			m.late.Wait()
			if charged += len(m.charges); t.Failed() {
				t.Fatal("with seed ", seed)
			}
		})
	}
	Equal(t, "the model did its work", charged > 200 && recovered > 40, true)
}
