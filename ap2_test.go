package ucpsig_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const (
	ap2Required = `"id":"c1","currency":"USD","line_items":[{"id":"tea"}],"totals":[{"type":"total","amount":500}]`
	ap2Checkout = `{` + ap2Required + `,"status":"ready_for_complete",` +
		`"payment":{"selected_term_id":"now","terms":[{"id":"now","schedules":[{"due":"today"}]},{"id":"monthly"}]},` +
		`"fulfillment":{"methods":[{"id":"m1","type":"shipping","selected_destination_id":"home",` +
		`"destinations":[{"id":"home","street_address":"1 Elm St"},{"id":"work","street_address":"2 Oak St"}],` +
		`"groups":[{"id":"g1","selected_option_id":"post","options":[{"id":"post"},{"id":"bike"}]}]}]}}`
	ap2Booking = `{"id":"c1","status":"ready_for_complete","currency":"USD","totals":[{"type":"total","amount":500}],` +
		`"property":{"id":"inn"},"stays":[{"id":"s1","check_in":"2027-01-05"}]}`
	ap2Charged = "charged"
)

// An ap2Shop has one checkout, a platform that it trusts, and a count of its charges.
type ap2Shop struct {
	*shop
	agent    *agent
	business *ucpsig.Business
	checkout string // as the handler returns it
	own      string // as AP2Config.Checkout returns it, if that differs
	lookups  int
	charges  int
}

func ap2NewShop(t *testing.T, edit func(*ucpsig.MerchantConfig)) *ap2Shop {
	s := &ap2Shop{checkout: ap2Checkout}
	s.agent = newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profile = AgentProfile(current, "", Checkout, Mandates)
		cfg.Retry.Attempts = 1
	})
	s.shop = newShop(t, func(cfg *ucpsig.MerchantConfig) {
		cfg.Profile = ShopProfile(current, cfg.Origin, Checkout, Mandates)
		cfg.AP2.Checkout = s.lookUp
		cfg.AP2.Trust = func(_ context.Context, url string) bool { return url == s.agent.profileURL() }
		if edit != nil {
			edit(cfg)
		}
	})
	s.handle = s.serve
	s.business = s.agent.discover(s.shop)
	return s
}

// lookUp overlooks letter case, as many databases do.
func (s *ap2Shop) lookUp(_ context.Context, id string) ([]byte, error) {
	s.lookups++
	if !strings.EqualFold(id, "c1") {
		return nil, nil
	}
	return []byte(cmp.Or(s.own, s.checkout)), nil
}

func (s *ap2Shop) serve(w http.ResponseWriter, r *http.Request) {
	body := Text(r.Body)
	result := s.checkout
	if strings.HasSuffix(r.URL.Path, "/complete") || strings.Contains(body, `"complete_`) {
		s.charges++
		result = strings.Replace(result, "ready_for_complete", "completed", 1)
	}
	if strings.Contains(body, "tools/call") {
		result = ap2ToolResult(result)
	}
	if r.URL.Path == "/mcp" {
		result = ap2Response(result)
	}
	ap2Reply(w, false, result)
}

func ap2Response(result string) string { return `{"jsonrpc":"2.0","id":1,"result":` + result + `}` }

func ap2ToolResult(output string) string {
	return fmt.Sprintf(`{"structuredContent":%s,"content":[{"type":"text","text":%q}]}`, output, output)
}

// An ap2Form is one way of writing a call down.
type ap2Form string

const (
	ap2REST   ap2Form = "REST"
	ap2MCP    ap2Form = "MCP"
	ap2Direct ap2Form = "January's MCP"
)

func ap2EachForm(t *testing.T, test func(*testing.T, ap2Form)) {
	for _, form := range []ap2Form{ap2REST, ap2MCP, ap2Direct} {
		t.Run(string(form), func(t *testing.T) { test(t, form) })
	}
}

// An ap2Call is an operation on a resource. Its zero value completes the checkout c1, under the key "k".
type ap2Call struct{ verb, resource, id, mandate, key string }

func (f ap2Form) write(c ap2Call) call {
	verb := cmp.Or(c.verb, "complete")
	resource := cmp.Or(c.resource, "checkout")
	id := cmp.Or(c.id, "c1")
	mandate := fmt.Sprintf(`"ap2":{"checkout_mandate":%q}`, c.mandate)
	written := call{method: "POST", path: "/mcp", key: cmp.Or(c.key, "k")}
	switch f {
	case ap2MCP:
		written.body = fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s_%s",`+
			`"arguments":{"id":%q,"checkout":{%s}}}}`, verb, resource, id, mandate)
	case ap2Direct:
		written.body = fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"%s_%s","params":{"id":%q,%s}}`,
			verb, resource, id, mandate)
	case ap2REST:
		written.path = "/ucp/" + strings.TrimSuffix(resource, "_session") + "-sessions/" + id
		if verb == "get" {
			written.method = "GET"
			return written
		}
		written.path += "/" + verb
		written.body = "{" + mandate + "}"
	}
	return written
}

// through sends a call through the platform's client, and returns what the caller could read.
func (s *ap2Shop) through(c call) (string, error) {
	ctx := signature.WithIdempotencyKey(context.Background(), c.key)
	r := Must(http.NewRequestWithContext(ctx, c.method, s.url+c.path, strings.NewReader(c.body)))
	for i := 0; i < len(c.header); i += 2 {
		r.Header.Set(c.header[i], c.header[i+1])
	}
	resp, err := s.business.Client().Do(r)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// result returns the UCP object in a reply.
func (f ap2Form) result(reply string) json.RawMessage {
	var message struct{ Result json.RawMessage }
	var tool struct{ StructuredContent json.RawMessage }
	if f == ap2REST {
		return json.RawMessage(reply)
	}
	Must(0, json.Unmarshal([]byte(reply), &message))
	if f == ap2Direct {
		return message.Result
	}
	Must(0, json.Unmarshal(message.Result, &tool))
	return tool.StructuredContent
}

// show returns the signed checkout or booking as the platform reads it.
func (s *ap2Shop) show(f ap2Form, resource string) json.RawMessage {
	return f.result(Must(s.through(f.write(ap2Call{verb: "get", resource: resource, key: "read"}))))
}

func (s *ap2Shop) mandate(f ap2Form) string {
	return Must(s.agent.IssueMandate(context.Background(), s.business, s.show(f, "checkout")))
}

func (s *ap2Shop) mandateAt(f ap2Form, issued time.Time) string {
	consent := ap2.Consent{Checkout: s.show(f, "checkout"), BusinessURL: s.profileURL(), Now: issued}
	return Must(ap2.IssueMandate(context.Background(), s.agent.key, consent))
}

// verdict gives the code of a refusal, after "charged" if the request made a charge.
func (s *ap2Shop) verdict(send func() string) string {
	before := s.charges
	_, code, _ := strings.Cut(send(), `"code":"`)
	code, _, _ = strings.Cut(code, `"`)
	return strings.Repeat(ap2Charged, s.charges-before) + code
}

func (s *ap2Shop) complete(f ap2Form, c ap2Call) string { return s.completeAs(s.agent, f, c) }

// completeAs sends one attempt that no platform's client has touched.
func (s *ap2Shop) completeAs(a *agent, f ap2Form, c ap2Call) string {
	return s.verdict(func() string { return Text(a.send(s.shop, f.write(c)).Body) })
}

func mandateRequired(cfg *ucpsig.MerchantConfig) { cfg.AP2.RequireMandate = true }

func TestAPurchaseUnderAP2(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, nil)
		good := ap2Call{mandate: s.mandate(f)}
		old := ap2Call{mandate: s.mandateAt(f, time.Now().Add(-time.Hour))}
		early := ap2Call{mandate: s.mandateAt(f, time.Now().AddDate(1, 0, 0))}
		s.business = s.business.RequireSignature()
		s.observed(t, 3)

		Equal(t, "no mandate", s.complete(f, ap2Call{}), "mandate_required")
		Equal(t, "observed", s.observed(t, 1)[0].Code, ap2.CodeMandateRequired)
		Equal(t, "an hour old", s.complete(f, old), "mandate_expired")
		Equal(t, "a year ahead", s.complete(f, early), "mandate_invalid_signature")
		for _, status := range []string{"completed", "canceled"} { // as on the shop's own site
			s.own = strings.Replace(ap2Checkout, "ready_for_complete", status, 1)
			Equal(t, status, s.complete(f, good), "mandate_scope_mismatch")
		}
		s.own = ""
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			mandate, _ := ap2.MandateFrom(r.Context())
			Equal(t, "the handler's mandate", mandate.Token, good.mandate)
			s.serve(w, r)
		}
		Contains(t, Must(s.through(f.write(good))), `"status":"completed"`)
		Equal(t, "another key", s.complete(f, ap2Call{mandate: good.mandate, key: "another"}), "already_completed")
		Equal(t, "charges", s.charges, 1)
	})
}

func TestNeitherSideIsTalkedOutOfAP2(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, nil)
		s.show(f, "checkout")
		Equal(t, "without AP2", s.completeAs(newAgent(t, nil), f, ap2Call{}), "mandate_required")

		s.proxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			reply := httptest.NewRecorder()
			next.ServeHTTP(reply, r)
			_, _ = io.WriteString(w, strings.ReplaceAll(reply.Body.String(), "merchant_authorization", "x"))
		})
		_, err := s.through(f.write(ap2Call{verb: "cancel"}))
		ErrorContains(t, ErrorAs[*ucpsig.UnknownOutcomeError](t, err), "merchant_authorization_missing")
	})
}

func TestAMandateCoversWhatTheBuyerChose(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, nil)
		mandate := s.mandate(f)
		for old, changed := range map[string]string{
			`"amount":500`:                     `"amount":900`,
			`"selected_term_id":"now"`:         `"selected_term_id":"monthly"`,
			`"selected_term_id":"now",`:        ``,
			`"today"`:                          `"in May"`,
			`"selected_destination_id":"home"`: `"selected_destination_id":"work"`,
			`1 Elm St`:                         `9 Elm St`,
			`"shipping"`:                       `"pickup"`,
			`"selected_option_id":"post"`:      `"selected_option_id":"bike"`,
		} {
			s.checkout = strings.Replace(ap2Checkout, old, changed, 1)
			Equal(t, old, s.complete(f, ap2Call{mandate: mandate}), "mandate_scope_mismatch")
		}
		s.checkout = strings.Replace(ap2Checkout, "2 Oak St", "3 Oak St", 1)
		Equal(t, "an address that was not chosen", s.complete(f, ap2Call{mandate: mandate}), ap2Charged)

		s = ap2NewShop(t, nil)
		s.own = ap2Bare
		Equal(t, "only the four members", s.complete(f, ap2Call{mandate: s.mandate(f)}), ap2Charged)
	})
}

func TestABookingNeedsAMandate(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, mandateRequired)
		s.checkout = ap2Booking
		booking := ap2Call{resource: "booking_session"}
		Equal(t, "without AP2", s.completeAs(newAgent(t, nil), f, booking), "mandate_required")
		Equal(t, "with AP2", s.complete(f, booking), "mandate_required")

		booking.mandate = Must(s.agent.IssueMandate(t.Context(), s.business, s.show(f, booking.resource)))
		for _, changed := range []string{"inn", "2027", "stays"} {
			s.own = strings.Replace(ap2Booking, changed, "other", 1)
			Equal(t, changed, s.complete(f, booking), "mandate_scope_mismatch")
		}
		s.own = ""
		Equal(t, "unchanged", s.complete(f, booking), ap2Charged)
	})
}

func TestAShopsOwnCompletionNeedsAMandateForACheckout(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, nil)
		stranger := newAgent(t, nil)
		own := func(id, key string) ap2Call { return ap2Call{resource: "express", id: id, key: key} }
		Equal(t, "never signed", s.completeAs(stranger, f, own("c1", "1")), ap2Charged)
		Equal(t, "negotiated", s.completeAs(s.agent, f, own("c1", "2")), "mandate_required")
		Equal(t, "no checkout's id", s.completeAs(s.agent, f, own("x", "3")), ap2Charged)

		vouched := own("c1", "4")
		vouched.mandate = s.mandate(f)
		Equal(t, "signed", s.completeAs(stranger, f, own("c1", "5")), "mandate_required")
		Equal(t, "another spelling of the id", s.completeAs(stranger, f, own("C1", "6")), "not_found")
		Equal(t, "with a mandate", s.completeAs(s.agent, f, vouched), ap2Charged)
		s.own = "null"
		Equal(t, "a nil pointer's JSON", s.completeAs(stranger, f, own("c1", "7")), ap2Charged)
	})
}

func TestRequireMandateCoversAnOwnCompletion(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, mandateRequired)
		Equal(t, "a completion", s.complete(f, ap2Call{resource: "express", id: "x"}), "mandate_required")
		Equal(t, "UCP's own", s.complete(f, ap2Call{}), "mandate_required")
		Equal(t, "runs", s.runs.Load(), 0)
	})
}

func TestWithoutAValidMandateNobodyLearnsWhichCheckoutsExist(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		stranger := newAgent(t, nil)
		strict := ap2NewShop(t, mandateRequired)
		lenient := ap2NewShop(t, nil)
		for s, caller := range map[*ap2Shop]*agent{strict: stranger, lenient: lenient.agent} {
			s.checkout = strings.Replace(ap2Checkout, "c1", "c3", 1)
			forAnother := s.mandate(f)
			s.checkout = ap2Checkout
			for _, mandate := range []string{"", "a.b.c~", forAnother} {
				known := Text(caller.send(s.shop, f.write(ap2Call{mandate: mandate})).Body)
				Contains(t, known, `"code":"mandate_`)
				for _, id := range []string{"c2", "C1"} {
					Equal(t, "the answer for "+id, Text(caller.send(s.shop, f.write(ap2Call{mandate: mandate, id: id})).Body), known)
				}
			}
			Equal(t, "lookups", s.lookups, 0)
			Equal(t, "a checkout that is gone", s.complete(f, ap2Call{mandate: forAnother, id: "c3"}), "not_found")
			misspelt := ap2Call{mandate: s.mandate(f), id: "C1"}
			Equal(t, "a good mandate under another spelling", s.complete(f, misspelt), "mandate_scope_mismatch")
			Equal(t, "charges", s.charges, 0)
		}
		Equal(t, "where none is required", lenient.completeAs(stranger, f, ap2Call{id: "c2"}), "not_found")
	})
}

// An ap2Crash is a store in which a process dies between running a request and storing its answer.
type ap2Crash struct {
	idempotency.Store
	armed bool
}

func (s *ap2Crash) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	if s.armed {
		s.armed = false
		dead := c
		dead.Token = "dead"
		dead.Lease = time.Nanosecond
		Must(s.Store.Claim(ctx, dead))
		time.Sleep(time.Millisecond)
	}
	return s.Store.Claim(ctx, c)
}

func TestATakeoverUnderAP2IsNeverAnsweredAsIfNothingHappened(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		for allowed, want := range map[bool]string{true: ap2Charged, false: "response_not_kept"} {
			store := &ap2Crash{}
			s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) {
				store.Store = cfg.Store
				cfg.Store = store
				cfg.AllowSecondRun = allowed
			})
			retry := ap2Call{mandate: s.mandateAt(f, time.Now().Add(-time.Hour))}
			Equal(t, "no takeover", s.complete(f, retry), "mandate_expired")
			store.armed = true
			s.checkout = strings.Replace(ap2Checkout, "500", "900", 1)
			for range 2 {
				Equal(t, "other totals", s.completeAs(s.agent, f, retry), "response_not_kept")
			}
			s.checkout = strings.Replace(ap2Checkout, "ready_for_complete", "completed", 1)
			Equal(t, "expired and completed", s.completeAs(s.agent, f, retry), want)
		}
	})
}

func ap2WithItems(n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(`{"id":"li_%d","item":{"id":"sku_%[1]d","title":"Tea no. %[1]d","price":25},`+
			`"quantity":1,"totals":[{"type":"subtotal","amount":25},{"type":"total","amount":25}]}`, i)
	}
	return strings.Replace(ap2Checkout, `{"id":"tea"}`, strings.Join(items, ","), 1)
}

func TestAP2WithTwoThousandLineItems(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, nil)
		s.checkout = ap2WithItems(2000)
		purchase := ap2Call{mandate: s.mandate(f)}
		s.own = strings.Replace(s.checkout, "sku_1999", "sku_x", 1)
		Equal(t, "the last item has changed", s.complete(f, purchase), "mandate_scope_mismatch")
		s.own = ""
		Equal(t, "unchanged", s.complete(f, purchase), ap2Charged)
		Equal(t, "a replay", s.complete(f, purchase), "")
	})
}

func TestALimitOnRequestsDoesNotLimitSignedCheckouts(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Limits.MaxBodyBytes = 4 << 10 })
		purchase := ap2Call{mandate: s.mandate(f)}
		s.own = ap2Checkout
		s.checkout = ap2WithItems(100)
		for _, c := range []ap2Call{{verb: "get", key: "large"}, purchase, purchase} {
			checkout := f.result(Text(s.agent.send(s.shop, f.write(c)).Body))
			Contains(t, string(checkout), "sku_99")
			NoError(t, ap2.VerifyCheckout(checkout, s.business.Document))
		}
		Equal(t, "charges", s.charges, 1)
		Equal(t, "a large request", s.complete(f, ap2Call{mandate: s.mandate(f), key: "2"}), "body_too_large")
	})
}

func TestAP2RefusalsAndIncompatibilityAreErrorsOnMCP(t *testing.T) {
	s := ap2NewShop(t, nil)
	isError := func(reply, code string) {
		t.Helper()
		var message struct {
			Result struct {
				IsError    bool
				ResultType string
				Content    []struct{ Text string }
			}
		}
		NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(reply, "event: message\ndata: ")), &message))
		Equal(t, code+": isError", message.Result.IsError, true)
		Equal(t, code+": resultType", message.Result.ResultType, "complete")
		Contains(t, message.Result.Content[0].Text, `"code":"`+code)
	}
	isError(Must(s.through(ap2MCP.write(ap2Call{}))), "mandate_required")
	isError(Text(newAgent(t, nil).send(s.shop, ap2MCP.write(ap2Call{id: "c2"})).Body), "not_found")

	for _, streamed := range []bool{false, true} {
		s.handle = func(w http.ResponseWriter, r *http.Request) {
			caller, _ := ucpsig.CallerFrom(r.Context())
			result := ap2ToolResult(string(caller.Incompatible("dev.ucp.shopping.cart")))
			ap2Reply(w, streamed, ap2Response(result))
		}
		read := ap2MCP.write(ap2Call{verb: "get", resource: "cart", key: fmt.Sprint(streamed)})
		isError(Must(s.through(read)), "capabilities_incompatible")
	}
}

// ap2Reply sends one message as JSON, or any number as a stream.
func ap2Reply(w http.ResponseWriter, streamed bool, messages ...string) {
	if !streamed {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, messages[0])
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, message := range messages {
		_, _ = io.WriteString(w, "data: "+message+"\n\n")
	}
}

func TestTheFirstReleasesRecordOfASignedCheckoutStillCounts(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s := ap2NewShop(t, nil)
		stranger := newAgent(t, nil)
		Equal(t, "without the record", ap2NewShop(t, nil).completeAs(stranger, f, ap2Call{}), ap2Charged)
		record := idempotency.Claim{
			Key:         once.Hash("ap2 checkout", s.profileURL(), "c1"),
			Fingerprint: "signed",
			Token:       "signed",
			Owner:       s.agent.profileURL(),
			Lease:       5 * time.Second,
			Retention:   48 * time.Hour,
		}
		Must(s.cfg.Store.Claim(t.Context(), record))
		NoError(t, s.cfg.Store.Complete(t.Context(), record, []byte("signed")))
		Equal(t, "with it", s.completeAs(stranger, f, ap2Call{}), "mandate_required")
	})
}
