package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func TestOurOwnFailureAfterTheHandlerNeverFreesTheKey(t *testing.T) {
	for name, reject := range map[string]signature.RejectFunc{
		"by default":              nil,
		"with a Reject that lies": func(w http.ResponseWriter, _ *http.Request, _ *signature.Error) { w.WriteHeader(429) },
	} {
		signer := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: signaturetest.NewParty(t, agent.Profile).Signer, MaxBodyBytes: 1, Reject: reject}))
		s := newShop(idempotency.Config{}, signer.Middleware(http.NotFoundHandler()).ServeHTTP)
		s.do(call{})
		Equal(t, name, s.answer(call{}), "500 response_not_kept")
		Equal(t, name+": runs", s.runs.Load(), 1)
	}
}

func TestOuterMiddlewaresRetryAfterDoesNotFreeTheKey(t *testing.T) {
	s := newShop(idempotency.Config{}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	inner := s.Handler
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", "1")
		inner.ServeHTTP(w, r)
	})
	s.do(call{})
	s.do(call{})
	Equal(t, "runs", s.runs.Load(), 1)
}

func within(t *testing.T, d time.Duration) call {
	return call{edit: func(r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), d)
		t.Cleanup(cancel)
		*r = *r.WithContext(ctx)
	}}
}

func TestAStoppedHandlersSilenceIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, took := newFlaky(), time.Duration(0)
		s := newShop(idempotency.Config{Store: store}, func(_ http.ResponseWriter, r *http.Request) {
			began := time.Now()
			store.down.Store(r.URL.Path == "/lease")
			<-r.Context().Done()
			store.down.Store(false)
			if took = time.Since(began); r.URL.Path == "/undone" {
				idempotency.MarkNotDone(r.Context())
			}
		})
		for range 2 {
			Equal(t, "lost lease", s.answer(call{path: "/lease", key: "1"}), "500 response_not_kept")
			Equal(t, "deadline", s.answer(within(t, time.Second)), "500 response_not_kept")
		}
		Equal(t, "the deadline reached the handler after", took, time.Second)
		Equal(t, "runs", s.runs.Load(), 2)

		undone := within(t, time.Second)
		undone.path, undone.key = "/undone", "3"
		Equal(t, "it says that it did nothing", s.answer(undone)+s.answer(undone), "503 unavailable503 unavailable")
		Equal(t, "runs", s.runs.Load(), 4)
	})
}

func TestUnsetKeyIsRefused(t *testing.T) {
	const zero = "00000000-0000-0000-0000-000000000000"
	s := newShop(idempotency.Config{}, nil)
	for _, key := range []string{zero, "{" + zero + "}", `"` + zero + `"`, "urn:uuid:" + zero, strings.Repeat("0", 32)} {
		Equal(t, key, s.answer(call{key: key}), "400 idempotency_key_invalid")
	}
	Equal(t, "nearly zero", s.answer(call{key: zero[:35] + "1"}), "200 run 1")
}

func TestCredentialsAreNeitherStoredNorReplayed(t *testing.T) {
	store := &recorded{record: idempotency.Record{State: idempotency.Claimed}}
	first := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range []string{"Set-Cookie", "set-cookie", "Authorization", "Authentication-Info", "Mcp-Session-Id"} {
			w.Header()[name] = []string{"secret"}
		}
	}).do(call{})
	Equal(t, "the first's cookie", first.Header().Get("Set-Cookie"), "secret")
	Equal(t, "stored", strings.Contains(string(store.response), "secret"), false)
	old := holding("\x01\xc8\x01\x02\x0aSet-Cookie\x01a\x0eMcp-Session-Id\x01b").do(call{})
	Equal(t, "a released record", fmt.Sprint(old.Code, old.Header()), "200 map[Idempotent-Replayed:[true]]")
}

func TestHooksCannotChangeTheBodies(t *testing.T) {
	party := signaturetest.NewParty(t, agent.Profile)
	s := newShop(idempotency.Config{
		Exempt: func(r *http.Request) bool { return Text(r.Body) == "" },
		Scope:  func(r *http.Request) string { return Text(r.Body)[:1] },
	}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	pay := func(body string) string {
		w := party.Do(party.Verifier(agent.Origin).Middleware(s), "POST", agent.Origin, body, "Idempotency-Key", "k")
		return Answer(w.Code, w.Body.String())
	}
	Equal(t, "first", pay(`{"a":1}`), `200 {"a":1}`)
	Equal(t, "another body", pay(`{"a":2}`), "409 idempotency_conflict")
}

func TestASubjectNarrowsEveryScope(t *testing.T) {
	ann, bob := agent, agent
	ann.Subject, bob.Subject = "ann", "bob"
	for _, scope := range []string{"", "region"} {
		s := newShop(idempotency.Config{Scope: func(*http.Request) string { return scope }}, nil)
		Equal(t, "answers", s.answer(call{id: &ann})+s.answer(call{id: &bob})+s.answer(call{})+s.answer(call{id: &ann}), "200 run 1200 run 2200 run 3200 run 1")
	}
}

func TestALiveProcessAnswersForItselfWhileTheStoreIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFlaky()
		s := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Duration(len(r.URL.Path)) * time.Second)
			_, _ = io.WriteString(w, "paid"+Text(r.Body))
		})
		small, large := call{path: "/a"}, call{path: "/abc", key: "large", say: strings.Repeat(" ", 2000)}
		calls := []call{small, large, {path: "/abcd", key: "last"}}
		for i := range 32 { // with 1 KiB more for each, these fill all but 2 KiB of the 32 MiB
			calls = append(calls, call{path: "/ab", key: fmt.Sprint(i), say: strings.Repeat(" ", 1<<20-1<<10-100)})
		}
		var running sync.WaitGroup
		for _, c := range calls {
			running.Go(func() { Equal(t, "first", s.do(c).Code, 200) })
		}
		time.Sleep(time.Second)
		store.down.Store(true)
		running.Wait()
		time.Sleep(35 * time.Second)
		Equal(t, "a retry", s.answer(small), "200 paid")
		Equal(t, "another payload", s.answer(call{}), "409 idempotency_conflict")
		Equal(t, "past the bound", s.answer(large), "500 response_not_kept")
		store.down.Store(false)
		Equal(t, "a new key, with the backlog over its bound", s.answer(call{key: "new"}), "503 unavailable")
		time.Sleep(time.Second)
		Equal(t, "another replica", newShop(idempotency.Config{Store: store}, nil).answer(small), "200 paid")
		Equal(t, "a new key afterwards", s.answer(call{key: "new"}), "200 paid")
		Equal(t, "runs", s.runs.Load(), 36)
	})
}

func TestAProcessNeverTakesOverFromItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFlaky()
		s := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
			store.down.Store(true)
			time.Sleep(31 * time.Second)
			store.down.Store(false)
			time.Sleep(5 * time.Second) // and no renewal yet
			_, _ = io.WriteString(w, "paid")
		})
		var first sync.WaitGroup
		first.Go(func() { s.do(call{}) })
		time.Sleep(32 * time.Second)
		Equal(t, "the duplicate", s.answer(call{}), "503 request_in_progress")
		first.Wait()
		Equal(t, "later", s.answer(call{}), "200 paid")
		Equal(t, "runs", s.runs.Load(), 1)
	})
}

// A restarting store forgets everything on each restart.
type restarting struct {
	current atomic.Pointer[idempotency.MemoryStore]
}

func (r *restarting) restart() *restarting {
	r.current.Store(idempotency.NewMemoryStore(idempotency.MemoryConfig{}))
	return r
}

func (r *restarting) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	return r.current.Load().Claim(ctx, c)
}

func (r *restarting) Renew(ctx context.Context, c idempotency.Claim) error {
	return r.current.Load().Renew(ctx, c)
}

func (r *restarting) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return r.current.Load().Complete(ctx, c, response)
}

func (r *restarting) Release(ctx context.Context, c idempotency.Claim) error {
	return r.current.Load().Release(ctx, c)
}

func TestAnOutcomeIsRecordedInAStoreThatLostTheClaim(t *testing.T) {
	store := new(restarting).restart()
	newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
		store.restart()
		_, _ = io.WriteString(w, "paid")
	}).do(call{})
	Equal(t, "another replica", newShop(idempotency.Config{Store: store}, nil).answer(call{}), "200 paid")
}

func TestARefusedClaimEndsTheHandlersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, began := new(restarting).restart(), time.Now()
		newShop(idempotency.Config{Store: store}, func(_ http.ResponseWriter, r *http.Request) {
			store.restart()
			<-r.Context().Done()
			Equal(t, "cause", context.Cause(r.Context()), idempotency.ErrLeaseLost)
		}).do(call{})
		Equal(t, "ended at the first renewal", time.Since(began), 7500*time.Millisecond)
	})
}

// crashed returns a store in which a dead process left the zero call's key.
func crashed() idempotency.Store {
	store := newFlaky()
	newShop(idempotency.Config{Store: store}, func(http.ResponseWriter, *http.Request) { store.down.Store(true) }).do(call{})
	time.Sleep(time.Minute)
	return store.Store
}

func TestTheRetryOfACrashedRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := crashed()
		strict := newShop(idempotency.Config{Store: store}, nil)
		for range 2 {
			Equal(t, "refused", strict.answer(call{}), "500 response_not_kept")
		}
		Equal(t, "a new key", strict.answer(call{key: "new"}), "200 run 1")
		status := http.StatusTooManyRequests
		told := newShop(idempotency.Config{Store: store, AllowSecondRun: true}, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(status)
			_, _ = fmt.Fprint(w, idempotency.MayHaveRun(r.Context()))
		})
		Equal(t, "allowed", told.answer(call{}), "429 true")
		status = http.StatusOK
		Equal(t, "still told after a 429", told.answer(call{}), "200 true")
		Equal(t, "a new key", told.answer(call{key: "newer"}), "200 false")
	})
}

// A frozen store takes its first claim after a delay, by when the caller may have given up.
type frozen struct {
	idempotency.Store
	delay  time.Duration
	waits  bool // it ignores the context
	thawed atomic.Bool
}

func (f *frozen) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	switch {
	case f.thawed.Swap(true):
	case f.waits:
		time.Sleep(f.delay)
	default:
		time.AfterFunc(f.delay, func() { Must(f.Store.Claim(context.Background(), c)) })
		<-ctx.Done()
		return idempotency.Record{}, ctx.Err()
	}
	return f.Store.Claim(ctx, c)
}

func TestAClaimThatLandsLateIsTakenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, elsewhere := range []bool{false, true} {
			cfg := idempotency.Config{Store: &frozen{Store: newFlaky(), delay: 12 * time.Second}}
			s := newShop(cfg, nil)
			Equal(t, "frozen", s.answer(call{}), "503 unavailable")
			if time.Sleep(7*time.Second + time.Millisecond); elsewhere {
				time.Sleep(10 * time.Second)
				s = newShop(cfg, nil)
			}
			Equal(t, "the retry", s.answer(call{}), "200 run 1")
		}

		s := newShop(idempotency.Config{Store: &frozen{Store: crashed(), delay: time.Second}}, nil)
		s.do(call{})
		time.Sleep(time.Minute)
		Equal(t, "a late claim that took over from a crash", s.answer(call{}), "500 response_not_kept")

		for delay, first := range map[time.Duration]call{time.Minute: {}, 2 * time.Second: within(t, time.Second)} {
			s = newShop(idempotency.Config{Store: &frozen{Store: newFlaky(), delay: delay, waits: true}}, nil)
			Equal(t, "answered after the lease or the deadline", s.answer(first), "503 unavailable")
			Equal(t, "the retry", s.answer(call{}), "200 run 1")
		}
	})
}

// A stuck store cannot free keys while down is set.
type stuck struct{ *flaky }

func (s stuck) Release(ctx context.Context, c idempotency.Claim) error {
	if s.down.Load() {
		return errDown
	}
	return s.Store.Release(ctx, c)
}

func TestAKeyIsFreedOnceTheStoreIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := stuck{newFlaky()}
		newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
			store.down.Store(true)
			w.WriteHeader(http.StatusTooManyRequests)
		}).do(call{})
		time.Sleep(time.Minute)
		store.down.Store(false)
		time.Sleep(time.Second)
		Equal(t, "another replica", newShop(idempotency.Config{Store: store}, nil).answer(call{}), "200 run 1")
	})
}

func TestAFullStoreTellsTheTruth(t *testing.T) {
	var detail error
	s := newShop(idempotency.Config{
		Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 1}),
		Reject: func(w http.ResponseWriter, r *http.Request, err *signature.Error) {
			detail = err.Err
			err.ServeHTTP(w, r)
		},
	}, nil)
	w := s.do(call{})
	Contains(t, w.Body.String(), "no room")
	Equal(t, "Retry-After", w.Header().Get("Retry-After"), "60")
	ErrorContains(t, detail, "MaxBytes")
}

func TestTheBudgetRefusesOnlyBeforeTheHandler(t *testing.T) {
	other := signature.Identity{Profile: "https://other.example/ucp"}
	var s *shop
	s = newShop(idempotency.Config{Budget: signature.NewBudget(4000)}, func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.WriteString(w, strings.Repeat("x", 5000)); r.URL.Path == "/pay" {
			Equal(t, "its sender meanwhile", s.answer(call{path: "/2", key: "2"}), "503 unavailable")
			Equal(t, "and with no body", s.answer(call{path: "/2", key: "2", edit: func(r *http.Request) { r.Body = http.NoBody }}), "503 unavailable")
			Equal(t, "another sender", s.do(call{path: "/2", id: &other}).Code, 200)
		}
	})
	Equal(t, "the response that overdrew", s.do(call{}).Body.Len(), 5000)
	Equal(t, "afterwards", s.do(call{path: "/2", key: "2"}).Code, 200)
	Equal(t, "a body past the share", s.answer(call{key: "3", say: strings.Repeat("x", 1000)}), "503 unavailable")
}

func TestAStoreThatPanicsIsAStoreThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		Equal(t, "answer", newShop(idempotency.Config{Store: stuck{new(flaky)}}, nil).answer(call{}), "503 unavailable")
		time.Sleep(time.Minute) // the calls in the background panic too
	})
}
