package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// The statuses of a checkout.
const (
	Incomplete = "incomplete"
	NeedsBuyer = "requires_escalation"
	Ready      = "ready_for_complete"
	InProgress = "complete_in_progress"
	Completed  = "completed"
	Canceled   = "canceled"
)

// An Answer is what a reply says, in the same terms for both bindings.
type Answer struct {
	// Refused reports an error of any kind: in the HTTP status, in JSON-RPC, in a
	// tool's isError or in UCP's error envelope.
	Refused bool

	Failed   bool // a 5xx, a JSON-RPC error or a tool's error result
	Crashed  bool // a 5xx or JSON-RPC's internal error, which does not say how far the server got
	IsHidden bool // the reply is compressed, or is a stream without a response

	Code   string // UCP's, if the error has one
	Status string // of the checkout, if the reply shows one and is no error

	AsksToRetry bool // a JSON-RPC error has retry_after
	NoSuchTool  bool

	rpcCode    int
	needsInput bool
}

// IsFinal reports a checkout that can never change again.
func (a Answer) IsFinal() bool { return a.Status == Completed || a.Status == Canceled }

// LacksHeaders reports that the server wants a call's arguments mirrored in other headers.
func (a Answer) LacksHeaders() bool { return a.rpcCode == rpcHeaderMismatch }

// The places in a message where an operation's output can be.
const (
	inBody       = ""
	inRPCResult  = "result."
	inStructured = "result.structuredContent."
	inErrorData  = "error.data."
)

var answerMembers = func() *jsonobj.Selection {
	paths := []string{
		"error.code", "error.message", "error.data.retry_after",
		"result.isError", "result.resultType", "result.taskId", "result.content",
	}
	for _, at := range []string{inBody, inRPCResult, inStructured, inErrorData} {
		for _, name := range []string{"id", "status", "code", "messages", "ucp.status", "checkout.status"} {
			paths = append(paths, at+name)
		}
	}
	return jsonobj.Select(paths...)
}()

// unknownTool matches how the official SDKs say so. MCP has no code for it alone.
var unknownTool = regexp.MustCompile(`(?i)^(MCP error -32602: )?(unknown tool|tool \S+ not found)`)

// AnswerIn reads a whole reply.
func (c *Call) AnswerIn(reply *Reply) Answer {
	message := reply.Body
	isStream := c.Binding == MCP && httpx.IsEventStream(reply.Header)
	if isStream {
		message = findResponse(reply.Body)
	}
	a := c.Answer(reply.Status, message)
	a.IsHidden = httpx.ContentEncoding(reply.Header) != "" || (isStream && message == nil)
	return a
}

// Answer reads a reply's JSON body, or the JSON-RPC response from its stream.
func (c *Call) Answer(status int, message []byte) Answer {
	crashed := status >= http.StatusInternalServerError
	a := Answer{Refused: status/100 != 2, Failed: crashed, Crashed: crashed}
	fields, _ := answerMembers.Read(bytes.TrimPrefix(message, []byte("\ufeff")))
	out := output{fields: fields, at: inBody}
	if isObject(fields.Get("error")) && (c.Binding == MCP || a.Refused) {
		a.readError(fields, c.Binding)
		return a
	}
	if c.Binding == MCP && fields.Get("result") != nil {
		out = a.readResult(fields)
	}
	a.Refused = a.Refused || out.isErrorEnvelope()
	if a.Refused {
		a.Code = out.code()
		return a
	}
	a.Status = cmp.Or(out.text("checkout.status"), out.text("status"))
	return a
}

func (a *Answer) readError(fields jsonobj.Fields, binding Binding) {
	a.Refused = true
	a.Code = output{fields: fields, at: inErrorData}.code()
	a.AsksToRetry = fields.Get("error.data.retry_after") != nil
	a.rpcCode, _ = strconv.Atoi(string(fields.Get("error.code")))
	a.Failed = a.Failed || binding == MCP
	a.Crashed = a.Crashed || (a.rpcCode == rpcInternalError && !a.AsksToRetry)
	a.NoSuchTool = a.rpcCode == rpcNoSuchMethod || unknownTool.MatchString(fields.Text("error.message"))
}

// readResult returns the object that a tool gave as its result.
func (a *Answer) readResult(fields jsonobj.Fields) output {
	isError := string(fields.Get("result.isError")) == "true"
	a.Refused = a.Refused || isError
	a.Failed = a.Failed || isError
	a.needsInput = fields.Text("result.resultType") == "input_required"
	if isObject(fields.Get("result.structuredContent")) {
		return output{fields: fields, at: inStructured}
	}
	if fields.Get("result.taskId") != nil { // its status is the task's
		return output{}
	}
	var content []struct{ Text string }
	_ = json.Unmarshal(fields.Get("result.content"), &content) // without it, the result is the object
	for _, part := range content {
		if inText, err := answerMembers.Read([]byte(part.Text)); err == nil {
			return output{fields: inText, at: inBody}
		}
		a.NoSuchTool = a.NoSuchTool || (isError && unknownTool.MatchString(part.Text))
	}
	return output{fields: fields, at: inRPCResult}
}

func isObject(value json.RawMessage) bool { return len(value) > 0 && value[0] == '{' }

// An output is the object in a message that an operation answered with.
type output struct {
	fields jsonobj.Fields
	at     string
}

func (o output) has(name string) bool    { return o.fields.Get(o.at+name) != nil }
func (o output) text(name string) string { return o.fields.Text(o.at + name) }
func (o output) code() string            { return cmp.Or(o.text("code"), o.errorInMessages()) }

// isErrorEnvelope knows today's envelope, and January's, which has messages and no id.
func (o output) isErrorEnvelope() bool {
	if status := o.text("ucp.status"); status != "" {
		return status == "error"
	}
	if o.has("id") || o.has("checkout") || !o.has("messages") {
		return false
	}
	if status := o.text("status"); status != "" {
		return status == NeedsBuyer
	}
	return o.errorInMessages() != ""
}

func (o output) errorInMessages() (code string) {
	var messages []struct{ Type, Code string }
	_ = json.Unmarshal(o.fields.Get(o.at+"messages"), &messages) // without them there is no code
	for _, m := range messages {
		if m.Type == "error" {
			return m.Code
		}
	}
	return ""
}
