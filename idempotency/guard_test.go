package idempotency_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

var agent = signature.Identity{Profile: "https://agent.example/.well-known/ucp", Origin: "https://shop.example"}

// A shop is a guarded handler that counts its runs.
type shop struct {
	http.Handler
	runs atomic.Int32
}

func newShop(cfg idempotency.Config, handle http.HandlerFunc) *shop {
	if cfg.Store == nil {
		cfg.Store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	}
	s := new(shop)
	s.Handler = Must(idempotency.New(cfg)).Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := s.runs.Add(1); handle == nil {
			_, _ = fmt.Fprint(w, "run ", n)
		} else {
			handle(w, r)
		}
	}))
	return s
}

// A call's zero value is the agent's POST /pay with key "k".
type call struct {
	id                     *signature.Identity
	method, path, key, say string
	edit                   func(*http.Request)
}

func (s *shop) do(c call) *httptest.ResponseRecorder {
	ctx := signature.WithIdentity(context.Background(), *cmp.Or(c.id, &agent))
	r := httptest.NewRequestWithContext(ctx, cmp.Or(c.method, "POST"), cmp.Or(c.path, "/pay"), strings.NewReader(c.say))
	r.Header.Set("Idempotency-Key", cmp.Or(c.key, "k"))
	if c.edit != nil {
		c.edit(r)
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

func (s *shop) answer(c call) string {
	w := s.do(c)
	return Answer(w.Code, w.Body.String())
}

func noKey(r *http.Request) { r.Header.Del("Idempotency-Key") }

func TestRepeatIsReplayed(t *testing.T) {
	s := newShop(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Link"] = []string{"</a>", "</b>"}
		w.Header().Set("Connection", "X-Hop")
		w.Header().Set("X-Hop", "1")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body)
	})
	inner, exchanges := s.Handler, 0
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		exchanges++
		w.Header().Set("X-Request-Id", fmt.Sprint(exchanges))
		inner.ServeHTTP(w, r)
	})
	first, second := s.do(call{say: "\x00\xff"}), s.do(call{say: "\x00\xff"})
	Equal(t, "runs", s.runs.Load(), 1)
	Equal(t, "the first's mark", first.Header().Get(idempotency.ReplayedHeader), "")
	Equal(t, "replay", fmt.Sprint(second.Code, second.Body), "201 \x00\xff")
	Equal(t, "headers", fmt.Sprint(second.Header()), "map[Idempotent-Replayed:[true] Link:[</a> </b>] X-Request-Id:[2]]")
}

func TestWhatAKeyStandsFor(t *testing.T) {
	other, otherShop := agent, agent
	other.Profile, otherShop.Origin = "https://other.example/ucp", "https://other-shop.example"
	buyer := func(name string) func(*http.Request) { return func(r *http.Request) { r.Header.Set("Buyer", name) } }
	const conflict = "409 idempotency_conflict"
	for name, test := range map[string]struct {
		second call
		want   string
	}{
		"the same":       {call{}, "200 run 1"},
		"padded key":     {call{key: " k\t"}, "200 run 1"},
		"empty query":    {call{path: "/pay?"}, "200 run 1"},
		"other body":     {call{say: " "}, conflict},
		"other method":   {call{method: "PUT"}, conflict},
		"other path":     {call{path: "/p%61y"}, conflict},
		"other query":    {call{path: "/pay?a"}, conflict},
		"other key":      {call{key: "K"}, "200 run 2"},
		"other signer":   {call{id: &other}, "200 run 2"},
		"other origin":   {call{id: &otherShop}, "200 run 2"},
		"other buyer":    {call{edit: buyer("b")}, "200 run 2"},
		"only a buyer":   {call{id: &signature.Identity{}, edit: buyer("b")}, "200 run 2"},
		"claimed agent":  {call{id: &signature.Identity{}, edit: func(r *http.Request) { r.Header.Set("UCP-Agent", `profile="`+agent.Profile+`"`) }}, "401 signature_missing"},
		"no key":         {call{edit: noKey}, "400 idempotency_key_missing"},
		"no key, DELETE": {call{method: "DELETE", edit: noKey}, "400 idempotency_key_missing"},
		"no key, PATCH":  {call{method: "PATCH", edit: noKey}, "400 idempotency_key_missing"},
		"two keys":       {call{edit: func(r *http.Request) { r.Header.Add("Idempotency-Key", "j") }}, "400 idempotency_key_invalid"},
		"longest key":    {call{key: strings.Repeat("é", 127) + "'"}, "200 run 2"},
		"too long a key": {call{key: strings.Repeat("k", 256)}, "400 idempotency_key_invalid"},
		"too large":      {call{say: strings.Repeat("x", 4<<20+1)}, "413 body_too_large"},
	} {
		s := newShop(idempotency.Config{Scope: func(r *http.Request) string { return r.Header.Get("Buyer") }}, nil)
		s.do(call{})
		Equal(t, name, s.answer(test.second), test.want)
		Equal(t, name+": ran again", s.runs.Load() == 2, test.want == "200 run 2")
	}
}

func TestReadsAndExemptRoutesStoreNothing(t *testing.T) {
	s := newShop(idempotency.Config{Exempt: func(r *http.Request) bool { return r.URL.Path == "/search" }}, nil)
	for i, c := range []call{{method: "GET"}, {method: "GET"}, {path: "/search"}, {path: "/search"}, {path: "/search", edit: noKey}, {}} {
		Equal(t, "answer", s.answer(c), fmt.Sprint("200 run ", i+1))
	}
}

func TestWhichOutcomesFreeTheKey(t *testing.T) {
	status := func(code int, retryAfter ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Retry-After"] = retryAfter
			w.WriteHeader(code)
		}
	}
	challenge := func(code int, value string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", value)
			w.WriteHeader(code)
		}
	}
	for name, test := range map[string]struct {
		handle http.HandlerFunc
		runs   int32
	}{
		"nothing written":      {func(http.ResponseWriter, *http.Request) {}, 1},
		"400":                  {status(400), 1},
		"500":                  {status(500, "1"), 1},
		"a timeout's 503":      {status(503), 1},
		"503 with Retry-After": {status(503, "1"), 2},
		"429":                  {status(429), 2},
		"the handler's word":   {func(_ http.ResponseWriter, r *http.Request) { idempotency.MarkNotDone(r.Context()) }, 2},
		"401":                  {status(401), 2},
		"307":                  {status(307), 2},
		"308":                  {status(308), 2},
		"303":                  {status(303), 1},
		"403":                  {challenge(403, `Bearer realm="shop"`), 1},
		"403 for a scope":      {challenge(403, `Bearer realm="shop", error="insufficient_scope", scope="pay"`), 2},
		"400 for a scope":      {challenge(400, `Bearer error="insufficient_scope"`), 1},
	} {
		s := newShop(idempotency.Config{}, test.handle)
		Equal(t, name, s.do(call{}).Code, s.do(call{}).Code)
		Equal(t, name+": runs", s.runs.Load(), test.runs)
	}
}

func TestPanicIsAnOutcome(t *testing.T) {
	s := newShop(idempotency.Config{}, func(http.ResponseWriter, *http.Request) { panic("after the charge") })
	func() {
		defer func() { Equal(t, "panic", recover(), "after the charge") }()
		s.do(call{})
	}()
	Equal(t, "retry", s.answer(call{}), "500 response_not_kept")
	Equal(t, "runs", s.runs.Load(), 1)
}

func TestResponseTooLargeToStoreRunsOnce(t *testing.T) {
	for name, test := range map[string]struct {
		storeBytes int64
		writes     int
	}{"past the limit": {writes: 1049}, "store is full": {storeBytes: 8000, writes: 10}} {
		store := idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: test.storeBytes})
		s := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
			for range test.writes {
				_, _ = w.Write(make([]byte, 1000))
			}
		})
		Equal(t, name+": first length", s.do(call{}).Body.Len(), 1000*test.writes)
		Equal(t, name+": retry", s.answer(call{}), "500 response_not_kept")
		Equal(t, name+": runs", s.runs.Load(), 1)
	}
}

func TestHijackedRequestRunsOnce(t *testing.T) {
	s := newShop(idempotency.Config{Scope: func(*http.Request) string { return "buyer" }}, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		Equal(t, "Hijack", err, nil)
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nraw")
		_ = conn.Close()
	})
	server := httptest.NewServer(s)
	defer server.Close()
	for _, want := range []string{"raw", "response_not_kept"} {
		r := Must(http.NewRequest("POST", server.URL, nil))
		r.Header.Set("Idempotency-Key", "k")
		Contains(t, Text(Must(server.Client().Do(r)).Body), want)
	}
	Equal(t, "runs", s.runs.Load(), 1)
}

func TestDuplicateWaitsBriefly(t *testing.T) {
	for work, want := range map[time.Duration]string{time.Second: "200 paid", time.Hour: "503 request_in_progress"} {
		synctest.Test(t, func(t *testing.T) {
			s := newShop(idempotency.Config{HandlerTimeout: 2 * time.Hour}, func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(work)
				Equal(t, "the handler's context", r.Context().Err(), nil)
				_, _ = io.WriteString(w, "paid")
			})
			var first sync.WaitGroup
			first.Go(func() { s.do(call{}) })
			time.Sleep(work / 2) // for the long one, many leases
			Equal(t, "duplicate", s.answer(call{}), want)
			if w := s.do(call{}); w.Code == 503 {
				Equal(t, "Retry-After", w.Header().Get("Retry-After"), "1")
			}
			first.Wait()
			Equal(t, "later", s.answer(call{}), "200 paid")
			Equal(t, "runs", s.runs.Load(), 1)
		})
	}
}

func TestHandlerOutlivesItsClient(t *testing.T) {
	ctx, hangUp := context.WithCancel(signature.WithIdentity(t.Context(), agent))
	s := newShop(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		hangUp()
		_, _ = fmt.Fprint(w, "context: ", r.Context().Err())
	})
	s.do(call{edit: func(r *http.Request) { *r = *r.WithContext(ctx) }})
	Equal(t, "retry", s.answer(call{}), "200 context: <nil>")
	Equal(t, "runs", s.runs.Load(), 1)
}

func TestHandlerTimeout(t *testing.T) {
	for configured, want := range map[time.Duration]time.Duration{0: 2 * time.Minute, time.Second: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			s := newShop(idempotency.Config{HandlerTimeout: configured}, func(_ http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				Equal(t, "cause", context.Cause(r.Context()), context.DeadlineExceeded)
			})
			Equal(t, "first", s.answer(call{}), "500 response_not_kept")
			Equal(t, "stopped after", time.Since(began), want)
			Equal(t, "retry", s.answer(call{}), "500 response_not_kept")
			Equal(t, "runs", s.runs.Load(), 1)
		})
	}
}

func TestAHandlerThatIgnoresItsDeadlineLosesItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := idempotency.Config{Store: newFlaky()}
		var first sync.WaitGroup
		first.Go(func() { newShop(cfg, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) }).do(call{}) })
		other := newShop(cfg, nil)
		time.Sleep(110 * time.Second)
		Equal(t, "before the deadline", other.answer(call{}), "503 request_in_progress")
		time.Sleep(time.Minute)
		Equal(t, "a lease after it", other.answer(call{}), "500 response_not_kept")
		first.Wait()
	})
}

func TestTheHandlerIsOfferedNoEncoding(t *testing.T) {
	s := newShop(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header.Values("Accept-Encoding"))
	})
	var outer http.Header
	offer := func(r *http.Request) {
		outer = r.Header
		outer.Set("Accept-Encoding", "gzip")
	}
	Equal(t, "a write", s.answer(call{edit: offer}), "200 []")
	Equal(t, "what outer middleware sees", outer.Get("Accept-Encoding"), "gzip")
	Equal(t, "a read, which is not stored", s.answer(call{method: "GET", edit: offer}), "200 [gzip]")
}

func TestALoggedRefusalNamesTheCaller(t *testing.T) {
	for want, id := range map[string]*signature.Identity{
		"profile=" + agent.Profile + " verified=true error.code=idempotency_key_missing":  &agent,
		"profile=https://claimed.example/ucp verified=false error.code=signature_missing": {},
	} {
		var log strings.Builder
		s := newShop(idempotency.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, nil)
		s.do(call{id: id, path: "/pay?secret", key: " ", say: "secret", edit: func(r *http.Request) {
			r.Header.Set("UCP-Agent", `profile="https://claimed.example/ucp?secret"`)
		}})
		Contains(t, log.String(), want)
		Equal(t, "the log has a query or the body", strings.Contains(log.String(), "secret"), false)
	}
}

// A flaky store is one that a replica cannot reach while down is set.
type flaky struct {
	idempotency.Store
	down atomic.Bool
}

var errDown = errors.New("dial tcp 192.0.2.1: refused")

func (f *flaky) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	if f.down.Load() {
		return idempotency.Record{}, errDown
	}
	return f.Store.Claim(ctx, c)
}

func (f *flaky) Renew(ctx context.Context, c idempotency.Claim) error {
	if f.down.Load() {
		return errDown
	}
	return f.Store.Renew(ctx, c)
}

func (f *flaky) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if f.down.Load() {
		return errDown
	}
	return f.Store.Complete(ctx, c, response)
}

func newFlaky() *flaky { return &flaky{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})} }

func TestStoreFailureRunsNothing(t *testing.T) {
	store := newFlaky()
	s := newShop(idempotency.Config{Store: store}, nil)
	store.down.Store(true)
	w := s.do(call{})
	Equal(t, "while down", fmt.Sprint(w.Code, " ", w.Header().Get("Retry-After")), "503 1")
	Equal(t, "the answer shows the address", strings.Contains(w.Body.String(), "192.0.2.1"), false)
	store.down.Store(false)
	Equal(t, "afterwards", s.answer(call{}), "200 run 1")
}

func TestOutcomeIsRecordedOnceTheStoreIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFlaky()
		s := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
			store.down.Store(true)
			_, _ = io.WriteString(w, "paid")
		})
		Equal(t, "first", s.answer(call{}), "200 paid")
		time.Sleep(10 * time.Second)
		store.down.Store(false)
		time.Sleep(time.Minute)
		Equal(t, "retry", s.answer(call{}), "200 paid")
		Equal(t, "runs", s.runs.Load(), 1)
	})
}

func TestLostLeaseEndsTheContextAndCannotOverwrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, keys := newFlaky(), make(chan string, 2)
		cutOff := newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, r *http.Request) {
			began := time.Now()
			key, _ := idempotency.KeyFrom(r.Context())
			keys <- key
			store.down.Store(true)
			<-r.Context().Done()
			Equal(t, "cause", context.Cause(r.Context()), idempotency.ErrLeaseLost)
			Equal(t, "ended after", time.Since(began), 30*time.Second)
			time.Sleep(time.Minute)
			store.down.Store(false)
			_, _ = io.WriteString(w, "stale")
		})
		healthy := newShop(idempotency.Config{Store: store.Store, AllowSecondRun: true}, func(w http.ResponseWriter, r *http.Request) {
			key, _ := idempotency.KeyFrom(r.Context())
			keys <- key
			_, _ = io.WriteString(w, "successor")
		})
		var first sync.WaitGroup
		first.Go(func() { cutOff.do(call{}) })
		time.Sleep(31 * time.Second)
		Equal(t, "takeover", healthy.answer(call{}), "200 successor")
		first.Wait()
		Equal(t, "replay", healthy.answer(call{}), "200 successor")
		Equal(t, "scoped key", <-keys, <-keys)
	})
}

func TestNoSignatureOutlivesItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(idempotency.Config{}, nil)
		ahead, farAhead := agent, agent
		ahead.Created, farAhead.Created = time.Now().Add(5*time.Minute), time.Now().Add(6*time.Minute)
		Equal(t, "well ahead", s.answer(call{id: &farAhead}), "401 signature_invalid")
		Equal(t, "first", s.answer(call{id: &ahead}), "200 run 1")
		for range 50 * 60 {
			time.Sleep(time.Minute)
			s.do(call{id: &ahead})
		}
		Equal(t, "runs", s.runs.Load(), 1)
		Equal(t, "too old", s.answer(call{id: &ahead}), "401 signature_invalid")
		Equal(t, "the key, without created", s.answer(call{}), "200 run 2")
	})
}

type slowBody struct{ io.ReadCloser }

func (b slowBody) Read(p []byte) (int, error) {
	time.Sleep(2 * time.Hour)
	return b.ReadCloser.Read(p)
}

func TestSlowReplayCannotWaitOutItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		party, s := signaturetest.NewParty(t, agent.Profile), newShop(idempotency.Config{}, nil)
		guarded := party.Verifier(agent.Origin).Middleware(s)
		first := party.NewRequest("POST", agent.Origin+"/pay", "{}")
		replay := first.Clone(t.Context())
		replay.Body = slowBody{io.NopCloser(strings.NewReader("{}"))}
		guarded.ServeHTTP(httptest.NewRecorder(), first)
		time.Sleep(47 * time.Hour)
		w := httptest.NewRecorder()
		guarded.ServeHTTP(w, replay)
		Contains(t, w.Body.String(), "could be a replay")
		Equal(t, "runs", s.runs.Load(), 1)
	})
}

func TestBadConfig(t *testing.T) {
	store := idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	for want, cfg := range map[string]idempotency.Config{
		"Store is required": {},
		"at least 24 hours": {Store: store, Retention: time.Hour},
		"Config.Lease":      {Store: store, Lease: 30},
		"HandlerTimeout":    {Store: store, HandlerTimeout: -1},
	} {
		_, err := idempotency.New(cfg)
		ErrorContains(t, err, want)
	}
}
