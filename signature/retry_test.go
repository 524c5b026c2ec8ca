package signature_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// scripted answers each attempt with its next step, and then repeats the last. A step
// is "drop", "hang", "cut", or a status followed by headers and an error code.
func scripted(attempts *[]string, steps ...string) http.RoundTripper {
	return Must(signature.RetryTransport(RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		*attempts = append(*attempts, r.Header.Get("Idempotency-Key")+r.Header.Get("Request-Id")+Text(r.Body))
		words := strings.Fields(steps[min(len(*attempts), len(steps))-1])
		resp := &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody, Request: r}
		switch words[0] {
		case "drop":
			return nil, io.ErrUnexpectedEOF
		case "hang":
			<-r.Context().Done()
			return nil, context.Cause(r.Context())
		case "cut":
			resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
		default:
			resp.StatusCode = Must(strconv.Atoi(words[0]))
		}
		for _, word := range words[1:] {
			if name, value, isHeader := strings.Cut(word, "="); isHeader {
				resp.Header.Set(name, value)
			} else {
				resp.Body = io.NopCloser(strings.NewReader(word))
			}
		}
		return resp, nil
	}), signature.RetryConfig{}))
}

func verdict(resp *http.Response, err error) string {
	if _, unknown := errors.AsType[*signature.UnknownOutcomeError](err); unknown {
		return "unknown"
	} else if err != nil {
		return "error"
	}
	return fmt.Sprint(resp.StatusCode)
}

func TestRetriesEndInAnAnswerOrAnHonestError(t *testing.T) {
	for script, want := range map[string]string{
		"drop, cut, hang, 429, 502, 503, 504, 201": "201",
		"500, 200":                  "500",
		"401, 200":                  "401",
		"429":                       "429",
		"503 Retry-After=1":         "503",
		"503 Retry-After=3600, 200": "503",
		"drop, 503 Idempotent-Replayed=true, 200": "503",
		"drop, 401 Idempotent-Replayed=true":      "401",
		"drop, 404":                               "404",
		`drop, 422 {"code":"out_of_stock"}`:       "422",
		"drop":                                    "unknown",
		"hang":                                    "unknown",
		"cut":                                     "unknown",
		"502":                                     "unknown",
		"504":                                     "unknown",
		"503":                                     "unknown",
		"503 Retry-After=1 Idempotent-Ran=true":   "unknown",
		"drop, 429":                               "unknown",
		"drop, 401":                               "unknown",
		"502, 424":                                "unknown",
		`drop, 422 {"code":"version_unsupported"}`:                    "unknown",
		`drop, 400 {"error":{"data":{"code":"invalid_profile_url"}}}`: "unknown",
	} {
		synctest.Test(t, func(t *testing.T) {
			var attempts []string
			began := time.Now()
			got := verdict(scripted(&attempts, strings.Split(script, ", ")...).RoundTrip(Must(http.NewRequest("POST", shop, strings.NewReader("{}")))))
			Equal(t, script, got, want)
			Equal(t, script+": within the bound", time.Since(began) <= 45*time.Second && len(attempts) < 50, true)
			Equal(t, script+": the last attempt", attempts[len(attempts)-1], attempts[0])
			Equal(t, script+": a key, an ID and the body", len(attempts[0]), 36+36+2)
		})
	}
}

func TestRetryAfterAndTheCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := func(ctx context.Context, method string, steps ...string) string {
			began := time.Now()
			got := verdict(scripted(new([]string), steps...).RoundTrip(Must(http.NewRequestWithContext(ctx, method, shop, nil))))
			return fmt.Sprint(got, " after ", time.Since(began).Round(time.Second))
		}
		cancelledIn := func(d time.Duration) context.Context {
			ctx, cancel := context.WithCancel(t.Context())
			if time.AfterFunc(d, cancel); d == 0 {
				cancel()
			}
			return ctx
		}
		Equal(t, "seconds", send(t.Context(), "POST", "429 Retry-After=7", "200"), "200 after 7s")
		Equal(t, "a read has no outcome", send(t.Context(), "GET", "hang"), "error after 45s")
		Equal(t, "cancelled beforehand", send(cancelledIn(0), "POST", "200"), "error after 0s")
		Equal(t, "cancelled while told to wait", send(cancelledIn(time.Second), "POST", "429 Retry-After=7", "200"), "error after 1s")
		Equal(t, "cancelled in flight", send(cancelledIn(time.Second), "POST", "hang"), "unknown after 1s")
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		Equal(t, "a wait past the deadline", send(ctx, "POST", "429 Retry-After=7", "200"), "429 after 0s")
	})
}

func TestAnErrorBeforeSendingIsNoUnknownOutcome(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	agent := signaturetest.NewParty(t, agentURL)
	try := func(url string, base http.RoundTripper, limit time.Duration) (string, int) {
		attempts := 0
		counted := RoundTripFunc(func(r *http.Request) (*http.Response, error) { attempts++; return base.RoundTrip(r) })
		return verdict(Must(signature.RetryTransport(counted, signature.RetryConfig{For: limit})).RoundTrip(Must(http.NewRequest("POST", url, nil)))), attempts
	}
	got, _ := try("http://"+FreeAddress(), agent.Signer.Transport(nil), 500*time.Millisecond)
	Equal(t, "nothing listens", got, "error")
	Equal(t, "a bad certificate", fmt.Sprint(try(untrusted.URL, agent.Signer.Transport(nil), 0)), "error1")
	unknown := Must(signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: shopURL, Profiles: signaturetest.Profiles()}))
	Equal(t, "no profile", fmt.Sprint(try(shop, unknown.Transport(RoundTripFunc(noContent)), 0)), "error1")
	moveToKMS(agent).down = true
	Equal(t, "no signature", fmt.Sprint(try(shop, agent.Signer.Transport(RoundTripFunc(noContent)), 0)), "error1")
}

func TestAFailureAfterARedirectOrInAStreamKeepsTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := signature.WithIdempotencyKey(t.Context(), "k")
		client := &http.Client{Transport: scripted(new([]string), "303 Location=/order", "drop")}
		_, err := client.Do(Must(http.NewRequestWithContext(ctx, "POST", shop, nil)))
		Equal(t, "after a redirect", ErrorAs[*signature.UnknownOutcomeError](t, err).Key, "k")

		r := Must(http.NewRequestWithContext(ctx, "POST", shop, nil))
		stream := Must(Must(signature.RetryTransport(RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, ContentLength: -1, Body: io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))}, nil
		}), signature.RetryConfig{})).RoundTrip(r))
		_, err = io.ReadAll(stream.Body)
		Equal(t, "in a stream", ErrorAs[*signature.UnknownOutcomeError](t, err).Key, "k")
	})
}
