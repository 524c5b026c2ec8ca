// Package diagnose says why a signature failed. It runs your verifier, and after
// a failure tries the mistakes that implementers really make, to name the one
// under which the message would have verified.
//
// It explains and never accepts: the verdict is the verifier's own. The trials
// cost up to a hundred signature checks, and a [Report] holds the query and
// covered headers, so keep it off a public path and out of shared logs.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/internal/trace"
	"github.com/ucpsig/ucpsig/signature"
)

// A Report is the outcome of verifying one message. Of several signatures it
// describes the one that passed, or else the one that got furthest.
type Report struct {
	Verified bool
	Code     signature.Code // what goes on the wire
	Cause    Cause          // empty if no known mistake explains the failure
	Message  string         // what is wrong
	Remedy   string         // what to do about it
	Detail   string         // for the operator only, such as a dial error

	Profile       string
	KeyID         string
	SignatureBase string // as the verifier builds it, to compare with the signer's

	Steps []Step // those that ran, in order
}

// A Step is one stage of verification.
type Step struct {
	Name   string
	Passed bool
}

var stepNames = [trace.Done]string{
	trace.Headers:    "signature headers are present and well formed",
	trace.Parties:    "the signer's profile URL and the recipient are known",
	trace.Syntax:     "the signature's parameters are valid",
	trace.Coverage:   "every required component is covered",
	trace.Time:       "the signature is in date",
	trace.Base:       "the signature base can be built",
	trace.Encoding:   "the signature is not DER",
	trace.Profile:    "the profile is available",
	trace.Key:        "the profile has the key",
	trace.Thumbprint: "keyid suits the tag",
	trace.Signature:  "the signature matches the base",
	trace.Digest:     "the body matches its digest",
}

// Request verifies r with v, as [signature.Verifier.VerifyRequest] does, and
// explains the result. It works on a request that v has refused, as in a Reject
// hook, and leaves the body readable. v's Observe hook is not called.
func Request(v *signature.Verifier, r *http.Request) Report {
	var t trace.Trace
	traced := r.WithContext(trace.With(r.Context(), &t))
	_, err := v.VerifyRequest(traced)
	r.Body = traced.Body
	return report(&t, err, r.Host, r.Header.Get("X-Forwarded-Host"))
}

// Response is [Request] for a response that the profile at business should have signed.
func Response(ctx context.Context, v *signature.ResponseVerifier, resp *http.Response, business string) Report {
	var t trace.Trace
	_, err := v.VerifyResponse(trace.With(ctx, &t), resp, business)
	return report(&t, err)
}

func report(t *trace.Trace, err error, hosts ...string) Report {
	r := Report{Verified: err == nil, Profile: t.Profile}
	for step, name := range stepNames[:min(t.Step+1, trace.Done)] {
		r.Steps = append(r.Steps, Step{name, trace.Step(step) < t.Step})
	}
	if t.Signature != nil {
		base, _ := t.Message.Base(t.Signature.Input) // if there is none, Message says why
		r.KeyID, r.SignatureBase = t.Signature.Input.Params().KeyID, string(base)
	}
	failure, failed := errors.AsType[*signature.Error](err)
	if !failed {
		return r
	}
	r.Code, r.Message = failure.Code, failure.Message
	r.Cause = findCause(t, failure, hosts)
	advice := causes[r.Cause]
	if advice.finding != "" {
		r.Message = advice.finding
	}
	r.Remedy = cmp.Or(advice.remedy, remedies[r.Code])
	if t.Step == trace.Profile {
		if detail := errors.Unwrap(failure.Err); detail != nil {
			r.Detail = detail.Error()
		}
	}
	return r
}
