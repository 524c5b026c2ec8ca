package wire

import (
	"encoding/json"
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
	top, _ := jsonobj.Split(message)
	result, _ := jsonobj.Split(top.At("result"))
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
