package ap2

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

var errKeyType = errors.New("AP2 needs an ES256 or ES384 key")

func usable(key jwk.PublicKey) bool {
	return key.Algorithm() == jwk.ES256 || key.Algorithm() == jwk.ES384
}

func encode(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

// decode takes only the one spelling that encode gives.
func decode(text string) ([]byte, error) {
	data, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || strings.ContainsAny(text, "\r\n") {
		return nil, errors.New("is not unpadded base64url")
	}
	return data, nil
}

// decodeJSON returns the canonical form of the JSON that text encodes.
func decodeJSON(text string) ([]byte, error) {
	data, err := decode(text)
	if err != nil {
		return nil, err
	}
	return canonical(data)
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return encode(sum[:])
}

// A jws is a JSON Web Signature in compact form, with each part still encoded.
type jws struct{ header, payload, signature string }

func (j jws) String() string { return j.header + "." + j.payload + "." + j.signature }

// splitJWS leaves a wrong number of parts to fail as a bad signature.
func splitJWS(text string) (j jws) {
	j.header, text, _ = strings.Cut(text, ".")
	j.payload, j.signature, _ = strings.Cut(text, ".")
	return j
}

type jwsHeader struct {
	Algorithm jwk.Algorithm `json:"alg"`
	KeyID     string        `json:"kid,omitempty"`
	Type      string        `json:"typ,omitempty"`
}

func signJWS(ctx context.Context, key *jwk.PrivateKey, header jwsHeader, payload []byte) (jws, error) {
	if !usable(key.Public()) {
		return jws{}, errKeyType
	}
	header.Algorithm = key.Public().Algorithm()
	data, _ := json.Marshal(header) // strings always encode
	j := jws{header: encode(data), payload: encode(payload)}
	sig, err := key.Sign(ctx, []byte(j.header+"."+j.payload))
	if err != nil {
		return jws{}, err
	}
	j.signature = encode(sig)
	return j, nil
}

// readHeader goes by exact names, which decoding into the struct would not.
func (j jws) readHeader() (jwsHeader, error) {
	if len(j.header) > maxHeaderBytes {
		return jwsHeader{}, fmt.Errorf("its header is longer than %d bytes", maxHeaderBytes)
	}
	data, err := decodeJSON(j.header)
	if err != nil {
		return jwsHeader{}, fmt.Errorf("its header %w", err)
	}
	members, _ := jsonobj.Parse(data) // any other value has no alg
	if slices.ContainsFunc(members, func(m jsonobj.Member) bool { return m.Name == "crit" || m.Name == "b64" }) {
		return jwsHeader{}, errors.New(`its header has "crit" or "b64", which are not supported`)
	}
	return jwsHeader{
		Algorithm: jwk.Algorithm(members.Text("alg")),
		KeyID:     members.Text("kid"),
		Type:      members.Text("typ"),
	}, nil
}

// verifyBy checks that a key of signer made j, and returns that key's ID.
func (j jws) verifyBy(signer *profile.Document) (string, error) {
	header, err := j.readHeader()
	if err != nil {
		return "", err
	}
	key, err := signer.Keys().Find(header.KeyID)
	if err != nil {
		return "", fmt.Errorf("the signer's profile has no usable key with kid %.100q: %w", header.KeyID, err)
	}
	return key.ID(), j.verifyWith(key, header)
}

func (j jws) verifyWith(key jwk.PublicKey, header jwsHeader) error {
	if !usable(key) {
		return errKeyType
	}
	if header.Algorithm != key.Algorithm() {
		return fmt.Errorf("its alg is not %s, which the key is for", key.Algorithm())
	}
	sig, err := decode(j.signature)
	if err != nil {
		return fmt.Errorf("its signature %w", err)
	}
	return key.Verify([]byte(j.header+"."+j.payload), sig)
}
