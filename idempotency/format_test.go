package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// A recorded store holds one record, and remembers what it was last given.
type recorded struct {
	idempotency.Store
	record   idempotency.Record
	claim    idempotency.Claim
	response []byte
}

func (s *recorded) Claim(_ context.Context, c idempotency.Claim) (idempotency.Record, error) {
	s.claim = c
	return s.record, nil
}

func (s *recorded) Complete(_ context.Context, _ idempotency.Claim, response []byte) error {
	s.response = response
	return nil
}

func holding(response string) *shop {
	return newShop(idempotency.Config{Store: &recorded{record: idempotency.Record{State: idempotency.Done, Response: []byte(response)}}}, nil)
}

// Users' databases hold these values, so later releases must find and read them.
const (
	storedKey         = "c550b651bc240988c9c1ebe00beba5c55684d4ef300e298b4f5ab63d3fa668a7"
	storedFingerprint = "9089e85099d38a34ee8778093f527a6ef42ef16795140c631c2e99120ea1656e"
	storedResponse    = "\x01\xc9\x01\x01\x08Location\x04/o/1{}"
)

func TestStoredFormat1(t *testing.T) {
	store := &recorded{record: idempotency.Record{State: idempotency.Claimed}}
	newShop(idempotency.Config{Store: store}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/o/1")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, "{}")
	}).do(call{path: "/pay?a=1", say: "{}"})
	Equal(t, "key", store.claim.Key, storedKey)
	Equal(t, "fingerprint", store.claim.Fingerprint, storedFingerprint)
	Equal(t, "response", string(store.response), storedResponse)

	w := holding(storedResponse).do(call{})
	Equal(t, "replay", fmt.Sprint(w.Code, " ", w.Header().Get("Location"), " ", w.Body), "201 /o/1 {}")
	Equal(t, "not kept", holding("\x01\x00\x00").answer(call{}), "500 response_not_kept")
	Equal(t, "a later format", holding("\x02"+storedResponse[1:]).answer(call{}), "503 unavailable")
	Equal(t, "cut short", holding(storedResponse[:8]).answer(call{}), "503 unavailable")
}

func TestUnknownStateRunsNothing(t *testing.T) {
	Equal(t, "answer", newShop(idempotency.Config{Store: &recorded{}}, nil).answer(call{}), "503 unavailable")
}

func FuzzStoredResponse(f *testing.F) {
	f.Add(storedResponse)
	f.Add("\x01\xc8\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")
	f.Fuzz(func(t *testing.T, stored string) {
		s := holding(stored)
		if w := s.do(call{}); s.runs.Load() != 0 || w.Code < 200 {
			t.Errorf("status %d after %d runs", w.Code, s.runs.Load())
		}
	})
}
