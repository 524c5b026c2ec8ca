package signature

// This file holds the checks that requests and responses share. A message may have several
// signatures. Each goes through the steps that [Step] lists, and the first to pass them all
// gives the identity. If none does, the one that got furthest gives the error.
//
// The order of the steps must stay cheapest first. No profile is fetched for a signature
// that cannot pass, and no body is read for one that is false, unless it covers a trailer.
// A body counts against its sender's share of the budget only once the signature has proved
// who that is.

import (
	"context"
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/sfv"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// clockSkew is how far the signer's clock may be from ours.
const clockSkew = time.Minute

// Limits bound the work and memory that one message can cost before its sender is known.
// A field that is left zero has its default.
type Limits struct {
	MaxHeaderBytes int   // the length of each signature-related header; the default is 8 KiB
	MaxSignatures  int   // the number of signatures in a message; the default is 8
	MaxComponents  int   // the number of parts that one signature covers; the default is 64
	MaxBodyBytes   int64 // the size of a body, which is held in memory to be checked; the default is 4 MiB
}

// A verification is the state of one message while it is being checked.
type verification struct {
	Trace

	body           *io.ReadCloser // the message's own field, which is replaced once the body is read
	declaredLength int64
	isBodyRead     bool
	bodyErr        *Error
	account        *httpx.Account // what the body is charged to
}

// findSignatures returns the message's signatures that are meant for UCP.
func (v *Verifier) findSignatures(x *verification) ([]rfc9421.Signature, *Error) {
	x.Message.FieldTypes = fieldTypes
	signatures, err := v.parseSignatures(x.Message.Header)
	if err != nil {
		return nil, err
	}
	signatures = slices.DeleteFunc(signatures, hasOtherTag)
	if len(signatures) == 0 {
		const message = "every signature has another application's tag; a UCP signature has none, or web-bot-auth"
		return nil, NewError(CodeSignatureMissing, message, httpx.ErrUnsigned)
	}
	isRequest := x.Message.Status == 0
	if isRequest {
		first := signatures[0]
		signatures = slices.DeleteFunc(signatures, isForCDN)
		if len(signatures) == 0 {
			x.Step = StepCoverage
			x.Signature = new(first)
			return nil, skippedForCDN(x.Signature)
		}
	}
	x.Step = StepParties
	x.Signature = &signatures[0]
	return signatures, nil
}

// parseSignatures returns all the signatures in h, of which there is at least one.
func (v *Verifier) parseSignatures(h http.Header) ([]rfc9421.Signature, *Error) {
	hasInput := len(h[headerInput]) > 0
	hasSignature := len(h[headerSignature]) > 0
	switch {
	case !hasInput && !hasSignature:
		return nil, NewError(CodeSignatureMissing, whyUnsigned(h), httpx.ErrUnsigned)
	case !hasInput:
		return nil, refuse(CodeSignatureMissing, "the message has a Signature header but no Signature-Input")
	case !hasSignature:
		return nil, refuse(CodeSignatureMissing, "the message has a Signature-Input header but no Signature")
	}
	for _, name := range []string{headerDigest, headerSignatureAgent} { // Parse limits the other two
		if sfv.Size(h[name]) > v.cfg.Limits.MaxHeaderBytes {
			return nil, refuse(CodeSignatureInvalid, "%s is longer than %d bytes", name, v.cfg.Limits.MaxHeaderBytes)
		}
	}
	signatures, err := rfc9421.Parse(h, rfc9421.Limits{
		MaxHeaderBytes: v.cfg.Limits.MaxHeaderBytes,
		MaxSignatures:  v.cfg.Limits.MaxSignatures,
		MaxComponents:  v.cfg.Limits.MaxComponents,
	})
	if err != nil {
		return nil, NewError(CodeSignatureInvalid, err.Error(), nil)
	}
	if len(signatures) == 0 {
		return nil, refuse(CodeSignatureMissing, "the Signature-Input header is empty")
	}
	return signatures, nil
}

// hasOtherTag reports whether s says that it was made for another application.
func hasOtherTag(s rfc9421.Signature) bool {
	return s.Input.Has("tag") && s.Input.Params().Tag != webBotAuthTag
}

// whyUnsigned describes a message that has neither of RFC 9421's headers.
func whyUnsigned(h http.Header) string {
	if len(h[headerJanuarySignature]) > 0 {
		return "the message has only a Request-Signature header, the form of UCP's January 2026 releases, " +
			"which is not verified here; sign it with Signature-Input and Signature (RFC 9421)"
	}
	return "the message is not signed: it has no Signature-Input and Signature headers"
}

// tryEach sets x.Identity by the first signature that passes every step.
func (v *Verifier) tryEach(
	ctx context.Context, x *verification, signatures []rfc9421.Signature, required []rfc9421.Component,
) *Error {
	if x.declaredLength > v.cfg.Limits.MaxBodyBytes {
		return bodyError(httpx.ErrTooLarge, v.cfg.Limits.MaxBodyBytes)
	}
	start := v.cfg.Now()
	var failure *Error
	var furthest Trace
	for i := range signatures {
		x.Signature = &signatures[i]
		x.Document = nil
		x.Key = jwk.PublicKey{}
		err := v.runSteps(ctx, x, required, start)
		if err == nil {
			x.Identity = v.identityOf(x)
			return nil
		}
		if failure == nil || x.Step > furthest.Step {
			failure = err
			furthest = x.Trace
		}
	}
	x.Trace = furthest
	return failure
}

func (v *Verifier) identityOf(x *verification) Identity {
	return Identity{
		Profile: x.Profile,
		KeyID:   x.Key.ID(),
		Created: x.Signature.Input.Params().Created,
		// The clock is read again. Otherwise a body that is sent slowly could keep a
		// replayed request young until its idempotency key is forgotten.
		Verified:  v.cfg.Now(),
		Document:  x.Document,
		signature: x.Signature,
	}
}

// runSteps checks x.Signature, and leaves x.Step at the step that failed or at StepDone.
func (v *Verifier) runSteps(ctx context.Context, x *verification, required []rfc9421.Component, now time.Time) *Error {
	s := x.Signature
	params := s.Input.Params()

	x.Step = StepSyntax
	if err := checkParams(s); err != nil {
		return invalid(s, "%v", err)
	}

	x.Step = StepCoverage
	if err := checkCoverage(s, required, x.declaredLength > 0); err != nil {
		return err
	}

	x.Step = StepTime
	x.Expired = !params.Expires.IsZero() && now.Sub(params.Expires) > clockSkew
	if x.Expired {
		return invalid(s, "it expired at %d, and the time is %d", params.Expires.Unix(), now.Unix())
	}
	if err := v.checkAge(params.Created, now); err != nil {
		return invalid(s, "%v", err)
	}

	x.Step = StepBase
	if coversTrailer(s) { // trailers follow the body
		if err := v.readBody(x); err != nil {
			return err
		}
	}
	base, err := x.Message.Base(s.Input)
	if err != nil {
		return invalid(s, "%v", err)
	}

	x.Step = StepEncoding
	if isDER(s.Value) {
		return invalid(s, "it is ASN.1 DER; RFC 9421 needs raw r||s, each left-padded to the curve's size")
	}

	if err := v.findKey(ctx, x); err != nil {
		return err
	}

	x.Step = StepSignature
	if err := checkAlgorithm(s, x.Key); err != nil {
		return err
	}
	if err := x.Key.Verify(base, s.Value); err != nil {
		return invalid(s, "%v%s", err, describeTarget(&x.Message))
	}

	x.Step = StepDigest
	if err := v.checkBody(x); err != nil {
		return err
	}

	x.Step = StepDone
	return nil
}

func checkParams(s *rfc9421.Signature) error {
	p := s.Input.Params()
	hasBothTimes := !p.Created.IsZero() && !p.Expires.IsZero()
	switch {
	case s.Err != nil:
		return s.Err
	case p.KeyID == "":
		return errors.New("it has no keyid")
	case p.Tag == webBotAuthTag && !hasBothTimes:
		return errors.New("the web-bot-auth tag needs both created and expires")
	}
	return nil
}

func (v *Verifier) checkAge(created, now time.Time) error {
	switch {
	case v.cfg.MaxAge == 0:
		return nil
	case created.IsZero():
		return errors.New("it has no created time, which this verifier requires")
	case now.Sub(created) > v.cfg.MaxAge:
		return fmt.Errorf("it was created at %d, more than %v before %d", created.Unix(), v.cfg.MaxAge, now.Unix())
	case created.Sub(now) > clockSkew:
		return fmt.Errorf("it was created at %d, but the time is only %d", created.Unix(), now.Unix())
	}
	return nil
}

// isDER reports whether sig is an ECDSA signature in ASN.1 DER. One with the length of a
// raw signature never counts, because a raw signature can look like DER by chance.
func isDER(sig []byte) bool {
	if len(sig) == 64 || len(sig) == 96 {
		return false
	}
	rest, err := asn1.Unmarshal(sig, new(struct{ R, S *big.Int }))
	return err == nil && len(rest) == 0
}

// findKey sets x.Document and x.Key to the profile and the key that the signature names.
func (v *Verifier) findKey(ctx context.Context, x *verification) *Error {
	p := x.Signature.Input.Params()

	x.Step = StepProfile
	document, failure := v.resolve(ctx, x.Profile, p.KeyID)
	if failure != nil {
		return failure
	}
	x.Document = document

	x.Step = StepKey
	var err error
	x.Key, err = document.Keys().Find(p.KeyID)
	switch {
	case errors.Is(err, jwk.ErrNotFound):
		return refuse(CodeKeyNotFound, `the profile's top-level "keys" have none with kid %.100q`, p.KeyID)
	case errors.Is(err, jwk.ErrUnsupported):
		return refuse(CodeAlgorithmUnsupported, "key %.100q cannot be used: %v", p.KeyID, err)
	case err != nil:
		return refuse(CodeKeyNotFound, "key %.100q is in the profile but was skipped: %v", p.KeyID, err)
	}

	x.Step = StepThumbprint
	if p.Tag == webBotAuthTag && p.KeyID != x.Key.Thumbprint() {
		return invalid(x.Signature, "with the web-bot-auth tag, keyid must be the key's RFC 7638 thumbprint")
	}
	return nil
}

func (v *Verifier) resolve(ctx context.Context, url, keyID string) (*profile.Document, *Error) {
	document, err := v.cfg.Profiles.Profile(ctx, url, keyID)
	if err != nil {
		return nil, ProfileError(err)
	}
	if document == nil { // a user's own Source may return neither
		return nil, ProfileError(profile.ErrUnreachable)
	}
	return document, nil
}

// checkAlgorithm refuses an alg parameter that does not fit the key. The key alone decides
// how a signature is verified.
func checkAlgorithm(s *rfc9421.Signature, key jwk.PublicKey) *Error {
	if !s.Input.Has("alg") {
		return nil
	}
	want := key.Algorithm().HTTPName()
	switch alg := s.Input.Params().Algorithm; alg {
	case want:
		return nil
	case jwk.ES256.HTTPName(), jwk.ES384.HTTPName(), jwk.Ed25519.HTTPName():
		return invalid(s, "its alg parameter contradicts the key, which is for %s", want)
	default:
		return refuse(CodeAlgorithmUnsupported,
			"signature %.40s: its alg parameter, %.40q, is not supported; leave it out, for the key is for %s",
			s.Label, alg, want)
	}
}

// checkBody reads the body and compares it with the digest that the signature covers.
func (v *Verifier) checkBody(x *verification) *Error {
	if err := v.readBody(x); err != nil {
		return err
	}
	// A body whose length was not declared comes to light only now.
	if err := checkCoverage(x.Signature, nil, len(x.Body) > 0); err != nil {
		x.Step = StepCoverage
		return err
	}
	if !coversAnyDigest(x.Signature) {
		return nil
	}
	if err := digest.Check(strings.Join(x.Message.Header[headerDigest], ", "), x.Body); err != nil {
		return refuse(CodeDigestMismatch, "%v (%d bytes were received)", err, len(x.Body))
	}
	return nil
}

// readBody reads the body into x.Body. Later calls return the result of the first.
func (v *Verifier) readBody(x *verification) *Error {
	if x.isBodyRead {
		return x.bodyErr
	}
	x.isBodyRead = true
	sender := "" // an unproven claim must not use up another's share
	if x.Step == StepDigest {
		sender = x.Profile
	}
	x.account = httpx.OpenAccount(v.cfg.Budget, sender)
	var err error
	x.Body, err = x.account.ReadBody(x.body, x.declaredLength, v.cfg.Limits.MaxBodyBytes)
	if err != nil {
		x.bodyErr = bodyError(err, v.cfg.Limits.MaxBodyBytes)
	}
	return x.bodyErr
}

// invalid returns a signature_invalid error that names s.
func invalid(s *rfc9421.Signature, format string, args ...any) *Error {
	return refuse(CodeSignatureInvalid, "signature %.40s: %s", s.Label, fmt.Sprintf(format, args...))
}

// describeTarget shows what a proxy or a relay most often changes.
func describeTarget(m *rfc9421.Message) string {
	if m.Status != 0 {
		return ""
	}
	path, _ := m.PathAndQuery()
	return fmt.Sprintf(" (checked as %.16s %s://%s%.200s)", m.Method, m.Scheme, m.Authority, path)
}
