package integration

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

// The points at which a replica dies or, for the last, stops until it is woken.
const (
	afterClaim     = "after the claim"
	beforeCommit   = "before the commit"
	afterCommit    = "after the commit"
	whileAnswering = "while answering"
	frozen         = "frozen past its lease"
)

// A replica is a shop in a process of its own, which is this test binary run again.
type replica struct {
	Driver, Database, Origin, Listen, Processor string
	Key                                         []byte
	FailsAt                                     string // without it, the replica also delivers events

	db    *sql.DB
	store *sqlstore.Store
	box   *outbox.Outbox
}

// runAsReplica does not return if this process was started as a replica.
func runAsReplica() {
	settings := os.Getenv("UCPSIG_TEST_REPLICA")
	if settings == "" {
		return
	}
	var r replica
	Must(0, json.Unmarshal([]byte(settings), &r))
	panic(r.serve())
}

func (r replica) start(t *testing.T) (*url.URL, *exec.Cmd) {
	r.Listen = FreeAddress()
	cmd := Command("", []string{"UCPSIG_TEST_REPLICA=" + string(Must(json.Marshal(r)))}, Must(os.Executable()))
	cmd.Stderr = os.Stderr
	Start(t, cmd)
	Listening(t, r.Listen)
	return &url.URL{Scheme: "http", Host: r.Listen}, cmd
}

func (r *replica) serve() error {
	ctx := context.Background()
	r.db = Must(sql.Open(r.Driver, r.Database))
	r.store = sqlStore(r.db, map[string]sqlstore.Dialect{"pgx": sqlstore.PostgreSQL, "sqlite": sqlstore.SQLite}[r.Driver])
	shop := Must(ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:         r.Origin,
		Profile:        ShopProfile(thisRelease, r.Origin, Checkout, Order, Mandates),
		Keys:           []*jwk.PrivateKey{Must(jwk.ParsePrivate(r.Key))},
		Store:          r.store,
		Owner:          ownedByAnyone,
		Lease:          time.Second,
		Network:        onLoopback,
		AllowSecondRun: true,
		AP2:            ucpsig.AP2Config{Checkout: r.checkout, Trust: func(context.Context, string) bool { return true }},
	}))
	r.box = Must(outbox.New(ctx, outbox.Config{DB: r.db, Sender: shop.Sender()}))
	if r.FailsAt == "" {
		go func() { panic(r.box.Run(ctx)) }()
	}
	mux := http.NewServeMux()
	mux.Handle(profile.WellKnownPath, shop.ProfileHandler())
	tools := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	r.offer(mux, tools, shop, "GET /ucp/checkout-sessions/{id}", "get_checkout", r.checkout)
	r.offer(mux, tools, shop, "POST /ucp/checkout-sessions/{id}/complete", "complete_checkout", r.complete)
	options := &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}
	mux.Handle("/mcp", shop.MCP(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, options)))
	return http.ListenAndServe(r.Listen, r.dyingWhileAnswering(mux))
}

func (r *replica) offer(mux *http.ServeMux, tools *mcp.Server, shop *ucpsig.Merchant, route, tool string,
	operation func(context.Context, string) ([]byte, error),
) {
	mux.Handle(route, shop.REST(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		answer, err := operation(request.Context(), request.PathValue("id"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer)
	})))
	mcp.AddTool(tools, &mcp.Tool{Name: tool},
		func(ctx context.Context, _ *mcp.CallToolRequest, in map[string]any) (*mcp.CallToolResult, any, error) {
			answer, err := operation(ctx, fmt.Sprint(in["id"]))
			return nil, json.RawMessage(answer), err
		})
}

func checkoutJSON(id, orderID string) []byte {
	state := `"status":"ready_for_complete"`
	if orderID != "" {
		state = fmt.Sprintf(`"status":"completed","order":{"id":%q}`, orderID)
	}
	return fmt.Appendf(nil, `{"id":%q,%s,"currency":"USD","line_items":["tea"],"totals":[{"amount":500}]}`, id, state)
}

func (r *replica) checkout(ctx context.Context, id string) ([]byte, error) {
	var orderID string
	err := r.db.QueryRowContext(ctx, "SELECT id FROM orders WHERE checkout = $1", id).Scan(&orderID)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return checkoutJSON(id, orderID), err
}

// complete has no constraint and no recovery code, and ignores the end of its context.
func (r *replica) complete(ctx context.Context, id string) ([]byte, error) {
	ctx = context.WithoutCancel(ctx)
	r.reach(afterClaim)
	key, _ := idempotency.KeyFrom(ctx)
	Text(Must(http.PostForm(r.Processor, url.Values{"checkout": {id}, "key": {key}})).Body)
	r.reach(frozen)
	orderID := rand.Text()
	answer := checkoutJSON(id, orderID)
	caller, _ := ucpsig.CallerFrom(ctx)
	event := webhook.NewEvent(fmt.Appendf(nil, `{"id":%q,"checkout_id":%q}`, orderID, id))

	tx := Must(r.db.BeginTx(ctx, nil))
	defer func() { _ = tx.Rollback() }()
	Must(tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1, $2)", orderID, id))
	Must(0, r.box.Enqueue(ctx, tx, caller.Platform.WebhookURL(), event))
	if err := r.store.SaveAnswer(ctx, tx, http.StatusOK, answer); err != nil {
		return nil, err
	}
	r.reach(beforeCommit)
	Must(0, tx.Commit())
	r.reach(afterCommit)
	return answer, nil
}

func (r *replica) reach(point string) {
	if point != r.FailsAt {
		return
	}
	signal := syscall.SIGKILL
	if point == frozen {
		signal = syscall.SIGSTOP
	}
	Must(0, syscall.Kill(os.Getpid(), signal))
	time.Sleep(50 * time.Millisecond) // the signal may take a moment
}

func (r *replica) dyingWhileAnswering(next http.Handler) http.Handler {
	if r.FailsAt != whileAnswering {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		whole := httptest.NewRecorder()
		next.ServeHTTP(whole, request)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(whole.Body.Next(20))
		_ = http.NewResponseController(w).Flush()
		r.reach(whileAnswering)
	})
}

// A town has a load balancer, a payment processor and platforms around some replicas.
type town struct {
	replica
	survivor *url.URL
	victims  sync.Map // by key, until its first completion has been sent there
	canRead  atomic.Bool

	mu      sync.Mutex
	charges map[string]map[string]bool // the keys under which each checkout was charged
	events  map[string]map[string]bool // the orders that events named for each checkout
	late    map[string]int             // by key, the status that a frozen replica answered
}

func newTown(t *testing.T, driver, database string) *town {
	w := &town{charges: map[string]map[string]bool{}, events: map[string]map[string]bool{}, late: map[string]int{}}
	mux, origin := serveMux(t)
	mux.HandleFunc("/", w.balance)
	mux.HandleFunc("/processor", func(_ http.ResponseWriter, r *http.Request) {
		w.note(w.charges, r.FormValue("checkout"), r.FormValue("key"))
	})
	w.replica = replica{
		Driver:    driver,
		Database:  database,
		Origin:    origin,
		Processor: origin + "/processor",
		Key:       Must(doorKeys()[0].ExportPEM()),
		db:        openDB(t, driver, database),
	}
	Must(w.db.Exec("CREATE TABLE orders (id TEXT, checkout TEXT)"))
	w.survivor, _ = w.start(t)
	return w
}

func (w *town) note(book map[string]map[string]bool, checkout, entry string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if book[checkout] == nil {
		book[checkout] = map[string]bool{}
	}
	book[checkout][entry] = true
}

func (w *town) entries(book map[string]map[string]bool, checkout string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return fmt.Sprint(book[checkout])
}

// peek returns a request's body, and leaves it to be read again.
func peek(r *http.Request) string {
	body := Text(r.Body)
	r.Body = io.NopCloser(strings.NewReader(body))
	return body
}

// A victim is a replica that is going to fail.
type victim struct {
	address *url.URL
	freezes bool
}

func (w *town) balance(out http.ResponseWriter, r *http.Request) {
	peek(r)
	if r.Header.Get("Accept-Signature") != "" && !w.canRead.Load() {
		http.NotFound(out, r)
		return
	}
	key := r.Header.Get("Idempotency-Key")
	found, _ := w.victims.LoadAndDelete(key)
	to, isVictim := found.(victim)
	if !isVictim {
		to.address = w.survivor
	}
	proxy := httputil.NewSingleHostReverseProxy(to.address)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	if !to.freezes {
		proxy.ServeHTTP(out, r)
		return
	}
	// The client gets a time-out, and the test the answer that comes after it.
	http.TimeoutHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		late := httptest.NewRecorder()
		proxy.ServeHTTP(late, r.WithContext(context.Background()))
		w.mu.Lock()
		w.late[key] = late.Code
		w.mu.Unlock()
		<-r.Context().Done()
	}), 3*time.Second, "").ServeHTTP(out, r)
}

func (w *town) newPlatform(t *testing.T, capabilities ...string) (*ucpsig.Platform, *signature.Signer) {
	keys := doorKeys()
	mux, origin := serveMux(t)
	agent := Must(ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL: origin + profile.WellKnownPath,
		Profile:    AgentProfile(thisRelease, origin, capabilities...),
		Keys:       keys,
		Store:      memoryStore(),
		Network:    onLoopback,
		Retry:      ucpsig.RetryConfig{ResendAfter: 100 * time.Millisecond},
	}))
	mux.Handle(profile.WellKnownPath, agent.ProfileHandler())
	owner := func(_ context.Context, c webhook.Claim) (string, error) { return c.Signer, nil }
	mux.Handle("/orders", agent.Webhooks(owner, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var order struct {
			ID       string
			Checkout string `json:"checkout_id"`
		}
		NoError(t, json.NewDecoder(r.Body).Decode(&order))
		w.note(w.events, order.Checkout, order.ID)
	})))
	return agent, Must(signature.NewSigner(signature.SignerConfig{Key: keys[0], Profile: origin + profile.WellKnownPath}))
}

// completion returns the request that completes a checkout.
func (w *town) completion(t *testing.T, onMCP bool, id, key, body string) *http.Request {
	at := w.Origin + "/ucp/checkout-sessions/" + id + "/complete"
	if onMCP {
		at = w.Origin + "/mcp"
		body = fmt.Sprintf(`{"jsonrpc":"2.0","id":5,"method":"tools/call",
			"params":{"name":"complete_checkout","arguments":{"id":%q,"checkout":%s}}}`, id, body)
	}
	r := Must(http.NewRequestWithContext(signature.WithIdempotencyKey(t.Context(), key), "POST", at, strings.NewReader(body)))
	r.Header.Set("Accept", "application/json, text/event-stream")
	return r
}

// orderIn returns the order that an answer names, or "".
func orderIn(body string) string {
	type checkout struct{ Order struct{ ID string } }
	var answer struct {
		checkout
		Result struct{ StructuredContent checkout }
	}
	_ = json.Unmarshal([]byte(body), &answer) // a broken answer names none
	return answer.Order.ID + answer.Result.StructuredContent.Order.ID
}

// A purchase completes a checkout. It returns the order that it was told of, and the key that got it.
type purchase func(t *testing.T, id string) (orderID, key string)

// byPlatform uses the checkout's ID as its key.
func (w *town) byPlatform(agent *ucpsig.Platform, onMCP bool) purchase {
	return func(t *testing.T, id string) (orderID, key string) {
		business := Must(agent.Discover(t.Context(), w.Origin))
		body := "{}"
		if business.Capabilities[Mandates] != "" {
			shown := Text(Must(business.Client().Get(business.RESTEndpoint() + "/checkout-sessions/" + id)).Body)
			body = fmt.Sprintf(`{"ap2":{"checkout_mandate":%q}}`, Must(agent.IssueMandate(t.Context(), business, []byte(shown))))
		}
		resp, err := business.Client().Do(w.completion(t, onMCP, id, id, body))
		NoError(t, err)
		_, isSigned := signature.IdentityFrom(resp.Request.Context())
		Equal(t, "the answer is signed", isSigned, true)
		return orderIn(Text(resp.Body)), id
	}
}

func secondKey(id string) string { return id + "-2" }

// underTwoKeys is a client with no turns of its own. It sends one key on REST and another on
// MCP at once, and repeats each until that is told the order or that it is too late.
func (w *town) underTwoKeys(signer *signature.Signer) purchase {
	client := &http.Client{Transport: signer.Transport(nil)}
	return func(t *testing.T, id string) (orderID, key string) {
		keys := []string{id, secondKey(id)}
		var orders [2]string
		var both sync.WaitGroup
		for i, key := range keys {
			both.Go(func() {
				Eventually(t, key+" has its answer", func() bool {
					resp, err := client.Do(w.completion(t, i == 1, id, key, "{}"))
					if err != nil {
						return false
					}
					defer func() { _ = resp.Body.Close() }()
					body, _ := io.ReadAll(resp.Body) // it may be cut short
					orders[i] = orderIn(string(body))
					return orders[i] != "" || strings.Contains(string(body), "already_completed")
				})
			})
		}
		both.Wait()
		loser := slices.Index(orders[:], "")
		if loser < 0 {
			t.Fatalf("both keys got an order: %v", orders)
		}
		return orders[1-loser], keys[1-loser]
	}
}

func (w *town) buyFromADyingReplica(t *testing.T, buy purchase, point string) {
	id := rand.Text()
	dying := w.replica
	dying.FailsAt = point
	address, process := dying.start(t)
	for _, key := range []string{id, secondKey(id)} {
		w.victims.Store(key, victim{address: address, freezes: point == frozen})
	}
	// The balancer waits for a frozen replica, so that must not outlive a failed test.
	defer func() { _ = process.Process.Kill() }()

	orderID, key := buy(t, id)
	if point == frozen {
		NoError(t, process.Process.Signal(syscall.SIGCONT))
		Eventually(t, "the woken replica has given up", func() bool {
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.late[key] == http.StatusServiceUnavailable
		})
	} else {
		// A replica that never reaches its point ends as "terminated", which fails the test.
		limit := time.AfterFunc(30*time.Second, func() { _ = process.Process.Signal(syscall.SIGTERM) })
		defer limit.Stop()
		ErrorContains(t, process.Wait(), "killed")
	}
	Equal(t, "orders", count(w.db, "SELECT count(*) FROM orders WHERE checkout = '"+id+"'"), 1)
	Equal(t, "the platform's order", count(w.db, "SELECT count(*) FROM orders WHERE id = '"+orderID+"'"), 1)
	Equal(t, "charges", strings.Count(w.entries(w.charges, id), ":true"), 1)
	Eventually(t, "the event arrives", func() bool { return w.entries(w.events, id) == "map["+orderID+":true]" })
}

func TestAPurchaseCompletesOnceWhereverItsReplicaDies(t *testing.T) {
	for driver, database := range map[string]string{"pgx": startPostgres(t).url, "sqlite": sqlitePath(t) + "&_txlock=immediate"} {
		w := newTown(t, driver, database)
		plain, signer := w.newPlatform(t, Checkout, Order)
		underAP2, _ := w.newPlatform(t, Checkout, Order, Mandates)
		// Without the read, only the saved answer can tell the platform the truth.
		for _, canRead := range []bool{false, true} {
			w.canRead.Store(canRead)
			purchases := map[string]purchase{
				"REST":      w.byPlatform(plain, false),
				"MCP":       w.byPlatform(plain, true),
				"REST, AP2": w.byPlatform(underAP2, false),
				"MCP, AP2":  w.byPlatform(underAP2, true),
			}
			if !canRead {
				purchases["two keys at once"] = w.underTwoKeys(signer)
			}
			var all sync.WaitGroup
			for kind, buy := range purchases {
				all.Go(func() {
					for _, point := range []string{afterClaim, beforeCommit, afterCommit, whileAnswering, frozen} {
						name := fmt.Sprintf("%s, %s, %s, read %t", driver, kind, point, canRead)
						t.Run(name, func(t *testing.T) { w.buyFromADyingReplica(t, buy, point) })
					}
				})
			}
			all.Wait()
		}
	}
}
