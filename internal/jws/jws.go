// Package jws signs and verifies JSON Web Signatures (RFC 7515) in compact form.
//
// Its errors about a JWS continue a sentence whose subject is that JWS, and never quote it.
package jws

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/jsonobj/canonical"
	"github.com/ucpsig/ucpsig/jwk"
)

const maxHeaderBytes = 16 << 10

// Encode returns data in unpadded base64url.
func Encode(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

// Decode takes only the one spelling that Encode gives.
func Decode(text string) ([]byte, error) {
	data, err := base64.RawURLEncoding.Strict().DecodeString(text)
	skippedLineBreaks := base64.RawURLEncoding.EncodedLen(len(data)) != len(text)
	if err != nil || skippedLineBreaks {
		return nil, errors.New("is not unpadded base64url")
	}
	return data, nil
}

// DecodeJSON reads the JSON that a part of a JWS encodes.
func DecodeJSON(text string) (canonical.Text, error) {
	data, err := Decode(text)
	if err != nil {
		return canonical.Text{}, err
	}
	return canonical.Read(data)
}

// A JWS has the three parts of the compact form, each still encoded.
type JWS struct{ Header, Payload, Signature string }

func (j JWS) String() string { return j.Header + "." + j.Payload + "." + j.Signature }

// Split leaves a wrong number of parts to fail as a bad signature.
func Split(compact string) JWS {
	header, rest, _ := strings.Cut(compact, ".")
	payload, signature, _ := strings.Cut(rest, ".")
	return JWS{Header: header, Payload: payload, Signature: signature}
}

// A Header has the members of a protected header that this library reads and writes.
type Header struct {
	Algorithm jwk.Algorithm `json:"alg"`
	KeyID     string        `json:"kid,omitempty"`
	Type      string        `json:"typ,omitempty"`
}

// Sign signs payload under header, whose Algorithm it takes from the key. It returns
// the compact form.
func Sign(ctx context.Context, key *jwk.PrivateKey, header Header, payload []byte) (string, error) {
	input, signature, err := sign(ctx, key, header, payload)
	if err != nil {
		return "", err
	}
	return string(input) + "." + signature, nil
}

// SignDetached returns "header..signature", for a payload that travels apart from it.
// The header has the key's alg and kid.
func SignDetached(ctx context.Context, key *jwk.PrivateKey, payload []byte) (string, error) {
	input, signature, err := sign(ctx, key, Header{KeyID: key.ID()}, payload)
	if err != nil {
		return "", err
	}
	header, _, _ := bytes.Cut(input, []byte("."))
	return string(header) + ".." + signature, nil
}

// sign returns what it signed, which is the first two parts of a JWS, and the third part.
func sign(ctx context.Context, key *jwk.PrivateKey, header Header, payload []byte) ([]byte, string, error) {
	header.Algorithm = key.Public().Algorithm()
	data, _ := json.Marshal(header) // strings always encode
	input := base64.RawURLEncoding.AppendEncode([]byte(Encode(data)+"."), payload)
	sig, err := key.Sign(ctx, input)
	return input, Encode(sig), err
}

// KeyID returns the kid that a compact or detached JWS claims, or that the first part of
// an SD-JWT does. It returns "" if the header cannot be read. Nothing is verified.
func KeyID(compact string) string {
	header, _ := Split(compact).ReadHeader() // one that cannot be read has no kid
	return header.KeyID
}

// ReadHeader goes by exact names, which decoding into the struct would not.
func (j JWS) ReadHeader() (Header, error) {
	if len(j.Header) > maxHeaderBytes {
		return Header{}, fmt.Errorf("its header is longer than %d bytes", maxHeaderBytes)
	}
	text, err := DecodeJSON(j.Header)
	if err != nil {
		return Header{}, fmt.Errorf("its header %w", err)
	}
	members := text.Written // any value but an object has none, and so no alg
	if slices.ContainsFunc(members, func(m jsonobj.Member) bool { return m.Name == "crit" || m.Name == "b64" }) {
		return Header{}, errors.New(`its header has "crit" or "b64", which are not supported`)
	}
	return Header{
		Algorithm: jwk.Algorithm(members.Text("alg")),
		KeyID:     members.Text("kid"),
		Type:      members.Text("typ"),
	}, nil
}

// Verify checks that key made j, whose header ReadHeader has returned.
func (j JWS) Verify(key jwk.PublicKey, header Header) error {
	if header.Algorithm != key.Algorithm() {
		return fmt.Errorf("its alg is not %s, which the key is for", key.Algorithm())
	}
	sig, err := Decode(j.Signature)
	if err != nil {
		return fmt.Errorf("its signature %w", err)
	}
	return key.Verify([]byte(j.Header+"."+j.Payload), sig)
}
