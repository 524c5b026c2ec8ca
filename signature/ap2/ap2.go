// Package ap2 implements UCP's AP2 extension, in which a business signs each
// checkout and a platform proves that the buyer agreed to it.
//
// Most programs need only [MandateFrom] from this package. A ucpsig.Merchant and a
// ucpsig.Platform do the rest when their profiles list the extension.
//
// The steps are also here one by one. A business signs with [SignCheckout], and the
// platform checks that with [VerifyCheckout]. Once the buyer agrees, the platform makes a
// checkout mandate with [IssueMandate] and sends it in the request that completes the
// checkout. The business checks it with [VerifyMandate] before it charges.
//
// Only ES256 and ES384 keys can be used. A checkout or a mandate may have 4 MiB,
// and each JSON text in it 128 levels and 400,000 values. A mandate may have 256
// disclosures. A failure is a [*signature.Error]
// with one of the codes below.
package ap2

import (
	"context"
	"fmt"
	"slices"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// UCP's codes for AP2, in the order in which [VerifyMandate] checks for them.
const (
	CodeMandateRequired      signature.Code = "mandate_required"
	CodeAgentMissingKey      signature.Code = "agent_missing_key"
	CodeMandateInvalid       signature.Code = "mandate_invalid_signature"
	CodeMandateExpired       signature.Code = "mandate_expired"
	CodeAuthorizationMissing signature.Code = "merchant_authorization_missing"
	CodeAuthorizationInvalid signature.Code = "merchant_authorization_invalid"
	CodeScopeMismatch        signature.Code = "mandate_scope_mismatch"
)

const maxDisclosures = 256

// The capability has the first name in current UCP, and the second in older releases.
var capabilityNames = [...]string{"dev.ucp.common.payment.ap2_mandate", "dev.ucp.shopping.ap2_mandate"}

// Active reports whether negotiated capabilities, which map names to versions,
// include AP2 under either of the names that UCP has given it.
func Active(capabilities map[string]string) bool {
	for _, name := range capabilityNames {
		if _, ok := capabilities[name]; ok {
			return true
		}
	}
	return false
}

// Offered reports whether a profile lists AP2 under either of its names.
func Offered(doc *profile.Document) bool { return slices.ContainsFunc(capabilityNames[:], doc.Lists) }

func refuse(code signature.Code, format string, args ...any) *signature.Error {
	return signature.NewError(code, fmt.Sprintf(format, args...), nil)
}

// MandateFrom returns the mandate that a ucpsig.Merchant verified for the running request.
func MandateFrom(ctx context.Context) (Mandate, bool) {
	m, _ := ctx.Value(ctxkey.Mandate).(Mandate)
	return m, m.Token != ""
}
