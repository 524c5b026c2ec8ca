package jwk_test

import (
	"encoding/json"
	"encoding/pem"
	"maps"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

var algorithms = []jwk.Algorithm{jwk.ES256, jwk.ES384, jwk.Ed25519}

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// edit returns a JWK with some members replaced by JSON text, or removed by "".
func edit(key []byte, changes map[string]string) string {
	members := map[string]json.RawMessage{}
	_ = json.Unmarshal(key, &members)
	for name, value := range changes {
		members[name] = json.RawMessage(value)
	}
	maps.DeleteFunc(members, func(_ string, value json.RawMessage) bool { return len(value) == 0 })
	return string(Must(json.Marshal(members)))
}

func member(key []byte, name string) string {
	var members map[string]string
	_ = json.Unmarshal(key, &members)
	return members[name]
}
