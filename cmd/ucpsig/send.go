package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

var sendCommand = command{
	name:    "send",
	args:    "URL",
	minArgs: 1,
	maxArgs: 1,
	summary: "Send a signed request, and print the response.",
	details: `It follows no redirect, and exits 1 unless the status is below 400.

--throwaway makes a key, and a profile with the shop's release and all its capabilities but AP2,
and serves that profile on loopback for the one call. So the shop must be on this machine and set
Network.AllowLoopback. Each such call comes from a new platform, so it cannot retry an earlier one.`,
	example: "ucpsig send --key agent.pem --profile-url https://agent.example/.well-known/ucp " +
		"-i -d @checkout.json https://shop.example/ucp/checkout-sessions",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		s := sender{cli: c, signing: c.signerFlags(flags)}
		flags.BoolVar(&s.throwaway, "throwaway", false,
			"instead of --key and --profile-url, make both for this one call to a shop on this machine")
		flags.StringVarP(&s.method, "request", "X", "", "the `METHOD` (default GET, or POST with -d)")
		flags.StringArrayVarP(&s.headers, "header", "H", nil, "a header, as `'Name: value'` (repeatable)")
		flags.StringArrayVarP(&s.data, "data", "d", nil, "the `BODY`, or @FILE for a file's exact bytes")
		flags.BoolVarP(&s.include, "include", "i", false, "print the response's status and headers too")
		flags.StringVar(&s.business, "verify-response", "", "require a response signed by the profile at `URL`")
		flags.StringVar(&s.save, "save-request", "", "also write the signed request to `FILE`")
		flags.DurationVar(&s.timeout, "timeout", 30*time.Second, "give up after this long")
		s.profiles = c.networkFlags(flags)
		return func(args []string) error { return s.send(args[0]) }
	},
}

type sender struct {
	*cli
	signing   *signing
	profiles  *source
	throwaway bool
	method    string
	headers   []string
	data      []string // each -d, of which only one is allowed
	include   bool
	business  string // the profile URL that must sign the response
	save      string // the file for the signed request
	timeout   time.Duration
}

func (s *sender) send(url string) error {
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
	defer cancel()
	if s.throwaway {
		return s.sendAsThrowaway(ctx, url)
	}
	signer, err := s.signing.fromFile()
	if err != nil {
		return err
	}
	return s.sendAs(ctx, signer, url)
}

func (s *sender) sendAsThrowaway(ctx context.Context, url string) error {
	if s.signing.keyFile != "" || s.signing.keyID != "" || s.signing.profileURL != "" {
		return errors.New("--throwaway makes its own key and profile, so give no --key, --kid or --profile-url")
	}
	s.profiles.network.AllowLoopback = true
	platform, err := newThrowaway(ctx, url, s.profiles)
	if err != nil {
		return err
	}
	defer func() { _ = platform.server.Close() }()
	signer, err := s.signing.newSigner(platform.key, platform.profileURL)
	if err != nil {
		return err
	}
	return s.sendAs(ctx, signer, url)
}

func (s *sender) sendAs(ctx context.Context, signer *signature.Signer, url string) error {
	request, err := s.signedRequest(ctx, signer, url)
	if err != nil {
		return err
	}
	verifier, err := s.responseVerifier(ctx)
	if err != nil {
		return err
	}
	// The user typed this URL, so it needs no address guard.
	transport := &http.Transport{
		Proxy:              http.ProxyFromEnvironment,
		DisableCompression: true,
		DisableKeepAlives:  true,
		TLSClientConfig:    &tls.Config{RootCAs: s.profiles.network.RootCAs, MinVersion: tls.VersionTLS12},
	}
	resp, err := transport.RoundTrip(request)
	if err != nil {
		return failure{fmt.Errorf("no response came%s: %w", s.retryHint(request), err)}
	}
	defer func() { _ = resp.Body.Close() }()
	report := diagnose.Report{Verified: true}
	if verifier != nil {
		report = diagnose.Response(ctx, verifier, resp)
	}
	if err := s.print(resp); err != nil {
		return err
	}
	if !report.Verified {
		return failure{fmt.Errorf("the request may have run%s, but its response is not verified: %s: %s. %s",
			s.retryHint(request), report.Code, report.Message, report.Remedy)}
	}
	if verifier != nil {
		s.notef("the response is signed by %s with key %s", report.Profile, report.KeyID)
	}
	if to := redirectTarget(resp); resp.StatusCode/100 == 3 && to != "" {
		s.notef("the server redirects (%d) to %.200q, which is not followed", resp.StatusCode, to)
	}
	if resp.StatusCode >= http.StatusBadRequest {
		return failure{fmt.Errorf("the server answered %d", resp.StatusCode)}
	}
	return nil
}

// retryHint says how to send r again safely. A throwaway gets no hint, because the next
// throwaway is another caller, for whom the request would run again.
func (s *sender) retryHint(r *http.Request) string {
	if key := r.Header.Get("Idempotency-Key"); key != "" && !s.throwaway {
		return fmt.Sprintf(" (to retry, add -H 'Idempotency-Key: %s')", key)
	}
	return ""
}

// responseVerifier returns nil if none is wanted. It fetches the profile now, so
// that nothing is sent whose response could never be verified.
func (s *sender) responseVerifier(ctx context.Context) (*signature.ResponseVerifier, error) {
	if s.business == "" {
		return nil, nil
	}
	if _, err := s.profiles.Profile(ctx, s.business, ""); err != nil {
		return nil, failure{fmt.Errorf("nothing was sent: --verify-response: %w%s", err, networkHint(err))}
	}
	return signature.NewResponseVerifier(signature.ResponseVerifierConfig{Business: s.business, Profiles: s.profiles})
}

func (s *sender) signedRequest(ctx context.Context, signer *signature.Signer, url string) (*http.Request, error) {
	body, err := s.body()
	if err != nil {
		return nil, err
	}
	r, err := s.newRequest(ctx, url, body)
	if err != nil {
		return nil, err
	}
	if err := signer.SignRequest(r); err != nil {
		return nil, err
	}
	if s.save == "" {
		return r, nil
	}
	m := &capture.Message{Method: r.Method, Target: r.URL.RequestURI(), Header: r.Header.Clone(), Body: body}
	m.Header.Set("Host", r.Host)
	if err := os.WriteFile(s.save, formatMessage(m), 0o600); err != nil {
		return nil, err
	}
	return r, nil
}

func (s *sender) body() ([]byte, error) {
	if len(s.data) == 0 {
		return nil, nil
	}
	if len(s.data) > 1 {
		return nil, errors.New("give -d once")
	}
	if path, isFile := strings.CutPrefix(s.data[0], "@"); isFile {
		return s.readBytes(path)
	}
	return []byte(s.data[0]), nil
}

func (s *sender) newRequest(ctx context.Context, url string, body []byte) (*http.Request, error) {
	method := http.MethodGet
	if len(s.data) > 0 {
		method = http.MethodPost
	}
	r, err := http.NewRequestWithContext(ctx, cmp.Or(s.method, method), url, bytes.NewReader(body))
	if err != nil || !hasWebURL(r) {
		return nil, errors.New("the URL must be like https://shop.example/path, and the method one word")
	}
	for _, line := range s.headers {
		name, value, found := strings.Cut(line, ":")
		isHeader := found && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value)
		if !isHeader {
			return nil, fmt.Errorf("-H %.20q... is not one line of the form 'Name: value'", name)
		}
		r.Header.Add(name, strings.TrimSpace(value))
	}
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	return r, nil
}

func hasWebURL(r *http.Request) bool {
	return r.URL.Host != "" && (r.URL.Scheme == "https" || r.URL.Scheme == "http")
}

func (s *sender) print(resp *http.Response) error {
	body, err := readLimited(resp.Body, "it", 0)
	if err != nil {
		return failure{fmt.Errorf("the server answered %d, but reading the body failed: %w", resp.StatusCode, err)}
	}
	if s.include {
		body = formatMessage(&capture.Message{Status: resp.StatusCode, Header: resp.Header, Body: body})
	}
	return s.writeMessage(body)
}
