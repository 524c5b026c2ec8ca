package ucpsig

// This file is the way back: whatever a Merchant answers is edited, signed and observed here.

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// replyLimit is for replies that are held back. A small limit on requests does not lower it.
func (m *Merchant) replyLimit() int64 { return max(m.cfg.Limits.MaxBodyBytes, httpx.BodyLimit) }

// prepareReply says what is to happen to the reply, once the caller has been admitted.
func (m *Merchant) prepareReply(x *request) {
	x.out.Holds = x.policy.SignAllResponses || x.call.WantsSignedReply(x.r.Header)
	x.out.Editor = m.checkoutSigner(x)
	x.out.Editor.Limit = m.replyLimit()
	if x.binding != wire.MCP || !x.call.LacksCapability(x.caller.Capabilities) {
		return
	}
	// The tool answers with Caller.Incompatible, which would read as a success.
	otherwise := x.out.Editor.Edit
	x.out.Editor.Edit = func(status int, message []byte) ([]byte, error) {
		if marked := wire.MarkErrorResult(message); marked != nil || otherwise == nil {
			return marked, nil
		}
		return otherwise(status, message)
	}
}

// send passes on the reply that the handler, the store or a refusal has written.
func (m *Merchant) send(x *request) {
	out := x.out
	out.Finish()
	if out.Holds && !out.Passed {
		if err := m.responses.SignResponse(x.r, out.Status, out.Sent, out.Body); err != nil {
			m.refuse(x, notSignedYet("its response", err))
		}
	}
	out.Send()
	x.outcome.Status = out.Status
	x.outcome.Replayed = httpx.IsReplay(out.Sent)
}

// refuse turns an error into the answer, the log line and the Outcome.
func (m *Merchant) refuse(x *request, err *signature.Error) {
	if x.call == nil {
		x.call = x.binding.Skim(x.r, m.site)
		x.out.Call = x.call
		x.outcome.Operation = x.call.Operation
	}
	httpx.LogRefusal(m.cfg.Logger, "ucpsig: request refused", x.r, x.outcome.Profile, x.outcome.Verified, err)
	x.outcome.noteRefusal(err)
	x.outcome.Failed = x.outcome.Failed || err.Status >= http.StatusInternalServerError

	done := httpx.HangUpOnUnreadBody(x.out, x.r, err)
	defer done()
	var envelope []byte
	if err.Status == http.StatusOK && x.caller != nil {
		envelope = x.caller.envelope(err)
	}
	x.out.Refuse(err, envelope)
}

// asOutcome marks a refusal as the operation's own answer, which UCP sends with status 200.
func asOutcome(err *signature.Error) *signature.Error {
	err.Status = http.StatusOK
	return err
}

// envelope returns such an answer, in the shape that the agreed release gives capabilities_incompatible.
func (c Caller) envelope(err *signature.Error) []byte {
	var body struct {
		UCP      json.RawMessage     `json:"ucp"`
		Status   string              `json:"status,omitempty"`
		Messages []map[string]string `json:"messages"`
	}
	_ = json.Unmarshal(c.agreement.Incompatible("", ""), &body) // it has this shape
	message := body.Messages[0]
	message["code"] = string(err.Code)
	message["content"] = err.Message
	if message["message"] != "" {
		message["message"] = err.Message
	}
	data, _ := json.Marshal(body) // it was decoded from JSON
	return data
}

// notSent words why a reply that has been written cannot go out.
func notSent(err error) *signature.Error {
	if errors.Is(err, wire.ErrSession) {
		return &signature.Error{
			Code:   "sessions_not_served",
			Status: http.StatusInternalServerError,
			Message: "this shop's MCP server opens sessions, in which a tool would not see its own caller or key; " +
				"its operator must make it stateless, in Go by setting StreamableHTTPOptions.Stateless",
		}
	}
	if worded, ok := errors.AsType[*signature.Error](err); ok {
		return worded
	}
	return refusal.NotKept("the request has run, but its reply cannot be sent ("+err.Error()+")", nil)
}

// notSignedYet is for a failure that may pass. It has no Retry-After, which would say that nothing was done.
func notSignedYet(what string, err error) *signature.Error {
	return &signature.Error{
		Code:    signature.CodeUnavailable,
		Status:  http.StatusServiceUnavailable,
		Message: "the request has run, but " + what + " could not be signed; retry with the same idempotency key",
		Err:     err,
	}
}

func (m *Merchant) observe(x *request, began time.Time) {
	if m.cfg.Observe == nil {
		return
	}
	o := x.outcome
	o.Duration = time.Since(began)
	o.Failed = o.Failed || o.Status >= http.StatusInternalServerError || (x.run != nil && x.run.Answer.Failed)
	m.cfg.Observe(x.r, o)
}

func (o *Outcome) noteSender(checked signature.Outcome) {
	o.Verified = checked.Identity.Profile != ""
	o.Profile = checked.ClaimedProfile
	if o.Verified {
		o.Profile = httpx.WithoutQuery(checked.Identity.Profile)
	}
	o.KeyID = checked.ClaimedKeyID
}

func (o *Outcome) noteRefusal(err *signature.Error) {
	o.Code = err.Code
	o.Err = err
}
