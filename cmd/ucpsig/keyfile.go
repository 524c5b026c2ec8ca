package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
)

// keyList returns the JWKs of a key set, a profile or an array, or nil for any other file.
func keyList(data []byte) []json.RawMessage {
	array := decodeText(data)
	if top, err := jsonobj.Parse(array); err == nil {
		array = top.At("keys")
		if array == nil {
			array = top.At("signing_keys")
		}
	}
	if len(array) > httpx.ProfileLimit || !json.Valid(array) {
		return nil
	}
	return jsonobj.Elements(array)
}

func publicHalf(data []byte) (jwk.PublicKey, error) {
	key, err := jwk.ParsePublic(data)
	if !errors.Is(err, jwk.ErrPrivate) {
		return key, err
	}
	private, err := jwk.ParsePrivate(data)
	if err != nil {
		return jwk.PublicKey{}, err
	}
	return private.Public(), nil
}

// isForOtherUse reports the error for a key that may be sound, but does not sign UCP's messages.
func isForOtherUse(err error) bool {
	return errors.Is(err, jwk.ErrUnsupported) || errors.Is(err, jwk.ErrNotForSigning)
}

// readPublicKeys returns the public half of each signing key in a file.
func (c *cli) readPublicKeys(path string) ([]jwk.PublicKey, error) {
	data, err := c.readBytes(path)
	if err != nil {
		return nil, err
	}
	list := keyList(data)
	if len(list) == 0 {
		key, err := publicHalf(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return []jwk.PublicKey{key}, nil
	}
	var keys []jwk.PublicKey
	for i, element := range list {
		key, err := publicHalf(element)
		switch {
		case err == nil:
			keys = append(keys, key)
		case isForOtherUse(err):
			c.notef("%s: key %d of the key set is left out: %v", path, i+1, err)
		default:
			return nil, fmt.Errorf("%s: key %d of the key set: %w", path, i+1, err)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s: the key set has no key for signatures", path)
	}
	return keys, nil
}

// readPrivateKey gives the key the ID kid, if that is set. Of several keys in a
// key set, kid picks one.
func (c *cli) readPrivateKey(path, kid string) (*jwk.PrivateKey, error) {
	data, err := c.readBytes(path)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, element := range keyList(data) {
		key, err := jwk.ParsePrivate(element)
		if err != nil {
			continue
		}
		if key.ID() == kid {
			return key, nil
		}
		ids = append(ids, key.ID())
	}
	if len(ids) > 1 {
		return nil, fmt.Errorf("%s: the key set has %d private keys; pick one of %.60q with --kid",
			path, len(ids), ids)
	}
	key, err := jwk.ParsePrivate(data)
	if err == nil && kid != "" {
		key, err = key.WithID(kid)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}
