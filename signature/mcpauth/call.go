package mcpauth

import (
	"cmp"
	"context"

	"github.com/ucpsig/ucpsig/internal/wire"
)

// A Call is what a [Guard] read of one JSON-RPC message.
type Call struct {
	Operation string // the tool's name, or else the method
	IsTool    bool   // whether the method is tools/call

	// Profile is the profile URL in the call's meta, or "". It agrees with the
	// request's identity if there is one, and is otherwise only a claim.
	Profile string
}

// CallFrom returns the call in the request that a [Guard] let through. It returns
// the zero Call for a request that holds none, such as a GET.
func CallFrom(ctx context.Context) Call {
	c := wire.From(ctx)
	if c == nil {
		return Call{}
	}
	return Call{Operation: cmp.Or(c.Tool, c.Method), IsTool: c.IsToolsCall(), Profile: c.Profile}
}
