package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ucpsig/ucpsig/profile"
)

// A pairing is the audits of two profiles, and what the two would negotiate.
type pairing struct {
	OK           bool              `json:"ok"`
	Business     *audit            `json:"business"`
	Platform     *audit            `json:"platform"`
	Version      string            `json:"version"`
	Capabilities map[string]string `json:"capabilities"`
	Errors       []finding         `json:"errors"`
}

// assignRoles takes the first profile for the business's, unless only the second
// looks like one.
func assignRoles(first, second *audit) (business, platform *audit) {
	if first.likelyRole() == profile.Platform && second.likelyRole() == profile.Business {
		return second, first
	}
	return first, second
}

func (c *cli) negotiate(business, platform *audit, older profile.Source) *pairing {
	p := &pairing{Business: business, Platform: platform, Capabilities: map[string]string{}, Errors: []finding{}}
	if business.doc == nil || platform.doc == nil {
		return p // the audit says why
	}
	agreement, err := profile.Negotiate(c.ctx, business.doc, platform.doc, older)
	_, unsupported := errors.AsType[*profile.VersionError](err)
	switch {
	case unsupported:
		p.Errors = append(p.Errors, finding{Code: "version_unsupported", Message: err.Error()})
	case err != nil:
		message := fmt.Sprintf("the business's profile for the platform's version: %v%s", err, networkHint(err))
		p.Errors = append(p.Errors, finding{Code: "unreachable", Message: message})
	case len(agreement.Capabilities) == 0:
		const message = "they share no capability in a common version"
		p.Errors = append(p.Errors, finding{Code: "capabilities_incompatible", Message: message})
	}
	p.Version = agreement.Version
	maps.Copy(p.Capabilities, agreement.Capabilities)
	p.OK = business.OK && platform.OK && len(p.Errors) == 0
	return p
}

func (p *pairing) passed() bool { return p.OK }

func (p *pairing) text() []byte {
	out := fmt.Appendf(nil, "Business: %s\nPlatform: %s\nNegotiated:\n", p.Business.text(), p.Platform.text())
	if p.Version != "" {
		out = fmt.Appendf(out, "version     %s\n", printable(p.Version))
	} else if len(p.Errors) == 0 {
		out = append(out, "nothing, because a profile could not be read\n"...)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Capabilities)) {
		out = fmt.Appendf(out, "capability  %s %s\n", printable(name), printable(p.Capabilities[name]))
	}
	for _, f := range p.Errors {
		out = fmt.Appendf(out, "error       %s: %s\n", f.Code, printable(f.Message))
	}
	return out
}
