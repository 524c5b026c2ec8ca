package signaturetest_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

var api = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	id, _ := signature.IdentityFrom(r.Context())
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s %s %s", id.Profile, r.URL, body)
})

// In a test, t is the *testing.T.
func Example() {
	t := new(testing.T)
	agent := signaturetest.NewParty(t, "https://agent.example/.well-known/ucp")
	shop := agent.Verifier("https://shop.example").Middleware(api)
	response := agent.Do(shop, "POST", "https://shop.example/checkout-sessions?x=1", `{}`)
	fmt.Println(response.Code, response.Body)
	// Output: 200 https://agent.example/.well-known/ucp /checkout-sessions?x=1 {}
}

func TestAnotherPartyIsRefused(t *testing.T) {
	const url = "https://agent.example/.well-known/ucp"
	shop := signaturetest.NewParty(t, url).Verifier("https://shop.example").Middleware(api)
	if got := signaturetest.NewParty(t, url).Do(shop, "GET", "https://shop.example", "").Code; got != http.StatusUnauthorized {
		t.Errorf("status = %d; want 401", got)
	}
}
