package ucpsig_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const ap2Path = "/ucp/checkout-sessions/c1"

func ap2Gzip(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	Must(io.WriteString(w, text))
	Must(0, w.Close())
	return packed.String()
}

// ap2Read returns a GET of a path, or a call of a tool.
func ap2Read(target string) call {
	if strings.HasPrefix(target, "/") {
		return call{method: "GET", path: target}
	}
	return call{method: "POST", path: "/mcp", body: tool(target, "")}
}

func TestWhichResponsesAreSigned(t *testing.T) {
	const signed, kept, fails = "signed", "kept", "500 response_not_kept"
	large := strings.Replace(ap2Checkout, "{", "{"+strings.Repeat(" ", 4<<20), 1)
	s := ap2NewShop(t, nil)
	for _, test := range []struct {
		path                 string
		status               int
		body, kind, encoding string
		want                 string
	}{
		{path: ap2Path, status: 200, body: `{"checkout":` + ap2Checkout + `}`, kind: "text/plain", want: signed},
		{path: ap2Path, status: 200, body: `[1,` + ap2Checkout + `]`, encoding: "identity", want: signed},
		{path: ap2Path, status: 409, body: ap2Checkout, want: signed},
		{path: ap2Path, status: 200, body: `{"id":"c1"}`, want: signed},
		{path: ap2Path, status: 404, body: `{"id":"request_1"}`, want: kept},
		{path: ap2Path, status: 200, body: `[ {"state":"completed"} ]`, want: kept},
		{path: ap2Path, status: 304, encoding: "gzip", want: kept},
		{path: ap2Path, status: 400, body: `{"result":"{"}`, want: kept},
		{path: ap2Path, status: 502, body: `<html>`, want: kept},
		{path: ap2Path, status: 200, body: ap2Checkout + "x", want: fails},
		{path: ap2Path, status: 200, body: large, want: fails},
		{path: ap2Path, status: 200, body: ap2Gzip(large), encoding: "gzip", want: fails},
		{path: ap2Path, status: 200, body: ap2Gzip(ap2Checkout), encoding: "br", want: fails},
		{path: "/ucp/buy-now", status: 200, body: ap2Checkout, want: signed},
		{path: "/ucp/carts", status: 200, body: ap2Bare, kind: asJSON, want: kept},
		{path: "/ucp/orders", status: 200, body: `{"checkout_id":"c",` + ap2Checkout[1:], want: kept},
		{path: "/ucp/catalog", status: 200, body: large, kind: asJSON, want: kept},
		{path: "/ucp/catalog", status: 200, body: "{", want: kept},
		{path: "/ucp/notes.txt", status: 200, body: ap2Checkout, kind: "text/plain", want: kept},
	} {
		s.handle = replying(test.status, test.body, "Content-Type", test.kind, "Content-Encoding", test.encoding)
		resp := s.agent.send(s.shop, ap2Read(test.path))
		body := Text(resp.Body)
		got := Answer(resp.StatusCode, body)
		switch {
		case resp.StatusCode == test.status && body == test.body:
			got = kept
		case resp.StatusCode == test.status && strings.Contains(body, "merchant_authorization"):
			got = signed
		}
		Equal(t, fmt.Sprintf("%s %.60q", test.path, test.body), fmt.Sprintf("%.200s", got), test.want)
	}
}

func TestASignedCheckoutLosesTheHeadersOfItsOldBytes(t *testing.T) {
	s := ap2NewShop(t, nil)
	packed := ap2Gzip(ap2Checkout)
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		Equal(t, "Range", r.Header.Get("Range"), "")
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(http.StatusEarlyHints)
		replying(201, packed, "Content-Type", asJSON, "Content-Encoding", "gzip", "Content-Length", fmt.Sprint(len(packed)),
			"ETag", `"1"`, "Content-Digest", "x", "Location", "/a")(w, r)
		w.WriteHeader(http.StatusConflict)
	}
	for _, c := range []call{{path: "/ucp/checkout-sessions", header: []string{"Range", "bytes=1-"}}, ap2Read("/ucp/buy-now")} {
		resp := s.agent.send(s.shop, c)
		body := Text(resp.Body)
		NoError(t, ap2.VerifyCheckout([]byte(body), s.business.Document))
		resp.Header.Del("Date")
		want := fmt.Sprintf("201 map[Content-Length:[%d] Content-Type:[application/json] Location:[/a]]", len(body))
		Equal(t, "header", fmt.Sprint(resp.StatusCode, resp.Header), want)
	}
}

// An ap2KMS counts its signatures, and fails while it is down.
type ap2KMS struct {
	*ecdsa.PrivateKey
	down  atomic.Bool
	calls atomic.Int32
}

func (k *ap2KMS) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	k.calls.Add(1)
	if k.down.Load() {
		return nil, errors.New("down")
	}
	return k.PrivateKey.Sign(random, digest, opts)
}

func ap2NewShopOnKMS(t *testing.T) (*ap2Shop, *ap2KMS) {
	kms := &ap2KMS{PrivateKey: Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	return ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Keys = []*jwk.PrivateKey{Must(jwk.FromSigner(kms))} }), kms
}

func TestAToolsCheckoutIsSignedOnceAndCopied(t *testing.T) {
	s, kms := ap2NewShopOnKMS(t)
	before := kms.calls.Load()
	s.handle = framed(200, asJSON, ap2Output(ap2Checkout, `{"id":"c1"}`))
	ap2CheckSigned(t, s, s.agent.ask(s.shop, ap2Read("get_checkout")))
	Equal(t, "signatures", kms.calls.Load()-before, 1)
}

func TestAFailureOfTheKMSLosesNoOutcome(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		s, kms := ap2NewShopOnKMS(t)
		paying := f.write(ap2Call{mandate: s.mandate(f)})
		kms.down.Store(true)
		resp := s.agent.send(s.shop, paying)
		Equal(t, "in the outage", answer(resp, nil), "503 unavailable")
		Equal(t, "Retry-After and Idempotent-Ran", fmt.Sprint(resp.Header["Retry-After"], resp.Header["Idempotent-Ran"]), "[] [true]")
		kms.down.Store(false)
		NoError(t, ap2.VerifyCheckout(f.result(Text(s.agent.send(s.shop, paying).Body)), s.business.Document))
		Equal(t, "charges", s.charges, 1)
	})
}

func TestAReplayOutlastsItsMandateAndIsSignedWithTheCurrentKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTill(t, ap2AtTill)
		next := newKey()
		signed := Must(ap2.SignCheckout(t.Context(), s.cfg.Keys[0], []byte(ap2Checkout)))
		consent := ap2.Consent{Checkout: signed, BusinessURL: shopOrigin + "/.well-known/ucp"}
		paying := ap2MCP.write(ap2Call{mandate: Must(ap2.IssueMandate(t.Context(), s.buyer.Key, consent))}).body
		Contains(t, s.ask(paying, framed(200, asJSON, ap2Response(ap2Checkout))), "merchant_authorization")

		time.Sleep(time.Hour)
		ErrorContains(t, s.shop.SetKeys(Must(jwk.Generate(jwk.Ed25519))), "ES256 or ES384")
		NoError(t, s.shop.SetKeys(next))
		replay := ap2Direct.result(Text(s.serve(s.request(paying), mustNotRun(t)).Body))
		NoError(t, ap2.VerifyCheckout(replay, Must(profile.Parse(getProfile(s.shop.ProfileHandler(), "/").Body.Bytes()))))
	})
}

// ap2AtTill gives a till AP2, and the checkout c1.
func ap2AtTill(cfg *ucpsig.MerchantConfig) {
	cfg.Profile = ShopProfile(current, shopOrigin, Checkout, Mandates)
	cfg.AP2.Checkout = func(context.Context, string) ([]byte, error) { return []byte(ap2Checkout), nil }
	cfg.AP2.Trust = func(context.Context, string) bool { return true }
}

func TestAPaidCheckoutThatCannotBeSignedNeverLooksUnpaid(t *testing.T) {
	ap2EachForm(t, func(t *testing.T, f ap2Form) {
		var log strings.Builder
		s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
		paying := ap2Call{mandate: s.mandate(f)}
		s.observed(t, 1)
		s.own = ap2Checkout
		s.checkout = `{"order":{"number":9007199254740993},` + ap2Checkout[1:]
		for _, c := range []ap2Call{paying, paying, {verb: "get"}} {
			log.Reset()
			resp := s.agent.send(s.shop, f.write(c))
			body := Text(resp.Body)
			Equal(t, "status", resp.StatusCode, 500)
			Equal(t, "Retry-After and Idempotent-Ran", fmt.Sprint(resp.Header["Retry-After"], resp.Header["Idempotent-Ran"]), "[] [true]")
			Contains(t, body, "response_not_kept")
			Contains(t, body, "/order/number")
			Equal(t, body+" says that nothing ran", strings.Contains(body, "nothing") || strings.Contains(body, "retry_after"), false)
			Equal(t, "Failed", s.observed(t, 1)[0].Failed, true)
			Contains(t, log.String(), "/order/number")
		}
		paying.key = "another"
		Equal(t, "another key", s.complete(f, paying), "already_completed")
		Equal(t, "charges", s.charges, 1)
	})
}

// A marklessStore gives one answer to every claim of a mark.
type marklessStore struct {
	idempotency.Store
	state idempotency.State
	err   error
}

func (s marklessStore) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	if c.Fingerprint == "turn" || len(c.Fingerprint) == 64 {
		return s.Store.Claim(ctx, c)
	}
	return idempotency.Record{State: s.state}, s.err
}

func TestAP2FailsClosedWithoutItsMarks(t *testing.T) {
	for _, store := range []marklessStore{{state: idempotency.Conflict}, {err: io.ErrClosedPipe}} {
		s := ap2NewShop(t, func(cfg *ucpsig.MerchantConfig) {
			store.Store = cfg.Store
			cfg.Store = store
		})
		Equal(t, "signing", s.agent.ask(s.shop, ap2Read(ap2Path)), "503 unavailable")
		if store.err != nil {
			Contains(t, Text(newAgent(t, nil).send(s.shop, call{}).Body), "the record of signed checkouts is unavailable")
		}
		Equal(t, "charges", s.charges, 0)
		for _, status := range []string{"completed", "canceled"} {
			s.checkout = strings.Replace(ap2Checkout, "ready_for_complete", status, 1)
			Contains(t, s.agent.ask(s.shop, ap2Read(ap2Path)), "merchant_authorization")
		}
	}
}

func TestEventsFlowOnAsTheyAreSigned(t *testing.T) {
	const progress = ": hello\n\nid: 1\ndata: {\"method\":\ndata: \"progress\"}\n\n"
	s := ap2NewShop(t, nil)
	arrived := make(chan struct{})
	s.handle = func(w http.ResponseWriter, r *http.Request) {
		replying(200, strings.ReplaceAll(progress, "\n", "\r\n"), "Content-Type", asEvents, "Content-Length", "5")(w, r)
		<-arrived
		unfinished := "data: " + ap2Response(strings.Replace(ap2Checkout, "[", "[\ndata: ", 1))
		Must(io.Copy(w, iotest.OneByteReader(strings.NewReader(unfinished))))
	}
	resp := s.agent.send(s.shop, ap2Read("get_checkout"))
	first := make([]byte, len(progress))
	Must(io.ReadFull(resp.Body, first))
	close(arrived)
	Equal(t, "before the result", string(first), progress)
	result := ap2Direct.result(strings.ReplaceAll(Text(resp.Body), "data: ", ""))
	NoError(t, ap2.VerifyCheckout(result, s.business.Document))
}

func TestAStreamThatCannotBeSignedEndsInAnError(t *testing.T) {
	s := ap2NewShop(t, nil)
	event := "data: " + ap2Response(ap2Checkout) + "\n\n"
	for reason, reply := range map[string]http.HandlerFunc{
		"repeats a name": replying(200, strings.Replace(event, `"currency"`, `"id"`, 1)+event+event, "Content-Type", asEvents),
		"larger than":    replying(200, "data: "+strings.Repeat(" ", 4<<20)+event, "Content-Type", asEvents),
		"compressed":     replying(200, ap2Gzip(event), "Content-Type", asEvents, "Content-Encoding", "gzip"),
	} {
		s.handle = reply
		body := Text(s.agent.send(s.shop, ap2Read("get_checkout")).Body)
		Contains(t, body, `data: {"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"the request has run`)
		Contains(t, body, reason)
		Equal(t, "events", strings.Count(body, "data: "), 1)
		Equal(t, "code", s.observed(t, 1)[0].Code, "response_not_kept")
	}
}
