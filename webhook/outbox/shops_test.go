package outbox_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

func profileOf(name string) string { return "https://" + name + ".example" + profile.WellKnownPath }

// neighbour returns another shop, with the same database and the same platform.
func (s *shop) neighbour(name string) *shop {
	other := newShop(s.t, s.cfg, nil)
	other.url = s.url
	other.profile = profileOf(name)
	other.sendWith(webhook.SenderConfig{})
	return other
}

// eventOf makes an event whose ID names its shop, for an order whose ID does not.
func eventOf(name string, order int) webhook.Event {
	e := webhook.NewEvent(fmt.Appendf(nil, `{"id":"%d"}`, order))
	e.ID = name
	return e
}

// newStrictShop's platform fails the test unless an event is signed by the shop that its ID names.
func newStrictShop(t *testing.T) *shop {
	return newShop(t, outbox.Config{}, func(id string, _ int, _ http.ResponseWriter, r *http.Request) int {
		Equal(t, "signer", Must(profile.ParseAgent(r.Header)), profileOf(id))
		return http.StatusAccepted
	})
}

func TestEventIsSignedOnlyAsTheShopThatEnqueuedIt(t *testing.T) {
	s := newStrictShop(t)
	other := s.neighbour("other")
	s.run()
	other.run()
	for order := range 50 {
		NoError(t, s.Enqueue(t.Context(), nil, s.url, eventOf("shop", order)))
		NoError(t, other.Enqueue(t.Context(), nil, s.url, eventOf("other", order)))
	}
	s.await(100)
}

func TestShopIsNotHeldUpByAnotherWithTheSameOrderID(t *testing.T) {
	s := newStrictShop(t)
	stopped := s.neighbour("stopped")
	NoError(t, stopped.Enqueue(t.Context(), nil, s.url, eventOf("stopped", 1)))
	NoError(t, s.Enqueue(t.Context(), nil, s.url, eventOf("shop", 1)))
	s.run()
	s.awaitBacklog(0, 0)
	Equal(t, "accepted", s.await(1), "shop")
	stopped.awaitBacklog(1, 0)
}

func TestShopSeesAndChangesOnlyItsOwnEvents(t *testing.T) {
	s := newShop(t, outbox.Config{}, func(id string, _ int, w http.ResponseWriter, _ *http.Request) int {
		w.Header().Set("Retry-After", "3600")
		return map[string]int{"a1": 503, "b1": 410}[id]
	})
	s.enqueue(nil, "", "a1", "b1")
	stop := s.run()
	s.awaitBacklog(1, 1)
	s.awaitAttempts(1)
	stop()
	failure := Must(s.Failed(t.Context(), 0, 10))[0]

	other := s.neighbour("other")
	Equal(t, "backlog", Must(other.Backlog(t.Context())), outbox.Backlog{})
	Equal(t, "waiting", len(Must(other.Waiting(t.Context(), 0, 10))), 0)
	Equal(t, "failed", len(Must(other.Failed(t.Context(), 0, 10))), 0)
	Equal(t, "resending", other.Resend(t.Context(), failure.ID), outbox.ErrNotFound)
	Equal(t, "discarding", other.Discard(t.Context(), failure.ID), outbox.ErrNotFound)
	NoError(t, other.RetryNow(t.Context(), s.url))
	Equal(t, "ready events", s.value("SELECT count(*) FROM ucpsig_outbox_events WHERE due_at IS NULL"), "0")
}

func TestHostRunsOneLoopForAllItsShops(t *testing.T) {
	const tenants = 200
	s := newStrictShop(t)
	NoError(t, s.Enqueue(t.Context(), nil, s.url, eventOf("shop", 1)))
	key := signaturetest.NewParty(t, s.profile).Key
	host := s.neighbour("host")
	host.sendWith(webhook.SenderConfig{SignerFor: func(_ context.Context, e webhook.Event) (*signature.Signer, error) {
		return signature.NewSigner(signature.SignerConfig{Key: key, Profile: profileOf(e.Tenant)})
	}})
	for i := range tenants {
		e := eventOf(fmt.Sprint("tenant", i), 1)
		e.Tenant = e.ID
		NoError(t, host.Enqueue(t.Context(), nil, s.url, e))
	}
	host.run()
	s.await(tenants)
	host.awaitBacklog(0, 0)
	s.awaitBacklog(1, 0) // which is none of the host's
}

func TestEventThatNamesNoShopComesFirstWhoeverSendsIt(t *testing.T) {
	var isBack atomic.Bool
	s := newShop(t, outbox.Config{}, func(id string, _ int, _ http.ResponseWriter, _ *http.Request) int {
		if id == "a1" && !isBack.Load() {
			return http.StatusServiceUnavailable
		}
		return http.StatusAccepted
	})
	s.enqueue(nil, "", "a1")
	s.exec("UPDATE ucpsig_outbox_events SET shop = ''")
	s.enqueue(nil, "", "a2")
	s.neighbour("other").run()
	Eventually(t, "the other shop tries it", func() bool { return s.tries("a1") > 0 })
	s.run()
	Eventually(t, "it is retried", func() bool { return s.tries("a1") > 1 })
	isBack.Store(true)
	Equal(t, "accepted", s.await(2), "a1 a2")
}
