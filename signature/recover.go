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
//     shows the checkout still open. A business may show it so while it is still at work
//     on the lost attempt, so that read comes only when the refusal has lasted a while.

import (
	"errors"
	"io"
	"net/http"
	"net/url"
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
	case !httpx.Changes(c.request.Method): // a redirect has led to some page
		return !a.answer.IsSettled()
	}
	return c.isRefusalOfResend(a)
}

// recover is decide for such an attempt. It reads the checkout, and returns the call's result,
// or nil if the completion is to be sent again.
func (c *call) recover(a *attempt, end ending) *attempt {
	countsAt := c.whenAnswerCounts(a, end)
	wantsResend := end == lost || end == notDone
	switch {
	case a.isNotKept():
		wantsResend = c.notKept == nil // the business may have its answer by now
		c.notKept = a
	case end == answered && a.isRefusalBeforeKey():
		wantsResend = time.Now().Before(countsAt)
	}
	mayResend := false
	if wantsResend {
		mayResend = c.waitToResend(a)
	}
	isLastAnswer := end == answered && !mayResend && c.notKept == nil

	var watchUntil time.Time
	if isLastAnswer {
		watchUntil = countsAt
	}
	state, read := c.watchCheckout(watchUntil)
	switch {
	case state == settled:
		a.close()
		return c.accept(c.asOwnAnswer(read))
	case mayResend && state != unreadable:
		return nil
	case c.notKept != nil:
		return c.passOn(c.notKept)
	case isLastAnswer && state == stillOpen:
		return c.accept(a)
	case isLastAnswer && !c.isRefusalOfResend(a):
		return c.passOn(a)
	}
	return c.giveUp(a)
}

// isRefusalOfResend reports a refusal that may hide what an earlier attempt did.
func (c *call) isRefusalOfResend(a *attempt) bool {
	return c.inDoubt && a.answer.Refused && !isReplay(a.header())
}

// whenAnswerCounts returns the time from which an open checkout confirms the answer in a.
// While a lost attempt may be running, resends must first have been refused for as long
// as an attempt may take.
func (c *call) whenAnswerCounts(a *attempt, end ending) time.Time {
	if end != answered || !c.mayBeRunning || isReplay(a.header()) {
		return time.Time{}
	}
	firstRefusal := c.doubt.NoteRefusal()
	return firstRefusal.Add(min(c.cfg.Timeout, c.cfg.For/3))
}

// watchCheckout is readCheckout, but takes the checkout for open only from some time on.
func (c *call) watchCheckout(until time.Time) (reading, *attempt) {
	for {
		isLast := !time.Now().Before(until)
		state, read := c.readCheckout()
		if state != stillOpen || isLast {
			return state, read
		}
		wait := min(c.pauses.NextBackOff(), time.Until(until))
		mayGoOn := c.pause(wait)
		if !mayGoOn {
			return unreadable, read
		}
	}
}

// readCheckout asks until it has any reading but tryLater. It returns the last attempt.
func (c *call) readCheckout() (reading, *attempt) {
	for sent := 1; ; sent++ {
		state, a := c.readOnce()
		if state != tryLater {
			return state, a
		}
		mayGoOn := c.waitAfter(a, sent)
		if !mayGoOn {
			return unreadable, a
		}
	}
}

// readOnce asks for the checkout, and follows redirects within its origin.
func (c *call) readOnce() (reading, *attempt) {
	r := c.operation.ReadOfCheckout(c.completion)
	if r == nil {
		return cannotAsk, nil
	}
	body, _ := io.ReadAll(r.Body) // it is in memory
	wasDiverted := false
	for range 1 + maxReadRedirects {
		a := c.try(r, body, forNobody)
		state := a.asReading()
		if state == settled {
			return settled, a
		}
		a.close()
		if state == cannotAsk && wasDiverted { // a waiting room's page says nothing of the business
			return tryLater, a
		}
		to := sameOriginRedirect(r, a)
		if to == nil {
			return state, a
		}
		r.URL = to
		wasDiverted = wasDiverted || a.status() == http.StatusFound || a.status() == http.StatusSeeOther
	}
	return unreadable, nil
}

// sameOriginRedirect returns the URL to which a redirects r, or nil.
func sameOriginRedirect(r *http.Request, a *attempt) *url.URL {
	if !a.isRedirect() {
		return nil
	}
	to, err := r.URL.Parse(a.header().Get("Location"))
	if err != nil || originOf(&http.Request{URL: to}) != originOf(r) {
		return nil
	}
	return to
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
