package webhook_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
)

// From: printf %s "$run" | openssl dgst -sha256 -hmac "$secret"
const (
	run         = `{"passed":3}`
	underOld    = "sha256=8e9c7ca7fb9490af00ef8e65d0b006ebdacc1f4b713da6de2a689607db049230"
	underNoText = "sha256=5f6f6b68efceba3fe8a6b5039b050f7070ff02765416d10daf7e46d137c1ebe5"
)

func TestPlayground(t *testing.T) {
	receiver := Must(webhook.NewPlaygroundReceiver(webhook.PlaygroundReceiverConfig{Secrets: []string{"new-secret", "old-secret"}}))
	echo := receiver.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	for _, test := range []struct{ header, body, want string }{
		{underOld, run, "200 " + run},
		{underOld, run + "\n", "401 signature_invalid"},
		{underOld[7:], run, "401 signature_invalid"},
		{underOld[:69], run, "401 signature_invalid"},
		{"", run, "401 signature_missing"},
		{underOld, strings.Repeat(" ", 4<<20+1), "413 body_too_large"},
	} {
		r, w := httptest.NewRequest("POST", "/runs", strings.NewReader(test.body)), httptest.NewRecorder()
		r.Header.Set("X-Playground-Signature", test.header)
		echo.ServeHTTP(w, r)
		Equal(t, test.header, Answer(w.Code, w.Body.String()), test.want)
	}
	Equal(t, "printing shows a secret", strings.Contains(fmt.Sprintf("%+v %#v", receiver, *receiver), "-secret"), false)
}

func playgroundStatus(header, secret string) int {
	receiver := Must(webhook.NewPlaygroundReceiver(webhook.PlaygroundReceiverConfig{Secrets: []string{secret}}))
	r, w := httptest.NewRequest("POST", "/runs", strings.NewReader(run)), httptest.NewRecorder()
	r.Header.Set("X-Playground-Signature", header)
	receiver.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
	return w.Code
}

func TestUnsetPlaygroundSecretMatchesNothing(t *testing.T) {
	Equal(t, "a secret that is only a line break", playgroundStatus(underNoText, "\n"), http.StatusUnauthorized)
	_, err := webhook.NewPlaygroundReceiver(webhook.PlaygroundReceiverConfig{Secrets: []string{"a", ""}})
	ErrorContains(t, err, "none may be empty")
}

func FuzzPlayground(f *testing.F) {
	f.Add(underOld)
	f.Add(underNoText)
	f.Fuzz(func(t *testing.T, header string) {
		refused := playgroundStatus(header, "old-secret") == http.StatusUnauthorized
		Equal(t, "refused", refused, !strings.HasPrefix(header, "sha256=") || !strings.EqualFold(header, underOld))
	})
}
