package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

const cart = `{"line_items":[{"item":{"id":"tea"},"quantity":2}]}`

type story struct {
	out         io.Writer
	client      *http.Client
	agent       *platform
	shop, rival *merchant
	signed      http.Header // of the checkout, which the forgeries reuse
	order       []byte
}

func narrate(out io.Writer) error {
	network := profile.Network{AllowLoopback: true, RootCAs: x509.NewCertPool()}
	var (
		muxes   [3]http.ServeMux
		origins [3]string
		s       = story{out: out}
	)
	for i := range muxes {
		server := httptest.NewTLSServer(&muxes[i])
		defer server.Close()
		network.RootCAs.AddCert(server.Certificate())
		origins[i], s.client = server.URL, server.Client()
	}
	var errs [3]error
	s.agent, errs[0] = newPlatform(origins[0], network)
	s.shop, errs[1] = newMerchant(origins[1], network)
	s.rival, errs[2] = newMerchant(origins[2], network)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	for i, p := range []*party{s.agent.party, s.shop.party, s.rival.party} {
		muxes[i].Handle("/", p.mux)
	}
	s.say("platform %s    merchant %s    another store %s", origins[0], origins[1], origins[2])

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"The platform's agent signs a checkout. The merchant fetches its profile and verifies.", s.checkout},
		{"The same request arrives again.", s.replay},
		{"The merchant sends the order webhook. The platform checks the signature and the owner.", s.report},
		{"Someone changes the quantity on the way.", s.changeBody},
		{"The merchant relays the signed request to another store.", s.relay},
		{"Another store signs a webhook about this order.", s.foreignReport},
	} {
		s.say("\n%d. %s", i+1, step.title)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	if orders := s.shop.orders.Load() + s.rival.orders.Load(); orders != 1 || len(s.agent.events) != 0 {
		return fmt.Errorf("%d orders were placed and %d forged events recorded", orders, len(s.agent.events))
	}
	s.say("\nOne order was placed and one event recorded. Every forgery was refused.")
	return nil
}

func (s *story) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

type answer struct {
	status  int
	header  http.Header
	sent    http.Header
	OrderID string `json:"order_id"`
	Code    string `json:"code"`
	Content string `json:"content"`
}

// post sends the captured headers, if there are any yet, as if to the shop.
func (s *story) post(ctx context.Context, client *http.Client, to *merchant, body string) (answer, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, to.origin+"/ucp/checkout-sessions", strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	if r.Host = strings.TrimPrefix(s.shop.origin, "https://"); s.signed != nil {
		r.Header = s.signed.Clone()
	}
	resp, err := client.Do(r)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	a := answer{status: resp.StatusCode, header: resp.Header, sent: resp.Request.Header}
	err = json.NewDecoder(resp.Body).Decode(&a)
	return a, err
}

func (s *story) checkout(ctx context.Context) error {
	a, err := s.post(ctx, &http.Client{Transport: s.agent.signer.Transport(s.client.Transport)}, s.shop, cart)
	if err != nil || a.status != http.StatusCreated {
		return errors.Join(err, fmt.Errorf("the checkout got %d %s", a.status, a.Content))
	}
	s.signed, s.order = a.sent, fmt.Appendf(nil, `{"id":%q,"status":"shipped"}`, a.OrderID)
	s.agent.owners.Store(a.OrderID, s.shop.profile)
	s.say("   POST /ucp/checkout-sessions")
	for _, name := range []string{"UCP-Agent", "Idempotency-Key", "Content-Digest", "Signature-Input", "Signature"} {
		s.say("   %s: %s", name, a.sent.Get(name))
	}
	s.say("   -> %d %s", a.status, a.OrderID)
	return nil
}

func (s *story) replay(ctx context.Context) error {
	a, err := s.post(ctx, s.client, s.shop, cart)
	if err != nil || a.header.Get("Idempotent-Replayed") != "true" {
		return errors.Join(err, fmt.Errorf("the repeat got %d and was not a replay", a.status))
	}
	s.say("   -> %d %s from the store; the handler did not run", a.status, a.OrderID)
	return nil
}

func (s *story) report(ctx context.Context) error {
	if err := s.shop.sender.Send(ctx, *s.shop.webhookURL.Load(), webhook.NewEvent(s.order)); err != nil {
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
	a, err := s.post(ctx, s.client, s.shop, strings.Replace(cart, "2", "9", 1))
	return errors.Join(err, s.refused(a, http.StatusBadRequest, signature.CodeDigestMismatch))
}

func (s *story) relay(ctx context.Context) error {
	a, err := s.post(ctx, s.client, s.rival, cart)
	return errors.Join(err, s.refused(a, http.StatusUnauthorized, signature.CodeSignatureInvalid))
}

func (s *story) foreignReport(ctx context.Context) error {
	err := s.rival.sender.Attempt(ctx, *s.shop.webhookURL.Load(), webhook.NewEvent(s.order))
	refusal, ok := errors.AsType[*webhook.DeliveryError](err)
	if !ok {
		return errors.New("the foreign webhook was accepted")
	}
	a := answer{status: refusal.Status}
	err = json.Unmarshal([]byte(refusal.Answer), &a)
	return errors.Join(err, s.refused(a, http.StatusForbidden, webhook.CodeOrderNotOwned))
}

func (s *story) refused(a answer, status int, code signature.Code) error {
	if a.status != status || a.Code != string(code) {
		return fmt.Errorf("got %d %s, and not %d %s", a.status, a.Code, status, code)
	}
	s.say("   -> %d %s: %s", a.status, a.Code, a.Content)
	return nil
}
