package ucpsig_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// An ap2Shop has one checkout, and counts its charges.
type ap2Shop struct {
	*shop
	total, charges int
}

func (s *ap2Shop) checkout() []byte {
	return fmt.Appendf(nil, `{"id":"c1","currency":"USD","line_items":[{"id":"tea"}],"totals":[{"type":"total","amount":%d}]}`, s.total)
}

func newAP2(t *testing.T) (*agent, *ap2Shop) {
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Profile = AgentProfile(current, "", Checkout, Mandates) })
	s := &ap2Shop{total: 500}
	s.shop = newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Profile = ShopProfile(current, cfg.Origin, Checkout, Mandates)
		cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) { return s.checkout(), nil }
		cfg.AP2.Trust = func(_ context.Context, url string) bool { return url == a.profileURL() }
	})
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path+Text(r.Body), "complete") {
			s.charges++
		}
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/mcp" {
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":1,"result":{"structuredContent":%s}}`, s.checkout())
		} else {
			_, _ = w.Write(s.checkout())
		}
	}
	return a, s
}

func TestAPurchaseUnderAP2(t *testing.T) {
	for _, mcp := range []bool{false, true} {
		a, s := newAP2(t)
		b := a.discover(s.shop)
		ctx := signature.WithIdempotencyKey(t.Context(), "k")
		complete := func(mandate string) string {
			path, body := pay, fmt.Sprintf(`{"ap2":{"checkout_mandate":%q}}`, mandate)
			if mcp {
				path, body = "/mcp", strings.Replace(tool("complete_checkout", ""), `"meta"`, `"checkout":`+body+`,"meta"`, 1)
			}
			return Text(Must(post(ctx, b.RequireSignature().Client(), s.url+path, body)).Body)
		}
		shown := json.RawMessage(Text(Must(post(t.Context(), b.Client(), s.url+"/ucp/checkout-sessions", "{}")).Body))
		mandate := Must(a.IssueMandate(ctx, b, shown))

		Contains(t, complete(""), "mandate_required")
		Contains(t, complete(Must(ap2.IssueMandate(ctx, a.key, ap2.Consent{Checkout: shown, BusinessURL: b.ProfileURL, Now: time.Now().Add(-time.Hour)}))), "mandate_expired")
		s.total = 900
		Contains(t, complete(mandate), "mandate_scope_mismatch")
		Equal(t, "observed", s.observed(t, 4)[3].Code, ap2.CodeScopeMismatch)
		Equal(t, "charges so far", s.charges, 0)
		s.total = 500
		Contains(t, complete(mandate), "merchant_authorization")
		s.total = 900 // the mandate would be refused now
		Contains(t, complete(mandate), `"amount":500`)
		Equal(t, "charges", s.charges, 1)
	}
}

func TestNeitherSideIsTalkedOutOfAP2(t *testing.T) {
	a, s := newAP2(t)
	b := a.discover(s.shop)
	Must(post(t.Context(), b.Client(), s.url+"/ucp/checkout-sessions", "{}"))
	Contains(t, newAgent(t, nil).ask(s.shop, call{body: "{}"}), "mandate_required")
	Equal(t, "charges", s.charges, 0)

	s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		_, _ = w.Write(s.checkout())
	})
	_, err := post(t.Context(), b.Client(), s.url+"/ucp/checkout-sessions", "{}")
	ErrorContains(t, ErrorAs[*ucpsig.UnknownOutcomeError](t, err), "merchant_authorization_missing")
}
