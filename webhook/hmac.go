package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/signature"
)

// A dialect is one sender's way of putting the body's HMAC-SHA256 in a header.
type dialect struct {
	header string
	prefix string
	decode func(digits string) ([]byte, error)
	form   string // describes the header's value, for a refusal
}

// A bodyHandler serves a request whose body has been read and verified.
type bodyHandler func(w http.ResponseWriter, r *http.Request, body []byte) *signature.Error

// An hmacGate lets through only requests whose HMAC matches.
type hmacGate struct {
	dialect
	secrets func() []string // a function, so that printing a receiver shows no secret
	budget  *signature.Budget
	reject  signature.RejectFunc
}

func newHMACGate(d dialect, given []string, logger *slog.Logger) (*hmacGate, error) {
	if len(given) == 0 || slices.Contains(given, "") {
		return nil, errors.New("the config's Secrets needs at least one secret, and none may be empty")
	}
	secrets := slices.Clone(given)
	for _, secret := range given {
		// A secret that was read from a file may end in a line break, so it is tried both ways.
		if trimmed := strings.TrimRight(secret, "\r\n"); trimmed != secret {
			secrets = append(secrets, trimmed)
		}
	}
	return &hmacGate{
		dialect: d,
		secrets: func() []string { return secrets },
		budget:  signature.NewBudget(0),
		reject:  refusal.Rejecter(nil, logger),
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
	value := r.Header.Get(g.header)
	if value == "" {
		return signature.NewError(signature.CodeSignatureMissing, "the request has no "+g.header, nil)
	}
	digits, hasPrefix := strings.CutPrefix(value, g.prefix)
	claimed, err := g.decode(digits)
	if !hasPrefix || err != nil || len(claimed) != sha256.Size {
		return signature.NewError(signature.CodeSignatureInvalid, g.header+" must be "+g.form, nil)
	}

	account := httpx.OpenAccount(g.budget, "")
	defer account.Close()
	body, err := account.ReadBody(&r.Body, r.ContentLength, httpx.BodyLimit)
	if err != nil {
		return refusal.Body(err, httpx.BodyLimit)
	}

	matched := false
	for _, secret := range g.secrets() { // all of them, so that timing does not tell which
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write(body)
		if hmac.Equal(mac.Sum(nil), claimed) && secret != "" {
			matched = true
		}
	}
	if !matched {
		return signature.NewError(signature.CodeSignatureInvalid, g.header+" does not match the body under any secret", nil)
	}
	return next(w, r, body)
}
