package mcpauth

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/signature"
)

// headerAnswers is kept with a stored result, and never sent. It is the hash of the
// answers to an input_required result that the call carried.
const headerAnswers = "Ucpsig-Answers"

// operation describes c to the idempotency guard. Every round of a call has the
// same payload, so that starting over from the first finds the last one's result.
func (c Call) operation() idempotency.Operation {
	top := c.top
	if c.id != nil { // a notification is no retry of a call
		top = top.With("id", json.RawMessage("0"))
	}
	op := idempotency.Operation{Payload: top.Bytes(), NotDone: c.notDone, Replay: c.replay}
	if c.params != nil {
		params := c.params.With("_meta", nil).With("inputResponses", nil).With("requestState", nil)
		if payload := top.With("params", params.Bytes()).Bytes(); !bytes.Equal(payload, op.Payload) {
			op.Payload, op.FormerPayload = payload, op.Payload // the first release compared all of params
		}
	}
	return op
}

// notDone reports an answer that is not the operation's outcome. Storing it would
// refuse every retry, or the next round.
func (c Call) notDone(resp *idempotency.Response) bool {
	if c.answers != nil {
		resp.Header.Set(headerAnswers, once.Hash(string(c.answers)))
	}
	message := response(resp.Body)
	switch {
	case httpx.IsEventStream(resp.Header):
		message, _ = scan(resp.Body)
	case resp.Status == http.StatusBadRequest, resp.Status == http.StatusUnauthorized:
		return true // the protocol refused it, as for a version that it does not speak
	case resp.Status/100 == 4 && !httpx.IsJSON(resp.Header):
		return true // the transport did, as for an expired session
	}
	kind, _ := jsonobj.String(message.At("result", "resultType"))
	return kind == "input_required"
}

// replay puts the retry's id on a stored result.
func (c Call) replay(resp *idempotency.Response) error {
	if first := resp.Header.Get(headerAnswers); first != "" && c.answers != nil && first != once.Hash(string(c.answers)) {
		return signature.NewError(idempotency.CodeConflict, "this idempotency key was used with other inputResponses", nil)
	}
	resp.Header.Del(headerAnswers)
	if c.id == nil {
		return nil
	}
	if resp.Header.Get("Content-Encoding") != "" {
		return errors.New("the stored result is compressed; compress outside the mcpauth middleware")
	}
	resp.Header.Del("Content-Length")
	if !httpx.IsEventStream(resp.Header) {
		if result := response(resp.Body); result != nil {
			resp.Body = result.With("id", c.id).Bytes()
		}
		return nil
	}
	// Progress, requests to the client and event IDs belonged to the first
	// exchange, so only the result is sent again.
	result, _ := scan(resp.Body)
	if result == nil {
		return errors.New("the stored event stream ended before its result")
	}
	resp.Body = fmt.Appendf(nil, "event: message\ndata: %s\n\n", result.With("id", c.id).Bytes())
	return nil
}

// response returns nil unless message is a JSON-RPC response.
func response(message []byte) jsonobj.Object {
	object, _ := jsonobj.Parse(message)
	if object.At("id") == nil || object.At("method") != nil {
		return nil
	}
	return object
}
