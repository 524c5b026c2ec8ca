package webhook_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

func TestAnOrderCanReturnToAnEarlierState(t *testing.T) {
	const zero = "00000000-0000-0000-0000-000000000000"
	for name, test := range map[string]struct{ id, keys, want string }{
		"three keys":               {"", "1 2 3", "ABA"},
		"a retry of the first":     {"", "1 2 1", "AB"},
		"an unset ID":              {zero, "1 2 3", "ABA"},
		"an unset ID, and a retry": {zero, "1 2 1", "AB"},
		"nothing to tell them by":  {"", zero + " " + zero + " " + zero, "ABA"},
	} {
		shop, p := newPair(t, webhook.ReceiverConfig{})
		states := ""
		p.handle = func(_ http.ResponseWriter, r *http.Request) { states += strings.Split(Text(r.Body), `"`)[7] }
		for i, key := range strings.Fields(test.keys) {
			body := fmt.Sprintf(`{"id":"1001","state":"%c","event_id":%q}`, "ABA"[i], test.id)
			Equal(t, name, p.answer(shop.NewRequest("POST", hookURL, body, "Idempotency-Key", key)), "202")
		}
		Equal(t, name, states, test.want)
	}
}

func TestAHandlerThatGaveUpHasRecordedNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop, p := newPair(t, webhook.ReceiverConfig{})
		p.handle = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		Equal(t, "past its deadline", p.answer(shop.NewRequest("POST", hookURL, order, "Webhook-Id", "e").WithContext(ctx)), "503 unavailable")
		p.handle = nil
		Equal(t, "the retry", p.answer(shop.NewRequest("POST", hookURL, order, "Webhook-Id", "e")), "202")
		Equal(t, "runs", len(p.events), 2)
	})
}

func TestANumericOrderIDMustBeAString(t *testing.T) {
	shop, p := newPair(t, webhook.ReceiverConfig{})
	for _, body := range []string{`{"id":1001}`, `{"order":{"id":1001}}`} {
		answer := p.take(shop.NewRequest("POST", hookURL, body)).Body.String()
		Contains(t, answer, "must be a string")
		Equal(t, "it says ambiguous", strings.Contains(answer, "ambiguous"), false)
	}
}

type busySource struct{}

func (busySource) Profile(context.Context, string, string) (*profile.Document, error) {
	return nil, profile.ErrBusy
}

func TestOwnersPassABusyResolverButStillHaveToSign(t *testing.T) {
	shop, forger := signaturetest.NewParty(t, shopURL), signaturetest.NewParty(t, shopURL)
	asked := 0
	cfg := webhook.ReceiverConfig{
		Verifier: verifierFor(signature.VerifierConfig{Profiles: busySource{}}),
		Owner: func(_ context.Context, c webhook.Claim) (string, error) {
			asked++
			if c.OrderID != "1001" {
				return "", webhook.ErrUnknownOrder
			}
			return shopURL, nil
		},
	}
	Equal(t, "without the option", newPlatform(cfg).answer(shop.NewRequest("POST", hookURL, order)), "503 unavailable")
	cfg.OwnerProfiles = signaturetest.Profiles(shop)
	p := newPlatform(cfg)
	Equal(t, "the owner", p.answer(shop.NewRequest("POST", hookURL, order)), "202")
	Equal(t, "questions, before the check and after it", asked, 2)
	Equal(t, "a forger", p.answer(forger.NewRequest("POST", hookURL, order)), "503 unavailable")
	Equal(t, "an unknown order", p.answer(shop.NewRequest("POST", hookURL, `{"id":"2"}`)), "503 unavailable")
	Equal(t, "no order", p.answer(shop.NewRequest("POST", hookURL, `{}`)), "503 unavailable")
	Equal(t, "questions", asked, 4)
}

func TestAReceiverNeedsAVerifierAndAnOwner(t *testing.T) {
	_, err := webhook.NewReceiver(webhook.ReceiverConfig{})
	ErrorContains(t, err, "Verifier is required")
	_, err = webhook.NewReceiver(webhook.ReceiverConfig{Verifier: verifierFor(signature.VerifierConfig{})})
	ErrorContains(t, err, "Owner is required")
}

func TestAnEventCountsAgainstTheBudgetWhileItIsHandled(t *testing.T) {
	shop, p := newPair(t, webhook.ReceiverConfig{Budget: signature.NewBudget(12_000)})
	send := func() string { return p.answer(shop.NewRequest("POST", hookURL, order+strings.Repeat(" ", 1000))) }
	p.handle = func(http.ResponseWriter, *http.Request) {
		p.handle = nil
		Equal(t, "meanwhile", send(), "503 unavailable")
	}
	Equal(t, "the first, and one after it", send()+" "+send(), "202 202")
}
