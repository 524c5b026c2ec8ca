package wire

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
)

// A Binding is a way of writing operations down.
type Binding int

// The bindings.
const (
	REST Binding = iota
	MCP
)

// A Site says where a shop's REST operations are.
type Site struct {
	StrippedPrefix string   // the start of the path that a proxy removes
	Endpoints      []string // the escaped path of each REST endpoint, without a final slash
}

// A Call is what one request asks for.
type Call struct {
	Binding Binding
	Effect  Effect
	KeyUse  KeyUse // of the Idempotency-Key header

	// Operation is a name from the table, if the request is exactly that operation.
	Operation string

	// Err says why the request could not be read. It may then be any operation.
	Err *signature.Error

	// The rest is set only on MCP.
	Method  string // of JSON-RPC
	Tool    string // as it was sent; empty for MCP's own messages
	Profile string // the profile URL that the call claims
	Key     string // the idempotency key in the call itself

	httpMethod string
	mayBe      []*Operation // all that some router might take the request for
	onCheckout bool
	paths      []string // on REST, escaped: as it was sent, and as middleware has rewritten it
	id         json.RawMessage
	fields     jsonobj.Fields
}

// Read returns the call in a request. On MCP it needs the whole body, which must
// not change afterwards.
func (b Binding) Read(r *http.Request, body []byte, site Site) *Call {
	c := &Call{Binding: b, httpMethod: r.Method}
	if b == REST {
		c.readREST(r, site)
	} else {
		c.readMCP(r, body)
	}
	return c
}

// Skim returns enough of the call in a request to refuse it. On MCP that is its id, which
// is looked for only at the start of a body that is not in memory yet.
func (b Binding) Skim(r *http.Request, site Site) *Call {
	if b == REST {
		return b.Read(r, nil, site)
	}
	var body io.Reader = http.NoBody
	if r.Body != nil {
		body = httpx.Reread(r.Body, maxIDSearch)
	}
	return &Call{Binding: MCP, id: findID(body)}
}

// MayBe reports whether some router might take the call for the named operation.
func (c *Call) MayBe(name string) bool {
	return c.Err != nil || slices.ContainsFunc(c.mayBe, func(op *Operation) bool { return op.Name == name })
}

// MayBeUCPCompletion reports whether the call may be one of the table's completions,
// as opposed to a shop's own operation that is only named like one.
func (c *Call) MayBeUCPCompletion() bool {
	return slices.ContainsFunc(c.mayBe, func(op *Operation) bool { return op.Effect == Completes })
}

// OnCheckout reports whether the answer to the call is a checkout or an error.
func (c *Call) OnCheckout() bool { return c.onCheckout }

// LacksCapability reports whether the call is an operation that needs a capability
// which is not among these.
func (c *Call) LacksCapability(capabilities map[string]string) bool {
	agreed := func(op *Operation) bool { return capabilities[op.Capability] != "" }
	return len(c.mayBe) > 0 && !slices.ContainsFunc(c.mayBe, agreed)
}

// RunsOnce reports whether the call has to run under an idempotency key, because it
// needs one or has one that counts.
func (c *Call) RunsOnce(h http.Header) bool {
	if c.KeyUse == KeyRequired || c.Key != "" {
		return true
	}
	return c.KeyUse == KeyOptional && h.Get(httpx.HeaderKey) != ""
}

// ForHandler returns the header that a shop's handler is to see in place of h.
func (c *Call) ForHandler(h http.Header) http.Header {
	h = h.Clone()
	if c.onCheckout {
		h.Del("Range") // a part of a checkout could not be read or signed
	}
	h.Del("Accept-Encoding") // a compressed reply could be neither read nor replayed to every retry
	if c.Binding == REST {
		return h
	}
	h.Del(headerSession) // a session would lend the tool another request's context
	if c.Key != "" {
		h.Set(httpx.HeaderKey, c.Key)
	}
	if c.acceptsOnlyJSON(h) { // the official SDKs would refuse that
		h.Set("Accept", strings.Join(h["Accept"], ", ")+", text/event-stream")
	}
	return h
}

// acceptsOnlyJSON reports a client, such as Shopify's ucp-cli, that cannot read an event stream.
func (c *Call) acceptsOnlyJSON(h http.Header) bool {
	if c.Binding != MCP || c.httpMethod != http.MethodPost {
		return false
	}
	accept := strings.Join(h["Accept"], ", ")
	return strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/event-stream")
}

// WantsSignedReply reports whether the reply may tell the outcome of a completion.
// That is so for the completion itself, for the poll of a task, and for the read by
// which a platform recovers a lost answer.
func (c *Call) WantsSignedReply(h http.Header) bool {
	if c.Effect == Completes || c.PollsTask() {
		return true
	}
	return c.onCheckout && h.Get(headerAcceptSignature) != ""
}

// Mandate returns the value of the call's ap2.checkout_mandate, or "". On REST it
// needs the body. It fails if the shop's handler might read another value.
func (c *Call) Mandate(body []byte) (string, error) {
	if c.Binding == MCP {
		// The first releases have ap2 beside the checkout, and not in it.
		return firstMandate(c.fields, c.argument("checkout."+mandatePath), c.argument(mandatePath))
	}
	if len(body) == 0 {
		return "", nil
	}
	fields, err := restMembers.Read(body)
	if err != nil {
		return "", err
	}
	return firstMandate(fields, mandatePath)
}

const (
	mandatePath = "ap2.checkout_mandate"
	cartPath    = "cart_id"
)

var restMembers = jsonobj.Select(mandatePath, cartPath)

func firstMandate(fields jsonobj.Fields, paths ...string) (string, error) {
	var first json.RawMessage
	for _, path := range paths {
		value, err := fields.Only(path)
		if err != nil {
			return "", err
		}
		if first == nil && string(value) != `""` {
			first = value
		}
	}
	if text, isText := jsonobj.String(first); isText {
		return text, nil
	}
	return string(first), nil // which is empty, or else fails as a mandate
}
