package purchase

// This file says what an attempt's result means, as an ending or as a reading.

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/netguard"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// classify needs to know whether an earlier attempt may have run.
func (a *attempt) classify(completes, wasInDoubt bool) ending {
	if a.err != nil {
		return a.classifyError()
	}
	h := a.resp.Header
	status := a.resp.StatusCode
	isReplay := httpx.IsReplay(h) && h.Get(httpx.HeaderRan) == ""
	switch {
	case a.code() == refusal.ResponseNotKept, completes && isReplay && a.answer.Crashed:
		return notKept
	case isReplay:
		return answered
	case completes && a.diverted && !a.showsSettled(): // a redirect has led to some page
		return lost
	case a.code() == refusal.InProgress:
		return lost
	case isPassing(status, h) && httpx.SaysNotDone(status, h) && !a.diverted:
		return notDone
	case isPassing(status, h):
		return lost
	case completes && (a.answer.Crashed || h.Get(httpx.HeaderRan) != ""):
		return lost
	case completes && wasInDoubt && status == http.StatusConflict: // the lost attempt may be what it conflicts with
		return lost
	case a.comesBeforeKey():
		return turnedAway
	case a.answer.Refused:
		return refused
	}
	return answered
}

// isPassing reports a status that another attempt may well not get. Cloudflare sends 520 to
// 524 for the faults of 502 to 504.
func isPassing(status int, h http.Header) bool {
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		520, 521, 522, 523, 524:
		return true
	}
	return status == http.StatusConflict && h.Get("Retry-After") != "" // the key's first attempt is still running
}

func (a *attempt) classifyError() ending {
	// Nothing that an unverified response says can be trusted, not even "not done".
	if unverified, ok := errors.AsType[*signature.ResponseError](a.err); ok {
		mayVerifyLater := unverified.Err.Code == signature.CodeInvalidRequest || errors.Is(a.err, profile.ErrUnreachable)
		if mayVerifyLater || (isPassing(unverified.Status, unverified.Header) && !httpx.IsReplay(unverified.Header)) {
			return lost
		}
		return unusable
	}
	switch {
	case a.mayHaveArrived && errors.Is(a.err, httpx.ErrTooLarge):
		return unusable
	case a.mayHaveArrived, a.diverted:
		return lost
	case isTransient(a.err):
		return notDone
	}
	return hopeless
}

// isTransient reports whether another attempt could get past an error that came before
// anything was sent.
func isTransient(err error) bool {
	if _, unsent := errors.AsType[httpx.NotSent](err); unsent {
		return errors.Is(err, profile.ErrUnreachable)
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return !badCertificate && !errors.Is(err, netguard.ErrRefused)
}

func isUnverified(err error) bool {
	_, ok := errors.AsType[*signature.ResponseError](err)
	return ok
}

func (a *attempt) code() signature.Code { return signature.Code(a.answer.Code) }

// hintsAtRun reports an answer that is about this attempt alone, while something has run before it.
func (a *attempt) hintsAtRun() bool { return a.diverted || a.header().Get(httpx.HeaderRan) != "" }

// comesBeforeKey reports a refusal that says nothing about an earlier attempt.
func (a *attempt) comesBeforeKey() bool {
	switch a.resp.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
		http.StatusMisdirectedRequest, http.StatusFailedDependency, http.StatusTooEarly:
		return true
	case http.StatusConflict: // other servers say so while the first attempt still runs
		return true
	case http.StatusNotFound:
		return a.inSession
	}
	switch a.code() {
	case signature.CodeDigestMismatch, signature.CodeAlgorithmUnsupported, signature.CodeInvalidProfileURL,
		signature.CodeProfileMalformed, signature.CodeVersionUnsupported, signature.CodeSignatureMissing,
		signature.CodeSignatureInvalid, signature.CodeKeyNotFound:
		return true
	}
	return a.needsCredentials() || a.answer.AsksToRetry || a.answer.LacksHeaders()
}

func (a *attempt) needsCredentials() bool {
	return a.status() == http.StatusUnauthorized || a.code() == "identity_required" || a.code() == "insufficient_scope"
}

// isDecline reports a refusal which says that the payment was tried, and has failed.
func (a *attempt) isDecline() bool {
	return a.status() == http.StatusPaymentRequired || a.code() == "payment_failed" || a.code() == "payment_declined"
}

// asReading says what the attempt shows, if it was a read of the checkout.
func (a *attempt) asReading() reading {
	if a.strayed { // another origin's word counts for nothing
		return failed
	}
	end := a.classify(false, false)
	switch {
	case end == hopeless, a.err == nil && a.inSession && a.resp.StatusCode == http.StatusNotFound: // the session has ended
		return denied
	case a.saysCannotAsk(end) && !a.diverted: // a waiting room's page says nothing of the business
		return cannotAsk
	}
	return readingOf(a.answer.Status)
}

func (a *attempt) saysCannotAsk(end ending) bool {
	status := a.status()
	hasNoRoute := status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
	unverified, ok := errors.AsType[*signature.ResponseError](a.err)
	if !ok {
		return a.err == nil && (hasNoRoute || a.answer.NoSuchTool || a.code() == refusal.NotFound)
	}
	code := unverified.Err.Code
	lacksSignature := code == signature.CodeSignatureMissing || code == ap2.CodeAuthorizationMissing
	return end == unusable && lacksSignature && (hasNoRoute || status/100 == 2)
}

// showsSettled leaves out a checkout that needs the buyer, since it may have done so before.
func (a *attempt) showsSettled() bool {
	shown := readingOf(a.answer.Status)
	return !a.strayed && shown.isSettled() && shown != needsBuyer
}

func readingOf(status string) reading {
	switch status {
	case wire.Completed:
		return completed
	case wire.Canceled:
		return canceled
	case wire.InProgress:
		return inProgress
	case wire.NeedsBuyer:
		return needsBuyer
	case wire.Ready:
		return ready
	case wire.Incomplete:
		return incomplete
	}
	return failed
}

// status returns the response's status, even if it is unverified, or 0.
func (a *attempt) status() int {
	if unverified, ok := errors.AsType[*signature.ResponseError](a.err); ok {
		return unverified.Status
	}
	if a.resp == nil {
		return 0
	}
	return a.resp.StatusCode
}

// header returns the response's header, even if it is unverified, or nil.
func (a *attempt) header() http.Header {
	if unverified, ok := errors.AsType[*signature.ResponseError](a.err); ok {
		return unverified.Header
	}
	if a.resp == nil {
		return nil
	}
	return a.resp.Header
}

func (a *attempt) retryAfter() time.Duration { return httpx.RetryAfter(a.header().Get("Retry-After")) }

// failure words why an attempt is not the call's answer. A refusal is a *signature.Error, so
// that the caller can tell when the buyer has to sign in.
func (a *attempt) failure() error {
	switch {
	case a.err != nil:
		return a.err
	case !a.answer.Refused:
		return fmt.Errorf("the answer had status %d, and did not show a settled checkout", a.status())
	}
	code := cmp.Or(a.code(), "refused")
	if a.code() == "" && a.needsCredentials() {
		code = signature.CodeUnauthorized
	}
	quoted := strconv.Quote(fmt.Sprintf("%.100s", code)) // it is the business's text
	return &signature.Error{
		Code:      signature.Code(quoted[1 : len(quoted)-1]),
		Status:    a.status(),
		Message:   fmt.Sprintf("the last attempt was answered with status %d", a.status()),
		Challenge: a.header().Get("WWW-Authenticate"),
	}
}
