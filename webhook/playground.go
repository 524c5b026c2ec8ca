package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

const headerPlayground = "X-Playground-Signature"

// VerifyPlayground checks the X-Playground-Signature of a UCP Playground run
// webhook, in constant time. Give the old and the new secret during a change; an
// empty one matches nothing. An error is a *signature.Error.
//
// Only the body is signed: not X-Playground-Event, and no time, so a captured
// webhook can be replayed.
func VerifyPlayground(header string, body []byte, secrets ...string) error {
	claimed, err := parsePlayground(header)
	if err == nil {
		err = checkPlayground(claimed, body, secrets)
	}
	if err != nil {
		return err
	}
	return nil
}

func parsePlayground(header string) ([]byte, *signature.Error) {
	if header == "" {
		return nil, signature.NewError(signature.CodeSignatureMissing, "the request has no "+headerPlayground, nil)
	}
	if digits, ok := strings.CutPrefix(header, "sha256="); ok && len(digits) == 2*sha256.Size {
		if sum, err := hex.DecodeString(digits); err == nil {
			return sum, nil
		}
	}
	return nil, signature.NewError(signature.CodeSignatureInvalid, headerPlayground+" must be sha256= and 64 hex digits", nil)
}

func checkPlayground(claimed, data []byte, secrets []string) *signature.Error {
	matched := false
	for _, secret := range secrets { // all of them, so that timing does not tell which
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write(data)
		if hmac.Equal(mac.Sum(nil), claimed) && secret != "" {
			matched = true
		}
	}
	if !matched {
		return signature.NewError(signature.CodeSignatureInvalid, headerPlayground+" does not match the body under any secret", nil)
	}
	return nil
}

// PlaygroundReceiverConfig configures a [PlaygroundReceiver].
type PlaygroundReceiverConfig struct {
	Secrets      []string             // at least one; two during a change
	MaxBodyBytes int64                // default 4 MiB
	Reject       signature.RejectFunc // default: UCP's REST error body
	Logger       *slog.Logger         // is told of refusals
}

// A PlaygroundReceiver is [VerifyPlayground] as middleware.
type PlaygroundReceiver struct {
	check  func(r *http.Request) *signature.Error // a closure, so that printing shows no secret
	reject signature.RejectFunc
}

// NewPlaygroundReceiver returns a PlaygroundReceiver.
func NewPlaygroundReceiver(cfg PlaygroundReceiverConfig) (*PlaygroundReceiver, error) {
	secrets := slices.Clone(cfg.Secrets)
	if len(secrets) == 0 || slices.Contains(secrets, "") {
		return nil, errors.New("PlaygroundReceiverConfig.Secrets needs at least one secret, and none may be empty")
	}
	if err := config.Default("PlaygroundReceiverConfig.MaxBodyBytes", &cfg.MaxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	check := func(r *http.Request) *signature.Error {
		claimed, err := parsePlayground(r.Header.Get(headerPlayground))
		if err != nil {
			return err
		}
		data, readErr := httpx.ReadBody(&r.Body, r.ContentLength, cfg.MaxBodyBytes)
		if readErr != nil {
			return httpx.BodyRefusal(signature.NewError, readErr, cfg.MaxBodyBytes)
		}
		return checkPlayground(claimed, data, secrets)
	}
	return &PlaygroundReceiver{check, httpx.Rejecter(cfg.Reject, cfg.Logger)}, nil
}

// Middleware runs next only for a request whose signature matches, with its body
// still readable.
func (p *PlaygroundReceiver) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := p.check(r); err != nil {
			p.reject(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}
