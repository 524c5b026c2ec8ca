package ucpsig_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

// A stalling body says when the server has taken all that was sent, and asks for more.
type stalling struct {
	io.ReadCloser
	left    int
	stalled func()
}

func (s *stalling) Read(p []byte) (int, error) {
	if s.left == 0 {
		s.stalled()
	}
	n, err := s.ReadCloser.Read(p)
	s.left -= n
	return n, err
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// flood sends r's header and then start on 14 connections, one after another. While
// they stall, it tells meanwhile how many the server holds. The rest must get 503.
func flood(t *testing.T, to *site, r *http.Request, start []byte, chunked bool, meanwhile func(held int)) {
	var head bytes.Buffer
	_, _ = fmt.Fprintf(&head, "POST %s HTTP/1.1\r\nHost: %s\r\nStall: yes\r\n", r.URL.Path, r.Host)
	NoError(t, r.Header.Write(&head))
	if chunked {
		_, _ = fmt.Fprintf(&head, "Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", len(start), start)
	} else {
		_, _ = fmt.Fprintf(&head, "Content-Length: %d\r\n\r\n%s", r.ContentLength, start)
	}
	var handlers sync.WaitGroup
	defer handlers.Wait()
	stalled, held, before := make(chan bool, 64), 0, liveHeap()
	to.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Stall") != "" {
			defer handlers.Done()
			defer func() { stalled <- false }()
			r.Body = &stalling{r.Body, len(start), sync.OnceFunc(func() { stalled <- true })}
		}
		next.ServeHTTP(w, r)
	})
	for range 14 {
		conn := Must(net.Dial("tcp", r.Host))
		defer func() { _ = conn.Close() }()
		NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		handlers.Add(1)
		go func() { _, _ = conn.Write(head.Bytes()) }() // a refusal may cut it short
		if <-stalled {
			held++
			continue
		}
		resp := Must(http.ReadResponse(bufio.NewReader(conn), nil))
		Equal(t, "refusal", answer(resp, nil)+" "+resp.Header.Get("Retry-After"), "503 unavailable 1")
	}
	if grown, arrived := liveHeap()-before, held*len(start); grown > arrived*3/2+1<<20 {
		t.Errorf("the heap grew by %d bytes for %d that are held", grown, arrived)
	}
	runtime.KeepAlive(&head) // it was part of before
	meanwhile(held)
}

func TestOneSenderCannotFillMemory(t *testing.T) {
	const size = 1 << 20
	budget := signature.NewBudget(16 * size) // of which one sender's large bodies get 3
	s := newShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Budget, cfg.AllowAnonymous = budget, true })
	s.handle = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Budget = budget })
	a.Handle("/orders", a.Webhooks(func(_ context.Context, c webhook.Claim) (string, error) { return c.Signer, nil }, s.api()))
	otherShop, otherAgent, large := newShop(t, nil), newAgent(t, nil), strings.Repeat(" ", size)

	for name, door := range map[string]struct {
		to, from, other *site
		path            string
		anonymous       bool
	}{
		"REST": {s.site, a.site, otherAgent.site, pay, false}, "anonymous REST": {s.site, a.site, otherAgent.site, pay, true},
		"MCP": {s.site, a.site, otherAgent.site, "/mcp", false}, "anonymous MCP": {s.site, a.site, otherAgent.site, "/mcp", true},
		"webhooks": {a.site, s.site, otherShop.site, "/orders", false},
	} {
		request := func(from *site, body string, anonymous bool) *http.Request {
			r := Must(http.NewRequest("POST", door.to.url+door.path, strings.NewReader(body)))
			if anonymous {
				r.Header = http.Header{"Idempotency-Key": {"k"}, "Ucp-Agent": {Must(profile.FormatAgent(from.profileURL()))}}
			} else {
				NoError(t, Must(signature.NewSigner(signature.SignerConfig{Key: from.key, Profile: from.profileURL()})).SignRequest(r))
			}
			return r
		}
		// All rounds share the budget, so the exact counts show that each gave everything back.
		for _, round := range []struct {
			sent, held int
			chunked    bool
		}{{size / 4, 8, false}, {size / 4, 11, true}, {size - 1, 3, false}, {1, 14, false}} {
			runs := s.runs.Load()
			flood(t, door.to, request(door.from, large, door.anonymous), []byte(large[:round.sent]), round.chunked, func(held int) {
				Equal(t, fmt.Sprint(name, round, " held"), held, round.held)
				ordinary := request(door.other, `{"jsonrpc":"2.0","id":"o1","method":"ping"}`, false)
				Equal(t, name+": another sender", answer(http.DefaultTransport.RoundTrip(ordinary)), "202 ")
			})
			Equal(t, "runs", s.runs.Load()-runs, 1)
		}
	}
}
