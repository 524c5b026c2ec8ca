package ucpsig_test

// This file has a shop that is not built on this library, and the gateway in front of it.

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// The kinds of shop, by what they do with a second completion. Only one that refuses it does not
// charge again under a new key, even when the checkout is completed.
const (
	simIgnoresKeys   = "ignores keys"
	simKeepsKeys     = "keeps keys"
	simRefusesSecond = "refuses a second completion"
	simOurs          = "ucpsig" // one that ignores keys, behind a Merchant
)

// What becomes of a shop's first completion. By default it is charged.
const (
	simDeclines       = "declines"            // under that key, and not under the next
	simEscalates      = "asks for 3-D Secure" // until the buyer has passed it
	simAccepts        = "charges after it has answered"
	simCrashesUnsaved = "charges, and crashes"
	simCrashesSaved   = "charges, saves the order, and crashes"
)

// A simStyle is how a shop behaves.
type simStyle struct {
	kind           string
	mcp            bool
	session        bool
	streams        bool
	booking        bool
	cannotBeAsked  bool
	showsProgress  bool // or else its checkout looks open while it is charging
	staysEscalated bool // it shows requires_escalation during the next charge too
	marksReplays   bool
	busyStatus     int           // with which it refuses a second completion
	declineStatus  int           // 200 for a checkout that is incomplete
	first          string        // what becomes of its first completion
	work           time.Duration // that each completion takes
}

// A simShop has one checkout.
type simShop struct {
	simStyle

	mu       sync.Mutex
	ledger   simLedger
	status   string // of the checkout, if it is not ready
	running  int
	firstKey string
	isPassed bool                 // the buyer has been through 3-D Secure
	answers  map[string]simAnswer // by key; the zero value while it runs
	idsInUse sync.Map
}

// A simLedger has the time at which each run began that ends in a charge or a challenge.
type simLedger struct {
	runs                int
	charges, challenges []time.Time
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

func (s *simShop) passChallenge() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isPassed = true
}

// names returns the path of the checkout, and the end of its tools' names.
func (s simStyle) names() (path, noun string) {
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
		answer = s.complete(w, r)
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
	if s.streams {
		w.Header().Set("Content-Type", "text/event-stream")
		frame = "data: %s\n\n"
	}
	_, noun := s.names()
	answer := simRefusal(http.StatusNotFound, "no_such_tool")
	switch call.Params.Name {
	case "get_" + noun:
		answer = s.read()
	case "complete_" + noun:
		answer = s.complete(w, r)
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
	case s.status != "":
		return simCheckout(s.status)
	case s.running > 0 && s.showsProgress:
		return simCheckout("complete_in_progress")
	}
	return simCheckout("ready_for_complete")
}

// complete goes on when the caller has gone. It returns the zero value if it crashes.
func (s *simShop) complete(w http.ResponseWriter, r *http.Request) simAnswer {
	key := r.Header.Get("Idempotency-Key")
	answer, isRun := s.begin(key, w.Header())
	if !isRun {
		return answer
	}
	if s.first == simAccepts {
		time.AfterFunc(s.work, func() { s.finish(key, answer) })
		return simCheckout("complete_in_progress")
	}
	if s.streams {
		simFlush(w, simProgress)
	}
	time.Sleep(s.work)
	s.finish(key, answer)
	if s.first == simCrashesUnsaved || s.first == simCrashesSaved {
		return simAnswer{}
	}
	return answer
}

// begin returns the answer that a completion will get, and enters it in the ledger if it is run.
func (s *simShop) begin(key string, h http.Header) (_ simAnswer, isRun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, isKnown := s.answers[key]
	switch {
	case s.kind == simKeepsKeys && stored.status != 0:
		h.Set("Idempotent-Replayed", fmt.Sprint(s.marksReplays))
		return stored, false
	case s.kind == simKeepsKeys && isKnown, s.kind == simRefusesSecond && (s.status == "completed" || s.running > 0):
		return simRefusal(s.busyStatus, "not_now"), false
	}
	s.answers[key] = simAnswer{}
	s.running++
	s.ledger.runs++
	if s.ledger.runs == 1 {
		s.firstKey = key
	}
	if s.status == "incomplete" || s.status == "requires_escalation" && !s.staysEscalated {
		s.status = ""
	}
	switch {
	case s.first == simDeclines && key == s.firstKey && s.declineStatus == http.StatusOK:
		return simCheckout("incomplete"), true
	case s.first == simDeclines && key == s.firstKey:
		return simRefusal(s.declineStatus, "bad_card"), true
	case s.first == simEscalates && !s.isPassed:
		s.ledger.challenges = append(s.ledger.challenges, time.Now())
		return simCheckout("requires_escalation"), true
	}
	s.ledger.charges = append(s.ledger.charges, time.Now())
	return simCheckout("completed"), true
}

func (s *simShop) finish(key string, answer simAnswer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	s.answers[key] = answer
	var checkout struct{ Status string }
	_ = json.Unmarshal([]byte(answer.body), &checkout) // a refusal leaves it ready
	isIdle := s.running == 0 && s.status != "completed"
	if s.first != simCrashesUnsaved && (checkout.Status == "completed" || isIdle) {
		s.status = checkout.Status
	}
}

// A simFault is what a gateway does to one request.
type simFault struct {
	when   string // "before", "while" or "after" the shop acts, or "" for no fault
	what   string // "drop", "hang", "drip", "cut", "end early", "garble" or "answer"
	status int    // of the answer
	delay  time.Duration
	share  float64 // of the reply that is sent
}

// addsNoDoubt reports an answer that says that nothing was done, and asks for another attempt.
func (f simFault) addsNoDoubt() bool {
	return f.status == http.StatusTooManyRequests || f.status == http.StatusServiceUnavailable && f.when == "before"
}

// A simGateway stands before a shop, and has a fault for each of the first completions and reads.
type simGateway struct {
	style simStyle
	next  http.Handler

	redirects  bool      // it moves every URL, with 308
	spoiler    simFault  // of every read
	spoilUntil time.Time // or for ever if it is zero

	mu                 sync.Mutex
	faults, readFaults []simFault
	completions        int
	reads              int
}

func (g *simGateway) counts() (completions, reads int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.completions, g.reads
}

func (g *simGateway) nextFault(isRead bool) (next simFault) {
	g.mu.Lock()
	defer g.mu.Unlock()
	count, faults := &g.completions, g.faults
	if isRead {
		count, faults = &g.reads, g.readFaults
		if g.spoilUntil.IsZero() || time.Now().Before(g.spoilUntil) {
			next = g.spoiler
		}
	}
	if *count < len(faults) && next.when == "" {
		next = faults[*count]
	}
	*count++
	return next
}

func (g *simGateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	time.Sleep(10 * time.Millisecond)
	switch {
	case r.URL.Path == "/page":
		_, _ = io.WriteString(w, "<p>One moment, please.")
		return
	case g.redirects && r.URL.RawQuery == "":
		http.Redirect(w, r, r.URL.Path+"?moved", http.StatusPermanentRedirect)
		return
	}
	fault := g.nextFault(r.Method == http.MethodGet || bytes.Contains(body, []byte(`"get_`)))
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
	time.Sleep(fault.delay)
	g.inflict(fault, w, reply)
}

func (g *simGateway) inflict(fault simFault, w http.ResponseWriter, reply *httptest.ResponseRecorder) {
	switch fault.what {
	case "answer":
		w.Header().Set("Location", "/page")
		if path, _ := g.style.names(); fault.status == http.StatusSeeOther && !g.style.mcp {
			w.Header().Set("Location", path)
		}
		if fault.addsNoDoubt() {
			w.Header().Set("Retry-After", "2")
		}
		w.WriteHeader(fault.status)
	case "hang":
		time.Sleep(time.Minute)
	case "drip":
		g.startReply(w)
		for range 6 {
			simFlush(w, "\n")
			time.Sleep(10 * time.Second)
		}
	case "cut", "end early":
		text := strings.TrimSpace(reply.Body.String())
		g.sendInstead(w, reply, text[:int(fault.share*float64(len(text)))])
	case "garble":
		g.sendInstead(w, reply, strings.TrimSpace(reply.Body.String())+"<!-- cached -->\n\n")
	}
	if slices.Contains([]string{"drop", "hang", "drip", "cut"}, fault.what) {
		panic(http.ErrAbortHandler)
	}
}

func (g *simGateway) startReply(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	if g.style.streams {
		w.Header().Set("Content-Type", "text/event-stream")
	}
}

// sendInstead sends the shop's reply with another body, or the start of any reply if there is none yet.
func (g *simGateway) sendInstead(w http.ResponseWriter, reply *httptest.ResponseRecorder, text string) {
	g.startReply(w)
	if reply.Body.Len() == 0 && g.style.streams {
		text = simProgress
	}
	maps.Copy(w.Header(), reply.Header())
	w.Header().Del("Content-Length")
	w.WriteHeader(reply.Code)
	simFlush(w, text)
}
