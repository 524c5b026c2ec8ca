package ucpsig

// This file is the way of a request through a Merchant. It is the same for REST and
// MCP, and only package wire knows how the two differ. What must stay true:
//
//   - Whatever can refuse a caller comes before the key is claimed, so such a refusal
//     uses up no key, and a stored answer goes only to a caller who is still welcome.
//   - The mandate is checked after the key is claimed, so a retry is replayed even
//     after its mandate has expired.
//   - Signing comes after the answer is stored, so a failure to sign loses no outcome,
//     and a replay is signed with the current key.

import (
	"errors"
	"net/http"
	"slices"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// REST protects a handler of UCP's REST API. For each request it verifies the
// signature, authenticates, negotiates, runs api once for each Idempotency-Key, and
// signs the response to a completion. Operations that only read need no key.
//
// Whatever api answers is stored and given to every retry, unless it says that nothing
// was done: a 401, 307, 308 or 429, a 503 with Retry-After, or a 403 with an
// insufficient_scope challenge. If api writes nothing, the answer is 500. Mount
// compression outside the result, not inside it.
func (m *Merchant) REST(api http.Handler) http.Handler { return m.pipeline(wire.REST, api) }

// MCP protects a streamable HTTP handler of UCP's MCP tools, as [Merchant.REST] does.
// A call that changes something runs once if it has a key, and completing or cancelling
// needs one. A session serves only the caller who opened it. Only JSON replies can be
// signed, so set the Go SDK's JSONResponse.
func (m *Merchant) MCP(tools http.Handler) http.Handler { return m.pipeline(wire.MCP, tools) }

// A door is a Merchant with one binding.
type door struct {
	*Merchant
	binding wire.Binding
}

// pipeline lists the steps in the order in which a request meets them. Its answer
// goes back through them from the bottom.
func (m *Merchant) pipeline(binding wire.Binding, handler http.Handler) http.Handler {
	d := door{Merchant: m, binding: binding}
	steps := []func(http.Handler) http.Handler{
		observing(binding, m.cfg.Observe),
		m.verifiers[binding].Middleware, // the signature and the credentials
		d.receive,                       // the call, its policy, the negotiation and Admit
		m.responses.Middleware,
		d.signCheckouts,
		d.adaptReply,
		d.runOnce,
		d.checkMandate,
		d.requireAnswer,
	}
	for _, step := range slices.Backward(steps) {
		handler = step(handler)
	}
	return handler
}

// receive reads the call, and passes it on if the shop will serve it.
func (d door) receive(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := visitOf(r)
		account := d.openAccount(r)
		defer account.Close()
		call, fault := d.binding.ReadIncoming(r, d.site, account, d.cfg.Limits.MaxBodyBytes)
		if fault != nil {
			d.refuse(w, r, refusalOf(fault))
			return
		}
		ctx, release := wire.Attach(r.Context(), call)
		defer release()
		r = r.WithContext(ctx)
		v.policy = d.policyFor(call)
		v.outcome.Operation = d.nameOf(call)
		if v.policy.ReadOnly {
			call.MarkReadOnly()
		}
		if err := d.accept(r, v, call, account); err != nil {
			d.refuse(w, r, err)
			return
		}
		if d.binding == wire.MCP {
			w = d.sessionOwner(r).Record(w, r)
		}
		next.ServeHTTP(w, r)
	})
}

// accept decides whether the caller may make the call.
func (d door) accept(r *http.Request, v *visit, call *wire.Call, account *httpx.Account) *signature.Error {
	id := v.checked.Identity
	if err := d.enforce(r, v.policy.checkSender(v.checked)); err != nil {
		return err
	}
	if d.loosest.InsecureReportOnly && !v.policy.InsecureReportOnly {
		// A verifier that only reports does not limit an unsigned body.
		if _, err := account.ReadBody(&r.Body, r.ContentLength, d.cfg.Limits.MaxBodyBytes); err != nil {
			return refusalOf(wire.BodyFault(err, d.cfg.Limits.MaxBodyBytes))
		}
	}
	metaFault := call.CheckMeta(r.Header, id.Profile, profile.ParseAgent, profile.NormalizeURL)
	if err := d.enforce(r, refusalOf(metaFault)); err != nil {
		return err
	}
	if d.binding == wire.MCP {
		// This is never only reported, since the session would lend its opener's identity.
		if fault := d.sessionOwner(r).Check(r); fault != nil {
			return refusalOf(fault)
		}
	}
	caller, err := d.negotiate(r, id, call)
	if err := d.enforce(r, err); err != nil {
		return err
	}
	v.caller = &caller
	return d.admit(r, caller)
}

// enforce returns err, unless the request's policy only reports refusals.
func (m *Merchant) enforce(r *http.Request, err *signature.Error) *signature.Error {
	if err == nil || !visitOf(r).policy.InsecureReportOnly {
		return err
	}
	m.report(r, err)
	return nil
}

func (d door) admit(r *http.Request, caller Caller) *signature.Error {
	if d.cfg.Admit == nil {
		return nil
	}
	account := d.openAccount(r)
	defer account.Close()
	takeBack := account.Lend(r, d.cfg.Limits.MaxBodyBytes)
	err := d.cfg.Admit(r, caller)
	if readErr := takeBack(); readErr != nil {
		return refusalOf(wire.BodyFault(readErr, d.cfg.Limits.MaxBodyBytes))
	}
	if err == nil {
		return nil
	}
	if own, _ := errors.AsType[*signature.Error](err); own != nil {
		return own
	}
	return signature.NewError(signature.CodeProfileNotTrusted,
		"this shop does not accept this request from this caller", err)
}

func (d door) signCheckouts(next http.Handler) http.Handler {
	if d.ap2 == nil {
		return next
	}
	return d.ap2.SignCheckouts(ap2.Binding(d.binding == wire.MCP), next)
}

// adaptReply gives an MCP client its result in a form that it understands.
func (d door) adaptReply(next http.Handler) http.Handler {
	if d.binding != wire.MCP {
		return next
	}
	// A tool answers with Caller.Incompatible, which would read as a success.
	errorMarker := wire.Editor{
		Limit: d.replyLimit(),
		Edit:  func(_ int, message []byte) ([]byte, error) { return wire.MarkErrorResult(message), nil },
	}
	markingErrors := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account := d.openAccount(r)
		defer account.Close()
		errorMarker.Serve(w, r, next, d.binding, account, func(err error) http.Handler {
			return notKept("the call ran, but its reply is too large or is compressed", err)
		})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := wire.From(r.Context())
		handler := next
		if call.LacksCapability(visitOf(r).caller.Capabilities) {
			handler = markingErrors
		}
		account := d.openAccount(r)
		defer account.Close()
		if fault := call.ServeAsAccepted(w, r, handler, d.replyLimit(), account); fault != nil {
			d.refuse(w, r, refusalOf(fault))
		}
	})
}

// runOnce claims the call's key and stores its answer, or replays the stored one.
func (d door) runOnce(next http.Handler) http.Handler {
	firstRunOnly := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if idempotency.MayHaveRun(r.Context()) && !visitOf(r).policy.AllowSecondRun {
			idempotency.MarkNotDone(r.Context())
			d.refuse(w, r, notKept("an earlier attempt at this request was interrupted and may have had its effect, "+
				"so it is not run again", nil))
			return
		}
		next.ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := wire.From(r.Context())
		if !call.RunsOnce(r.Header) {
			next.ServeHTTP(w, r)
			return
		}
		guard := d.guard
		if visitOf(r).policy.InsecureReportOnly {
			guard = d.reportingGuard
		}
		op := idempotency.Operation{
			NotDone: func(resp *idempotency.Response) bool { return !call.PrepareToStore((*wire.Reply)(resp)) },
			Replay:  func(resp *idempotency.Response) error { return call.Replay((*wire.Reply)(resp)) },
		}
		op.Payload, op.FormerPayload = call.Payload()
		guard.Serve(w, call.WithKey(r), call.FollowToResult(firstRunOnly, httpx.StoredLimit), op)
	})
}

func (d door) checkMandate(next http.Handler) http.Handler {
	if d.ap2 == nil {
		return next
	}
	return d.ap2.CheckMandates(ap2.Binding(d.binding == wire.MCP), next)
}

// requireAnswer turns a handler's silence into a 500. A router such as echo is silent
// when it handles errors further out, and what it writes afterwards is dropped.
func (d door) requireAnswer(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d.binding == wire.MCP && r.Method != http.MethodPost {
			next.ServeHTTP(w, r) // a stream may well have nothing to say
			return
		}
		answered := httpx.ServeUntilReturn(next, w, r)
		if !answered {
			const why = "the handler gave no answer, and the request may have had its effect"
			d.reject(w, r, notKept(why, r.Context().Err()))
		}
	})
}

func (d door) sessionOwner(r *http.Request) wire.SessionOwner {
	id := visitOf(r).checked.Identity
	return wire.SessionOwner{
		Sessions: d.sessions,
		Profile:  id.Profile,
		Origin:   id.Origin,
		Subject:  id.Subject,
		Scope:    d.anonymousScope(r),
	}
}

// anonymousScope gives callers without an identity a scope at this shop that no signer shares.
func (m *Merchant) anonymousScope(r *http.Request) string {
	if _, identified := signature.IdentityFrom(r.Context()); identified {
		return ""
	}
	return "anonymous at " + m.cfg.Origin
}

func (m *Merchant) openAccount(r *http.Request) *httpx.Account {
	return (*httpx.Budget)(m.cfg.Budget).Open(visitOf(r).checked.Identity.Profile)
}

// replyLimit is for replies that are held back. A small limit on requests does not lower it.
func (m *Merchant) replyLimit() int64 { return max(m.cfg.Limits.MaxBodyBytes, httpx.BodyLimit) }

func notKept(why string, detail error) *signature.Error {
	return signature.NewError(idempotency.CodeResponseNotKept, why+"; read the resource to learn the result", detail)
}

func refusalOf(fault *wire.Fault) *signature.Error {
	if fault == nil {
		return nil
	}
	return signature.NewError(signature.Code(fault.Code), fault.Message, fault.Err)
}

// refuse sends a refusal that no other package has logged.
func (m *Merchant) refuse(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	httpx.Rejecter(m.reject, m.cfg.Logger)(w, r, err)
}

// reject is the RejectFunc of every layer.
func (m *Merchant) reject(w http.ResponseWriter, r *http.Request, err *signature.Error) {
	if v := visitOf(r); v.binding == wire.REST { // the verifier refuses before the call is read
		v.outcome.Operation = wire.REST.Read(r, nil, m.site).Operation
	}
	sendRefusal(w, r, err)
}

// noteAP2Refusal is told of refusals that package ap2 has sent.
func (m *Merchant) noteAP2Refusal(r *http.Request, err *signature.Error) {
	visitOf(r).noteRefusal(err)
	m.warn(r, "ucpsig: request refused", err)
}

// report keeps the first reason, since that is the one that would have been sent.
func (m *Merchant) report(r *http.Request, err *signature.Error) {
	m.warn(r, "ucpsig: request would be refused", err)
	if v := visitOf(r); v.outcome.Code == "" {
		v.noteRefusal(err)
	}
}

func (m *Merchant) warn(r *http.Request, message string, err *signature.Error) {
	if m.cfg.Logger != nil {
		m.cfg.Logger.WarnContext(r.Context(), message, "method", r.Method, "path", r.URL.Path, "error", err)
	}
}
