package wire

// This file says what running once means in each binding: which requests are the
// same, which replies are an outcome, and how an outcome is sent again.

import (
	"bytes"
	"errors"
	"net/http"
	"regexp"
	"slices"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
)

// headerAnswers is kept with a stored result, and never sent. It is the hash of the
// answers to an input_required result that the call carried.
const headerAnswers = "Ucpsig-Answers"

// WithKey returns r with the key from the call's body as its Idempotency-Key.
func (c *Call) WithKey(r *http.Request) *http.Request {
	if c.Key == "" || r.Header.Get(httpx.HeaderKey) == c.Key {
		return r
	}
	r = r.Clone(r.Context())
	r.Header.Set(httpx.HeaderKey, c.Key)
	return r
}

// Payload returns what a retry has in common with the call, or nil if that is the whole
// body. On MCP every round of a call has the same payload, so that starting over from
// the first round finds the last one's result. former is what the first release compared,
// if that differs. Their hashes are stored, so these bytes must never change.
func (c *Call) Payload() (payload, former []byte) {
	if c.Binding == REST || c.Fault != nil {
		return nil, nil
	}
	top := c.fields.Split("")
	if c.id != nil { // a notification is no retry of a call
		top = top.With("id", []byte("0"))
	}
	whole := top.Bytes()
	params := c.fields.Split("params")
	if params == nil {
		return whole, nil
	}
	params = params.With("_meta", nil).With("inputResponses", nil).With("requestState", nil)
	payload = top.BytesWith("params", params)
	if bytes.Equal(payload, whole) {
		return whole, nil
	}
	return payload, whole
}

var insufficientScope = regexp.MustCompile(`(?i)\berror\s*=\s*"?insufficient_scope\b`)

// PrepareToStore reports whether reply is the call's outcome, and notes in its header
// what Replay will need. Any other reply asks for the same call again, later or with
// other credentials or answers. Storing it would refuse every such retry.
func (c *Call) PrepareToStore(reply *Reply) (isOutcome bool) {
	switch reply.Status {
	case http.StatusUnauthorized, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return false
	case http.StatusForbidden:
		if slices.ContainsFunc(reply.Header.Values("Www-Authenticate"), insufficientScope.MatchString) {
			return false
		}
	}
	if c.Binding == REST {
		return true
	}
	c.noteAnswers(reply)
	message := reply.Body
	switch {
	case httpx.IsEventStream(reply.Header):
		message, _ = findResponse(reply.Body)
	case reply.Status == http.StatusBadRequest:
		return false // the protocol refused it, as for a version that it does not speak
	case reply.Status/100 == 4 && !httpx.IsJSON(reply.Header):
		return false // the transport did, as for an expired session
	}
	a := c.Answer(reply.Status, message)
	asksToLink := a.Code == "identity_required" || a.Code == "insufficient_scope"
	return !a.needsInput && !a.AsksToRetry && !asksToLink
}

// SavedResult is Result for an answer that is stored without having been sent.
func (c *Call) SavedResult(status int, body []byte) *Reply {
	reply := c.Result(status, body)
	c.noteAnswers(reply)
	return reply
}

func (c *Call) noteAnswers(reply *Reply) {
	if answers := c.fields.Get(inputResponses); answers != nil {
		reply.Header.Set(headerAnswers, once.Hash(string(answers)))
	}
}

// Replay makes a stored reply the answer to the retry c.
func (c *Call) Replay(reply *Reply) error {
	if c.Binding == REST {
		return nil
	}
	first := reply.Header.Get(headerAnswers)
	answers := c.fields.Get(inputResponses)
	if first != "" && answers != nil && first != once.Hash(string(answers)) {
		return &Fault{Code: "idempotency_conflict", Message: "this idempotency key was used with other inputResponses"}
	}
	reply.Header.Del(headerAnswers)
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
	response, _ := findResponse(reply.Body)
	if response == nil {
		return errors.New("the stored event stream ended before its result")
	}
	reply.Body = Event{fields: []byte("event: message\n"), Data: c.WithOwnID(response)}.Bytes()
	return nil
}
