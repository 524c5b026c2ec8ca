package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

var verifyCommand = command{
	name:    "verify",
	args:    "FILE",
	minArgs: 1,
	maxArgs: 1,
	summary: "Verify a saved HTTP message, AP2 checkout or AP2 mandate, and say why it fails.",
	details: `A message may be saved in any of these forms, in UTF-8 or with a byte-order mark in UTF-16. A file
may have 16 MiB and 10,000 messages. No copied command is run, and no file that it names is opened.
  Raw HTTP        its body ends at Content-Length, at the last chunk, or else with the file
  curl -i or -D   with redirects, interim responses and a proxy's answer to CONNECT
  curl -v         a request's body is lost, unless the command with its -d is pasted above
  Copy as cURL    from Chrome, Firefox or Safari, for a POSIX shell or cmd, of up to 1 MiB
  HAR             with pseudo-headers or base64 content
  HTTP/2 listing  with :method, :authority and :path, or :status, in place of the first line
  .http file      with comments, ### separators and the @variables that it defines
If the file has lost the body, as after curl -o, -d @FILE or --compressed, give it with --body.
A shell variable or an undefined {{variable}} in the URL or a signed header exits 2, and so does
a body that does not fit its Content-Length or its chunks.

A checkout is its JSON, or the reply that holds it. In a signed response, both signatures must hold.
For these, --json prints verified, code, cause, message, remedy, profile, key_id and signature_base,
and after a failed fetch also detail.

A mandate needs --platform and --business. It is the token, bare or as a JSON string, or the REST or
MCP request that completed the checkout. --json prints verified, at, code, message, remedy, key_id,
business_url, checkout and claims.`,
	example: "ucpsig verify --profile profile.json --origin https://shop.example signed.http\n" +
		"  ucpsig verify --platform agent.json --business shop.json --at 2026-12-25T12:00:00Z mandate.txt",
	setup: setUpVerify,
}

// A verifier holds the flags of verify.
type verifier struct {
	*picker
	now      func() time.Time
	profiles *source
	asJSON   bool

	// For a message or a checkout.
	profileFile    string
	profileURL     string
	origin         string
	strippedPrefix string
	requestFile    string
	checkoutOnly   bool

	// For a mandate.
	platform    string
	business    string
	businessURL string
}

func setUpVerify(c *cli, flags *pflag.FlagSet) func([]string) error {
	var v verifier
	flags.StringVar(&v.profileFile, "profile", "", "take the signer's profile from `FILE` and do not fetch it")
	flags.StringVar(&v.profileURL, "profile-url", "",
		"the profile `URL` that must have signed; a response or a checkout needs this or --profile")
	flags.StringVar(&v.origin, "origin", "",
		"the recipient's public origin, a `URL` (default: https and the Host header)")
	flags.StringVar(&v.strippedPrefix, "stripped-prefix", "", "the start of the `PATH` that a proxy removed")
	flags.StringVar(&v.requestFile, "request", "",
		"for a response bound with ;req, the `FILE` of the request as it was sent (default: the one in the capture)")
	flags.BoolVar(&v.checkoutOnly, "checkout", false,
		"verify only the AP2 checkout in the body, and not the message's own signature")
	flags.StringVar(&v.platform, "platform", "", "for a mandate, the platform's `PROFILE`: a file, a URL or a domain")
	flags.StringVar(&v.business, "business", "", "for a mandate, the business's `PROFILE`")
	flags.StringVar(&v.businessURL, "business-url", "",
		"the profile `URL` that a mandate must be addressed to (default: --business, unless that is a file)")
	v.picker = c.messageFlags(flags)
	v.now = clockFlag(flags, "verify")
	flags.BoolVar(&v.asJSON, "json", false, "print one JSON object")
	v.profiles = c.networkFlags(flags)
	return func(args []string) error {
		if firstGiven(flags, "platform", "business", "business-url") == "" {
			return v.runOnMessage(args[0])
		}
		other := firstGiven(flags, "profile", "profile-url", "origin", "stripped-prefix", "request", "checkout")
		if other != "" {
			return fmt.Errorf("--%s is for a message or a checkout; %s", other, mandateUsage)
		}
		return v.runOnMandate(args[0])
	}
}

// firstGiven returns the first of the named flags that is on the command line, or "".
func firstGiven(flags *pflag.FlagSet, names ...string) string {
	for _, name := range names {
		if flags.Changed(name) {
			return name
		}
	}
	return ""
}

func (v *verifier) runOnMessage(path string) error {
	report, err := v.verify(path)
	if err != nil {
		return err
	}
	return v.conclude(messageReport(report), v.asJSON)
}

// verify verifies the message or the checkout in a file.
func (v *verifier) verify(path string) (diagnose.Report, error) {
	data, err := v.readBytes(path)
	if err != nil {
		return diagnose.Report{}, err
	}
	if err := v.limitProfiles(); err != nil {
		return diagnose.Report{}, err
	}
	m, err := v.pickMessage(path, data)
	if err != nil {
		return v.verifyOtherText(path, decodeText(data), err)
	}
	if !v.checkoutOnly {
		return v.verifyMessage(path, m)
	}
	if m.Lost != "" {
		return diagnose.Report{}, lostBody(m)
	}
	return v.verifyCheckouts(diagnose.Report{}, m.Body)
}

// verifyOtherText takes a file that gave no HTTP message. If it is no checkout or mandate
// either, noMessage is the error.
func (v *verifier) verifyOtherText(path string, text []byte, noMessage error) (diagnose.Report, error) {
	if holdsMandate(text) && !hasSignedCheckout(text) {
		return diagnose.Report{}, fmt.Errorf("%s holds an AP2 mandate; %s", path, mandateUsage)
	}
	if !errors.Is(noMessage, capture.ErrJSON) {
		return diagnose.Report{}, noMessage
	}
	if !v.checkoutOnly && len(findCheckouts(text)) == 0 {
		return diagnose.Report{}, noMessage
	}
	return v.verifyCheckouts(diagnose.Report{}, text)
}

func (v *verifier) pickMessage(path string, data []byte) (*capture.Message, error) {
	all, err := findMessages(path, data)
	if err != nil {
		return nil, err
	}
	hasCheckout := func(m *capture.Message) bool { return hasSignedCheckout(m.Body) }
	if v.checkoutOnly {
		return v.pick(path, all, hasCheckout)
	}
	// If nothing is signed, any one message gives the verdict that says so.
	isFirst := func(m *capture.Message) bool { return m == all[0] }
	return v.pick(path, all, isSigned, hasCheckout, isFirst)
}

// verifyMessage verifies a message's signature, and then any signed checkout in a response.
func (v *verifier) verifyMessage(path string, m *capture.Message) (diagnose.Report, error) {
	verify := v.verifyResponse
	if isRequest(m) {
		verify = v.verifyRequest
	}
	report, err := verify(m)
	if err != nil {
		return diagnose.Report{}, err
	}
	bodyDiffers := report.Code == signature.CodeDigestMismatch
	headersMatch := report.Verified || bodyDiffers
	hasCheckout := hasSignedCheckout(m.Body)
	switch {
	case m.Lost != "" && headersMatch:
		return diagnose.Report{}, fmt.Errorf("%s: the signature matches the headers, but %w", path, lostBody(m))
	case bodyDiffers && m.Doubt != "":
		report.Message += "; the body's bytes are in doubt: " + m.Doubt
	case report.Verified && hasCheckout && !isRequest(m):
		return v.verifyCheckouts(report, m.Body)
	case report.Code == signature.CodeSignatureMissing && hasCheckout:
		report.Remedy += " The body is a signed AP2 checkout; to verify that alone, pass --checkout."
	case report.Code == signature.CodeInvalidProfileURL && report.Detail != "":
		report.Detail += addressFlags
	}
	return report, nil
}

// limitProfiles applies --profile and --profile-url.
func (v *verifier) limitProfiles() (err error) {
	normal, _ := profile.NormalizeURL(v.profileURL) // nothing matches a broken one, and verification says why
	v.profiles.onlyURL = cmp.Or(normal, v.profileURL)
	if v.profileFile != "" {
		v.profiles.isFile = true
		v.profiles.document, err = v.readText(v.profileFile)
	}
	return err
}

func (v *verifier) verifyRequest(m *capture.Message) (diagnose.Report, error) {
	r, err := asRequest(m)
	if err != nil {
		return diagnose.Report{}, err
	}
	origin, err := v.recipient(r.Host)
	if err != nil {
		return diagnose.Report{}, err
	}
	verifier, err := signature.NewVerifier(signature.VerifierConfig{
		Origins:        []string{origin},
		StrippedPrefix: v.strippedPrefix,
		Profiles:       v.profiles,
		Now:            v.now,
	})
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
	case !wirePath.MatchString(v.strippedPrefix):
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

// unnamedSigner stands in for the profile URL when only the profile's file is given.
const unnamedSigner = "https://profile.invalid/.well-known/ucp"

// expectedSigner returns the profile URL that must have signed a response or a checkout.
// what names which of them it is, for an error.
func (v *verifier) expectedSigner(what string) (string, error) {
	if v.profileURL == "" && v.profileFile == "" {
		return "", fmt.Errorf("%s does not name its signer; give --profile-url or --profile", what)
	}
	return cmp.Or(v.profileURL, unnamedSigner), nil
}

func (v *verifier) verifyResponse(m *capture.Message) (diagnose.Report, error) {
	business, err := v.expectedSigner("a response")
	if err != nil {
		return diagnose.Report{}, err
	}
	resp := asResponse(m) //nolint:bodyclose // it is in memory
	if v.requestFile != "" {
		resp.Request, err = v.readRequestFile()
		if err != nil {
			return diagnose.Report{}, fmt.Errorf("--request: %w", err)
		}
	} else if m.Request != nil {
		resp.Request, _ = asRequest(m.Request) // only a bound response needs it, and then says so
	}
	if resp.Request != nil {
		resp.Request.URL.Scheme = "https"
	}
	verifier, err := signature.NewResponseVerifier(signature.ResponseVerifierConfig{
		Business: business,
		Profiles: v.profiles,
		Now:      v.now,
	})
	if err != nil {
		return diagnose.Report{}, err
	}
	report := diagnose.Response(v.ctx, verifier, resp)
	if v.profileURL == "" {
		report.Profile = ""
	}
	return report, nil
}

// readRequestFile returns the last request in the file that --request names.
func (v *verifier) readRequestFile() (*http.Request, error) {
	data, err := v.readBytes(v.requestFile)
	if err != nil {
		return nil, err
	}
	all, err := findMessages(v.requestFile, data)
	if err != nil {
		return nil, err
	}
	last := all[len(all)-1]
	if last.Request != nil {
		last = last.Request
	}
	if last.Err != nil {
		return nil, last.Err
	}
	return asRequest(last)
}
