package webhook_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

// A receiving delivers an event and returns its answer, which is recorded or duplicate if all is well.
type receiving func(id int) string

const (
	recorded  = "200 recorded"
	duplicate = "202 "
)

func record(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "recorded") }

func signedEvents(t *testing.T, store idempotency.Store, logger *slog.Logger) receiving {
	shop := signaturetest.NewParty(t, shopURL)
	p := newPlatform(webhook.ReceiverConfig{Verifier: verifierFor(signature.VerifierConfig{}, shop), Store: store, Logger: logger})
	p.handle = record
	return func(id int) string {
		w := p.take(shop.NewRequest("POST", hookURL, order, "Webhook-Id", fmt.Sprint(id)))
		return Answer(w.Code, w.Body.String())
	}
}

func shopifyEvents(_ *testing.T, store idempotency.Store, logger *slog.Logger) receiving {
	cfg := webhook.ShopifyReceiverConfig{Secrets: []string{"new-secret"}, Store: store, Logger: logger}
	h := Must(webhook.NewShopifyReceiver(cfg)).Middleware(http.HandlerFunc(record))
	return func(id int) string { return fromShopify(h, fmt.Sprint(id), paidUnderNew, paid) }
}

func (deliver receiving) mustRecord(t *testing.T, from, to int) {
	t.Helper()
	for id := from; id < to; id++ {
		if got := deliver(id); got != recorded {
			t.Fatalf("event %d: %s", id, got)
		}
	}
}

var receivers = []func(*testing.T, idempotency.Store, *slog.Logger) receiving{signedEvents, shopifyEvents}

func TestAFullStoreRefusesNoEvent(t *testing.T) {
	for _, newReceiving := range receivers {
		var log strings.Builder
		store := idempotency.NewMemoryStore(idempotency.MemoryConfig{MaxBytes: 16_000})
		deliver := newReceiving(t, store, slog.New(slog.NewTextHandler(&log, nil)))
		deliver.mustRecord(t, 0, 20)
		Equal(t, "one that was remembered", deliver(0), duplicate)
		Equal(t, "one that was not", deliver(19), recorded)
		Contains(t, log.String(), "event not remembered")
		Contains(t, log.String(), "MemoryConfig.MaxBytes")
	}
}

// A claimsOnly store has room for every claim and for no outcome.
type claimsOnly struct{ idempotency.Store }

func (claimsOnly) Complete(context.Context, idempotency.Claim, []byte) error {
	return idempotency.ErrFull
}

// Both receivers share this code and the next test's, and Shopify's is the quicker to fill.
func TestABacklogOfUnsavedOutcomesRefusesNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pastTheBacklog = 33_000
		deliver := shopifyEvents(t, claimsOnly{idempotency.NewMemoryStore(idempotency.MemoryConfig{})}, nil)
		deliver.mustRecord(t, 0, pastTheBacklog+1)
		Equal(t, "one in the backlog", deliver(0), duplicate)
		Equal(t, "one past it", deliver(pastTheBacklog), recorded)
	})
}

func TestTheDefaultStoreForgetsItsOldest(t *testing.T) {
	SkipUnderRace(t, "filling the store is slow")
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	deliver := shopifyEvents(t, nil, nil)
	deliver.mustRecord(t, 0, 100_000)
	Equal(t, "the oldest, while there is room", deliver(0), duplicate)
	deliver.mustRecord(t, 100_000, 110_000)
	if held := heap() - before; held > 25<<20 {
		t.Errorf("the store holds %d bytes", held)
	}
	Equal(t, "the oldest that is left", deliver(10_000), duplicate)
	Equal(t, "the one before it", deliver(9_999), recorded)
}

func TestTheDefaultStoreKeepsAnEventForItsRetention(t *testing.T) {
	for _, newReceiving := range receivers {
		synctest.Test(t, func(t *testing.T) {
			deliver := newReceiving(t, nil, nil)
			Equal(t, "first", deliver(1), recorded)
			time.Sleep(48*time.Hour - time.Second)
			Equal(t, "within it", deliver(1), duplicate)
			time.Sleep(time.Second)
			Equal(t, "after it", deliver(1), recorded)
			Equal(t, "and again", deliver(1), duplicate)
		})
	}
}
