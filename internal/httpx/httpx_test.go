package httpx_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

func TestParseURL(t *testing.T) {
	for raw, want := range map[string]string{
		"https://u:p@a.example": "credentials", "https://:1": "valid host", "https://a<b": "valid host", "https://a%25b": "valid host",
		"https://a:1:2": "valid", "https://a:0": "valid port", "https://a:65536": "valid port",
	} {
		_, err := httpx.ParseURL(raw)
		ErrorContains(t, err, want)
	}
	Equal(t, "a zone", httpx.WireHost("[::1%lo]:80"), "[::1]:80")
}

func TestReadBodyLimitsAndShares(t *testing.T) {
	data := []byte("12345")
	body := httpx.NewBody(data)
	Equal(t, "one copy", &Must(httpx.ReadBody(&body, 0, 5))[0], &data[0])
	_, err := httpx.ReadBody(&body, 0, 4)
	Equal(t, "buffered, and past a lower limit", err, httpx.ErrTooLarge)
	Equal(t, "what is left", Text(body), "12345")

	endless := &Endless{}
	body = io.NopCloser(endless)
	_, err = httpx.ReadBody(&body, 5, 4)
	Equal(t, "declared too large", fmt.Sprint(err, endless.N), "body too large 0")
	_, err = httpx.OpenAccount(httpx.NewBudget(1<<20), "").ReadBody(&body, -1, 1<<20)
	Equal(t, "over the budget", err, httpx.ErrOverBudget)
	kept, err := io.ReadAll(body)
	Equal(t, "its bytes are dropped", len(kept) == 0 && errors.Is(err, httpx.ErrOverBudget), true)

	body = httpx.NewBody(data)
	Must(io.ReadAll(body))
	Equal(t, "read again", string(Must(io.ReadAll(httpx.Reread(body, 0)))), "12345")
}

func TestABudgetForgetsItsSenders(t *testing.T) {
	var before, after runtime.MemStats
	budget := httpx.NewBudget(0)
	runtime.GC()
	runtime.ReadMemStats(&before)
	for i := range 4000 {
		account := httpx.OpenAccount(budget, fmt.Sprintf("https://%01000d.example/ucp", i))
		account.Charge(1)
		account.Close()
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	Equal(t, "the names are kept", after.HeapAlloc > before.HeapAlloc+1<<20, false)
	runtime.KeepAlive(budget)
}

type gone struct{ http.ResponseWriter }

func (gone) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestRecorder(t *testing.T) {
	for _, status := range []int{99, 1000} {
		func() {
			defer func() { Contains(t, fmt.Sprint(recover()), "invalid WriteHeader") }()
			httpx.NewRecorder(gone{httptest.NewRecorder()}, 4, httpx.Hold, nil).WriteHeader(status)
		}()
	}
	for i, test := range []struct {
		mode       httpx.Mode
		status     int
		kind, body string
		want       string // whether it has passed, what is held, and the error of Write
	}{
		{httpx.Hold, 200, "", "1234", "false 1234 <nil>"},
		{httpx.Hold, 204, "", "1", "false  " + http.ErrBodyNotAllowed.Error()},
		{httpx.Hold, 101, "", "", "true  " + io.ErrClosedPipe.Error()},
		{httpx.Hold, 200, "text/event-stream", "1", "true  " + io.ErrClosedPipe.Error()},
		{httpx.Record, 200, "text/event-stream", "1", "true 1 <nil>"},
		{httpx.Record, 200, "", "12345", "true  " + io.ErrClosedPipe.Error()},
	} {
		w := httpx.NewRecorder(gone{httptest.NewRecorder()}, 4, test.mode, nil)
		w.Header().Set("Content-Type", test.kind)
		w.WriteHeader(test.status)
		_, err := io.WriteString(w, test.body)
		Equal(t, fmt.Sprint("case ", i), fmt.Sprintf("%t %s %v", w.Passed, w.Body, err), test.want)
	}
	dst := httptest.NewRecorder()
	w := httpx.NewRecorder(dst, 4, httpx.Record, nil)
	Must(io.WriteString(w, "once"))
	w.Flush()
	w.Header().Set(http.TrailerPrefix+"After", "end")
	w.Send()
	Equal(t, "sent", dst.Body.String()+" "+dst.Result().Trailer.Get("After"), "once end")
}

func TestRetryAfter(t *testing.T) {
	Equal(t, "seconds", httpx.RetryAfter("7"), 7*time.Second)
	Equal(t, "a date", httpx.RetryAfter(time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)).Round(time.Hour), time.Hour)
	Equal(t, "too many digits still mean a long wait", httpx.RetryAfter(strings.Repeat("9", 30)) > time.Hour, true)
	Equal(t, "anything else", httpx.RetryAfter("-1"), 0)
}

func TestAHookCannotReadPastTheLimit(t *testing.T) {
	r := httptest.NewRequest("POST", "/", &Endless{})
	source := r.Body
	takeBack := httpx.OpenAccount(httpx.NewBudget(0), "").Lend(r, 4)
	Equal(t, "bytes", len(Must(io.ReadAll(r.Body))), 5)
	Equal(t, "error", takeBack(), httpx.ErrTooLarge)
	done := httpx.HangUpOnUnreadBody(httptest.NewRecorder(), r, nil)
	done()
	Equal(t, "a refusal lets go of the bytes", r.Body, source)
}
