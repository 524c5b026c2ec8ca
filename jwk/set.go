package jwk

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A Set is a published list of public keys. The zero value is empty.
type Set struct{ entries []Entry }

// An Entry is one element of a [Set]. It holds a usable key, or else the reason
// why the element cannot be used.
type Entry struct {
	ID  string    // empty if a skipped key has no "kid"
	Key PublicKey // zero if Err is set
	Err error
}

// ParseSet reads a JSON array of JWKs, such as a profile's "keys". Each key is read
// by itself, so the others still work if one is broken or of an unknown type. An
// array of more than maxKeys elements is an error, and is not read to its end.
func ParseSet(array []byte, maxKeys int) (Set, error) {
	errArray := errors.New("the keys are not a JSON array")
	dec := json.NewDecoder(bytes.NewReader(array))
	first, err := dec.Token()
	if err != nil || first != json.Delim('[') {
		return Set{}, errArray
	}
	var set Set
	for dec.More() {
		if len(set.entries) >= maxKeys {
			return Set{}, fmt.Errorf("there are more than %d keys", maxKeys)
		}
		var element json.RawMessage
		if err := dec.Decode(&element); err != nil {
			return Set{}, errArray
		}
		set.entries = append(set.entries, parseEntry(element))
	}
	if !json.Valid(array) { // the loop has not seen the closing bracket, nor what follows it
		return Set{}, errArray
	}
	return set, nil
}

func parseEntry(element []byte) Entry {
	object, err := jsonobj.Parse(element)
	if err != nil {
		return Entry{Err: fmt.Errorf("the JWK is %w", err)}
	}
	key, err := decodePublic(object)
	if err != nil {
		return Entry{ID: object.Text("kid"), Err: err}
	}
	return Entry{ID: key.id, Key: key}
}

// Entries returns every element in order, usable or not.
func (s Set) Entries() []Entry { return slices.Clone(s.entries) }

// Find returns the first usable key with this ID. If the only keys with that ID
// are unusable, the error says why. If there are none, it is [ErrNotFound].
func (s Set) Find(id string) (PublicKey, error) {
	var skipped error
	for _, e := range s.entries {
		if e.ID != id {
			continue
		}
		if e.Err == nil {
			return e.Key, nil
		}
		skipped = cmp.Or(skipped, e.Err)
	}
	return PublicKey{}, cmp.Or(skipped, ErrNotFound)
}
