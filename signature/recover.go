package signature

// This file recovers a completion whose outcome is in doubt. Many businesses ignore
// idempotency keys, or refuse a second completion with an error that reads like a
// decline. So the checkout is read first, and the completion is sent again last. What
// must stay true:
//
//   - While the read fails in a way that may pass, nothing else is sent.
//   - A checkout that is completed, canceled or being completed is the call's answer.
//   - The completion is sent again only after a read that shows the checkout open, or
//     shows that this business cannot be asked.
//   - A refusal of that resend is the outcome only if it is a replay, or if a further read
//     shows the checkout still open.

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
)

// A reading is what came of asking for a checkout.
type reading int

const (
	settled    reading = iota // completed, canceled or being completed
	stillOpen                 // it has any other status
	cannotAsk                 // the business has no way to show it
	tryLater                  // the read failed in a way that may pass
	unreadable                // it failed in a way that will not, or time is up
)

const maxReadRedirects = 5

// needsRecovery reports whether an attempt at a completion leaves its outcome in doubt.
func (c *call) needsRecovery(a *attempt, end ending) bool {
	switch {
	case end == hopeless:
		return false
	case end != answered:
		return c.inDoubt
	case a.isRedirect():
		return false // the client follows it, and the errand goes on
	case a.isServerFailure():
		return true
	}
	return c.inDoubt && a.answer.Refused && !isReplay(a.header())
}

// recover is decide for such an attempt.
func (c *call) recover(a *attempt, end ending) *attempt {
	isNotKept := a.answer.Code == string(codeResponseNotKept)
	wantsResend := end == lost || end == notDone
	switch {
	case isNotKept:
		wantsResend = c.notKept == nil // the business may have its answer by now
		c.notKept = a
		c.inDoubt = true
	case end == answered && a.isRefusalBeforeKey():
		wantsResend = c.mayBeRunning && !c.refusalHasLasted()
	default:
		c.refusedSince = time.Time{}
	}
	mayResend := wantsResend && c.waitToResend(a)

	state, read := c.readCheckout()
	switch {
	case state == settled:
		a.close()
		return c.accept(c.asOwnAnswer(read))
	case mayResend && state != unreadable:
		return nil
	case end == answered && state == stillOpen && !wantsResend:
		return c.accept(a)
	case c.notKept != nil:
		return c.notKept
	case end == answered && a.isServerFailure() && (!c.inDoubt || isReplay(a.header())):
		return a // it is the business's own answer, though the doubt stays listed
	}
	return c.giveUp(a)
}

// refusalHasLasted reports whether resends have been refused before their key for as long
// as an attempt may take. Until then the lost attempt may be running, and an open checkout
// does not show that it failed.
func (c *call) refusalHasLasted() bool {
	if c.refusedSince.IsZero() {
		c.refusedSince = time.Now()
	}
	return time.Since(c.refusedSince) >= min(c.cfg.Timeout, c.cfg.For/3)
}

// readCheckout asks until it has any reading but tryLater. It returns the last attempt.
func (c *call) readCheckout() (reading, *attempt) {
	completion := c.completion
	var moved *http.Request
	for sent, redirects := 1, 0; ; {
		r := c.operation.ReadOfCheckout(completion)
		if r == nil {
			return cannotAsk, nil
		}
		if moved != nil {
			r.URL = moved.URL
		}
		body, _ := io.ReadAll(r.Body) // it is in memory
		a := c.try(r, body, forNobody)
		state := a.asReading()
		if state == settled {
			return settled, a
		}
		a.close()
		if next := sameOriginRedirect(r, a); next != nil && redirects < maxReadRedirects {
			moved = next
			redirects++
			continue
		}
		if state != tryLater {
			return state, a
		}
		if !c.waitAfter(a, sent) {
			return unreadable, a
		}
		sent++
	}
}

// sameOriginRedirect returns r at the URL to which a redirects it, or nil.
func sameOriginRedirect(r *http.Request, a *attempt) *http.Request {
	if !a.isRedirect() {
		return nil
	}
	to, err := r.URL.Parse(a.header().Get("Location"))
	if err != nil {
		return nil
	}
	moved := &http.Request{URL: to}
	if originOf(moved) != originOf(r) {
		return nil
	}
	return moved
}

// asReading says what the attempt shows, if it was a read of the checkout.
func (a *attempt) asReading() reading {
	end := a.classify()
	status := a.status()
	switch {
	case end == lost || end == notDone:
		return tryLater
	case end == hopeless || a.isRedirect():
		return unreadable
	case status == http.StatusNotFound && a.inSession: // the session has ended
		return unreadable
	case status == http.StatusNotImplemented:
		return cannotAsk
	case a.isServerFailure() || a.isRefusalBeforeKey():
		return tryLater
	case end == unusable && !lacksSignature(a.err):
		return unreadable
	case a.answer.Status == "":
		return cannotAsk
	case a.answer.IsSettled():
		return settled
	}
	return stillOpen
}

func lacksSignature(err error) bool {
	refused, ok := errors.AsType[*ResponseError](err)
	if !ok || refused.Err == nil {
		return false
	}
	return refused.Err.Code == CodeSignatureMissing || refused.Err.Code == "merchant_authorization_missing"
}

// asOwnAnswer makes a read's response the answer to the completion. In an MCP session the
// read had another id, and the signature, which has been checked, does not fit the new one.
func (c *call) asOwnAnswer(read *attempt) *attempt {
	if !read.inSession || !wire.IsResponse(read.message) {
		return read
	}
	read.message = c.operation.WithOwnID(read.message)
	read.event = wire.Event{Data: read.message}
	if read.stream == nil {
		wire.ForgetBytes(read.resp.Header)
		read.resp.Header.Del(headerInput)
		read.resp.Header.Del(headerSignature)
		read.resp.Body = httpx.NewBody(read.message)
		read.resp.ContentLength = int64(len(read.message))
	}
	return read
}
