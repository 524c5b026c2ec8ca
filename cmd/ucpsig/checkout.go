package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

// findCheckout returns the JSON of a body, or of the result in an MCP reply, and
// reports whether it has the business's AP2 signature.
func findCheckout(body []byte) (checkout []byte, signed bool) {
	top, _ := jsonobj.Parse(body)
	if result := top.At("result", "structuredContent"); result != nil && top.At("jsonrpc") != nil {
		body = result
		top, _ = jsonobj.Parse(result)
	}
	// Every "ap2" counts, so that a repeated one is refused and not passed over.
	return body, slices.ContainsFunc(top, func(m jsonobj.Member) bool {
		return m.Name == "ap2" && bytes.Contains(m.Value, []byte("merchant_authorization"))
	})
}

func isCheckout(text []byte) bool {
	top, _ := jsonobj.Parse(text)
	return top.At("id") != nil && (top.At("line_items") != nil || top.At("ap2") != nil)
}

// verifyCheckout adds the check of a checkout's own signature to a report.
func (v *verifier) verifyCheckout(report diagnose.Report, checkout []byte, profiles *source) (diagnose.Report, error) {
	business, err := v.business("an AP2 checkout")
	if err != nil {
		return report, err
	}
	doc, err := profiles.Profile(v.ctx, cmp.Or(profiles.only, business), "")
	if err != nil {
		return report, failure{fmt.Errorf("the business's profile is not available: %w%s", err, networkHint(err))}
	}
	err = ap2.VerifyCheckout(checkout, doc)
	report.Verified, report.Profile = err == nil, profiles.only
	report.Steps = append(report.Steps, diagnose.Step{Name: "the business signed the AP2 checkout", Passed: err == nil})
	if refusal, ok := errors.AsType[*signature.Error](err); ok {
		report.Code, report.Message = refusal.Code, refusal.Message
		report.Remedy = "Sign the finished checkout with a key in the business's profile, and change none of its values afterwards."
	}
	return report, nil
}
