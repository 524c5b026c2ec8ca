package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

var local = profile.Network{AllowLoopback: true}

// An endpoint keeps no connection open, so that fake time can pass between attempts.
type endpoint struct {
	*httptest.Server
	mu       sync.Mutex
	requests []*http.Request
}

func newEndpoint(t *testing.T, answer func(attempt int, w http.ResponseWriter, r *http.Request)) *endpoint {
	e := new(endpoint)
	e.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e.mu.Lock()
		e.requests = append(e.requests, r)
		attempt := len(e.requests)
		e.mu.Unlock()
		answer(attempt, w, r)
	}))
	e.Config.SetKeepAlivesEnabled(false)
	e.Start()
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) seen() []*http.Request {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.requests
}

func answering(t *testing.T, status int, body string, headers ...string) *endpoint {
	return newEndpoint(t, func(_ int, w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func newSender(t *testing.T) *webhook.Sender {
	return Must(webhook.NewSender(webhook.SenderConfig{Signer: signaturetest.NewParty(t, shopURL).Signer, Network: local}))
}

func TestRetriesKeepTheEventAndAreSignedAfresh(t *testing.T) {
	var p *platform
	server := newEndpoint(t, func(attempt int, w http.ResponseWriter, r *http.Request) {
		switch attempt {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			panic(http.ErrAbortHandler)
		default:
			p.ServeHTTP(w, r)
		}
	})
	shop := signaturetest.NewParty(t, shopURL)
	p = newPlatform(webhook.ReceiverConfig{Verifier: shop.Verifier(server.URL), RequireEventHeaders: true})
	event := webhook.NewEvent([]byte(order + "\n"))
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		NoError(t, Must(webhook.NewSender(webhook.SenderConfig{Signer: shop.Signer, Network: local})).Send(t.Context(), server.URL+"/hooks?key=a%2Fb", event))
		Equal(t, "two retries came within 5 s", time.Since(began) < 5*time.Second, true)
	})
	signatures := map[string]bool{}
	for _, r := range server.seen() {
		signatures[r.Header.Get("Signature")] = true
		Equal(t, "event headers", r.Header.Get("Webhook-Id")+r.Header.Get("Idempotency-Key")+r.Header.Get("Webhook-Timestamp"),
			fmt.Sprint(event.ID, event.ID, event.Time.Unix()))
	}
	Equal(t, "signatures", len(signatures), 3)
	got := p.events[0]
	Equal(t, "received", fmt.Sprint(got.ID, got.Time, got.OrderID, string(got.Body)), fmt.Sprint(event.ID, event.Time, "1001", order+"\n"))
}

func TestWhichAnswersAreRetried(t *testing.T) {
	sender := newSender(t)
	for _, test := range []struct {
		statuses    []int
		code        string
		early, late bool
	}{
		{[]int{408, 424, 425, 429, 500, 503, 599}, "", true, true},
		{[]int{403}, "order_not_owned", true, false},
		{[]int{401}, "key_not_found", true, false},
		{[]int{401}, "signature_invalid", false, false},
		{[]int{301, 307, 400, 404, 409, 410, 413}, "key_not_found", false, false},
	} {
		for _, status := range test.statuses {
			server := answering(t, status, `{"code":"`+test.code+`"}`, "Location", "/elsewhere")
			event := webhook.NewEvent([]byte(order))
			event.Time = event.Time.Add(-24 * time.Hour) // when it happened does not matter
			failure := ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), server.URL, event))
			Equal(t, "answer", fmt.Sprint(failure.Status, failure.Code), fmt.Sprint(status, test.code))
			Equal(t, fmt.Sprint(status, " at once"), failure.Retry, test.early)
			event.Queued = event.Queued.Add(-16 * time.Minute)
			Equal(t, fmt.Sprint(status, " later"), ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), server.URL, event)).Retry, test.late)
			Equal(t, "requests, with no redirect followed", len(server.seen()), 2)
		}
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	const epoch = "Sat, 01 Jan 2000" // where fake time starts
	for header, want := range map[string]time.Duration{
		"120": 2 * time.Minute, epoch + " 00:10:00 GMT": 10 * time.Minute, "99999999999999999999": 24 * time.Hour,
		"0": time.Second, "-5": time.Second, "soon": time.Second,
	} {
		server := answering(t, 429, "", "Retry-After", header)
		synctest.Test(t, func(t *testing.T) {
			failure := ErrorAs[*webhook.DeliveryError](t, newSender(t).Attempt(t.Context(), server.URL, webhook.NewEvent([]byte(order))))
			Equal(t, header, failure.RetryAfter.Round(time.Second), want)
		})
	}
}

func TestSendGivesUp(t *testing.T) {
	server := answering(t, 500, "broken")
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		err := newSender(t).Send(t.Context(), server.URL, webhook.NewEvent([]byte(order)))
		ErrorContains(t, err, `status 500: "broken"`)
		if took, n := time.Since(began), len(server.seen()); took > time.Hour || took < 40*time.Minute || n > 50 {
			t.Errorf("gave up after %v and %d attempts", took, n)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err = newSender(t).Send(ctx, server.URL, webhook.NewEvent([]byte(order)))
		Equal(t, "ended by its context", errors.Is(err, context.DeadlineExceeded), true)
	})
}

func TestDeliveryErrorIsSafeToLog(t *testing.T) {
	server := newEndpoint(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, "\x1b[2J\nno route for "+r.RequestURI)
		_, _ = io.Copy(w, &Endless{})
	})
	sender, url := newSender(t), server.URL+"/hooks?api_key=s3cret-value"
	err := sender.Attempt(t.Context(), url, webhook.NewEvent([]byte(order)))
	Equal(t, "error", err.Error(), `webhook refused with status 404: "\x1b[2J\nno route for /hooks?api_key=[...]"`)
	server.Close()
	failure := ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), url, webhook.NewEvent([]byte(order))))
	Equal(t, "a network error is retried", failure.Retry, true)
	Equal(t, "it shows the query", strings.Contains(failure.Error(), "s3cret"), false)
}

func TestHopelessDeliveriesAreNotRetried(t *testing.T) {
	server := answering(t, 202, "")
	strict := Must(webhook.NewSender(webhook.SenderConfig{Signer: signaturetest.NewParty(t, shopURL).Signer}))
	good := webhook.NewEvent([]byte(order))
	for _, url := range []string{"", "ftp://localhost/", "https://user:pw@localhost/", server.URL, strings.Replace(server.URL, "http", "https", 1)} {
		Equal(t, url, ErrorAs[*webhook.DeliveryError](t, strict.Send(t.Context(), url, good)).Retry, false)
	}
	for want, edit := range map[string]func(*webhook.Event){
		"printable ASCII": func(e *webhook.Event) { e.ID = "a\r\nX-Evil: 1" },
		"no Time":         func(e *webhook.Event) { e.Time = time.Time{} },
		"no Body":         func(e *webhook.Event) { e.Body = nil },
	} {
		event := good
		edit(&event)
		ErrorContains(t, newSender(t).Send(t.Context(), server.URL, event), want)
	}
	Equal(t, "requests", len(server.seen()), 0)
}

func TestHostOfManyShopsSignsAsEach(t *testing.T) {
	server := answering(t, 202, "")
	key := signaturetest.NewParty(t, shopURL).Key
	sender := Must(webhook.NewSender(webhook.SenderConfig{Network: local, SignerFor: func(_ context.Context, e webhook.Event) (*signature.Signer, error) {
		return signature.NewSigner(signature.SignerConfig{Key: key, Profile: "https://" + e.Tenant + profile.WellKnownPath})
	}}))
	for i, tenant := range []string{"a.example", "b.example"} {
		event := webhook.NewEvent([]byte(order))
		event.Tenant = tenant
		NoError(t, sender.Send(t.Context(), server.URL, event))
		Equal(t, "signer", Must(profile.ParseAgent(server.seen()[i].Header)), "https://"+tenant+profile.WellKnownPath)
	}
}
