package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A Reply is a whole response. It has the fields of idempotency.Response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Result returns the reply that gives the JSON in body as the call's result. On MCP
// the HTTP status is always 200, and a status of 400 or more marks the result as an error.
func (c *Call) Result(status int, body []byte) *Reply {
	reply := &Reply{Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
	if c.Binding == REST {
		return reply
	}
	result := body
	if !c.isDirect() {
		content := jsonobj.Object{
			{Name: "type", Value: jsonobj.Quote("text")},
			{Name: "text", Value: jsonobj.Quote(string(body))},
		}
		result = jsonobj.Object{
			{Name: "resultType", Value: jsonobj.Quote("complete")},
			{Name: "structuredContent", Value: body},
			{Name: "content", Value: []byte("[" + string(content.Bytes()) + "]")},
		}.Bytes()
		if status >= http.StatusBadRequest {
			result = setMember(result, "isError", []byte("true"))
		}
	}
	reply.Status = http.StatusOK
	reply.Body = rpcResponse(c.id, "result", result)
	return reply
}

// WriteErrorResult sends UCP's error envelope, which is an operation's own answer and
// so has status 200.
func (c *Call) WriteErrorResult(w http.ResponseWriter, envelope []byte) {
	httpx.WriteJSON(w, http.StatusOK, 0, c.Result(http.StatusBadRequest, envelope).Body)
}

// MarkErrorResult returns a JSON-RPC message with isError set, if its structured
// content is UCP's error envelope. Otherwise it returns nil.
func MarkErrorResult(message []byte) []byte {
	top, _ := jsonobj.Parse(message)
	result, _ := jsonobj.Split(top.At("result"))
	structured, _ := jsonobj.Split(result.At("structuredContent"))
	if !isErrorEnvelope(structured) {
		return nil
	}
	result = result.With("isError", []byte("true"))
	if result.At("resultType") == nil {
		result = result.With("resultType", jsonobj.Quote("complete"))
	}
	return top.With("result", result.Bytes()).Bytes()
}

func rpcResponse(id json.RawMessage, member string, value []byte) []byte {
	id, _ = json.Marshal(id) // it is valid JSON, or nil for null
	return jsonobj.Object{
		{Name: "jsonrpc", Value: jsonobj.Quote("2.0")},
		{Name: "id", Value: id},
		{Name: member, Value: value},
	}.Bytes()
}

// Refuse answers r with a refusal in the binding's form. The refusal is a
// *signature.Error, which writes itself in REST's form. MCP has the same status and
// header, and that body as the data of a JSON-RPC error.
func (b Binding) Refuse(w http.ResponseWriter, r *http.Request, refusal http.Handler) {
	if b == REST {
		refusal.ServeHTTP(w, r)
		return
	}
	reply := rpcRefusal(r, refusal)
	w.Header().Del("Content-Length")
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.Status)
	// This fails only if the client has gone.
	_, _ = w.Write(append(reply.Body, '\n')) //nolint:gosec // JSON, and sent as such
}

func rpcRefusal(r *http.Request, refusal http.Handler) *Reply {
	held := holdReply(http.Header{}, httpx.Unlimited, nil)
	refusal.ServeHTTP(held, r)
	reply := &Reply{Status: held.Status, Header: held.Sent, Body: bytes.TrimSpace(held.Body)}
	data, _ := jsonobj.Parse(reply.Body)
	code := data.Text("code")
	if code == codeSessionNotFound { // the Go SDK opens a new session only if its 404 is no JSON-RPC error
		return reply
	}
	if seconds := reply.Header.Get("Retry-After"); seconds != "" {
		data = data.With("retry_after", []byte(seconds))
	}
	reply.Body = rpcError(requestID(r), rpcCode(code), data.Text("content"), data.Bytes())
	return reply
}

func rpcError(id json.RawMessage, code int, message string, data []byte) []byte {
	failure := jsonobj.Object{
		{Name: "code", Value: []byte(strconv.Itoa(code))},
		{Name: "message", Value: jsonobj.Quote(message)},
	}
	return rpcResponse(id, "error", failure.With("data", data).Bytes())
}

// JSON-RPC's error codes, and the two that UCP adds.
const (
	rpcServerError    = -32000
	rpcDiscoveryError = -32001
	rpcInvalidRequest = -32600
	rpcInternalError  = -32603
)

func rpcCode(code string) int {
	switch code {
	case "invalid_profile_url", "profile_unreachable", "profile_malformed", "version_unsupported":
		return rpcDiscoveryError
	case "digest_mismatch", "algorithm_unsupported", "invalid_request", "body_too_large",
		"idempotency_key_missing", "idempotency_key_invalid":
		return rpcInvalidRequest
	}
	return rpcServerError
}

// holdReply returns a Recorder that sends nothing on.
func holdReply(h http.Header, limit int64, account *httpx.Account) *httpx.Recorder {
	return httpx.NewRecorder(nowhere(h), limit, httpx.Record, account)
}

// nowhere is a ResponseWriter that keeps only its header.
type nowhere http.Header

func (n nowhere) Header() http.Header       { return http.Header(n) }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }

var responseMembers = jsonobj.Select("id", "method")

// IsResponse reports whether message is a JSON-RPC response.
func IsResponse(message []byte) bool {
	fields, _ := responseMembers.Read(message)
	return fields.Get("id") != nil && fields.Get("method") == nil
}

// WithOwnID returns a JSON-RPC response under the id of c.
func (c *Call) WithOwnID(response []byte) []byte { return setMember(response, "id", c.id) }

// An Answer is what a reply says, in the same terms for both bindings.
type Answer struct {
	// Refused reports an error of any kind: in the HTTP status, in JSON-RPC, in a
	// tool's isError or in UCP's error envelope.
	Refused bool

	Code   string // UCP's, if the error has one
	Status string // of the checkout, if the reply shows one and is no error

	AsksToRetry     bool // a JSON-RPC error has retry_after
	IsInternalError bool // a JSON-RPC error says that the server failed, as status 500 does

	needsInput bool
}

// IsSettled reports a checkout that no further completion may be sent for.
func (a Answer) IsSettled() bool {
	return a.Status == "completed" || a.Status == "complete_in_progress" || a.Status == "canceled"
}

// Answer reads a reply's JSON body, or the JSON-RPC response from its stream.
func (c *Call) Answer(status int, message []byte) Answer {
	a := Answer{Refused: status/100 != 2}
	body, _ := jsonobj.Parse(bytes.TrimPrefix(message, []byte("\ufeff")))
	failure, _ := jsonobj.Split(body.At("error"))
	if failure != nil && (c.Binding == MCP || a.Refused) {
		data, _ := jsonobj.Split(failure.At("data"))
		number, _ := strconv.Atoi(string(failure.At("code")))
		a.Refused = true
		a.Code = codeOf(data)
		a.AsksToRetry = data.At("retry_after") != nil
		a.IsInternalError = number == rpcInternalError && !a.AsksToRetry
		return a
	}
	if c.Binding == MCP && body.At("result") != nil {
		result, _ := jsonobj.Split(body.At("result"))
		a.Refused = a.Refused || string(result.At("isError")) == "true"
		a.needsInput = result.Text("resultType") == "input_required"
		body = toolOutput(result)
	}
	a.Refused = a.Refused || isErrorEnvelope(body)
	if a.Refused {
		a.Code = codeOf(body)
		return a
	}
	inner, _ := jsonobj.Split(body.At("checkout"))
	a.Status = cmp.Or(inner.Text("status"), body.Text("status"))
	return a
}

// toolOutput returns the object that a tool gave as its result.
func toolOutput(result jsonobj.Object) jsonobj.Object {
	if structured, _ := jsonobj.Split(result.At("structuredContent")); structured != nil {
		return structured
	}
	if result.At("taskId") != nil { // its status is the task's
		return nil
	}
	var content []struct{ Text string }
	_ = json.Unmarshal(result.At("content"), &content) // without it, the result is the object
	for _, part := range content {
		if object, _ := jsonobj.Parse([]byte(part.Text)); object != nil {
			return object
		}
	}
	return result
}

// isErrorEnvelope knows today's envelope, and January's, which has messages and no id.
func isErrorEnvelope(o jsonobj.Object) bool {
	if status, _ := jsonobj.String(o.At("ucp", "status")); status != "" {
		return status == "error"
	}
	isResource := o.At("id") != nil || o.At("checkout") != nil
	if isResource || o.At("messages") == nil {
		return false
	}
	status := o.Text("status")
	if status == "" {
		return errorInMessages(o) != ""
	}
	return status == "requires_escalation"
}

func codeOf(o jsonobj.Object) string { return cmp.Or(o.Text("code"), errorInMessages(o)) }

func errorInMessages(o jsonobj.Object) (code string) {
	var messages []struct{ Type, Code string }
	_ = json.Unmarshal(o.At("messages"), &messages) // without them there is no code
	for _, m := range messages {
		if m.Type == "error" {
			return m.Code
		}
	}
	return ""
}
