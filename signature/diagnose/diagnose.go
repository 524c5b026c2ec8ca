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

var stepNames = [signature.StepDone]string{
	signature.StepHeaders:    "signature headers are present and well formed",
	signature.StepParties:    "the signer's profile URL and the recipient are known",
	signature.StepSyntax:     "the signature's parameters are valid",
	signature.StepCoverage:   "every required component is covered",
	signature.StepTime:       "the signature is in date",
	signature.StepBase:       "the signature base can be built",
	signature.StepEncoding:   "the signature is not DER",
	signature.StepProfile:    "the profile is available",
	signature.StepKey:        "the profile has the key",
	signature.StepThumbprint: "keyid suits the tag",
	signature.StepSignature:  "the signature matches the base",
	signature.StepDigest:     "the body matches its digest",
}

// Request verifies r with v, as [signature.Verifier.VerifyRequest] does, and
// explains the result. It works on a request that v has refused, as in a Reject
// hook, and leaves the body readable. v's Observe hook is not called.
func Request(v *signature.Verifier, r *http.Request) Report {
	return report(new(v.Trace(r)), r.Host, r.Header.Get("X-Forwarded-Host"))
}

// Response is [Request] for a response that the profile at business should have signed.
func Response(ctx context.Context, v *signature.ResponseVerifier, resp *http.Response, business string) Report {
	return report(new(v.Trace(ctx, resp, business)))
}

func report(t *signature.Trace, hosts ...string) Report {
	r := Report{Verified: t.Err == nil, Profile: t.Profile}
	for step, name := range stepNames[:min(t.Step+1, signature.StepDone)] {
		r.Steps = append(r.Steps, Step{name, signature.Step(step) < t.Step})
	}
	if t.Signature != nil {
		base, _ := t.Message.Base(t.Signature.Input) // if there is none, Message says why
		r.KeyID, r.SignatureBase = t.Signature.Input.Params().KeyID, string(base)
	}
	failure := t.Err
	if failure == nil {
		return r
	}
	r.Code, r.Message = failure.Code, failure.Message
	r.Cause = findCause(t, failure, hosts)
	advice := causes[r.Cause]
	if advice.finding != "" {
		r.Message = advice.finding
	}
	r.Remedy = cmp.Or(advice.remedy, remedies[r.Code])
	if t.Step == signature.StepProfile {
		if detail := errors.Unwrap(failure.Err); detail != nil {
			r.Detail = detail.Error()
		}
	}
	return r
}
