package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

var verifyCommand = command{
	name: "verify", args: "MESSAGE", minArgs: 1, maxArgs: 1,
	summary: "Verify a saved HTTP request or response, and say why it fails.",
	example: "ucpsig verify --profile profile.json --origin https://shop.example signed.http",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		v := verifier{cli: c}
		flags.StringVar(&v.document, "profile", "", "take the signer's profile from `FILE` and do not fetch it")
		flags.StringVar(&v.profileURL, "profile-url", "", "the profile `URL` that must have signed; needed for a response")
		flags.StringVar(&v.origin, "origin", "", "the recipient's public origin, a `URL` (default: https and the Host header)")
		flags.StringVar(&v.prefix, "stripped-prefix", "", "the start of the `PATH` that a proxy removed")
		flags.StringVar(&v.answered, "request", "", "for a response bound with ;req, the `FILE` of the request as it was sent")
		v.now = clockFlag(flags, "verify")
		asJSON := flags.Bool("json", false, "print one JSON object")
		v.network = c.networkFlags(flags)
		return func(args []string) error {
			report, err := v.verify(args[0])
			if err != nil {
				return err
			}
			show := c.showReport
			if *asJSON {
				show = c.showReportJSON
			}
			if err := show(report); err != nil || report.Verified {
				return err
			}
			return errNo
		}
	},
}

type verifier struct {
	*cli
	document, profileURL, origin, prefix, answered string
	now                                            func() time.Time
	network                                        func() (profile.Network, error)
}

// unnamed stands in for a response's signer when only its profile file is given.
const unnamed = "https://profile.invalid/.well-known/ucp"

func (v *verifier) verify(path string) (report diagnose.Report, err error) {
	m, err := v.readMessage(path)
	if err != nil {
		return report, err
	}
	profiles, err := v.source()
	if err != nil {
		return report, err
	}
	if m.status != 0 {
		report, err = v.verifyResponse(m, profiles)
	} else {
		report, err = v.verifyRequest(m, profiles)
	}
	if report.Code == signature.CodeDigestMismatch && m.doubt != "" {
		report.Message += "; the body's bytes are in doubt: " + m.doubt
	}
	report.Message, report.Detail = flagTerms.Replace(report.Message), flagTerms.Replace(report.Detail)
	return report, err
}

func (v *verifier) verifyRequest(m *saved, profiles profile.Source) (diagnose.Report, error) {
	r, err := m.request()
	if err != nil {
		return diagnose.Report{}, err
	}
	origin := v.origin
	if origin == "" {
		if origin = "https://" + r.Host; r.Host == "" {
			return diagnose.Report{}, errors.New("the request has no Host header; give --origin")
		}
	}
	verifier, err := signature.NewVerifier(signature.VerifierConfig{Origins: []string{origin}, StrippedPrefix: v.prefix, Profiles: profiles, Now: v.now})
	if err != nil && v.origin == "" && v.prefix == "" {
		err = fmt.Errorf("the Host header %.60q is not a host; give --origin", r.Host)
	}
	if err != nil {
		return diagnose.Report{}, inFlagTerms(err)
	}
	return diagnose.Request(verifier, r.WithContext(v.ctx)), nil
}

func (v *verifier) verifyResponse(m *saved, profiles profile.Source) (diagnose.Report, error) {
	business := v.profileURL
	if business == "" {
		if business = unnamed; v.document == "" {
			return diagnose.Report{}, errors.New("a response does not name its signer; give --profile-url or --profile")
		}
	}
	resp := m.response() //nolint:bodyclose // it is in memory
	if v.answered != "" {
		request, err := v.readMessage(v.answered)
		if err == nil {
			resp.Request, err = request.request()
		}
		if err != nil {
			return diagnose.Report{}, fmt.Errorf("--request: %w", err)
		}
		resp.Request.URL.Scheme = "https"
	}
	verifier, err := signature.NewResponseVerifier(signature.ResponseVerifierConfig{Profiles: profiles, Now: v.now})
	if err != nil {
		return diagnose.Report{}, err
	}
	report := diagnose.Response(v.ctx, verifier, resp, business)
	if v.profileURL == "" {
		report.Profile = ""
	}
	return report, nil
}

// A source gives the profile file, or else fetches, for the expected URL or any.
type source struct {
	only     string
	document []byte
	resolver *profile.Resolver
	loopback bool
}

func (v *verifier) source() (*source, error) {
	network, err := v.network()
	if err != nil {
		return nil, err
	}
	s := &source{loopback: network.AllowLoopback}
	if v.profileURL != "" {
		if s.only, err = profile.NormalizeURL(v.profileURL); err != nil {
			s.only = v.profileURL // nothing matches it, and verification says why
		}
	}
	if v.document != "" {
		s.document, err = v.readText(v.document)
	} else {
		s.resolver, err = profile.NewResolver(profile.ResolverConfig{Network: network})
	}
	return s, err
}

func (s *source) Profile(ctx context.Context, url, keyID string) (*profile.Document, error) {
	switch {
	case !s.loopback && !strings.HasPrefix(url, "https:"):
		return nil, &profile.Error{Kind: profile.ErrInvalidURL, Message: "the profile URL must start with https:// (for local development, pass --allow-loopback)"}
	case s.only != "" && url != s.only:
		return nil, &profile.Error{Kind: profile.ErrNotTrusted, Message: "UCP-Agent names another profile than --profile-url"}
	case s.resolver != nil:
		return s.resolver.Profile(ctx, url, keyID)
	}
	return parseProfile(s.document)
}

func (c *cli) showReportJSON(r diagnose.Report) error {
	return c.writeJSON(struct {
		Verified      bool           `json:"verified"`
		Code          signature.Code `json:"code"`
		Cause         diagnose.Cause `json:"cause"`
		Message       string         `json:"message"`
		Remedy        string         `json:"remedy"`
		Detail        string         `json:"detail,omitempty"`
		Profile       string         `json:"profile"`
		KeyID         string         `json:"key_id"`
		SignatureBase string         `json:"signature_base"`
	}{r.Verified, r.Code, r.Cause, r.Message, r.Remedy, r.Detail, r.Profile, r.KeyID, r.SignatureBase})
}

func (c *cli) showReport(r diagnose.Report) error {
	var out []byte
	for _, step := range r.Steps {
		mark := "FAIL"
		if step.Passed {
			mark = "ok"
		}
		out = fmt.Appendf(out, "%-4s  %s\n", mark, step.Name)
	}
	if r.SignatureBase != "" {
		out = append(out, "\nSignature base:\n"...)
		for line := range strings.SplitSeq(r.SignatureBase, "\n") {
			out = fmt.Appendf(out, "  %s\n", printable(line))
		}
	}
	verdict := "verified"
	if !r.Verified {
		verdict = "refused with " + string(r.Code)
	}
	out = append(out, '\n')
	for _, row := range [][2]string{
		{"Profile", r.Profile}, {"Key", r.KeyID}, {"Result", verdict},
		{"Cause", string(r.Cause)}, {"Why", r.Message}, {"Detail", r.Detail}, {"Remedy", r.Remedy},
	} {
		if row[1] != "" {
			out = fmt.Appendf(out, "%-8s %s\n", row[0]+":", printable(row[1]))
		}
	}
	return c.write(out)
}
