package integration

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// carelessShop charges whenever its handler is reached, by writing the checkout's ID to the
// ledger. A header that no signature covers tells it to decline or to die instead.
func carelessShop(store idempotency.Store, profiles profile.Source) http.Handler {
	cfg := shopConfig(store)
	cfg.Profiles = profiles
	cfg.Lease = 2 * time.Second
	cfg.AllowSecondRun = true
	mux := http.NewServeMux()
	mux.HandleFunc("POST /ucp/checkout-sessions/{id}/{action}", func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Fate") {
		case "decline":
			w.WriteHeader(http.StatusPaymentRequired)
			return
		case "die":
			Must(0, syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
		fmt.Println(r.PathValue("id"))
		time.Sleep(100 * time.Millisecond) // so that other keys arrive meanwhile
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(checkoutJSON(r.PathValue("id"), "o1"))
	})
	return Must(ucpsig.NewMerchant(cfg)).REST(mux)
}

// post sends a request about a checkout to one replica, and again while it is told to.
func (d *deployment) post(t *testing.T, replica int, path, key, fate string) (answer string) {
	r := Must(http.NewRequest("POST", shopOrigin+"/ucp/checkout-sessions/"+path, strings.NewReader("{}")))
	r.Header.Set("Idempotency-Key", key)
	r.Header.Set("Fate", fate)
	Must(0, d.agent.Signer.SignRequest(r))
	Eventually(t, key+" has its answer", func() bool {
		answer = answerOf(d.via(replica).RoundTrip(r))
		return !strings.HasSuffix(answer, ", retry")
	})
	return answer
}

func TestACheckoutIsPaidOnceAcrossReplicas(t *testing.T) {
	const tooLate = "409 already_completed"
	paid := func(id string) string { return "200 " + string(checkoutJSON(id, "o1")) }
	eachDeployment(t, func(t *testing.T, d *deployment) {
		answers := make([]string, 16)
		var all sync.WaitGroup
		for i := range answers {
			all.Go(func() { answers[i] = d.post(t, i, "raced/complete", fmt.Sprint("racer", i), "") })
		}
		all.Wait()
		slices.Sort(answers)
		Equal(t, "keys at once", fmt.Sprint(answers), fmt.Sprint(append([]string{paid("raced")}, slices.Repeat([]string{tooLate}, 15)...)))

		for _, step := range []struct {
			replica               int
			path, key, fate, want string
		}{
			{replica: 0, path: "declined/complete", key: "card1", fate: "decline", want: "402 "},
			{replica: 1, path: "declined/complete", key: "card2", want: paid("declined")},
			{replica: 0, path: "declined/complete", key: "card3", want: tooLate},
			{replica: 0, path: "declined/cancel", key: "cancel1", want: tooLate},
			{replica: 1, path: "declined/complete", key: "card1", want: "402 "},
			{replica: 0, path: "declined/complete", key: "card2", want: paid("declined")},

			{replica: 0, path: "crashed/complete", key: "first", fate: "die", want: "EOF"},
			{replica: 1, path: "crashed/complete", key: "second", want: "500 response_not_kept"},
			{replica: 1, path: "crashed/cancel", key: "cancel2", want: "500 response_not_kept"},
			{replica: 1, path: "crashed/complete", key: "first", want: paid("crashed")},
			{replica: 1, path: "crashed/complete", key: "second", want: tooLate},
		} {
			Equal(t, step.path+" under "+step.key, d.post(t, step.replica, step.path, step.key, step.fate), step.want)
		}

		d.store.stop()
		d.store.start()
		Equal(t, "after the store's own crash", d.post(t, 1, "raced/complete", "last", ""), tooLate)
		Equal(t, "charges", d.charges(), "raced declined crashed")
	})
}

// eachRealStore gives test a function that connects to the store, as a new process would.
func eachRealStore(t *testing.T, test func(t *testing.T, connect func() idempotency.Store)) {
	t.Run("PostgreSQL", func(t *testing.T) {
		url := startPostgres(t).url
		test(t, func() idempotency.Store { return postgresStore(t, url) })
	})
	t.Run("SQLite", func(t *testing.T) {
		path := sqlitePath(t)
		test(t, func() idempotency.Store { return sqlStore(openDB(t, "sqlite", path), sqlstore.SQLite) })
	})
	t.Run("Redis", func(t *testing.T) {
		url := startRedis(t).url
		test(t, func() idempotency.Store { return redisStore(redisClient(url)) })
	})
}

// A keylessShop is not built on us. It charges for every completion, and shows the checkout open until then.
type keylessShop struct {
	chargeBook
	origin   string
	charging chan struct{} // a slow card's charge sends on it, and ends when it is sent to
}

func serveKeylessShop(t *testing.T) *keylessShop {
	mux, origin := serveForeignProfile(t)
	s := &keylessShop{origin: origin, charging: make(chan struct{})}
	show := func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(checkoutJSON(id, strings.Repeat("o", s.count(id))))
	}
	mux.HandleFunc("GET /ucp/checkout-sessions/{id}", show)
	mux.HandleFunc("POST /ucp/checkout-sessions/{id}/complete", func(w http.ResponseWriter, r *http.Request) {
		card := Text(r.Body)
		if card == `{"card":"declined"}` {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		if card == `{"card":"slow"}` {
			s.charging <- struct{}{}
			<-s.charging
		}
		s.charge(r.PathValue("id"))
		show(w, r)
	})
	return s
}

func TestAPlatformPaysOnceAcrossReplicas(t *testing.T) {
	paid := func(id string) string { return "200 " + string(checkoutJSON(id, "o")) }
	eachRealStore(t, func(t *testing.T, connect func() idempotency.Store) {
		shop := serveKeylessShop(t)
		var replicas [2]*http.Client
		for i := range replicas {
			agent := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Store = connect() })
			replicas[i] = Must(agent.Discover(t.Context(), shop.origin)).Client()
		}
		pay := func(ctx context.Context, replica int, id, key, card string) string {
			r := Must(http.NewRequestWithContext(signature.WithIdempotencyKey(ctx, key), "POST",
				shop.origin+"/ucp/checkout-sessions/"+id+"/complete", strings.NewReader(`{"card":"`+card+`"}`)))
			return answerOf(replicas[replica%2].Do(r))
		}

		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				Equal(t, "keys at once", pay(t.Context(), i, "raced", fmt.Sprint("racer", i), "good"), paid("raced"))
			})
		}
		all.Wait()

		Equal(t, "a declined card", pay(t.Context(), 0, "declined", "card1", "declined"), "402 ")
		Equal(t, "the next card", pay(t.Context(), 1, "declined", "card2", "good"), paid("declined"))
		Equal(t, "a third", pay(t.Context(), 0, "declined", "card3", "good"), paid("declined"))

		abandoned, abandon := context.WithCancel(t.Context())
		all.Go(func() { Contains(t, pay(abandoned, 0, "slow", "first", "slow"), "may have run") })
		<-shop.charging
		abandon()
		all.Wait()
		Contains(t, pay(t.Context(), 1, "slow", "second", "good"), "under another key may have run")
		all.Go(func() { Equal(t, "its own key", pay(t.Context(), 1, "slow", "first", "good"), paid("slow")) })
		shop.charging <- struct{}{}
		all.Wait()

		for _, id := range []string{"raced", "declined", "slow"} {
			Equal(t, "charges for "+id, shop.count(id), 1)
		}
	})
}
