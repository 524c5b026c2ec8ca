package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	cart       = `{"line_items":[{"item":{"id":"item_1"},"quantity":2}]}`
	largerCart = `{"line_items":[{"item":{"id":"item_1"},"quantity":9}]}`
	paymentKey = "the-buyers-one-payment"
)

type story struct {
	out      io.Writer
	agent    *platform
	stranger *platform
	shop     *merchant
	rival    *merchant
	shopHost *host // its client signs nothing
	business *ucpsig.Business

	created answer // the forgeries reuse its request's headers
	mandate string
	orderID string
}

func (s *story) tell(ctx context.Context) error {
	steps := []struct {
		title string
		run   func(context.Context) answer
		want  string // how the answer's summary starts
	}{
		{"A caller who does not sign searches the catalog, which the merchant has opened to anyone.",
			s.searchAnonymously, `200 {"products"`},
		{"The same caller tries to buy.",
			s.buyAnonymously, "401 signature_missing"},
		{"The platform's agent signs a request. The merchant signs the checkout.",
			s.create, "201 ready_for_complete"},
		{"A stranger, with a good signature of its own, tries to complete that checkout.",
			s.intrude, "200 not_found"}, // as for a checkout that does not exist, which UCP sends with status 200
		{"The buyer agrees, and the platform issues a mandate. But the total changes before it pays.",
			s.changeTotal, "200 mandate_scope_mismatch"},
		{"The total is as agreed again. The agent pays, the network loses the answer, and the client reads the checkout.",
			s.pay, "200 completed"},
		{"A careless client of the same platform sends that payment again.",
			s.payAgain, "200 the saved answer: completed"},
		{"It then tries a second payment, under a new idempotency key.",
			s.payTwice, "409 already_completed"},
		{"The merchant's outbox sends the order webhook. The platform checks the signature and the owner.",
			s.awaitEvent, "202 accepted"},
		{"Someone changes the quantity in the agent's first request.",
			s.changeBody, "400 digest_mismatch"},
		{"The merchant relays that request to another store.",
			s.relay, "401 signature_invalid"},
		{"Another store signs a webhook about this order.",
			s.forgeEvent, "403 order_not_owned"},
	}
	s.say("platform %s    merchant %s    another store %s", s.agent.profileURL, s.shop.Origin, s.rival.Origin)
	for i, step := range steps {
		s.say("\n%d. %s", i+1, step.title)
		got := step.run(ctx).summary()
		if !strings.HasPrefix(got, step.want) {
			return fmt.Errorf("step %d got %s, and not %s", i+1, got, step.want)
		}
		s.say("   -> %s", got)
	}
	charges := s.shop.charges.Load() + s.rival.charges.Load()
	if charges != 1 || len(s.agent.events) != 0 {
		return fmt.Errorf("%d charges were made and %d forged events recorded", charges, len(s.agent.events))
	}
	s.say("\nThe buyer was charged once, and one event was recorded. Every forgery was refused.")
	return nil
}

func (s *story) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

// postAnonymously names a profile, which anyone can do, and proves nothing.
func (s *story) postAnonymously(ctx context.Context, path, body string) answer {
	claim := http.Header{"Ucp-Agent": {fmt.Sprintf("profile=%q", s.agent.profileURL)}}
	return send(ctx, s.shopHost.Client(), "POST", s.shop.Origin+path, body, claim)
}

func (s *story) searchAnonymously(ctx context.Context) answer {
	return s.postAnonymously(ctx, "/ucp/catalog/search", `{"query":"tea"}`)
}

func (s *story) buyAnonymously(ctx context.Context) answer {
	return s.postAnonymously(ctx, "/ucp/checkout-sessions", cart)
}

func (s *story) create(ctx context.Context) answer {
	s.created = send(ctx, s.business.Client(), "POST", s.business.Endpoint()+"/checkout-sessions", cart, nil)
	s.agent.owners.Store(s.created.ID, s.business.ProfileURL)
	s.say("   POST /ucp/checkout-sessions")
	for _, name := range []string{"UCP-Agent", "Idempotency-Key", "Content-Digest", "Signature-Input", "Signature"} {
		s.say("   %s: %s", name, s.created.sent.Get(name))
	}
	return s.created
}

func (s *story) checkoutURL() string {
	return s.business.Endpoint() + "/checkout-sessions/" + s.created.ID
}

func (s *story) complete(ctx context.Context, client *http.Client, key string) answer {
	body := fmt.Sprintf(`{"payment":{},"ap2":{"checkout_mandate":%q}}`, s.mandate)
	return send(signature.WithIdempotencyKey(ctx, key), client, "POST", s.checkoutURL()+"/complete", body, nil)
}

func (s *story) intrude(ctx context.Context) answer {
	return s.complete(ctx, s.stranger.careless, rand.Text())
}

func (s *story) changeTotal(ctx context.Context) answer {
	s.mandate = must(s.agent.IssueMandate(ctx, s.business, s.created.body))
	send(ctx, s.business.Client(), "PUT", s.checkoutURL(), largerCart, nil)
	return s.complete(ctx, s.business.Client(), rand.Text())
}

func (s *story) pay(ctx context.Context) answer {
	send(ctx, s.business.Client(), "PUT", s.checkoutURL(), cart, nil)
	s.shopHost.loseAnswer.Store(true)
	paid := s.complete(ctx, s.business.Client(), paymentKey)
	if s.shopHost.loseAnswer.Load() {
		return answer{body: []byte("no lost answer")}
	}
	s.orderID = paid.Order.ID
	return paid
}

func (s *story) payAgain(ctx context.Context) answer {
	return s.complete(ctx, s.agent.careless, paymentKey)
}

func (s *story) payTwice(ctx context.Context) answer {
	return s.complete(ctx, s.agent.careless, rand.Text())
}

func (s *story) awaitEvent(ctx context.Context) answer {
	select {
	case event := <-s.agent.events:
		return answer{status: http.StatusAccepted, body: fmt.Appendf(nil, "accepted: event %s for %s", event.ID, event.OrderID)}
	case <-ctx.Done():
		return answer{body: []byte("no webhook")}
	}
}

func (s *story) changeBody(ctx context.Context) answer {
	return send(ctx, s.shopHost.Client(), "POST", s.shop.Origin+"/ucp/checkout-sessions", largerCart, s.created.sent)
}

func (s *story) relay(ctx context.Context) answer {
	return send(ctx, s.shopHost.Client(), "POST", s.rival.Origin+"/ucp/checkout-sessions", cart, s.created.sent)
}

func (s *story) forgeEvent(ctx context.Context) answer {
	order := fmt.Appendf(nil, `{"id":%q,"checkout_id":%q}`, s.orderID, s.created.ID)
	err := s.rival.Sender().Attempt(ctx, s.agent.webhookURL, webhook.NewEvent(order))
	if failure, refused := errors.AsType[*webhook.DeliveryError](err); refused {
		return readAnswer(failure.Status, []byte(failure.Answer))
	}
	return answer{body: []byte("no refusal")}
}

// An answer is a response that may hold a checkout or a refusal.
type answer struct {
	ID     string
	Status string
	Order  struct{ ID string }

	refusal
	Messages []refusal

	status   int
	body     []byte
	isReplay bool
	sent     http.Header // the request's
}

type refusal struct{ Code, Content string }

func send(ctx context.Context, client *http.Client, method, url, body string, header http.Header) answer {
	r := must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
	maps.Copy(r.Header, header)
	resp := must(client.Do(r)) //nolint:bodyclose // it is closed below
	defer func() { _ = resp.Body.Close() }()
	a := readAnswer(resp.StatusCode, must(io.ReadAll(resp.Body)))
	a.isReplay = resp.Header.Get(idempotency.ReplayedHeader) != ""
	a.sent = resp.Request.Header
	return a
}

func readAnswer(status int, body []byte) answer {
	a := answer{status: status, body: body}
	_ = json.Unmarshal(body, &a) // any other body is shown as it is
	if len(a.Messages) > 0 {
		a.refusal = a.Messages[0]
	}
	return a
}

func (a answer) summary() string {
	switch {
	case a.Code != "":
		return fmt.Sprintf("%d %s: %s", a.status, a.Code, a.Content)
	case a.isReplay:
		return fmt.Sprintf("%d the saved answer: %s %s", a.status, a.Status, a.Order.ID)
	case a.Status != "":
		return fmt.Sprintf("%d %s %s", a.status, a.Status, cmp.Or(a.Order.ID, a.ID))
	}
	return fmt.Sprintf("%d %s", a.status, a.body)
}
