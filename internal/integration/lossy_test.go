package integration

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// A lossyProxy closes the connection on a fifth of the requests, before the shop sees
// them, and on a fifth of the responses, half of those in the middle of the body.
type lossyProxy struct {
	backend string
	client  *http.Transport

	mu     sync.Mutex
	random *rand.Rand
	on     bool
	fates  map[string]int
}

// newLossyProxy returns the proxy, the routes behind it, and its own URL.
func newLossyProxy(t *testing.T) (*lossyProxy, *http.ServeMux, string) {
	mux, backend := serveMux(t)
	p := &lossyProxy{backend: backend, client: &http.Transport{MaxIdleConnsPerHost: 100}, random: rand.New(rand.NewPCG(9421, 9530)), fates: map[string]int{}}
	front := httptest.NewServer(p)
	t.Cleanup(func() { front.Close(); p.client.CloseIdleConnections() })
	return p, mux, front.URL
}

func (p *lossyProxy) draw() (fate string, share float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.on:
		return "", 0
	case p.random.IntN(5) == 0:
		fate = "request dropped"
	case p.random.IntN(5) == 0:
		fate = []string{"response dropped", "body cut"}[p.random.IntN(2)]
	}
	p.fates[fate]++
	return fate, p.random.Float64()
}

func (p *lossyProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fate, share := p.draw()
	if fate == "request dropped" {
		panic(http.ErrAbortHandler)
	}
	out := Must(http.NewRequestWithContext(r.Context(), r.Method, p.backend+r.RequestURI, strings.NewReader(Text(r.Body))))
	out.Header = r.Header
	resp, err := p.client.RoundTrip(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	body := Text(resp.Body)
	if fate == "response dropped" {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	if fate == "body cut" {
		_, _ = io.WriteString(w, body[:int(share*float64(len(body)))])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, body)
}

// buyThrough makes n purchases while p loses messages. Each must be charged once, and say so.
func (p *lossyProxy) buyThrough(t *testing.T, n int, charges *chargeBook, buy func(id string) string) {
	p.mu.Lock()
	p.on = true
	p.mu.Unlock()
	const buyers = 50
	var wg sync.WaitGroup
	for buyer := range buyers {
		wg.Go(func() {
			for i := buyer; i < n; i += buyers {
				id := fmt.Sprint("c", i)
				Contains(t, buy(id), id+"/1")
			}
		})
	}
	wg.Wait()
	for i := range n {
		Equal(t, fmt.Sprint("charges for c", i), charges.count(fmt.Sprint("c", i)), 1)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.on = false
	t.Log(p.fates)
	if p.fates["request dropped"] < n/5 || p.fates["response dropped"] < n/20 || p.fates["body cut"] < n/20 {
		t.Errorf("the proxy lost too little: %v", p.fates)
	}
}

func TestPurchasesThroughALossyProxyAreChargedOnce(t *testing.T) {
	t.Parallel() // it mostly waits between attempts
	proxy, mux, origin := newLossyProxy(t)
	charges := new(chargeBook)
	mux.Handle("POST /ucp/checkout-sessions/{id}/complete", newDoorShop(mux, origin, nil).REST(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"receipt":%q}`, charges.charge(r.PathValue("id")))
	})))
	business := Must(newBuyingAgent(t).Discover(t.Context(), origin)).RequireSignature()
	proxy.buyThrough(t, 2000, charges, func(id string) string {
		resp, err := business.Client().Post(business.Endpoint()+"/checkout-sessions/"+id+"/complete", "application/json", strings.NewReader("{}"))
		if err != nil {
			return err.Error()
		}
		return Text(resp.Body)
	})
}

func TestMCPPurchasesThroughALossyProxyAreChargedOnce(t *testing.T) {
	eachMCPServer(t, func(t *testing.T, options *mcp.StreamableHTTPOptions) {
		t.Parallel() // it mostly waits between attempts
		proxy, mux, origin := newLossyProxy(t)
		tools := newToolShop(mux, origin, options, nil)
		session := tools.connect(t, newBuyingAgent(t), "")
		proxy.buyThrough(t, 200, &tools.chargeBook, func(id string) string {
			params := toolCall("complete_checkout", id, "")
			params.SetProgressToken(id) // so that a stream is also cut after its first event
			return callTool(t.Context(), session, params)
		})
	})
}
