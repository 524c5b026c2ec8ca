package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

// authorization is the name of the member of "ap2" that holds the business's signature.
var authorization = []byte("merchant_authorization")

// findCheckouts returns the JSON of each checkout in the body of a REST or MCP reply.
func findCheckouts(body []byte) [][]byte {
	var found [][]byte
	finder := wire.Finder{
		Match: isCheckout,
		Visit: func(checkout wire.Found) ([]byte, error) {
			found = append(found, checkout.JSON)
			return checkout.JSON, nil
		},
	}
	if _, err := finder.Replace(wire.ReadMessage(body)); err != nil {
		return nil
	}
	return found
}

func isCheckout(o jsonobj.Object) bool {
	hasItemsOrAP2 := o.At("line_items") != nil || o.At("ap2") != nil
	return hasAuthorization(o) || (o.At("id") != nil && hasItemsOrAP2)
}

// hasAuthorization looks in every "ap2", so that a repeated one is refused and not passed over.
func hasAuthorization(checkout jsonobj.Object) bool {
	return slices.ContainsFunc(checkout, func(m jsonobj.Member) bool {
		return m.Name == "ap2" && bytes.Contains(m.Value, authorization)
	})
}

func hasSignedCheckout(body []byte) bool {
	if !bytes.Contains(body, authorization) {
		return false // and the body need not be parsed
	}
	return slices.ContainsFunc(findCheckouts(body), func(checkout []byte) bool {
		members, _ := jsonobj.Split(checkout)
		return hasAuthorization(members)
	})
}

// verifyCheckouts adds to a report whether the business signed every checkout in a body.
func (v *verifier) verifyCheckouts(report diagnose.Report, body []byte) (diagnose.Report, error) {
	business, err := v.expectedSigner("an AP2 checkout")
	if err != nil {
		return diagnose.Report{}, err
	}
	doc, err := v.profiles.Profile(v.ctx, cmp.Or(v.profiles.onlyURL, business), "")
	if err != nil {
		return diagnose.Report{}, profileUnavailable("business", err)
	}
	checkouts := findCheckouts(body)
	if len(checkouts) == 0 {
		checkouts = [][]byte{body} // so that the library says what it lacks
	}
	for _, checkout := range checkouts {
		err = ap2.VerifyCheckout(checkout, doc)
		if err != nil {
			break
		}
	}
	report.Verified = err == nil
	report.Profile = v.profiles.onlyURL
	report.Steps = append(report.Steps, diagnose.Step{Name: "the business signed the AP2 checkout", Passed: err == nil})
	if refusal, ok := errors.AsType[*signature.Error](err); ok {
		report.Code = refusal.Code
		report.Message = refusal.Message
		report.Remedy = "Sign the finished checkout with a key in the business's profile, " +
			"and change none of its values afterwards."
	}
	return report, nil
}

func profileUnavailable(party string, err error) error {
	return failure{fmt.Errorf("the %s's profile is not available: %w%s", party, err, networkHint(err))}
}
