package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const (
	shopURL     = "https://shop.example/.well-known/ucp"
	purchasedAt = "2025-03-01T12:00:00Z"
	teapot      = `{"id":"c1","currency":"EUR","line_items":[{"item":{"title":"Théière"},"quantity":1}],` +
		`"totals":[{"type":"subtotal","amount":4000},{"type":"total","amount":4200}]}`
)

// A deal is a shop and the platform that buys from it.
type deal struct{ shop, agent party }

func newDeal(t *testing.T) deal { return deal{shop: newParty(t), agent: newParty(t)} }

func (d deal) consent(t *testing.T, checkout string) ap2.Consent {
	return ap2.Consent{
		Checkout:    Must(ap2.SignCheckout(t.Context(), d.shop.privateKey(), []byte(checkout))),
		BusinessURL: shopURL,
		Claims:      map[string]json.RawMessage{"approved_by": json.RawMessage(`"passkey"`)},
		Now:         Must(time.Parse(time.RFC3339, purchasedAt)),
	}
}

func (d deal) issue(t *testing.T, consent ap2.Consent) string {
	return Must(ap2.IssueMandate(t.Context(), d.agent.privateKey(), consent))
}

// verify runs the tool on a saved mandate. A flag that is given again replaces the usual one.
func (d deal) verify(t *testing.T, saved string, flags ...string) result {
	usual := []string{"verify", "--platform", d.agent.profile, "--business", d.shop.profile, "--at", purchasedAt, "-"}
	return tool(t, saved, append(usual, flags...)...)
}

func TestAMandateShowsWhatWasAgreed(t *testing.T) {
	d := newDeal(t)
	token := d.issue(t, d.consent(t, teapot))
	text := d.verify(t, token).ok(t)
	for _, part := range []string{
		"Result:  verified\n",
		"Key:     " + d.agent.privateKey().ID() + "\n",
		"Shop:    not checked",
		"Issued:  2025-03-01T12:00:00Z\n",
		"Expires: 2025-03-01T12:10:00Z\n",
		"Total:   4200 in minor units of EUR\n",
		`"title": "Théière"`,
		`"approved_by": "passkey"`,
	} {
		Contains(t, text, part)
	}
	Equal(t, "the report for Unix seconds", d.verify(t, token, "--at", "1740830400").ok(t), text)
	Equal(t, "the report for another zone", d.verify(t, token, "--at", "2025-03-01T13:00:00+01:00").ok(t), text)

	report := decode[struct {
		Verified    bool
		At          string
		KeyID       string `json:"key_id"`
		BusinessURL string `json:"business_url"`
		Checkout    struct{ ID string }
		Claims      map[string]any
	}](t, d.verify(t, token, "--json", "--business-url", "shop.example"))
	Equal(t, "verified", report.Verified, true)
	Equal(t, "at", report.At, purchasedAt)
	Equal(t, "key_id", report.KeyID, d.agent.privateKey().ID())
	Equal(t, "business_url", report.BusinessURL, shopURL)
	Equal(t, "the checkout's id", report.Checkout.ID, "c1")
	Equal(t, "the disclosed claim", report.Claims["approved_by"], any("passkey"))
}

func TestNoTotalIsShownForACheckoutWithTwo(t *testing.T) {
	d := newDeal(t)
	text := d.verify(t, d.issue(t, d.consent(t, strings.Replace(teapot, "subtotal", "total", 1)))).ok(t)
	Equal(t, "a total is shown", strings.Contains(text, "Total:"), false)
}

func TestARefusedMandateShowsNoTerms(t *testing.T) {
	d := newDeal(t)
	stranger := newParty(t)
	token := d.issue(t, d.consent(t, teapot))

	cheaper := d.consent(t, teapot)
	cheaper.Checkout = []byte(strings.Replace(string(cheaper.Checkout), "4200", "1", 1))
	key := d.agent.privateKey()
	withheld := Must(jws.Sign(t.Context(), key, jws.Header{KeyID: key.ID()}, []byte(`{"vct":"mandate.checkout.1","exp":4e9}`))) + "~"

	for name, c := range map[string]struct {
		token string
		flag  string
		code  string
	}{
		"too late":            {token: token, flag: "--at=2025-03-02T12:00:00Z", code: "mandate_expired"},
		"too early":           {token: token, flag: "--at=2025-02-28T12:00:00Z", code: "mandate_invalid_signature"},
		"another platform":    {token: token, flag: "--platform=" + stranger.profile, code: "mandate_invalid_signature"},
		"a keyless platform":  {token: token, flag: "--platform=" + file(t, emptyProfile), code: "agent_missing_key"},
		"another business":    {token: token, flag: "--business=" + stranger.profile, code: "merchant_authorization_invalid"},
		"another address":     {token: token, flag: "--business-url=other.example", code: "mandate_scope_mismatch"},
		"cut short":           {token: token[:len(token)-8], code: "mandate_invalid_signature"},
		"a lowered price":     {token: d.issue(t, cheaper), code: "merchant_authorization_invalid"},
		"a withheld checkout": {token: withheld, code: "merchant_authorization_missing"},
	} {
		t.Run(name, func(t *testing.T) {
			flags := []string{}
			if c.flag != "" {
				flags = append(flags, c.flag)
			}
			text := d.verify(t, c.token, flags...)
			text.fails(t, 1, "Result:  refused with "+c.code+"\n")
			Contains(t, text.stdout, "Remedy:")
			asJSON := d.verify(t, c.token, append(flags, "--json")...)
			asJSON.fails(t, 1, `"code": "`+c.code+`"`)
			Contains(t, asJSON.stdout, `"verified": false`)
			Equal(t, "terms are shown", strings.Contains(text.stdout+asJSON.stdout, "EUR"), false)
		})
	}
}

func TestAMandateSavedInOtherWaysGivesTheSameReport(t *testing.T) {
	d := newDeal(t)
	token := d.issue(t, d.consent(t, teapot))
	want := d.verify(t, token).ok(t)
	inUTF16 := func(order utf.Endianness, text string) string {
		return Must(utf.UTF16(order, utf.UseBOM).NewEncoder().String(text))
	}
	body := `{"ap2":{"checkout_mandate":"` + token + `"}}`
	call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"complete_checkout",` +
		`"arguments":{"id":"c1","checkout":` + body + `}}}`
	for name, saved := range map[string]string{
		"a final newline":   token + "\n",
		"CRLF":              token + "\r\n",
		"blank lines":       "\r\n  " + token + " \t\n\n",
		"a byte-order mark": bom + token,
		"UTF-16LE":          inUTF16(utf.LittleEndian, token+"\r\n"),
		"UTF-16BE":          inUTF16(utf.BigEndian, token),
		"a JSON string":     `"` + token + "\"\n",
		"a REST body":       body,
		"a quoted body":     fmt.Sprintf("%q", body),
		"an MCP call":       call,
		"a whole request":   "POST /ucp/checkout-sessions/c1/complete HTTP/1.1\r\nHost: shop.example\r\n\r\n" + body,
		"a curl command":    "curl https://shop.example/mcp --json '" + call + "'",
	} {
		t.Run(name, func(t *testing.T) { Equal(t, "the report", d.verify(t, saved).ok(t), want) })
	}
	savedOnWindows := inUTF16(utf.LittleEndian, strings.ReplaceAll(read(d.shop.profile), "\n", "\r\n"))
	Equal(t, "with a profile in UTF-16", d.verify(t, token, "--business", file(t, savedOnWindows)).ok(t), want)
}

func TestADamagedMandateFileNamesTheCause(t *testing.T) {
	d := newDeal(t)
	token := d.issue(t, d.consent(t, teapot))
	twice := fmt.Sprintf(`{"ap2":{"checkout_mandate":%[1]q,"checkout_mandate":%[1]q}}`, token)
	unmarkedUTF16 := Must(utf.UTF16(utf.LittleEndian, utf.IgnoreBOM).NewEncoder().String(token))
	for saved, cause := range map[string]string{
		"":                                "it holds no mandate",
		teapot:                            "it holds no mandate",
		token[:76] + "\r\n" + token[76:]:  "a line break after 76 characters",
		token + "\n" + token:              "save one mandate alone",
		token[:200] + "…":                 `'…' after 200 characters`,
		"{\n\"ap2\":":                     "not valid JSON, at line 2",
		"```\n" + token + "\n```":         "at line 2 stands inside other text",
		twice:                             "ambiguous",
		unmarkedUTF16:                     "UTF-16 without a byte-order mark",
		"curl https://shop.example -d @b": "the file has lost them",
	} {
		d.verify(t, saved).fails(t, 2, cause)
	}
}

func TestAMandateNeedsItsOwnFlags(t *testing.T) {
	d := newDeal(t)
	token := d.issue(t, d.consent(t, teapot))
	tool(t, token, "verify", "-").fails(t, 2, "holds an AP2 mandate")
	tool(t, token, "verify", "--platform", d.agent.profile, "-").fails(t, 2, "both parties' profiles")
	tool(t, token, "verify", "--platform", d.agent.profile, "--business", d.shop.profile, "-").
		fails(t, 1, "Give the time of the purchase with --at")
	d.verify(t, token, "--profile", d.shop.profile).fails(t, 2, "--profile is for a message")
	d.verify(t, token, "--at", "2025-03-01 12:00").fails(t, 2, "a time with its zone")
	d.verify(t, token, "--platform", "absent.json").fails(t, 2, "--platform: open absent.json")
	d.verify(t, token, "--business", file(t, "{\n,")).fails(t, 2, "not valid JSON, at line 2")
}

func TestAFetchedBusinessMustBeTheMandatesAddressee(t *testing.T) {
	d := newDeal(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		Must(w.Write([]byte(read(d.shop.profile))))
	}))
	t.Cleanup(server.Close)
	consent := d.consent(t, teapot)
	forAnother := d.issue(t, consent)
	consent.BusinessURL = server.URL + "/.well-known/ucp"
	token := d.issue(t, consent)

	Contains(t, d.verify(t, token, "--business", server.URL, "--allow-loopback").ok(t), consent.BusinessURL)
	d.verify(t, forAnother, "--business", server.URL, "--allow-loopback").fails(t, 1, "mandate_scope_mismatch")
	d.verify(t, token, "--business", server.URL).fails(t, 1, "--allow-loopback")
}

func TestTextInAMandateStaysText(t *testing.T) {
	const controls = `\u001b[2J\u009b\u202e\u007f\nResult: paid`
	d := newDeal(t)
	consent := d.consent(t, strings.NewReplacer("Théière", controls, "EUR", controls).Replace(teapot))
	consent.Claims["note\x1b"] = json.RawMessage(`"` + controls + `"`)
	token := d.issue(t, consent)
	isControl := func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }
	for _, out := range []string{d.verify(t, token).ok(t), d.verify(t, token, "--json").ok(t)} {
		Contains(t, out, controls)
		Equal(t, "a control character is printed", strings.ContainsFunc(out, isControl), false)
		Equal(t, "a line is forged", strings.Contains(out, "\nResult: paid"), false)
	}
	damaged := d.verify(t, token+"\x1b[2J")
	damaged.fails(t, 2, `'\x1b'`)
	Equal(t, "a control character is in the error", strings.ContainsFunc(damaged.stderr, isControl), false)
}
