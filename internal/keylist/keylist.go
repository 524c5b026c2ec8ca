// Package keylist holds the one rule for which list of a profile has its keys, on
// which the parser, the handler and the audit must agree.
package keylist

import (
	"encoding/json"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// Release is the first UCP version whose verifiers read "keys".
const Release = "2026-08-25"

// Find returns "keys" or, only if that is absent or null, "signing_keys". The two
// are never merged: removal from keys is how a key is revoked.
func Find(top jsonobj.Object) (json.RawMessage, error) {
	if keys, err := top.Get("keys"); keys != nil || err != nil {
		return keys, err
	}
	return top.Get("signing_keys")
}

// Elements returns the JWKs as written, one for each entry of the parsed set. top
// must be a profile that has parsed.
func Elements(top jsonobj.Object) []json.RawMessage {
	var elements []json.RawMessage
	list, _ := Find(top)
	_ = json.Unmarshal(list, &elements) // it fails only if there is no list
	return elements
}
