package jwk_test

import (
	"encoding/json"
	"errors"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func TestThumbprintVectors(t *testing.T) {
	for _, v := range Vectors[struct {
		Name, Thumbprint string
		JWK              json.RawMessage
	}](t, "thumbprints.json") {
		key, err := jwk.ParsePublic(v.JWK)
		if v.Name == "rsa" {
			Equal(t, "RSA is unsupported", errors.Is(err, jwk.ErrUnsupported), true)
			continue
		}
		NoError(t, err)
		Equal(t, v.Name, key.Thumbprint(), v.Thumbprint)
	}
}
