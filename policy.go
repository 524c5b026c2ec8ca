package ucpsig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// A Policy adds to a [Merchant]'s rules, for one operation in MerchantConfig.Policies or
// for some routes through [Merchant.WithPolicy]. A field that is left zero changes
// nothing. Where several policies apply, what one requires no other can waive.
type Policy struct {
	// These four mean what they do in [MerchantConfig].
	AllowAnonymous     bool
	AllowSecondRun     bool
	SignAllResponses   bool
	InsecureReportOnly bool

	// RequireSignature refuses anonymous callers and those who only have a token, even in report-only mode.
	RequireSignature bool

	// RequireHeaders must be present in a signed request and covered by its signature.
	RequireHeaders []string
}

func (p Policy) validate() error {
	if p.RequireSignature && (p.AllowAnonymous || p.InsecureReportOnly) {
		return errors.New("a Policy with RequireSignature cannot also have AllowAnonymous or InsecureReportOnly")
	}
	for _, name := range p.RequireHeaders {
		if !httpguts.ValidHeaderFieldName(name) {
			return fmt.Errorf("Policy.RequireHeaders: %q is not a header name", name)
		}
	}
	return nil
}

// validatePolicies checks MerchantConfig.Policies.
func validatePolicies(policies map[string]Policy) error {
	for name, p := range policies {
		if err := p.validate(); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		if wire.Find(name) == nil {
			return fmt.Errorf("%q is not a UCP operation; use one of %s, or WithPolicy for a route of your own",
				name, strings.Join(wire.Names(), ", "))
		}
	}
	return nil
}

// plus returns the rules of both policies.
func (p Policy) plus(q Policy) Policy {
	sum := Policy{
		AllowSecondRun:   p.AllowSecondRun || q.AllowSecondRun,
		SignAllResponses: p.SignAllResponses || q.SignAllResponses,
		RequireSignature: p.RequireSignature || q.RequireSignature,
		RequireHeaders:   slices.Concat(p.RequireHeaders, q.RequireHeaders),
	}
	if !sum.RequireSignature {
		sum.AllowAnonymous = p.AllowAnonymous || q.AllowAnonymous
		sum.InsecureReportOnly = p.InsecureReportOnly || q.InsecureReportOnly
	}
	return sum
}

// protections returns the part of p that asks for more.
func (p Policy) protections() Policy {
	return Policy{
		SignAllResponses: p.SignAllResponses,
		RequireSignature: p.RequireSignature,
		RequireHeaders:   p.RequireHeaders,
	}
}

// openings returns what lets in whoever may make some call.
func (m *Merchant) openings() Policy {
	sum := m.policy
	for _, own := range m.cfg.Policies {
		sum = sum.plus(Policy{AllowAnonymous: own.AllowAnonymous, InsecureReportOnly: own.InsecureReportOnly})
	}
	return Policy{AllowAnonymous: sum.AllowAnonymous, InsecureReportOnly: sum.InsecureReportOnly}
}

// policyFor returns the rules for one call.
func (m *Merchant) policyFor(call *wire.Call) Policy {
	policy := m.policy
	if call.Connects() {
		return policy.plus(m.openings())
	}
	for name, own := range m.cfg.Policies {
		if call.Operation == name {
			policy = policy.plus(own)
		} else if call.MayBe(name) {
			policy = policy.plus(own.protections())
		}
	}
	return policy
}

// checkSender returns why p refuses the sender that the verifier found, or nil.
func (p Policy) checkSender(checked signature.Outcome) *signature.Error {
	isAnonymous := checked.Err != nil && errors.Is(checked.Err, httpx.ErrUnsigned)
	isWaived := isAnonymous && p.AllowAnonymous
	if checked.Err != nil && !isWaived {
		return checked.Err
	}
	id := checked.Identity
	if id.KeyID == "" && p.RequireSignature {
		return signature.NewError(signature.CodeSignatureMissing,
			"this operation needs a signature, whatever other credentials the request has", nil)
	}
	uncovered := slices.DeleteFunc(slices.Clone(p.RequireHeaders), id.Covers)
	if id.KeyID == "" || len(uncovered) == 0 {
		return nil
	}
	for i, name := range uncovered {
		uncovered[i] = strings.ToLower(name)
	}
	err := signature.NewError(signature.CodeSignatureInvalid,
		"for this operation, the signature must also cover "+strings.Join(uncovered, ", "), nil)
	err.Uncovered = uncovered
	return err
}
