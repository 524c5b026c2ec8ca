package mcpauth_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/mcpauth"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const keyed = `"idempotency-key":"k"`

// round returns complete_checkout with further members in its params.
func round(id, members string) string {
	return strings.Replace(call(id, "complete_checkout", keyed), `"arguments"`, members+`"arguments"`, 1)
}

func sender(t *testing.T, handler http.HandlerFunc) func(body string) *httptest.ResponseRecorder {
	agent := signaturetest.NewParty(t, agentURL)
	h := guarded(agent, idempotency.MemoryConfig{}, handler)
	return func(body string) *httptest.ResponseRecorder {
		return agent.Do(h, "POST", endpoint, body, "Idempotency-Key", "k", "Mcp-Session-Id", "s")
	}
}

func TestACallWithNoKeyInMetaIsNotStored(t *testing.T) {
	ran := 0
	send := sender(t, func(http.ResponseWriter, *http.Request) { ran++ })
	send(call("1", "get_checkout", ""))
	send(call("1", "get_checkout", ""))
	Equal(t, "runs", ran, 2)
}

func TestRoundsOfOneCallChargeOnce(t *testing.T) {
	for kind, form := range map[string]string{"application/json": "%s", "text/event-stream": "data: %s\n\n"} {
		charges := 0
		send := sender(t, func(w http.ResponseWriter, r *http.Request) {
			result := `{"resultType":"input_required"}`
			if strings.Contains(Text(r.Body), "inputResponses") {
				charges++
				result = `{"paid":true}`
			}
			w.Header().Set("Content-Type", kind)
			w.Header().Set("Mcp-Session-Id", "s")
			_, _ = fmt.Fprintf(w, form, `{"id":1,"result":`+result+`}`)
		})
		const yes, paid = `"inputResponses":{"ok":true},`, `{"id":7,"result":{"paid":true}}`
		Contains(t, send(round("1", `"_meta":{"progressToken":1},`)).Body.String(), "input_required")
		first := send(round("1", yes+`"requestState":"a",`))
		Contains(t, first.Body.String(), "paid")
		for _, members := range []string{yes + `"requestState":"b","_meta":{"progressToken":2},`, ""} {
			w := send(round("7", members))
			Contains(t, w.Body.String(), paid)
			Equal(t, "headers", fmt.Sprint(w.Header()), "map[Content-Type:["+kind+"] Idempotent-Replayed:[true]]")
		}
		Equal(t, "other answers", summary(send(round("3", `"inputResponses":{"ok":false},`))), "409 2.0 3 {-32000 {idempotency_conflict 0}}")
		Equal(t, "a notification", send(strings.Replace(round("1", ""), `,"id":1`, "", 1)).Code, 409)
		Equal(t, "charges", charges, 1)
		Equal(t, "the first's headers", len(first.Header()), 2)
	}
}

func TestWhichErrorsLeaveTheKeyFree(t *testing.T) {
	for status, runs := range map[int]int{400: 2, 401: 2, 200: 1, 409: 1, 500: 1} {
		ran := 0
		send := sender(t, func(w http.ResponseWriter, _ *http.Request) {
			ran++
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"error":{"code":-32022}}`)
		})
		send(round("1", ""))
		send(round("2", ""))
		Equal(t, fmt.Sprint("runs after ", status), ran, runs)
	}
}

func TestACompressedResultIsNotReplayedUnderTheOldID(t *testing.T) {
	send := sender(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = io.WriteString(w, "packed")
	})
	send(round("1", ""))
	Contains(t, send(round("2", "")).Body.String(), "response_not_kept")
}

// The release at 92d28ba stored this key and fingerprint for the call below.
const (
	releasedKey         = "c550b651bc240988c9c1ebe00beba5c55684d4ef300e298b4f5ab63d3fa668a7"
	releasedFingerprint = "e8fffdb01b43af6a22c7e00e96cded7851f78ddcf5e49b2f10cc62996e90f782"
)

func TestAReleasedRecordStillReplays(t *testing.T) {
	agent, store := signaturetest.NewParty(t, agentURL), idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	c := idempotency.Claim{Key: releasedKey, Fingerprint: releasedFingerprint, Token: "t", Lease: 1 << 40, Retention: 1 << 40}
	Must(store.Claim(t.Context(), c))
	NoError(t, store.Complete(t.Context(), c, []byte("\x01\xc8\x01\x00"+`{"id":1,"result":{}}`)))
	h := Must(mcpauth.New(mcpauth.Config{Verifier: agent.Verifier("https://shop.example"), Idempotency: idempotency.Config{Store: store}})).Middleware(http.NotFoundHandler())
	w := agent.Do(h, "POST", endpoint, round("2", `"_meta": {"progressToken":1}, `), "Idempotency-Key", "k")
	Equal(t, "replay", w.Body.String(), `{"id":2,"result":{}}`)
}

func TestAPolledStreamKeepsItsResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for last, want := range map[int]string{200: `data: {"id":2,"result":{}}`, 409: "response_not_kept"} {
			var polls []string
			send := sender(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				switch polls = append(polls, r.Method+r.Header.Get("Last-Event-ID")); len(polls) {
				case 1, 2:
					_, _ = fmt.Fprintf(w, "id: e%d\ndata:\n\n", len(polls))
				case 3: // nothing new yet
				default:
					w.WriteHeader(last)
					_, _ = io.WriteString(w, "id: e3\ndata: {\"id\":1,\"result\":{}}\n\n")
				}
			})
			Equal(t, "the first client has the result", strings.Contains(send(round("1", "")).Body.String(), "result"), last == 200)
			Contains(t, send(round("2", "")).Body.String(), want)
			Equal(t, "requests", fmt.Sprint(polls), "[POST GETe1 GETe2 GETe2]")
		}
	})
}

func TestABoundReplyVerifiesWhenTheKeyWasOnlyInMeta(t *testing.T) {
	const shopURL = "https://shop.example/.well-known/ucp"
	shop := signaturetest.NewParty(t, shopURL)
	verifier := Must(signature.NewVerifier(signature.VerifierConfig{Origins: []string{"https://shop.example"}, AllowAnonymous: true}))
	h := Must(mcpauth.New(mcpauth.Config{
		Verifier:    verifier,
		Idempotency: idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Scope: func(*http.Request) string { return "all" }},
		Responses:   Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: shop.Signer, BindRequest: true, Verifier: verifier})),
	})).Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Idempotency-Key"))
	}))
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest("POST", endpoint, strings.NewReader(round("1", ""))))
	resp := w.Result()
	resp.Request = Must(http.NewRequest("POST", endpoint, nil))
	Must(Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Profiles: signaturetest.Profiles(shop), RequireBinding: true})).VerifyResponse(t.Context(), resp, shopURL))
	Equal(t, "the handler's key", Text(resp.Body), "k")
}

func TestTransportsAndKeys(t *testing.T) {
	var key, body string
	wire := RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		key, body = r.Header.Get("Idempotency-Key"), Text(r.Body)
		return &http.Response{StatusCode: 204, Body: http.NoBody}, nil
	})
	send := func(ctx context.Context, through http.RoundTripper, call string) error {
		key, body = "", ""
		_, err := through.RoundTrip(Must(http.NewRequestWithContext(ctx, "POST", endpoint, strings.NewReader(call))))
		return err
	}
	signing, fixed := mcpauth.Transport(signaturetest.NewParty(t, agentURL).Signer, wire), signature.WithIdempotencyKey(t.Context(), "fixed")
	ErrorContains(t, send(t.Context(), signing, call("1", "complete_checkout", "")), "not sent")
	Equal(t, "sent without a key", body, "")
	NoError(t, send(fixed, signing, call("1", "complete_checkout", "")))
	Equal(t, "key", key, "fixed")
	NoError(t, send(fixed, signing, call("1", "complete_checkout", keyed)))
	Equal(t, "key", key, "k")

	filling, named := mcpauth.MetaTransport(agentURL, wire), `"ucp-agent":{"profile":"`+agentURL+`"}`
	for given, want := range map[string]string{
		call("1", "create_cart", `"x":1.0`):                     call("1", "create_cart", `"x":1.0,`+named+`,"idempotency-key":"fixed"`),
		call("1", "get_cart", ""):                               call("1", "get_cart", named),
		call("1", "create_cart", keyed+`,"ucp-agent":{"v":1}`):  call("1", "create_cart", keyed+`,"ucp-agent":{"v":1,"profile":"`+agentURL+`"}`),
		call("1", "get_cart", `"ucp-agent":{"profile":"mine"}`): call("1", "get_cart", `"ucp-agent":{"profile":"mine"}`),
		`{"id":1, "method":"initialize"}`:                       `{"id":1, "method":"initialize"}`,
	} {
		NoError(t, send(fixed, filling, given))
		Equal(t, "sent", body, want)
	}
}

func TestBadConfig(t *testing.T) {
	verifier, store := signaturetest.NewParty(t, agentURL).Verifier("https://shop.example"), idempotency.NewMemoryStore(idempotency.MemoryConfig{})
	for want, cfg := range map[string]mcpauth.Config{
		"Verifier is required": {},
		"Store is required":    {Verifier: verifier},
		"use NeedsKey":         {Verifier: verifier, Idempotency: idempotency.Config{Store: store, Exempt: func(*http.Request) bool { return true }}},
	} {
		_, err := mcpauth.New(cfg)
		ErrorContains(t, err, want)
	}
}
