package mcpauth

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A Call is what a [Guard] read of one JSON-RPC message.
type Call struct {
	Operation string // the tool's name, or else the method
	IsTool    bool   // whether the method is tools/call

	// Profile is the profile URL in the call's meta, or "". It agrees with the
	// request's identity if there is one, and is otherwise only a claim.
	Profile string

	top, params jsonobj.Object
	id, answers json.RawMessage
	key         string // from meta
}

type callKey struct{}

// CallFrom returns the call in the request that a [Guard] let through. It returns
// the zero Call for a request that holds none, such as a GET.
func CallFrom(ctx context.Context) Call {
	c, _ := ctx.Value(callKey{}).(Call)
	return c
}

func parseCall(data []byte, read reader) (Call, error) {
	top, err := jsonobj.Parse(data)
	if err != nil {
		return Call{}, fmt.Errorf("it is %w", err)
	}
	c := Call{top: top, id: read.value(top, "id"), Operation: read.text(top, "method")}
	c.params, _ = jsonobj.Parse(read.value(top, "params")) // other methods may have a list
	arguments := c.params
	if c.IsTool = c.Operation == "tools/call"; c.IsTool {
		c.Operation, c.answers = read.text(c.params, "name"), read.value(c.params, "inputResponses")
		arguments = read.object(c.params, "arguments")
	}
	meta := read.object(arguments, "meta")
	c.Profile = read.text(read.object(meta, "ucp-agent"), "profile")
	c.key = read.text(meta, "idempotency-key")
	return c, read.err
}

func (c Call) needsKey() bool {
	return c.Operation == "complete_checkout" || c.Operation == "cancel_checkout" || c.Operation == "cancel_cart"
}

// A reader keeps the first member that the MCP server might read otherwise than we do.
type reader struct {
	err          error
	blankIsUnset bool // read null and "" as absent, as a struct with unset fields means them
}

func (r *reader) value(o jsonobj.Object, name string) json.RawMessage {
	value, err := o.Only(name)
	if r.err = cmp.Or(r.err, err); r.blankIsUnset && (string(value) == "null" || string(value) == `""`) {
		return nil
	}
	return value
}

func (r *reader) text(o jsonobj.Object, name string) string {
	value := r.value(o, name)
	s, _ := jsonobj.String(value)
	if value != nil && s == "" {
		r.err = cmp.Or(r.err, fmt.Errorf("%q is empty or not a string", name))
	}
	return s
}

func (r *reader) object(o jsonobj.Object, name string) jsonobj.Object {
	value := r.value(o, name)
	child, err := jsonobj.Parse(value)
	if value != nil && err != nil {
		r.err = cmp.Or(r.err, fmt.Errorf("%q is not an object", name))
	}
	return child
}
