package ucpsig

// This file is the way of a request through a Merchant. It is the same for REST and
// MCP, and only package wire knows how the two differ. What must stay true:
//
//   - Whatever can turn a caller away comes before the key is claimed, so a stored answer
//     goes only to a caller who is still welcome.
//   - The owner, the turn and the mandate come after it, so a retry is replayed even after its
//     checkout has gone or its mandate has expired. Their refusals give the key back.
//   - The owner comes before the turn, so a stranger can neither hold one nor learn of it.
//   - Signing comes after the answer is stored, so a failure to sign loses no outcome,
//     and a replay is signed with the current key.

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/replay"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// maxReadAge is how long a captured request works if no key protects it.
const maxReadAge = time.Hour

// A request is the one record of what the steps have learnt. It is also the request's context,
// in which CallerFrom, KeyFrom and the like find their part of it.
type request struct {
	context.Context

	r       *http.Request
	binding wire.Binding
	account *httpx.Account
	out     *wire.Outlet
	outcome Outcome

	checked signature.Outcome
	body    []byte
	call    *wire.Call
	policy  Policy
	target  wire.Target
	unclear error // why the target could not be told
	caller  *Caller
	run     *replay.Run
	mandate ap2.Mandate
}

// Value implements context.Context.
func (x *request) Value(key any) any {
	switch {
	case key == ctxkey.Identity:
		return x.checked.Identity
	case key == ctxkey.Caller && x.caller != nil:
		return *x.caller
	case key == ctxkey.Run:
		return x.run
	case key == ctxkey.Mandate:
		return x.mandate
	}
	return x.Context.Value(key)
}

// dropBodies is for when the context outlives the request, as it does in a handler's goroutine
// or with an outcome that waits for the store. The budget no longer counts what it holds.
func (x *request) dropBodies() {
	x.r = nil
	x.out = nil
	x.body = nil
	x.call = nil
}

func (m *Merchant) handler(binding wire.Binding, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := &request{Context: r.Context(), binding: binding}
		x.r = r.WithContext(x)
		defer x.dropBodies()
		x.outcome.Status = http.StatusInternalServerError // if anything panics
		defer m.observe(x, time.Now())

		x.checked = m.verifiers[binding].Check(x.r)
		x.outcome.noteSender(x.checked)
		x.account = httpx.OpenAccount(m.cfg.Budget, x.checked.Identity.Profile)
		defer x.account.Close()
		x.out = wire.NewOutlet(w, r, m.replyLimit(), x.account, func(err error) { m.refuse(x, notSent(err)) })

		if err := m.serve(x, next); err != nil {
			m.refuse(x, err)
		}
		m.send(x)
	})
}

// serve takes a request from the verifier's finding to the handler's reply.
func (m *Merchant) serve(x *request, next http.Handler) *signature.Error {
	if open := m.openings(); !open.InsecureReportOnly { // so a hopeless request's body is not read
		if err := open.checkSender(x.checked); err != nil {
			return err
		}
	}
	if err := m.readCall(x); err != nil {
		return err
	}
	if err := m.enforce(x, x.policy.checkSender(x.checked)); err != nil {
		return err
	}
	if err := m.enforce(x, m.checkAge(x)); err != nil {
		return err
	}
	if err := m.readTarget(x); err != nil {
		return err
	}
	if err := m.enforce(x, m.checkMeta(x)); err != nil {
		return err
	}
	if err := m.enforce(x, m.negotiate(x)); err != nil {
		return err
	}
	if err := m.admit(x); err != nil {
		return err
	}

	m.prepareReply(x)
	x.run = m.guard.Start(replay.Request{
		Writer:         x.out,
		HTTP:           x.r,
		Body:           x.body,
		Call:           x.call,
		Account:        x.account,
		Sender:         x.checked.Identity.Profile,
		AllowSecondRun: x.policy.AllowSecondRun,
		NeedsAnswer:    x.binding == wire.REST || x.r.Method == http.MethodPost, // a stream may have nothing to say
		NeedsOutcome:   x.binding == wire.MCP && m.cfg.Observe != nil,
	})
	defer x.run.Close()
	inner := *x.r
	inner.Header = x.call.ForHandler(x.r.Header)

	if replayed, err := m.claimKey(x, inner.Header); replayed || err != nil {
		return err
	}
	if x.unclear != nil { // so no owner or turn could protect it
		return x.run.Refusal(refusal.Malformed(x.unclear))
	}
	if err := m.checkOwner(x); err != nil {
		return x.run.Refusal(err)
	}
	if x.target.Action != wire.Leaves {
		if err := x.run.TakeTurn(m.cfg.Origin, x.target.Checkout, x.target.Action); err != nil {
			return x.run.Refusal(err)
		}
	}
	if err := m.checkMandate(x); err != nil {
		return x.run.Refusal(err)
	}
	return x.run.Serve(next, inner.WithContext(x.run.Context()))
}

// readCall finds out which operation is asked for, and so which policy applies.
func (m *Merchant) readCall(x *request) *signature.Error {
	if x.binding == wire.MCP {
		if err := m.readBody(x); err != nil {
			return err
		}
	}
	x.call = x.binding.Read(x.r, x.body, m.site)
	x.out.Call = x.call
	x.policy = m.policyFor(x.call)
	x.outcome.Operation = m.nameOf(x.call)
	if x.policy.ReadOnly {
		x.call.MarkReadOnly()
	}
	return nil
}

func (m *Merchant) readBody(x *request) *signature.Error {
	var err error
	x.body, err = x.account.HoldBody(x.r, m.cfg.Limits.MaxBodyBytes)
	if err != nil {
		return refusal.Body(err, m.cfg.Limits.MaxBodyBytes)
	}
	return nil
}

// checkAge limits how long a captured request works where no key does that.
func (m *Merchant) checkAge(x *request) *signature.Error {
	hasKeyInstead := x.call.Effect != wire.Reads && x.call.RunsOnce(x.r.Header)
	if hasKeyInstead || m.cfg.MaxAge != 0 { // the verifier has applied that
		return nil
	}
	return replay.CheckAge(x.checked.Identity, maxReadAge)
}

// readTarget finds out what the call names.
func (m *Merchant) readTarget(x *request) *signature.Error {
	if x.call.Err != nil {
		return x.call.Err
	}
	if x.binding == wire.REST {
		if err := m.readBody(x); err != nil {
			return err
		}
	}
	x.target, x.unclear = x.call.Target(x.r.Header, x.body)
	return checkOrderHasIdentity(x)
}

func (m *Merchant) admit(x *request) *signature.Error {
	if m.cfg.Admit == nil {
		return nil
	}
	restoreBody := httpx.Preserve(x.r)
	defer restoreBody()
	err := m.cfg.Admit(x.r, *x.caller)
	if err == nil {
		return nil
	}
	if own, _ := errors.AsType[*signature.Error](err); own != nil {
		return own
	}
	return signature.NewError(signature.CodeProfileNotTrusted,
		"this shop does not accept this request from this caller", err)
}

// claimKey reports true if it has sent the key's stored reply.
func (m *Merchant) claimKey(x *request, h http.Header) (replayed bool, _ *signature.Error) {
	if !x.call.RunsOnce(h) {
		return false, nil
	}
	var scope string
	if x.checked.Identity.Profile == "" { // no signer shares this scope
		scope = "anonymous at " + m.cfg.Origin
	}
	key, err := m.guard.Key(h, x.checked.Identity, scope)
	if err != nil {
		return false, m.enforce(x, err)
	}
	return x.run.Claim(key)
}

// enforce returns err, unless the request's policy only reports refusals. Observe then gets
// the first, since that is the one that would have been sent.
func (m *Merchant) enforce(x *request, err *signature.Error) *signature.Error {
	if err == nil || !x.policy.InsecureReportOnly {
		return err
	}
	httpx.LogRefusal(m.cfg.Logger, "ucpsig: request would be refused", x.r, x.outcome.Profile, x.outcome.Verified, err)
	if x.outcome.Code == "" {
		x.outcome.noteRefusal(err)
	}
	return nil
}
