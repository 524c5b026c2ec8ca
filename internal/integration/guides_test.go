package integration

// These tests run the whole programs of the two guides, changed only to work on loopback.

import (
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/signaturetest"
)

// buildGuide returns a folder with the guide's program as "guide", and the key and profile
// that "ucpsig init" writes for it. replacements are pairs, as for strings.NewReplacer.
func buildGuide(t *testing.T, role, address string, replacements ...string) (dir string) {
	dir = t.TempDir()
	source := strings.NewReplacer(append(replacements,
		`":8080"`, fmt.Sprintf("%q", address),
		"\t\tKeys: ", "\t\tNetwork: profile.Network{AllowLoopback: true},\n\t\tKeys: ",
		`"github.com/ucpsig/ucpsig/jwk"`, `"github.com/ucpsig/ucpsig/jwk"; "github.com/ucpsig/ucpsig/profile"`,
	)...).Replace(Blocks(Page("docs/"+role+".md"), "go")[0])
	file := filepath.Join(dir, "main.go")
	NoError(t, os.WriteFile(file, []byte(source), 0o600))
	Run(t, Command("", nil, "go", "build", "-o", filepath.Join(dir, "guide"), file))
	Run(t, Command(Root(), nil, "go", "run", "./cmd/ucpsig", "init", role, "--dir", dir, "http://"+address))
	return dir
}

func TestTheMerchantGuideNeedsUnder60LinesOfGlue(t *testing.T) {
	_, program, _ := strings.Cut(Blocks(Page("docs/merchant.md"), "go")[0], "\n)\n") // after the imports
	glue, own, found := strings.Cut(program, "// The rest is the shop's own code.")
	code := regexp.MustCompile(`(?m)^\s*[^\s/].*$`).FindAllString(glue, -1)
	callsInOwnCode := regexp.MustCompile(`(?m)^.*\b(ucpsig|idempotency|caller)\..*$`).FindAllString(own, -1)
	lines := len(code) + len(callsInOwnCode)
	t.Log("lines of glue:", lines)
	Equal(t, "the glue is marked and short", found && lines < 60, true)
}

func TestTheMerchantGuidesShopTakesAnOrderOnce(t *testing.T) {
	address := FreeAddress()
	dir := buildGuide(t, "merchant", address, "https://shop.example", "http://"+address)
	first := Command(dir, nil, "./guide")
	var log strings.Builder
	first.Stderr = &log
	stop := StartUntil(t, first, syscall.SIGTERM)
	Listening(t, address)

	mux, origin := serveMux(t)
	agent := signaturetest.NewParty(t, origin+profile.WellKnownPath)
	agent.SetDocument(string(AgentProfile(thisRelease, origin, Checkout, Order)))
	mux.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(agent.Document) })
	events := make(chan string, 8)
	mux.HandleFunc("POST /orders", func(_ http.ResponseWriter, r *http.Request) { events <- Text(r.Body) })
	pay := func(token string) string {
		ctx := signature.WithIdempotencyKey(t.Context(), "one purchase")
		url := "http://" + address + "/ucp/checkout-sessions/c1/complete"
		r := Must(http.NewRequestWithContext(ctx, "POST", url, strings.NewReader("{}")))
		r.Header.Set("Authorization", token)
		r.Close = true
		resp := Must(agent.Signer.Transport(nil).RoundTrip(r))
		return fmt.Sprint(resp.StatusCode, " replayed=", resp.Header.Get("Idempotent-Replayed"), " ", Text(resp.Body))
	}

	Contains(t, pay("Bearer stolen"), "401 ")
	Contains(t, pay("Bearer ann's token"), `200 replayed= {"id":"c1","status":"completed"`)
	Eventually(t, "the event arrives", func() bool { return len(events) > 0 })
	Equal(t, "event", <-events, `{"checkout_id":"c1","id":"order_c1"}`)
	stop()
	Equal(t, "exit code after SIGTERM", first.ProcessState.ExitCode(), 0)
	Contains(t, log.String(), "shop stopped: <nil>")

	Start(t, Command(dir, nil, "./guide"))
	Listening(t, address)
	Contains(t, pay("Bearer ann's token"), `200 replayed=true {"id":"c1","status":"completed"`)
	db := Must(sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(5000)"))
	defer func() { _ = db.Close() }()
	Equal(t, "orders", count(db, "SELECT count(*) FROM orders"), 1)
}

// The shop is written by hand, and charges for every completion whatever its key.
func TestThePlatformGuidesPurchaseSurvivesACrash(t *testing.T) {
	for name, chargesFirst := range map[string]bool{"before the charge": false, "after the charge": true} {
		t.Run(name, func(t *testing.T) {
			mux, shop := serveMux(t)
			var checkouts, completions, charges atomic.Int32
			show := func(w http.ResponseWriter, _ *http.Request) {
				status := "ready_for_complete"
				if charges.Load() > 0 {
					status = "completed"
				}
				_, _ = fmt.Fprintf(w, `{"id":"c1","status":%q}`, status)
			}
			mux.HandleFunc(profile.WellKnownPath, func(w http.ResponseWriter, _ *http.Request) {
				_, _ = w.Write(ShopProfile(thisRelease, shop, Checkout))
			})
			mux.HandleFunc("GET /ucp/checkout-sessions/c1", show)
			mux.HandleFunc("POST /ucp/checkout-sessions", func(w http.ResponseWriter, r *http.Request) {
				checkouts.Add(1)
				show(w, r)
			})
			mux.HandleFunc("POST /ucp/checkout-sessions/c1/complete", func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				isFirst := completions.Load() == 0
				if chargesFirst || !isFirst {
					charges.Add(1)
				}
				completions.Add(1)
				if isFirst {
					<-r.Context().Done()
				}
				show(w, r)
			})

			address := FreeAddress()
			dir := buildGuide(t, "platform", address, "https://shop.example", shop, "https://agent.example", "http://"+address)
			kill := Start(t, Command(dir, nil, "./guide"))
			Eventually(t, "the completion is sent", func() bool { return completions.Load() == 1 })
			kill()
			Contains(t, Run(t, Command(dir, nil, "./guide")), "the checkout is completed")
			Equal(t, "checkouts", checkouts.Load(), 1)
			Equal(t, "charges", charges.Load(), 1)
		})
	}
}
