package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/capture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

var verifyCommand = command{
	name: "verify", args: "MESSAGE", minArgs: 1, maxArgs: 1,
	summary: "Verify a saved HTTP message or a signed AP2 checkout, and say why it fails.\n" +
		"MESSAGE is raw HTTP, the output of curl -v or -i, a curl command, HAR, an HTTP/2 listing, a .http file, or a checkout's JSON.",
	example: "ucpsig verify --profile profile.json --origin https://shop.example signed.http",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		var v verifier
		flags.StringVar(&v.document, "profile", "", "take the signer's profile from `FILE` and do not fetch it")
		flags.StringVar(&v.profileURL, "profile-url", "", "the profile `URL` that must have signed; needed for a response")
		flags.StringVar(&v.origin, "origin", "", "the recipient's public origin, a `URL` (default: https and the Host header)")
		flags.StringVar(&v.prefix, "stripped-prefix", "", "the start of the `PATH` that a proxy removed")
		flags.StringVar(&v.answered, "request", "", "for a response bound with ;req, the `FILE` of the request as it was sent")
		v.picker = c.messageFlags(flags)
		flags.BoolVar(&v.checkoutOnly, "checkout", false, "verify only the AP2 checkout in the body, and not the message's own signature")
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
	*picker
	checkoutOnly                                   bool
	document, profileURL, origin, prefix, answered string
	now                                            func() time.Time
	network                                        func() (profile.Network, error)
}

// unnamed stands in for a response's signer when only its profile file is given.
const unnamed = "https://profile.invalid/.well-known/ucp"

func (v *verifier) verify(path string) (report diagnose.Report, err error) {
	data, err := v.readBytes(path)
	if err != nil {
		return report, err
	}
	profiles, err := v.source()
	if err != nil {
		return report, err
	}
	m, err := v.pickMessage(path, data)
	if errors.Is(err, capture.ErrJSON) {
		if checkout, signed := findCheckout(decodeText(data)); signed || v.checkoutOnly || isCheckout(checkout) {
			return v.verifyCheckout(report, checkout, profiles)
		}
	}
	if err != nil {
		return report, err
	}
	checkout, signed := findCheckout(m.Body)
	switch {
	case v.checkoutOnly && m.Lost != "":
		return report, lostBody(m)
	case v.checkoutOnly:
		return v.verifyCheckout(report, checkout, profiles)
	case isRequest(m):
		report, err = v.verifyRequest(m, profiles)
	default:
		report, err = v.verifyResponse(m, profiles)
	}
	switch mismatch := report.Code == signature.CodeDigestMismatch; {
	case err != nil:
	case m.Lost != "" && (mismatch || report.Verified):
		err = fmt.Errorf("%s: the signature matches the headers, but %w", path, lostBody(m))
	case mismatch && m.Doubt != "":
		report.Message += "; the body's bytes are in doubt: " + m.Doubt
	case signed && !isRequest(m) && report.Verified:
		return v.verifyCheckout(report, checkout, profiles)
	case signed && report.Code == signature.CodeSignatureMissing:
		report.Remedy += " The body is a signed AP2 checkout; to verify that alone, pass --checkout."
	case report.Code == signature.CodeInvalidProfileURL && report.Detail != "":
		report.Detail += addressFlags
	}
	return report, err
}

func (v *verifier) pickMessage(path string, data []byte) (*capture.Message, error) {
	hasCheckout := func(m *capture.Message) bool {
		_, signed := findCheckout(m.Body)
		return signed
	}
	if v.checkoutOnly {
		return v.pick(path, data, hasCheckout)
	}
	// If nothing is signed, any one message gives the verdict that says so.
	var first *capture.Message
	return v.pick(path, data, isSigned, hasCheckout, func(m *capture.Message) bool {
		first = cmp.Or(first, m)
		return m == first
	})
}

func (v *verifier) verifyRequest(m *capture.Message, profiles profile.Source) (diagnose.Report, error) {
	r, err := asRequest(m)
	if err != nil {
		return diagnose.Report{}, err
	}
	origin, err := v.recipient(r.Host)
	if err != nil {
		return diagnose.Report{}, err
	}
	verifier, err := signature.NewVerifier(signature.VerifierConfig{Origins: []string{origin}, StrippedPrefix: v.prefix, Profiles: profiles, Now: v.now})
	if err != nil {
		return diagnose.Report{}, err
	}
	report := diagnose.Request(verifier, r.WithContext(v.ctx))
	switch report.Cause {
	case diagnose.OtherAuthority, diagnose.ForwardedPort:
		report.Remedy += " Here, give the origin with --origin."
	case diagnose.PathPrefixStripped:
		report.Remedy += " Here, that is --stripped-prefix."
	}
	return report, nil
}

var wirePath = regexp.MustCompile(`^(/[!"$->@-~]*)?$`) // printable ASCII, but for # and ?

// recipient checks the flags that say where a request was sent, and returns the origin.
func (v *verifier) recipient(host string) (string, error) {
	switch {
	case !wirePath.MatchString(v.prefix):
		return "", errors.New(`--stripped-prefix must be a path as it is on the wire, such as "/ucp/v1"`)
	case v.origin != "":
		return parseOrigin("--origin", v.origin)
	case host == "":
		return "", errors.New("the request has no Host header; give --origin")
	}
	origin, err := parseOrigin("Host", "https://"+host)
	if err != nil {
		return "", fmt.Errorf("the Host header %.60q is not a host; give --origin", host)
	}
	return origin, nil
}

// business returns the profile URL that must have signed what does not name its signer.
func (v *verifier) business(what string) (string, error) {
	if v.profileURL == "" && v.document == "" {
		return "", fmt.Errorf("%s does not name its signer; give --profile-url or --profile", what)
	}
	return cmp.Or(v.profileURL, unnamed), nil
}

func (v *verifier) verifyResponse(m *capture.Message, profiles profile.Source) (diagnose.Report, error) {
	business, err := v.business("a response")
	if err != nil {
		return diagnose.Report{}, err
	}
	resp := asResponse(m) //nolint:bodyclose // it is in memory
	if v.answered != "" {
		if resp.Request, err = v.readAnswered(); err != nil {
			return diagnose.Report{}, fmt.Errorf("--request: %w", err)
		}
	} else if m.Request != nil {
		resp.Request, _ = asRequest(m.Request) // only a bound response needs it, and then says so
	}
	if resp.Request != nil {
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

// readAnswered returns the last request in the file that --request names.
func (v *verifier) readAnswered() (*http.Request, error) {
	data, err := v.readBytes(v.answered)
	if err != nil {
		return nil, err
	}
	all, err := capture.Read(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.answered, err)
	}
	last := all[len(all)-1]
	if last = cmp.Or(last.Request, last); last.Err != nil {
		return nil, last.Err
	}
	return asRequest(last)
}
