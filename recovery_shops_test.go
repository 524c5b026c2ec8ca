package ucpsig_test

// This file has the shops of the simulation, and the network that leads to them.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// The kinds of shop, by what they do with a second completion.
const (
	simKeepsKeys     = "keeps keys"
	simIgnoresKeys   = "ignores keys"
	simRefusesSecond = "refuses a second completion"
	simOurs          = "ucpsig" // one that ignores keys, behind a Merchant
)

// A simStyle is how a shop behaves.
type simStyle struct {
	kind          string
	mcp           bool
	session       bool
	streams       bool
	booking       bool
	cannotBeAsked bool
	hidesProgress bool // its checkout looks open while it is charging
	marksReplays  bool
	declines      bool
	work          time.Duration // of its first completion
	crashes       string        // in its first completion: "", "after charging" or "after saving"
}

// A simShop is a hand-written shop with one checkout.
type simShop struct {
	simStyle

	mu        sync.Mutex
	ledger    simLedger
	completed bool
	running   int
	answers   map[string]simAnswer // by key; the zero value while it runs
	idsInUse  sync.Map
}

type simLedger struct {
	runs, charges int
	hidItsWork    bool // it showed the checkout as open while it was charging
}

type simAnswer struct {
	status int
	body   string
}

func simCheckout(status string) simAnswer {
	return simAnswer{status: http.StatusOK, body: fmt.Sprintf(`{"id":"c1","status":%q}`, status)}
}

func simRefusal(status int, code string) simAnswer {
	return simAnswer{status: status, body: fmt.Sprintf(`{"code":%q}`, code)}
}

func (s *simShop) books() simLedger {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger
}

// names returns the path of the checkout, and the end of its tools' names.
func (s *simShop) names() (path, noun string) {
	if s.booking {
		return "/ucp/booking-sessions/c1", "booking_session"
	}
	return "/ucp/checkout-sessions/c1", "checkout"
}

func (s *simShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Path == "/mcp" {
		s.serveMCP(w, r)
		return
	}
	path, _ := s.names()
	answer := simRefusal(http.StatusNotFound, "not_found")
	switch r.Method + " " + r.URL.Path {
	case "GET " + path:
		answer = s.read()
	case "POST " + path + "/complete":
		answer = s.complete(w, r, func() {})
	}
	if answer.status != 0 {
		w.WriteHeader(answer.status)
		_, _ = io.WriteString(w, answer.body)
	}
}

const simProgress = "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\"}\n\n"

func (s *simShop) serveMCP(w http.ResponseWriter, r *http.Request) {
	var call struct {
		ID     json.RawMessage
		Params struct{ Name string }
	}
	_ = json.NewDecoder(r.Body).Decode(&call) // without it there is no such tool
	if s.session {
		w.Header().Set("Mcp-Session-Id", "s1")
		if _, inUse := s.idsInUse.LoadOrStore(string(call.ID), true); inUse {
			http.Error(w, "that id is in use", http.StatusBadRequest)
			return
		}
		defer s.idsInUse.Delete(string(call.ID))
	}
	frame := "%s"
	sendProgress := func() {}
	if s.streams {
		w.Header().Set("Content-Type", "text/event-stream")
		frame = "data: %s\n\n"
		sendProgress = func() { simFlush(w, simProgress) }
	}
	_, noun := s.names()
	answer := simRefusal(http.StatusNotFound, "no_such_tool")
	switch call.Params.Name {
	case "get_" + noun:
		answer = s.read()
	case "complete_" + noun:
		answer = s.complete(w, r, sendProgress)
	}
	var outcome string
	switch answer.status {
	case 0:
		return
	case http.StatusOK:
		outcome = `"result":{"structuredContent":` + answer.body + `}`
	case http.StatusPaymentRequired:
		outcome = `"result":{"isError":true,"structuredContent":` + answer.body + `}`
	default:
		outcome = `"error":{"code":-32000,"message":"refused","data":` + answer.body + `}`
	}
	_, _ = fmt.Fprintf(w, frame, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, call.ID, outcome))
}

func simFlush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func (s *simShop) read() simAnswer {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.cannotBeAsked:
		return simRefusal(http.StatusNotFound, "not_found")
	case s.completed:
		return simCheckout("completed")
	case s.running > 0 && !s.hidesProgress:
		return simCheckout("complete_in_progress")
	case s.running > 0:
		s.ledger.hidItsWork = true
	}
	return simCheckout("ready_for_complete")
}

// complete goes on when the caller has gone. It returns the zero value if it crashes.
func (s *simShop) complete(w http.ResponseWriter, r *http.Request, sendProgress func()) simAnswer {
	key := r.Header.Get("Idempotency-Key")
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, isKnown := s.answers[key]
	switch {
	case s.kind == simKeepsKeys && stored.status != 0:
		w.Header().Set("Idempotent-Replayed", fmt.Sprint(s.marksReplays))
		return stored
	case s.kind == simKeepsKeys && isKnown:
		return simRefusal(http.StatusConflict, "in_progress")
	case s.kind == simRefusesSecond && (s.completed || s.running > 0):
		return simRefusal(http.StatusUnprocessableEntity, "not_modifiable")
	}
	s.answers[key] = simAnswer{}
	s.ledger.runs++
	isFirst := s.ledger.runs == 1
	s.running++
	s.mu.Unlock()
	if isFirst && s.crashes == "" {
		sendProgress()
		time.Sleep(s.work)
	}
	s.mu.Lock()
	s.running--
	if s.declines {
		s.answers[key] = simRefusal(http.StatusPaymentRequired, "declined")
		return s.answers[key]
	}
	s.ledger.charges++
	if isFirst && s.crashes != "" {
		s.completed = s.crashes == "after saving"
		return simAnswer{}
	}
	s.completed = true
	s.answers[key] = simCheckout("completed")
	return s.answers[key]
}

// A simFault is what a gateway does to one request.
type simFault struct {
	when   string // "before", "while" or "after" the shop acts, or "" for no fault
	what   string // "drop", "hang", "drip", "cut", "end early" or "answer"
	status int    // of the answer
	share  float64
}

// saysNotDone reports an answer that platforms must be able to believe.
func (f simFault) saysNotDone() bool { return f.what == "answer" && f.status/100 == 4 }

// A simGateway stands before a shop, and has a fault for each of the first requests.
type simGateway struct {
	shop *simShop
	next http.Handler

	mu       sync.Mutex
	faults   []simFault
	requests int
	lostKeys map[string]bool
}

func (g *simGateway) state() (requests, faultsLeft int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.requests, len(g.faults)
}

func (g *simGateway) nextFault(key string) simFault {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests++
	if len(g.faults) == 0 {
		return simFault{}
	}
	fault := g.faults[0]
	g.faults = g.faults[1:]
	// Only the refusal of a resend is doubted, so only that one may lie.
	if fault.saysNotDone() && !g.lostKeys[key] {
		fault.when = "before"
	}
	g.lostKeys[key] = g.lostKeys[key] || fault.what == "drop"
	return fault
}

func (g *simGateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/page" {
		_, _ = io.WriteString(w, "<p>One moment, please.")
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	fault := g.nextFault(r.Header.Get("Idempotency-Key"))
	reply := httptest.NewRecorder()
	switch fault.when {
	case "":
		g.next.ServeHTTP(w, r)
		return
	case "while":
		go g.next.ServeHTTP(httptest.NewRecorder(), r.Clone(context.Background()))
	case "after":
		g.next.ServeHTTP(reply, r)
	}
	time.Sleep(20 * time.Millisecond)
	g.inflict(fault, w, r, reply)
}

func (g *simGateway) inflict(fault simFault, w http.ResponseWriter, r *http.Request, reply *httptest.ResponseRecorder) {
	switch fault.what {
	case "answer":
		w.Header().Set("Location", g.location(fault.status, r))
		if fault.status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "2")
		}
		w.WriteHeader(fault.status)
		return
	case "hang":
		time.Sleep(time.Minute)
	case "drip":
		g.startReply(w)
		for range 60 {
			simFlush(w, "\n")
			time.Sleep(time.Second)
		}
	case "cut", "end early":
		g.sendPart(w, reply, fault.share)
	}
	if fault.what != "end early" {
		panic(http.ErrAbortHandler)
	}
}

func (g *simGateway) location(status int, r *http.Request) string {
	path, _ := g.shop.names()
	switch {
	case status == http.StatusSeeOther && !g.shop.mcp:
		return path
	case status == http.StatusSeeOther || status == http.StatusFound:
		return "/page"
	}
	return r.URL.Path + "?moved"
}

func (g *simGateway) startReply(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	if g.shop.streams {
		w.Header().Set("Content-Type", "text/event-stream")
	}
}

// sendPart sends the start of the shop's reply, or of any reply if there is none yet.
func (g *simGateway) sendPart(w http.ResponseWriter, reply *httptest.ResponseRecorder, share float64) {
	text := strings.TrimSpace(reply.Body.String())
	if text == "" {
		g.startReply(w)
		if g.shop.streams {
			text = simProgress
		}
		simFlush(w, text)
		return
	}
	maps.Copy(w.Header(), reply.Header())
	w.Header().Del("Content-Length")
	w.WriteHeader(reply.Code)
	simFlush(w, text[:int(share*float64(len(text)))])
}

// simListener is the far end of a network in memory.
type simListener chan net.Conn

func (l simListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l simListener) Close() error { return nil }

func (l simListener) Accept() (net.Conn, error) {
	conn, ok := <-l
	if !ok {
		return nil, net.ErrClosed
	}
	return conn, nil
}

// simNetwork returns net/http's own transport, whose connections all lead to h. The
// first dials fail. Call stop when nothing more is sent.
func simNetwork(h http.Handler, failedDials int) (_ http.RoundTripper, stop func()) {
	listener := make(simListener)
	server := &http.Server{Handler: h}
	go func() { _ = server.Serve(listener) }()
	failures := make(chan error, failedDials)
	for range failedDials {
		failures <- errors.New("connection refused")
	}
	close(failures)
	transport := &http.Transport{DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
		if err := <-failures; err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}
	return transport, func() {
		time.Sleep(2 * time.Minute) // for handlers to end
		transport.CloseIdleConnections()
		close(listener) // a connection that is still open now fails the test as a deadlock
	}
}
