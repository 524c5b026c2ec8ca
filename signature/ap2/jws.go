package ap2

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

var errKeyType = errors.New("AP2 needs an ES256 or ES384 key")

func usable(key jwk.PublicKey) bool {
	return key.Algorithm() == jwk.ES256 || key.Algorithm() == jwk.ES384
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return jws.Encode(sum[:])
}

// verifyBy checks that a key of signer made j, and returns that key's ID.
func verifyBy(j jws.JWS, signer *profile.Document) (string, error) {
	header, err := j.ReadHeader()
	if err != nil {
		return "", err
	}
	key, err := signer.Keys().Find(header.KeyID)
	if err != nil {
		return "", fmt.Errorf("the signer's profile has no usable key with kid %.100q: %w", header.KeyID, err)
	}
	return key.ID(), verifyWith(j, key, header)
}

func verifyWith(j jws.JWS, key jwk.PublicKey, header jws.Header) error {
	if !usable(key) {
		return errKeyType
	}
	return j.Verify(key, header)
}
