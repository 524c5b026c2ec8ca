package diagnose_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/signature/diagnose"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

func ExampleRequest() {
	agent := signaturetest.NewParty(new(testing.T), "https://agent.example/.well-known/ucp")
	r := agent.NewRequest("POST", "https://shop.example/checkout-sessions", `{"quantity":2}`)
	r.Body = io.NopCloser(strings.NewReader(`{ "quantity": 2 }`)) // a gateway reformats it

	report := diagnose.Request(agent.Verifier("https://shop.example"), r)
	fmt.Println(report.Verified, report.Code, report.Cause)
	// Output: false digest_mismatch body_reserialized
}
