package signature_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

const kib = 1 << 10

// A budgeted server has 1024 KiB. One sender gets 256 KiB, and 192 KiB for large bodies.
// Its handler writes a response and then makes the remaining
// requests, so that all of them are in memory at once.
type budgeted struct {
	budget   *signature.Budget
	verifier *signature.Verifier
	senders  []*signaturetest.Party
}

func newBudgeted(t *testing.T, cfg signature.VerifierConfig) *budgeted {
	b := &budgeted{budget: signature.NewBudget(1024 * kib)}
	for i := range 6 {
		b.senders = append(b.senders, signaturetest.NewParty(t, fmt.Sprintf("https://agent%d.example/", i)))
	}
	cfg.Budget, cfg.Profiles = b.budget, signaturetest.Profiles(b.senders...)
	b.verifier = verifierFor(nil, cfg)
	return b
}

// A load is a request from one sender, with the KiB of its body and of its response.
type load struct{ sender, in, out int }

const unsigned = -1

// statuses returns the answer to each load, marked with "!" if its handler did not run.
func (b *budgeted) statuses(wrap func(http.Handler) http.Handler, loads ...load) string {
	if len(loads) == 0 {
		return ""
	}
	l, w, ran, rest := loads[0], httptest.NewRecorder(), "!", ""
	r := b.senders[max(l.sender, 0)].NewRequest("POST", shop+"/", strings.Repeat("x", l.in*kib))
	if l.sender == unsigned {
		r.Header.Del("Signature")
		r.Header.Del("Signature-Input")
	}
	b.verifier.Middleware(wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, l.out*kib))
		ran, rest = "", b.statuses(wrap, loads[1:]...)
	}))).ServeHTTP(w, r)
	if ran != "" {
		rest = b.statuses(wrap, loads[1:]...)
	}
	return strings.TrimSpace(fmt.Sprint(w.Code, ran, " ", rest))
}

func bare(h http.Handler) http.Handler { return h }

func TestBudgetRules(t *testing.T) {
	for _, reportOnly := range []bool{false, true} {
		b := newBudgeted(t, signature.VerifierConfig{InsecureReportOnly: reportOnly})
		for range 2 { // the second time finds everything given back
			Equal(t, "one sender", b.statuses(bare, load{0, 191, 0}, load{0, 65, 0}, load{0, 64, 0}, load{0, 1, 0}, load{1, 191, 0}), "200 503! 200 503! 200")
			Equal(t, "many senders", b.statuses(bare, load{0, 191, 0}, load{1, 191, 0}, load{2, 191, 0}, load{3, 191, 0}, load{4, 65, 0},
				load{4, 64, 0}, load{4, 64, 0}, load{5, 64, 0}, load{5, 64, 0}, load{5, 4, 0}), "200 200 200 200 503! 200 200 200 200 503!")
		}
	}
}

func TestProfilesOnOneOriginHaveOneShare(t *testing.T) {
	b := newBudgeted(t, signature.VerifierConfig{})
	b.senders[1] = signaturetest.NewParty(t, "https://agent0.example/?x=1")
	b.senders[2] = signaturetest.NewParty(t, "https://agent0.example/other")
	b.verifier = verifierFor(nil, signature.VerifierConfig{Budget: b.budget, Profiles: signaturetest.Profiles(b.senders...)})
	got := b.statuses(bare, load{0, 191, 0}, load{1, 191, 0}, load{2, 191, 0}, load{3, 191, 0})
	Equal(t, "answers", got, "200 503! 503! 200")
}

func TestHeldResponsesCountAndAreNeverRefused(t *testing.T) {
	b := newBudgeted(t, signature.VerifierConfig{})
	signed := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: b.senders[0].Signer, Budget: b.budget})).Middleware
	stored := Must(idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}), Budget: b.budget})).Middleware
	for _, wrap := range []func(http.Handler) http.Handler{signed, stored, signed} {
		Equal(t, "answers", b.statuses(wrap, load{0, 0, 200}, load{0, 0, 1000}, load{0, 0, 0}, load{0, 1, 0}, load{1, 191, 0}), "200 200 503! 503! 200")
	}
}

func TestAWriteAfterTheHandlerReturnedCostsNothing(t *testing.T) {
	b := newBudgeted(t, signature.VerifierConfig{})
	signed := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: b.senders[0].Signer, Budget: b.budget})).Middleware
	var kept http.ResponseWriter
	abandoned := b.verifier.Middleware(signed(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		kept = w
		panic(http.ErrAbortHandler)
	})))
	func() {
		defer func() { _ = recover() }()
		b.senders[0].Do(abandoned, "POST", shop+"/", strings.Repeat("x", 100*kib))
	}()
	Must(kept.Write(make([]byte, 300*kib)))
	Equal(t, "the next request", b.statuses(bare, load{0, 191, 0}), "200")
}

func TestOnlyAMiddlewareKeepsItsBodyCharged(t *testing.T) {
	b := newBudgeted(t, signature.VerifierConfig{})
	for range 2 {
		Must(b.verifier.VerifyRequest(b.senders[0].NewRequest("POST", shop+"/", strings.Repeat("x", 191*kib))))
		Equal(t, "step", b.verifier.Trace(b.senders[0].NewRequest("POST", shop+"/", strings.Repeat("x", 191*kib))).Step, signature.StepDone)
	}
}

func TestWhatAHookReadsOfAnUnsignedBodyCounts(t *testing.T) {
	b := newBudgeted(t, signature.VerifierConfig{
		AllowAnonymous: true, Limits: signature.Limits{MaxBodyBytes: 150 * kib},
		Credentials: func(r *http.Request) (signature.Credentials, error) {
			_, _ = io.Copy(io.Discard, r.Body)
			return signature.Credentials{}, nil
		},
	})
	for range 2 {
		Equal(t, "answers", b.statuses(bare, load{unsigned, 151, 0}, load{unsigned, 150, 0}, load{unsigned, 100, 0}, load{0, 150, 0}), "413! 200 503! 200")
	}
}

func TestARefusalForRoomDoesNotWaitForTheBody(t *testing.T) {
	agent := signaturetest.NewParty(t, agentURL)
	signed := Must(signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: agent.Signer, Budget: signature.NewBudget(1)})).Middleware(nil)
	w := agent.Do(signed, "POST", shop+"/", "{}")
	Equal(t, "answer", Answer(w.Code, w.Body.String())+" "+w.Header().Get("Connection"), "503 unavailable close")

	v := verifierFor(agent, signature.VerifierConfig{Budget: signature.NewBudget(1024 * kib)})
	r, body := agent.NewRequest("POST", shop+"/", "{}"), &Endless{}
	r.Body, r.ContentLength = io.NopCloser(body), 192*kib
	Equal(t, "a declared length", fmt.Sprint(answer(v, r), " ", body.N), "503 unavailable 0")
	Equal(t, "a Budget that NewBudget did not make", answer(verifierFor(agent, signature.VerifierConfig{Budget: new(signature.Budget)}), agent.NewRequest("POST", shop+"/", "{}")), accepted)
}
