package signature

import (
	"cmp"
	"context"
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/config"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/sfv"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// skew is how far the signer's clock may be from ours.
const skew = time.Minute

// Limits bound the work and memory that one message can cost before its sender is known.
// A field that is left zero has its default.
type Limits struct {
	MaxHeaderBytes int   // the length of each signature-related header; the default is 8 KiB
	MaxSignatures  int   // the number of signatures in a message; the default is 8
	MaxComponents  int   // the number of parts that one signature covers; the default is 64
	MaxBodyBytes   int64 // the size of a body, which is held in memory to be checked; the default is 4 MiB
}

// A checker holds the rules that requests and responses share.
type checker struct {
	profiles profile.Source
	now      func() time.Time
	maxAge   time.Duration
	limits   Limits
	budget   *httpx.Budget // nil for responses
}

func newChecker(profiles profile.Source, now func() time.Time, maxAge time.Duration, limits Limits, logger *slog.Logger) (checker, error) {
	err := errors.Join(
		config.Default("MaxAge", &maxAge, 0),
		config.Default("Limits.MaxHeaderBytes", &limits.MaxHeaderBytes, 8<<10),
		config.Default("Limits.MaxSignatures", &limits.MaxSignatures, 8),
		config.Default("Limits.MaxComponents", &limits.MaxComponents, 64),
		config.Default("Limits.MaxBodyBytes", &limits.MaxBodyBytes, httpx.BodyLimit),
	)
	if err == nil && profiles == nil {
		profiles, err = profile.NewResolver(profile.ResolverConfig{Logger: logger})
	}
	if now == nil {
		now = time.Now
	}
	return checker{profiles, now, maxAge, limits, nil}, err
}

// An exam is one message under verification. Its Trace ends up describing the
// signature that got furthest, whose failure is the one worth reporting.
type exam struct {
	Trace
	body     *io.ReadCloser
	declared int64
	readErr  *Error
	read     bool
	account  *httpx.Account // holds the body
}

// signatures returns those that are meant for us.
func (c *checker) signatures(x *exam) ([]rfc9421.Signature, *Error) {
	x.Message.FieldTypes = fieldTypes
	h := x.Message.Header
	switch inputs, values := len(h[headerInput]) > 0, len(h[headerSignature]) > 0; {
	case !inputs && !values:
		return nil, NewError(CodeSignatureMissing, whyUnsigned(h), httpx.ErrUnsigned)
	case !inputs:
		return nil, refuse(CodeSignatureMissing, "the message has a Signature header but no Signature-Input")
	case !values:
		return nil, refuse(CodeSignatureMissing, "the message has a Signature-Input header but no Signature")
	}
	for _, name := range [...]string{headerInput, headerSignature, headerDigest, headerSignatureAgent} {
		if sfv.Size(h[name]) > c.limits.MaxHeaderBytes {
			return nil, refuse(CodeSignatureInvalid, "%s is longer than %d bytes", name, c.limits.MaxHeaderBytes)
		}
	}
	all, err := rfc9421.Parse(h, rfc9421.Limits{
		MaxHeaderBytes: c.limits.MaxHeaderBytes, MaxSignatures: c.limits.MaxSignatures, MaxComponents: c.limits.MaxComponents,
	})
	if err != nil {
		return nil, NewError(CodeSignatureInvalid, err.Error(), nil)
	}
	if len(all) == 0 {
		return nil, refuse(CodeSignatureMissing, "the Signature-Input header is empty")
	}
	ours := slices.DeleteFunc(all, func(s rfc9421.Signature) bool {
		return s.Input.Has("tag") && s.Input.Params().Tag != webBotAuthTag
	})
	if len(ours) == 0 {
		return nil, NewError(CodeSignatureMissing, "every signature has another application's tag; a UCP signature has none, or web-bot-auth", httpx.ErrUnsigned)
	}
	if isRequest := x.Message.Status == 0; isRequest {
		if !slices.ContainsFunc(ours, func(s rfc9421.Signature) bool { return !isForCDN(s) }) {
			x.Step = StepCoverage
			x.Signature = &ours[0]
			return nil, skippedForCDN(x.Signature)
		}
		ours = slices.DeleteFunc(ours, isForCDN)
	}
	x.Step = StepParties
	x.Signature = &ours[0]
	return ours, nil
}

// whyUnsigned describes a message that has neither of RFC 9421's headers.
func whyUnsigned(h http.Header) string {
	if len(h[headerJanuarySignature]) > 0 {
		return "the message has only a Request-Signature header, the form of UCP's January 2026 releases, " +
			"which is not verified here; sign it with Signature-Input and Signature (RFC 9421)"
	}
	return "the message is not signed: it has no Signature-Input and Signature headers"
}

// verify returns the identity behind the first signature that passes every step.
func (c *checker) verify(ctx context.Context, x *exam, signatures []rfc9421.Signature, required []rfc9421.Component) (Identity, *Error) {
	if x.declared > c.limits.MaxBodyBytes {
		return Identity{}, bodyError(httpx.ErrTooLarge, c.limits.MaxBodyBytes)
	}
	var (
		now      = c.now()
		failure  *Error
		furthest Trace
	)
	for i := range signatures {
		s := &signatures[i]
		x.Signature, x.Document, x.Key = s, nil, jwk.PublicKey{}
		err := c.try(ctx, x, required, now)
		if err == nil {
			x.Step = StepDone
			return Identity{
				Profile: x.Profile, KeyID: x.Key.ID(), Created: s.Input.Params().Created, Document: x.Document, signature: s,
				Verified: c.now(), // not now: a body sent slowly could keep a replay young until its key is forgotten
			}, nil
		}
		if failure == nil || x.Step > furthest.Step {
			failure, furthest = err, x.Trace
		}
	}
	x.Trace = furthest
	return Identity{}, failure
}

// try checks one signature, cheapest step first: nothing is fetched for one that
// cannot pass, and no body is read for one that is false.
func (c *checker) try(ctx context.Context, x *exam, required []rfc9421.Component, now time.Time) *Error {
	s := x.Signature
	x.Step = StepSyntax
	if err := checkParams(s); err != nil {
		return invalid(s, "%v", err)
	}
	x.Step = StepCoverage
	if err := checkCoverage(s, required, x.declared > 0); err != nil {
		return err
	}
	x.Step = StepTime
	expires := s.Input.Params().Expires
	if x.Expired = !expires.IsZero() && now.Sub(expires) > skew; x.Expired {
		return invalid(s, "it expired at %d, and the time is %d", expires.Unix(), now.Unix())
	}
	if err := c.checkAge(s.Input.Params(), now); err != nil {
		return invalid(s, "%v", err)
	}
	x.Step = StepBase
	digested := false
	for covered := range s.Input.Components() {
		digested = digested || covered.Name() == "content-digest" && !covered.FromRequest() && !covered.FromTrailer()
		if covered.FromTrailer() && c.readBody(x) != nil { // trailers follow the body
			return x.readErr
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
	if err := c.findKey(ctx, x); err != nil {
		return err
	}
	x.Step = StepSignature
	if want := x.Key.Algorithm().HTTPName(); s.Input.Has("alg") && s.Input.Params().Algorithm != want {
		if alg := s.Input.Params().Algorithm; alg != jwk.ES256.HTTPName() && alg != jwk.ES384.HTTPName() && alg != jwk.Ed25519.HTTPName() {
			return refuse(CodeAlgorithmUnsupported, "signature %.40s: its alg parameter, %.40q, is not supported; leave it out, for the key is for %s", s.Label, alg, want)
		}
		return invalid(s, "its alg parameter contradicts the key, which is for %s", want)
	}
	if err := x.Key.Verify(base, s.Value); err != nil {
		return invalid(s, "%v%s", err, describeTarget(&x.Message))
	}
	x.Step = StepDigest
	if c.readBody(x) != nil {
		return x.readErr
	}
	if err := checkCoverage(s, nil, len(x.Body) > 0); err != nil { // the length may not have been declared
		x.Step = StepCoverage
		return err
	}
	if digested {
		if err := digest.Check(strings.Join(x.Message.Header[headerDigest], ", "), x.Body); err != nil {
			return refuse(CodeDigestMismatch, "%v (%d bytes were received)", err, len(x.Body))
		}
	}
	return nil
}

// isDER reports whether sig is DER and cannot be a raw signature, which might
// look like DER by chance.
func isDER(sig []byte) bool {
	if len(sig) == 64 || len(sig) == 96 {
		return false
	}
	rest, err := asn1.Unmarshal(sig, new(struct{ R, S *big.Int }))
	return err == nil && len(rest) == 0
}

func invalid(s *rfc9421.Signature, format string, args ...any) *Error {
	return NewError(CodeSignatureInvalid, fmt.Sprintf("signature %.40s: ", s.Label)+fmt.Sprintf(format, args...), nil)
}

// describeTarget shows what a proxy or a relay most often changes.
func describeTarget(m *rfc9421.Message) string {
	if m.Status != 0 {
		return ""
	}
	path, _ := m.PathAndQuery()
	return fmt.Sprintf(" (checked as %.16s %s://%s%.200s)", m.Method, m.Scheme, m.Authority, path)
}

func checkParams(s *rfc9421.Signature) error {
	switch p := s.Input.Params(); {
	case s.Err != nil:
		return s.Err
	case p.KeyID == "":
		return errors.New("it has no keyid")
	case p.Tag == webBotAuthTag && (p.Created.IsZero() || p.Expires.IsZero()):
		return errors.New("the web-bot-auth tag needs both created and expires")
	}
	return nil
}

func (c *checker) checkAge(p rfc9421.Params, now time.Time) error {
	switch {
	case c.maxAge == 0:
		return nil
	case p.Created.IsZero():
		return errors.New("it has no created time, which this verifier requires")
	case now.Sub(p.Created) > c.maxAge:
		return fmt.Errorf("it was created at %d, more than %v before %d", p.Created.Unix(), c.maxAge, now.Unix())
	case p.Created.Sub(now) > skew:
		return fmt.Errorf("it was created at %d, but the time is only %d", p.Created.Unix(), now.Unix())
	}
	return nil
}

func (c *checker) findKey(ctx context.Context, x *exam) *Error {
	p := x.Signature.Input.Params()
	x.Step = StepProfile
	var failure *Error
	if x.Document, failure = c.resolve(ctx, x.Profile, p.KeyID); failure != nil {
		return failure
	}
	x.Step = StepKey
	var err error
	switch x.Key, err = x.Document.Keys().Find(p.KeyID); {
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

func (c *checker) resolve(ctx context.Context, url, keyID string) (*profile.Document, *Error) {
	doc, err := c.profiles.Profile(ctx, url, keyID)
	if err != nil || doc == nil {
		return nil, ProfileError(cmp.Or(err, profile.ErrUnreachable))
	}
	return doc, nil
}

func (c *checker) readBody(x *exam) *Error {
	if !x.read {
		x.read = true
		sender := "" // an unproven claim must not use up another's share
		if x.Step == StepDigest {
			sender = x.Profile
		}
		x.account = c.budget.Open(sender)
		var err error
		if x.Body, err = x.account.ReadBody(x.body, x.declared, c.limits.MaxBodyBytes); err != nil {
			x.readErr = bodyError(err, c.limits.MaxBodyBytes)
		}
	}
	return x.readErr
}
