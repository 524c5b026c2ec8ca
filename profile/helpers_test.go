package profile_test

import (
	"errors"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

const minimal = `{"ucp":{"version":"2026-08-25"}}`

func newKey(id string) *jwk.PrivateKey { return Must(Must(jwk.Generate(jwk.ES256)).WithID(id)) }

func publish(document string, keys ...*jwk.PrivateKey) *profile.Handler {
	return Must(profile.NewHandler(profile.HandlerConfig{Document: []byte(document), Keys: public(keys...)}))
}

func public(keys ...*jwk.PrivateKey) (halves []jwk.PublicKey) {
	for _, key := range keys {
		halves = append(halves, key.Public())
	}
	return halves
}

func is(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("error = %v; want %v", err, kind)
	}
}
