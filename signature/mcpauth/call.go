package mcpauth

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A call is what we need of one JSON-RPC message.
type call struct {
	top          jsonobj.Object
	id           json.RawMessage
	operation    string // the tool's name, or else the method
	profile, key string // from meta
}

func parseCall(data []byte) (call, error) {
	top, err := jsonobj.Parse(data)
	if err != nil {
		return call{}, fmt.Errorf("it is %w", err)
	}
	var read reader
	c := call{top: top, id: read.value(top, "id"), operation: read.text(top, "method")}
	arguments, _ := jsonobj.Parse(read.value(top, "params")) // other methods may have a list
	if c.operation == "tools/call" {
		c.operation = read.text(arguments, "name")
		arguments = read.object(arguments, "arguments")
	}
	meta := read.object(arguments, "meta")
	c.profile = read.text(read.object(meta, "ucp-agent"), "profile")
	c.key = read.text(meta, "idempotency-key")
	return c, read.err
}

// withoutID is the same for a call and its retry, but not for a notification.
func (c call) withoutID() []byte {
	if c.id == nil {
		return c.top.Bytes()
	}
	return c.top.With("id", json.RawMessage("0")).Bytes()
}

// A reader keeps the first member that the MCP server might read otherwise than we do.
type reader struct{ err error }

func (r *reader) value(o jsonobj.Object, name string) json.RawMessage {
	value, err := o.Only(name)
	r.err = cmp.Or(r.err, err)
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
