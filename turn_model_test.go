package ucpsig_test

// Several callers use a few checkouts at once, through replicas whose every call of the store
// may fail, be lost or be their last. The handler checks nothing, and charges whenever it runs.
// A seed fixes the requests and the faults, but not the jitter of a replica's own retries, so a
// failure prints its history.

import (
	"context"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
)

var turnSeeds = flag.Uint64("turn-seeds", 500, "how many histories TestACheckoutIsPaidOnceWhateverHappens tries")

// A sale is what has truly happened to one checkout.
type sale struct {
	id       string
	owner    customer
	charges  int
	canceled bool
	working  int             // handlers that are sure of their turn
	approved map[string]bool // the payment processor's answer to each key
	inDoubt  bool            // something has happened that may keep its turn
	requests []saleRequest   // the owner's completions and cancellations so far
}

// A saleRequest is one request, and what its handler is going to do.
type saleRequest struct {
	sale     *sale
	from     customer
	form     callForm
	verb     string
	key      string
	behavior string
	takes    time.Duration
	on       *modelReplica
}

type saleRequestKey struct{}

func saleRequestIn(ctx context.Context) saleRequest { return ctx.Value(saleRequestKey{}).(saleRequest) }

// mayKeepTurn notes an event after which the request's outcome may be unknown.
func (q saleRequest) mayKeepTurn() {
	q.sale.inDoubt = q.sale.inDoubt || (q.verb != "update" && q.from == q.sale.owner)
}

type modelReplica struct {
	http.Handler
	isDead    bool
	downUntil time.Time
}

type turnModel struct {
	*bazaar
	seed  uint64
	store idempotency.Store

	state     sync.Mutex // guards what follows, and each sale and replica
	faultRate float64
	dice      map[string]*rand.Rand // one for each record, so that goroutines do not race for the draws
	replicas  [3]*modelReplica
	history   []string
}

func (m *turnModel) note(q saleRequest, what string) {
	m.history = append(m.history, fmt.Sprint(time.Now().Format("04:05.000 "), q.verb, " ", q.sale.id, " ", q.key, ": ", what))
}

func (m *turnModel) require(holds bool, q saleRequest, otherwise string) {
	if !holds && !m.t.Failed() {
		m.note(q, otherwise)
		m.t.Errorf("seed %d, AllowSecondRun %v: %s\n%s", m.seed, m.cfg.AllowSecondRun, otherwise, strings.Join(m.history, "\n"))
	}
}

// living returns the replica in a slot, which is a new one after a crash.
func (m *turnModel) living(slot int) *modelReplica {
	if m.replicas[slot] == nil || m.replicas[slot].isDead {
		m.replicas[slot] = &modelReplica{Handler: m.replica()}
	}
	return m.replicas[slot]
}

// draw decides how long a call of the store takes, and what goes wrong with it.
func (m *turnModel) draw(record string) (time.Duration, string) {
	m.state.Lock()
	defer m.state.Unlock()
	if m.dice[record] == nil {
		hash := fnv.New64()
		_, _ = hash.Write([]byte(record))
		m.dice[record] = rand.New(rand.NewPCG(m.seed, hash.Sum64()))
	}
	dice := m.dice[record]
	delay := time.Duration(dice.Int64N(int64(oneOf(dice, time.Millisecond, 20*time.Millisecond, 300*time.Millisecond))))
	if dice.Float64() >= m.faultRate {
		return delay, ""
	}
	return delay, oneOf(dice, "error", "error", "crash", "outage") + oneOf(dice, " before", " after")
}

func oneOf[T any](dice *rand.Rand, choices ...T) T { return choices[dice.IntN(len(choices))] }

// pass is every replica's link to the store.
func (m *turnModel) pass(ctx context.Context, c idempotency.Claim, call func() error) error {
	q := saleRequestIn(ctx)
	if m.isCutOff(q) {
		return errLinkDown
	}
	delay, fault := m.draw(c.Key)
	time.Sleep(delay)
	if m.isCutOff(q) {
		return errLinkDown
	}
	m.state.Lock()
	defer m.state.Unlock()
	kind, when, _ := strings.Cut(fault, " ")
	if kind == "" {
		return call()
	}
	m.note(q, fmt.Sprintf("%s a call about %.12s", fault, c.Fingerprint))
	if when == "after" {
		_ = call()
	}
	if kind != "error" {
		q.mayKeepTurn()
		q.on.isDead = kind == "crash"
		q.on.downUntil = time.Now().Add(40 * time.Second)
	}
	return errLinkDown
}

func (m *turnModel) isCutOff(q saleRequest) bool {
	m.state.Lock()
	defer m.state.Unlock()
	isCut := q.on.isDead || time.Now().Before(q.on.downUntil)
	if isCut {
		q.mayKeepTurn()
	}
	return isCut
}

// serve is the shop's handler. It does not even look at its context.
func (m *turnModel) serve(w http.ResponseWriter, r *http.Request) {
	q := saleRequestIn(r.Context())
	s := q.sale
	m.state.Lock()
	m.note(q, "starts, to "+q.behavior)
	m.require(q.from == s.owner, q, "a stranger has reached the handler")
	m.require(q.verb != "update" || (s.charges == 0 && !s.canceled), q, "a finished checkout is updated")
	if q.takes < time.Second { // so no lease can lapse under it
		m.require(s.working == 0, q, "two handlers are at work")
		s.working++
	}
	m.state.Unlock()

	time.Sleep(q.takes)

	m.state.Lock()
	defer m.state.Unlock()
	if q.takes < time.Second {
		s.working--
	}
	if q.on.isDead {
		q.mayKeepTurn()
		return
	}
	switch q.behavior {
	case "put off":
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case "fail first":
		idempotency.MarkNotDone(r.Context())
		q.mayKeepTurn()
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	status := m.act(r.Context(), q)
	switch q.behavior {
	case "panic":
		q.mayKeepTurn()
		panic(http.ErrAbortHandler)
	case "fail":
		q.mayKeepTurn()
		w.WriteHeader(http.StatusInternalServerError)
	default:
		tell(w, r, status)
	}
}

// act has the request's effect, and returns the checkout's status.
func (m *turnModel) act(ctx context.Context, q saleRequest) (status string) {
	s := q.sale
	approves := q.behavior != "decline"
	status = "incomplete"
	switch q.verb {
	case "cancel":
		if approves {
			s.canceled = true
			status = "canceled"
		}
	case "complete":
		key, _ := idempotency.KeyFrom(ctx)
		if _, isKnown := s.approved[key]; !isKnown || !m.cfg.AllowSecondRun {
			s.approved[key] = approves
			if approves {
				s.charges++
			}
		}
		if s.approved[key] {
			status = "completed"
		}
	}
	m.note(q, "is "+status)
	m.require(s.charges <= 1, q, "it is charged twice")
	m.require(s.charges == 0 || !s.canceled, q, "it is both canceled and charged")
	return status
}

// send checks that the answer is true, unless the replica has died with it.
func (m *turnModel) send(q saleRequest, slot int) string {
	m.state.Lock()
	q.on = m.living(slot)
	m.state.Unlock()
	r := q.from.request(q.form.of(intent{op: q.verb + "_checkout", id: q.sale.id, key: q.key}))
	w := httptest.NewRecorder()
	q.on.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), saleRequestKey{}, q)))
	got := gist(w)

	m.state.Lock()
	defer m.state.Unlock()
	m.note(q, "gets "+got)
	if q.on.isDead {
		return ""
	}
	s := q.sale
	m.require(s.charges == 1 || (got != isPaid && got != isPaidAlready), q, "it has not been paid")
	m.require(s.canceled || (got != isCanceled && got != isCanceledBefore), q, "it has not been canceled")
	m.require(q.from == s.owner || got == isNotFound || w.Code >= 500, q, "a stranger learns of it")
	if q.from == s.owner && q.verb != "update" {
		m.require(s.inDoubt || got != isInDoubt, q, "nothing is in doubt")
	}
	return got
}

func (m *turnModel) drawRequest(dice *rand.Rand, s *sale, strangers []customer) saleRequest {
	q := saleRequest{sale: s, from: s.owner, form: oneOf(dice, callForms...), key: fmt.Sprint(dice.Uint32())}
	q.verb = oneOf(dice, "complete", "complete", "complete", "complete", "update", "update", "cancel")
	if len(s.requests) > 0 && dice.IntN(3) == 0 {
		q = oneOf(dice, s.requests...)
	}
	if dice.IntN(6) == 0 {
		q.from = oneOf(dice, strangers...)
	} else if q.verb != "update" {
		s.requests = append(s.requests, q)
	}
	q.behavior = oneOf(dice, "succeed", "succeed", "decline", "decline", "decline", "decline", "put off", "put off")
	if dice.IntN(8) == 0 {
		q.behavior = oneOf(dice, "panic", "fail", "fail first")
	}
	q.takes = oneOf(dice, 0, 10*time.Millisecond, 500*time.Millisecond, 500*time.Millisecond, 45*time.Second)
	return q
}

// run plays one history, lets the store recover, and has each owner try once more.
func (m *turnModel) run(ann, eve customer) (endings []string) {
	dice := rand.New(rand.NewPCG(m.seed, 0))
	m.faultRate = oneOf(dice, 0, 0.01, 0.03, 0.1)
	m.cfg.AllowSecondRun = dice.IntN(2) == 0
	m.cfg.Store = storeLink{store: m.store, pass: m.pass}
	m.handle = m.serve
	bob := ann.with("bob " + ann.url)
	sales := []*sale{{id: "c1", owner: bob, approved: map[string]bool{}}, {id: "c2", owner: eve, approved: map[string]bool{}}}
	strangers := map[*sale][]customer{sales[0]: {ann, ann.with("sue " + ann.url), eve.with("bob " + eve.url)}, sales[1]: {ann, bob}}

	var all sync.WaitGroup
	for range 4 + dice.IntN(12) {
		s := oneOf(dice, sales[0], sales[0], sales[1])
		q, slot := m.drawRequest(dice, s, strangers[s]), dice.IntN(len(m.replicas))
		all.Go(func() { m.send(q, slot) })
		time.Sleep(1 + oneOf(dice, 0, 0, 0, 10*time.Millisecond, time.Second, 35*time.Second))
	}
	all.Wait()

	m.state.Lock()
	m.faultRate = 0
	m.state.Unlock()
	time.Sleep(80 * time.Second) // an outage and a lease
	for _, s := range sales {
		last := saleRequest{sale: s, from: s.owner, form: asREST, verb: "complete", key: "last " + s.id, behavior: "succeed"}
		got := m.send(last, 0)
		m.state.Lock()
		m.require(slices.Contains([]string{isPaid, isPaidAlready, isCanceledBefore, isInDoubt}, got), last, "the buyer cannot finish")
		m.state.Unlock()
		endings = append(endings, got)
	}
	return endings
}

// stop ends the replicas, and waits for their calls of the store.
func (m *turnModel) stop() {
	m.state.Lock()
	for _, r := range m.replicas {
		if r != nil {
			r.isDead = true
		}
	}
	m.state.Unlock()
	time.Sleep(time.Second)
}

func TestACheckoutIsPaidOnceWhateverHappens(t *testing.T) {
	base := newBazaar(t)
	byToken := func(c customer) customer { return c.unsigned().with(" " + c.url) }
	ann, eve := byToken(base.customer("ann")), byToken(base.customer("eve"))
	base.owners = map[string]string{"c1": ann.url + " bob", "c2": eve.url}
	base.cfg.Owner = func(_ context.Context, r ucpsig.Resource) (string, error) { return base.owners[r.ID], nil }
	endings := map[string]int{}
	for seed := uint64(1); seed <= *turnSeeds && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			m := &turnModel{
				bazaar: &bazaar{t: t, cfg: base.cfg},
				seed:   seed,
				store:  idempotency.NewMemoryStore(idempotency.MemoryConfig{}),
				dice:   map[string]*rand.Rand{},
			}
			for _, ending := range m.run(ann, eve) {
				endings[ending]++
			}
			m.stop()
		})
	}
	t.Log(endings)
	if len(endings) != 4 {
		t.Errorf("the histories ended in %v; want all four endings", endings)
	}
}
