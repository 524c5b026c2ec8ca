package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/signature"
)

// A dialect is one sender's way of putting the body's HMAC-SHA256 in a header.
type dialect struct {
	header string
	form   string // describes the header's value, for a refusal
	decode func(value string) ([]byte, error)
}

// parse returns the HMAC that a value of the header claims.
func (d dialect) parse(value string) ([]byte, *signature.Error) {
	if value == "" {
		return nil, signature.NewError(signature.CodeSignatureMissing, "the request has no "+d.header, nil)
	}
	sum, err := d.decode(value)
	if err != nil || len(sum) != sha256.Size {
		return nil, signature.NewError(signature.CodeSignatureInvalid, d.header+" must be "+d.form, nil)
	}
	return sum, nil
}

func (d dialect) check(claimed, body []byte, secrets []string) *signature.Error {
	matched := false
	for _, secret := range secrets { // all of them, so that timing does not tell which
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write(body)
		if hmac.Equal(mac.Sum(nil), claimed) && secret != "" {
			matched = true
		}
	}
	if !matched {
		message := d.header + " does not match the body under any secret"
		return signature.NewError(signature.CodeSignatureInvalid, message, nil)
	}
	return nil
}

// A bodyHandler serves a request whose body has been read and verified.
type bodyHandler func(w http.ResponseWriter, r *http.Request, body []byte) *signature.Error

// hmacConfig is what the configs of the HMAC receivers have in common.
type hmacConfig struct {
	secrets      []string
	maxBodyBytes int64
	budget       *signature.Budget
	reject       signature.RejectFunc
	logger       *slog.Logger
}

// An hmacGate lets through only requests whose HMAC matches.
type hmacGate struct {
	dialect      dialect
	secrets      func() []string // a function, so that printing a receiver shows no secret
	maxBodyBytes int64
	budget       *signature.Budget
	reject       signature.RejectFunc
}

func newHMACGate(d dialect, cfg hmacConfig) (*hmacGate, error) {
	if len(cfg.secrets) == 0 || slices.Contains(cfg.secrets, "") {
		return nil, errors.New("the config's Secrets needs at least one secret, and none may be empty")
	}
	if err := config.Default("MaxBodyBytes", &cfg.maxBodyBytes, httpx.BodyLimit); err != nil {
		return nil, err
	}
	secrets := slices.Clone(cfg.secrets)
	for _, secret := range cfg.secrets {
		// A secret that was read from a file may end in a line break, so it is tried both ways.
		if trimmed := strings.TrimRight(secret, "\r\n"); trimmed != secret {
			secrets = append(secrets, trimmed)
		}
	}
	return &hmacGate{
		dialect:      d,
		secrets:      func() []string { return secrets },
		maxBodyBytes: cfg.maxBodyBytes,
		budget:       httpx.BudgetOrDefault(cfg.budget),
		reject:       refusal.Rejecter(cfg.reject, cfg.logger),
	}, nil
}

func (g *hmacGate) middleware(next bodyHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.serve(w, r, next); err != nil {
			g.reject(w, r, err)
		}
	})
}

func (g *hmacGate) serve(w http.ResponseWriter, r *http.Request, next bodyHandler) *signature.Error {
	claimed, failure := g.dialect.parse(r.Header.Get(g.dialect.header))
	if failure != nil {
		return failure
	}
	account := httpx.OpenAccount(g.budget, "")
	defer account.Close()
	body, err := account.ReadBody(&r.Body, r.ContentLength, g.maxBodyBytes)
	if err != nil {
		return refusal.Body(err, g.maxBodyBytes)
	}
	if failure := g.dialect.check(claimed, body, g.secrets()); failure != nil {
		return failure
	}
	return next(w, r, body)
}
