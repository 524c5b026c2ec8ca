package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	lineItems = `[{"item":{"id":"tea"},"quantity":2}]`
	cart      = `{"line_items":` + lineItems + `}`
)

type story struct {
	out         io.Writer
	client      *http.Client // a forger's, which has no key
	agent       *platform
	shop, rival *merchant
	loseAnswer  atomic.Bool

	business *ucpsig.Business
	created  answer // the forgeries reuse its request's headers
	mandate  string
}

func narrate(out io.Writer) error {
	network := profile.Network{AllowLoopback: true, RootCAs: x509.NewCertPool()}
	var (
		muxes   [3]http.ServeMux
		origins [3]string
		errs    [3]error
		s       = story{out: out}
	)
	for i := range muxes {
		server := httptest.NewTLSServer(s.unreliable(&muxes[i]))
		defer server.Close()
		network.RootCAs.AddCert(server.Certificate())
		origins[i], s.client = server.URL, server.Client()
	}
	s.agent, errs[0] = newPlatform(origins[0], network)
	s.shop, errs[1] = newMerchant(origins[1], origins[0]+profile.WellKnownPath, network)
	s.rival, errs[2] = newMerchant(origins[2], "", network)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	for i, mux := range []*http.ServeMux{s.agent.mux, s.shop.mux, s.rival.mux} {
		muxes[i].Handle("/", mux)
	}
	s.say("platform %s    merchant %s    another store %s", origins[0], origins[1], origins[2])

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"The platform's agent finds the merchant and signs a request. The merchant verifies it, and signs the checkout.", s.create},
		{"The buyer agrees, and the platform issues a mandate. But the total changes before the agent pays.", s.changeTotal},
		{"The total is as agreed again. The agent pays, and the network loses the answer.", s.pay},
		{"The merchant sends the order webhook. The platform checks the signature and the owner.", s.report},
		{"Someone changes the quantity in the first request.", s.changeBody},
		{"The merchant relays that request to another store.", s.relay},
		{"Another store signs a webhook about this order.", s.foreignReport},
	} {
		s.say("\n%d. %s", i+1, step.title)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	if charges := s.shop.charges + s.rival.charges; charges != 1 || len(s.agent.events) != 0 {
		return fmt.Errorf("%d charges were made and %d forged events recorded", charges, len(s.agent.events))
	}
	s.say("\nThe buyer was charged once, and one event was recorded. Every forgery was refused.")
	return nil
}

// unreliable is a network that can drop a connection after the request has run.
func (s *story) unreliable(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.loseAnswer.Swap(false) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

func (s *story) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

type refusal struct {
	Code    signature.Code `json:"code"`
	Content string         `json:"content"`
}

type answer struct {
	checkout
	refusal
	Messages []refusal `json:"messages"`

	status       int
	header, sent http.Header
	body         []byte
}

func post(ctx context.Context, client *http.Client, url, body string, header http.Header) (answer, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	maps.Copy(r.Header, header)
	resp, err := client.Do(r)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	a := answer{status: resp.StatusCode, header: resp.Header, sent: resp.Request.Header}
	if a.body, err = io.ReadAll(resp.Body); err == nil {
		err = json.Unmarshal(a.body, &a)
	}
	if len(a.Messages) > 0 {
		a.refusal = a.Messages[0]
	}
	return a, err
}

func (s *story) create(ctx context.Context) (err error) {
	if s.business, err = s.agent.Discover(ctx, s.shop.origin); err != nil {
		return err
	}
	s.created, err = post(ctx, s.business.Client(), s.business.Endpoint()+"/checkout-sessions", cart, nil)
	if err != nil || s.created.status != http.StatusCreated {
		return errors.Join(err, fmt.Errorf("the checkout got %d %s", s.created.status, s.created.Content))
	}
	s.say("   POST /ucp/checkout-sessions")
	for _, name := range []string{"UCP-Agent", "Idempotency-Key", "Content-Digest", "Signature-Input", "Signature"} {
		s.say("   %s: %s", name, s.created.sent.Get(name))
	}
	s.say("   -> %d %s, for a total of %d", s.created.status, s.created.ID, s.created.Totals[0].Amount)
	return nil
}

func (s *story) complete(ctx context.Context) (answer, error) {
	url := s.business.Endpoint() + "/checkout-sessions/" + s.created.ID + "/complete"
	return post(ctx, s.business.Client(), url, fmt.Sprintf(`{"ap2":{"checkout_mandate":%q}}`, s.mandate), nil)
}

func (s *story) changeTotal(ctx context.Context) (err error) {
	if s.mandate, err = s.agent.IssueMandate(ctx, s.business, s.created.body); err != nil {
		return err
	}
	s.shop.reprice(s.created.ID, 9900)
	defer s.shop.reprice(s.created.ID, s.created.Totals[0].Amount)
	a, err := s.complete(ctx)
	return errors.Join(err, s.refused(a, http.StatusOK, ap2.CodeScopeMismatch))
}

func (s *story) pay(ctx context.Context) error {
	s.loseAnswer.Store(true)
	a, err := s.complete(ctx)
	if err != nil || a.Status != "completed" || a.header.Get("Idempotent-Replayed") != "true" {
		return errors.Join(err, fmt.Errorf("the payment got %d %s and was not a replay", a.status, a.Content))
	}
	s.agent.owners.Store(a.OrderID, s.business.ProfileURL)
	s.say("   -> %d %s: the client asked again by itself, and got the stored answer", a.status, a.OrderID)
	return nil
}

func (s *story) event() webhook.Event {
	return webhook.NewEvent(fmt.Appendf(nil, `{"id":%q,"status":"shipped"}`, s.created.OrderID))
}

func (s *story) report(ctx context.Context) error {
	if err := s.shop.Sender().Send(ctx, s.shop.webhookURL, s.event()); err != nil {
		return err
	}
	select {
	case event := <-s.agent.events:
		s.say("   -> accepted: event %s for %s", event.ID, event.OrderID)
		return nil
	default:
		return errors.New("the webhook was accepted but not recorded")
	}
}

func (s *story) changeBody(ctx context.Context) error {
	a, err := post(ctx, s.client, s.shop.origin+"/ucp/checkout-sessions", strings.Replace(cart, "2", "9", 1), s.created.sent)
	return errors.Join(err, s.refused(a, http.StatusBadRequest, signature.CodeDigestMismatch))
}

func (s *story) relay(ctx context.Context) error {
	a, err := post(ctx, s.client, s.rival.origin+"/ucp/checkout-sessions", cart, s.created.sent)
	return errors.Join(err, s.refused(a, http.StatusUnauthorized, signature.CodeSignatureInvalid))
}

func (s *story) foreignReport(ctx context.Context) error {
	failure, ok := errors.AsType[*webhook.DeliveryError](s.rival.Sender().Attempt(ctx, s.shop.webhookURL, s.event()))
	if !ok {
		return errors.New("the foreign webhook was accepted")
	}
	a := answer{status: failure.Status}
	err := json.Unmarshal([]byte(failure.Answer), &a)
	return errors.Join(err, s.refused(a, http.StatusForbidden, webhook.CodeOrderNotOwned))
}

func (s *story) refused(a answer, status int, code signature.Code) error {
	if a.status != status || a.Code != code {
		return fmt.Errorf("got %d %s, and not %d %s", a.status, a.Code, status, code)
	}
	s.say("   -> %d %s: %s", a.status, a.Code, a.Content)
	return nil
}
