package webhook_test

import (
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
	"github.com/ucpsig/ucpsig/webhook"
)

const (
	shopURL = "https://shop.example/.well-known/ucp"
	hookURL = "https://agent.example/hooks"
	order   = `{"id":"1001","checkout_id":"c1"}`
)

// A platform records what its handler is told.
type platform struct {
	http.Handler
	events []webhook.Event
	handle http.HandlerFunc
}

func newPlatform(cfg webhook.ReceiverConfig) *platform {
	if cfg.Owner == nil {
		cfg.Owner = func(_ context.Context, c webhook.Claim) (string, error) { return c.Signer, nil }
	}
	p := new(platform)
	p.Handler = Must(webhook.NewReceiver(cfg)).Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		event, _ := webhook.EventFrom(r.Context())
		if p.events = append(p.events, event); p.handle != nil {
			p.handle(w, r)
		}
	}))
	return p
}

func (p *platform) take(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, r)
	return w
}

func (p *platform) answer(r *http.Request) string {
	w := p.take(r)
	return strings.TrimSpace(fmt.Sprint(w.Code, " ", Code(w.Body.String())))
}

func verifierFor(cfg signature.VerifierConfig, shops ...*signaturetest.Party) *signature.Verifier {
	cfg.Origins, cfg.Profiles = []string{"https://agent.example"}, cmp.Or(cfg.Profiles, signaturetest.Profiles(shops...))
	return Must(signature.NewVerifier(cfg))
}

func newPair(t testing.TB, cfg webhook.ReceiverConfig) (*signaturetest.Party, *platform) {
	shop := signaturetest.NewParty(t, shopURL)
	cfg.Verifier = verifierFor(signature.VerifierConfig{}, shop)
	return shop, newPlatform(cfg)
}

func conformanceConfig(c Case) webhook.ReceiverConfig {
	return webhook.ReceiverConfig{
		Verifier: Must(signature.NewVerifier(signature.VerifierConfig{
			Origins: []string{c.Origin}, StrippedPrefix: c.StrippedPrefix, Profiles: profile.Static(c.Documents()), Now: c.Clock,
		})),
		Owner: func(_ context.Context, claim webhook.Claim) (string, error) {
			if owner, ok := c.Orders[claim.OrderID]; ok {
				return owner, nil
			}
			return "", webhook.ErrUnknownOrder
		},
	}
}

func TestConformance(t *testing.T) {
	for _, c := range Cases(t, "webhook") {
		t.Run(c.Name, func(t *testing.T) {
			p := newPlatform(conformanceConfig(c))
			w := p.take(Request(c.Message))
			Equal(t, "status", w.Code, c.Want.Status)
			if code := Code(w.Body.String()); len(c.Want.Codes) > 0 && !slices.Contains(c.Want.Codes, code) {
				t.Errorf("code = %s; want one of %s", code, c.Want.Codes)
			}
			Equal(t, "the handler ran", len(p.events) == 1, c.Want.Status == http.StatusAccepted)
			for _, e := range p.events {
				Equal(t, "order and event", e.OrderID+" "+e.ID, c.Want.OrderID+" "+c.Want.EventID)
			}
		})
	}
}

func TestUncoveredAgentNeedsItsOption(t *testing.T) {
	waived := 0
	for _, c := range Cases(t, "webhook") {
		cfg := conformanceConfig(c)
		named := strings.Contains(newPlatform(cfg).take(Request(c.Message)).Body.String(), "AllowUncoveredAgent")
		cfg.AllowUncoveredAgent = true
		want := c.Want.Status
		if named {
			want = http.StatusAccepted
			waived++
		}
		Equal(t, c.Name, newPlatform(cfg).take(Request(c.Message)).Code, want)
	}
	Equal(t, "a case names the option", waived > 0, true)
}

func TestWhichOrder(t *testing.T) {
	for body, want := range map[string]string{
		order:                                            "1001 c1",
		`{"order":{"id":"7","checkout_id":"c"}}`:         "7 c",
		`{"order_id":"7"}`:                               "7 ",
		`{"id":"7","order_id":"\u0037"}`:                 "7 ",
		`{"id":"7","line_items":[{"id":"8"}]}`:           "7 ",
		`{"id":"7","checkout_id":"a","Checkout_ID":"b"}`: "7 ",
		`{}`: "", `[]`: "", `{"id":7}`: "", `{"id":""}`: "", `{"id":"7"} {"id":"8"}`: "", `{"id":"7"`: "",
		`{"id":"7","order_id":"8"}`: "", `{"id":"7","id":"8"}`: "", `{"id":"7","ID":"8"}`: "", `{"id":"7","\u0069d":"8"}`: "",
		`{"id":"7","order":{"id":"8"}}`: "", `{"id":"7","Order":{"id":"8"}}`: "", `{"id":"\ud800"}`: "",
	} {
		claimed := ""
		shop, p := newPair(t, webhook.ReceiverConfig{Owner: func(_ context.Context, c webhook.Claim) (string, error) {
			claimed = c.OrderID + " " + c.CheckoutID
			return c.Signer, nil
		}})
		Equal(t, body+": refused", p.answer(shop.NewRequest("POST", hookURL, body)) == "400 invalid_request", want == "")
		Equal(t, body, claimed, want)
	}
}

func TestOwnership(t *testing.T) {
	var refusals []string
	for _, test := range []struct {
		owner string
		err   error
		want  int
	}{
		{"HTTPS://Shop.Example:443/.well-known/ucp", nil, 202},
		{"https://other.example/.well-known/ucp", nil, 403},
		{"", nil, 403},
		{shopURL, fmt.Errorf("lookup: %w", webhook.ErrUnknownOrder), 403},
		{shopURL, errors.New("not committed yet"), 503},
	} {
		shop, p := newPair(t, webhook.ReceiverConfig{Owner: func(context.Context, webhook.Claim) (string, error) { return test.owner, test.err }})
		w := p.take(shop.NewRequest("POST", hookURL, order))
		Equal(t, "status", w.Code, test.want)
		Equal(t, "the handler ran", len(p.events) == 1, test.want == 202)
		if w.Code == 403 {
			refusals = append(refusals, w.Body.String())
		}
	}
	Equal(t, "kinds of 403", len(slices.Compact(refusals)), 1)
}

type failingSource struct{ err error }

func (s failingSource) Profile(context.Context, string, string) (*profile.Document, error) {
	return nil, s.err
}

type failingStore struct{ idempotency.Store }

func (failingStore) Claim(context.Context, idempotency.Claim) (idempotency.Record, error) {
	return idempotency.Record{}, errors.New("down")
}

func TestOutagesGet503AndTheRest401(t *testing.T) {
	shop, p := newPair(t, webhook.ReceiverConfig{Store: failingStore{}})
	Equal(t, "store", p.answer(shop.NewRequest("POST", hookURL, order)), "503 unavailable")
	for err, want := range map[error]string{
		profile.ErrUnreachable: "503 profile_unreachable", profile.ErrBusy: "503 unavailable",
		profile.ErrMalformed: "401 profile_malformed", profile.ErrNotTrusted: "401 profile_not_trusted",
	} {
		p := newPlatform(webhook.ReceiverConfig{Verifier: verifierFor(signature.VerifierConfig{Profiles: failingSource{err}})})
		Equal(t, err.Error(), p.answer(shop.NewRequest("POST", hookURL, order)), want)
	}
}

func TestSignatureIsNeverOptional(t *testing.T) {
	p := newPlatform(webhook.ReceiverConfig{Verifier: verifierFor(signature.VerifierConfig{
		AllowAnonymous: true, InsecureReportOnly: true,
		Credentials: func(*http.Request) (signature.Credentials, error) {
			return signature.Credentials{Profile: shopURL}, nil
		},
	}, signaturetest.NewParty(t, shopURL))})
	r := httptest.NewRequest("POST", hookURL, strings.NewReader(order))
	r.Header.Set("UCP-Agent", `profile="`+shopURL+`"`)
	Equal(t, "answer", p.answer(r), "401 signature_missing")
}

func TestEventHeadersAreBelievedOnlyWhenCovered(t *testing.T) {
	const body = `{"id":"1001","event_id":"from-body"}`
	headers := []string{"Webhook-Id", "from-header", "Webhook-Timestamp", "1700000000"}
	for _, require := range []bool{false, true} {
		shop, p := newPair(t, webhook.ReceiverConfig{RequireEventHeaders: require})
		Equal(t, "covered", p.answer(shop.NewRequest("POST", hookURL, body, headers...)), "202")
		Equal(t, "event", fmt.Sprint(p.events[0].ID, " ", p.events[0].Time.Unix()), "from-header 1700000000")

		added := shop.NewRequest("POST", hookURL, body)
		added.Header.Set(headers[0], headers[1])
		added.Header.Set(headers[2], headers[3])
		if got := p.answer(added); require {
			Equal(t, "uncovered", got, "401 signature_invalid")
			Equal(t, "milliseconds", p.answer(shop.NewRequest("POST", hookURL, body, headers[0], "e", headers[2], "1700000000000")), "400 invalid_request")
		} else {
			Equal(t, "id", p.events[1].ID, "from-body")
			Equal(t, "time", p.events[1].Time, time.Time{})
		}
	}
}

func TestDuplicates(t *testing.T) {
	shop, other := signaturetest.NewParty(t, shopURL), signaturetest.NewParty(t, "https://other.example/.well-known/ucp")
	p := newPlatform(webhook.ReceiverConfig{Verifier: verifierFor(signature.VerifierConfig{}, shop, other)})
	deliver := func(what string, from *signaturetest.Party, id, body, want string, runs int) {
		t.Helper()
		Equal(t, what, p.answer(from.NewRequest("POST", hookURL, body, "Webhook-Id", id)), want)
		Equal(t, what+": runs", len(p.events), runs)
	}
	p.handle = func(w http.ResponseWriter, _ *http.Request) {
		deliver("in flight", shop, "e1", order, "503 unavailable", 1)
		w.WriteHeader(http.StatusInternalServerError)
	}
	deliver("failing", shop, "e1", order, "500", 1)
	p.handle = func(http.ResponseWriter, *http.Request) { panic("lost") }
	func() {
		defer func() { Equal(t, "panic", recover(), "lost") }()
		deliver("panicking", shop, "e1", order, "", 2)
	}()
	p.handle = nil
	deliver("after failures", shop, "e1", order, "202", 3)
	deliver("duplicate", shop, "e1", order, "202", 3)
	deliver("reused id", shop, "e1", `{"id":"1001","shipped":true}`, "202", 4)
	deliver("another id", shop, "e2", order, "202", 5)
	deliver("another signer", other, "e1", order, "202", 6)
}

func TestTheHandlerGetsTheSignerAndTheBody(t *testing.T) {
	shop, p := newPair(t, webhook.ReceiverConfig{})
	p.handle = func(w http.ResponseWriter, r *http.Request) {
		id, _ := signature.IdentityFrom(r.Context())
		_, _ = io.WriteString(w, id.Profile+Text(r.Body))
	}
	Equal(t, "answer", p.take(shop.NewRequest("POST", hookURL, order)).Body.String(), shopURL+order)
	Equal(t, "event", p.events[0].OrderID+string(p.events[0].Body), "1001"+order)
}

func TestARefusalNamesItsCauseAndItsSender(t *testing.T) {
	shop, forger := signaturetest.NewParty(t, shopURL), signaturetest.NewParty(t, shopURL)
	var packed strings.Builder
	packer := gzip.NewWriter(&packed)
	Must(io.WriteString(packer, order))
	NoError(t, packer.Close())
	const verified = "profile=" + shopURL + " verified=true"
	for _, test := range []struct {
		from                  *signaturetest.Party
		body, encoding, owner string
		answer, told, logged  string
	}{
		{shop, packed.String(), "gzip", shopURL, "400 invalid_request", "the body is compressed", verified},
		{shop, order, "", "https://shop.example", "503 unavailable", "by its origin", `Owner function returned \"https://shop.example\"`},
		{shop, order, "", "https://SHOP.example:443/", "503 unavailable", "by its origin", verified},
		{shop, order, "", "https://other.example", "403 order_not_owned", "not known to belong", "is not a business's profile URL"},
		{shop, order, "", "shop.example", "403 order_not_owned", "not known to belong", "is not a business's profile URL"},
		{shop, order, "", "", "403 order_not_owned", "not known to belong", verified},
		{forger, order, "", shopURL, "401 key_not_found", "kid", "profile=" + shopURL + " verified=false"},
	} {
		var log strings.Builder
		p := newPlatform(webhook.ReceiverConfig{
			Verifier: verifierFor(signature.VerifierConfig{}, shop),
			Owner:    func(context.Context, webhook.Claim) (string, error) { return test.owner, nil },
			Logger:   slog.New(slog.NewTextHandler(&log, nil)),
		})
		w := p.take(test.from.NewRequest("POST", hookURL+"?secret", test.body, "Content-Encoding", test.encoding))
		Equal(t, test.owner, Answer(w.Code, w.Body.String()), test.answer)
		Contains(t, w.Body.String(), test.told)
		Contains(t, log.String(), test.logged)
		Equal(t, "the log has the query", strings.Contains(log.String(), "secret"), false)
	}
}

// FuzzOrder holds the order whose owner was checked against what an application
// would read with encoding/json.
func FuzzOrder(f *testing.F) {
	for _, seed := range []string{order, `{"order":{"id":"7"},"order_id":"7"}`, `{"id":"7","ID":"8"}`, `{"id":"7","order":null}`} {
		f.Add(seed)
	}
	shop := signaturetest.NewParty(f, shopURL)
	verifier := verifierFor(signature.VerifierConfig{}, shop)
	f.Fuzz(func(t *testing.T, body string) {
		r := Must(http.NewRequest("POST", hookURL, strings.NewReader(body)))
		NoError(t, shop.Signer.SignRequest(r))
		p := newPlatform(webhook.ReceiverConfig{Verifier: verifier})
		if p.answer(r) != "202" {
			return
		}
		event := p.events[0]
		var read struct {
			ID      string
			OrderID string `json:"order_id"`
			Order   struct{ ID string }
		}
		_ = json.Unmarshal([]byte(body), &read) // a member of another type stays empty
		for _, id := range []string{read.ID, read.OrderID, read.Order.ID, cmp.Or(read.ID, read.OrderID, read.Order.ID, "none")} {
			if id != "" && id != event.OrderID {
				t.Errorf("order %q was checked, but the application reads %q", event.OrderID, id)
			}
		}
	})
}
