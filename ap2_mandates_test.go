package ucpsig_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

func (s *ap2Shop) verdictOn(c call) string {
	return s.verdict(func() string { return Text(s.agent.send(s.shop, c).Body) })
}

func TestNoSpellingOfACompletionGetsPastTheMandate(t *testing.T) {
	const checkout = "/ucp/checkout-sessions/c1"
	s := ap2NewShop(t, nil)
	door := s.REST(s.api())
	s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { door.ServeHTTP(w, r) }) // it cleans no path
	for want, paths := range map[string][]string{
		"mandate_required": {
			pay + "/", pay + "?a=b", pay + ".json", pay + ";v=1", "/checkout-sessions/c1/complete",
			"/ucp/Checkout-Sessions/c1/COMPLETE", "//ucp//checkout-sessions//c1//complete",
			"/ucp/checkout%2Dsessions/c%31/%63omplete", "/checkout-sessions;v=1/c1/complete",
			pay + "%20", pay + "/more",
		},
		"invalid_request": {
			pay + "/.", checkout + "%5Ccomplete", checkout + "%2Fcomplete", "/a/.." + pay, checkout + "/./complete",
			pay + "/../../c2/complete",
		},
	} {
		for _, path := range paths {
			for _, method := range []string{"POST", "GET"} { // a route may name no method
				Equal(t, method+" "+path, s.verdictOn(call{method: method, path: path}), want)
			}
		}
	}
	Equal(t, "runs", s.runs.Load(), 0)
	Contains(t, s.agent.ask(s.shop, call{path: "/checkout-sessions/complete-1/cancel"}), "merchant_authorization")

	s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.StripPrefix("/ucp/checkout-sessions", door).ServeHTTP(w, r)
	})
	Equal(t, "behind StripPrefix", s.verdictOn(call{key: "2"}), "mandate_required")
}

func TestHowTheMandateIsRead(t *testing.T) {
	const good, ambiguous = `"ap2":{"checkout_mandate":"TOKEN"}`, "invalid_request"
	paying := func(arguments string) call {
		return onMCP(`{"id":1,"method":"tools/call","params":{"name":"complete_checkout","arguments":{` + arguments + `}}}`)
	}
	for _, test := range []struct {
		call call
		want string
	}{
		{call: call{body: `{"\u0061p2":{"checkout_mandate":"TOKEN"}}`}, want: ap2Charged},
		{call: call{body: `{"AP2":{},` + good + `}`}, want: ambiguous},
		{call: call{body: `{"ap2":{"checkout_mandate":"","checkout_mandate":"TOKEN"}}`}, want: ambiguous},
		{call: call{body: `{` + good + `}{}`}, want: ambiguous},
		{call: call{body: `{"ap2":{"checkout_mandate":5}}`}, want: "mandate_invalid_signature"},
		{call: paying(`"id":"c1",` + good), want: ap2Charged},
		{call: paying(`"id":"c1","checkout":{}`), want: "mandate_required"},
		{call: paying(`"checkout":{` + good + `}`), want: ambiguous},
		{call: paying(`"id":"c1","ID":"c2","checkout":{` + good + `}`), want: ambiguous},
		{call: paying(`"id":"c1","checkout":{"id":"c2",` + good + `}`), want: ambiguous},
		{call: paying(`"id":"c1","checkout":{"ap2":{},` + good + `}`), want: ambiguous},
		{call: onMCP(`{"id":1,"method":"Complete_Checkout ","params":{"id":"c1"}}`), want: "mandate_required"},
	} {
		s := ap2NewShop(t, nil)
		sent := test.call
		sent.body = strings.Replace(sent.body, "TOKEN", s.mandate(ap2REST), 1)
		Equal(t, test.call.body, s.verdictOn(sent), test.want)
	}
}

func TestAMandatesRefusalHasTheShapeOfItsRelease(t *testing.T) {
	const january, needs = "2026-01-23", `"this checkout needs ap2.checkout_mandate"`
	s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Releases = []string{january} })
	Equal(t, "today's", s.agent.ask(s.shop, call{}), `200 {"ucp":{"version":"2026-08-25","status":"error","capabilities":{}},`+
		`"messages":[{"code":"mandate_required","content":`+needs+`,"severity":"unrecoverable","type":"error"}]}`+"\n")
	behind := newAgent(t, func(cfg *ucpsig.PlatformConfig) { cfg.Profile = AgentProfile(january, "", Checkout, oldMandates) })
	refusal := behind.ask(s.shop, call{})
	Contains(t, refusal, `"status":"requires_escalation","messages":[{"code":"mandate_required",`)
	Contains(t, refusal, `"message":`+needs)
}

func TestAFailedLookupOfTheCheckoutRunsNothing(t *testing.T) {
	s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) { return nil, errors.New("secret") }
	})
	paying := ap2MCP.write(ap2Call{mandate: s.mandate(ap2MCP)})
	Equal(t, "refusal", rpcSummary(s.agent.send(s.shop, paying)), "503 1 -32000 unavailable 1")
	Equal(t, "the reason was sent", strings.Contains(Text(s.agent.send(s.shop, paying).Body), "secret"), false)
	Equal(t, "charges", s.charges, 0)
}

func TestACheckoutThatShowsAP2NeedsAMandateFromAnyone(t *testing.T) {
	stranger := newAgent(t, nil)
	for member, want := range map[string]string{
		`"note":"dev.ucp.shopping.ap2_mandate"`:                            ap2Charged,
		`"ap2":{"merchant_authorization":"a..b"}`:                          "mandate_required",
		`"ucp":{"capabilities":{"dev.ucp.common.payment.ap2_mandate":[]}}`: "mandate_required",
		`"ucp":{"capabilities":[{"name":"dev.ucp.shopping.ap2_mandate"}]}`: "mandate_required",
	} {
		for _, unsigned := range []bool{false, true} {
			s := ap2NewShop(t, allowAnonymous)
			s.own = "{" + member + "," + ap2Required + "}"
			got := s.verdict(func() string { return Text(stranger.send(s.shop, call{unsigned: unsigned}).Body) })
			Equal(t, fmt.Sprint(member, unsigned), got, want)
		}
	}
}

func TestOnlyATrustedPlatformVouches(t *testing.T) {
	const untrusted = "trusts to vouch"
	nobody := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.AP2.Trust = nil })
	Contains(t, nobody.agent.ask(nobody.shop, ap2REST.write(ap2Call{mandate: nobody.mandate(ap2REST)})), untrusted)

	s := ap2NewShop(t, allowAnonymous)
	stranger := nobody.agent
	own := Must(stranger.IssueMandate(t.Context(), s.business, s.show(ap2REST, "checkout")))
	Contains(t, stranger.ask(s.shop, ap2REST.write(ap2Call{mandate: own})), untrusted)

	paying := ap2REST.write(ap2Call{mandate: s.mandate(ap2REST)})
	paying.unsigned = true
	paying.header = []string{"UCP-Agent", `profile="` + strings.Replace(s.agent.profileURL(), "http", "HTTP", 1) + `"`}
	Equal(t, "the trusted URL in another spelling", s.verdictOn(paying), ap2Charged)
}

// A profileFunc is a profile.Source.
type profileFunc func(url, keyID string) (*profile.Document, error)

func (f profileFunc) Profile(_ context.Context, url, keyID string) (*profile.Document, error) {
	return f(url, keyID)
}

func publishedAt(url string) *profile.Document {
	return Must(profile.Parse([]byte(Text(Must(http.Get(url)).Body))))
}

func TestAProfileIsRefreshedForAMandatesNewKey(t *testing.T) {
	next := newKey()
	var cached *profile.Document
	failure := profile.ErrUnreachable
	s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Profiles = profileFunc(func(url, keyID string) (*profile.Document, error) {
			if keyID == next.ID() {
				return publishedAt(url), failure
			}
			return cached, nil
		})
	})
	cached = publishedAt(s.agent.profileURL())
	consent := ap2.Consent{Checkout: s.show(ap2REST, "checkout"), BusinessURL: s.profileURL()}
	paying := ap2Call{mandate: Must(ap2.IssueMandate(t.Context(), next, consent))}
	Equal(t, "when that fails", s.complete(ap2REST, paying), "profile_unreachable")
	failure = nil
	Equal(t, "before it is published", s.complete(ap2REST, paying), "mandate_invalid_signature")
	NoError(t, s.agent.SetKeys(s.agent.key, next))
	Equal(t, "afterwards", s.complete(ap2REST, paying), ap2Charged)
}
