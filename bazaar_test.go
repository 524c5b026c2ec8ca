package ucpsig_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// A bazaar is a shop and its customers, with no network between them. It knows who owns what,
// and its handler checks nothing.
type bazaar struct {
	t        *testing.T
	cfg      ucpsig.MerchantConfig // of the next replica
	profiles publishedProfiles
	owners   map[string]string // by kind and ID, such as "cart k1"
	handle   func(w http.ResponseWriter, r *http.Request)

	mu    sync.Mutex
	asked []string // what Owner was asked about
	runs  int
	keys  int
}

type publishedProfiles map[string]*profile.Document

func (p publishedProfiles) Profile(_ context.Context, url, _ string) (*profile.Document, error) {
	if p[url] == nil {
		return nil, profile.ErrUnreachable
	}
	return p[url], nil
}

func newBazaar(t *testing.T) *bazaar {
	m := &bazaar{t: t, profiles: publishedProfiles{}, owners: map[string]string{}, handle: obey}
	m.cfg = offlineShop(ShopProfile(current, shopOrigin, Checkout, Order))
	m.cfg.Profiles = m.profiles
	m.cfg.Authenticate = tokens
	m.cfg.Owner = func(_ context.Context, r ucpsig.Resource) (string, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.asked = append(m.asked, r.Kind+" "+r.ID)
		return m.owners[r.Kind+" "+r.ID], nil
	}
	return m
}

// inEachForm runs a test on a fake clock, once for each way of writing a call down.
func inEachForm(t *testing.T, test func(t *testing.T, m *bazaar, form callForm)) {
	for _, form := range callForms {
		t.Run(string(form), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newBazaar(t), form) })
		})
	}
}

// replica returns a server that shares nothing with another but what is in m.cfg.
func (m *bazaar) replica() http.Handler {
	shop := Must(ucpsig.NewMerchant(m.cfg))
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.runs++
		handle := m.handle
		m.mu.Unlock()
		handle(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				w.WriteHeader(http.StatusBadGateway)
			} else if p != nil {
				panic(p)
			}
		}()
		if r.URL.Path == "/mcp" {
			shop.MCP(api).ServeHTTP(w, r)
		} else {
			shop.REST(api).ServeHTTP(w, r)
		}
	})
}

// obey does whatever is asked.
func obey(w http.ResponseWriter, r *http.Request) { tell(w, r, statusAfter(r)) }

func statusAfter(r *http.Request) string {
	caller, _ := ucpsig.CallerFrom(r.Context())
	verb, _, _ := strings.Cut(caller.Operation, "_")
	return cmp.Or(map[string]string{"complete": "completed", "cancel": "canceled"}[verb], "ready_for_complete")
}

func checkoutThatIs(status string) string { return `{"id":"c1","status":"` + status + `"}` }

// tell answers with a checkout, in the form of the call.
func tell(w http.ResponseWriter, r *http.Request, status string) {
	body := checkoutThatIs(status)
	if strings.Contains(Text(r.Body), "tools/call") {
		body = `{"content":[],"structuredContent":` + body + `}`
	}
	if r.URL.Path == "/mcp" {
		body = `{"jsonrpc":"2.0","id":1,"result":` + body + `}`
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body)
}

type callForm string

const (
	asREST    callForm = "REST"
	asTool    callForm = "MCP"
	asJanuary callForm = "January's MCP"
)

var callForms = []callForm{asREST, asTool, asJanuary}

// An intent is an operation that a customer asks for. Without a key, it gets a new one.
type intent struct{ op, id, cart, key string }

func (form callForm) of(i intent) call {
	var body string
	if i.cart != "" {
		body = fmt.Sprintf(`"cart_id":%q`, i.cart)
	}
	arguments := fmt.Sprintf(`{"id":%q,"checkout":{%s}}`, i.id, body)
	switch form {
	case asTool:
		return rpcCall("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, i.op, arguments), i.key)
	case asJanuary:
		return rpcCall(i.op, arguments, i.key)
	}
	op := wire.Find(i.op)
	return call{method: op.Method, path: "/ucp" + strings.Replace(op.Path, "{id}", i.id, 1), key: i.key, body: "{" + body + "}"}
}

func rpcCall(method, params, key string) call {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	return call{method: "POST", path: "/mcp", key: key, body: body}
}

// A customer is a platform as the shop meets it.
type customer struct {
	bazaar *bazaar
	url    string
	key    *jwk.PrivateKey // nil if it does not sign
	token  string          // as tokens reads it
	age    time.Duration   // of its signatures
}

// publish makes a customer, whose profile has its key. It is of the current release by default.
func (m *bazaar) publish(url string, key *jwk.PrivateKey, document []byte) customer {
	if document == nil {
		document = AgentProfile(current, agentOrigin, Checkout, Order)
	}
	m.profiles[url] = Must(profile.NewHandler(profile.HandlerConfig{Document: document, Keys: []jwk.PublicKey{key.Public()}})).Document()
	return customer{bazaar: m, url: url, key: key}
}

// customer makes one who owns some things, such as "cart k1".
func (m *bazaar) customer(name string, owns ...string) customer {
	c := m.publish("https://"+name+".example/ucp", newKey(), nil)
	for _, thing := range owns {
		m.owners[thing] = c.url
	}
	return c
}

func (c customer) unsigned() customer {
	c.key = nil
	return c
}

func (c customer) with(token string) customer {
	c.token = token
	return c
}

func (c customer) request(asked call) *http.Request {
	c.bazaar.mu.Lock()
	c.bazaar.keys++
	key := cmp.Or(asked.key, fmt.Sprint("fresh-", c.bazaar.keys))
	c.bazaar.mu.Unlock()
	r := httptest.NewRequest(asked.method, shopOrigin+asked.path, strings.NewReader(asked.body))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Idempotency-Key", key)
	r.Header.Set("UCP-Agent", Must(profile.FormatAgent(c.url)))
	if c.key != nil {
		now := func() time.Time { return time.Now().Add(-c.age) }
		Must(0, Must(signature.NewSigner(signature.SignerConfig{Key: c.key, Profile: c.url, Now: now})).SignRequest(r))
	}
	if c.token != "" { // which the signature does not cover
		r.Header.Set("Authorization", c.token)
	}
	return r
}

func (c customer) send(to http.Handler, asked call) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	to.ServeHTTP(w, c.request(asked))
	return w
}

func (c customer) ask(to http.Handler, asked call) string { return gist(c.send(to, asked)) }

var (
	codeInBody   = regexp.MustCompile(`"code":"(\w+)"`)
	statusInBody = regexp.MustCompile(`"status":"(\w+)"`)
)

// gist gives an answer's HTTP status, and its error code or else its checkout's status.
func gist(w *httptest.ResponseRecorder) string {
	for _, pattern := range []*regexp.Regexp{codeInBody, statusInBody} {
		if found := pattern.FindStringSubmatch(w.Body.String()); found != nil {
			return fmt.Sprint(w.Code, " ", found[1])
		}
	}
	return fmt.Sprint(w.Code)
}

// The usual gists.
const (
	isOpen           = "200 ready_for_complete"
	isDeclined       = "200 incomplete"
	isPaid           = "200 completed"
	isCanceled       = "200 canceled"
	isNotFound       = "200 not_found"
	isMalformed      = "400 invalid_request"
	isPaidAlready    = "409 already_completed"
	isCanceledBefore = "409 already_canceled"
	isInDoubt        = "500 response_not_kept"
	isUnavailable    = "503 unavailable"
)
