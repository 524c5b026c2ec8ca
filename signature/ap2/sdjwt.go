package ap2

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/ucpsig/ucpsig/internal/jsonobj/canonical"
	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/jwk"
)

// An sdJWT is a token as RFC 9901 has it: a signed JWT, the disclosures that
// reveal some of its claims, and a key-binding JWT that the holder signed.
type sdJWT struct {
	issued      string
	disclosures []string
	binding     string // may be empty
}

func splitSDJWT(token string) (sdJWT, error) {
	if len(token) > canonical.MaxBytes {
		return sdJWT{}, fmt.Errorf("it is larger than %d bytes", canonical.MaxBytes)
	}
	switch n := strings.Count(token, "~"); {
	case n == 0:
		return sdJWT{}, errors.New(`it is not an SD-JWT, which has a "~" after the JWT`)
	case n-1 > maxDisclosures:
		return sdJWT{}, fmt.Errorf("it has more than %d disclosures", maxDisclosures)
	case strings.Contains(token, "~~"):
		return sdJWT{}, errors.New("it is a chain of delegations, which is not supported")
	}
	parts := strings.Split(token, "~")
	last := len(parts) - 1
	return sdJWT{issued: parts[0], disclosures: parts[1:last], binding: parts[last]}, nil
}

// presented is everything before the key binding, which signs its hash.
func (t sdJWT) presented() string {
	return strings.Join(slices.Concat([]string{t.issued}, t.disclosures, []string{""}), "~")
}

// claims is a decoded JSON object. Its values are of any type until they are checked.
type claims = map[string]any

// decodeInto decodes a part of a token, which must be JSON of the target's shape.
func decodeInto[T claims | []any](text string, target *T) error {
	part, err := jws.DecodeJSON(text)
	if err != nil {
		return err
	}
	err = jsonv2.Unmarshal(part.Bytes, target)
	if err != nil || *target == nil {
		return errors.New("is JSON of the wrong type")
	}
	return nil
}

// reveal returns the JWT's claims with every disclosure in its place.
func (t sdJWT) reveal() (claims, error) {
	var top claims
	if err := decodeInto(jws.Split(t.issued).Payload, &top); err != nil {
		return nil, fmt.Errorf("its payload %w", err)
	}
	if alg, ok := top["_sd_alg"]; ok && alg != "sha-256" {
		return nil, errors.New(`its _sd_alg is not "sha-256"`)
	}
	r := revealer{unused: map[string]string{}, seen: map[string]bool{}}
	for _, d := range t.disclosures {
		r.unused[hash(d)] = d
	}
	if len(r.unused) < len(t.disclosures) {
		return nil, errors.New("it repeats a disclosure")
	}
	r.value(top, 1)
	if len(r.unused) > 0 {
		r.fail("it has a disclosure that nothing refers to")
	}
	delete(top, "_sd_alg")
	return top, r.err
}

// A disclosure is a JSON array of this many parts.
const (
	memberParts  = 3 // a salt, a name and a value
	elementParts = 2 // a salt and a value
)

// A revealer replaces hashes by what they stand for. It uses each disclosure
// once at most, so its work is linear, and it keeps the first error.
type revealer struct {
	unused map[string]string // disclosures by their hash
	seen   map[string]bool
	err    error
}

func (r *revealer) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *revealer) value(v any, depth int) any {
	if depth > canonical.MaxDepth {
		r.fail("its claims have more than %d levels", canonical.MaxDepth)
		return nil
	}
	switch v := v.(type) {
	case claims:
		r.object(v, depth)
	case []any:
		return r.array(v, depth)
	}
	return v
}

func (r *revealer) object(o claims, depth int) {
	list, present := o["_sd"]
	hashes, isArray := list.([]any)
	_, misplaced := o["..."]
	if misplaced || (present && !isArray) {
		r.fail(`it has a misplaced "..." or an "_sd" that is not an array`)
	}
	for _, h := range hashes {
		d := r.take(h, memberParts)
		if d == nil {
			continue
		}
		name, isName := d[1].(string)
		_, taken := o[name] // which "_sd" is
		if !isName || taken || name == "..." {
			r.fail("a disclosure's name is reserved, is already present or is not a string")
		}
		o[name] = d[2]
	}
	delete(o, "_sd")
	for name, v := range o {
		o[name] = r.value(v, depth+1)
	}
}

func (r *revealer) array(elements []any, depth int) []any {
	kept := elements[:0]
	for _, v := range elements {
		o, _ := v.(claims)
		if h, hidden := o["..."]; hidden && len(o) == 1 {
			d := r.take(h, elementParts)
			if d == nil {
				continue
			}
			v = d[1]
		}
		kept = append(kept, r.value(v, depth+1))
	}
	return kept
}

// take returns the disclosure with this hash, or nil if it was withheld or is bad.
func (r *revealer) take(value any, length int) []any {
	h, isText := value.(string)
	if !isText || r.seen[h] {
		r.fail("a disclosure's hash is repeated or is not a string")
	}
	r.seen[h] = true
	text, disclosed := r.unused[h]
	if !disclosed {
		return nil
	}
	delete(r.unused, h)
	var d []any
	if err := decodeInto(text, &d); err != nil {
		r.fail("a disclosure %w", err)
		return nil
	}
	if len(d) == length {
		if _, salted := d[0].(string); salted {
			return d
		}
	}
	r.fail("a disclosure must be [salt, name, value] in an object, and [salt, value] in an array")
	return nil
}

// checkBinding returns the claims of the key binding, or nil if top asks for none.
func (t sdJWT) checkBinding(top claims) (claims, error) {
	cnf, bound := top["cnf"]
	if bound != (t.binding != "") {
		return nil, errors.New(`it must end in a key binding if it has "cnf", and in "~" if it does not`)
	}
	if !bound {
		return nil, nil
	}
	confirmation, _ := cnf.(claims)
	data, _ := json.Marshal(confirmation["jwk"]) // it was decoded from JSON
	var holder jwk.PublicKey
	if err := holder.UnmarshalJSON(data); err != nil {
		return nil, fmt.Errorf("its cnf.jwk cannot be used: %w", err)
	}
	j := jws.Split(t.binding)
	header, err := j.ReadHeader()
	if err == nil {
		err = verifyWith(j, holder, header)
	}
	if err != nil {
		return nil, fmt.Errorf("its key binding fails: %w", err)
	}
	var binding claims
	if err := decodeInto(j.Payload, &binding); err != nil {
		return nil, fmt.Errorf("its key binding's payload %w", err)
	}
	if _, dated := binding["iat"].(float64); !dated || header.Type != bindingType {
		return nil, fmt.Errorf("its key binding needs iat, and the typ %q", bindingType)
	}
	if binding["sd_hash"] != hash(t.presented()) {
		return nil, errors.New("its key binding's sd_hash is not of this JWT and these disclosures")
	}
	return binding, nil
}
