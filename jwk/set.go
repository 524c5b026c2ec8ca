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

// An Entry is one element of a [Set]: a usable key, or why it is skipped.
type Entry struct {
	ID  string    // empty if a skipped key has no "kid"
	Key PublicKey // zero if Err is set
	Err error
}

// ParseSet reads a JSON array of JWKs, such as a profile's "keys". Each is read
// alone, so a bad or unknown key never spoils the others. It stops with an
// error at the first element past maxKeys.
func ParseSet(array []byte, maxKeys int) (Set, error) {
	errArray := errors.New("the keys are not a JSON array")
	dec := json.NewDecoder(bytes.NewReader(array))
	if open, err := dec.Token(); err != nil || open != json.Delim('[') {
		return Set{}, errArray
	}
	var set Set
	for dec.More() {
		if len(set.entries) >= maxKeys {
			return Set{}, fmt.Errorf("there are more than %d keys", maxKeys)
		}
		var element json.RawMessage
		if dec.Decode(&element) != nil {
			return Set{}, errArray
		}
		set.entries = append(set.entries, parseEntry(element))
	}
	if !json.Valid(array) {
		return Set{}, errArray
	}
	return set, nil
}

func parseEntry(element []byte) Entry {
	object, err := jsonobj.Parse(element)
	if err != nil {
		return Entry{Err: fmt.Errorf("the JWK is %w", err)}
	}
	key, err := publicFrom(object)
	return Entry{ID: cmp.Or(key.id, object.Text("kid")), Key: key, Err: err}
}

// Entries returns every element in order, usable or not.
func (s Set) Entries() []Entry { return slices.Clone(s.entries) }

// Find returns the first usable key with this ID. Failing that, it returns why
// such a key was skipped, or [ErrNotFound].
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
