package wire

// This file is the one reader of JSON-RPC calls. An operation comes as the tool of a
// tools/call message or, in UCP's first releases, directly as the method. A member
// that decides anything is read by its exact name, and the call is refused if the
// MCP server's own parser might read it otherwise.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	maxText     = 8 << 10  // of an id, a method, a name, a profile URL or a key
	maxIDSearch = 64 << 10 // of a request that is refused before it is read

	toolsCall = "tools/call"

	profileInMeta   = "meta.ucp-agent.profile"
	keyInMeta       = "meta.idempotency-key"
	januaryProfile  = "params._meta.ucp.profile"
	januaryKey      = "idempotency_key"
	inputResponses  = "params.inputResponses"
	watchedTasks    = "params.notifications.taskIds"
	headerLastEvent = "Last-Event-Id"
	headerSession   = "Mcp-Session-Id"
)

var callMembers = func() *jsonobj.Selection {
	paths := []string{
		"jsonrpc", "id", "method", "params.name", "params.taskId", watchedTasks, inputResponses, januaryProfile,
	}
	arguments := []string{
		profileInMeta, keyInMeta, januaryKey, "id", "checkout.id", "cart.id",
		mandatePath, "checkout." + mandatePath, cartPath, "checkout." + cartPath,
	}
	for _, path := range arguments {
		paths = append(paths, "params."+path, "params.arguments."+path)
	}
	return jsonobj.Select(paths...)
}()

func (c *Call) readMCP(r *http.Request, body []byte) {
	if r.Method != http.MethodPost && len(body) == 0 { // a handler may overlook the method
		c.onCheckout = r.Header.Get(headerLastEvent) != "" // a resumed stream may bring the answer to any call
		return
	}
	c.Effect = Writes // until it is known to be less
	if err := c.parse(body, new(reader)); err != nil {
		const problem = "the body must be one unambiguous JSON-RPC message: "
		c.Err = signature.NewError(signature.CodeInvalidRequest, problem+err.Error(), nil)
	}
	c.classify()
	// Of the three places for a key, this argument of a tool counts last.
	if c.Key == "" && len(c.mayBe) > 0 && r.Header.Get(httpx.HeaderKey) == "" {
		c.Key = c.fields.Text(c.argument(januaryKey))
	}
}

func (c *Call) parse(body []byte, read *reader) error {
	var err error
	c.fields, err = callMembers.Read(body)
	if err != nil {
		c.id = findID(io.LimitReader(bytes.NewReader(body), maxIDSearch)) // for the refusal
		return fmt.Errorf("it is %w", err)
	}
	read.fields = c.fields
	c.id = read.value("id")
	c.Method = read.text("method")
	read.value("params") // other methods may have a list
	switch {
	case c.IsToolsCall():
		c.Tool = read.text("params.name")
		read.value(inputResponses)
		read.object("params.arguments")
	case !isOwnMethod(c.Method):
		c.Tool = c.Method
	}
	read.object(c.argument("meta"))
	read.object(c.argument("meta.ucp-agent"))
	c.Profile = read.text(c.argument(profileInMeta))
	c.Key = read.text(c.argument(keyInMeta))
	if c.Tool != "" && c.Profile == "" {
		c.Profile = read.text(januaryProfile)
	}
	if c.isDirect() && c.Key == "" && len(operationsLike(c.Tool)) > 0 {
		c.Key = read.text(c.argument(januaryKey))
	}
	// These two are split in order to compare a retry.
	if !c.fields.CanSplit("") || !c.fields.CanSplit("params") {
		return fmt.Errorf("it or its params has more than %d members, or a very long name", jsonobj.MaxSplit)
	}
	if len(c.id) > maxText {
		return fmt.Errorf(`its "id" is longer than %d bytes`, maxText)
	}
	return read.err
}

func (c *Call) classify() {
	if c.Tool == "" {
		if c.Err == nil {
			c.Effect = Reads
		}
		return
	}
	c.mayBe = operationsLike(c.Tool)
	c.onCheckout = isCheckoutTool(c.Tool)
	name := foldCase(strings.TrimSpace(c.Tool))
	exact := Find(c.Tool)
	switch {
	case exact != nil && c.Err == nil && !c.isMisspelt():
		c.Operation = exact.Name
		c.Effect = exact.Effect
		c.KeyUse = exact.KeyOnMCP
		if exact.KeyOnREST == KeyIgnored {
			c.KeyUse = KeyIgnored // a signer gives every POST that header
		}
	case c.MayBeUCPCompletion() || strings.HasPrefix(name, completeWord+"_"):
		c.Effect = Completes
		c.KeyUse = KeyRequired
	case len(c.mayBe) > 0:
		c.KeyUse = c.mayBe[0].KeyOnMCP
	default:
		c.KeyUse = KeyOptional
	}
}

// operationsLike returns the rows that a lenient server might take a tool's name for.
func operationsLike(tool string) (like []*Operation) {
	loose := looseName(tool)
	for row, name := range looseNames {
		if name == loose {
			like = append(like, &Table[row])
		}
	}
	return like
}

var looseNames = func() (names []string) {
	for _, op := range Table {
		names = append(names, looseName(op.Name))
	}
	return names
}()

// looseName keeps only a name's letters and digits, in lower case.
func looseName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, foldCase(name))
}

func isCheckoutTool(tool string) bool { return isCompletable(kindOfTool(tool)) }

// isOwnMethod reports one of MCP's own messages. A response has no method at all.
func isOwnMethod(method string) bool {
	return method == "" || method == "initialize" || method == "ping" || strings.Contains(method, "/")
}

// IsToolsCall reports whether the method is tools/call, in any letter case.
func (c *Call) IsToolsCall() bool { return strings.EqualFold(strings.TrimSpace(c.Method), toolsCall) }

func (c *Call) isMisspelt() bool { return c.IsToolsCall() && c.Method != toolsCall }

// isDirect reports the form of UCP's first releases, whose method is the operation.
func (c *Call) isDirect() bool { return c.Tool != "" && !c.IsToolsCall() }

// argument returns the path of one of the operation's arguments.
func (c *Call) argument(path string) string {
	if c.IsToolsCall() {
		return "params.arguments." + path
	}
	return "params." + path
}

// Connects reports a message that a client needs in order to call any tool at all.
// Reading resources, prompts and tasks is not among them, since those may be private.
func (c *Call) Connects() bool {
	if c.Binding != MCP || c.Err != nil {
		return false
	}
	switch c.Method {
	case "", "initialize", "server/discover", "ping", "tools/list", "logging/setLevel":
		return true
	}
	return strings.HasPrefix(c.Method, "notifications/")
}

// ExpectsResponse reports a JSON-RPC request, as opposed to a notification or a response.
func (c *Call) ExpectsResponse() bool { return c.id != nil && c.Method != "" }

// ListsTools reports a request for the server's tools and their schemas.
func (c *Call) ListsTools() bool { return c.Method == "tools/list" }

// Listens reports a request that only opens a stream for the server's messages.
func (c *Call) Listens() bool {
	isPlainGet := c.httpMethod == http.MethodGet && c.Method == ""
	return c.Binding == MCP && (isPlainGet || c.Method == "subscriptions/listen")
}

// PollsTask reports a request whose reply may hold the result of an earlier call.
func (c *Call) PollsTask() bool { return c.Method == "tasks/get" || c.Method == "tasks/result" }

func (c *Call) resumesStream() bool { return c.Listens() && c.onCheckout }

// CheckKey refuses a call whose key is not that of its request.
func (c *Call) CheckKey(h http.Header) *signature.Error {
	if keys := h[httpx.HeaderKey]; c.Key != "" && len(keys) > 0 && strings.Join(keys, ", ") != c.Key {
		return signature.NewError(refusal.KeyInvalid,
			"the idempotency-key in meta is not the one in the Idempotency-Key header", nil)
	}
	return nil
}

// A reader keeps the first member that the MCP server might read otherwise than we do.
type reader struct {
	fields       jsonobj.Fields
	blankIsUnset bool // read "" as absent, which is what a struct with an unset field means by it
	err          error
}

func (r *reader) value(path string) json.RawMessage {
	value, err := r.fields.Only(path)
	r.err = cmp.Or(r.err, err)
	if r.blankIsUnset && string(value) == `""` {
		return nil
	}
	return value
}

func (r *reader) text(path string) string {
	value := r.value(path)
	if len(value) > maxText {
		r.fail(path, fmt.Sprintf("is longer than %d bytes", maxText))
		return ""
	}
	text, _ := jsonobj.String(value)
	if value != nil && text == "" {
		r.fail(path, "is empty or not a string")
	}
	return text
}

func (r *reader) object(path string) {
	if value := r.value(path); value != nil && value[0] != '{' {
		r.fail(path, "is not an object")
	}
}

func (r *reader) fail(path, problem string) {
	r.err = cmp.Or(r.err, fmt.Errorf("%q %s", path, problem))
}

// idForRefusal returns the call's id, if that is a string or a number.
func (c *Call) idForRefusal() json.RawMessage {
	if len(c.id) == 0 || len(c.id) > maxText || bytes.ContainsAny(c.id[:1], "{[tfn") {
		return nil
	}
	return c.id
}

// findID stops at the id, so the rest of the body need not arrive or be valid.
func findID(body io.Reader) json.RawMessage {
	dec := json.NewDecoder(body)
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil
	}
	for dec.More() {
		name, err := dec.Token()
		if err != nil {
			return nil
		}
		var value json.RawMessage
		if err := dec.Decode(&value); err != nil {
			return nil
		}
		if name == "id" {
			return value
		}
	}
	return nil
}
