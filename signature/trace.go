package signature

import (
	"net/http"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// A Step is a stage of verification.
type Step int

// The steps, in the order in which they run.
const (
	StepHeaders    Step = iota // the signature headers are present and well formed
	StepParties                // the signer's profile URL and the recipient are known
	StepSyntax                 // the signature's parameters are valid
	StepCoverage               // every required component is covered
	StepTime                   // the signature is in date
	StepBase                   // the signature base can be built
	StepEncoding               // the signature is not ASN.1 DER
	StepProfile                // the profile is available
	StepKey                    // the profile has the key
	StepThumbprint             // the key's ID suits the tag
	StepSignature              // the signature matches the base
	StepDigest                 // the body matches its digest
	StepDone                   // the message passed every step
)

// A Trace is what a verifier had learnt about a message when it stopped. Package
// diagnose uses it to explain a failure. If the message has several signatures, it
// describes the one that passed, or else the one that got furthest. Do not trust
// anything in it unless Err is nil.
type Trace struct {
	Step      Step               // the one that failed, or StepDone
	Err       *Error             // nil if the message passed
	Identity  Identity           // the sender, if the message passed
	Message   rfc9421.Message    // the message as its sender is taken to have seen it
	Profile   string             // the profile URL of the supposed signer
	Signature *rfc9421.Signature // nil if the message has none that could be used
	Document  *profile.Document  // nil until StepProfile has passed
	Key       jwk.PublicKey      // the zero key until StepKey has passed
	Body      []byte             // nil unless the body was read
	Expired   bool               // whether the signature's expires time had passed
}

// Trace checks r as [Verifier.VerifyRequest] does, and returns how far it got.
// It does not call the Observe hook.
func (v *Verifier) Trace(r *http.Request) Trace {
	x := v.verify(r)
	x.account.Close()
	return x.Trace
}
