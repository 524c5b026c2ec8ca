package webhook_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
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
			Equal(t, "a redirect is explained", strings.Contains(failure.Error(), "not followed"), status/100 == 3)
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
		ErrorContains(t, err, "; then context deadline exceeded")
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

// An unusedKey fails the test if it is asked to sign.
type unusedKey struct {
	crypto.Signer
	t *testing.T
}

func (k unusedKey) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) {
	k.t.Error("the key was used")
	return nil, errors.New("the key is away")
}

func TestSenderKnowsItsProfileWithoutUsingTheKey(t *testing.T) {
	key := Must(jwk.FromSigner(unusedKey{Signer: Must(ecdsa.GenerateKey(elliptic.P256(), nil)), t: t}))
	signer := Must(signature.NewSigner(signature.SignerConfig{Key: key, Profile: "https://SHOP.example:443/.well-known/ucp"}))
	Equal(t, "profile", Must(webhook.NewSender(webhook.SenderConfig{Signer: signer})).Profile(), "https://shop.example/.well-known/ucp")
	signerFor := func(context.Context, webhook.Event) (*signature.Signer, error) { return signer, nil }
	Equal(t, "a host's profile", Must(webhook.NewSender(webhook.SenderConfig{SignerFor: signerFor})).Profile(), "")
}

func TestHeadersAreLookedUpForEachAttempt(t *testing.T) {
	google, other := answering(t, 503, ""), answering(t, 202, "")
	var (
		extra  http.Header
		lookup error
	)
	sender := Must(webhook.NewSender(webhook.SenderConfig{
		Signer: signaturetest.NewParty(t, shopURL).Signer, Network: local,
		HeadersFor: func(_ context.Context, to *url.URL, _ webhook.Event) (http.Header, error) {
			if "http://"+to.Host != google.URL {
				to.Path = "/changed"
				return nil, nil
			}
			return extra, lookup
		},
	}))
	event := webhook.NewEvent([]byte(order))
	for i, key := range []string{"first-key", "second-key"} {
		extra = http.Header{"x-goog-api-key": {key + "\r\n"}}
		ErrorContains(t, sender.Attempt(t.Context(), google.URL, event), "503")
		Equal(t, "key", google.seen()[i].Header.Get("X-Goog-Api-Key"), key)
	}
	NoError(t, sender.Attempt(t.Context(), other.URL+"/hooks", event))
	Equal(t, "the other destination's key and path", other.seen()[0].Header.Get("X-Goog-Api-Key")+other.seen()[0].URL.Path, "/hooks")

	notSent := func(want string) {
		t.Helper()
		failure := ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), google.URL, event))
		ErrorContains(t, failure, want)
		Equal(t, want+" is retried", failure.Retry, true)
		Equal(t, "requests", len(google.seen()), 2)
	}
	for _, name := range []string{"webhook-id", "UCP-Agent", "Signature", "Host"} {
		extra = http.Header{name: {"x"}}
		notSent("must not set " + name)
	}
	extra = http.Header{"X-Key": {"a\r\nX-Evil: 1"}}
	notSent("invalid header field value")
	extra, lookup = nil, errors.New("the vault is sealed")
	notSent("sealed")
}

func TestEveryAttemptIsObservedAndLogged(t *testing.T) {
	server := newEndpoint(t, func(attempt int, w http.ResponseWriter, r *http.Request) {
		if attempt == 1 {
			w.WriteHeader(http.StatusBadGateway)
			_, _ = io.Copy(w, r.Body)
		}
	})
	var log strings.Builder
	var seen []string
	sender := Must(webhook.NewSender(webhook.SenderConfig{
		Signer: signaturetest.NewParty(t, shopURL).Signer, Network: local, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Observe: func(_ context.Context, a webhook.Attempt) {
			seen = append(seen, fmt.Sprintf("%s %s %s %s %d %t", a.URL, a.EventID, a.OrderID, a.Tenant, a.Status, a.Failure != nil))
		},
	}))
	event := webhook.NewEvent([]byte(`{"id":"1001","event_id":"e1","buyer":"Private"}`))
	event.Tenant = "shop"
	synctest.Test(t, func(t *testing.T) { NoError(t, sender.Send(t.Context(), server.URL+"/hooks?key=s3cret", event)) })
	ErrorContains(t, sender.Attempt(t.Context(), "://?key=s3cret", event), "not a valid URL")
	Equal(t, "attempts", strings.ReplaceAll(strings.Join(seen, "; "), server.URL, ""),
		"/hooks e1 1001 shop 502 true; /hooks e1 1001 shop 200 false;  e1 1001 shop 0 true")
	Equal(t, "warnings", strings.Count(log.String(), `level=WARN msg="webhook not delivered"`), 2)
	Contains(t, log.String(), `level=INFO msg="webhook delivered" url=`+server.URL+"/hooks event=e1 order=1001 tenant=shop status=200")
	Equal(t, "the log has the query or the body", strings.Contains(log.String(), "s3cret") || strings.Contains(log.String(), "Private"), false)
}

func TestRepeatedSecretsAreRemoved(t *testing.T) {
	echoes := map[string]func(r *http.Request) string{
		"as sent":  func(r *http.Request) string { return r.RequestURI },
		"escaped":  func(r *http.Request) string { return url.QueryEscape(r.RequestURI) },
		"decoded":  func(r *http.Request) string { return strings.ReplaceAll(fmt.Sprint(r.URL.Query()), "/", `\/`) },
		"a header": func(r *http.Request) string { return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") },
	}
	sender := Must(webhook.NewSender(webhook.SenderConfig{
		Signer: signaturetest.NewParty(t, shopURL).Signer, Network: local,
		HeadersFor: func(context.Context, *url.URL, webhook.Event) (http.Header, error) {
			return http.Header{"Authorization": {"Bearer s3cret.token"}}, nil
		},
	}))
	for name, echo := range echoes {
		server := newEndpoint(t, func(_ int, w http.ResponseWriter, r *http.Request) {
			if Text(r.Body); r.URL.Path == "/malformed" {
				conn, _, _ := http.NewResponseController(w).Hijack()
				_, _ = io.WriteString(conn, strings.ReplaceAll(echo(r), " ", "")+"\r\n\r\n")
				_ = conn.Close()
				return
			}
			w.WriteHeader(http.StatusBadRequest)
			_, _ = fmt.Fprintf(w, `{"code":%q}`, echo(r))
		})
		for _, target := range []string{"/?a=1&key=s3cret%2Fs3cret%2B", "/?s3cret", "/?s3cret00==", "/malformed?key=s3cret"} {
			failure := ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), server.URL+target, webhook.NewEvent([]byte(order))))
			Contains(t, failure.Error(), "[...]")
			Equal(t, name+" "+target+" shows", strings.Contains(fmt.Sprintf("%+v", *failure), "s3cret"), false)
		}
	}
	server := answering(t, 401, `{"code":"key_not_found","content":"pin=123"}`)
	failure := ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), server.URL+"?pin=123&on=key_not", webhook.NewEvent([]byte(order))))
	Contains(t, failure.Answer, "pin=[...]")
	Equal(t, "retried", failure.Retry, true)
}

func TestCheck(t *testing.T) {
	strict := Must(webhook.NewSender(webhook.SenderConfig{Signer: signaturetest.NewParty(t, shopURL).Signer}))
	NoError(t, strict.Check("https://agent.example/hooks?key=1", webhook.NewEvent([]byte(order))))
	NoError(t, newSender(t).Check("http://localhost/hooks", webhook.NewEvent([]byte(order))))
	for url, want := range map[string]string{
		"":                       "not delivered: there is no webhook URL",
		"agent.example/hooks":    "must start with https://",
		"http://localhost/hooks": "AllowLoopback",
		"https://10.0.0.1/hooks": "special-use",
	} {
		ErrorContains(t, ErrorAs[*webhook.DeliveryError](t, strict.Check(url, webhook.NewEvent([]byte(order)))), want)
	}
	for body, want := range map[string]string{
		"":                          "no Body",
		"[]":                        "not a JSON object",
		`{"status":"shipped"}`:      "names no order",
		`{"id":1001}`:               "must be a string",
		`{"id":"1","order_id":"2"}`: "ambiguous",
	} {
		err := strict.Check("https://agent.example", webhook.NewEvent([]byte(body)))
		ErrorContains(t, err, want)
		_, blamesTheURL := errors.AsType[*webhook.DeliveryError](err)
		Equal(t, body+" looks like an unusable URL", blamesTheURL, false)
	}
}

func TestBadSenderConfig(t *testing.T) {
	signer := signaturetest.NewParty(t, shopURL).Signer
	for want, cfg := range map[string]webhook.SenderConfig{"either": {}, "Timeout is negative": {Signer: signer, Timeout: -1}} {
		_, err := webhook.NewSender(cfg)
		ErrorContains(t, err, want)
	}
	for _, lookup := range []error{nil, errors.New("the tenant's key is away")} {
		sender := Must(webhook.NewSender(webhook.SenderConfig{Network: local, SignerFor: func(context.Context, webhook.Event) (*signature.Signer, error) { return nil, lookup }}))
		failure := ErrorAs[*webhook.DeliveryError](t, sender.Attempt(t.Context(), answering(t, 202, "").URL, webhook.NewEvent([]byte(order))))
		Equal(t, failure.Error()+" is retried", failure.Retry, lookup != nil)
	}
}
