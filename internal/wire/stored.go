package wire

// This file says what running once means in each binding: which requests are the
// same, which replies are an outcome, and how an outcome is sent again.

import (
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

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
