package ucpsig_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const ap2Missing, ap2Invalid = "merchant_authorization_missing", "merchant_authorization_invalid"

// ap2Output returns a tool's response whose text may differ from its structured content.
func ap2Output(structured, text string) string {
	return ap2Response(fmt.Sprintf(`{"structuredContent":%s,"content":[{"type":"text","text":%s}]}`, structured, Must(json.Marshal(text))))
}

func (s *ap2Shop) sign(checkout string) string {
	return string(Must(ap2.SignCheckout(context.Background(), s.key, []byte(checkout))))
}

// check answers a call in the shop's place. It returns what the platform's caller could read,
// and "ok" or the code in a *signature.ResponseError.
func (s *ap2Shop) check(c call, forged http.HandlerFunc) (seen, outcome string) {
	s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { forged(w, r) })
	seen, err := s.through(c)
	if refused, ok := errors.AsType[*signature.ResponseError](err); ok {
		return seen, string(refused.Err.Code)
	}
	if err != nil {
		return seen, err.Error()
	}
	return seen, "ok"
}

func TestThePlatformSeesOnlySignedCheckouts(t *testing.T) {
	const envelope = `{"ucp":{"status":"error"},"status":"requires_escalation","messages":[{"code":"out_of_stock"}]}`
	const get = "get_checkout"
	s := ap2NewShop(t, nil)
	good := s.sign(ap2Checkout)
	cheaper := s.sign(strings.Replace(ap2Checkout, "500", "100", 1))
	another := s.sign(strings.Replace(ap2Checkout, "c1", "c2", 1))
	both := "[" + good + "," + another + "]"
	padding := strings.Repeat(" ", 4<<20)
	for _, test := range [][3]string{
		{ap2Path, good, "ok"},
		{ap2Path, envelope, "ok"},
		{ap2Path, ap2Checkout, ap2Missing},
		{ap2Path, strings.Replace(good, ":500", ":5", 1), ap2Invalid},
		{ap2Path, "\ufeff " + ap2Checkout, ap2Missing},
		{ap2Path, `{"ucp":{"status":"error"},"jsonrpc":"2.0","Totals":[]}`, ap2Missing},
		{ap2Path, `{"status":"x","STATUS":"completed"}`, ap2Missing},
		{ap2Path, `{"checkout":` + good + `,"totals":[]}`, ap2Missing},
		{ap2Path, `{"checkout":` + good + `,"Checkout":{"continue_url":"x"}}`, ap2Invalid},
		{ap2Path, ap2Checkout + "}", ap2Invalid},
		{ap2Path, "[" + ap2Checkout + "]]", ap2Invalid},
		{ap2Path, "[" + ap2Checkout + "," + good + "]", ap2Missing},
		{ap2Path, "[" + strings.Repeat(good+",", 256) + good + "]", ap2Invalid},
		{ap2Path, good + padding, "body_too_large"},
		{"/ucp/carts/1", ap2Bare, "ok"},
		{"/ucp/buy-now", ap2Checkout, ap2Missing},
		{"get_cart", ap2Output(ap2Bare, ap2Bare), "ok"},
		{get, ap2Output(ap2Bare, ""), ap2Missing},
		{get, ap2Output(good, good), "ok"},
		{get, ap2Output(`{"checkout":`+good+`}`, "[ok] Some tea"), "ok"},
		{get, ap2Output(both, both), "ok"},
		{get, ap2Output(envelope, envelope), "ok"},
		{get, `{"jsonrpc":"2.0","id":1,"error":{"code":-32000}}`, "ok"},
		{get, ap2Output(good, ap2Checkout), ap2Missing},
		{get, ap2Output(good, cheaper), ap2Invalid},
		{get, ap2Output(good, another), ap2Invalid},
		{get, ap2Output(good, ap2Checkout+"."), ap2Invalid},
		{get, ap2Output("null", `{"checkout":`+ap2Checkout+`}`), ap2Missing},
		{get, ap2Response(ap2Checkout), ap2Missing},
		{get, ap2Response(`{"content":[{"resource":{"text":"{\"totals\":[]}"}}]}`), ap2Missing},
	} {
		target, body, want := test[0], test[1], test[2]
		for _, kind := range []string{asJSON, asEvents} {
			seen, outcome := s.check(ap2Read(target), framed(200, kind, body))
			Equal(t, fmt.Sprintf("%s %s %.200s", kind, target, body), outcome, want)
			if want == "ok" {
				Contains(t, seen, body)
			} else {
				Equal(t, "what the caller saw", seen, "")
			}
		}
	}
	for kind, want := range map[string]string{asJSON: "ok", asEvents: "body_too_large"} { // an event has to fit
		_, outcome := s.check(ap2Read("/ucp/catalog"), framed(200, kind, ap2Bare+padding))
		Equal(t, "a large catalog as "+kind, outcome, want)
	}
}

func TestHeadersCannotTurnThePlatformsCheckOff(t *testing.T) {
	s := ap2NewShop(t, nil)
	for name, test := range map[string]struct {
		target, body string
		header       []string
		want         string
	}{
		"as HTML":           {target: ap2Path, body: ap2Checkout, header: []string{"Content-Type", "text/html"}, want: ap2Missing},
		"a page elsewhere":  {target: "/ucp/page", body: ap2Checkout, header: []string{"Content-Type", "text/html"}, want: "ok"},
		"packed":            {target: ap2Path, body: ap2Gzip(ap2Checkout), header: []string{"Content-Encoding", "GZIP"}, want: ap2Missing},
		"packed and signed": {target: ap2Path, body: ap2Gzip(s.sign(ap2Checkout)), header: []string{"Content-Encoding", "gzip"}, want: "ok"},
		"in another coding": {target: ap2Path, body: "?", header: []string{"Content-Encoding", "br"}, want: ap2Invalid},
		"cut short":         {target: ap2Path, body: "{", header: []string{"Content-Length", "9"}, want: "invalid_request"},
		"a packed stream": {
			target: "get_checkout", body: "?", header: []string{"Content-Encoding", "br", "Content-Type", asEvents}, want: ap2Invalid,
		},
	} {
		_, outcome := s.check(ap2Read(test.target), replying(409, test.body, test.header...))
		Equal(t, name, outcome, test.want)
	}
	_, outcome := s.check(ap2Read("get_checkout"), func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/mcp" {
			http.Redirect(w, r, "/elsewhere", http.StatusSeeOther)
			return
		}
		replying(200, ap2Gzip(ap2Bare), "Content-Encoding", "gzip")(w, r)
	})
	Equal(t, "after a redirect", outcome, ap2Missing)
}

func TestAResumedStreamHidesNoCheckoutInItsFraming(t *testing.T) {
	s := ap2NewShop(t, nil)
	resuming := call{method: "GET", path: "/mcp", header: []string{"Last-Event-ID", "0"}}
	for stream, want := range map[string][2]string{
		": ping\r\rid: 1\rdata: 1\r\rdata: " + ap2Bare + "\r\r": {": ping\n\nid: 1\ndata: 1\n\n", ap2Missing},
		"\ufeffdata:" + ap2Bare:                                 {"", ap2Missing},
		"data: {\r\ndata: \"totals\":[]}\r\n":                   {"", ap2Missing},
		"\n\ufeffdata: " + ap2Bare + "\n data: 1\n" + ap2Bare:   {"\n\n", "ok"},
	} {
		seen, outcome := s.check(resuming, replying(200, stream, "Content-Type", asEvents))
		Equal(t, stream, [2]string{seen, outcome}, want)
	}
}

func TestCheckedEventsArriveBeforeTheStreamEnds(t *testing.T) {
	const event = "data: 1\n\n"
	s := ap2NewShop(t, nil)
	more := make(chan struct{})
	defer close(more)
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		replying(200, event, "Content-Type", asEvents)(w, r)
		<-more
	}
	first := make([]byte, len(event))
	Must(io.ReadFull(Must(s.business.Client().Get(s.url+"/mcp")).Body, first))
	Equal(t, "the first event", string(first), event)
}

func TestThePlatformAsksForTheProfileByTheCheckoutsKey(t *testing.T) {
	s := ap2NewShop(t, nil)
	s.business = newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profile = AgentProfile(current, "", Checkout, Mandates)
		cfg.Retry.Attempts = 1
		cfg.Profiles = profileFunc(func(url, keyID string) (*profile.Document, error) {
			if keyID == s.key.ID() {
				return nil, profile.ErrUnreachable
			}
			return publishedAt(url), nil
		})
	}).discover(s.shop)
	_, outcome := s.check(ap2Read(ap2Path), framed(200, asJSON, s.sign(ap2Checkout)))
	Equal(t, "outcome", outcome, "profile_unreachable")
}

// Whatever a handler writes, the platform accepts the checkouts in what the merchant makes of it.
func FuzzAP2Responses(f *testing.F) {
	f.Add(ap2Output(ap2Checkout, `{"checkout":{"id":"c1"}}`), asJSON)
	f.Add("id: 1\r\ndata: "+ap2Output("null", ap2Checkout)+"\n\n: bye", asEvents)
	f.Fuzz(func(t *testing.T, body, kind string) {
		s := ap2NewShop(t, nil)
		if kind != asEvents {
			kind = asJSON
		}
		s.handle = replying(200, body, "Content-Type", kind)
		_, err := s.through(ap2Read("get_checkout"))
		if _, isRefused := errors.AsType[*signature.ResponseError](err); isRefused {
			t.Fatal(err)
		}
	})
}
