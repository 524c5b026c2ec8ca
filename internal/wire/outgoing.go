package wire

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// headerAcceptSignature asks for a signed response, as in RFC 9421 section 5.1.
const headerAcceptSignature = "Accept-Signature"

// Guess is Read for a request whose binding is not known.
func Guess(r *http.Request, body []byte, site Site) *Call {
	onREST := REST.Read(r, nil, site)
	if len(onREST.mayBe) > 0 || onREST.Effect == Completes {
		return onREST
	}
	onMCP := MCP.Read(r, body, site)
	if onMCP.IsToolsCall() || onMCP.fields.Get("jsonrpc") != nil || onMCP.resumesStream() {
		return onMCP
	}
	return onREST
}

// InSession reports whether r belongs to an MCP session.
func InSession(r *http.Request) bool { return len(r.Header[headerSession]) > 0 }

// FillMeta returns the tool call in body with the profile URL and, unless the tool's name says
// that it only reads, a key, which also goes in r's header. Any other body is returned as it is.
func FillMeta(r *http.Request, body []byte, profileURL string) []byte {
	c := &Call{Binding: MCP}
	if err := c.parse(body, &reader{blankIsUnset: true}); err != nil || c.Tool == "" {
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
		if inCall != "" {
			r.Header.Set(httpx.HeaderKey, inCall)
		}
		httpx.EnsureKey(r)
		key = cmp.Or(inCall, strings.TrimSpace(r.Header.Get(httpx.HeaderKey)))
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

// ReadOfCheckout returns a new request that reads the checkout which the completion r names,
// and its body. The request is nil if there is no way to ask. By UCP's convention,
// /x/{id}/complete is read at /x/{id}, and complete_x by get_x. withKey puts a key in its meta.
func (c *Call) ReadOfCheckout(r *http.Request, withKey bool) (_ *http.Request, body []byte) {
	read := r.Clone(r.Context())
	read.Header.Set("Request-Id", uuid.NewString())
	read.Header.Set("Cache-Control", "no-cache")
	read.Header.Set(headerAcceptSignature, `sig1=("@status" "content-digest" "content-type")`)
	if c.Binding == REST {
		return restRead(read), nil
	}
	return c.mcpRead(read, withKey)
}

var endOfCompletion = regexp.MustCompile(`(?is)/+` + completeWord + `(?:[;.][^/]*)?/*$`)

// restRead makes r, which is a copy of a completion, the request that reads its checkout.
func restRead(r *http.Request) *http.Request {
	escaped := r.URL.EscapedPath()
	end := endOfCompletion.FindStringIndex(escaped)
	if end == nil {
		return nil
	}
	r.Method = http.MethodGet
	r.URL.RawPath = escaped[:end[0]]
	r.URL.Path = unescape(r.URL.RawPath)
	r.Header.Del("Content-Type")
	r.Header.Del(httpx.HeaderKey)
	return r
}

// Completed returns a name for what an outgoing completion is about, which for a checkout
// or a booking is the same on REST and MCP. It returns "" if the call names nothing.
func (c *Call) Completed() string {
	if c.Binding == MCP {
		id := c.idOfCheckout()
		if id == nil {
			return ""
		}
		text, _ := jsonobj.String(id)
		return cmp.Or(kindOfTool(c.Tool), c.Tool) + " " + cmp.Or(text, string(id))
	}
	path := endOfCompletion.ReplaceAllString(c.paths[0], "")
	segments := decodedSegments(path)
	at := slices.IndexFunc(segments, func(segment string) bool { return isCheckoutCollection(wordIn(segment)) })
	if at < 0 {
		return path
	}
	return kindOfCollection[wordIn(segments[at])] + " " + strings.Join(segments[at+1:], "/")
}

func (c *Call) idOfCheckout() json.RawMessage {
	id := c.fields.Get(c.argument("id"))
	if id == nil {
		id = c.fields.Get(c.argument("checkout.id"))
	}
	return id
}

// mcpRead makes r, which is a copy of the completion c, the call that reads its checkout.
func (c *Call) mcpRead(r *http.Request, withKey bool) (_ *http.Request, body []byte) {
	id := c.idOfCheckout()
	if id == nil || c.id == nil {
		return nil, nil
	}
	completion := foldCase(strings.TrimSpace(c.Tool))
	if len(c.mayBe) > 0 {
		completion = c.mayBe[0].Name
	}
	tool := "get" + strings.TrimPrefix(completion, completeWord)

	// Under one key, the business would answer every read with the first one's result.
	r.Header.Set(httpx.HeaderKey, uuid.NewString())
	var key []byte
	if withKey {
		key = jsonobj.Quote(r.Header.Get(httpx.HeaderKey))
	}
	meta, _ := jsonobj.Split(c.fields.Get(c.argument("meta")))
	arguments := jsonobj.Object{{Name: "id", Value: id}}
	if meta != nil {
		arguments = arguments.With("meta", meta.With("idempotency-key", key).Bytes())
	}

	method := tool
	params := arguments
	if c.IsToolsCall() {
		method = toolsCall
		params = jsonobj.Object{
			{Name: "name", Value: jsonobj.Quote(tool)},
			{Name: "arguments", Value: arguments.Bytes()},
		}
	}
	if r.Header.Get(headerName) != "" {
		r.Header.Set(headerName, tool)
	}
	return r, c.sibling(r, method, params)
}

// sibling returns the body of another call to the server that c is for, to be sent as r.
func (c *Call) sibling(r *http.Request, method string, params jsonobj.Object) []byte {
	for name := range r.Header {
		if strings.HasPrefix(name, paramHeader) { // those mirror the arguments of c
			delete(r.Header, name)
		}
	}

	// Under the id of c, a signed reply can be passed on unchanged. But a session refuses
	// an id that is in use, and c may still be running.
	id := c.id
	if InSession(r) {
		id = jsonobj.Quote(uuid.NewString())
	}
	params = params.With("_meta", c.fields.Get("params._meta")) // it has the protocol's version
	return jsonobj.Object{
		{Name: "jsonrpc", Value: jsonobj.Quote("2.0")},
		{Name: "id", Value: id},
		{Name: "method", Value: jsonobj.Quote(method)},
		{Name: "params", Value: params.Bytes()},
	}.Bytes()
}

// Resume returns the request that asks for the rest of the streamed reply to r, after an event.
func Resume(r *http.Request, lastEventID string) *http.Request {
	resume := r.Clone(r.Context())
	resume.Method = http.MethodGet
	resume.Header.Set(headerLastEvent, lastEventID)
	resume.Header.Del("Content-Type")
	resume.Header.Del(httpx.HeaderKey)
	return resume
}
