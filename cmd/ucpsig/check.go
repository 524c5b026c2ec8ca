package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/pquerna/cachecontrol/cacheobject"
	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
)

var checkCommand = command{
	name:    "check",
	args:    "DOMAIN|URL|FILE [DOMAIN|URL|FILE]",
	minArgs: 1,
	maxArgs: 2,
	summary: "Audit a profile: its hosting, validity, keys and webhook URL.",
	details: `Given a business's and a platform's, also show what they would negotiate. It exits 1 if there are
errors, or if the two share no version or no capability. Warnings alone exit 0.

Errors:
  Hosting   no answer, a status other than 200, a redirect, or a Cache-Control that is not public
            for at least 60 seconds
  Validity  anything that profile.Validate refuses for the profile's UCP release and role, or a
            merchant's capability whose service has no endpoint
  Keys      none that is usable, a broken or private key, a missing or repeated kid, keys under
            "ucp", or "keys" and "signing_keys" that differ
  Webhook   a URL that is not https, or whose host is not public

Warnings:
  Hosting   no ETag, a max-age over an hour, a type other than JSON, plain http, or a path that
            only a platform may use
  Validity  a size over 128 KiB, or an entry that the other side must ignore
  Keys      no ES256 key, none for verifiers on 2026-04-08 or for later ones, a coordinate of the
            wrong length, a skipped or repeated key, or no "use" or "alg"
  Webhook   a URL that stands where senders do not look

--json prints ok, target, role, keys, errors and warnings. The last two are lists of code and
message. For two profiles it prints ok, version, capabilities and errors, and the two audits as
business and platform.`,
	example: "ucpsig check shop.example platform.json",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		role := flags.String("role", "",
			"validate one profile for this `ROLE`, merchant or platform (default: the one that it fits)")
		asJSON := flags.Bool("json", false, "print one JSON object")
		profiles := c.networkFlags(flags)
		return func(args []string) error {
			result, err := c.check(args, *role, profiles)
			if err != nil {
				return err
			}
			return c.conclude(result, *asJSON)
		}
	},
}

func (c *cli) check(targets []string, roleName string, profiles *source) (conclusion, error) {
	if len(targets) == 1 {
		return c.checkOne(targets[0], roleName, profiles)
	}
	if roleName != "" {
		return nil, errors.New("--role is for one profile; of two, give the business's first")
	}
	first, err := c.startAudit(targets[0], profiles)
	if err != nil {
		return nil, err
	}
	second, err := c.startAudit(targets[1], profiles)
	if err != nil {
		return nil, err
	}
	business, platform := assignRoles(first, second)
	business.finish(profile.Business)
	platform.finish(profile.Platform)
	return c.negotiate(business, platform, profiles), nil
}

func (c *cli) checkOne(target, roleName string, profiles *source) (*audit, error) {
	role, err := parseRole(roleName)
	if roleName != "" && err != nil {
		return nil, err
	}
	a, err := c.startAudit(target, profiles)
	if err != nil {
		return nil, err
	}
	if roleName == "" {
		role = a.likelyRole()
	}
	a.finish(role)
	return a, nil
}

// startAudit reads or fetches a profile, and checks its hosting. It fails only for a file
// that cannot be read. Any other trouble is a finding.
func (c *cli) startAudit(target string, profiles *source) (*audit, error) {
	a := &audit{Target: target, Keys: []string{}, Errors: []finding{}, Warnings: []finding{}, network: profiles.network}
	if !isFile(target) {
		a.Target = profileURLOf(target)
		a.checkURL(c.ctx)
		return a, nil
	}
	data, err := c.readText(target)
	if err != nil {
		return nil, err
	}
	a.parse(data)
	return a, nil
}

func (a *audit) checkURL(ctx context.Context) {
	url, err := profile.NormalizeURL(a.Target)
	if err != nil {
		a.errorf("invalid_url", "%v", err)
		return
	}
	if !strings.HasPrefix(url, "https:") {
		a.warnf("not_https", "plain http works only in local development")
	}
	a.onPlatformPath = !profile.IsBusinessURL(url)
	if a.onPlatformPath {
		a.warnf("not_well_known", "only a platform may use this path; a business's is %s", profile.WellKnownPath)
	}
	if err := a.checkHosted(ctx, url); err != nil {
		a.errorf("unreachable", "%v%s", err, networkHint(err))
	}
}

func (a *audit) checkHosted(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	resp, err := requestProfile(ctx, a.network, url)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 == 3 {
		a.errorf("redirect", "it redirects (%d) to %.200q, and verifiers do not follow; "+
			"serve it at this URL, or give them that one", resp.StatusCode, redirectTarget(resp))
		return nil
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %d and not 200", resp.StatusCode)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, httpx.ProfileLimit+1)) // parse refuses the extra byte
	if err != nil {
		return fmt.Errorf("reading it: %w", err)
	}
	a.checkHeaders(resp.Header)
	a.parse(data)
	return nil
}

// fetchTimeout is as long as a verifier waits by default.
const fetchTimeout = 5 * time.Second

// requestProfile asks for a profile as a verifier does, and returns the response whatever its status.
func requestProfile(ctx context.Context, network profile.Network, url string) (*http.Response, error) {
	transport, err := network.Transport()
	if err != nil {
		return nil, err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Accept", "application/json")
	r.Header.Set("User-Agent", "ucpsig")
	return transport.RoundTrip(r)
}

func isPublicForAMinute(cc *cacheobject.ResponseCacheDirectives) bool {
	forbidsCaching := cc.PrivatePresent || cc.NoStore || cc.NoCachePresent
	return cc.Public && cc.MaxAge >= 60 && !forbidsCaching
}

func (a *audit) checkHeaders(h http.Header) {
	const want = `send "Cache-Control: public, max-age=300", or any max-age from 60`
	value := strings.Join(h["Cache-Control"], ", ")
	cc, err := cacheobject.ParseResponseCacheControl(value)
	switch {
	case err != nil || !isPublicForAMinute(cc):
		a.errorf("cache_control", "Cache-Control is %.100q; %s", value, want)
	case max(cc.MaxAge, cc.SMaxAge) > 3600:
		a.warnf("long_max_age", "caches may keep a revoked key for %d seconds", max(cc.MaxAge, cc.SMaxAge))
	}
	if h.Get("ETag") == "" {
		a.warnf("no_etag", "without an ETag, verifiers download the whole profile at every refresh")
	}
	if kind := h.Get("Content-Type"); !strings.Contains(strings.ToLower(kind), "json") {
		a.warnf("content_type", "Content-Type is %.100q and not application/json", kind)
	}
}
