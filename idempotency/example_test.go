package idempotency_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/signature"
)

func Example() {
	once, err := idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{})})
	if err != nil {
		log.Fatal(err)
	}
	charges := 0
	api := once.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		w.WriteHeader(http.StatusCreated)
	}))

	for _, body := range []string{`{"total":5}`, `{"total":5}`, `{"total":500}`} {
		r := httptest.NewRequest("POST", "/checkout-sessions/1/complete", strings.NewReader(body))
		r.Header.Set("Idempotency-Key", "key-1")
		// In a server, the verifier's middleware puts the identity there.
		ctx := signature.WithIdentity(r.Context(), signature.Identity{Profile: "https://agent.example/.well-known/ucp"})
		w := httptest.NewRecorder()
		api.ServeHTTP(w, r.WithContext(ctx))
		fmt.Printf("%d, replayed: %t, charges: %d\n", w.Code, w.Header().Get(idempotency.ReplayedHeader) != "", charges)
	}
	// Output:
	// 201, replayed: false, charges: 1
	// 201, replayed: true, charges: 1
	// 409, replayed: false, charges: 1
}
