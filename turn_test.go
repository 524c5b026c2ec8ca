package ucpsig_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// A sealedStore is the wrapper of sqlstore's example, which encrypts responses.
type sealedStore struct {
	idempotency.Store
	aead cipher.AEAD
}

func (s sealedStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return s.Store.Complete(ctx, c, s.aead.Seal(nil, nil, response, []byte(c.Key)))
}

func (s sealedStore) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	record, err := s.Store.Claim(ctx, c)
	if err == nil && record.State == idempotency.Done {
		record.Response, err = s.aead.Open(nil, nil, record.Response, []byte(c.Key))
	}
	return record, err
}

// A storeLink is one replica's way to the store. It calls pass with each call that it is to make.
type storeLink struct {
	store idempotency.Store
	pass  func(ctx context.Context, c idempotency.Claim, call func() error) error
}

func (l storeLink) Claim(ctx context.Context, c idempotency.Claim) (found idempotency.Record, _ error) {
	err := l.pass(ctx, c, func() (err error) {
		found, err = l.store.Claim(ctx, c)
		return err
	})
	return found, err
}

func (l storeLink) Renew(ctx context.Context, c idempotency.Claim) error {
	return l.pass(ctx, c, func() error { return l.store.Renew(ctx, c) })
}

func (l storeLink) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return l.pass(ctx, c, func() error { return l.store.Complete(ctx, c, response) })
}

func (l storeLink) Release(ctx context.Context, c idempotency.Claim) error {
	return l.pass(ctx, c, func() error { return l.store.Release(ctx, c) })
}

var errLinkDown = errors.New("the store cannot be reached")

// A counter is a bazaar in which Ann buys one checkout or booking, "c1". Her first attempt is in
// one form, and her later ones go round all the forms, each to a new replica.
type counter struct {
	*bazaar
	ann   customer
	noun  string
	first callForm
	later int
	store idempotency.Store
	db    *sql.DB         // nil in memory
	sql   *sqlstore.Store // likewise
}

// atEachCounter runs a test on a fake clock, for each form on each store that is named. Checkouts
// and bookings alternate, so that each store and each form has both.
func atEachCounter(t *testing.T, stores string, test func(t *testing.T, s *counter)) {
	for i, store := range strings.Fields(stores) {
		t.Run(store, func(t *testing.T) {
			inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
				noun := []string{"checkout", "booking_session"}[(i+slices.Index(callForms, form))%2]
				s := &counter{bazaar: m, ann: m.customer("ann", "checkout c1", "booking c1"), noun: noun, first: form}
				s.open(store)
				test(t, s)
			})
		})
	}
}

const everyStore, sqlStores = "memory SQLite sealed", "SQLite sealed"

func (s *counter) open(store string) {
	s.store = s.cfg.Store
	if store == "memory" {
		return
	}
	s.db = Must(sql.Open("sqlite", ":memory:"))
	s.db.SetMaxOpenConns(1)
	s.t.Cleanup(func() { _ = s.db.Close() })
	s.sql = Must(sqlstore.New(s.t.Context(), sqlstore.Config{DB: s.db, Dialect: sqlstore.SQLite}))
	s.store = s.sql
	if store == "sealed" {
		s.store = sealedStore{Store: s.sql, aead: Must(cipher.NewGCMWithRandomNonce(Must(aes.NewCipher(make([]byte, 32)))))}
	}
}

// A counterReplica can be cut off from the store, which for good is a crash.
type counterReplica struct {
	http.Handler
	isCut atomic.Bool
}

func (s *counter) newReplica() *counterReplica {
	r := new(counterReplica)
	s.cfg.Store = storeLink{store: s.store, pass: func(_ context.Context, c idempotency.Claim, call func() error) error {
		if r.isCut.Load() {
			return errLinkDown
		}
		err := call()
		if s.db != nil && c.Lease <= time.Millisecond { // the database's clock is not the fake one
			Must(s.db.Exec("UPDATE ucpsig_idempotency SET lapses_at = 0 WHERE token = ?", c.Token))
		}
		return err
	}}
	r.Handler = s.replica()
	return r
}

// lapse lets the leases of crashed replicas run out.
func (s *counter) lapse() {
	time.Sleep(31 * time.Second)
	if s.db != nil {
		Must(s.db.Exec("UPDATE ucpsig_idempotency SET lapses_at = 0"))
	}
}

// call is in the first form for the key "first".
func (s *counter) call(verb, key string) call {
	form := s.first
	if key != "first" {
		s.later++
		form = callForms[s.later%len(callForms)]
	}
	return form.of(intent{op: verb + "_" + s.noun, id: "c1", key: key})
}

// begin starts the first attempt, and waits until its handler has ended or is blocked.
func (s *counter) begin(verb string, handle firstHandler) <-chan string {
	on, first, answered := s.newReplica(), s.call(verb, "first"), make(chan string, 1)
	s.handle = func(w http.ResponseWriter, r *http.Request) { handle(w, r, on) }
	go func() { answered <- s.ann.ask(on, first) }()
	synctest.Wait()
	s.handle = obey
	return answered
}

// expect makes a request under a key, or a new one. Only a success may have reached the handler.
func (s *counter) expect(verb, key, want string) {
	s.t.Helper()
	before := s.runs
	Equal(s.t, verb+" "+key, s.ann.ask(s.newReplica(), s.call(verb, key)), want)
	if want[0] != '2' {
		Equal(s.t, verb+" "+key+": runs", s.runs, before)
	}
}

func (s *counter) expectOfAll(want string) {
	s.t.Helper()
	for _, verb := range []string{"complete", "update", "cancel", "complete"} {
		s.expect(verb, "", want)
	}
	s.expect("get", "", isOpen)
}

func TestAFinishedCheckoutTakesNoMoreChanges(t *testing.T) {
	for _, test := range []struct{ verb, first, later string }{
		{"complete", isPaid, isPaidAlready},
		{"cancel", isCanceled, isCanceledBefore},
	} {
		atEachCounter(t, everyStore, func(t *testing.T, s *counter) {
			s.expect("update", "", isOpen)
			s.expect(test.verb, "first", test.first)
			s.expectOfAll(test.later)
			s.lapse()
			s.expect("complete", "spare", test.later)
			s.expect(test.verb, "first", test.first)
			Equal(t, "runs", s.runs, 3)
			s.expect("create", "spare", isOpen) // a refusal has not used the key up
		})
	}
}

func TestEightKeysAtOnceMakeOneCharge(t *testing.T) {
	atEachCounter(t, everyStore, func(t *testing.T, s *counter) {
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			obey(w, r)
		}
		replicas := []http.Handler{s.newReplica(), s.newReplica()}
		got := make([]string, 8)
		var all sync.WaitGroup
		for i := range got {
			c := s.call("complete", "")
			all.Go(func() { got[i] = s.ann.ask(replicas[i%2], c) })
		}
		all.Wait()
		slices.Sort(got)
		Equal(t, "answers", strings.Join(got, ","), isPaid+strings.Repeat(","+isPaidAlready, 7))
		Equal(t, "runs", s.runs, 1)
	})
}

func TestNothingSlipsInWhileAnotherIsAtWork(t *testing.T) {
	for _, verb := range []string{"complete", "update", "cancel"} {
		atEachCounter(t, everyStore, func(t *testing.T, s *counter) {
			first := s.begin(verb, func(w http.ResponseWriter, r *http.Request, _ *counterReplica) {
				time.Sleep(100 * time.Second)
				tell(w, r, "incomplete")
			})
			time.Sleep(time.Minute) // two leases
			s.expectOfAll(isUnavailable)
			began := time.Now()
			waited := s.ann.send(s.newReplica(), s.call("complete", "second"))
			Equal(t, "the wait", time.Since(began), 2*time.Second)
			Equal(t, "Retry-After", waited.Header().Get("Retry-After") != "", true)
			Equal(t, "the first", <-first, isDeclined)
			s.expect("complete", "second", isPaid)
		})
	}
}

func TestATurnIsForOneCheckoutOfOneShop(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		ann := m.customer("ann", "checkout c1", "checkout C1", "booking c1")
		for _, i := range []intent{{op: "complete_checkout", id: "c1"}, {op: "complete_checkout", id: "C1"}, {op: "complete_booking_session", id: "c1"}} {
			Equal(t, fmt.Sprint(i), ann.ask(m.replica(), form.of(i)), isPaid)
		}
	})
	store := idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	a := newAgent(t, nil)
	for range 2 {
		s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Store = store })
		s.handle = obey
		Equal(t, "a shop that shares the store", a.ask(s, call{}), "200 "+checkoutThatIs("completed"))
	}
}

func TestAShopsOwnRoutesDoNotFinishACheckout(t *testing.T) {
	m := newBazaar(t)
	m.handle = func(w http.ResponseWriter, r *http.Request) { tell(w, r, "completed") }
	ann, shop := m.customer("ann", "checkout c1"), m.replica()
	for range 2 {
		for _, c := range []call{
			{method: "POST", path: "/ucp/quotes/c1/complete"},
			{method: "PUT", path: "/ucp/checkout-sessions/c1/age-check"},
			rpcCall("tools/call", `{"name":"complete_survey","arguments":{"id":"c1"}}`, ""),
		} {
			Equal(t, c.path, ann.ask(shop, c), isPaid)
		}
	}
	Equal(t, "the completion", ann.ask(shop, call{method: "POST", path: pay}), isPaid)
	Equal(t, "a PUT below it", ann.ask(shop, call{method: "PUT", path: "/ucp/checkout-sessions/c1/age-check"}), isPaidAlready)
}

// A firstHandler serves the first attempt.
type firstHandler func(w http.ResponseWriter, r *http.Request, on *counterReplica)

func answersWith(status int, header ...string) firstHandler {
	return func(w http.ResponseWriter, _ *http.Request, _ *counterReplica) {
		w.Header().Set("Content-Type", "application/json")
		if header != nil {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(status)
	}
}

func declines(w http.ResponseWriter, r *http.Request, _ *counterReplica) { tell(w, r, "incomplete") }

func panics(http.ResponseWriter, *http.Request, *counterReplica) { panic(http.ErrAbortHandler) }

func crashes(w http.ResponseWriter, r *http.Request, on *counterReplica) {
	on.isCut.Store(true)
	obey(w, r)
}

func TestAKnownOutcomeFreesTheTurn(t *testing.T) {
	for name, first := range map[string]firstHandler{
		"declined": declines, "402": answersWith(402), "429": answersWith(429), "503, try again": answersWith(503, "Retry-After", "1"),
	} {
		t.Run(name, func(t *testing.T) {
			atEachCounter(t, everyStore, func(_ *testing.T, s *counter) {
				<-s.begin("complete", first)
				s.expect("update", "", isOpen)
				s.expect("complete", "", isPaid)
				s.expect("complete", "", isPaidAlready)
			})
		})
	}
}

func TestACompletionInDoubtKeepsTheTurn(t *testing.T) {
	for name, first := range map[string]firstHandler{
		"crash": crashes, "panic": panics, "500": answersWith(500), "503": answersWith(503),
		"silence": func(http.ResponseWriter, *http.Request, *counterReplica) {},
		"an error after a lost lease": func(w http.ResponseWriter, r *http.Request, on *counterReplica) {
			on.isCut.Store(true)
			<-r.Context().Done()
			on.isCut.Store(false)
			answersWith(402)(w, r, on)
		},
		"an error after the deadline": func(w http.ResponseWriter, r *http.Request, on *counterReplica) {
			<-r.Context().Done()
			answersWith(402)(w, r, on)
		},
	} {
		t.Run(name, func(t *testing.T) {
			atEachCounter(t, everyStore, func(t *testing.T, s *counter) {
				<-s.begin("complete", first)
				s.lapse()
				s.expectOfAll(isInDoubt)
				s.ann.ask(s.newReplica(), s.call("complete", "first"))
				s.lapse()
				s.expectOfAll(isInDoubt)
				Equal(t, "runs, with two reads", s.runs, 3)
			})
		})
	}
}

func TestJSONRPCsInternalErrorIsDoubt(t *testing.T) {
	for code, want := range map[int]string{-32603: isInDoubt, -32602: isPaid} {
		m := newBazaar(t)
		ann, shop := m.customer("ann", "checkout c1"), m.replica()
		m.handle = func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":1,"error":{"code":%d,"message":""}}`, code)
		}
		ann.ask(shop, asTool.of(intent{op: "complete_checkout", id: "c1"}))
		m.handle = obey
		Equal(t, fmt.Sprint("after ", code), ann.ask(shop, call{method: "POST", path: pay}), want)
	}
}

func TestOnlyItsOwnKeyEndsACompletionsDoubt(t *testing.T) {
	saysNotDone := func(w http.ResponseWriter, r *http.Request, _ *counterReplica) {
		idempotency.MarkNotDone(r.Context())
		w.WriteHeader(http.StatusBadGateway)
	}
	for name, first := range map[string]firstHandler{"crash": crashes, "MarkNotDone": saysNotDone} {
		for status, next := range map[string]string{"completed": isPaidAlready, "incomplete": isPaid} {
			t.Run(name+"/"+status, func(t *testing.T) {
				atEachCounter(t, everyStore, func(t *testing.T, s *counter) {
					s.cfg.AllowSecondRun = name == "crash"
					<-s.begin("complete", first)
					s.lapse()
					s.expectOfAll(isInDoubt)

					s.handle = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }
					Equal(t, "a retry that does nothing", s.ann.ask(s.newReplica(), s.call("complete", "first")), "429")
					s.expect("complete", "", isInDoubt)

					s.handle = func(w http.ResponseWriter, r *http.Request) { tell(w, r, status) }
					s.expect("complete", "first", "200 "+status)
					s.handle = obey
					s.expect("complete", "", next)
				})
			})
		}
	}
}

func TestACancellationInDoubtKeepsOutAllButCancellations(t *testing.T) {
	for _, first := range []firstHandler{crashes, panics} {
		atEachCounter(t, everyStore, func(t *testing.T, s *counter) {
			<-s.begin("cancel", first)
			s.lapse()
			s.expect("complete", "", isInDoubt)

			s.handle = func(w http.ResponseWriter, r *http.Request) {
				if s.db != nil {
					s.save(r, http.StatusConflict, "", (*sql.Tx).Commit)
				}
				answersWith(http.StatusConflict)(w, r, nil)
			}
			Equal(t, "one that is refused", s.ann.ask(s.newReplica(), s.call("cancel", "")), "409")
			s.handle = obey
			s.expect("complete", "", isInDoubt)
			s.expect("cancel", "", isCanceled)
			s.expect("complete", "", isCanceledBefore)
		})
	}
}

func TestAnUpdateInDoubtBlocksNobodyForLong(t *testing.T) {
	atEachCounter(t, everyStore, func(_ *testing.T, s *counter) {
		<-s.begin("update", crashes)
		s.expect("complete", "", isUnavailable)
		s.lapse()
		s.handle = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }
		s.ann.ask(s.newReplica(), s.call("update", ""))
		s.handle = obey
		s.expect("update", "", isOpen)
		s.expect("complete", "", isPaid)
	})
}

// save saves an answer in a transaction, and ends that.
func (s *counter) save(r *http.Request, status int, checkout string, end func(*sql.Tx) error) {
	tx := Must(s.db.Begin())
	NoError(s.t, s.sql.SaveAnswer(r.Context(), tx, status, []byte(checkoutThatIs(checkout))))
	NoError(s.t, end(tx))
}

func TestACommittedAnswerSettlesTheTurnWhateverFollows(t *testing.T) {
	for name, then := range map[string]firstHandler{"an answer": nil, "a crash": crashes, "a panic": panics, "402": answersWith(402)} {
		for status, next := range map[string]string{"completed": isPaidAlready, "incomplete": isPaid} {
			t.Run(status+", then "+name, func(t *testing.T) {
				atEachCounter(t, sqlStores, func(_ *testing.T, s *counter) {
					<-s.begin("complete", func(w http.ResponseWriter, r *http.Request, on *counterReplica) {
						s.save(r, http.StatusOK, status, (*sql.Tx).Commit)
						if then == nil {
							tell(w, r, status)
							return
						}
						then(w, r, on)
					})
					s.expect("complete", "first", "200 "+status)
					s.expect("complete", "", next) // with no wait for a lease
					s.lapse()
					s.expectOfAll(isPaidAlready)
				})
			})
		}
	}
}

func TestEachSavedDeclineCanBeFollowedByAnotherCard(t *testing.T) {
	atEachCounter(t, sqlStores, func(_ *testing.T, s *counter) {
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			s.save(r, http.StatusOK, "incomplete", (*sql.Tx).Commit)
			tell(w, r, "incomplete")
		}
		for _, verb := range []string{"complete", "update", "complete", "complete"} {
			s.expect(verb, "", isDeclined)
		}
		<-s.begin("complete", panics)
		s.expectOfAll(isInDoubt)
	})
}

func TestAnAnswerThatWasNotCommittedSettlesNothing(t *testing.T) {
	for _, status := range []string{"completed", "incomplete"} {
		atEachCounter(t, sqlStores, func(_ *testing.T, s *counter) {
			<-s.begin("complete", func(w http.ResponseWriter, r *http.Request, _ *counterReplica) {
				s.save(r, http.StatusOK, status, (*sql.Tx).Rollback)
				idempotency.MarkNotDone(r.Context())
				w.WriteHeader(http.StatusInternalServerError)
			})
			s.expectOfAll(isInDoubt)
			s.expect("complete", "first", isPaid)
			s.expectOfAll(isPaidAlready)
		})
	}
}

func TestAFrozenAttemptWhoseTurnWasTakenCannotFreeIt(t *testing.T) {
	atEachCounter(t, sqlStores, func(t *testing.T, s *counter) {
		s.cfg.AllowSecondRun = true
		thaw := make(chan struct{})
		first := s.begin("complete", func(w http.ResponseWriter, r *http.Request, on *counterReplica) {
			<-thaw
			tx := Must(s.db.Begin())
			err := s.sql.SaveAnswer(r.Context(), tx, http.StatusOK, []byte(checkoutThatIs("completed")))
			Equal(t, "the lease was lost", errors.Is(err, idempotency.ErrLeaseLost), true)
			NoError(t, tx.Rollback())
			answersWith(402)(w, r, on)
		})
		Must(s.db.Exec("UPDATE ucpsig_idempotency SET lapses_at = 0"))
		s.expect("complete", "", isInDoubt)
		close(thaw)
		Contains(t, <-first, "request_in_progress")
		s.expect("complete", "", isInDoubt)
		s.expect("complete", "first", isPaid)
	})
}

func TestAStrangerOrARefusedMandateLeavesTheTurnFree(t *testing.T) {
	atEachCounter(t, "memory", func(t *testing.T, s *counter) {
		Equal(t, "a stranger", s.customer("eve").ask(s.newReplica(), s.call("complete", "")), isNotFound)
		lenient := s.cfg
		s.cfg.Profile = ShopProfile(current, shopOrigin, Checkout, Mandates)
		s.cfg.AP2.RequireMandate = true
		s.cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) {
			return []byte(checkoutThatIs("ready_for_complete")), nil
		}
		s.expect("complete", "first", "200 mandate_required")
		s.cfg = lenient
		s.expect("complete", "", isPaid)
	})
}

func TestASlowRivalIsNotTakenForAnAttemptInDoubt(t *testing.T) {
	atEachCounter(t, "memory", func(t *testing.T, s *counter) {
		<-s.begin("update", panics) // so that the lock is one that has lapsed
		s.cfg.Store = storeLink{store: s.store, pass: func(_ context.Context, c idempotency.Claim, call func() error) error {
			if c.Fingerprint == "turn" {
				time.Sleep(time.Second)
			}
			return call()
		}}
		slow, pay, rival := s.replica(), s.call("complete", ""), make(chan string)
		go func() { rival <- s.ann.ask(slow, pay) }()
		synctest.Wait()
		s.expect("complete", "", isPaid)
		Equal(t, "the rival", <-rival, isPaidAlready)
	})
}

func TestASlowRenewalDoesNotProlongATurnThatHasEnded(t *testing.T) {
	inEachForm(t, func(t *testing.T, m *bazaar, form callForm) {
		firstRenewal := time.Now().Add(30 * time.Second / 4)
		m.cfg.Store = storeLink{store: m.cfg.Store, pass: func(_ context.Context, _ idempotency.Claim, call func() error) error {
			if time.Now().Equal(firstRenewal) {
				time.Sleep(time.Second)
			}
			return call()
		}}
		m.handle = func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(8 * time.Second)
			w.WriteHeader(http.StatusInternalServerError)
		}
		ann := m.customer("ann", "checkout c1")
		Equal(t, "the update", ann.ask(m.replica(), form.of(intent{op: "update_checkout", id: "c1"})), "500")
		time.Sleep(1100 * time.Millisecond)
		m.handle = obey
		Equal(t, "the completion", ann.ask(m.replica(), form.of(intent{op: "complete_checkout", id: "c1"})), isPaid)
	})
}
