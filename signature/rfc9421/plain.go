package rfc9421

import (
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/sfv"
)

// parsePlain is a shortcut for what nearly every sender writes: one valid
// signature whose components are bare names, one space apart. httpsfv would
// allocate several times for each name, so here it reads only the parameters and
// the value. All else is left to parseAny, which also words the errors.
func parsePlain(h http.Header, maxComponents int) (s Signature, ok bool) {
	if len(h[inputField]) != 1 || len(h[signatureField]) != 1 {
		return s, false
	}
	label, member, _ := strings.Cut(h[inputField][0], "=")
	valueLabel, encoded, _ := strings.Cut(h[signatureField][0], "=")
	list, params, closed := strings.Cut(member, `")`)
	list, opened := strings.CutPrefix(list, `("`)
	n := strings.Count(list, " ") + 1
	if !opened || !closed || n > maxComponents || label != valueLabel || !sfv.IsKey(label) || !strings.HasPrefix(encoded, ":") {
		return s, false
	}
	// As items, both fail to parse if another member follows.
	items := []string{`""` + params, encoded}
	carrier, err := sfv.Item(items[:1])
	if err != nil {
		return s, false
	}
	value, err := sfv.Item(items[1:])
	if s.Value, ok = value.Value.([]byte); err != nil || !ok {
		return s, false
	}
	components := make([]Component, 0, n)
	for name := range strings.SplitSeq(list, `" "`) {
		c := Component{name: name}
		if c.validate() != nil { // a valid name has no quote, backslash or space
			return s, false
		}
		components = append(components, c)
	}
	s.Label, s.Input.names = label, carrier.Params.Names()
	return s, s.Input.params.read(carrier.Params) == nil && s.Input.complete(components, carrier.Params) == nil
}
