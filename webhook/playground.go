package webhook

import (
	"encoding/hex"
	"log/slog"
	"net/http"

	"github.com/ucpsig/ucpsig/signature"
)

var playground = dialect{
	header: "X-Playground-Signature",
	form:   "sha256= and 64 hex digits",
	prefix: "sha256=",
	decode: hex.DecodeString,
}

// PlaygroundReceiverConfig configures a [PlaygroundReceiver]. Secrets is required.
type PlaygroundReceiverConfig struct {
	Secrets []string     // the shared secret, or the old and the new one during a change
	Logger  *slog.Logger // is told of refusals
}

// A PlaygroundReceiver checks the X-Playground-Signature header of the webhooks that report
// UCP Playground runs. It is safe for concurrent use.
//
// Only the body is signed. X-Playground-Event is not, and neither is a time, so
// anyone who has captured a webhook can send it again.
type PlaygroundReceiver struct{ gate *hmacGate }

// NewPlaygroundReceiver returns a PlaygroundReceiver, or an error that says what is wrong with cfg.
func NewPlaygroundReceiver(cfg PlaygroundReceiverConfig) (*PlaygroundReceiver, error) {
	gate, err := newHMACGate(playground, cfg.Secrets, cfg.Logger)
	if err != nil {
		return nil, err
	}
	return &PlaygroundReceiver{gate: gate}, nil
}

// Middleware runs next only for a request whose signature matches. The request's body,
// of 4 MiB at most, can still be read.
func (p *PlaygroundReceiver) Middleware(next http.Handler) http.Handler {
	return p.gate.middleware(func(w http.ResponseWriter, r *http.Request, _ []byte) *signature.Error {
		next.ServeHTTP(w, r)
		return nil
	})
}
