package wire

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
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

	// Fault says why the request could not be read. It may then be any operation.
	Fault *Fault

	// The rest is set only on MCP.
	Method  string // of JSON-RPC
	Tool    string // as it was sent; empty for MCP's own messages
	Profile string // the profile URL that the call claims
	Key     string // the idempotency key in the call itself

	mayBe      []*Operation // all that some router might take the request for
	onCheckout bool
	source     source
	paths      []string // on REST, decoded
	id         json.RawMessage
	fields     jsonobj.Fields
}

// A source identifies the request that a Call was read from.
type source struct {
	method     string
	path       string
	requestURI string
	body       []byte // on MCP
}

// A Fault is a reason to refuse a request. It has the arguments of signature.NewError.
type Fault struct {
	Code    string
	Message string
	Err     error
}

func (f *Fault) Error() string { return f.Code + ": " + f.Message }

// BodyFault words an error from reading a body.
func BodyFault(err error, limit int64) *Fault {
	return httpx.BodyRefusal(func(code, message string, detail error) *Fault {
		return &Fault{Code: code, Message: message, Err: detail}
	}, err, limit)
}

// Read returns the call in a request. On MCP it needs the whole body, which must
// not change afterwards. If an outer layer has read the same request and attached
// its Call, that one is returned.
func (b Binding) Read(r *http.Request, body []byte, site Site) *Call {
	if c := From(r.Context()); c != nil && c.Binding == b && c.isOf(r, body) {
		return c
	}
	c := &Call{Binding: b, source: source{method: r.Method, path: r.URL.Path, requestURI: r.RequestURI}}
	if b == REST {
		c.readREST(r, site)
	} else {
		c.readMCP(r, body)
	}
	return c
}

// ReadIncoming is Read for a server. On MCP it reads the body, and charges it to account.
func (b Binding) ReadIncoming(r *http.Request, site Site, account *httpx.Account, limit int64) (*Call, *Fault) {
	if b == REST {
		return b.Read(r, nil, site), nil
	}
	body, err := account.ReadBody(&r.Body, r.ContentLength, limit)
	if err != nil {
		return nil, BodyFault(err, limit)
	}
	return b.Read(r, body, site), nil
}

// ReadOutgoing is Read for a client, which may not have been told the binding.
func ReadOutgoing(r *http.Request, body []byte) *Call {
	if c := From(r.Context()); c != nil && c.isOf(r, body) {
		return c
	}
	onREST := REST.Read(r, nil, Site{})
	if len(onREST.mayBe) > 0 || onREST.Effect == Completes {
		return onREST
	}
	onMCP := MCP.Read(r, body, Site{})
	if onMCP.IsToolsCall() || onMCP.fields.Get("jsonrpc") != nil || onMCP.resumesStream() {
		return onMCP
	}
	return onREST
}

func (c *Call) isOf(r *http.Request, body []byte) bool {
	if c.source.method != r.Method || c.source.path != r.URL.Path || c.source.requestURI != r.RequestURI {
		return false
	}
	if c.Binding == REST {
		return true
	}
	if len(body) != len(c.source.body) {
		return false
	}
	return len(body) == 0 || &body[0] == &c.source.body[0]
}

type callKey struct{}

// Attach returns a context that carries c, so that inner layers need not read the
// request again. Call release when the request has been served. An MCP server keeps
// the context for a whole session, and release makes it let go of the body.
func Attach(ctx context.Context, c *Call) (_ context.Context, release func()) {
	held := new(atomic.Pointer[Call])
	held.Store(c)
	release = func() {
		held.Store(&Call{Binding: c.Binding, Method: c.Method, Tool: c.Tool, Profile: c.Profile})
	}
	return context.WithValue(ctx, callKey{}, held), release
}

// From returns the attached Call, or nil.
func From(ctx context.Context) *Call {
	held, ok := ctx.Value(callKey{}).(*atomic.Pointer[Call])
	if !ok {
		return nil
	}
	return held.Load()
}

// OwnTool starts the name by which a shop refers to an MCP tool that is not in the table.
const OwnTool = "tool:"

// Is reports whether the call is exactly the named operation or tool.
func (c *Call) Is(name string) bool {
	if tool, own := strings.CutPrefix(name, OwnTool); own {
		return c.Fault == nil && c.Tool == tool && !c.isMisspelt()
	}
	return c.Operation == name
}

// MayBe reports whether some router might take the call for the named operation or tool.
func (c *Call) MayBe(name string) bool {
	if c.Fault != nil {
		return true
	}
	if tool, own := strings.CutPrefix(name, OwnTool); own {
		return c.Tool != "" && looseName(c.Tool) == looseName(tool)
	}
	return slices.ContainsFunc(c.mayBe, func(op *Operation) bool { return op.Name == name })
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

// MarkReadOnly takes the shop's word that the call changes nothing, unless it may be
// one of UCP's completions.
func (c *Call) MarkReadOnly() {
	if !c.MayBeUCPCompletion() {
		c.Effect = Reads
		c.KeyUse = KeyIgnored
	}
}

// RunsOnce reports whether the call has to run under an idempotency key, because it
// needs one or has one that counts.
func (c *Call) RunsOnce(h http.Header) bool {
	if c.KeyUse == KeyRequired || c.Key != "" {
		return true
	}
	return c.KeyUse == KeyOptional && h.Get(httpx.HeaderKey) != ""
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

// ResourceID returns the id of the checkout that a completion names. It fails if the
// shop's handler might read another id from the request.
func (c *Call) ResourceID() (string, error) {
	if c.Binding == REST {
		return c.restResourceID()
	}
	return c.mcpResourceID()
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

const mandatePath = "ap2.checkout_mandate"

var restMembers = jsonobj.Select(mandatePath)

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
