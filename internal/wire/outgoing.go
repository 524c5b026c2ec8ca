package wire

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// headerAcceptSignature asks for a signed response, as in RFC 9421 section 5.1.
const headerAcceptSignature = "Accept-Signature"

// KeyOf returns the idempotency key that the caller gave to an outgoing request, or "".
// inCall is the key in its body, and inContext the one in its context.
func KeyOf(r *http.Request, inCall, inContext string) string {
	var beforeRedirect string
	if r.Response != nil && r.Response.Request != nil {
		beforeRedirect = r.Response.Request.Header.Get(httpx.HeaderKey)
	}
	return cmp.Or(inCall, strings.TrimSpace(r.Header.Get(httpx.HeaderKey)), inContext, beforeRedirect)
}

// FillMeta completes the tool call in body, makes the result r's body, and returns it.
// It adds the profile URL and, unless the tool's name says that it only reads, a key,
// which also goes in r's header. Any other body is returned as it is.
func FillMeta(r *http.Request, body []byte, profileURL, keyInContext string) []byte {
	c := &Call{Binding: MCP, source: source{body: body}}
	if err := c.parse(&reader{blankIsUnset: true}); err != nil || c.Tool == "" {
		return body // the server says what is wrong with it
	}
	if c.isDirect() && Find(c.Tool) == nil {
		return body
	}
	var key string
	if c.Key != "" || !isNamedAsRead(c.Tool) {
		inCall := c.Key
		if Find(c.Tool) != nil {
			inCall = cmp.Or(inCall, c.fields.Text(c.argument(januaryKey)))
		}
		key = cmp.Or(KeyOf(r, inCall, keyInContext), uuid.NewString())
		r.Header.Set(httpx.HeaderKey, key)
	}

	profilePath := c.argument(profileInMeta)
	keyPath := c.argument(keyInMeta)
	if c.isDirect() && c.fields.Get(c.argument("meta")) == nil {
		profilePath = januaryProfile
		keyPath = c.argument(januaryKey)
	}
	if c.fields.Text(profilePath) == "" {
		body = setMember(body, profilePath, jsonobj.Quote(cmp.Or(c.Profile, profileURL)))
	}
	if key == "" {
		body = setMember(body, keyPath, nil) // it may be there and blank
	} else {
		body = setMember(body, keyPath, jsonobj.Quote(key))
	}
	httpx.SetBody(r, body)
	return body
}

func isNamedAsRead(tool string) bool {
	verb, _, _ := strings.Cut(tool, "_")
	return slices.Contains([]string{"get", "list", "lookup", "search"}, verb)
}

// setMember returns a valid JSON object with another value at a dotted path. It makes
// the objects on the way if they are missing. A nil value removes the member.
func setMember(valid []byte, path string, value []byte) []byte {
	object, _ := jsonobj.Split(valid)
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		value = setMember(object.At(name), rest, value)
	}
	return object.With(name, value).Bytes()
}

// ReadOfCheckout returns a new request that reads the checkout which the completion r
// names, or nil if there is no way to ask. By UCP's convention, /x/{id}/complete is
// read at /x/{id}, and complete_x by get_x.
func (c *Call) ReadOfCheckout(r *http.Request) *http.Request {
	read := r.Clone(r.Context())
	read.Response = nil
	read.Header.Set("Request-Id", uuid.NewString())
	read.Header.Set("Cache-Control", "no-cache")
	read.Header.Set(headerAcceptSignature, `sig1=("@status" "content-digest" "content-type")`)
	var canRead bool
	if c.Binding == REST {
		canRead = restRead(read)
	} else {
		canRead = c.mcpRead(read)
	}
	if !canRead {
		return nil
	}
	return read
}

// mcpRead makes r, which is a copy of the completion c, the call that reads its checkout.
func (c *Call) mcpRead(r *http.Request) bool {
	id := c.fields.Get(c.argument("id"))
	if id == nil {
		id = c.fields.Get(c.argument("checkout.id"))
	}
	if id == nil || c.id == nil {
		return false
	}
	completion := foldCase(strings.TrimSpace(c.Tool))
	if len(c.mayBe) > 0 {
		completion = c.mayBe[0].Name
	}
	tool := "get" + strings.TrimPrefix(completion, completeWord)

	// A key would make the business answer every read with the first one's result.
	meta, _ := jsonobj.Split(c.fields.Get(c.argument("meta")))
	arguments := jsonobj.Object{{Name: "id", Value: id}}
	if meta != nil {
		arguments = arguments.With("meta", meta.With("idempotency-key", nil).Bytes())
	}
	r.Header.Set(httpx.HeaderKey, uuid.NewString())

	method := tool
	params := arguments
	if c.IsToolsCall() {
		method = toolsCall
		params = jsonobj.Object{
			{Name: "name", Value: jsonobj.Quote(tool)},
			{Name: "arguments", Value: arguments.Bytes()},
		}
	}
	params = params.With("_meta", c.fields.Get("params._meta")) // it has the protocol's version
	if r.Header.Get("Mcp-Name") != "" {
		r.Header.Set("Mcp-Name", tool)
	}

	// Under the completion's own id, a signed reply can be passed on unchanged. But a
	// session refuses an id that is in use, and the completion may still be running.
	callID := c.id
	if InSession(r) {
		callID = jsonobj.Quote(uuid.NewString())
	}
	httpx.SetBody(r, jsonobj.Object{
		{Name: "jsonrpc", Value: jsonobj.Quote("2.0")},
		{Name: "id", Value: callID},
		{Name: "method", Value: jsonobj.Quote(method)},
		{Name: "params", Value: params.Bytes()},
	}.Bytes())
	return true
}
