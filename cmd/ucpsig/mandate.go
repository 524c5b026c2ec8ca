package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

const mandateUsage = "to verify a mandate, give both parties' profiles with --platform and --business, " +
	"and the time of the purchase with --at"

// A mandateReport is the verdict on a saved mandate. It shows nothing from one that is refused.
type mandateReport struct {
	Verified bool           `json:"verified"`
	At       string         `json:"at"`
	Code     signature.Code `json:"code"`
	Message  string         `json:"message"`
	Remedy   string         `json:"remedy"`

	KeyID       string          `json:"key_id"`       // of the platform's key
	BusinessURL string          `json:"business_url"` // empty if the mandate's address was not checked
	Checkout    json.RawMessage `json:"checkout"`
	Claims      json.RawMessage `json:"claims"`
}

var mandateRemedies = map[signature.Code]string{
	ap2.CodeAgentMissingKey: "Give --platform the platform's profile as it was at the purchase.",
	ap2.CodeMandateInvalid: "Check that the file holds the whole mandate, that --platform is the platform's " +
		"profile as it was at the purchase, and that --at is the time of the purchase.",
	ap2.CodeMandateExpired:       "Give the time of the purchase with --at.",
	ap2.CodeAuthorizationMissing: "Use the copy of the mandate that the business received, which shows the checkout.",
	ap2.CodeAuthorizationInvalid: "Check that --business is the business's profile as it was at the purchase.",
	ap2.CodeScopeMismatch: "If the business's profile had another URL at the purchase, " +
		"give that with --business-url.",
}

func (v *verifier) runOnMandate(path string) error {
	if v.platform == "" || v.business == "" {
		return errors.New(mandateUsage)
	}
	token, err := v.readMandate(path)
	if err != nil {
		return err
	}
	purchase, err := v.purchase()
	if err != nil {
		return err
	}
	report, err := verifyMandate(token, purchase)
	if err != nil {
		return err
	}
	return v.conclude(report, v.asJSON)
}

// purchase returns what the flags say about the purchase.
func (v *verifier) purchase() (ap2.Purchase, error) {
	businessURL, err := v.addressee()
	if err != nil {
		return ap2.Purchase{}, err
	}
	platform, err := v.loadProfile("platform", v.platform)
	if err != nil {
		return ap2.Purchase{}, err
	}
	business, err := v.loadProfile("business", v.business)
	if err != nil {
		return ap2.Purchase{}, err
	}
	return ap2.Purchase{
		BusinessURL:     businessURL,
		Business:        business,
		Platform:        platform,
		PlatformTrusted: true, // the user has named it
		Now:             v.now(),
	}, nil
}

// addressee returns the profile URL that the mandate must be addressed to, or "" if no flag gives one.
func (v *verifier) addressee() (string, error) {
	target := v.businessURL
	if target == "" && isFile(v.business) {
		return "", nil
	}
	if target == "" {
		target = v.business
	}
	url, err := profile.NormalizeURL(profileURLOf(target))
	if err != nil {
		return "", fmt.Errorf("the business's URL: %w", err)
	}
	return url, nil
}

// loadProfile reads or fetches the profile of a party, whose name is also that of its flag.
func (v *verifier) loadProfile(party, target string) (*profile.Document, error) {
	if !isFile(target) {
		doc, err := v.profiles.Profile(v.ctx, profileURLOf(target), "")
		if err != nil {
			return nil, profileUnavailable(party, err)
		}
		return doc, nil
	}
	data, err := v.readText(target)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", party, err)
	}
	doc, err := parseProfile(data)
	if err != nil {
		return nil, fmt.Errorf("--%s: %s: %w", party, target, err)
	}
	return doc, nil
}

func verifyMandate(token string, purchase ap2.Purchase) (mandateReport, error) {
	report := mandateReport{At: formatTime(purchase.Now)}
	mandate, err := ap2.VerifyEvidence(token, purchase)
	if refusal, ok := errors.AsType[*signature.Error](err); ok {
		report.Code = refusal.Code
		report.Message = refusal.Message
		report.Remedy = mandateRemedies[refusal.Code]
		return report, nil
	}
	if err != nil {
		return mandateReport{}, err
	}
	claims, err := jsonobj.Parse(mandate.Claims)
	if err != nil {
		return mandateReport{}, err
	}
	report.Verified = true
	report.KeyID = mandate.KeyID
	report.BusinessURL = purchase.BusinessURL
	report.Checkout = mandate.Checkout
	report.Claims = claims.With("checkout_jwt", nil).Bytes() // Checkout has it, decoded
	return report, nil
}

func (r mandateReport) passed() bool { return r.Verified }

func (r mandateReport) text() []byte {
	out := appendResult(nil, r.Verified, r.Code)
	out = appendRow(out, "At", r.At)
	if !r.Verified {
		out = appendRow(out, "Why", r.Message)
		return appendRow(out, "Remedy", r.Remedy)
	}
	addressee := "not checked; give the business's profile URL with --business-url"
	if r.BusinessURL != "" {
		addressee = "the mandate names none but " + r.BusinessURL // it need not name any
	}
	claims, _ := jsonobj.Split(r.Claims)
	checkout, _ := jsonobj.Split(r.Checkout)
	out = appendRow(out, "Key", r.KeyID)
	out = appendRow(out, "Shop", addressee)
	out = appendRow(out, "Issued", formatClaimedTime(claims.At("iat")))
	out = appendRow(out, "Expires", formatClaimedTime(claims.At("exp")))
	out = appendRow(out, "Total", formatTotal(checkout))

	checkoutText, _ := formatJSON(r.Checkout) // verifying the mandate has parsed both
	claimsText, _ := formatJSON(r.Claims)
	out = fmt.Appendf(out, "\nThe buyer agreed to this checkout, which the business signed:\n%s", checkoutText)
	return fmt.Appendf(out, "\nThe platform also signed these claims:\n%s", claimsText)
}

// formatClaimedTime returns "" for a claim that is absent, or is not whole seconds.
func formatClaimedTime(claim json.RawMessage) string {
	seconds, err := strconv.ParseInt(string(claim), 10, 64)
	if err != nil {
		return ""
	}
	return formatTime(time.Unix(seconds, 0))
}

// formatTotal returns the amount to pay, or "" unless the checkout states exactly one.
func formatTotal(checkout jsonobj.Object) string {
	var amounts []json.RawMessage
	for _, element := range jsonobj.Elements(checkout.At("totals")) {
		total, _ := jsonobj.Split(element)
		if total.Text("type") == "total" {
			amounts = append(amounts, total.At("amount"))
		}
	}
	currency := checkout.Text("currency")
	if len(amounts) != 1 || amounts[0] == nil || currency == "" {
		return ""
	}
	return fmt.Sprintf("%s in minor units of %s", amounts[0], currency)
}
