package webhook

import (
	"encoding/hex"
	"log/slog"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

var playground = dialect{"X-Playground-Signature", "sha256= and 64 hex digits", func(value string) ([]byte, error) {
	if digits, ok := strings.CutPrefix(value, "sha256="); ok {
		return hex.DecodeString(digits)
	}
	return nil, nil
}}

// VerifyPlayground checks the X-Playground-Signature header of a webhook that reports
// a UCP Playground run, in constant time. While you change the secret, give both the
// old and the new one. An empty secret matches nothing. An error is a *signature.Error.
//
// Only the body is signed. X-Playground-Event is not, and neither is a time, so
// anyone who has captured a webhook can send it again.
func VerifyPlayground(header string, body []byte, secrets ...string) error {
	claimed, err := playground.parse(header)
	if err == nil {
		err = playground.check(claimed, body, secrets)
	}
	if err != nil {
		return err
	}
	return nil
}

// PlaygroundReceiverConfig configures a [PlaygroundReceiver]. Secrets is required.
type PlaygroundReceiverConfig struct {
	Secrets      []string             // the shared secret, or the old and the new one during a change
	MaxBodyBytes int64                // limits one body; the default is 4 MiB
	Reject       signature.RejectFunc // writes a refusal; the default is UCP's REST error body
	Logger       *slog.Logger         // is told of refusals
	Budget       *signature.Budget    // limits all bodies together; by default the receiver has its own
}

// A PlaygroundReceiver is [VerifyPlayground] as middleware. It is safe for concurrent use.
type PlaygroundReceiver struct{ gate gate }

// NewPlaygroundReceiver returns a PlaygroundReceiver, or an error that says what is wrong with cfg.
func NewPlaygroundReceiver(cfg PlaygroundReceiverConfig) (*PlaygroundReceiver, error) {
	gate, err := playground.gate(cfg.Secrets, cfg.MaxBodyBytes, cfg.Budget, httpx.Rejecter(cfg.Reject, cfg.Logger))
	if err != nil {
		return nil, err
	}
	return &PlaygroundReceiver{gate}, nil
}

// Middleware runs next only for a request whose signature matches. The request's body
// can still be read.
func (p *PlaygroundReceiver) Middleware(next http.Handler) http.Handler {
	return p.gate(func(w http.ResponseWriter, r *http.Request, _ []byte) *signature.Error {
		next.ServeHTTP(w, r)
		return nil
	})
}
