package main

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	cart       = `{"line_items":[{"item":{"id":"item_1"},"quantity":2}]}`
	largerCart = `{"line_items":[{"item":{"id":"item_1"},"quantity":9}]}`
)

type story struct {
	out        io.Writer
	network    profile.Network
	keyless    *http.Client // it signs nothing
	loseAnswer atomic.Bool

	agent    *platform
	agentURL string
	stranger *platform
	shop     *merchant
	rival    *merchant

	business   *ucpsig.Business
	created    answer // the forgeries reuse its request's headers
	mandate    string
	paymentKey string
	orderID    string
}

func narrate(ctx context.Context, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	s := &story{out: out, network: profile.Network{AllowLoopback: true, RootCAs: x509.NewCertPool()}}
	agentHost, agentMux := s.newHost()
	defer agentHost.Close()
	shopHost, shopMux := s.newHost()
	defer shopHost.Close()
	rivalHost, rivalMux := s.newHost()
	defer rivalHost.Close()
	strangerHost, strangerMux := s.newHost()
	defer strangerHost.Close()
	s.keyless = shopHost.Client()
	s.agentURL = agentHost.URL + profile.WellKnownPath

	s.agent, err = newPlatform(agentHost.URL, s.network)
	if err != nil {
		return err
	}
	agentMux.Handle("/", s.agent.mux)
	s.stranger, err = newPlatform(strangerHost.URL, s.network)
	if err != nil {
		return err
	}
	strangerMux.Handle("/", s.stranger.mux)
	s.shop, err = newMerchant(ctx, shopHost.URL, s.agentURL, s.network)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.shop.close()) }()
	shopMux.Handle("/", s.shop.mux)
	s.rival, err = newMerchant(ctx, rivalHost.URL, "", s.network)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.rival.close()) }()
	rivalMux.Handle("/", s.rival.mux)

	s.say("platform %s    merchant %s    another store %s", agentHost.URL, shopHost.URL, rivalHost.URL)
	return s.tell(ctx)
}

func (s *story) tell(ctx context.Context) error {
	steps := []struct {
		title string
		run   func(context.Context) error
	}{
		{"A caller who does not sign searches the catalog, which the merchant has opened to anyone.", s.searchAnonymously},
		{"The same caller tries to buy.", s.buyAnonymously},
		{"The platform's agent finds the merchant and signs a request. The merchant signs the checkout.", s.create},
		{"A stranger, with a good signature of its own, tries to complete that checkout.", s.intrude},
		{"The buyer agrees, and the platform issues a mandate. But the total changes before it pays.", s.changeTotal},
		{"The total is as agreed again. The agent pays, and the network loses the answer.", s.pay},
		{"A careless client of the same platform sends that payment again.", s.payAgain},
		{"It then tries a second payment, under a new idempotency key.", s.payTwice},
		{"The merchant's outbox sends the order webhook. The platform checks the signature and the owner.", s.awaitEvent},
		{"Someone changes the quantity in the agent's first request.", s.changeBody},
		{"The merchant relays that request to another store.", s.relay},
		{"Another store signs a webhook about this order.", s.forgeEvent},
	}
	for i, step := range steps {
		s.say("\n%d. %s", i+1, step.title)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	charges := s.shop.charges.Load() + s.rival.charges.Load()
	if charges != 1 || len(s.agent.events) != 0 {
		return fmt.Errorf("%d charges were made and %d forged events recorded", charges, len(s.agent.events))
	}
	s.say("\nThe buyer was charged once, and one event was recorded. Every forgery was refused.")
	return nil
}

// newHost starts a server whose network can drop a connection after the request has run.
func (s *story) newHost() (*httptest.Server, *http.ServeMux) {
	mux := http.NewServeMux()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.loseAnswer.Swap(false) {
			mux.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		mux.ServeHTTP(w, r)
	}))
	s.network.RootCAs.AddCert(server.Certificate())
	return server, mux
}

func (s *story) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

// postAnonymously names a profile, which anyone can do, and proves nothing.
func (s *story) postAnonymously(ctx context.Context, path, body string) (answer, error) {
	claim := http.Header{"Ucp-Agent": {fmt.Sprintf("profile=%q", s.agentURL)}}
	return post(ctx, s.keyless, s.shop.Origin+path, body, claim)
}

func (s *story) searchAnonymously(ctx context.Context) error {
	a, err := s.postAnonymously(ctx, "/ucp/catalog/search", `{"query":"tea"}`)
	if err != nil {
		return err
	}
	if a.status != http.StatusOK {
		return fmt.Errorf("the search got %d %s", a.status, a.Content)
	}
	s.say("   -> %d %s", a.status, a.body)
	return nil
}

func (s *story) buyAnonymously(ctx context.Context) error {
	a, err := s.postAnonymously(ctx, "/ucp/checkout-sessions", cart)
	if err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusUnauthorized, signature.CodeSignatureMissing)
}

func (s *story) create(ctx context.Context) (err error) {
	s.business, err = s.agent.Discover(ctx, s.shop.Origin)
	if err != nil {
		return err
	}
	s.created, err = post(ctx, s.business.Client(), s.business.Endpoint()+"/checkout-sessions", cart, nil)
	if err != nil {
		return err
	}
	if s.created.status != http.StatusCreated {
		return fmt.Errorf("the checkout got %d %s", s.created.status, s.created.Content)
	}
	s.agent.owners.Store(s.created.ID, s.business.ProfileURL)
	s.say("   POST /ucp/checkout-sessions")
	for _, name := range []string{"UCP-Agent", "Idempotency-Key", "Content-Digest", "Signature-Input", "Signature"} {
		s.say("   %s: %s", name, s.created.sent.Get(name))
	}
	s.say("   -> %d %s, for a total of %d", s.created.status, s.created.ID, s.created.Totals[0].Amount)
	return nil
}

func (s *story) checkoutURL() string {
	return s.business.Endpoint() + "/checkout-sessions/" + s.created.ID
}

func (s *story) complete(ctx context.Context, client *http.Client, key string) (answer, error) {
	body := fmt.Sprintf(`{"payment":{},"ap2":{"checkout_mandate":%q}}`, s.mandate)
	return post(signature.WithIdempotencyKey(ctx, key), client, s.checkoutURL()+"/complete", body, nil)
}

func (s *story) update(ctx context.Context, body string) error {
	a, err := send(ctx, s.business.Client(), http.MethodPut, s.checkoutURL(), body, nil)
	if err == nil && a.Status != "ready_for_complete" {
		return fmt.Errorf("the update got %d %s", a.status, a.Content)
	}
	return err
}

// intrude gets the answer for a checkout that does not exist, which UCP sends with status 200.
func (s *story) intrude(ctx context.Context) error {
	a, err := s.complete(ctx, s.stranger.careless, rand.Text())
	if err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusOK, "not_found")
}

func (s *story) changeTotal(ctx context.Context) (err error) {
	s.mandate, err = s.agent.IssueMandate(ctx, s.business, s.created.body)
	if err != nil {
		return err
	}
	if err := s.update(ctx, largerCart); err != nil {
		return err
	}
	a, err := s.complete(ctx, s.business.Client(), rand.Text())
	if err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusOK, ap2.CodeScopeMismatch)
}

func (s *story) pay(ctx context.Context) error {
	if err := s.update(ctx, cart); err != nil {
		return err
	}
	s.paymentKey = rand.Text()
	s.loseAnswer.Store(true)
	a, err := s.complete(ctx, s.business.Client(), s.paymentKey)
	if err != nil {
		return err
	}
	if a.Status != "completed" || s.loseAnswer.Load() {
		return fmt.Errorf("the payment got %d %s", a.status, a.Content)
	}
	s.orderID = a.Order.ID
	s.say("   -> %d %s: the client read the checkout by itself, and found it completed", a.status, a.Order.ID)
	return nil
}

func (s *story) payAgain(ctx context.Context) error {
	a, err := s.complete(ctx, s.agent.careless, s.paymentKey)
	if err != nil {
		return err
	}
	if a.Status != "completed" || a.header.Get(idempotency.ReplayedHeader) == "" {
		return fmt.Errorf("the payment got %d %s and was not a replay", a.status, a.Content)
	}
	s.say("   -> %d %s: the saved answer, which was committed with the order", a.status, a.Order.ID)
	return nil
}

func (s *story) payTwice(ctx context.Context) error {
	a, err := s.complete(ctx, s.agent.careless, rand.Text())
	if err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusConflict, "already_completed")
}

func (s *story) awaitEvent(ctx context.Context) error {
	select {
	case event := <-s.agent.events:
		s.say("   -> accepted: event %s for %s", event.ID, event.OrderID)
		return nil
	case <-ctx.Done():
		return errors.New("the webhook did not arrive")
	}
}

func (s *story) changeBody(ctx context.Context) error {
	a, err := post(ctx, s.keyless, s.shop.Origin+"/ucp/checkout-sessions", largerCart, s.created.sent)
	if err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusBadRequest, signature.CodeDigestMismatch)
}

func (s *story) relay(ctx context.Context) error {
	a, err := post(ctx, s.keyless, s.rival.Origin+"/ucp/checkout-sessions", cart, s.created.sent)
	if err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusUnauthorized, signature.CodeSignatureInvalid)
}

func (s *story) forgeEvent(ctx context.Context) error {
	order := fmt.Appendf(nil, `{"id":%q,"checkout_id":%q}`, s.orderID, s.created.ID)
	err := s.rival.Sender().Attempt(ctx, s.agent.webhookURL, webhook.NewEvent(order))
	failure, refused := errors.AsType[*webhook.DeliveryError](err)
	if !refused {
		return errors.New("the foreign webhook was accepted")
	}
	a := answer{status: failure.Status}
	if err := json.Unmarshal([]byte(failure.Answer), &a); err != nil {
		return err
	}
	return s.expectRefusal(a, http.StatusForbidden, webhook.CodeOrderNotOwned)
}

func (s *story) expectRefusal(a answer, status int, code signature.Code) error {
	if a.status != status || a.Code != code {
		return fmt.Errorf("got %d %s, and not %d %s", a.status, a.Code, status, code)
	}
	s.say("   -> %d %s: %s", a.status, a.Code, a.Content)
	return nil
}
