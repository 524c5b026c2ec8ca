package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

func buildCluster(t *testing.T) (dir, binary string) {
	dir = t.TempDir()
	binary = filepath.Join(dir, "cluster")
	Run(t, Command(filepath.Join(Root(), "examples", "cluster"), nil, "go", "build", "-o", binary, "."))
	return dir, binary
}

// A platform places orders and takes their webhooks, badly.
type platform struct {
	client   *http.Client
	hooks    string // its webhook URL
	failures atomic.Int32

	mu        sync.Mutex
	dice      *rand.Rand
	placed    map[string]bool // by order ID, as the responses said
	delivered map[string]bool
	tries     map[string]int
}

func newPlatform(t *testing.T, shop string, profiles profile.Source, network http.RoundTripper, failOneIn int) *platform {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	self := signaturetest.NewParty(t, server.URL+"/profile")
	mux.Handle("/profile", Must(profile.NewHandler(profile.HandlerConfig{
		Document: AgentProfile(thisRelease, server.URL, Checkout, Order),
		Keys:     []jwk.PublicKey{self.Key.Public()},
	})))
	responses := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shop, Profiles: profiles, AllowUnsigned: true}))
	p := &platform{
		hooks:  server.URL + "/orders",
		dice:   rand.New(rand.NewPCG(9421, 9530)),
		placed: map[string]bool{}, delivered: map[string]bool{}, tries: map[string]int{},
	}
	p.client = &http.Client{Transport: responses.Transport(self.Signer.Transport(network)), Timeout: 20 * time.Second}
	receiver := Must(webhook.NewReceiver(webhook.ReceiverConfig{
		Verifier: Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{server.URL}, Profiles: profiles})),
		Owner: func(_ context.Context, c webhook.Claim) (string, error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			if !p.placed[c.OrderID] { // the event has overtaken the response
				return "", webhook.ErrUnknownOrder
			}
			return shop, nil
		},
	}))
	mux.Handle("/orders", receiver.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		event, _ := webhook.EventFrom(r.Context())
		// The waits grow, so one event's long run of bad luck would outlast the test.
		if p.tries[event.OrderID]++; failOneIn == 0 || p.dice.IntN(failOneIn) > 0 || p.tries[event.OrderID] > 2 {
			p.delivered[event.OrderID] = true
		} else if p.failures.Add(1)%2 == 0 {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			panic(http.ErrAbortHandler)
		}
	})))
	return p
}

// buy tries once to create and complete a checkout, always under that purchase's two keys.
func (p *platform) buy(origin string, purchase int) bool {
	var checkout struct {
		ID    string
		Order struct{ ID string }
	}
	post := func(ctx context.Context, path, body string) bool {
		ctx = signature.WithIdempotencyKey(ctx, fmt.Sprint(purchase, path))
		resp, err := p.client.Do(Must(http.NewRequestWithContext(ctx, "POST", origin+"/ucp/checkout-sessions"+path, strings.NewReader(body))))
		return err == nil && json.Unmarshal([]byte(Text(resp.Body)), &checkout) == nil && resp.StatusCode/100 == 2
	}
	if !post(context.Background(), "", `{"line_items":[{"item":{"id":"item_1"},"quantity":1}]}`) {
		return false
	}
	if !post(signature.WithSignatureRequired(context.Background()), "/"+checkout.ID+"/complete", "{}") {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.placed[checkout.Order.ID] = true
	return true
}

func (p *platform) counts() (placed, delivered int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.placed), len(p.delivered)
}

func TestOrdersSurviveKilledMerchants(t *testing.T) {
	const orders, killEvery = 1000, 50
	database, shop := startPostgres(t), signaturetest.NewParty(t, shopURL)
	dir, binary := buildCluster(t)
	NoError(t, os.WriteFile(filepath.Join(dir, "merchant.pem"), Must(shop.Key.ExportPEM()), 0o600))
	addresses, kill := [2]string{FreeAddress(), FreeAddress()}, [2]func(){}
	start := func(i int) {
		kill[i] = Start(t, Command(dir, nil, binary, "-replicas=0", "-db", database.url, "-listen", addresses[i], "-origin", shopOrigin, "-allow-loopback", "-lease=1s"))
		Listening(t, addresses[i])
	}
	start(0)
	start(1)

	var turn, interrupted atomic.Int32
	balancer := RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		balanced := r.Clone(r.Context())
		balanced.URL.Scheme, balanced.URL.Host = "http", addresses[turn.Add(1)%2]
		resp, err := http.DefaultTransport.RoundTrip(balanced)
		if err != nil && !strings.Contains(err.Error(), "refused") {
			interrupted.Add(1)
		}
		return resp, err
	})
	p := newPlatform(t, shopURL, signaturetest.Profiles(shop), balancer, 4)
	deadline, checkouts := time.Now().Add(8*time.Minute), make(chan int)
	var buyers sync.WaitGroup
	for range 16 {
		buyers.Go(func() {
			for checkout := range checkouts {
				for !p.buy(shopOrigin, checkout) && time.Now().Before(deadline) {
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	for checkout := range orders {
		if checkouts <- checkout; checkout%killEvery == killEvery/2 {
			victim := checkout / killEvery % 2
			kill[victim]()
			start(victim)
		}
	}
	close(checkouts)
	buyers.Wait()

	placed, delivered := p.counts()
	for ; delivered < placed && time.Now().Before(deadline); _, delivered = p.counts() {
		time.Sleep(100 * time.Millisecond)
	}
	db := openDB(t, "pgx", database.url)
	Equal(t, "orders that the platform was told of", placed, orders)
	Equal(t, "orders whose event arrived", delivered, orders)
	Equal(t, "orders in the database", count(db, "SELECT count(*) FROM resources WHERE kind = 'order'"), orders)
	Equal(t, "checkouts in the database", count(db, "SELECT count(*) FROM resources WHERE kind = 'checkout'"), orders)
	Equal(t, "the kills and failures took effect", interrupted.Load() > 0 && p.failures.Load() > 0, true)
	t.Logf("%d kills cut %d requests short, and the platform failed %d deliveries", orders/killEvery, interrupted.Load(), p.failures.Load())
}

func TestClusterStartsWithOneCommand(t *testing.T) {
	database, address := startPostgres(t), FreeAddress()
	dir, binary := buildCluster(t)
	(&server{
		t: t, signal: os.Interrupt,
		command: func() *exec.Cmd {
			return Command(dir, nil, binary, "-db", database.url, "-listen", address, "-allow-loopback")
		},
		ready: func() bool {
			for range 3 { // one for each replica
				if !strings.HasPrefix(answerOf(http.Get("http://"+address+profile.WellKnownPath)), "200 ") {
					return false
				}
			}
			return true
		},
	}).start()
	resolver := Must(profile.NewResolver(profile.ResolverConfig{Network: profile.Network{AllowLoopback: true}}))
	p := newPlatform(t, "http://"+address+profile.WellKnownPath, resolver, http.DefaultTransport, 0)
	for range 3 {
		Equal(t, "completed", p.buy("http://"+address, 1), true)
	}
	Eventually(t, "the webhook arrives", func() bool { _, delivered := p.counts(); return delivered == 1 })
	Equal(t, "orders", count(openDB(t, "pgx", database.url), "SELECT count(*) FROM resources WHERE kind = 'order'"), 1)
}

func TestClusterDeliversReleasedJobsAndExportsMetrics(t *testing.T) {
	database, address, shop := startPostgres(t), FreeAddress(), signaturetest.NewParty(t, shopURL)
	dir, binary := buildCluster(t)
	NoError(t, os.WriteFile(filepath.Join(dir, "merchant.pem"), Must(shop.Key.ExportPEM()), 0o600))
	p := newPlatform(t, shopURL, signaturetest.Profiles(shop), RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		routed := r.Clone(r.Context())
		routed.URL.Scheme, routed.URL.Host = "http", address
		return http.DefaultTransport.RoundTrip(routed)
	}), 0)

	// The database as the release left it: River's tables, and a job that a killed replica was working.
	db := openDB(t, "pgx", database.url)
	loader := openDB(t, "pgx", database.url) // of its own, since the dump empties search_path
	Must(loader.Exec(Page("webhook/outbox/testdata/48a6c15-postgres.sql")))
	Must(db.Exec(`DELETE FROM river_job; DROP TABLE ucpsig_outbox; DROP TABLE ucpsig_outbox_failed`))
	saved := strings.Replace(Page("webhook/outbox/testdata/cluster-job.json"), "https://agent.example/hooks", p.hooks, 1)
	Must(db.Exec(`INSERT INTO river_job (kind, args, state, attempt, attempted_at) VALUES ('order_webhook', $1, 'running', 1, now())`, saved))
	p.placed["order_BMQR2G7BDULJU7MMZRESMTLJNS"] = true

	cmd := Command(dir, nil, binary, "-replicas=0", "-db", database.url, "-listen", address, "-origin", shopOrigin, "-allow-loopback")
	stop := StartUntil(t, cmd, os.Interrupt)
	Listening(t, address)
	Equal(t, "completed", p.buy(shopOrigin, 1), true)
	Equal(t, "replayed", p.buy(shopOrigin, 1), true)
	Contains(t, answerOf(http.Post("http://"+address+"/ucp/checkout-sessions/2/complete", "application/json", strings.NewReader("{}"))), "401")
	Eventually(t, "the saved and the new event arrive", func() bool { _, delivered := p.counts(); return delivered == 2 })
	for _, line := range []string{
		`ucp_request_duration_seconds_count{code="",replayed="false",status="201",verified="true"} 1`,
		`ucp_request_duration_seconds_count{code="",replayed="false",status="200",verified="true"} 1`,
		`ucp_request_duration_seconds_count{code="",replayed="true",status="200",verified="true"} 1`,
		`ucp_request_duration_seconds_count{code="signature_missing",replayed="false",status="401",verified="false"} 1`,
		`ucp_webhook_attempt_duration_seconds_count{status="202"} 2`,
		`ucp_outbox_waiting{} 0`, `ucp_outbox_failed{} 0`, `ucp_outbox_oldest_seconds{} 0`,
	} {
		Eventually(t, "the metrics have "+line, func() bool {
			page := Text(Must(http.Get("http://" + address + "/metrics")).Body)
			return strings.Contains(regexp.MustCompile(`otel_scope_\w+="[^"]*",?`).ReplaceAllString(page, ""), line+"\n")
		})
	}
	stop()
	Equal(t, "the exit code after an interrupt", cmd.ProcessState.ExitCode(), 0)
}
