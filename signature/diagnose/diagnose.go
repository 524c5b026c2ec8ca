// Package diagnose says why a signature failed. Most programs need none of it, because the
// command "ucpsig verify" does the same for a saved message. In your own code, call
// [Request] or [Response].
//
// It runs your verifier and, after a failure, tries the mistakes that signers and proxies
// really make. It names a change to the message only if undoing it makes the signature or
// the digest fit.
//
// It never accepts a message, for the verdict is always the verifier's own. The
// trials can cost about 2,000 signature checks, and a [Report] holds the query
// and the signed headers. So do not run it for every refused request on a public
// endpoint, and keep reports out of shared logs.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/ucpsig/ucpsig/signature"
)

// A Report is the outcome of verifying one message. If the message has several
// signatures, it describes the one that passed, or else the one that got furthest.
type Report struct {
	Verified bool
	Code     signature.Code // the error code that the sender would be given
	Cause    Cause          // empty if no known mistake explains the failure
	Message  string         // what is wrong
	Remedy   string         // what to do about it
	Detail   string         // for the operator and never for the sender, such as a dial error

	// Profile and KeyID are what the message claims. Trust them only if Verified is true.
	Profile string
	KeyID   string

	// SignatureBase is the text that the signature must cover, as the verifier
	// built it from the message. Compare it with the text that the signer built.
	SignatureBase string

	Steps []Step // the steps that ran, in order
}

// A Step is one stage of verification, named by a sentence that is true if it passed.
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
	return report(new(v.Trace(r)), r.Host)
}

// Response does for a response what [Request] does for a request.
func Response(ctx context.Context, v *signature.ResponseVerifier, resp *http.Response) Report {
	return report(new(v.Trace(ctx, resp)), "")
}

func report(t *signature.Trace, host string) Report {
	r := Report{Verified: t.Err == nil, Profile: t.Profile}
	lastStep := min(t.Step, signature.StepDone-1)
	for step := range lastStep + 1 {
		r.Steps = append(r.Steps, Step{Name: stepNames[step], Passed: step < t.Step})
	}
	if t.Signature != nil {
		base, _ := t.Message.Base(t.Signature.Input) // if there is none, Message says why
		r.SignatureBase = string(base)
		r.KeyID = t.Signature.Input.Params().KeyID
	}
	if t.Err == nil {
		return r
	}
	cause, detail := findCause(t, host)
	advice := causes[cause]
	r.Code = t.Err.Code
	r.Cause = cause
	r.Message = cmp.Or(detail, advice.finding, t.Err.Message)
	r.Remedy = cmp.Or(advice.remedy, remedies[r.Code])
	if t.Step == signature.StepProfile {
		if fetchErr := errors.Unwrap(t.Err.Err); fetchErr != nil {
			r.Detail = fetchErr.Error()
		}
	}
	return r
}
