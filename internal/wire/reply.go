package wire

// This file writes replies in each binding, and says what running once means there: which
// requests are the same, which replies are an outcome, and how an outcome is sent again.

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/signature"
)

// A Reply is a whole response.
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

// MarkErrorResult returns a JSON-RPC message with isError set, if its structured
// content is UCP's error envelope. Otherwise it returns nil.
func MarkErrorResult(message []byte) []byte {
	fields, _ := answerMembers.Read(message)
	if !(output{fields: fields, at: inStructured}).isErrorEnvelope() {
		return nil
	}
	message = setMember(message, "result.isError", []byte("true"))
	if fields.Get("result.resultType") == nil {
		message = setMember(message, "result.resultType", jsonobj.Quote("complete"))
	}
	return message
}

func rpcResponse(id json.RawMessage, member string, value []byte) []byte {
	id, _ = json.Marshal(id) // it is valid JSON, or nil for null
	return jsonobj.Object{
		{Name: "jsonrpc", Value: jsonobj.Quote("2.0")},
		{Name: "id", Value: id},
		{Name: member, Value: value},
	}.Bytes()
}

// Refuse sends a refusal in the call's form. MCP has the status and header of REST, and
// REST's body as the data of a JSON-RPC error.
func (c *Call) Refuse(w http.ResponseWriter, err *signature.Error) {
	if c.Binding == REST {
		err.ServeHTTP(w, nil)
		return
	}
	c.rpcRefusal(w, err).Send()
}

// rpcRefusal returns the refusal, held back on its way to w.
func (c *Call) rpcRefusal(w http.ResponseWriter, err *signature.Error) *httpx.Recorder {
	held := httpx.NewRecorder(w, httpx.Unlimited, httpx.Hold, nil)
	err.ServeHTTP(held, nil)
	data, _ := jsonobj.Parse(held.Body)
	if err.RetryAfter > 0 {
		data = data.With("retry_after", []byte(held.Sent.Get("Retry-After")))
	}
	held.Body = append(rpcError(c.idForRefusal(), rpcCodeOf(err.Code), err.Message, data.Bytes()), '\n')
	return held
}

func rpcError(id json.RawMessage, code int, message string, data []byte) []byte {
	failure := jsonobj.Object{
		{Name: "code", Value: []byte(strconv.Itoa(code))},
		{Name: "message", Value: jsonobj.Quote(message)},
	}
	return rpcResponse(id, "error", failure.With("data", data).Bytes())
}

// The error codes of JSON-RPC, UCP and MCP.
const (
	rpcParseError         = -32700
	rpcInvalidRequest     = -32600
	rpcNoSuchMethod       = -32601
	rpcInvalidParams      = -32602
	rpcInternalError      = -32603
	rpcServerError        = -32000
	rpcDiscoveryError     = -32001
	rpcHeaderMismatch     = -32020
	rpcUnsupportedVersion = -32022
)

func rpcCodeOf(code signature.Code) int {
	switch code {
	case signature.CodeInvalidProfileURL, signature.CodeProfileUnreachable, signature.CodeProfileMalformed,
		signature.CodeVersionUnsupported:
		return rpcDiscoveryError
	case signature.CodeDigestMismatch, signature.CodeAlgorithmUnsupported, signature.CodeInvalidRequest,
		signature.CodeBodyTooLarge, refusal.KeyMissing, refusal.KeyInvalid:
		return rpcInvalidRequest
	case refusal.NotFound:
		return rpcInvalidParams
	}
	return rpcServerError
}

var responseMembers = jsonobj.Select("id", "method")

// IsResponse reports whether message is a JSON-RPC response.
func IsResponse(message []byte) bool {
	fields, _ := responseMembers.Read(message)
	return fields.Get("id") != nil && fields.Get("method") == nil
}

// WithOwnID returns a JSON-RPC response under the id of c.
func (c *Call) WithOwnID(response []byte) []byte { return setMember(response, "id", c.id) }

// Payload returns what a retry has in common with the call, whose whole body is given. On MCP
// every round of a call has the same payload, so that starting over from the first round finds
// the last one's result. Its hash is stored, so these bytes must never change.
func (c *Call) Payload(body []byte) []byte {
	if c.Binding == REST || c.Err != nil {
		return body
	}
	params := c.fields.Split("params")
	if params == nil {
		return c.withoutID().Bytes()
	}
	params = params.With("_meta", nil).With("inputResponses", nil).With("requestState", nil)
	return c.withoutID().BytesWith("params", params)
}

// FormerPayload is Payload as the first release made it.
func (c *Call) FormerPayload(body []byte) []byte {
	if c.Binding == REST || c.Err != nil {
		return body
	}
	return c.withoutID().Bytes()
}

func (c *Call) withoutID() jsonobj.Object {
	top := c.fields.Split("")
	if c.id == nil { // a notification is no retry of a call
		return top
	}
	return top.With("id", []byte("0"))
}

// InputResponses returns the call's answers to a result of input_required, or nil.
func (c *Call) InputResponses() []byte { return c.fields.Get(inputResponses) }

// SaysNotDone reports a reply that asks for the same call again, later or with other
// credentials or answers. Storing it would refuse every such retry.
func (c *Call) SaysNotDone(reply *Reply, a Answer) bool {
	if httpx.SaysNotDone(reply.Status, reply.Header) {
		return true
	}
	if c.Binding == REST {
		return false
	}
	isBadRequest := reply.Status == http.StatusBadRequest
	switch {
	case reply.Status/100 != 4 || httpx.IsEventStream(reply.Header):
	case a.rpcCode == 0 && (isBadRequest || !httpx.IsJSON(reply.Header)):
		return true // the transport refused it
	case comesBeforeAnyTool(a.rpcCode):
		return true
	}
	asksToLink := a.Code == "identity_required" || a.Code == "insufficient_scope"
	return a.needsInput || a.AsksToRetry || asksToLink
}

// comesBeforeAnyTool leaves out "invalid params", which a tool may return after its effect.
func comesBeforeAnyTool(rpcCode int) bool {
	switch rpcCode {
	case rpcParseError, rpcInvalidRequest, rpcNoSuchMethod, rpcHeaderMismatch, rpcUnsupportedVersion:
		return true
	}
	return false
}

// Replay makes a stored reply the answer to the retry c.
func (c *Call) Replay(reply *Reply) error {
	if c.id == nil {
		return nil
	}
	if reply.Header.Get("Content-Encoding") != "" {
		return errors.New("the stored result is compressed; compress outside the MCP middleware")
	}
	reply.Header.Del("Content-Length")
	if !httpx.IsEventStream(reply.Header) {
		if IsResponse(reply.Body) {
			reply.Body = c.WithOwnID(reply.Body)
		}
		return nil
	}
	// Progress, requests to the client and event IDs belonged to the first exchange,
	// so only the result is sent again.
	response := findResponse(reply.Body)
	if response == nil {
		return errors.New("the stored event stream ended before its result")
	}
	reply.Body = MessageEvent(c.WithOwnID(response))
	return nil
}
