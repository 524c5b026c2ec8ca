package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

// A dialect is one sender's way of putting the body's HMAC-SHA256 in a header.
type dialect struct {
	header string
	form   string // describes the header's value, for a refusal
	decode func(value string) ([]byte, error)
}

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
		return signature.NewError(signature.CodeSignatureInvalid, d.header+" does not match the body under any secret", nil)
	}
	return nil
}

// A bodyHandler serves a request whose body has been read and verified.
type bodyHandler func(w http.ResponseWriter, r *http.Request, body []byte) *signature.Error

// A gate runs its bodyHandler only for a request whose HMAC matches. It is a
// function, so that printing a receiver shows no secret.
type gate func(bodyHandler) http.Handler

func (d dialect) gate(secrets []string, limit int64, budget *signature.Budget, reject signature.RejectFunc) (gate, error) {
	if len(secrets) == 0 || slices.Contains(secrets, "") {
		return nil, errors.New("the config's Secrets needs at least one secret, and none may be empty")
	}
	if err := config.Default("MaxBodyBytes", &limit, httpx.BodyLimit); err != nil {
		return nil, err
	}
	secrets = slices.Clone(secrets)
	for _, secret := range secrets { // one that was read from a file ends in a line break
		if trimmed := strings.TrimRight(secret, "\r\n"); trimmed != secret {
			secrets = append(secrets, trimmed)
		}
	}
	bodies := (*httpx.Budget)(budget).OrDefault()
	serve := func(w http.ResponseWriter, r *http.Request, next bodyHandler) *signature.Error {
		claimed, refusal := d.parse(r.Header.Get(d.header))
		if refusal != nil {
			return refusal
		}
		account := bodies.Open("")
		defer account.Close()
		body, err := account.ReadBody(&r.Body, r.ContentLength, limit)
		if err != nil {
			return httpx.BodyRefusal(signature.NewError, err, limit)
		}
		if refusal := d.check(claimed, body, secrets); refusal != nil {
			return refusal
		}
		return next(w, r, body)
	}
	return func(next bodyHandler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if refusal := serve(w, r, next); refusal != nil {
				reject(w, r, refusal)
			}
		})
	}, nil
}
