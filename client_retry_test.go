package ucpsig_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

// A shopScript answers each request with its next step, and then repeats the last. A step is
// "unreachable", "drop", "hang", "cut", or a status followed by headers and a body. A body that
// is one word is a checkout's status.
type shopScript struct {
	posts, gets string   // steps, with commas between them
	sent, read  []string // what has been asked for
}

func (s *shopScript) business() *ucpsig.Business {
	return businessBehind(s, idempotency.NewMemoryStore(idempotency.MemoryConfig{}))
}

func (s *shopScript) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		s.read = append(s.read, r.URL.Path)
		return playStep(r, s.gets, len(s.read))
	}
	s.sent = append(s.sent, r.Header.Get("Idempotency-Key")+r.Header.Get("Request-Id")+Text(r.Body))
	return playStep(r, s.posts, len(s.sent))
}

func playStep(r *http.Request, script string, n int) (*http.Response, error) {
	steps := strings.Split(script, ", ")
	words := strings.Fields(steps[min(n, len(steps))-1])
	resp := &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody, Request: r}
	switch words[0] {
	case "unreachable":
		httptrace.ContextClientTrace(r.Context()).GetConn(r.Host)
		return nil, errors.New("connection refused")
	case "drop":
		return nil, io.ErrUnexpectedEOF
	case "hang":
		<-r.Context().Done()
		return nil, context.Cause(r.Context())
	case "cut":
		resp.ContentLength = -1
		resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	default:
		resp.StatusCode = Must(strconv.Atoi(words[0]))
	}
	for _, word := range words[1:] {
		if name, value, isHeader := strings.Cut(word, "="); isHeader {
			resp.Header.Set(name, value)
			continue
		}
		if !strings.HasPrefix(word, "{") {
			word = fmt.Sprintf(`{"id":"c1","status":%q}`, word)
		}
		resp.ContentLength = int64(len(word))
		resp.Body = io.NopCloser(strings.NewReader(word))
	}
	return resp, nil
}

// briefly is answer, with a checkout's status in place of the checkout.
func briefly(resp *http.Response, err error) string {
	return strings.TrimSpace(strings.NewReplacer(`{"id":"c1","status":"`, "", `"}`, "").Replace(answer(resp, err)))
}

const cartsURL = shopOrigin + "/ucp/carts"

func TestRetriesEndInAnAnswerOrAnHonestError(t *testing.T) {
	const unknown = "unknown outcome"
	for posts, want := range map[string]string{
		"drop, cut, hang, 429, 502, 503, 504, 524, 201": "201",
		"504, 409 Retry-After=1, 201":                   "201",

		"500, 200":                           "500",
		"401, 200":                           "401",
		"409, 200":                           "409",
		"425, 200":                           "425",
		"429":                                "429",
		"503 Retry-After=1":                  "503",
		"503 Retry-After=3600, 200":          "503",
		"unreachable":                        "error",
		"308 Location=/ucp/carts/, 401":      "401",
		"drop, 401 Idempotent-Replayed=true": "401",
		"drop, 404":                          "404",
		`drop, 422 {"code":"out_of_stock"}`:  "422 out_of_stock",
		"drop, 503 Idempotent-Replayed=true, 200": "503",

		"drop":              unknown,
		"hang":              unknown,
		"cut":               unknown,
		"502":               unknown,
		"503":               unknown,
		"504":               unknown,
		"drop, unreachable": unknown,
		"drop, 401":         unknown,
		"drop, 429":         unknown,
		"502, 409":          unknown,
		"502, 424":          unknown,
		"502, 425":          unknown,

		"303 Location=/order":                                         unknown,
		"503 Retry-After=1 Idempotent-Ran=true":                       unknown,
		`drop, 422 {"code":"version_unsupported"}`:                    unknown,
		`drop, 400 {"error":{"data":{"code":"invalid_profile_url"}}}`: unknown,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &shopScript{posts: posts, gets: "drop"}
			began := time.Now()
			Equal(t, posts, briefly(post(t.Context(), s.business().Client(), cartsURL, "{}")), want)
			Equal(t, posts+": within the bound", time.Since(began) <= 45*time.Second && len(s.sent) < 50, true)
			Equal(t, posts+": the last attempt", s.sent[len(s.sent)-1], s.sent[0])
			Equal(t, posts+": a key, an ID and the body", len(s.sent[0]), 36+36+2)
		})
	}
}

func TestRetryAfterAndTheCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := func(ctx context.Context, method, steps string) string {
			began := time.Now()
			s := &shopScript{posts: steps, gets: steps}
			got := briefly(s.business().Client().Do(Must(http.NewRequestWithContext(ctx, method, cartsURL, nil))))
			return fmt.Sprint(got, " after ", time.Since(began).Round(time.Second))
		}
		cancelledIn := func(d time.Duration) context.Context {
			ctx, cancel := context.WithCancel(t.Context())
			if time.AfterFunc(d, cancel); d == 0 {
				cancel()
			}
			return ctx
		}
		const later = "429 Retry-After=7, 200"
		Equal(t, "seconds", send(t.Context(), "POST", later), "200 after 7s")
		Equal(t, "a read has no outcome", send(t.Context(), "GET", "hang"), "error after 45s")
		Equal(t, "cancelled beforehand", send(cancelledIn(0), "POST", "200"), "error after 0s")
		Equal(t, "cancelled while told to wait", send(cancelledIn(time.Second), "POST", later), "error after 1s")
		Equal(t, "cancelled in flight", send(cancelledIn(time.Second), "POST", "hang"), "unknown outcome after 1s")
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		Equal(t, "a wait past the deadline", send(ctx, "POST", later), "429 after 0s")
	})
}

func TestABodyThatIsCutAfterItWasHandedOverKeepsTheKey(t *testing.T) {
	s := &shopScript{posts: "cut Content-Type=text/plain"}
	ctx, unknown := ucpsig.Track(signature.WithIdempotencyKey(t.Context(), "k"))
	_, err := io.ReadAll(Must(post(ctx, s.business().Client(), cartsURL, "{}")).Body)
	Equal(t, "key", ErrorAs[*ucpsig.UnknownOutcomeError](t, err).Key, "k")
	Equal(t, "Track has a doubt", unknown() != nil, true)
}

func TestAnErrorThatNoAttemptWouldGetPastIsNotRetried(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	attempts := 0
	a := newAgent(t, func(cfg *ucpsig.PlatformConfig) {
		cfg.Profiles = profile.Static(map[string][]byte{shopOrigin + profile.WellKnownPath: ShopProfile(current, untrusted.URL)})
		cfg.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
			return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				attempts++
				return next.RoundTrip(r)
			})
		}
	})
	client := Must(a.Discover(t.Context(), shopOrigin)).Client()
	Equal(t, "a bad certificate", answer(post(t.Context(), client, untrusted.URL+pay, "{}")), "error")
	unsignable := Must(http.NewRequest("POST", untrusted.URL+pay, nil))
	unsignable.Header.Set("Idempotency-Key", "schlüssel")
	Equal(t, "no signature", answer(client.Do(unsignable)), "error")
	Equal(t, "attempts", attempts, 1)
}

func TestWhatACompletionDoesAfterEachAnswer(t *testing.T) {
	const (
		open, paid, unknown = "200 ready_for_complete", "200 completed", "unknown outcome"
		slash               = "308 Location=" + pay + "/, "
	)
	for _, c := range []struct {
		posts, gets, want string
		sent              int
		minutes           time.Duration
	}{
		// Nothing has run, so the checkout is not read.
		{posts: "unreachable, 429, 503 Retry-After=1, " + paid, want: paid, sent: 4},
		{posts: "401", want: "401", sent: 1},
		{posts: "409", want: "409", sent: 1},
		{posts: slash + "401", want: "401", sent: 2},
		{posts: slash + "429 Retry-After=3600", want: "429", sent: 2},

		{posts: "524", gets: paid, want: paid, sent: 1},
		{posts: "500", gets: "502, " + open + ", 200 complete_in_progress", want: "200 complete_in_progress", sent: 1},
		{posts: "cut", gets: "200 canceled", want: "200 canceled", sent: 1},
		{posts: "307 Location=/queue, 504", gets: paid, want: paid, sent: 2},
		{posts: `503 Retry-After=1 {"code":"request_in_progress"}`, gets: paid, want: paid, sent: 1},
		{posts: "drop", gets: "200 incomplete", want: "200 incomplete", sent: 1, minutes: 1},

		{posts: "drop, " + paid, gets: open, want: paid, sent: 2, minutes: 1},
		{posts: "drop, " + paid, gets: "404", want: paid, sent: 2, minutes: 1},
		{posts: "drop, " + paid, gets: "405", want: paid, sent: 2, minutes: 1},
		{posts: "drop, " + paid, gets: "501", want: paid, sent: 2, minutes: 1},
		{posts: "drop, " + paid, gets: `200 {"ucp":{"status":"error"},"messages":[{"type":"error","code":"not_found"}]}`, want: paid, sent: 2, minutes: 1},
		{posts: "drop", gets: open + ", 404", want: unknown, sent: 1, minutes: 2},
		{posts: "drop", gets: "500", want: unknown, sent: 1, minutes: 2},
		{posts: "drop", gets: "200 processing", want: unknown, sent: 1, minutes: 2},

		{posts: "drop, 402", gets: open, want: "402", sent: 2, minutes: 1},
		{posts: `drop, 400 {"code":"payment_failed"}`, gets: open, want: "400 payment_failed", sent: 2, minutes: 1},
		{posts: "drop, 422 Idempotent-Replayed=true", gets: "404", want: "422", sent: 2, minutes: 1},
		{posts: "drop, 402", gets: "404", want: unknown, sent: 2, minutes: 1},
		{posts: "drop, 401", gets: open, want: unknown, sent: 2, minutes: 1},
		{posts: "drop, 409", gets: open, want: unknown, sent: 2, minutes: 2},
		{posts: "drop, 422", gets: open, want: unknown, sent: 2, minutes: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &shopScript{posts: c.posts, gets: cmp.Or(c.gets, "drop")}
			name := c.posts + " / " + c.gets
			ctx, doubt := ucpsig.Track(t.Context())
			began := time.Now()
			Equal(t, name, briefly(post(ctx, s.business().Client(), shopOrigin+pay, "{}")), c.want)
			Equal(t, name+": time", time.Since(began).Round(time.Minute), c.minutes*time.Minute)
			Equal(t, name+": sent", len(s.sent), c.sent)
			Equal(t, name+": it read", len(s.read) > 0, c.gets != "")
			Equal(t, name+": Track has a doubt", doubt() != nil, c.want == unknown)
			for _, path := range s.read {
				Equal(t, name+": read", path, "/ucp/checkout-sessions/c1")
			}
		})
	}
}

func TestWhatTheNextCompletionOfACheckoutDoes(t *testing.T) {
	const open, paid, challenge = "200 ready_for_complete", "200 completed", "200 requires_escalation"
	for name, c := range map[string]struct {
		posts, gets, key, want string
		sent                   int
	}{
		"after a decline":                  {posts: "402, " + paid, gets: open, key: "new", want: paid, sent: 2},
		"after 3-D Secure":                 {posts: challenge + ", " + paid, gets: challenge, key: "new", want: paid, sent: 2},
		"whose answer is lost":             {posts: challenge + ", 504", gets: strings.Repeat(challenge+", ", 5) + paid, key: "new", want: paid, sent: 2},
		"whose answer is a redirect":       {posts: challenge + ", 303 Location=/c1", gets: strings.Repeat(challenge+", ", 5) + paid, key: "new", want: paid, sent: 2},
		"being completed":                  {posts: "200 complete_in_progress", gets: paid, key: "new", want: paid, sent: 1},
		"which cannot be read":             {posts: "200 complete_in_progress", gets: "500", key: "new", want: "unknown outcome", sent: 1},
		"being completed, and not found":   {posts: "200 complete_in_progress", gets: "404", key: "new", want: "unknown outcome", sent: 1},
		"no longer being completed":        {posts: "200 complete_in_progress, " + paid, gets: open, key: "new", want: paid, sent: 2},
		"completed, but not shown":         {posts: paid, gets: "404", key: "new", want: "unknown outcome", sent: 1},
		"completed, but shown open":        {posts: paid, gets: open, key: "first", want: "unknown outcome", sent: 1},
		"completed, and only replayed":     {posts: paid + ", 429, " + paid, gets: "404", key: "first", want: paid, sent: 3},
		"in doubt under another key":       {posts: "drop, 401", gets: open, key: "new", want: "unknown outcome", sent: 2},
		"refused, and open a minute later": {posts: "drop, 422", gets: open, key: "first", want: "422", sent: 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &shopScript{posts: c.posts, gets: c.gets}
			client := s.business().Client()
			answer(post(signature.WithIdempotencyKey(t.Context(), "first"), client, shopOrigin+pay, "{}"))
			Equal(t, name, briefly(post(signature.WithIdempotencyKey(t.Context(), c.key), client, shopOrigin+pay, "{}")), c.want)
			Equal(t, name+": sent", len(s.sent), c.sent)
		})
	}
}

func TestAnUnknownOutcomeSaysWhenTheBuyerHasToSignIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &shopScript{posts: "drop", gets: "401 WWW-Authenticate=Bearer"}
		_, err := post(t.Context(), s.business().Client(), shopOrigin+pay, "{}")
		refusal := ErrorAs[*signature.Error](t, ErrorAs[*ucpsig.UnknownOutcomeError](t, err).Err)
		Equal(t, "the refusal", fmt.Sprint(refusal.Status, " ", refusal.Code, " ", refusal.Challenge), "401 unauthorized Bearer")
		Equal(t, "reads", len(s.read), 3)

		s = &shopScript{posts: "drop, 401", gets: "404"}
		_, err = post(t.Context(), s.business().Client(), shopOrigin+pay, "{}")
		Equal(t, "the resend's refusal", ErrorAs[*signature.Error](t, err).Status, http.StatusUnauthorized)

		s = &shopScript{posts: "drop"}
		signedOut := errors.New("the buyer has signed out")
		buyer := s.business().WithCredentials(func(*http.Request) error {
			if len(s.sent) > 0 {
				return signedOut
			}
			return nil
		})
		for _, url := range []string{shopOrigin + pay, cartsURL} {
			s.sent = nil
			_, err = post(t.Context(), buyer.Client(), url, "{}")
			Equal(t, url+" has the function's error", errors.Is(ErrorAs[*ucpsig.UnknownOutcomeError](t, err), signedOut), true)
		}
	})
}
