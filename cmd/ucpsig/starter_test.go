package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/cmd/ucpsig/starter/shop"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

const oneItem = `{"line_items":[{"item":{"id":"item_1","price":1},"quantity":1}]}`

var releases = []string{"2026-08-25", "2026-04-08", "2026-01-23", "2026-01-11"}

// A starterShop runs the starter's handlers in the test's process.
type starterShop struct {
	shop.Shop
	dir    string
	server *httptest.Server
	mux    *http.ServeMux

	mu       sync.Mutex
	charges  []string // each one's amount and key
	failures []error  // of the next charges
	around   func(w http.ResponseWriter, r *http.Request)
}

func newStarterShop(t *testing.T) *starterShop {
	s := &starterShop{dir: t.TempDir(), mux: http.NewServeMux()}
	s.around = s.mux.ServeHTTP
	s.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		around := s.around
		s.mu.Unlock()
		around(w, r)
	}))
	tool(t, "", "init", "merchant", "--dir", s.dir, s.server.URL).ok(t)
	db := openSQLite(t, filepath.Join(s.dir, "merchant.db"))
	t.Cleanup(s.server.Close)
	Must(db.Exec(shop.Schema))
	store := Must(sqlstore.New(t.Context(), sqlstore.Config{DB: db, Dialect: sqlstore.SQLite}))
	s.Shop = shop.Shop{Origin: s.server.URL, DB: db, Store: store, Charge: s.charge}
	merchant := Must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:   s.Origin,
		Profile:  []byte(read(filepath.Join(s.dir, "merchant.json"))),
		Releases: releases[1:],
		Keys:     []*jwk.PrivateKey{Must(jwk.ParsePrivate([]byte(read(filepath.Join(s.dir, "merchant.pem")))))},
		Store:    store,
		Owner:    s.Owner,
		Network:  profile.Network{AllowLoopback: true},
	}))
	s.Outbox = Must(outbox.New(t.Context(), outbox.Config{DB: db, Sender: merchant.Sender()}))
	s.mux.Handle("/.well-known/", merchant.ProfileHandler())
	s.mux.Handle("/ucp/", merchant.REST(s.API()))
	return s
}

func (s *starterShop) charge(_ context.Context, key string, amount int64, _ json.RawMessage) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.charges = append(s.charges, fmt.Sprint(amount, " ", key))
	if len(s.failures) > 0 {
		err, s.failures = s.failures[0], s.failures[1:]
	}
	return err
}

func (s *starterShop) deliverEvents(t *testing.T) {
	var running sync.WaitGroup
	running.Go(func() { Equal(t, "the outbox's error", s.Outbox.Run(t.Context()), nil) })
	t.Cleanup(running.Wait)
}

// A shopper signs its calls, and has none of a Platform's care.
type shopper struct {
	*signaturetest.Party
	shop   *starterShop
	events chan string
}

func (s *starterShop) newShopper(t *testing.T, release string, capabilities ...string) shopper {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p := shopper{Party: signaturetest.NewParty(t, server.URL+"/profile"), shop: s, events: make(chan string, 8)}
	p.SetDocument(string(AgentProfile(release, server.URL, capabilities...)))
	mux.HandleFunc("/profile", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(p.Document) })
	mux.HandleFunc("/orders", func(_ http.ResponseWriter, r *http.Request) { p.events <- Text(r.Body) })
	return p
}

// call returns the answer's status and body. An empty key is a new one.
func (p shopper) call(method, path, key, body string) string {
	ctx := context.Background()
	if key != "" {
		ctx = signature.WithIdempotencyKey(ctx, key)
	}
	r := Must(http.NewRequestWithContext(ctx, method, p.shop.Origin+"/ucp"+path, strings.NewReader(body)))
	resp := Must(p.Signer.Transport(nil).RoundTrip(r))
	return fmt.Sprint(resp.StatusCode, " ", Text(resp.Body))
}

// create returns a new checkout's path.
func (p shopper) create(body string) string {
	return "/checkout-sessions/" + idOf("checkout", p.call("POST", "/checkout-sessions", "", body))
}

func idOf(kind, answer string) string {
	return regexp.MustCompile(kind + `_[A-Z0-9]+`).FindString(answer)
}

func openSQLite(t *testing.T, path string) *sql.DB {
	db := Must(sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func countOrders(t *testing.T, db *sql.DB) (n int) {
	NoError(t, db.QueryRow(`SELECT count(*) FROM resources WHERE kind = 'order'`).Scan(&n))
	return n
}

// hasMembers takes paths such as "line_items.item.id", in which an array stands for its first element.
func hasMembers(t *testing.T, answer, paths string) {
	t.Helper()
	for _, path := range strings.Fields(paths) {
		value := json.RawMessage(answer[strings.Index(answer, "{"):])
		for name := range strings.SplitSeq(path, ".") {
			var elements []json.RawMessage
			if json.Unmarshal(value, &elements) == nil && len(elements) > 0 {
				value = elements[0]
			}
			object, _ := jsonobj.Parse(value)
			value = object.At(name)
		}
		if value == nil || string(value) == "null" {
			t.Errorf("%s lacks %s", answer, path)
		}
	}
}

// The members are those that each release's schemas require.
func TestTheStarterShopSellsInEachRelease(t *testing.T) {
	const (
		ofBoth = ` ucp.version ucp.capabilities id currency totals.type totals.amount
			line_items.id line_items.item.id line_items.item.title line_items.item.price line_items.totals.amount `
		ofOrder = ofBoth + "checkout_id permalink_url fulfillment line_items.status line_items.quantity.total line_items.quantity.fulfilled"
	)
	s := newStarterShop(t)
	s.deliverEvents(t)
	for _, release := range releases {
		ofCheckout := ofBoth + "status links line_items.quantity ucp.payment_handlers"
		if release == "2026-01-11" {
			ofCheckout = ofBoth + "status links line_items.quantity payment.handlers"
		}
		p := s.newShopper(t, release, Checkout, Order)
		created := p.call("POST", "/checkout-sessions", "", oneItem)
		path := "/checkout-sessions/" + idOf("checkout", created)
		updated := p.call("PUT", path, "", strings.Replace(oneItem, `"quantity":1`, `"quantity":3`, 1))
		completed := p.call("POST", path+"/complete", "", `{"payment":{}}`)
		canceled := p.call("POST", p.create(oneItem)+"/cancel", "", "")
		for answer, want := range map[string]string{
			created:   `^201 .*"status":"ready_for_complete".*"totals":\[{"type":"subtotal","amount":600},{"type":"total","amount":600}\],"links"`,
			updated:   `^200 .*"status":"ready_for_complete".*"amount":1800}\],"links"`,
			completed: `^200 .*"status":"completed".*"order":{"id":"order_\w+","permalink_url":"http`,
			canceled:  `^200 .*"status":"canceled"`,
		} {
			hasMembers(t, answer, ofCheckout)
			Contains(t, answer, `{"ucp":{"version":"`+release)
			Equal(t, answer+" matches "+want, regexp.MustCompile(want).MatchString(answer), true)
		}
		Equal(t, "the checkout", p.call("GET", path, "", ""), completed)
		Contains(t, s.charges[len(s.charges)-1], "1800 ")
		hasMembers(t, p.call("GET", "/orders/"+idOf("order", completed), "", ""), ofOrder)
		Eventually(t, "the event arrives", func() bool { return len(p.events) == 1 })
		hasMembers(t, <-p.events, ofOrder+" event_id created_time")
	}
	Equal(t, "orders", countOrders(t, s.DB), len(releases))
}

func TestTheStarterShopRefusesWhatItCannotSell(t *testing.T) {
	s := newStarterShop(t)
	p := s.newShopper(t, releases[0], Checkout) // it has no webhook
	line := func(id, quantity string) string { return `{"item":{"id":"` + id + `"},"quantity":` + quantity + `}` }
	lines := func(lines string) string { return `{"line_items":[` + lines + `]}` }
	for _, body := range []string{
		"not-json", "[]", "{} {}", lines(line("item_1", "0")), lines(line("item_1", "-1")), lines(line("item_1", "1.5")),
		lines(line("item_1", "9223372036854775807")), lines(strings.Repeat(line("item_1", "1")+",", 100) + line("item_1", "1")),
	} {
		Contains(t, p.call("POST", "/checkout-sessions", "", body), `400 {"code":"invalid_request"`)
	}
	for body, code := range map[string]string{"{}": "missing", lines(line("item_1", "1") + "," + line("other", "1")): "item_unavailable"} {
		answer := p.call("POST", p.create(body)+"/complete", "", "{}")
		Contains(t, answer, `"status":"incomplete"`)
		Contains(t, answer, `"code":"`+code)
		hasMembers(t, answer, "line_items totals.amount messages.type messages.content messages.severity")
	}
	Contains(t, s.newShopper(t, releases[0]).call("POST", "/checkout-sessions", "", oneItem), "capabilities_incompatible")

	paid, canceled := p.create(oneItem), p.create(oneItem)
	Contains(t, p.call("POST", paid+"/complete", "", "not-json"), "400 ")
	order := "/orders/" + idOf("order", p.call("POST", paid+"/complete", "", "{}"))
	p.call("POST", canceled+"/cancel", "", "")
	stranger := s.newShopper(t, releases[0], Checkout, Order)
	for _, path := range []string{paid, order, "/orders/none"} {
		Contains(t, stranger.call("GET", path, "", ""), `"code":"not_found"`)
	}
	Must(s.DB.Exec(`DELETE FROM ucpsig_idempotency`)) // as after two days
	for path, code := range map[string]string{paid: "already_completed", canceled: "already_canceled"} {
		Contains(t, p.call("PUT", path, "", oneItem), `409 {"code":"`+code)
		Contains(t, p.call("POST", path+"/complete", "", "{}"), `409 {"code":"`+code)
		Contains(t, p.call("POST", path+"/cancel", "", ""), `409 {"code":"`+code)
	}
	Equal(t, "charges", len(s.charges), 1)
	Equal(t, "orders", countOrders(t, s.DB), 1)
}

func TestTheStarterShopChargesUnderOneKeyUntilItKnowsTheOutcome(t *testing.T) {
	s := newStarterShop(t)
	s.failures = []error{shop.ErrDeclined, errors.New("the processor timed out")}
	p := s.newShopper(t, releases[0], Checkout, Order)
	pay := p.create(oneItem) + "/complete"
	Contains(t, p.call("POST", pay, "declined", "{}"), `"code":"payment_failed"`)
	Contains(t, p.call("POST", pay, "in doubt", "{}"), "503 ")
	Contains(t, p.call("POST", pay, "another", "{}"), "response_not_kept")

	Must(s.DB.Exec(`CREATE TRIGGER full BEFORE INSERT ON resources WHEN new.kind = 'order' BEGIN SELECT raise(ABORT, 'full'); END`))
	Contains(t, p.call("POST", pay, "in doubt", "{}"), "503 ")
	Contains(t, p.call("GET", strings.TrimSuffix(pay, "/complete"), "", ""), `"status":"ready_for_complete"`)
	Must(s.DB.Exec(`DROP TRIGGER full`))
	Contains(t, p.call("POST", pay, "in doubt", "{}"), `"status":"completed"`)

	Equal(t, "the charges after the decline", strings.Join(s.charges[1:], ""), strings.Repeat(s.charges[1], 3))
	Equal(t, "orders", countOrders(t, s.DB), 1)
	Equal(t, "events", Must(s.Outbox.Backlog(t.Context())).Events, 1)
}

// buildAgent returns a function that makes the starter agent's command. The agent watches a
// payment in doubt for a moment, and not for a minute.
func buildAgent(t *testing.T) func(shop, name string) *exec.Cmd {
	dir := t.TempDir()
	tool(t, "", "init", "platform", "--program", "--dir", dir, FreeAddress()).ok(t)
	settings := filepath.Join(dir, "main.go")
	hasty := strings.Replace(read(settings), "PlatformConfig{", "PlatformConfig{Retry: ucpsig.RetryConfig{ResendAfter: time.Millisecond},", 1)
	NoError(t, os.WriteFile(settings, []byte(hasty), 0o600))
	binary := filepath.Join(dir, "agent")
	Run(t, Command(Root(), nil, "go", append([]string{"build", "-o", binary}, Must(filepath.Glob(dir+"/*.go"))...)...))
	return func(shop, name string) *exec.Cmd { return Command(dir, nil, binary, shop, name) }
}

func TestTheStarterAgent(t *testing.T) {
	agent := buildAgent(t)
	for _, test := range []struct {
		name, path string
		runs       bool // whether the shop gets the request at which the agent is killed
	}{
		{name: "killed at discovery", path: "/.well-known/ucp"},
		{name: "killed before the checkout is made", path: "/checkout-sessions"},
		{name: "killed after the checkout is made", path: "/checkout-sessions", runs: true},
		{name: "killed before the charge", path: "/complete"},
		{name: "killed after the charge", path: "/complete", runs: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newStarterShop(t)
			var reached atomic.Bool
			var once sync.Once
			var completions atomic.Int32
			serve := func(w http.ResponseWriter, r *http.Request) {
				if strings.HasSuffix(r.URL.Path, "/complete") { // so the shop's own care hides no second one
					completions.Add(1)
				}
				s.mux.ServeHTTP(w, r)
			}
			s.intercept(func(w http.ResponseWriter, r *http.Request) {
				isFatal := false
				if strings.HasSuffix(r.URL.Path, test.path) {
					once.Do(func() { isFatal = true })
				}
				if !isFatal {
					serve(w, r)
					return
				}
				if test.runs {
					serve(httptest.NewRecorder(), r)
				}
				_, _ = io.Copy(io.Discard, r.Body)
				reached.Store(true)
				<-r.Context().Done()
			})
			kill := Start(t, agent(s.Origin, test.name))
			Eventually(t, "the request arrives", reached.Load)
			kill()
			s.finishPurchase(t, agent(s.Origin, test.name))
			Equal(t, "completions", completions.Load(), 1)
		})
	}

	t.Run("killed before the webhook", func(t *testing.T) {
		s := newStarterShop(t)
		first := agent(s.Origin, "first")
		printed := Must(first.StdoutPipe())
		kill := Start(t, first)
		Must(printed.Read(make([]byte, 1))) // of the checkout's status
		kill()
		s.finishPurchase(t, agent(s.Origin, "first"))
		Run(t, agent(s.Origin, "second"))
		Equal(t, "orders after a purchase under a new name", countOrders(t, s.DB), 2)
	})

	for _, test := range []struct{ name, release, answer, want string }{
		{"an error with status 200", releases[0], `{"ucp":{"status":"error"},"messages":[{"code":"out_of_stock"}]}`, "out_of_stock"},
		{"January's error with status 200", releases[2], `{"status":"requires_escalation","messages":[{"code":"closed"}]}`, "closed"},
		{"a checkout that is not ready", releases[3], `{"id":"c","status":"incomplete","messages":[{"content":"Where to?"}]}`, "Where to?"},
	} {
		t.Run(test.name, func(t *testing.T) {
			mux := http.NewServeMux()
			server := httptest.NewServer(mux)
			defer server.Close()
			mux.HandleFunc("/.well-known/ucp", func(w http.ResponseWriter, _ *http.Request) {
				_, _ = w.Write(ShopProfile(test.release, server.URL, Checkout))
			})
			mux.HandleFunc("/ucp/", func(w http.ResponseWriter, r *http.Request) {
				Equal(t, "the only call", r.URL.Path, "/ucp/checkout-sessions")
				if test.release < "2026-04-08" { // what January's official sample shop demands
					hasMembers(t, Text(r.Body), "line_items.item.id line_items.item.title line_items.quantity currency payment")
					for _, name := range []string{"UCP-Agent", "Request-Signature", "Request-Id", "Idempotency-Key"} {
						Equal(t, name+" is sent", r.Header.Get(name) != "", true)
					}
				}
				_, _ = io.WriteString(w, test.answer)
			})
			cmd := agent(server.URL, test.name)
			out, _ := cmd.CombinedOutput()
			Equal(t, "exit code", cmd.ProcessState.ExitCode(), 1)
			Contains(t, string(out), test.want)
		})
	}
}

func (s *starterShop) intercept(around http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.around = around
}

// finishPurchase runs the agent to its end, and checks for one checkout, one order and its event.
func (s *starterShop) finishPurchase(t *testing.T, agent *exec.Cmd) {
	s.deliverEvents(t)
	out := Run(t, agent)
	var ids string
	NoError(t, s.DB.QueryRow(`SELECT group_concat(id, ' ' ORDER BY kind) FROM resources`).Scan(&ids))
	Equal(t, "what the shop has, and what the agent printed", ids, idOf("checkout", out)+" "+idOf("order", out))
	Contains(t, out, `is "completed"`)
}
